package blobs

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"

	"github.com/apache/arrow-go/v18/arrow/memory"
	"golang.org/x/sync/errgroup"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/foundation/storage"
)

const (
	// A stream has up to readsAhead reads of readBytes under way or waiting.
	readsAhead = 16
	readBytes  = 2 << 20
	// Neighbours are read together across a gap that costs less to fetch than another request would.
	gapBytes = 64 << 10
)

// Locator finds the file at a path from the data.
type Locator func(ctx context.Context, path string) (store storage.Store, key string, err error)

// Measure turns each whole file among values into a range.
func Measure(ctx context.Context, locate Locator, values []Value) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(readsAhead)
	for i := range values {
		if v := &values[i]; v.Kind == WholeFile {
			group.Go(func() error {
				store, key, err := locate(ctx, v.Path)
				if err != nil {
					return err
				}
				info, err := store.Stat(ctx, key)
				v.Kind, v.Size = FileRange, uint64(info.Size)
				return blameFile(err)
			})
		}
	}
	return group.Wait()
}

// blameFile makes the error permanent for a file that is missing or too short.
func blameFile(err error) error {
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, io.ErrUnexpectedEOF) {
		return failure.BadInput.Wrap(err)
	}
	return err
}

// Stream gives the bytes of measured values in order. It reads ahead, in bounded memory however large they are.
type Stream struct {
	ctx    context.Context
	cancel context.CancelFunc
	locate Locator
	// values are yet to be given out. Of unplanned, reads cover the first planned bytes.
	values, unplanned []Value
	planned           uint64
	reads             []*read
}

// read is one request, for parts of one value or several.
type read struct {
	path       string
	start, end uint64
	parts      [][2]uint64
	done       chan struct{}
	buffer     *memory.Buffer
	err        error
}

// NewStream reads nothing yet. The stream must be closed.
func NewStream(ctx context.Context, locate Locator, values []Value) *Stream {
	ctx, cancel := context.WithCancel(ctx)
	return &Stream{ctx: ctx, cancel: cancel, locate: locate, values: values, unplanned: values}
}

// CopyNext writes the next value's bytes, of which a null or external one has none.
func (s *Stream) CopyNext(w io.Writer) error {
	v := s.values[0]
	if s.values = s.values[1:]; v.Kind == InMemory {
		_, err := w.Write(v.Data)
		return err
	} else if v.Kind != FileRange {
		return nil
	} else if !v.isAddressable() {
		return failure.BadInput.Errorf("%d bytes at offset %d pass the end of %.200q", v.Size, v.Offset, v.Path)
	}
	for left := v.Size; left > 0; {
		s.readAhead()
		r := s.reads[0]
		if <-r.done; r.err != nil {
			return r.err
		}
		part := r.parts[0]
		if _, err := w.Write(r.buffer.Bytes()[part[0]-r.start : part[1]-r.start]); err != nil {
			return err
		}
		if left, r.parts = left-(part[1]-part[0]), r.parts[1:]; len(r.parts) == 0 {
			r.buffer.Release()
			s.reads = s.reads[1:]
		}
	}
	return nil
}

func (v Value) isAddressable() bool {
	return v.Offset <= math.MaxInt64 && v.Size <= math.MaxInt64-v.Offset
}

func (s *Stream) readAhead() {
	for len(s.reads) < readsAhead {
		r := s.planRead()
		if r == nil {
			return
		}
		s.reads = append(s.reads, r)
		go func() {
			defer close(r.done)
			r.err = blameFile(s.fetch(r))
		}()
	}
}

func (s *Stream) planRead() (r *read) {
	for ; len(s.unplanned) > 0; s.unplanned, s.planned = s.unplanned[1:], 0 {
		v := s.unplanned[0]
		if v.Kind != FileRange || s.planned == v.Size || !v.isAddressable() {
			continue
		}
		start := v.Offset + s.planned
		end := start + min(v.Size-s.planned, readBytes)
		if r == nil {
			r = &read{path: v.Path, start: start, done: make(chan struct{})}
		} else if v.Path != r.path || start < r.end || start-r.end > gapBytes || end-r.start > readBytes {
			break
		}
		r.end, r.parts = end, append(r.parts, [2]uint64{start, end})
		if s.planned += end - start; s.planned < v.Size {
			break
		}
	}
	return r
}

func (s *Stream) fetch(r *read) error {
	store, key, err := s.locate(s.ctx, r.path)
	if err != nil {
		return err
	}
	// The range is taken on trust, which saves an object store the request for the file's size.
	file, err := store.Open(s.ctx, key, int64(r.end))
	if err != nil {
		return err
	}
	defer file.Close()
	r.buffer = arrowx.NewDirtyBuffer(arrowx.Pool, int(r.end-r.start))
	if _, err := file.ReadAt(r.buffer.Bytes(), int64(r.start)); err != nil {
		return fmt.Errorf("read a blob: %w", err)
	}
	return nil
}

// Close stops the reads that are under way.
func (s *Stream) Close() {
	s.cancel()
	for _, r := range s.reads {
		if <-r.done; r.buffer != nil {
			r.buffer.Release()
		}
	}
	s.reads = nil
}
