package arrowx

import (
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	_ "time/tzdata" // Zone names must mean the same on a machine without a zone database.

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
)

const maxTypeDepth = 64

var plainTypes = map[string]arrow.DataType{
	"null": arrow.Null, "bool": arrow.FixedWidthTypes.Boolean,
	"int8": arrow.PrimitiveTypes.Int8, "int16": arrow.PrimitiveTypes.Int16,
	"int32": arrow.PrimitiveTypes.Int32, "int64": arrow.PrimitiveTypes.Int64,
	"uint8": arrow.PrimitiveTypes.Uint8, "uint16": arrow.PrimitiveTypes.Uint16,
	"uint32": arrow.PrimitiveTypes.Uint32, "uint64": arrow.PrimitiveTypes.Uint64,
	"float16": arrow.FixedWidthTypes.Float16, "float32": arrow.PrimitiveTypes.Float32, "float64": arrow.PrimitiveTypes.Float64,
	"string": arrow.BinaryTypes.String, "large_string": arrow.BinaryTypes.LargeString, "string_view": arrow.BinaryTypes.StringView,
	"binary": arrow.BinaryTypes.Binary, "large_binary": arrow.BinaryTypes.LargeBinary, "binary_view": arrow.BinaryTypes.BinaryView,
	"date32": arrow.FixedWidthTypes.Date32, "date64": arrow.FixedWidthTypes.Date64,
}

// typeAliases are the names that pyarrow prints.
var typeAliases = map[string]string{
	"boolean": "bool", "halffloat": "float16", "float": "float32", "double": "float64",
	"utf8": "string", "large_utf8": "large_string", "decimal": "decimal128",
}

// typeExamples show how the types that take arguments are written.
var typeExamples = map[string]string{
	"timestamp": "timestamp[us, UTC]", "time32": "time32[ms]", "time64": "time64[us]", "duration": "duration[ms]",
	"decimal128": "decimal128(10, 2)", "decimal256": "decimal256(50, 2)", "fixed_size_binary": "fixed_size_binary[16]",
	"list": "list<float32>", "large_list": "large_list<float32>", "fixed_size_list": "fixed_size_list<float32, 768>",
	"struct": "struct<a: int32, b: string>", "map": "map<string, int32>", "dictionary": "dictionary<int32, string>",
}

var timeUnits = map[string]arrow.TimeUnit{"s": arrow.Second, "ms": arrow.Millisecond, "us": arrow.Microsecond, "ns": arrow.Nanosecond}

var (
	// A token is a quoted name, a word or one mark.
	typeToken = regexp.MustCompile(`"(?:[^"\\]|\\.)*"|[^\s<>\[\](),:"]+|\S`)
	bareName  = regexp.MustCompile(`^[\pL\pN_]+$`)
)

// FormatType spells a type as [ParseType] reads it, leaving out nullability and metadata.
func FormatType(t arrow.DataType) string {
	switch t := storage(t).(type) {
	case *arrow.TimestampType:
		if t.TimeZone == "" {
			return fmt.Sprintf("timestamp[%s]", t.Unit)
		}
		return fmt.Sprintf("timestamp[%s, %s]", t.Unit, t.TimeZone)
	case arrow.DecimalType:
		return fmt.Sprintf("decimal%d(%d, %d)", t.BitWidth(), t.GetPrecision(), t.GetScale())
	case *arrow.FixedSizeListType:
		return fmt.Sprintf("fixed_size_list<%s, %d>", FormatType(t.Elem()), t.Len())
	case *arrow.MapType:
		return fmt.Sprintf("map<%s, %s>", FormatType(t.KeyType()), FormatType(t.ItemType()))
	case arrow.ListLikeType:
		return fmt.Sprintf("%s<%s>", t.Name(), FormatType(t.Elem()))
	case *arrow.DictionaryType:
		return fmt.Sprintf("dictionary<%s, %s>", FormatType(t.IndexType), FormatType(t.ValueType))
	case *arrow.StructType:
		fields := make([]string, t.NumFields())
		for i, field := range t.Fields() {
			if !bareName.MatchString(field.Name) {
				field.Name = strconv.Quote(field.Name)
			}
			fields[i] = field.Name + ": " + FormatType(field.Type)
		}
		return "struct<" + strings.Join(fields, ", ") + ">"
	default:
		if name, aliased := typeAliases[t.String()]; aliased {
			return name
		}
		return t.String()
	}
}

// ParseType reads a type such as "list<float32>" or "timestamp[us, UTC]". Everything in it is nullable, but for map keys.
func ParseType(text string) (arrow.DataType, error) {
	p := typeParser{tokens: typeToken.FindAllString(text, -1)}
	t := p.parse(0)
	if len(p.tokens) > 0 {
		p.fail("unexpected %q", p.tokens[0])
	}
	if p.err != nil {
		return nil, failure.Invalid.Errorf("type %.200q: %w", text, p.err)
	}
	return t, nil
}

// typeParser keeps its first error, and then reads on through placeholders.
type typeParser struct {
	tokens  []string
	example string // of the type being read
	err     error
}

