// Package fetch brings the bytes of a file's pages to their decoders.
//
// Each column has a [Scan]. Its goroutine opens the wanted pages a few at a time, which loads their
// indices, and starts requests for the data that the wanted rows need, as far ahead as a byte budget allows.
// The caller's goroutine decodes.
package fetch

import (
	"cmp"
	"context"
	"errors"
	"io"
	"slices"
	"sort"
	"sync"

	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/lanceio/internal/fileread/bound"
	"github.com/lanceflow/lanceflow/lanceio/internal/fileread/fault"
)

const (
	// mergeGap is the most unwanted bytes that are read to save a request.
	mergeGap    = 32 << 10
	maxRequests = 32
)

// Span is a stretch of bytes in the file.
type Span struct{ Offset, Size int64 }

// End returns the offset after the last byte.
func (s Span) End() int64 { return s.Offset + s.Size }

// Part returns the bytes from start to end of s.
func (s Span) Part(start, end int64) Span { return Span{s.Offset + start, end - start} }

func (s Span) contains(other Span) bool { return s.Offset <= other.Offset && other.End() <= s.End() }

// Source reads one file for one scan.
type Source struct {
	// Ceiling is the file's [bound.Claim], and RowCeiling its [bound.Row].
	Ceiling, RowCeiling int64

	ctx     context.Context
	cancel  context.CancelFunc
	reader  io.ReaderAt
	size    int64
	slots   chan struct{}
	running sync.WaitGroup
	// tail and shared serve the requests that fall within them.
	tail   *block
	shared Loaded
}

// NewSource prepares to read a file whose last bytes are already known. It must be closed.
func NewSource(ctx context.Context, reader io.ReaderAt, size int64, tail []byte) *Source {
	s := &Source{reader: reader, size: size, slots: make(chan struct{}, maxRequests)}
	s.Ceiling, s.RowCeiling = bound.Claim(size), bound.Row(size)
	s.ctx, s.cancel = context.WithCancel(ctx)
	s.tail = &block{Span: Span{size - int64(len(tail)), int64(len(tail))}, data: tail, ready: make(chan struct{})}
	close(s.tail.ready)
	return s
}

// Close stops reading ahead, and waits for the requests under way.
func (s *Source) Close() {
	s.cancel()
	s.running.Wait()
}

// Span checks a stored position and size against the file.
func (s *Source) Span(offset, size uint64) (Span, error) {
	if offset > uint64(s.size) || size > uint64(s.size)-offset {
		return Span{}, fault.Damaged("%d bytes at offset %d lie outside its %d bytes", size, offset, s.size)
	}
	return Span{int64(offset), int64(size)}, nil
}

// Share starts to read spans that several columns will ask for, merging those that lie near each other.
// It must come before any Scan.
func (s *Source) Share(spans []Span) {
	for _, span := range merge(spans) {
		s.shared = append(s.shared, s.request(span))
	}
}

// Load reads spans at the same time, merging those that lie near each other.
func (s *Source) Load(spans ...Span) (Loaded, error) { return s.load(spans, s.request) }

func (s *Source) load(spans []Span, request func(Span) *block) (Loaded, error) {
	var loaded Loaded
	for _, span := range merge(slices.Clone(spans)) {
		loaded = append(loaded, request(span))
	}
	for _, b := range loaded {
		if err := b.wait(s.ctx); err != nil {
			return nil, err
		}
	}
	return loaded, nil
}

// merge sorts spans in place and joins those that overlap or lie near each other.
func merge(spans []Span) []Span {
	slices.SortFunc(spans, func(a, b Span) int { return cmp.Compare(a.Offset, b.Offset) })
	merged := spans[:0]
	for _, span := range spans {
		if last := len(merged) - 1; span.Size > 0 && last >= 0 && span.Offset <= merged[last].End()+mergeGap {
			merged[last].Size = max(merged[last].End(), span.End()) - merged[last].Offset
		} else if span.Size > 0 {
			merged = append(merged, span)
		}
	}
	return merged
}

// ReadFull fills data from offset. A file that ends too soon is damaged; any other failure may pass.
func ReadFull(reader io.ReaderAt, data []byte, offset int64) error {
	n, err := reader.ReadAt(data, offset)
	switch {
	case n == len(data):
		return nil
	case errors.Is(err, io.EOF):
		return fault.Damaged("it ends before offset %d", offset+int64(len(data)))
	}
	return cmp.Or(err, io.ErrUnexpectedEOF)
}

func (s *Source) request(span Span) *block {
	if s.tail.contains(span) {
		return &block{Span: span, parent: s.tail}
	}
	if parent := s.shared.find(span); parent != nil {
		return &block{Span: span, parent: parent}
	}
	b := &block{Span: span, ready: make(chan struct{})}
	s.running.Go(func() {
		defer close(b.ready)
		select {
		case s.slots <- struct{}{}:
			defer func() { <-s.slots }()
		case <-s.ctx.Done():
		}
		if b.err = s.ctx.Err(); b.err != nil {
			return
		}
		b.buffer = arrowx.NewDirtyBuffer(arrowx.Pool, int(span.Size))
		b.data = b.buffer.Bytes()
		b.err = ReadFull(s.reader, b.data, span.Offset)
	})
	return b
}

// A block is one request, or a part of its parent.
type block struct {
	Span
	parent *block
	ready  chan struct{}
	buffer *memory.Buffer
	data   []byte
	err    error
}

func (b *block) wait(ctx context.Context) error {
	if b.parent != nil {
		err := b.parent.wait(ctx)
		if err == nil {
			b.data = b.parent.bytes(b.Span)
		}
		return err
	}
	select {
	case <-b.ready:
		return b.err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (b *block) bytes(span Span) []byte { return b.data[span.Offset-b.Offset:][:span.Size:span.Size] }

// recycle returns the bytes to the pool. A block that is dropped without it is left to the garbage collector.
func (b *block) recycle() {
	select {
	case <-b.ready:
		if b.buffer != nil {
			b.buffer.Release()
		}
	default:
	}
}

// Loaded holds the spans that were asked for together.
type Loaded []*block

// Bytes returns a span that was loaded, or a part of one.
func (l Loaded) Bytes(span Span) []byte {
	if span.Size == 0 {
		return nil
	}
	return l.find(span).bytes(span)
}

func (l Loaded) find(span Span) *block {
	i := sort.Search(len(l), func(i int) bool { return l[i].End() >= span.End() })
	if i == len(l) || !l[i].contains(span) {
		return nil
	}
	return l[i]
}
