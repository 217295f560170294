package syntax

import (
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
)

// How tightly operators bind, loosest first.
const (
	orLevel = iota
	andLevel
	notLevel
	comparisonLevel
	joinLevel
	sumLevel
	productLevel
	signLevel
	atomLevel
)

type infix struct {
	symbol string
	level  int
}

var infixes = map[string]infix{
	Or: {"OR", orLevel}, And: {"AND", andLevel}, Join: {"||", joinLevel},
	Eq: {"=", comparisonLevel}, Ne: {"!=", comparisonLevel}, Lt: {"<", comparisonLevel},
	Le: {"<=", comparisonLevel}, Gt: {">", comparisonLevel}, Ge: {">=", comparisonLevel},
	Add: {"+", sumLevel}, Sub: {"-", sumLevel},
	Mul: {"*", productLevel}, Div: {"/", productLevel}, Mod: {"%", productLevel},
}

// Parse reads SQL, or the JSON form if text starts with a bracket or a brace.
func Parse(text string) (*Node, error) {
	if err := checkText(text); err != nil {
		return nil, err
	}
	if trimmed := strings.TrimSpace(text); trimmed[0] == '[' || trimmed[0] == '{' {
		return parseJSON(text)
	}
	p := newParser(text)
	node := p.expression(orLevel)
	p.expectEnd()
	return node, p.err
}

// ParseAssignment reads "EXPRESSION AS name".
func ParseAssignment(text string) (*Node, string, error) {
	if err := checkText(text); err != nil {
		return nil, "", err
	}
	p := newParser(text)
	node := p.expression(orLevel)
	if !p.accept("AS") {
		p.unexpected("AS and the new column's name")
	}
	name := p.token
	if !name.isName() || name.text == "" {
		p.unexpected("the new column's name")
	}
	p.advance()
	p.expectEnd()
	return node, name.text, p.err
}

func checkText(text string) error {
	switch {
	case len(text) > MaxTextBytes:
		return failure.Invalid.Errorf("the expression is longer than the limit of %d MiB", MaxTextBytes>>20)
	case strings.TrimSpace(text) == "":
		return failure.Invalid.Errorf("the expression is empty")
	case !utf8.ValidString(text):
		return failure.Invalid.Errorf("the expression is not UTF-8 text")
	}
	return nil
}

// A parser keeps its first error and sees only the end of the text after that,
// so its methods need not check for one.
type parser struct {
	source  string
	token   token
	nesting int
	err     error
}

func newParser(source string) *parser {
	p := &parser{source: source}
	p.advance()
	return p
}

func (p *parser) position() Position { return Position{p.source, p.token.start} }
func (p *parser) peek() token        { return scan(p.source, p.token.end) }

func (p *parser) advance() {
	if p.token = p.peek(); p.token.kind == badToken {
		p.fail(p.position(), p.token.text)
	}
}

func (p *parser) fail(at Position, message string) *Node {
	if p.err == nil {
		p.err = at.Errorf("%s", message)
	}
	p.token = token{start: len(p.source), end: len(p.source)}
	return Invalidf("%s", message)
}

var symbolHints = map[string]string{
	"&&": "write AND", "&": "write AND", "|": "write OR", "!": "write NOT", "~": "use regexp_like or NOT",
	"‘": "use straight quotes", "’": "use straight quotes", "“": "use straight quotes", "”": "use straight quotes",
}

func (p *parser) unexpected(wanted string) *Node {
	found := "the end"
	if p.token.kind != endToken {
		found = fmt.Sprintf("%q", Excerpt(p.source[p.token.start:p.token.end]))
	}
	if hint := symbolHints[p.token.text]; hint != "" && p.token.kind == symbolToken {
		found += "; " + hint
	}
	return p.fail(p.position(), fmt.Sprintf("syntax error: expected %s, found %s", wanted, found))
}

func (p *parser) accept(text string) bool {
	found := p.token.is(text)
	if found {
		p.advance()
	}
	return found
}

func (p *parser) expect(text string) {
	if !p.accept(text) {
		p.unexpected(fmt.Sprintf("%q", text))
	}
}

func (p *parser) expectEnd() {
	if p.token.kind != endToken {
		p.unexpected("an operator or the end")
	}
}

func (p *parser) apply(at Position, op string, args ...*Node) *Node {
	node := applyAt(at, op, args...)
	if node.Kind == Invalid {
		return p.fail(at, node.Text)
	}
	return node
}

// expression reads operators that bind at least as tightly as level.
func (p *parser) expression(level int) *Node {
	// One level of the tree may take an operator and a pair of parentheses.
	if p.nesting++; p.nesting > 2*MaxDepth+1 {
		return p.fail(p.position(), tooDeep)
	}
	defer func() { p.nesting-- }()

	left := p.prefixed()
	for {
		at := p.position()
		op := aliases[p.token.text]
		switch {
		case p.token.is(Or) && level <= orLevel:
			left = p.chain(Or, left)
		case p.token.is(And) && level <= andLevel:
			left = p.chain(And, left)
		case p.token.kind == symbolToken && op != "" && infixes[op].level >= level:
			p.advance()
			right := p.expression(infixes[op].level + 1)
			if infixes[op].level == comparisonLevel {
				right = comparedWith(left, right)
			}
			left = p.apply(at, op, left, right)
		case level <= comparisonLevel && p.accept("IS"):
			left = p.isTest(at, left)
		case level <= comparisonLevel && slices.ContainsFunc([]string{Not, In, Between, Like, ILike}, p.token.is):
			left = p.predicate(left)
		default:
			return left
		}
	}
}

