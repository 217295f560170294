package syntax

import (
	"slices"
	"strings"
)

// literalTypes may stand before a string, as in DATE '2026-01-31'.
var literalTypes = []string{"DATE", "TIME", "TIMESTAMP", "TIMESTAMPTZ", "DATETIME", "INTERVAL", "DECIMAL", "NUMERIC"}

var intervalUnits = []string{"year", "month", "week", "day", "hour", "minute", "second", "millisecond", "microsecond"}

// word reads what starts with a bare word: a keyword's construct, a call or a column.
func (p *parser) word() *Node {
	at, word, next := p.position(), strings.ToLower(p.token.text), p.peek()
	switch {
	case p.accept("NULL"):
		return &Node{Kind: Null, At: at}
	case p.accept("TRUE") || p.accept("FALSE"):
		return &Node{Kind: Bool, Text: word, At: at}
	case p.accept(Case):
		return p.caseBranches(at)
	case reserved[word]:
		return p.unexpected("a column or a value")
	case slices.ContainsFunc(literalTypes, p.token.is) && (next.kind == stringToken || next.is("(") || next.is("WITH") || next.is("WITHOUT")):
		if literal := p.typedLiteral(); literal != nil {
			return literal
		}
	case word == "interval" && next.kind == numberToken:
		return p.typedLiteral()
	}
	if !next.is("(") {
		return p.leaf(Column)
	}
	p.advance()
	p.advance()
	return p.call(at, word)
}

// typedLiteral reads a type and a string as a cast. If no string follows, as in date(ts), it reads nothing.
func (p *parser) typedLiteral() *Node {
	start := *p
	name := p.typeName()
	isInterval := name.Text == "INTERVAL"
	if p.token.kind != stringToken && !isInterval {
		*p = start
		return nil
	}
	value := p.leaf(String)
	unit := strings.TrimSuffix(strings.ToLower(p.token.text), "s")
	if isInterval && p.token.kind == wordToken && slices.Contains(intervalUnits, unit) {
		value.Text += " " + unit
		p.advance()
	}
	return p.apply(start.position(), Cast, value, name)
}

func (p *parser) caseBranches(at Position) *Node {
	op, args := Case, []*Node(nil)
	if !p.token.is("WHEN") {
		op, args = Switch, append(args, p.expression(orLevel))
	}
	p.expect("WHEN")
	for more := true; more; more = p.accept("WHEN") {
		args = append(args, p.expression(orLevel))
		p.expect("THEN")
		args = append(args, p.expression(orLevel))
	}
	if p.accept("ELSE") {
		args = append(args, p.expression(orLevel))
	}
	p.expect("END")
	return p.apply(at, op, args...)
}

// call reads a function's arguments, from after the opening parenthesis.
// Some functions have keywords between them.
func (p *parser) call(at Position, name string) *Node {
	var args []*Node
	switch {
	case name == Cast || name == TryCast:
		args = append(args, p.expression(orLevel))
		p.expect("AS")
		args = append(args, p.typeName())
	case name == "extract" && p.peek().is("FROM"):
		name, args = "date_part", append(args, p.leaf(String))
		p.advance()
		args = append(args, p.expression(orLevel))
	case name == "trim":
		return p.trim(at)
	case name == "substr" || name == "substring":
		args = append(args, p.expression(orLevel))
		for p.accept(",") || len(args) == 1 && p.accept("FROM") || len(args) == 2 && p.accept("FOR") {
			args = append(args, p.expression(orLevel))
		}
	default:
		return p.apply(at, name, p.list(")")...)
	}
	p.expect(")")
	return p.apply(at, name, args...)
}

// trim reads trim(text [, characters]) or TRIM([BOTH | LEADING | TRAILING] [characters] FROM text).
func (p *parser) trim(at Position) *Node {
	name := "trim"
	if next := p.peek(); p.token.kind == wordToken && (next.kind == stringToken || next.isName()) {
		if side, ok := map[string]string{"both": "trim", "leading": "ltrim", "trailing": "rtrim"}[strings.ToLower(p.token.text)]; ok {
			name = side
			p.advance()
		}
	}
	p.accept("FROM")
	args := []*Node{p.expression(orLevel)}
	if p.accept("FROM") {
		args = []*Node{p.expression(orLevel), args[0]}
	}
	for p.accept(",") {
		args = append(args, p.expression(orLevel))
	}
	p.expect(")")
	return p.apply(at, name, args...)
}

// typeName reads a type into a String node. SQL's names are put in upper case, and
// Arrow's with a unit in brackets, such as timestamp[ms, UTC], are kept as they are.
func (p *parser) typeName() *Node {
	if p.token.kind != wordToken {
		return p.unexpected("a type")
	}
	name := p.leaf(String)
	if p.token.is("<") && strings.HasSuffix(strings.ToLower(name.Text), "list") {
		return p.listType(name)
	} else if p.token.is("[") {
		inside, _, closed := strings.Cut(p.source[p.token.end:], "]")
		if !closed {
			return p.fail(p.position(), "this bracket is not closed")
		}
		name.Text = strings.ToLower(name.Text) + "[" + inside + "]"
		p.token.end += len(inside) + 1
		p.advance()
		return name
	}
	if p.accept("(") {
		var numbers []string
		for more := true; more; more = p.accept(",") {
			if p.token.kind != numberToken {
				return p.unexpected("a number")
			}
			numbers = append(numbers, p.leaf(Number).Text)
		}
		p.expect(")")
		name.Text += "(" + strings.Join(numbers, ", ") + ")"
	}
	for slices.ContainsFunc([]string{"UNSIGNED", "PRECISION", "VARYING", "WITH", "WITHOUT", "TIME", "ZONE"}, p.token.is) {
		name.Text += " " + p.leaf(String).Text
	}
	name.Text = strings.ToUpper(name.Text)
	return name
}

// listType reads what follows the name of a list, from the opening angle bracket to the one that closes it.
func (p *parser) listType(name *Node) *Node {
	start, depth := p.token.start, 0
	for at, c := range p.source[start:] {
		switch c {
		case '<':
			depth++
		case '>':
			depth--
		}
		if depth == 0 {
			name.Text, p.token.end = strings.ToLower(name.Text)+p.source[start:start+at+1], start+at+1
			p.advance()
			return name
		}
	}
	return p.fail(p.position(), "this bracket is not closed")
}

// normalizeType returns the usual spelling of the type that n names.
func normalizeType(n *Node) (string, bool) {
	if n.Kind != String {
		return "", false
	}
	p := newParser(n.Text)
	name := p.typeName()
	p.expectEnd()
	return name.Text, p.err == nil
}
