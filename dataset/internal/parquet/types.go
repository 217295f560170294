package parquet

import (
	"fmt"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/lanceflow/lanceflow/dataset/internal/parquet/format"
	"github.com/lanceflow/lanceflow/internal/failure"
)

// maxFixedLength limits what one null can cost.
const maxFixedLength = 256 << 20

func leafNode(e *format.Element, at place, h hints) (*node, error) {
	if e.Type == format.Group {
		return nil, failure.Unsupported.Errorf("column %q: a struct without fields is not supported", at.path)
	}
	dataType := physicalType(e)
	if dataType != nil {
		dataType = logicalType(e, dataType)
	}
	if dataType == nil {
		return nil, fmt.Errorf("column %q has an invalid Parquet type", at.path)
	}
	n := &node{place: at, element: e, field: arrow.Field{Type: refine(dataType, e, h), Nullable: dataType.ID() == arrow.NULL}}
	n.leaves = []*node{n}
	// An extension type is given as its storage type, with the metadata that names it.
	if name, ok := extensionNames[e.Logical.Kind]; ok {
		n.field.Metadata = arrow.NewMetadata([]string{"ARROW:extension:name", "ARROW:extension:metadata"}, []string{name, ""})
	}
	return n, nil
}

var extensionNames = map[format.Kind]string{format.UUID: "arrow.uuid", format.JSON: "arrow.json"}

func physicalType(e *format.Element) arrow.DataType {
	switch e.Type {
	case format.Boolean:
		return arrow.FixedWidthTypes.Boolean
	case format.Int32:
		return arrow.PrimitiveTypes.Int32
	case format.Int64:
		return arrow.PrimitiveTypes.Int64
	case format.Int96:
		return &arrow.TimestampType{Unit: arrow.Nanosecond}
	case format.Float:
		return arrow.PrimitiveTypes.Float32
	case format.Double:
		return arrow.PrimitiveTypes.Float64
	case format.ByteArray:
		return arrow.BinaryTypes.Binary
	case format.FixedLenByteArray:
		if e.Length > 0 && e.Length <= maxFixedLength {
			return &arrow.FixedSizeBinaryType{ByteWidth: e.Length}
		}
	}
	return nil
}

// physicalWidth is the size of a decoded value before conversion, or 0 for a byte array.
func physicalWidth(e *format.Element) int {
	return [...]int{1, 4, 8, 12, 4, 8, 0, e.Length}[e.Type]
}

// logicalType returns nil if the annotation cannot apply to the physical type.
func logicalType(e *format.Element, physical arrow.DataType) arrow.DataType {
	l := e.Logical
	isInt32, isInt64, isBytes := e.Type == format.Int32, e.Type == format.Int64, e.Type == format.ByteArray
	isFixed := e.Type == format.FixedLenByteArray
	switch kind := l.Kind; {
	case kind == format.None, kind == format.Other, kind == format.Enum, kind == format.BSON, kind == format.Interval,
		kind == format.UUID && isFixed && e.Length == 16, e.Type == format.Int96:
		return physical
	case kind == format.Null:
		return arrow.Null
	case (kind == format.String || kind == format.JSON) && isBytes:
		return arrow.BinaryTypes.String
	case kind == format.Integer && (isInt32 && l.Bits < 64 || isInt64 && l.Bits == 64):
		return integerType(l.Bits, l.Unsigned)
	case kind == format.Float16 && isFixed && e.Length == 2:
		return arrow.FixedWidthTypes.Float16
	case kind == format.Date && isInt32:
		return arrow.FixedWidthTypes.Date32
	case kind == format.Time && isInt32 && l.Unit == arrow.Millisecond:
		return arrow.FixedWidthTypes.Time32ms
	case kind == format.Time && isInt64 && l.Unit > arrow.Millisecond:
		return &arrow.Time64Type{Unit: l.Unit}
	case kind == format.Timestamp && isInt64 && l.Unit != arrow.Second:
		if l.UTC {
			return &arrow.TimestampType{Unit: l.Unit, TimeZone: "UTC"}
		}
		return &arrow.TimestampType{Unit: l.Unit}
	case kind == format.Decimal && (isInt32 || isInt64 || isBytes || isFixed) && l.Scale >= 0 && l.Scale <= l.Precision:
		if l.Precision >= 1 && l.Precision <= 38 {
			return &arrow.Decimal128Type{Precision: int32(l.Precision), Scale: int32(l.Scale)}
		}
		if l.Precision >= 39 && l.Precision <= 76 {
			return &arrow.Decimal256Type{Precision: int32(l.Precision), Scale: int32(l.Scale)}
		}
	}
	return nil
}

func integerType(bits int, unsigned bool) arrow.DataType {
	p := arrow.PrimitiveTypes
	if unsigned {
		return map[int]arrow.DataType{8: p.Uint8, 16: p.Uint16, 32: p.Uint32, 64: p.Uint64}[bits]
	}
	return map[int]arrow.DataType{8: p.Int8, 16: p.Int16, 32: p.Int32, 64: p.Int64}[bits]
}

// refine restores what pyarrow restores from the stored schema, except for the types that Lance
// lacks: views stay plain strings, binary and lists, and narrow decimals stay decimal128.
func refine(dataType arrow.DataType, e *format.Element, h hints) arrow.DataType {
	stored := h.stored
	if declared, ok := h.declared.(*arrow.TimestampType); ok && e.Type == format.Int96 {
		return &arrow.TimestampType{Unit: declared.Unit}
	}
	if stored.IndexBits != 0 {
		index := integerType(stored.IndexBits, stored.IndexUnsigned)
		if index != nil && arrow.IsBinaryLike(dataType.ID()) {
			return &arrow.DictionaryType{IndexType: index, ValueType: dataType, Ordered: stored.Ordered}
		}
		return dataType
	}
	switch t := dataType.(type) {
	case *arrow.TimestampType:
		if t.TimeZone != "" && stored.Zone != "" {
			return &arrow.TimestampType{Unit: t.Unit, TimeZone: stored.Zone}
		}
	case *arrow.Int64Type:
		if stored.Type == arrow.DURATION {
			return &arrow.DurationType{Unit: stored.Unit}
		}
	case *arrow.StringType:
		if stored.Type == arrow.LARGE_STRING {
			return arrow.BinaryTypes.LargeString
		}
	case *arrow.BinaryType:
		if stored.Type == arrow.LARGE_BINARY {
			return arrow.BinaryTypes.LargeBinary
		}
	case *arrow.Decimal128Type:
		if stored.Type == arrow.DECIMAL256 {
			return &arrow.Decimal256Type{Precision: t.Precision, Scale: t.Scale}
		}
	}
	return dataType
}

// slotBytes is what a slot of an array takes whatever it holds, null included.
func slotBytes(dataType arrow.DataType) int {
	switch t := dataType.(type) {
	case arrow.FixedWidthDataType:
		return (t.BitWidth() + 7) / 8
	case *arrow.FixedSizeListType:
		return min(int(t.Len())*slotBytes(t.Elem()), 1<<31)
	case *arrow.StructType:
		sum := 0
		for i := range t.NumFields() {
			sum += slotBytes(t.Field(i).Type)
		}
		return min(sum, 1<<31)
	case *arrow.LargeStringType, *arrow.LargeBinaryType, *arrow.LargeListType:
		return 8
	}
	return 4
}
