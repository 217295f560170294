package plan

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/lanceflow/lanceflow/expr/internal/kernel"
	"github.com/lanceflow/lanceflow/expr/internal/syntax"
	"github.com/lanceflow/lanceflow/expr/internal/vector"
	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
)

const maxDigits128, maxDigits256 = 38, 76

// sqlTypes gives the Arrow spelling of each of SQL's types.
var sqlTypes = map[string]string{
	"BOOLEAN": "bool", "TINYINT": "int8", "SMALLINT": "int16", "INT": "int32", "INTEGER": "int32", "BIGINT": "int64",
	"TINYINT UNSIGNED": "uint8", "SMALLINT UNSIGNED": "uint16", "INT UNSIGNED": "uint32", "INTEGER UNSIGNED": "uint32",
	"BIGINT UNSIGNED": "uint64", "FLOAT": "float32", "REAL": "float32", "DOUBLE": "float64", "DOUBLE PRECISION": "float64",
	"STRING": "string", "TEXT": "string", "VARCHAR": "string", "CHAR": "string", "CHARACTER VARYING": "string",
	"BINARY": "binary", "BYTEA": "binary", "VARBINARY": "binary", "DECIMAL": "decimal128(38, 10)", "NUMERIC": "decimal128(38, 10)",
	"DATE": "date32", "TIME": "time64[ns]", "INTERVAL": "duration[us]",
	"TIMESTAMP": "timestamp[us]", "DATETIME": "timestamp[us]", "TIMESTAMP WITHOUT TIME ZONE": "timestamp[us]",
	"TIMESTAMPTZ": "timestamp[us, UTC]", "TIMESTAMP WITH TIME ZONE": "timestamp[us, UTC]",
}

// arrowSpelling translates a type's name, and leaves one that is not SQL's for Arrow's parser.
func arrowSpelling(name string) string {
	if strings.ContainsAny(name, "[<") {
		return listSpelling(name)
	}
	base, rest, _ := strings.Cut(name, "(")
	numbers, suffix, _ := strings.Cut(rest, ")")
	spelling := sqlTypes[base+suffix]
	unit := map[string]string{"0": "[s", "3": "[ms", "6": "[us", "9": "[ns"}[numbers]
	switch {
	case numbers == "" && spelling != "":
		return spelling
	case strings.HasPrefix(spelling, "timestamp") && unit != "":
		return strings.Replace(spelling, "[us", unit, 1)
	case strings.HasPrefix(spelling, "decimal"):
		var precision, scale int
		_, _ = fmt.Sscanf(numbers, "%d, %d", &precision, &scale) // the scale is optional, and a precision of 0 is refused
		if precision > maxDigits128 {
			return fmt.Sprintf("decimal256(%d, %d)", precision, scale)
		}
		return fmt.Sprintf("decimal128(%d, %d)", precision, scale)
	}
	return strings.ToLower(name)
}

func parseType(name *syntax.Node) (arrow.DataType, error) {
	t, err := arrowx.ParseType(arrowSpelling(name.Text))
	switch base, _, hasNumbers := strings.Cut(name.Text, "("); {
	case err != nil && hasNumbers && sqlTypes[base] == "string":
		return nil, name.Errorf("text has no length limit: write %s", base)
	case err != nil && (hasNumbers || strings.ContainsAny(base, "[<")):
		return nil, name.Errorf("%s is not a valid type: %v", name.Text, err)
	case err != nil:
		return nil, name.Errorf("unknown type %s%s", name.Text, arrowx.Suggest(name.Text, slices.Sorted(maps.Keys(sqlTypes))))
	case isList(t):
		return t, nil
	case !arrow.TypeEqual(t, vector.ValueType(t)) || vector.FamilyOf(t) == vector.Incomparable:
		return nil, name.Errorf("cannot cast to %s", arrowx.FormatType(t))
	}
	return t, checkZone(name, t)
}

