package blobcolumn

import (
	"context"
	"io"
	"math"
	"strconv"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/blobs"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/foundation/storage"
	"github.com/lanceflow/lanceflow/lanceio/internal/schema"
)

// limits are the most bytes of a value in the data file, of one in a shared sidecar, and of such a sidecar.
type limits struct{ inline, packed, pack uint64 }

var allInline = limits{math.MaxUint64, math.MaxUint64, 0}

func limitsOf(blob *schema.Field) (limits, error) {
	if !blob.IsBlobV2() {
		return allInline, nil
	}
	l := limits{inline: 64 << 10, packed: 4 << 20, pack: 1 << 30}
	for name, limit := range map[string]*uint64{"inline": &l.inline, "dedicated": &l.packed, "pack-file": &l.pack} {
		key := "lance-encoding:blob-" + name + "-size-threshold"
		if text, found := blob.Metadata.GetValue(key); found {
			var err error
			if *limit, err = strconv.ParseUint(text, 10, 63); err != nil || *limit == 0 && name != "inline" {
				return l, failure.Invalid.Errorf("%s is %q, which is no valid number of bytes", key, text)
			}
		}
	}
	return l, nil
}

// Check refuses a blob field whose thresholds make no sense.
func Check(blob *schema.Field) error {
	_, err := limitsOf(blob)
	return err
}

func (l limits) kindFor(size uint64) uint8 {
	switch {
	case size > l.packed:
		return dedicated
	case size > l.inline:
		return packed
	}
	return inline
}

// DataFile is the file that inline blobs go to.
type DataFile interface {
	io.Writer
	// Align pads the file to where a blob may start, and returns that position.
	Align() int64
}

// Sidecars are the files beside one data file, and the way to the files that references name.
type Sidecars struct {
	// Count and Bytes cover those that were begun.
	Count int
	Bytes int64

	ctx      context.Context
	locate   blobs.Locator
	dir      storage.Store
	dataFile string
	upload   storage.WriteOptions
	// pack is the shared sidecar that is being filled.
	pack      storage.Writer
	packID    uint32
	packBytes uint64
}

// NewSidecars creates nothing yet.
func NewSidecars(ctx context.Context, locate blobs.Locator, dir storage.Store, dataFile string, upload storage.WriteOptions) *Sidecars {
	// Two sidecars may be open at once, so together they take the buffers of one more upload.
	if upload.Concurrency <= 0 {
		upload.Concurrency = storage.DefaultConcurrency
	}
	upload.Concurrency = max(upload.Concurrency/2, 1)
	return &Sidecars{ctx: ctx, locate: locate, dir: dir, dataFile: dataFile, upload: upload}
}

// Store writes out a column's blobs, and returns it with a [schema.BlobDescriptor] for each. References must have been
// through [Measure]. Without sidecars, values must be bytes, and all lie inline. The caller releases the result.
func Store(mem memory.Allocator, file DataFile, sidecars *Sidecars, column *schema.Field, given arrow.Array) (arrow.Array, error) {
	return mapLeaves(mem, column, given, func(blob *schema.Field, given arrow.Array) (arrow.Array, error) {
		if sidecars != nil {
			limits, err := limitsOf(blob)
			if err != nil {
				return nil, err
			}
			return sidecars.store(mem, file, blob, limits, given)
		} else if given.DataType().ID() == arrow.STRUCT {
			return nil, failure.Invalid.Errorf("a standalone file takes a blob's bytes, not a reference to them")
		}
		return (&Sidecars{ctx: context.Background()}).store(mem, file, blob, allInline, given)
	})
}

func (s *Sidecars) store(mem memory.Allocator, file DataFile, blob *schema.Field, limits limits, given arrow.Array) (arrow.Array, error) {
	values, err := blobs.Values(given)
	if err != nil {
		return nil, err
	}
	stream := blobs.NewStream(s.ctx, s.locate, values)
	defer stream.Close()
	b := array.NewStructBuilder(arrowx.OrDefault(mem), schema.BlobDescriptor)
	defer b.Release()
	for _, v := range values {
		d := descriptor{kind: limits.kindFor(v.Size)}
		switch {
		case v.Kind == blobs.External && !blob.IsBlobV2():
			err = failure.Invalid.Errorf("a classic blob cannot be external")
		case v.Kind == blobs.External:
			d, err = descriptor{external, v.Offset, v.Base, v.Path}, stream.CopyNext(io.Discard)
		case v.Size == 0:
			err = stream.CopyNext(io.Discard)
		case d.kind == inline:
			d.position = uint64(file.Align())
			err = stream.CopyNext(file)
		case d.kind == packed:
			d.id, d.position, err = s.addToPack(stream, v.Size, limits.pack)
		default:
			d.id, err = s.addDedicated(stream, v.Size)
		}
		if err != nil {
			return nil, err
		} else if v.Kind == blobs.Null {
			b.AppendNull()
			continue
		}
		b.Append(true)
		b.FieldBuilder(0).(*array.Uint8Builder).Append(d.kind)
		b.FieldBuilder(1).(*array.Uint64Builder).Append(d.position)
		b.FieldBuilder(2).(*array.Uint64Builder).Append(v.Size)
		b.FieldBuilder(3).(*array.Uint32Builder).Append(d.id)
		b.FieldBuilder(4).(*array.StringBuilder).Append(d.uri)
	}
	return b.NewArray(), nil
}

type descriptor struct {
	kind     uint8
	position uint64
	id       uint32
	uri      string
}

// create starts the next sidecar, which may grow to this size. Ids start at 1.
func (s *Sidecars) create(size uint64) (storage.Writer, uint32, error) {
	s.Count++
	key := blobs.SidecarOf(s.dataFile, uint32(s.Count))
	w, err := s.dir.Create(s.ctx, key, s.upload.SizedFor(s.dir.URI(key), int64(min(size, math.MaxInt64))))
	return w, uint32(s.Count), err
}

func (s *Sidecars) addToPack(stream *blobs.Stream, size, limit uint64) (id uint32, position uint64, err error) {
	if s.packBytes+size > limit {
		err = s.Close()
	}
	if err == nil && s.pack == nil {
		var pack storage.Writer
		if pack, id, err = s.create(max(size, limit)); err == nil {
			s.pack, s.packID = pack, id
		}
	}
	if err != nil {
		return 0, 0, err
	}
	position = s.packBytes
	s.packBytes, s.Bytes = s.packBytes+size, s.Bytes+int64(size)
	return s.packID, position, stream.CopyNext(s.pack)
}

func (s *Sidecars) addDedicated(stream *blobs.Stream, size uint64) (uint32, error) {
	w, id, err := s.create(size)
	if err != nil {
		return 0, err
	}
	defer w.Abort()
	if err := stream.CopyNext(w); err != nil {
		return 0, err
	}
	s.Bytes += int64(size)
	return id, w.Commit()
}

// Close stores the shared sidecar that is open, if any.
func (s *Sidecars) Close() error {
	pack := s.pack
	if s.pack, s.packBytes = nil, 0; pack == nil {
		return nil
	}
	defer pack.Abort()
	return pack.Commit()
}

// Remove discards all the sidecars as far as it can.
func (s *Sidecars) Remove(ctx context.Context) {
	if s.pack != nil {
		s.pack.Abort()
		s.pack = nil
	}
	if s.Count > 0 && blobs.DeleteSidecars(ctx, s.dir, s.dataFile) == nil {
		_ = s.dir.Delete(ctx, blobs.SidecarDir(s.dataFile)) // a local folder may hold none yet
	}
}
