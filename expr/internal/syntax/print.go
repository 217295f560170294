package syntax

import (
	"fmt"
	"slices"
	"strings"
)

// String returns SQL that parses back to the same tree.
func (n *Node) String() string {
	var w writer
	w.node(n, orLevel)
	return w.String()
}

// QuoteName spells a column's or field's name in SQL.
func QuoteName(name string) string {
	if isPlainName(name) {
		return name
	}
	return quote("`", name)
}

func quote(mark, text string) string { return mark + strings.ReplaceAll(text, mark, mark+mark) + mark }

type writer struct{ strings.Builder }

var predicates = map[string][2]string{ // plain and negated
	IsNull:   {" IS NULL", " IS NOT NULL"},
	IsTrue:   {" IS TRUE", " IS NOT TRUE"},
	IsFalse:  {" IS FALSE", " IS NOT FALSE"},
	Distinct: {" IS DISTINCT FROM ", " IS NOT DISTINCT FROM "},
	In:       {" IN ", " NOT IN "},
	Between:  {" BETWEEN ", " NOT BETWEEN "},
	Like:     {" LIKE ", " NOT LIKE "},
	ILike:    {" ILIKE ", " NOT ILIKE "},
}

func isPredicate(n *Node) bool { return n.Kind == Operation && predicates[n.Text][0] != "" }

func levelOf(n *Node) int {
	switch {
	case n.Is(Neg) || n.Kind == Number:
		return signLevel
	case isPredicate(n) || n.Is(Not) && isPredicate(n.Args[0]):
		return comparisonLevel
	case n.Is(Not):
		return notLevel
	case n.Kind == Operation && infixes[n.Text].symbol != "":
		return infixes[n.Text].level
	}
	return atomLevel
}

// node writes n, in parentheses if it binds less tightly than level.
func (w *writer) node(n *Node, level int) {
	if levelOf(n) < level {
		w.WriteByte('(')
		defer w.WriteByte(')')
	}
	switch n.Kind {
	case Invalid:
		fmt.Fprintf(w, "<%s>", n.Text)
	case Null:
		w.WriteString("NULL")
	case Bool:
		w.WriteString(strings.ToUpper(n.Text))
	case Number:
		w.WriteString(n.Text)
	case String:
		w.WriteString(quote("'", n.Text))
	case Binary:
		fmt.Fprintf(w, "X'%x'", n.Text)
	case Column:
		w.WriteString(QuoteName(n.Text))
	case Operation:
		w.operation(n)
	}
}

func (w *writer) after(text string, n *Node, level int) {
	w.WriteString(text)
	w.node(n, level)
}

func (w *writer) list(items []*Node) {
	w.WriteByte('(')
	for i, item := range items {
		if i > 0 {
			w.WriteString(", ")
		}
		w.node(item, orLevel)
	}
	w.WriteByte(')')
}

func (w *writer) operation(n *Node) {
	op, args := n.Text, n.Args
	switch operator, isInfix := infixes[op]; {
	case isInfix:
		w.node(args[0], operator.level)
		for _, arg := range args[1:] {
			w.after(" "+operator.symbol+" ", arg, operator.level+1)
		}
	case isPredicate(n):
		w.predicate(n, predicates[op][0])
	case op == Not && isPredicate(args[0]):
		w.predicate(args[0], predicates[args[0].Text][1])
	case op == Not:
		w.after("NOT ", args[0], joinLevel)
	case op == Neg:
		w.after("-", args[0], atomLevel)
	case op == Case || op == Switch:
		w.branches(n)
	case op == Cast && args[0].Kind == String && slices.Contains(literalTypes, args[1].Text):
		w.after(args[1].Text+" ", args[0], atomLevel)
	case op == Cast || op == TryCast:
		w.after(strings.ToUpper(op)+"(", args[0], orLevel)
		w.WriteString(" AS " + args[1].Text + ")")
	case op == Get && args[1].Kind == String:
		w.node(args[0], atomLevel)
		w.WriteString("." + QuoteName(args[1].Text))
	case op == Get:
		w.node(args[0], atomLevel)
		w.after("[", args[1], orLevel)
		w.WriteByte(']')
	default:
		w.WriteString(op)
		w.list(args)
	}
}

func (w *writer) predicate(n *Node, keywords string) {
	w.node(n.Args[0], joinLevel)
	w.WriteString(keywords)
	if n.Is(In) {
		w.list(n.Args[1:])
		return
	}
	if len(n.Args) > 1 {
		w.node(n.Args[1], joinLevel)
	}
	if n.Is(Between) {
		w.after(" AND ", n.Args[2], joinLevel)
	} else if len(n.Args) > 2 {
		w.after(" ESCAPE ", n.Args[2], atomLevel)
	}
}

func (w *writer) branches(n *Node) {
	args := n.Args
	w.WriteString("CASE")
	if n.Is(Switch) {
		w.after(" ", args[0], orLevel)
		args = args[1:]
	}
	for ; len(args) >= 2; args = args[2:] {
		w.after(" WHEN ", args[0], orLevel)
		w.after(" THEN ", args[1], orLevel)
	}
	if len(args) == 1 {
		w.after(" ELSE ", args[0], orLevel)
	}
	w.WriteString(" END")
}
