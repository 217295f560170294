package plan

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/lanceflow/lanceflow/expr/internal/kernel"
	"github.com/lanceflow/lanceflow/expr/internal/syntax"
	"github.com/lanceflow/lanceflow/expr/internal/vector"
	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
)

// maxWeight limits the work per row. BETWEEN and a few others use an operand twice,
// so nesting them doubles it at each level.
const maxWeight = 10 * syntax.MaxOperations

var (
	boolType    = arrow.FixedWidthTypes.Boolean
	int32Type   = arrow.PrimitiveTypes.Int32
	int64Type   = arrow.PrimitiveTypes.Int64
	uint64Type  = arrow.PrimitiveTypes.Uint64
	float64Type = arrow.PrimitiveTypes.Float64
	stringType  = arrow.BinaryTypes.String
)

// Binder checks expressions against the columns and extra functions that they may use.
type Binder struct {
	Fields    []arrow.Field
	Functions map[string]Function
}

// BindFilter binds an expression that must be a condition.
func (b Binder) BindFilter(source *syntax.Node) (*Node, error) {
	n, err := b.Bind(source)
	if err != nil {
		return nil, err
	}
	if n, err = asCondition(n); err != nil || n.Type().ID() == arrow.BOOL {
		return n, err
	}
	return convert(n.source, n, boolType) // decodes a dictionary of booleans
}

// Bind checks an expression and gives it a type.
func (b Binder) Bind(source *syntax.Node) (*Node, error) {
	switch {
	case source.Kind == syntax.Invalid:
		return nil, source.Err()
	case source.Kind == syntax.Column:
		return b.column(source)
	case source.DoubleQuoted && slices.ContainsFunc(b.Fields, func(f arrow.Field) bool { return f.Name == source.Text }):
		return nil, source.Errorf("%q is ambiguous: write `%s` for the column or '%[2]s' for the text", source.Text, source.Text)
	case source.IsLiteral():
		return newConstant(source, literalValue(source)), nil
	}
	n, err := b.operation(source)
	if err == nil && n.weight > maxWeight {
		return nil, source.Errorf("the expression expands to more than the limit of %d operations", maxWeight)
	}
	return n, err
}

func (b Binder) operation(source *syntax.Node) (*Node, error) {
	name := source.Text
	switch {
	case name == syntax.In:
		return b.in(source)
	case name == syntax.IsNull && source.Args[0].Is("regexp_match"):
		// In Lance, regexp_match gives null for text that does not match.
		return b.Bind(syntax.Apply(syntax.Not, source.Args[0]))
	case name == "array_has_any" || name == "array_has_all":
		return b.hasSeveral(source)
	}
	bind := operators[name]
	if builtin, ok := builtins[name]; ok {
		if count := len(source.Args); count < builtin.least || count > builtin.most {
			return nil, source.Errorf("%s takes %s, not %d", name, syntax.CountArguments(builtin.least, builtin.most), count)
		}
		bind = builtin.bind
	} else if function, ok := b.Functions[name]; ok && bind == nil {
		bind = function.bind
	}
	if bind == nil {
		return nil, b.unknownFunction(source)
	}
	args := make([]*Node, len(source.Args))
	for i, arg := range source.Args {
		var err error
		if args[i], err = b.Bind(arg); err != nil {
			return nil, err
		}
	}
	return bind(source, args)
}

func (b Binder) unknownFunction(source *syntax.Node) error {
	switch source.Text {
	case syntax.List:
		return source.Errorf("a list of values can only follow array_has_any or array_has_all")
	case "now", "current_date", "current_timestamp", "random", "uuid":
		return source.Errorf("%s() is not available: an expression must give the same result each time it is computed", source.Text)
	case "date", "to_date", "to_timestamp":
		return source.Errorf("there is no function %s: write CAST(x AS DATE) or CAST(x AS TIMESTAMP)", source.Text)
	}
	if kernel.DateParts[source.Text] != nil {
		return source.Errorf("there is no function %s: write date_part('%[1]s', x)", source.Text)
	}
	names := slices.Concat(syntax.Operators(), slices.Sorted(maps.Keys(builtins)), slices.Sorted(maps.Keys(b.Functions)))
	return source.Errorf("unknown function or operator %q%s", source.Text, arrowx.Suggest(source.Text, names))
}

