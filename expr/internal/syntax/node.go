// Package syntax holds the tree of an expression, and reads and writes it as SQL and as JSON.
// It knows nothing of schemas or of what functions do.
package syntax

import (
	"fmt"
	"slices"
	"strings"
)

// The limits on one expression.
const (
	MaxDepth      = 200
	MaxOperations = 10_000
	MaxTerms      = 1_000_000
	MaxTextBytes  = 4 << 20
)

// Kind says what a node is, and so what its Text means.
type Kind uint8

// The kinds of node.
const (
	Invalid   Kind = iota // Text says what is wrong
	Null                  // no Text
	Bool                  // "true" or "false"
	Number                // as JSON spells it, so no digit is lost
	String                // the value
	Binary                // the bytes
	Column                // the name
	Operation             // the operator or function, in lower case
)

// The operators. Any other operation is a function.
const (
	And      = "and"
	Or       = "or"
	Not      = "not"
	Eq       = "eq"
	Ne       = "ne"
	Lt       = "lt"
	Le       = "le"
	Gt       = "gt"
	Ge       = "ge"
	Add      = "add"
	Sub      = "sub"
	Mul      = "mul"
	Div      = "div"
	Mod      = "mod"
	Neg      = "neg"
	Join     = "join" // ||
	IsNull   = "is_null"
	IsTrue   = "is_true"
	IsFalse  = "is_false"
	Distinct = "is_distinct"
	In       = "in"      // the operand, then the candidates
	Between  = "between" // the operand, low, high
	Like     = "like"
	ILike    = "ilike"
	Case     = "case"   // condition and result in pairs, then perhaps a default
	Switch   = "switch" // the operand, then as Case, with values for conditions
	Cast     = "cast"
	TryCast  = "try_cast"
	Get      = "get" // a struct and a name, or a list and a position
	List     = "make_array"
)

const many = MaxTerms

var operandCounts = map[string][2]int{
	And: {0, many}, Or: {0, many}, Not: {1, 1},
	Eq: {2, 2}, Ne: {2, 2}, Lt: {2, 2}, Le: {2, 2}, Gt: {2, 2}, Ge: {2, 2},
	Add: {2, 2}, Sub: {2, 2}, Mul: {2, 2}, Div: {2, 2}, Mod: {2, 2}, Neg: {1, 1}, Join: {2, 2},
	IsNull: {1, 1}, IsTrue: {1, 1}, IsFalse: {1, 1}, Distinct: {2, 2},
	In: {1, many}, Between: {3, 3}, Like: {2, 3}, ILike: {2, 3},
	Case: {2, many}, Switch: {3, many}, Cast: {2, 2}, TryCast: {2, 2}, Get: {2, 2},
}

var aliases = map[string]string{
	"=": Eq, "==": Eq, "!=": Ne, "<>": Ne, "neq": Ne, "<": Lt, "<=": Le, "lte": Le, ">": Gt, ">=": Ge, "gte": Ge,
	"+": Add, "-": Sub, "*": Mul, "/": Div, "%": Mod, "||": Join, "is_in": In, "isin": In,
}

var negations = map[string]string{
	"is_not_null": IsNull, "not_null": IsNull, "is_valid": IsNull, "not_in": In, "not in": In,
	"not_like": Like, "not_ilike": ILike, "not_between": Between,
}

// Operators lists the operators' names.
func Operators() []string {
	var names []string
	for name := range operandCounts {
		names = append(names, name)
	}
	slices.Sort(names)
	return names
}

// Node is a literal, a column or an operation. It does not change once it is built.
type Node struct {
	Kind Kind
	Text string
	Args []*Node
	// At is where the node stood in SQL text, if it came from any.
	At Position
	// DoubleQuoted marks a Column or String that was written "so", which may mean either.
	DoubleQuoted bool

	depth, operations, terms int // of what lies below
}

// Invalidf returns a node that stands for a mistake. It spreads to any operation built on it.
func Invalidf(format string, args ...any) *Node {
	return &Node{Kind: Invalid, Text: fmt.Sprintf(format, args...)}
}

// Is reports whether n applies the operator or function op.
func (n *Node) Is(op string) bool { return n.Kind == Operation && n.Text == op }

// IsLiteral reports whether n is a plain value.
func (n *Node) IsLiteral() bool { return n.Kind >= Null && n.Kind <= Binary }

