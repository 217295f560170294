package vector

import (
	"math"
	"time"

	"github.com/apache/arrow-go/v18/arrow"
)

// ValueType returns the type that a column's values are computed in, whatever their encoding.
func ValueType(t arrow.DataType) arrow.DataType {
	switch t := t.(type) {
	case *arrow.DictionaryType:
		return ValueType(t.ValueType)
	case *arrow.RunEndEncodedType:
		return ValueType(t.Encoded())
	case arrow.ExtensionType:
		return ValueType(t.StorageType())
	case *arrow.Float16Type:
		return arrow.PrimitiveTypes.Float32
	case *arrow.StringViewType:
		return arrow.BinaryTypes.String
	case *arrow.BinaryViewType, *arrow.FixedSizeBinaryType:
		return arrow.BinaryTypes.Binary
	case *arrow.Decimal32Type:
		return &arrow.Decimal128Type{Precision: t.Precision, Scale: t.Scale}
	case *arrow.Decimal64Type:
		return &arrow.Decimal128Type{Precision: t.Precision, Scale: t.Scale}
	}
	return t
}

// KindOf returns the kind of vector that holds a value type.
func KindOf(t arrow.DataType) Kind {
	switch id := t.ID(); {
	case id == arrow.NULL:
		return Null
	case id == arrow.BOOL:
		return Bool
	case id == arrow.UINT64:
		return Uint
	case id == arrow.FLOAT32 || id == arrow.FLOAT64:
		return Float
	case id == arrow.DECIMAL128 || id == arrow.DECIMAL256:
		return Decimal
	case arrow.IsBaseBinary(id):
		return Bytes
	case arrow.IsInteger(id) || Tick(t) != 0:
		return Int
	}
	return Nested
}

// Family groups the value types that can be compared with each other.
type Family uint8

// The families.
const (
	Incomparable Family = iota
	Truths
	Numbers
	Strings // text and binary
	Instants
	Times
	Durations
)

// FamilyOf returns the family of a value type.
func FamilyOf(t arrow.DataType) Family {
	switch t.ID() {
	case arrow.DATE32, arrow.DATE64, arrow.TIMESTAMP:
		return Instants
	case arrow.TIME32, arrow.TIME64:
		return Times
	case arrow.DURATION:
		return Durations
	}
	return [...]Family{Bool: Truths, Int: Numbers, Uint: Numbers, Float: Numbers, Decimal: Numbers, Bytes: Strings, Nested: Incomparable}[KindOf(t)]
}

// IsText reports whether a value type is UTF-8 text.
func IsText(t arrow.DataType) bool { return t.ID() == arrow.STRING || t.ID() == arrow.LARGE_STRING }

// Day is the length of a day, which in Arrow has no leap seconds.
const Day = 24 * time.Hour

// Tick returns the time that a step of one means in a temporal type, and 0 for any other type.
func Tick(t arrow.DataType) time.Duration {
	switch t := t.(type) {
	case *arrow.Date32Type:
		return Day
	case *arrow.Date64Type:
		return time.Millisecond
	case arrow.TemporalWithUnit:
		return t.TimeUnit().Multiplier()
	}
	return 0
}

// Limits returns the least and greatest values of a type whose kind is Int.
func Limits(t arrow.DataType) (least, greatest int64) {
	width := t.(arrow.FixedWidthDataType).BitWidth()
	switch {
	case FamilyOf(t) == Times:
		return 0, int64(Day/Tick(t)) - 1
	case arrow.IsUnsignedInteger(t.ID()):
		return 0, 1<<width - 1
	}
	return math.MinInt64 >> (64 - width), math.MaxInt64 >> (64 - width)
}

// Scale returns the digits after the point of a decimal type, and 0 for any other type.
func Scale(t arrow.DataType) int32 {
	if decimal, ok := t.(arrow.DecimalType); ok {
		return decimal.GetScale()
	}
	return 0
}
