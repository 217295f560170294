package arrowtest

import (
	"fmt"
	"math/rand/v2"

	"github.com/apache/arrow-go/v18/arrow"
)

// NoNulls is a field metadata key. RandomBatch and RandomArray give a field that has it no nulls of its own,
// although it is nullable. RandomSchema sets it on the structs of file version 2.0, which cannot be null.
const NoNulls = "arrowtest:no-nulls"

var fixedTypes = []arrow.DataType{
	arrow.FixedWidthTypes.Boolean,
	arrow.PrimitiveTypes.Int8, arrow.PrimitiveTypes.Int16, arrow.PrimitiveTypes.Int32, arrow.PrimitiveTypes.Int64,
	arrow.PrimitiveTypes.Uint8, arrow.PrimitiveTypes.Uint16, arrow.PrimitiveTypes.Uint32, arrow.PrimitiveTypes.Uint64,
	arrow.FixedWidthTypes.Float16, arrow.PrimitiveTypes.Float32, arrow.PrimitiveTypes.Float64,
}

var otherFixedTypes = []arrow.DataType{
	&arrow.Decimal128Type{Precision: 38, Scale: 10}, &arrow.Decimal128Type{Precision: 5}, &arrow.Decimal256Type{Precision: 76, Scale: 20},
	arrow.FixedWidthTypes.Date32, arrow.FixedWidthTypes.Date64,
	arrow.FixedWidthTypes.Time32s, arrow.FixedWidthTypes.Time32ms, arrow.FixedWidthTypes.Time64us, arrow.FixedWidthTypes.Time64ns,
	&arrow.TimestampType{Unit: arrow.Second}, &arrow.TimestampType{Unit: arrow.Millisecond},
	&arrow.TimestampType{Unit: arrow.Microsecond, TimeZone: "UTC"}, &arrow.TimestampType{Unit: arrow.Nanosecond, TimeZone: "America/New_York"},
	arrow.FixedWidthTypes.Duration_s, arrow.FixedWidthTypes.Duration_ns,
	&arrow.FixedSizeBinaryType{ByteWidth: 1}, &arrow.FixedSizeBinaryType{ByteWidth: 7},
	&arrow.FixedSizeBinaryType{ByteWidth: 16}, &arrow.FixedSizeBinaryType{ByteWidth: 300},
}

var bytesTypes = []arrow.DataType{
	arrow.BinaryTypes.String, arrow.BinaryTypes.String, arrow.BinaryTypes.LargeString,
	arrow.BinaryTypes.Binary, arrow.BinaryTypes.LargeBinary,
}

var dictionaryTypes = []arrow.DataType{
	&arrow.DictionaryType{IndexType: arrow.PrimitiveTypes.Int8, ValueType: arrow.BinaryTypes.String},
	&arrow.DictionaryType{IndexType: arrow.PrimitiveTypes.Int32, ValueType: arrow.BinaryTypes.String},
	&arrow.DictionaryType{IndexType: arrow.PrimitiveTypes.Uint16, ValueType: arrow.PrimitiveTypes.Int64},
	&arrow.DictionaryType{IndexType: arrow.PrimitiveTypes.Int64, ValueType: arrow.BinaryTypes.LargeString},
}

func pick[T any](rng *rand.Rand, from ...T) T { return from[rng.IntN(len(from))] }

// RandomSchema returns one to five columns, named c0, c1 and so on, of types that a Lance file version
// ("2.0", "2.1" or "2.2") can store, nested up to three deep.
func RandomSchema(rng *rand.Rand, fileVersion string) *arrow.Schema {
	g := typeGenerator{rng, fileVersion}
	fields := make([]arrow.Field, 1+rng.IntN(5))
	for i := range fields {
		fields[i] = g.field(fmt.Sprintf("c%d", i), 3)
		if rng.IntN(10) == 0 {
			fields[i] = arrow.Field{Name: fields[i].Name, Type: pick(rng, dictionaryTypes...), Nullable: true}
		}
	}
	return arrow.NewSchema(fields, nil)
}

type typeGenerator struct {
	rng     *rand.Rand
	version string
}

func (g typeGenerator) field(name string, depth int) arrow.Field {
	field := arrow.Field{Name: name, Type: g.dataType(depth), Nullable: g.rng.IntN(6) > 0}
	if g.version == "2.0" && field.Type.ID() == arrow.STRUCT {
		field.Metadata = arrow.NewMetadata([]string{NoNulls}, []string{"true"})
	}
	return field
}

func (g typeGenerator) dataType(depth int) arrow.DataType {
	if depth > 0 {
		switch g.rng.IntN(10) {
		case 0, 1:
			return arrow.ListOfField(g.field("item", depth-1))
		case 2:
			return arrow.LargeListOfField(g.field("item", depth-1))
		case 3, 4:
			fields := make([]arrow.Field, 1+g.rng.IntN(3))
			for i := range fields {
				fields[i] = g.field(fmt.Sprintf("f%d", i), depth-1)
			}
			return arrow.StructOf(fields...)
		case 5:
			if g.version == "2.2" {
				return arrow.MapOf(pick[arrow.DataType](g.rng, arrow.BinaryTypes.String, arrow.PrimitiveTypes.Int64), g.dataType(depth-1))
			}
		}
	}
	switch g.rng.IntN(7) {
	case 0, 1:
		return pick(g.rng, bytesTypes...)
	case 2:
		return pick(g.rng, otherFixedTypes...)
	case 3:
		item := pick(g.rng, fixedTypes...)
		if item.ID() == arrow.BOOL {
			return arrow.FixedSizeListOf(5, item)
		}
		return arrow.FixedSizeListOf(pick[int32](g.rng, 1, 3, 4, 8, 70), item)
	}
	return pick(g.rng, fixedTypes...)
}
