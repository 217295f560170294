// Package arrowx holds general Arrow helpers: type spellings, lossless casts, row selection and a pooling allocator.
//
// A function that returns an array or a batch gives the caller a reference to release, and leaves its arguments alone.
// A nil allocator means the default one.
package arrowx

import (
	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/lanceflow/lanceflow/internal/foundation/bitmap"
)

type offset interface{ int32 | int64 }

// storage returns the type that decides t's layout.
func storage(t arrow.DataType) arrow.DataType {
	if extension, ok := t.(arrow.ExtensionType); ok {
		return extension.StorageType()
	}
	return t
}

// BufferBytes returns the whole of a buffer, whatever the array's offset.
func BufferBytes(data arrow.ArrayData, i int) []byte {
	if buffers := data.Buffers(); i < len(buffers) && buffers[i] != nil {
		return buffers[i].Bytes()
	}
	return nil
}

// validity returns the null bitmap, or nil when there are known to be no nulls.
func validity(data arrow.ArrayData) []byte { return bitmap.Validity(data).Bits }

func isValid(data arrow.ArrayData, i int) bool { return bitmap.Validity(data).IsSet(i) }

// NewBitmap returns a buffer with a bit set for each level that reaches a threshold, as [bitmap.Pack] does.
func NewBitmap(mem memory.Allocator, levels []byte, threshold uint8) *memory.Buffer {
	buffer := NewDirtyBuffer(mem, (len(levels)+7)/8)
	bitmap.Pack(buffer.Bytes(), levels, threshold)
	return buffer
}

// offsetsOf returns the Len()+1 offsets of a list or binary array. An empty array may come without any.
func offsetsOf[O offset](data arrow.ArrayData) []O {
	if data.Len() == 0 {
		return []O{0}
	}
	return arrow.GetOffsets[O](data, 1)
}

// byteWidth returns the size of one value of a fixed-width type other than bool.
func byteWidth(t arrow.DataType) (int, bool) {
	fixed, ok := t.(arrow.FixedWidthDataType)
	if !ok || t.ID() == arrow.BOOL || t.ID() == arrow.DICTIONARY {
		return 0, false
	}
	return fixed.BitWidth() / 8, true
}

// extents returns a function that locates a row of a list-like or binary array in its child or its data buffer.
func extents(data arrow.ArrayData) func(row int) (start, end int) {
	switch t := storage(data.DataType()).(type) {
	case *arrow.FixedSizeListType:
		return fixedExtents(data.Offset(), int(t.Len()))
	case *arrow.FixedSizeBinaryType:
		return fixedExtents(data.Offset(), t.ByteWidth)
	case *arrow.ListViewType:
		return viewExtents[int32](data)
	case *arrow.LargeListViewType:
		return viewExtents[int64](data)
	case *arrow.LargeListType, *arrow.LargeStringType, *arrow.LargeBinaryType:
		return offsetExtents[int64](data)
	default:
		return offsetExtents[int32](data)
	}
}

func fixedExtents(first, width int) func(int) (int, int) {
	return func(row int) (int, int) { return (first + row) * width, (first + row + 1) * width }
}

func offsetExtents[O offset](data arrow.ArrayData) func(int) (int, int) {
	offsets := offsetsOf[O](data)
	return func(row int) (int, int) { return int(offsets[row]), int(offsets[row+1]) }
}

func viewExtents[O offset](data arrow.ArrayData) func(int) (int, int) {
	starts, sizes := arrow.GetValues[O](data, 1), arrow.GetValues[O](data, 2)
	return func(row int) (int, int) { return int(starts[row]), int(starts[row] + sizes[row]) }
}

// parts collects the pieces of an array under construction, and owns a reference to each.
type parts struct {
	buffers    []*memory.Buffer
	children   []arrow.ArrayData
	dictionary arrow.ArrayData
	nulls      int
}

func (p *parts) addBuffer(buffer *memory.Buffer) []byte {
	p.buffers = append(p.buffers, buffer)
	return buffer.Bytes()
}

func (p *parts) build(t arrow.DataType, length int) arrow.ArrayData {
	data := array.NewData(t, length, p.buffers, p.children, p.nulls, 0)
	data.SetDictionary(p.dictionary)
	return data
}

func (p *parts) release() {
	for _, buffer := range p.buffers {
		if buffer != nil {
			buffer.Release()
		}
	}
	releaseAll(p.children)
	if p.dictionary != nil {
		p.dictionary.Release()
	}
}

func releaseAll[T interface{ Release() }](values []T) {
	for _, value := range values {
		value.Release()
	}
}

// toArray trades a reference to data for one to an array.
func toArray(data arrow.ArrayData, err error) (arrow.Array, error) {
	if err != nil {
		return nil, err
	}
	defer data.Release()
	return array.MakeFromData(data), nil
}

// relabel shares data under another type of the same layout.
func relabel(data arrow.ArrayData, t arrow.DataType) arrow.ArrayData {
	out := array.NewData(t, data.Len(), data.Buffers(), data.Children(), data.NullN(), data.Offset())
	if storage(t).ID() == arrow.DICTIONARY {
		out.SetDictionary(data.Dictionary())
	}
	return out
}

// BuildBatch makes a batch from a function that makes each column. It takes over the columns' references.
func BuildBatch(schema *arrow.Schema, rows int64, column func(i int) (arrow.Array, error)) (arrow.RecordBatch, error) {
	columns := make([]arrow.Array, 0, schema.NumFields())
	defer func() { releaseAll(columns) }()
	for i := range schema.NumFields() {
		values, err := column(i)
		if err != nil {
			return nil, err
		}
		columns = append(columns, values)
	}
	return array.NewRecordBatch(schema, columns, rows), nil
}
