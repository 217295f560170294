package arrowx

import (
	"github.com/apache/arrow-go/v18/arrow"
)

// Bytes returns the size of a batch's own rows, however large the buffers that it was sliced from.
func Bytes(batch arrow.RecordBatch) int64 { return RowBytes(batch, 0, int(batch.NumRows())) }

// RowBytes is [Bytes] for n rows from start.
func RowBytes(batch arrow.RecordBatch, start, n int) int64 {
	var total int64
	for _, column := range batch.Columns() {
		total += rangeBytes(column.Data(), start, n)
	}
	return total
}

// ArrayBytes is [Bytes] for one array.
func ArrayBytes(values arrow.Array) int64 { return rangeBytes(values.Data(), 0, values.Len()) }

func rangeBytes(data arrow.ArrayData, start, n int) int64 {
	if n == 0 {
		return 0
	}
	var total int64
	if validity(data) != nil {
		total = int64(n+7) / 8
	}
	t := storage(data.DataType())
	if width, fixed := byteWidth(t); fixed {
		return total + int64(n*width)
	}
	switch t.ID() {
	case arrow.NULL:
	case arrow.BOOL:
		total += int64(n+7) / 8
	case arrow.STRUCT:
		for _, child := range data.Children() {
			total += rangeBytes(child, data.Offset()+start, n)
		}
	case arrow.DICTIONARY:
		// A few rows are charged for their share of a large dictionary.
		width, _ := byteWidth(t.(*arrow.DictionaryType).IndexType)
		values := data.Dictionary()
		total += int64(n*width) + rangeBytes(values, 0, min(n, values.Len()))
	case arrow.STRING, arrow.BINARY, arrow.LARGE_STRING, arrow.LARGE_BINARY, arrow.LIST, arrow.LARGE_LIST, arrow.MAP, arrow.FIXED_SIZE_LIST:
		extent := extents(data)
		first, _ := extent(start)
		_, end := extent(start + n - 1)
		if isLarge(t) {
			total += 8 * int64(n)
		} else if t.ID() != arrow.FIXED_SIZE_LIST {
			total += 4 * int64(n)
		}
		if isBytes(t) {
			return total + int64(end-first)
		}
		total += rangeBytes(data.Children()[0], first, end-first)
	default:
		total = int64(data.SizeInBytes()) * int64(n) / int64(data.Offset()+data.Len())
	}
	return total
}