func (p *parser) chain(op string, first *Node) *Node {
	at, operands := p.position(), []*Node{first}
	for p.accept(op) {
		operands = append(operands, p.expression(infixes[op].level+1))
	}
	return p.apply(at, op, operands...)
}

// comparedWith settles what "double quotes" mean on the right of a comparison. Lance reads
// label = "cat" as text, and standard SQL reads "a" = "b" and 1 < "a" as names.
func comparedWith(left, right *Node) *Node {
	if right.Kind != Column || !right.DoubleQuoted || left.DoubleQuoted || left.IsLiteral() {
		return right
	}
	return &Node{Kind: String, Text: right.Text, At: right.At, DoubleQuoted: true}
}

func (p *parser) isTest(at Position, operand *Node) *Node {
	negated := p.accept(Not)
	var test *Node
	switch {
	case p.accept("NULL") || p.accept("UNKNOWN"):
		test = p.apply(at, IsNull, operand)
	case p.accept("TRUE"):
		test = p.apply(at, IsTrue, operand)
	case p.accept("FALSE"):
		test = p.apply(at, IsFalse, operand)
	case p.accept("DISTINCT"):
		p.expect("FROM")
		test = p.apply(at, Distinct, operand, p.expression(joinLevel))
	default:
		return p.unexpected("NULL, TRUE, FALSE or DISTINCT FROM")
	}
	if negated {
		return p.apply(at, Not, test)
	}
	return test
}

// predicate reads [NOT] IN, BETWEEN, LIKE or ILIKE.
func (p *parser) predicate(operand *Node) *Node {
	at := p.position()
	negated := p.accept(Not)
	op, args := strings.ToLower(p.token.text), []*Node{operand}
	switch {
	case p.accept(In):
		p.expect("(")
		args = append(args, p.list(")")...)
	case p.accept(Between):
		args = append(args, p.expression(joinLevel))
		p.expect("AND")
		args = append(args, p.expression(joinLevel))
	case p.accept(Like) || p.accept(ILike):
		args = append(args, p.expression(joinLevel))
		if p.accept("ESCAPE") {
			args = append(args, p.atom())
		}
	default:
		return p.unexpected("IN, BETWEEN, LIKE or ILIKE")
	}
	for i := 1; i < len(args); i++ {
		args[i] = comparedWith(operand, args[i])
	}
	if negated {
		return p.apply(at, Not, p.apply(at, op, args...))
	}
	return p.apply(at, op, args...)
}

// list reads expressions between commas, and then the closing symbol.
func (p *parser) list(closing string) []*Node {
	var items []*Node
	for p.err == nil && !p.accept(closing) {
		items = append(items, p.expression(orLevel))
		if !p.accept(",") && !p.token.is(closing) {
			p.unexpected(fmt.Sprintf("a comma or %q", closing))
		}
	}
	return items
}

func (p *parser) prefixed() *Node {
	at := p.position()
	switch {
	case p.accept(Not):
		return p.apply(at, Not, p.expression(notLevel))
	case p.accept("-"):
		return p.apply(at, Neg, p.expression(signLevel))
	case p.accept("+"):
		return p.expression(signLevel)
	}
	node := p.atom()
	for {
		at = p.position()
		switch {
		case p.accept("."):
			if !p.token.isName() {
				return p.unexpected("a field's name")
			}
			node = p.apply(at, Get, node, p.leaf(String))
		case p.accept("["):
			node = p.apply(at, Get, node, p.expression(orLevel))
			p.expect("]")
		case p.accept("::"):
			node = p.apply(at, Cast, node, p.typeName())
		default:
			return node
		}
	}
}

// leaf turns the current token into a node.
func (p *parser) leaf(kind Kind) *Node {
	node := &Node{Kind: kind, Text: p.token.text, At: p.position()}
	node.DoubleQuoted = kind == Column && p.token.kind == doubleQuotedToken
	p.advance()
	return node
}

func (p *parser) atom() *Node {
	at := p.position()
	switch p.token.kind {
	case numberToken:
		if err := NewNumber(p.token.text).Err(); err != nil {
			return p.fail(at, err.Error())
		}
		return p.leaf(Number)
	case stringToken:
		return p.leaf(String)
	case binaryToken:
		return p.leaf(Binary)
	case backquotedToken, doubleQuotedToken:
		return p.leaf(Column)
	case wordToken:
		return p.word()
	}
	switch {
	case p.accept("("):
		defer p.expect(")")
		return p.expression(orLevel)
	case p.accept("["):
		return p.apply(at, List, p.list("]")...)
	}
	return p.unexpected("a column or a value")
}
