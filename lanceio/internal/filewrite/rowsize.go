package filewrite

import (
	"github.com/apache/arrow-go/v18/arrow"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/lanceio/internal/fileread/bound"
	"github.com/lanceflow/lanceflow/lanceio/internal/schema"
)

// largestRow is the largest row so far, if any is too large for a file of no size.
type largestRow struct {
	column string
	size   int64
}

// measure looks at the rows [lo, hi) of a column, and at halves of them while they are too large together.
func (l *largestRow) measure(field *schema.Field, data arrow.ArrayData, lo, hi int) {
	switch size := decodedSize(field, data, lo, hi); {
	case size <= max(l.size, bound.Row(0)):
	case hi-lo == 1:
		l.column, l.size = field.Name, size
	default:
		l.measure(field, data, lo, (lo+hi)/2)
		l.measure(field, data, (lo+hi)/2, hi)
	}
}

// check refuses a file that our reader would take for a decompression bomb.
func (l *largestRow) check(fileSize int64) error {
	if limit := bound.Row(fileSize); l.size > limit {
		return failure.Unsupported.Errorf("column %q has a row of %d bytes, and a file of %d bytes may hold one of at most %d: split the row",
			l.column, l.size, fileSize, limit)
	}
	return nil
}

// decodedSize bounds what the reader holds for the slots [lo, hi): with each, a byte of validity and at most an offset.
func decodedSize(field *schema.Field, data arrow.ArrayData, lo, hi int) int64 {
	slots := int64(hi - lo)
	if field.IsBlob() {
		return 0
	}
	switch t := data.DataType().(type) {
	case arrow.BinaryDataType:
		if slots == 0 {
			return 0
		}
		ends := offsetsOf(data)
		return 9*slots + int64(ends.at(hi)-ends.at(lo))
	case *arrow.DictionaryType:
		return 5 * slots
	case *arrow.FixedSizeListType:
		lo, hi = (data.Offset()+lo)*int(t.Len()), (data.Offset()+hi)*int(t.Len())
	case *arrow.StructType:
		lo, hi = data.Offset()+lo, data.Offset()+hi
	case arrow.ListLikeType:
		if slots == 0 {
			return 0
		}
		ends := offsetsOf(data)
		lo, hi, slots = ends.at(lo), ends.at(hi), 9*slots
	case arrow.FixedWidthDataType:
		return slots * int64(1+(t.BitWidth()+7)/8)
	}
	size := slots
	for i, child := range data.Children() {
		// The items of a vector have no field of their own.
		below := field
		if len(field.Children) > 0 {
			below = field.Children[i]
		}
		size += decodedSize(below, child, lo, hi)
	}
	return size
}
