package vector

import (
	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/decimal"
	"github.com/apache/arrow-go/v18/arrow/decimal256"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
)

// Load returns an array's values. The vector may share the array's memory.
func (a *Arena) Load(source arrow.Array) (*Vector, error) {
	n, data := source.Len(), source.Data()
	switch source := source.(type) {
	case array.ExtensionArray:
		return a.Load(source.Storage())
	case *array.Dictionary:
		return a.loadEncoded(source, source.Dictionary(), source.GetValueIndex)
	case *array.RunEndEncoded:
		return a.loadEncoded(source, source.Values(), source.GetPhysicalIndex)
	}
	t := ValueType(source.DataType())
	if KindOf(t) == Null || n == 0 && KindOf(t) != Nested {
		return a.New(t, n), nil
	}
	v := &Vector{Type: t, Len: n, Valid: Validity(source)}
	switch v.Kind() {
	case Bool:
		v.Bools = BitsOf(data.Buffers()[1].Bytes(), data.Offset(), n)
	case Int:
		v.Ints = a.loadInts(data)
	case Uint:
		v.Uints = arrow.GetValues[uint64](data, 1)
	case Float:
		v.Floats = a.loadFloats(data)
	case Decimal:
		v.Decimals = a.loadDecimals(data)
	case Bytes:
		valid := v.Valid
		v = a.loadBytes(t, source)
		v.Valid = valid
	default:
		v.Array = source
	}
	return v, nil
}

// Validity returns the rows that an array's own bitmap marks as not null.
func Validity(source arrow.Array) Bits {
	if len(source.NullBitmapBytes()) == 0 || source.NullN() == 0 {
		return nil
	}
	return BitsOf(source.NullBitmapBytes(), source.Data().Offset(), source.Len())
}

func (a *Arena) loadEncoded(source, values arrow.Array, indexOf func(row int) int) (*Vector, error) {
	loaded, err := a.Load(values)
	if err != nil {
		return nil, err
	}
	valid, indices := Validity(source), Alloc[int32](a, source.Len())
	for i := range indices {
		if indices[i] = -1; valid.Has(i) {
			indices[i] = int32(indexOf(i))
		}
	}
	return a.Gather(loaded, indices)
}

type number interface {
	arrow.IntType | arrow.UintType | ~float32 | ~float64
}

func convert[To, From number](out []To, values []From) []To {
	out = out[:len(values)]
	for i, value := range values {
		out[i] = To(value)
	}
	return out
}

func widen[From number](a *Arena, data arrow.ArrayData) []int64 {
	return convert(Alloc[int64](a, data.Len()), arrow.GetValues[From](data, 1))
}

func (a *Arena) loadInts(data arrow.ArrayData) []int64 {
	switch data.DataType().ID() {
	case arrow.INT8:
		return widen[int8](a, data)
	case arrow.INT16:
		return widen[int16](a, data)
	case arrow.INT32, arrow.DATE32, arrow.TIME32:
		return widen[int32](a, data)
	case arrow.UINT8:
		return widen[uint8](a, data)
	case arrow.UINT16:
		return widen[uint16](a, data)
	case arrow.UINT32:
		return widen[uint32](a, data)
	}
	return arrow.GetValues[int64](data, 1)
}

func (a *Arena) loadFloats(data arrow.ArrayData) []float64 {
	switch data.DataType().ID() {
	case arrow.FLOAT16:
		return mapValues(a, arrow.GetValues[uint16](data, 1), func(half uint16) float64 { return float64(arrowx.FromHalf(half)) })
	case arrow.FLOAT32:
		return convert(Alloc[float64](a, data.Len()), arrow.GetValues[float32](data, 1))
	}
	return arrow.GetValues[float64](data, 1)
}

func (a *Arena) loadDecimals(data arrow.ArrayData) []decimal256.Num {
	switch data.DataType().ID() {
	case arrow.DECIMAL32:
		return mapValues(a, widen[int32](a, data), decimal256.FromI64)
	case arrow.DECIMAL64:
		return mapValues(a, arrow.GetValues[int64](data, 1), decimal256.FromI64)
	case arrow.DECIMAL128:
		return mapValues(a, arrow.GetValues[decimal.Decimal128](data, 1), decimal256.FromDecimal128)
	}
	return arrow.GetValues[decimal256.Num](data, 1)
}

func mapValues[To, From arrow.FixedWidthType](a *Arena, values []From, f func(From) To) []To {
	out := Alloc[To](a, len(values))
	for i, value := range values {
		out[i] = f(value)
	}
	return out
}

func (a *Arena) loadBytes(t arrow.DataType, source arrow.Array) *Vector {
	n, data := source.Len(), source.Data()
	var offsets []int64
	switch source := source.(type) {
	case *array.String, *array.Binary:
		offsets = convert(Alloc[int64](a, n+1), arrow.GetOffsets[int32](data, 1))
	case *array.LargeString, *array.LargeBinary:
		offsets = arrow.GetOffsets[int64](data, 1)
	case *array.FixedSizeBinary:
		width := source.DataType().(*arrow.FixedSizeBinaryType).ByteWidth
		offsets = Alloc[int64](a, n+1)
		for i := range offsets {
			offsets[i] = int64((data.Offset() + i) * width)
		}
	case *array.StringView:
		return buildFromViews(a, t, source, source.Value)
	case *array.BinaryView:
		return buildFromViews(a, t, source, source.Value)
	}
	v := &Vector{Type: t, Len: n, Starts: offsets[:n], Ends: offsets[1:], Packed: true}
	if values := data.Buffers()[len(source.DataType().Layout().Buffers)-1]; values != nil {
		v.Data = values.Bytes()
	}
	return v
}

func buildFromViews[T string | []byte](a *Arena, t arrow.DataType, source arrow.Array, value func(int) T) *Vector {
	return a.Build(t, source.Len(), 0, func(dst []byte, row int) []byte {
		if source.IsNull(row) {
			return dst
		}
		return append(dst, value(row)...)
	})
}
