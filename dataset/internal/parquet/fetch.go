package parquet

import (
	"cmp"
	"context"
	"io"
	"slices"
	"sync"

	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
)

const (
	maxRequestBytes       = 8 << 20
	minRequestBytes       = 256 << 10
	defaultReadAheadBytes = 64 << 20
	maxGapBytes           = 64 << 10 // unwanted bytes that are cheaper than another request
	maxRequests           = 8        // in flight
)

// chunkSource gives the bytes of one column chunk, once and in order.
type chunkSource interface {
	unread() int
	// prefetch says that a read will follow.
	prefetch()
	read(p []byte) error
	skip(n int)
}

type byteRange struct{ offset, end int64 }

func (r *byteRange) unread() int { return int(r.end - r.offset) }

// directSource makes a call for each read, which suits a local file: no copy, and pages stay in the cache.
type directSource struct {
	byteRange
	file io.ReaderAt
}

func (s *directSource) read(p []byte) error {
	s.offset += int64(len(p))
	return readAt(s.file, p, s.offset-int64(len(p)))
}

func (s *directSource) skip(n int) { s.offset += int64(n) }
func (s *directSource) prefetch()  {}

// fetcher reads large ranges of a remote file in the background, one ahead of each column.
type fetcher struct {
	ctx       context.Context
	cancel    context.CancelFunc
	file      io.ReaderAt
	mem       memory.Allocator
	readAhead int64 // shared among the columns
	slots     chan struct{}
	running   sync.WaitGroup
	blocks    []*block
	last      []*fetchedSource // of the row group last planned
}

// block is the range of one request. It holds part of a large chunk or several small ones.
type block struct {
	start, end int64
	users      int
	done       chan struct{} // nil until requested
	buffer     *memory.Buffer
	err        error
}

// fetchedSource reads a chunk from the blocks that cover it.
type fetchedSource struct {
	byteRange
	fetcher *fetcher
	blocks  []*block
	next    *fetchedSource // the same column in the next row group
}

func newFetcher(ctx context.Context, file io.ReaderAt, readAhead int64, mem memory.Allocator) *fetcher {
	ctx, cancel := context.WithCancel(ctx)
	return &fetcher{ctx: ctx, cancel: cancel, file: file, readAhead: readAhead, mem: mem, slots: make(chan struct{}, maxRequests)}
}

func requestBytes(wanted int64) int64 { return min(max(wanted, minRequestBytes), maxRequestBytes) }

// plan covers the chunks of the next row group with blocks.
func (f *fetcher) plan(chunks []byteRange) []chunkSource {
	sources, planned := make([]*fetchedSource, len(chunks)), make([]chunkSource, len(chunks))
	for i, chunk := range chunks {
		sources[i] = &fetchedSource{byteRange: chunk, fetcher: f}
		if planned[i] = sources[i]; f.last != nil {
			f.last[i].next = sources[i]
		}
	}
	f.last = sources
	limit := requestBytes(f.readAhead / int64(max(len(sources), 1)))
	byOffset := func(a, b *fetchedSource) int { return cmp.Compare(a.offset, b.offset) }
	for _, s := range slices.SortedFunc(slices.Values(sources), byOffset) {
		parts := (s.end - s.offset + limit - 1) / limit
		if len(f.blocks) > 0 && parts == 1 {
			last := f.blocks[len(f.blocks)-1]
			if s.offset >= last.start && s.offset <= last.end+maxGapBytes && s.end <= last.start+requestBytes(f.readAhead) {
				last.end, last.users, s.blocks = max(last.end, s.end), last.users+1, []*block{last}
				continue
			}
		}
		for start := s.offset; parts > 0; parts-- {
			b := &block{start: start, end: start + (s.end-start)/parts, users: 1}
			f.blocks, s.blocks, start = append(f.blocks, b), append(s.blocks, b), b.end
		}
	}
	return planned
}

func (f *fetcher) request(b *block) {
	if b.done != nil {
		return
	}
	b.done, b.buffer = make(chan struct{}), arrowx.NewDirtyBuffer(f.mem, int(b.end-b.start))
	f.running.Go(func() {
		defer close(b.done)
		f.slots <- struct{}{}
		defer func() { <-f.slots }()
		if err := f.ctx.Err(); err != nil {
			b.err = outsideError{err}
			return
		}
		b.err = readAt(f.file, b.buffer.Bytes(), b.start)
	})
}

// close waits for the requests in flight, as they write to the allocator's memory.
func (f *fetcher) close() {
	f.cancel()
	f.running.Wait()
	for _, b := range f.blocks {
		b.free()
	}
}

func (b *block) free() {
	if b.buffer != nil {
		<-b.done
		b.buffer.Release()
		b.buffer = nil
	}
}

func (s *fetchedSource) prefetch() {
	if s != nil && len(s.blocks) > 0 {
		s.fetcher.request(s.blocks[0])
	}
}

func (s *fetchedSource) read(p []byte) error {
	for len(p) > 0 {
		b := s.blocks[0]
		s.prefetch()
		if len(s.blocks) > 1 {
			s.fetcher.request(s.blocks[1])
		} else {
			s.next.prefetch()
		}
		select {
		case <-b.done:
		case <-s.fetcher.ctx.Done():
			return outsideError{s.fetcher.ctx.Err()}
		}
		if b.err != nil {
			return b.err
		}
		n := copy(p, b.buffer.Bytes()[s.offset-b.start:])
		p = p[n:]
		s.skip(n)
	}
	return nil
}

func (s *fetchedSource) skip(n int) {
	s.offset += int64(n)
	for len(s.blocks) > 0 && s.offset >= min(s.blocks[0].end, s.end) {
		b := s.blocks[0]
		if b.users--; b.users == 0 {
			b.free()
		}
		s.blocks = s.blocks[1:]
	}
}
