package schema

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"
)

// maxDepth bounds the nesting of types, and with it the recursion over a damaged schema.
const maxDepth = 64

const bfloat16 = "lance.bfloat16"

// plainTypes are the logical types without free parameters.
var plainTypes = map[string]arrow.DataType{
	"null":         arrow.Null,
	"bool":         arrow.FixedWidthTypes.Boolean,
	"int8":         arrow.PrimitiveTypes.Int8,
	"int16":        arrow.PrimitiveTypes.Int16,
	"int32":        arrow.PrimitiveTypes.Int32,
	"int64":        arrow.PrimitiveTypes.Int64,
	"uint8":        arrow.PrimitiveTypes.Uint8,
	"uint16":       arrow.PrimitiveTypes.Uint16,
	"uint32":       arrow.PrimitiveTypes.Uint32,
	"uint64":       arrow.PrimitiveTypes.Uint64,
	"halffloat":    arrow.FixedWidthTypes.Float16,
	"float":        arrow.PrimitiveTypes.Float32,
	"double":       arrow.PrimitiveTypes.Float64,
	"string":       arrow.BinaryTypes.String,
	"large_string": arrow.BinaryTypes.LargeString,
	"binary":       arrow.BinaryTypes.Binary,
	"large_binary": arrow.BinaryTypes.LargeBinary,
	"date32:day":   arrow.FixedWidthTypes.Date32,
	"date64:ms":    arrow.FixedWidthTypes.Date64,
	"time32:s":     arrow.FixedWidthTypes.Time32s,
	"time32:ms":    arrow.FixedWidthTypes.Time32ms,
	"time64:us":    arrow.FixedWidthTypes.Time64us,
	"time64:ns":    arrow.FixedWidthTypes.Time64ns,
	"duration:s":   arrow.FixedWidthTypes.Duration_s,
	"duration:ms":  arrow.FixedWidthTypes.Duration_ms,
	"duration:us":  arrow.FixedWidthTypes.Duration_us,
	"duration:ns":  arrow.FixedWidthTypes.Duration_ns,
}

var timeUnits = map[string]arrow.TimeUnit{
	"s": arrow.Second, "ms": arrow.Millisecond, "us": arrow.Microsecond, "ns": arrow.Nanosecond,
}

// logicalType spells a type as Lance does. It returns "" for a type that Lance lacks.
func logicalType(dataType arrow.DataType) string {
	switch t := dataType.(type) {
	case *arrow.Decimal128Type:
		return fmt.Sprintf("decimal:128:%d:%d", t.Precision, t.Scale)
	case *arrow.Decimal256Type:
		return fmt.Sprintf("decimal:256:%d:%d", t.Precision, t.Scale)
	case *arrow.FixedSizeBinaryType:
		return fmt.Sprintf("fixed_size_binary:%d", t.ByteWidth)
	case *arrow.TimestampType:
		if t.TimeZone == "" {
			return fmt.Sprintf("timestamp:%s:-", t.Unit)
		}
		return fmt.Sprintf("timestamp:%s:%s", t.Unit, t.TimeZone)
	case *arrow.DictionaryType:
		return fmt.Sprintf("dict:%s:%s:false", logicalType(t.ValueType), logicalType(t.IndexType))
	case *arrow.StructType:
		return "struct"
	case *arrow.MapType:
		return "map"
	case *arrow.ListType:
		return "list" + structSuffix(t.Elem())
	case *arrow.LargeListType:
		return "large_list" + structSuffix(t.Elem())
	case *arrow.FixedSizeListType:
		item := logicalType(t.Elem())
		if isBfloat16(t.ElemField()) {
			item = bfloat16
		}
		return fmt.Sprintf("fixed_size_list:%s:%d", item, t.Len())
	}
	for name, plain := range plainTypes {
		if arrow.TypeEqual(plain, dataType) {
			return name
		}
	}
	return ""
}

func structSuffix(item arrow.DataType) string {
	if item.ID() == arrow.STRUCT {
		return ".struct"
	}
	return ""
}

