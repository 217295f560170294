package parquetfile

import (
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/bitutil"
	"github.com/apache/arrow-go/v18/arrow/memory"
)

// prepared returns the same values under a type of the same layout. IsHidden, if set, tells the rows below a null struct.
//
// It makes decimals and half floats null in those rows. Unless they hold a null of their own,
// arrow-go 18.9 stores the hidden ones in the place of the next rows' values.
func prepared(data arrow.ArrayData, t arrow.DataType, isHidden func(row int) bool) arrow.ArrayData {
	buffers, nulls := data.Buffers(), data.NullN()
	isNull := func(row int) bool {
		return row < 0 || row >= data.Len() || isHidden != nil && isHidden(row) ||
			hasBitmap(data) && bitutil.BitIsNotSet(data.Buffers()[0].Bytes(), data.Offset()+row)
	}
	if isHidden != nil && (arrow.IsDecimal(t.ID()) || t.ID() == arrow.FLOAT16) {
		validity := make([]byte, bitutil.BytesForBits(int64(data.Offset()+data.Len())))
		for row := range data.Len() {
			bitutil.SetBitTo(validity, data.Offset()+row, !isNull(row))
		}
		buffers, nulls = slices.Concat([]*memory.Buffer{memory.NewBufferBytes(validity)}, buffers[1:]), array.UnknownNullCount
	}
	var hides func(int) bool
	if t.ID() == arrow.STRUCT && (isHidden != nil || hasBitmap(data)) {
		hides = func(row int) bool { return isNull(row - data.Offset()) }
	}
	var children []arrow.ArrayData
	for i, child := range data.Children() {
		child = prepared(child, t.(arrow.NestedType).Fields()[i].Type, hides)
		defer child.Release()
		children = append(children, child)
	}
	return array.NewData(t, data.Len(), buffers, children, nulls, data.Offset())
}

func hasBitmap(data arrow.ArrayData) bool {
	return data.NullN() != 0 && data.Buffers()[0] != nil && data.Buffers()[0].Len() > 0
}

// hasNullVector reports whether a fixed-size list is null, or lies in a struct that is.
func hasNullVector(values arrow.Array, underNull bool) bool {
	underNull = underNull || values.NullN() > 0
	switch values := values.(type) {
	case array.ExtensionArray:
		return hasNullVector(values.Storage(), underNull)
	case *array.Struct:
		for i := range values.NumField() {
			if hasNullVector(values.Field(i), underNull) {
				return true
			}
		}
	case *array.FixedSizeList:
		return underNull || hasNullVector(values.ListValues(), false)
	case array.ListLike:
		return hasNullVector(values.ListValues(), false)
	}
	return false
}