// Path returns the node for a column, or for a field nested in it.
func Path(names ...string) *Node {
	if len(names) == 0 {
		return Invalidf("a field needs a name")
	}
	node := &Node{Kind: Column, Text: names[0]}
	for _, name := range names[1:] {
		node = Apply(Get, node, &Node{Kind: String, Text: name})
	}
	return node
}

// canonical resolves an operator's other spellings.
func canonical(name string) (op string, negated bool) {
	op = strings.ToLower(name)
	if positive, ok := negations[op]; ok {
		return positive, true
	}
	if alias, ok := aliases[op]; ok {
		return alias, false
	}
	return op, false
}

// Apply builds an operation, or an Invalid node if it is malformed or passes a limit.
func Apply(name string, args ...*Node) *Node { return applyAt(Position{}, name, args...) }

func applyAt(at Position, name string, args ...*Node) *Node {
	op, negated := canonical(name)
	if negated {
		return applyAt(at, Not, applyAt(at, op, args...))
	}
	if i := slices.IndexFunc(args, func(arg *Node) bool { return arg.Kind == Invalid }); i >= 0 {
		return args[i]
	}
	node := build(op, args)
	if !slices.Contains(args, node) {
		node.At = at
	}
	return node
}

func build(op string, args []*Node) *Node {
	counts, isOperator := operandCounts[op]
	switch {
	case !isOperator && !isPlainName(op):
		return Invalidf("%q is not an operator or a function", op)
	case isOperator && (len(args) < counts[0] || len(args) > counts[1]):
		return Invalidf("%s takes %s, not %d", op, CountArguments(counts[0], counts[1]), len(args))
	case op == Cast || op == TryCast:
		name, ok := normalizeType(args[1])
		if !ok {
			return Invalidf("%s is not the name of a type", Excerpt(args[1].String()))
		}
		args = []*Node{args[0], {Kind: String, Text: name, At: args[1].At}}
	case (op == Like || op == ILike) && len(args) == 3 && args[2].Kind != String:
		return Invalidf("ESCAPE needs one character in quotes")
	case op == Neg && args[0].Kind == Number:
		digits, negative := strings.CutPrefix(args[0].Text, "-")
		if !negative {
			digits = "-" + digits
		}
		return &Node{Kind: Number, Text: digits}
	case op == And || op == Or:
		if len(args) == 0 {
			return &Node{Kind: Bool, Text: fmt.Sprint(op == And)}
		} else if len(args) == 1 {
			return args[0]
		}
		args = flatten(op, args)
	}
	return measure(&Node{Kind: Operation, Text: op, Args: args})
}

// flatten lifts nested uses of op, so that a long chain is not a deep tree.
func flatten(op string, args []*Node) []*Node {
	flat := make([]*Node, 0, len(args))
	for _, arg := range args {
		if arg.Is(op) && len(flat) <= MaxTerms {
			flat = append(flat, arg.Args...)
		} else {
			flat = append(flat, arg)
		}
	}
	return flat
}

func measure(n *Node) *Node {
	n.operations = 1
	for _, arg := range n.Args {
		n.depth = max(n.depth, arg.depth+1)
		n.operations += arg.operations
		n.terms += arg.terms + 1
	}
	switch {
	case n.depth > MaxDepth:
		return Invalidf(tooDeep)
	case n.operations > MaxOperations:
		return Invalidf("the expression has more than the limit of %d operations; IN takes a long list of values", MaxOperations)
	case n.terms > MaxTerms:
		return Invalidf("the expression has more than the limit of %d terms", MaxTerms)
	}
	return n
}

const tooDeep = "the expression is nested too deeply: the depth limit is 200 levels"

// CountArguments words a range of argument counts.
func CountArguments(least, most int) string {
	plural := "s"
	if least == 1 && (most == 1 || most >= many) {
		plural = ""
	}
	switch {
	case most >= many:
		return fmt.Sprintf("at least %d argument%s", least, plural)
	case least < most:
		return fmt.Sprintf("%d to %d arguments", least, most)
	}
	return fmt.Sprintf("%d argument%s", least, plural)
}

// Columns returns the columns that n uses, once each, in order of appearance.
func (n *Node) Columns() []string {
	var names []string
	seen := map[string]bool{}
	var visit func(*Node)
	visit = func(n *Node) {
		if n.Kind == Column && !seen[n.Text] {
			seen[n.Text] = true
			names = append(names, n.Text)
		}
		for _, arg := range n.Args {
			visit(arg)
		}
	}
	visit(n)
	return names
}
