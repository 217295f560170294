package textfile

import (
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
)

// Inferred types unify more freely than stored ones, since text is parsed straight to the result,
// and each value is checked then.

// UnifyJSON returns the type that holds the JSON values of both inferred types.
func UnifyJSON(a, b arrow.DataType) (arrow.DataType, bool) {
	switch {
	case a.ID() == arrow.NULL:
		return b, true
	case b.ID() == arrow.NULL:
		return a, true
	case a.ID() == arrow.LIST && b.ID() == arrow.LIST:
		element, ok := UnifyJSON(a.(*arrow.ListType).Elem(), b.(*arrow.ListType).Elem())
		if !ok {
			return nil, false
		}
		return arrow.ListOf(element), true
	case a.ID() == arrow.STRUCT && b.ID() == arrow.STRUCT:
		return unifyObjects(a.(*arrow.StructType), b.(*arrow.StructType))
	}
	if unified, ok := unifyScalars(a, b); ok {
		return unified, true
	}
	return mixed, !arrow.IsNested(a.ID()) && !arrow.IsNested(b.ID())
}

func unifyObjects(a, b *arrow.StructType) (arrow.DataType, bool) {
	fields := a.Fields()
	for _, field := range b.Fields() {
		if i, found := a.FieldIdx(field.Name); !found {
			fields = append(fields, field)
		} else if fields[i].Type, found = UnifyJSON(fields[i].Type, field.Type); !found {
			return nil, false
		}
	}
	return arrow.StructOf(fields...), true
}

// UnifyCSV returns the type that holds the cells of both inferred types. At worst that is text.
func UnifyCSV(a, b arrow.DataType) (arrow.DataType, bool) {
	if unified, ok := UnifyJSON(a, b); ok && unified != mixed {
		return unified, true
	}
	return arrow.BinaryTypes.String, true
}

var (
	// mixed stands for JSON values of several kinds, until [Settle] makes strings of them.
	mixed arrow.DataType = arrow.BinaryTypes.LargeString

	localMicros = &arrow.TimestampType{Unit: arrow.Microsecond}
	localNanos  = &arrow.TimestampType{Unit: arrow.Nanosecond}

	// In each ladder, a type takes over from those before it.
	ladders = [][]arrow.DataType{
		{arrow.PrimitiveTypes.Int64, arrow.PrimitiveTypes.Uint64, arrow.PrimitiveTypes.Float64},
		{arrow.FixedWidthTypes.Date32, localMicros, localNanos},
		{arrow.FixedWidthTypes.Timestamp_us, arrow.FixedWidthTypes.Timestamp_ns},
	}
)

func unifyScalars(a, b arrow.DataType) (arrow.DataType, bool) {
	if a == b || arrow.TypeEqual(a, b) {
		return a, true
	}
	for _, ladder := range ladders {
		i := slices.IndexFunc(ladder, func(t arrow.DataType) bool { return arrow.TypeEqual(t, a) })
		j := slices.IndexFunc(ladder, func(t arrow.DataType) bool { return arrow.TypeEqual(t, b) })
		if i >= 0 && j >= 0 {
			return ladder[max(i, j)], true
		}
	}
	return nil, false
}
