// Package expr has expressions over Arrow record batches: filters and computed columns.
//
// An [Expr] is plain data. Build one with [Field], [Scalar] and the other constructors, or [Parse] it
// from SQL or JSON. [Bind] checks it against a schema and returns a [Program], which evaluates
// batches and, given the [Bounds] of a file's columns, tells whether any row of it might match.
//
// Nulls follow SQL's three-valued logic and NaN follows IEEE 754. Comparisons between different
// numeric or temporal types are exact. docs/expressions.md describes the language.
package expr

import (
	"bytes"
	"encoding/json"

	"github.com/lanceflow/lanceflow/expr/internal/syntax"
)

// Expr is an immutable expression. The zero value is no expression at all.
//
// Constructors never fail. A mistake in one, such as a value of an unknown type, is reported by [Bind].
type Expr struct{ node *syntax.Node }

// Parse reads SQL such as "amount > 0", or the JSON form, such as ["gt", "amount", 0],
// if text starts with a bracket or a brace.
func Parse(text string) (Expr, error) {
	node, err := syntax.Parse(text)
	if err != nil {
		return Expr{}, err
	}
	return Expr{node}, nil
}

// ParseAssignment reads SQL of the form "EXPRESSION AS name".
func ParseAssignment(text string) (e Expr, name string, err error) {
	node, name, err := syntax.ParseAssignment(text)
	if err != nil {
		return Expr{}, "", err
	}
	return Expr{node}, name, nil
}

// Columns returns the top-level columns that e uses, once each, in order of appearance.
func Columns(e Expr) []string { return e.tree().Columns() }

// IsZero reports whether e is the zero value.
func (e Expr) IsZero() bool { return e.node == nil }

// String returns SQL that [Parse] reads back as the same expression. It is empty for the zero value.
func (e Expr) String() string {
	if e.IsZero() {
		return ""
	}
	return e.node.String()
}

// MarshalJSON writes the JSON form, or null for the zero value.
func (e Expr) MarshalJSON() ([]byte, error) {
	if e.IsZero() {
		return []byte("null"), nil
	}
	return e.node.MarshalJSON()
}

// UnmarshalJSON accepts the JSON form, a string of SQL, or null.
func (e *Expr) UnmarshalJSON(data []byte) (err error) {
	text := string(data)
	if text == "null" {
		return nil
	}
	if bytes.HasPrefix(data, []byte(`"`)) {
		if err := json.Unmarshal(data, &text); err != nil {
			return err
		}
	}
	*e, err = Parse(text)
	return err
}

func (e Expr) tree() *syntax.Node {
	if e.IsZero() {
		return syntax.Invalidf("the expression is empty")
	}
	return e.node
}