// findField returns the index of the one field with a name. What says what the fields are, for a message.
func findField(source *syntax.Node, fields []arrow.Field, what string) (int, error) {
	const maxListed = 20
	name, names := source.Text, make([]string, len(fields))
	for i, field := range fields {
		names[i] = field.Name
	}
	index := slices.Index(names, name)
	if index >= 0 && slices.Contains(names[index+1:], name) {
		return 0, source.Errorf("more than one %s is named %q", what, name)
	} else if index >= 0 {
		return index, nil
	}
	hint := arrowx.Suggest(name, names)
	if parent, child, dotted := strings.Cut(name, "."); dotted && slices.Contains(names, parent) {
		hint = "; a nested field is " + syntax.Path(parent, child).String() + ` in SQL, and {"field": [` +
			strconv.Quote(parent) + ", " + strconv.Quote(child) + "]} in JSON"
	} else if hint == "" && len(names) > 0 {
		for i, name := range names {
			names[i] = syntax.Excerpt(syntax.QuoteName(name))
		}
		if len(names) > maxListed {
			names = append(names[:maxListed], "…")
		}
		hint = "; the " + what + "s are " + strings.Join(names, ", ")
	}
	if source.DoubleQuoted {
		hint += " (text goes in 'single quotes')"
	}
	return 0, source.Errorf("unknown %s %q%s", what, syntax.Excerpt(name), hint)
}

func typeName(n *Node) string { return arrowx.FormatType(n.typ) }

// describe names a node and its type for a message.
func describe(n *Node) string { return syntax.Excerpt(n.source.String()) + " (" + typeName(n) + ")" }

func (n *Node) kind() vector.Kind     { return vector.KindOf(n.typ) }
func (n *Node) family() vector.Family { return vector.FamilyOf(n.typ) }

// isNull reports whether n is null in every row.
func (n *Node) isNull() bool {
	return n.kind() == vector.Null || n.constant != nil && !n.constant.Valid.Has(0)
}

func nullOf(source *syntax.Node, t arrow.DataType) *Node {
	return newConstant(source, vector.NewNull(t))
}

// Restrict returns a filter over only the given columns that is true wherever source has the wanted value.
func Restrict(source *syntax.Node, wanted bool, columns []string) *syntax.Node {
	switch {
	case source.Kind == syntax.Invalid || wanted && usesOnly(source, columns):
		return source
	case usesOnly(source, columns):
		return syntax.Apply(syntax.Not, source)
	case source.Is(syntax.Not):
		return Restrict(source.Args[0], !wanted, columns)
	case source.Is(syntax.IsTrue) && wanted, source.Is(syntax.IsFalse) && wanted:
		return Restrict(source.Args[0], source.Is(syntax.IsTrue), columns)
	case !source.Is(syntax.And) && !source.Is(syntax.Or):
		return syntax.Apply(syntax.And)
	}
	needsAll := source.Is(syntax.And) == wanted
	var parts []*syntax.Node
	for _, arg := range source.Args {
		part := Restrict(arg, wanted, columns)
		if part.Kind != syntax.Bool || part.Text != "true" {
			parts = append(parts, part)
		} else if !needsAll {
			return part
		}
	}
	if needsAll {
		return syntax.Apply(syntax.And, parts...)
	}
	return syntax.Apply(syntax.Or, parts...)
}

// usesOnly reports whether source needs nothing but these columns and what is built in.
func usesOnly(source *syntax.Node, columns []string) bool {
	if source.Kind == syntax.Column {
		return slices.Contains(columns, source.Text)
	}
	_, isBuiltin := builtins[source.Text]
	if source.Kind == syntax.Operation && !isBuiltin && operators[source.Text] == nil && !source.Is(syntax.In) {
		return false
	}
	return !slices.ContainsFunc(source.Args, func(arg *syntax.Node) bool { return !usesOnly(arg, columns) })
}