func checkZone(source *syntax.Node, t arrow.DataType) error {
	if timestamp, ok := t.(*arrow.TimestampType); ok {
		if _, err := timestamp.GetZone(); err != nil {
			return source.Errorf("unknown time zone %q", timestamp.TimeZone)
		}
	}
	return nil
}

func bindCast(source *syntax.Node, args []*Node) (*Node, error) {
	value, name := args[0], source.Args[1]
	t, err := parseType(name)
	if err != nil {
		return nil, err
	}
	if value.isLiteral(syntax.String) && source.Is(syntax.Cast) && slices.Contains([]string{"TIMESTAMP", "INTERVAL"}, name.Text) {
		return temporalLiteral(source, value.source, t)
	}
	if vector.KindOf(t) == vector.Decimal {
		if value, err = adapt(value, t); err != nil {
			return nil, err
		}
	}
	if t.ID() != arrow.TIMESTAMP {
		if err := checkZone(value.source, value.typ); err != nil {
			return nil, err
		}
	}
	return convert(source, value, t)
}

// convert casts n. A constant that cannot be cast is a mistake in the expression.
func convert(source *syntax.Node, n *Node, to arrow.DataType) (*Node, error) {
	if n.isNull() {
		return nullOf(source, to), nil
	}
	if isList(n.typ) && isList(to) {
		return convertList(source, n, to)
	}
	lenient := source.Is(syntax.TryCast) && source != n.source
	cast := operation{kernel: kernel.Cast(n.typ, to, lenient), fallible: !lenient}
	if cast.kernel == nil {
		return nil, source.Errorf("cannot cast %s to %s", describe(n), arrowx.FormatType(to))
	}
	if !lenient && kernel.KeepsOrder(n.typ, to) {
		cast.rule = monotonic
	}
	converted := cast.bind(source, to, n)
	if n.constant != nil && converted.constant == nil {
		return nil, source.Errorf("cannot cast %s to %s", describe(n), arrowx.FormatType(to))
	}
	return converted, nil
}

// coerce brings n to a type that [commonType] chose. Where the two are held alike, it costs nothing.
func coerce(n *Node, to arrow.DataType) (*Node, error) {
	switch kind := vector.KindOf(to); {
	case n.isNull():
		return nullOf(n.source, to), nil
	case arrowx.SameType(n.typ, to):
		return n, nil
	case n.kind() == kind && kind != vector.Decimal && vector.Tick(n.typ) == vector.Tick(to):
		return operation{kernel: kernel.Retype, rule: monotonic}.bind(n.source, to, n), nil
	}
	return convert(n.source, n, to)
}

func coerceAll(nodes []*Node, to arrow.DataType) (coerced []*Node, err error) {
	coerced = make([]*Node, len(nodes))
	for i, n := range nodes {
		if coerced[i], err = coerce(n, to); err != nil {
			return nil, err
		}
	}
	return coerced, nil
}

// unify brings nodes to one type, which literals take from the others where they can.
func unify(source *syntax.Node, nodes []*Node) ([]*Node, arrow.DataType, error) {
	nodes = slices.Clone(nodes)
	t, settled := arrow.Null, arrow.Null
	for _, literals := range []bool{false, true} {
		for i, n := range nodes {
			if (n.source.IsLiteral() && n.constant != nil) != literals {
				continue
			}
			var err error
			if nodes[i], err = adapt(n, settled); err != nil {
				return nil, nil, err
			}
			next := commonType(t, nodes[i].typ)
			if next == nil {
				return nil, nil, source.Errorf("%s does not go with the other values, which are %s", describe(n), arrowx.FormatType(t))
			}
			t = next
		}
		settled = t
	}
	nodes, err := coerceAll(nodes, t)
	return nodes, t, err
}

