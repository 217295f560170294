package manifest

import (
	"bytes"
	"errors"
	"fmt"

	"github.com/RoaringBitmap/roaring/v2"
	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/ipc"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/lanceflow/lanceflow/internal/failure"
	"github.com/lanceflow/lanceflow/lanceio/internal/tablepb"
)

// DecodeDeletions parses a fragment's deletion file into the physical offsets of its deleted rows.
func DecodeDeletions(data []byte, f *tablepb.Fragment) (deleted *roaring.Bitmap, err error) {
	defer func() {
		// Both libraries index into their input without checking it.
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%v", cause)
		}
		if err != nil {
			deleted, err = nil, failure.BadInput.Errorf("damaged deletion file: %w", err)
		}
	}()
	deleted = roaring.New()
	switch f.Deletions.Kind {
	case tablepb.DeletionFile_ARROW:
		err = readArrowOffsets(data, f.PhysicalRows, deleted)
	case tablepb.DeletionFile_ROARING:
		err = readRoaringOffsets(data, deleted)
	default:
		err = fmt.Errorf("unknown kind %d", f.Deletions.Kind)
	}
	switch {
	case err != nil:
	case deleted.GetCardinality() != f.Deletions.Rows:
		err = fmt.Errorf("it holds %d rows, but the manifest says %d", deleted.GetCardinality(), f.Deletions.Rows)
	case !deleted.IsEmpty() && uint64(deleted.Maximum()) >= f.PhysicalRows:
		err = fmt.Errorf("it names row %d of %d", deleted.Maximum(), f.PhysicalRows)
	}
	return deleted, err
}

func readRoaringOffsets(data []byte, into *roaring.Bitmap) error {
	if err := into.UnmarshalBinary(data); err != nil {
		return err
	}
	return into.Validate()
}

func readArrowOffsets(data []byte, rows uint64, into *roaring.Bitmap) error {
	limit := boundedAllocator{memory.NewGoAllocator(), len(data) + 4*int(rows) + 1024}
	reader, err := ipc.NewFileReader(bytes.NewReader(data), ipc.WithAllocator(limit),
		ipc.WithMetadataSizeLimit(int64(len(data))), ipc.WithBodySizeLimit(int64(len(data))))
	if err != nil {
		return err
	}
	defer reader.Close()
	for i := range reader.NumRecords() {
		batch, err := reader.RecordBatch(i)
		if err != nil {
			return err
		}
		if batch.NumCols() != 1 || batch.Column(0).NullN() > 0 {
			return errors.New("it is not one column of offsets")
		}
		offsets := batch.Column(0).Data()
		if id := offsets.DataType().ID(); id != arrow.UINT32 && id != arrow.INT32 {
			return fmt.Errorf("its offsets have the type %s", offsets.DataType())
		}
		if offsets.Len() > 0 {
			into.AddMany(arrow.Uint32Traits.CastFromBytes(offsets.Buffers()[1].Bytes())[:offsets.Len()])
		}
	}
	return nil
}

// boundedAllocator keeps a damaged length from sizing a buffer.
type boundedAllocator struct {
	memory.Allocator
	limit int
}

func (a boundedAllocator) Allocate(size int) []byte { return a.Reallocate(size, nil) }

func (a boundedAllocator) Reallocate(size int, b []byte) []byte {
	if size > a.limit {
		panic(fmt.Sprintf("a buffer claims %d bytes", size))
	}
	return a.Allocator.Reallocate(size, b)
}