func (p *typeParser) fail(format string, args ...any) {
	if p.err == nil {
		if p.example != "" {
			format, args = format+"; write it like %s", append(args, p.example)
		}
		p.err = fmt.Errorf(format, args...)
	}
	p.tokens = nil
}

func (p *typeParser) next() string {
	if len(p.tokens) == 0 {
		p.fail("it ends too soon")
		return ""
	}
	token := p.tokens[0]
	p.tokens = p.tokens[1:]
	return token
}

func (p *typeParser) accept(token string) bool {
	if len(p.tokens) == 0 || p.tokens[0] != token {
		return false
	}
	p.next()
	return true
}

func (p *typeParser) expect(token string) {
	if !p.accept(token) {
		p.fail("expected %q", token)
	}
}

func (p *typeParser) integer(what string, lowest, highest int) int32 {
	n, err := strconv.Atoi(p.next())
	if err != nil || n < lowest || n > highest {
		p.fail("the %s must be a number from %d to %d", what, lowest, highest)
		return 1
	}
	return int32(n)
}

func (p *typeParser) unit(allowed ...string) arrow.TimeUnit {
	name := p.next()
	if !slices.Contains(allowed, name) {
		p.fail("the unit must be one of %s", strings.Join(allowed, ", "))
	}
	return timeUnits[name]
}

func (p *typeParser) parse(depth int) arrow.DataType {
	name := strings.ToLower(p.next())
	if canonical, aliased := typeAliases[name]; aliased {
		name = canonical
	}
	if t, ok := plainTypes[name]; ok {
		return t
	}
	defer func(outer string) { p.example = outer }(p.example)
	p.example = typeExamples[name]
	switch {
	case p.example == "":
		known := append(slices.Sorted(maps.Keys(plainTypes)), slices.Sorted(maps.Keys(typeExamples))...)
		p.fail("unknown type %q%s", name, Suggest(name, known))
		return arrow.Null
	case depth > maxTypeDepth:
		p.fail("it is nested more than %d deep", maxTypeDepth)
		return arrow.Null
	}
	p.expect(p.example[len(name) : len(name)+1])
	defer p.expect(p.example[len(p.example)-1:])
	return p.arguments(name, depth+1)
}

// arguments reads what stands between a type's brackets.
func (p *typeParser) arguments(name string, depth int) arrow.DataType {
	switch name {
	case "timestamp":
		t := &arrow.TimestampType{Unit: p.unit("s", "ms", "us", "ns")}
		if p.accept(",") {
			t.TimeZone = p.zone()
		}
		return t
	case "time32":
		return &arrow.Time32Type{Unit: p.unit("s", "ms")}
	case "time64":
		return &arrow.Time64Type{Unit: p.unit("us", "ns")}
	case "duration":
		return &arrow.DurationType{Unit: p.unit("s", "ms", "us", "ns")}
	case "decimal128":
		precision, scale := p.decimal(38)
		return &arrow.Decimal128Type{Precision: precision, Scale: scale}
	case "decimal256":
		precision, scale := p.decimal(76)
		return &arrow.Decimal256Type{Precision: precision, Scale: scale}
	case "fixed_size_binary":
		return &arrow.FixedSizeBinaryType{ByteWidth: int(p.integer("size", 1, math.MaxInt32))}
	case "struct":
		return arrow.StructOf(p.fields(depth)...)
	case "list":
		return arrow.ListOf(p.parse(depth))
	case "large_list":
		return arrow.LargeListOf(p.parse(depth))
	}
	first := p.parse(depth)
	p.expect(",")
	switch name {
	case "fixed_size_list":
		return arrow.FixedSizeListOf(p.integer("size", 1, math.MaxInt32), first)
	case "map":
		return arrow.MapOf(first, p.parse(depth))
	}
	if !arrow.IsInteger(first.ID()) {
		p.fail("a dictionary's index type comes first, and is an integer")
	}
	return &arrow.DictionaryType{IndexType: first, ValueType: p.parse(depth)}
}

func (p *typeParser) zone() string {
	zone := strings.TrimPrefix(p.next(), "tz=")
	if p.accept(":") {
		zone += ":" + p.next()
	}
	if _, err := (&arrow.TimestampType{TimeZone: zone}).GetZone(); err != nil || zone == "" {
		p.fail("unknown time zone %q", zone)
	}
	return zone
}

func (p *typeParser) decimal(digits int) (precision, scale int32) {
	precision = p.integer("precision", 1, digits)
	p.expect(",")
	return precision, p.integer("scale", -digits, int(precision))
}

func (p *typeParser) fields(depth int) []arrow.Field {
	var fields []arrow.Field
	for more := len(p.tokens) > 0 && p.tokens[0] != ">"; more; more = p.accept(",") {
		name := p.next()
		if unquoted, err := strconv.Unquote(name); err == nil {
			name = unquoted
		}
		if slices.ContainsFunc(fields, func(field arrow.Field) bool { return field.Name == name }) {
			p.fail("field %q appears twice", name)
		}
		p.expect(":")
		fields = append(fields, arrow.Field{Name: name, Type: p.parse(depth), Nullable: true})
	}
	return fields
}
