package manifest

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"
	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/ipc"
	"github.com/apache/arrow-go/v18/arrow/memory"
	flatbuffers "github.com/google/flatbuffers/go"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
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

var offsetsSchema = arrowx.MarshalSchema(arrow.NewSchema([]arrow.Field{{Name: "row_id", Type: arrow.PrimitiveTypes.Uint32}}, nil))

// readArrowOffsets reads the stream within an Arrow IPC file. Arrow's decoder sizes slices by unchecked counts in
// schemas and custom metadata, and nothing recovers from running out of memory. So it gets our schema instead of the
// file's, and only batches without custom metadata.
func readArrowOffsets(data []byte, rows uint64, into *roaring.Bitmap) error {
	if !bytes.HasPrefix(data, ipc.Magic) || !bytes.HasSuffix(data, ipc.Magic) {
		return errors.New("it is truncated, or not an Arrow file")
	}
	_, batches := cutMessage(bytes.TrimLeft(data[len(ipc.Magic):], "\x00"))
	_, endOfStream := cutMessage(offsetsSchema)
	stream := slices.Concat(offsetsSchema[:len(offsetsSchema)-len(endOfStream)], batches)
	unread := bytes.NewReader(stream)
	reader, err := ipc.NewReader(unread, ipc.WithAllocator(boundedAllocator{memory.NewGoAllocator(), len(data) + 4*int(rows) + 1024}))
	if err != nil {
		return err
	}
	defer reader.Release()
	for {
		message, _ := cutMessage(stream[len(stream)-unread.Len():])
		if len(message) == 0 {
			return nil
		}
		const customMetadataSlot = 12
		if table := (flatbuffers.Table{Bytes: message, Pos: flatbuffers.GetUOffsetT(message)}); table.Offset(customMetadataSlot) != 0 {
			return errors.New("a batch has custom metadata")
		}
		if !reader.Next() {
			return reader.Err()
		}
		into.AddMany(reader.RecordBatch().Column(0).(*array.Uint32).Uint32Values())
	}
}

// cutMessage splits a stream after the metadata of its first message. It panics if the stream is too short.
func cutMessage(stream []byte) (metadata, rest []byte) {
	if binary.LittleEndian.Uint32(stream) != math.MaxUint32 {
		panic("a message lacks its marker")
	}
	length, rest := binary.LittleEndian.Uint32(stream[4:]), stream[8:]
	return rest[:length], rest[length:]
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
