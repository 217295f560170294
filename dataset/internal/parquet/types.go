package parquet

import (
	"fmt"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/lanceflow/lanceflow/dataset/internal/parquet/thrift"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
)

// maxFixedLength limits what one null can cost.
const maxFixedLength = 256 << 20

func leafNode(e *thrift.Element, at place, h hints) (*node, error) {
	if e.Type == thrift.Group {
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

var extensionNames = map[thrift.Kind]string{thrift.UUID: "arrow.uuid", thrift.JSON: "arrow.json"}

func physicalType(e *thrift.Element) arrow.DataType {
	switch e.Type {
	case thrift.Boolean:
		return arrow.FixedWidthTypes.Boolean
	case thrift.Int32:
		return arrow.PrimitiveTypes.Int32
	case thrift.Int64:
		return arrow.PrimitiveTypes.Int64
	case thrift.Int96:
		return &arrow.TimestampType{Unit: arrow.Nanosecond}
	case thrift.Float:
		return arrow.PrimitiveTypes.Float32
	case thrift.Double:
		return arrow.PrimitiveTypes.Float64
	case thrift.ByteArray:
		return arrow.BinaryTypes.Binary
	case thrift.FixedLenByteArray:
		if e.Length > 0 && e.Length <= maxFixedLength {
			return &arrow.FixedSizeBinaryType{ByteWidth: e.Length}
		}
	}
	return nil
}

// physicalWidth is the size of a decoded value before conversion, or 0 for a byte array.
func physicalWidth(e *thrift.Element) int {
	return [...]int{1, 4, 8, 12, 4, 8, 0, e.Length}[e.Type]
}

// logicalType returns nil if the annotation cannot apply to the physical type.
func logicalType(e *thrift.Element, physical arrow.DataType) arrow.DataType {
	l := e.Logical
	isInt32, isInt64, isBytes := e.Type == thrift.Int32, e.Type == thrift.Int64, e.Type == thrift.ByteArray
	isFixed := e.Type == thrift.FixedLenByteArray
	switch kind := l.Kind; {
	case kind == thrift.None, kind == thrift.Other, kind == thrift.Enum, kind == thrift.BSON, kind == thrift.Interval,
		kind == thrift.UUID && isFixed && e.Length == 16, e.Type == thrift.Int96:
		return physical
	case kind == thrift.Null:
		return arrow.Null
	case (kind == thrift.String || kind == thrift.JSON) && isBytes:
		return arrow.BinaryTypes.String
	case kind == thrift.Integer && (isInt32 && l.Bits < 64 || isInt64 && l.Bits == 64):
		return integerType(l.Bits, l.Unsigned)
	case kind == thrift.Float16 && isFixed && e.Length == 2:
		return arrow.FixedWidthTypes.Float16
	case kind == thrift.Date && isInt32:
		return arrow.FixedWidthTypes.Date32
	case kind == thrift.Time && isInt32 && l.Unit == arrow.Millisecond:
		return arrow.FixedWidthTypes.Time32ms
	case kind == thrift.Time && isInt64 && l.Unit > arrow.Millisecond:
		return &arrow.Time64Type{Unit: l.Unit}
	case kind == thrift.Timestamp && isInt64 && l.Unit != arrow.Second:
		if l.UTC {
			return &arrow.TimestampType{Unit: l.Unit, TimeZone: "UTC"}
		}
		return &arrow.TimestampType{Unit: l.Unit}
	case kind == thrift.Decimal && (isInt32 || isInt64 || isBytes || isFixed) && l.Scale >= 0 && l.Scale <= l.Precision:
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
func refine(dataType arrow.DataType, e *thrift.Element, h hints) arrow.DataType {
	stored := h.stored
	if declared, ok := h.declared.(*arrow.TimestampType); ok && e.Type == thrift.Int96 {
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