// commonType returns a type for the values of both a and b, or nil.
func commonType(a, b arrow.DataType) arrow.DataType {
	switch family := vector.FamilyOf(a); {
	case a.ID() == arrow.NULL:
		return b
	case b.ID() == arrow.NULL || arrowx.SameType(a, b):
		return a
	case family != vector.FamilyOf(b) || family == vector.Incomparable:
		return nil
	case family == vector.Numbers:
		return commonNumber(a, b)
	case family == vector.Strings && vector.IsText(a) != vector.IsText(b):
		return nil
	case family == vector.Strings && arrow.IsLargeBinaryLike(a.ID()):
		return a
	case family == vector.Strings:
		return b
	case a.ID() == arrow.TIMESTAMP || b.ID() == arrow.TIMESTAMP:
		return &arrow.TimestampType{Unit: max(unitOf(a), unitOf(b)), TimeZone: cmp.Or(zoneOf(a), zoneOf(b))}
	case vector.Tick(a) < vector.Tick(b):
		return a
	}
	return b
}

func unitOf(t arrow.DataType) arrow.TimeUnit { return kernel.CoarsestUnit(int64(vector.Tick(t))) }

func zoneOf(t arrow.DataType) string {
	if timestamp, ok := t.(*arrow.TimestampType); ok {
		return timestamp.TimeZone
	}
	return ""
}

func commonNumber(a, b arrow.DataType) arrow.DataType {
	if vector.KindOf(a) == vector.Float || vector.KindOf(b) == vector.Float {
		return float64Type
	}
	if arrow.IsInteger(a.ID()) && arrow.IsInteger(b.ID()) {
		if t, ok := arrowx.Unify(a, b); ok && arrow.IsInteger(t.ID()) {
			return t
		}
	}
	x, y := asDecimal(a), asDecimal(b)
	scale := max(x.GetScale(), y.GetScale())
	precision := max(wholeDigits(x), wholeDigits(y)) + scale
	return decimalType(precision, scale, x.ID() == arrow.DECIMAL256 || y.ID() == arrow.DECIMAL256)
}

// asDecimal returns a decimal type that holds an integer or decimal type's values.
// Integers are computed in 64 bits whatever their type.
func asDecimal(t arrow.DataType) arrow.DecimalType {
	if decimal, ok := t.(arrow.DecimalType); ok {
		return decimal
	}
	return &arrow.Decimal128Type{Precision: 20}
}

func wholeDigits(t arrow.DecimalType) int32 { return t.GetPrecision() - t.GetScale() }

// decimalType cuts the precision to the most that its width allows.
func decimalType(precision, scale int32, wide bool) arrow.DecimalType {
	if wide {
		return &arrow.Decimal256Type{Precision: min(precision, maxDigits256), Scale: scale}
	}
	return &arrow.Decimal128Type{Precision: min(precision, maxDigits128), Scale: scale}
}

// expect checks an argument's type. NULL passes as a null of type t.
func expect(n *Node, ok bool, t arrow.DataType, wanted string) (*Node, error) {
	switch {
	case n.kind() == vector.Null:
		return nullOf(n.source, t), nil
	case !ok:
		return nil, n.source.Errorf("expected %s, found %s", wanted, describe(n))
	}
	return n, nil
}

func asCondition(n *Node) (*Node, error) {
	return expect(n, n.kind() == vector.Bool, boolType, "a boolean condition")
}

func asText(n *Node) (*Node, error) { return expect(n, vector.IsText(n.typ), stringType, "text") }

func asBytes(n *Node) (*Node, error) {
	return expect(n, n.kind() == vector.Bytes, stringType, "text or binary")
}

func asNumber(n *Node) (*Node, error) {
	return expect(n, n.family() == vector.Numbers, int64Type, "a number")
}

func asInteger(n *Node) (*Node, error) {
	n, err := expect(n, arrow.IsInteger(n.typ.ID()), int64Type, "an integer")
	if err != nil {
		return nil, err
	}
	return coerce(n, int64Type)
}

func asFloat(n *Node) (*Node, error) {
	n, err := asNumber(n)
	if err != nil || n.kind() == vector.Float {
		return n, err
	}
	return coerce(n, float64Type)
}
