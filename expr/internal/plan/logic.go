package plan

import (
	"slices"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/lanceflow/lanceflow/expr/internal/kernel"
	"github.com/lanceflow/lanceflow/expr/internal/syntax"
	"github.com/lanceflow/lanceflow/expr/internal/vector"
)

func bindJunction(source *syntax.Node, args []*Node) (_ *Node, err error) {
	for i, arg := range args {
		if args[i], err = asCondition(arg); err != nil {
			return nil, err
		}
	}
	return junction(source, source.Is(syntax.Or), args), nil
}

// junction is OR if the decisive value is true, and AND if it is false.
func junction(source *syntax.Node, decisive bool, conditions []*Node) *Node {
	// A condition sees only rows that earlier ones left open. Those that cannot fail go
	// first, so that a guard such as x != 0 works wherever it is written.
	var safe, fallible []*Node
	for _, condition := range conditions {
		if condition.fallible {
			fallible = append(fallible, condition)
		} else {
			safe = append(safe, condition)
		}
	}
	n := &Node{source: source, typ: boolType, args: append(safe, fallible...), rule: junctionRule(decisive)}
	n.compute = func(f *frame, n *Node, rows vector.Bits) (*vector.Vector, error) {
		decided, valid := vector.None(f.len), vector.Bits(nil)
		for _, condition := range n.args {
			open := rows.And(decided.Not(f.len))
			if open.IsEmpty() {
				break
			}
			v, err := f.eval(condition, open)
			if err != nil {
				return nil, err
			}
			decided, valid = decided.Or(v.RowsThatAre(decisive)), valid.And(v.Valid)
		}
		if decisive {
			return vector.NewBool(f.len, decided, valid.Or(decided)), nil
		}
		return vector.NewBool(f.len, decided.Not(f.len), valid.Or(decided)), nil
	}
	return finish(n)
}

func not(source *syntax.Node, condition *Node) *Node {
	return operation{kernel: kernel.Not, rule: notRule}.bind(source, boolType, condition)
}

func isNull(source *syntax.Node, value *Node) *Node {
	return operation{seesNulls: true, rule: isNullRule, kernel: func(c *kernel.Call, args []*vector.Vector) (*vector.Vector, error) {
		return vector.NewBool(c.Len, args[0].Valid.Not(c.Len), nil), nil
	}}.bind(source, boolType, value)
}

// is tests a condition for a value, giving false for null.
func is(source *syntax.Node, condition *Node, wanted bool) *Node {
	return operation{seesNulls: true, rule: isRule(wanted), kernel: func(c *kernel.Call, args []*vector.Vector) (*vector.Vector, error) {
		return vector.NewBool(c.Len, args[0].RowsThatAre(wanted), nil), nil
	}}.bind(source, boolType, condition)
}

// bindTest binds NOT, IS TRUE and IS FALSE.
func bindTest(source *syntax.Node, args []*Node) (*Node, error) {
	condition, err := asCondition(args[0])
	if err != nil {
		return nil, err
	} else if source.Is(syntax.Not) {
		return not(source, condition), nil
	}
	return is(source, condition, source.Is(syntax.IsTrue)), nil
}

// bindCase binds both forms of CASE.
func bindCase(source *syntax.Node, args []*Node) (*Node, error) {
	var operand *Node
	if source.Is(syntax.Switch) {
		operand, args = args[0], args[1:]
	}
	var conditions, results []*Node
	for ; len(args) >= 2; args = args[2:] {
		condition, err := asCondition(args[0])
		if operand != nil {
			condition, err = compare(args[0].source, vector.Equal, operand, args[0])
		}
		if err != nil {
			return nil, err
		}
		conditions, results = append(conditions, condition), append(results, args[1])
	}
	if len(args) == 0 {
		args = []*Node{nullOf(source, arrow.Null)}
	}
	return choose(source, conditions, append(results, args[0]))
}

// choose gives the result of the first condition that is true, or else the last result.
func choose(source *syntax.Node, conditions, results []*Node) (*Node, error) {
	results, t, err := unify(source, results)
	if err != nil {
		return nil, err
	}
	conditions = append(conditions, newConstant(source, boolValue(true)))
	return finish(&Node{source: source, typ: t, args: slices.Concat(conditions, results), compute: computeCase, rule: caseRule}), nil
}

// computeCase takes the first half of n's arguments as conditions, and the second as their results.
func computeCase(f *frame, n *Node, rows vector.Bits) (*vector.Vector, error) {
	var sources []*vector.Vector
	var parts []vector.Bits
	count := len(n.args) / 2
	for k := 0; k < count && !rows.IsEmpty(); k++ {
		condition, err := f.eval(n.args[k], rows)
		if err != nil {
			return nil, err
		}
		chosen := rows.And(condition.RowsThatAre(true))
		if chosen.IsEmpty() {
			continue
		}
		result, err := f.eval(n.args[count+k], chosen)
		if err != nil {
			return nil, err
		}
		sources, parts, rows = append(sources, result), append(parts, chosen.And(result.Valid)), rows.And(chosen.Not(f.len))
	}
	merged, err := f.Merge(n.typ, f.len, sources, parts)
	return merged, n.blame(err)
}

func bindCoalesce(source *syntax.Node, args []*Node) (*Node, error) {
	args, t, err := unify(source, args)
	if err != nil {
		return nil, err
	}
	return finish(&Node{source: source, typ: t, args: args, compute: computeCoalesce, rule: coalesceRule}), nil
}

func computeCoalesce(f *frame, n *Node, rows vector.Bits) (*vector.Vector, error) {
	var sources []*vector.Vector
	var parts []vector.Bits
	rows = rows.And(vector.All(f.len))
	for k := 0; k < len(n.args) && !rows.IsEmpty(); k++ {
		v, err := f.eval(n.args[k], rows)
		if err != nil {
			return nil, err
		}
		sources, parts, rows = append(sources, v), append(parts, rows.And(v.Valid)), rows.And(v.Valid.Not(f.len))
	}
	merged, err := f.Merge(n.typ, f.len, sources, parts)
	return merged, n.blame(err)
}

func bindNullIf(source *syntax.Node, args []*Node) (*Node, error) {
	equal, err := compare(source, vector.Equal, args[0], args[1])
	if err != nil {
		return nil, err
	}
	return choose(source, []*Node{equal}, []*Node{nullOf(source, arrow.Null), args[0]})
}