func isBfloat16(f arrow.Field) bool {
	return valueOf(f.Metadata, extensionNameKey) == bfloat16 && arrow.TypeEqual(f.Type, bfloat16Item.Type)
}

var bfloat16Item = arrow.Field{
	Name: "item", Type: &arrow.FixedSizeBinaryType{ByteWidth: 2}, Nullable: true,
	Metadata: arrow.MetadataFrom(map[string]string{extensionNameKey: bfloat16, extensionMetadataKey: ""}),
}

// parseType reads a logical type, given the field's children. It returns nil if it cannot.
func parseType(logical string, children []arrow.Field) arrow.DataType {
	if logical == "struct" {
		return arrow.StructOf(children...)
	}
	if len(children) == 0 {
		if logical == "json" || logical == "blob" {
			return arrow.BinaryTypes.LargeBinary
		}
		return parseLeaf(logical, 0)
	}
	if len(children) > 1 {
		return nil
	}
	item, isStruct := children[0].Type.(*arrow.StructType)
	switch logical {
	case "list", "list.struct":
		return arrow.ListOfField(children[0])
	case "large_list", "large_list.struct":
		return arrow.LargeListOfField(children[0])
	case "map":
		if isStruct && item.NumFields() == 2 {
			return withChildren(&arrow.MapType{}, children)
		}
	}
	if text, ok := strings.CutPrefix(logical, "fixed_size_list:struct:"); ok && isStruct {
		if size, ok := parseSize(text); ok {
			return arrow.FixedSizeListOfField(size, children[0])
		}
	}
	return nil
}

func parseLeaf(logical string, depth int) arrow.DataType {
	if plain, ok := plainTypes[logical]; ok || depth > maxDepth {
		return plain
	}
	kind, parameters, _ := strings.Cut(logical, ":")
	switch kind {
	case "timestamp":
		unitName, zone, _ := strings.Cut(parameters, ":")
		if zone == "-" {
			zone = ""
		}
		if unit, ok := timeUnits[unitName]; ok {
			return &arrow.TimestampType{Unit: unit, TimeZone: zone}
		}
	case "decimal":
		return parseDecimal(parameters)
	case "fixed_size_binary":
		if size, ok := parseSize(parameters); ok {
			return &arrow.FixedSizeBinaryType{ByteWidth: int(size)}
		}
	case "fixed_size_list":
		itemName, sizeText := cutLast(parameters)
		size, ok := parseSize(sizeText)
		if ok && itemName == bfloat16 {
			return arrow.FixedSizeListOfField(size, bfloat16Item)
		}
		if item := parseLeaf(itemName, depth+1); ok && item != nil {
			return arrow.FixedSizeListOf(size, item)
		}
	case "dict":
		types, _ := cutLast(parameters)
		valueName, indexName := cutLast(types)
		value, index := parseLeaf(valueName, depth+1), plainTypes[indexName]
		if value != nil && index != nil && arrow.IsInteger(index.ID()) {
			return &arrow.DictionaryType{IndexType: index, ValueType: value}
		}
	}
	return nil
}

func parseDecimal(parameters string) arrow.DataType {
	var bits, precision int32
	var scale int8
	if _, err := fmt.Sscanf(parameters, "%d:%d:%d", &bits, &precision, &scale); err != nil || precision < 1 {
		return nil
	}
	switch {
	case bits == 128 && precision <= 38:
		return &arrow.Decimal128Type{Precision: precision, Scale: int32(scale)}
	case bits == 256 && precision <= 76:
		return &arrow.Decimal256Type{Precision: precision, Scale: int32(scale)}
	}
	return nil
}

func parseSize(text string) (int32, bool) {
	size, err := strconv.ParseInt(text, 10, 32)
	return int32(size), err == nil && size > 0
}

// cutLast splits at the last colon, since the type before it may contain colons itself.
func cutLast(text string) (before, after string) {
	i := strings.LastIndexByte(text, ':')
	return text[:max(i, 0)], text[i+1:]
}
