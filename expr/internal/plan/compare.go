package plan

import (
	"slices"

	"github.com/lanceflow/lanceflow/expr/internal/kernel"
	"github.com/lanceflow/lanceflow/expr/internal/syntax"
	"github.com/lanceflow/lanceflow/expr/internal/vector"
)

// makeComparable adapts literals to the other side, and checks that the two can be compared.
func makeComparable(source *syntax.Node, a, b *Node) (left, right *Node, err error) {
	if left, err = adaptToCompare(a, b); err != nil {
		return nil, nil, err
	}
	if right, err = adaptToCompare(b, left); err != nil {
		return nil, nil, err
	}
	if a.kind() == vector.Null || b.kind() == vector.Null || left.family() == right.family() && left.family() != vector.Incomparable {
		return left, right, nil
	}
	hint := ""
	if families := [2]vector.Family{min(a.family(), b.family()), max(a.family(), b.family())}; families == [2]vector.Family{vector.Numbers, vector.Strings} {
		hint = "; text goes in quotes and numbers do not, or use CAST"
	} else if slices.Contains(families[:], vector.Strings) && !slices.Contains(families[:], vector.Incomparable) {
		hint = "; write the value as 'text', or use CAST"
	}
	return nil, nil, source.Errorf("cannot compare %s with %s%s", describe(a), describe(b), hint)
}

func compare(source *syntax.Node, wanted vector.Order, a, b *Node) (*Node, error) {
	a, b, err := makeComparable(source, a, b)
	if err != nil {
		return nil, err
	} else if a.isNull() || b.isNull() {
		return nullOf(source, boolType), nil
	}
	return operation{kernel: kernel.Compare(wanted), rule: compareRule(wanted)}.bind(source, boolType, a, b), nil
}

func comparison(wanted vector.Order) binding {
	return func(source *syntax.Node, args []*Node) (*Node, error) {
		return compare(source, wanted, args[0], args[1])
	}
}

func bindBetween(source *syntax.Node, args []*Node) (*Node, error) {
	above, err := compare(source, vector.Greater|vector.Equal, args[0], args[1])
	if err != nil {
		return nil, err
	}
	below, err := compare(source, vector.Less|vector.Equal, args[0], args[2])
	if err != nil {
		return nil, err
	}
	return junction(source, false, []*Node{above, below}), nil
}

func bindDistinct(source *syntax.Node, args []*Node) (*Node, error) {
	equal, err := compare(source, vector.Equal, args[0], args[1])
	if err != nil {
		return nil, err
	}
	bothNull := junction(source, false, []*Node{isNull(source, args[0]), isNull(source, args[1])})
	return not(source, junction(source, true, []*Node{is(source, equal, true), bothNull})), nil
}

// in looks constants up in a set, and compares with any other candidates one by one.
func (b Binder) in(source *syntax.Node) (*Node, error) {
	operand, err := b.Bind(source.Args[0])
	if err != nil {
		return nil, err
	}
	set := kernel.NewSet(operand.typ)
	var tests []*Node
	inSet := 0
	for _, item := range source.Args[1:] {
		candidate, err := b.Bind(item)
		if err != nil {
			return nil, err
		}
		left, right, err := makeComparable(item, operand, candidate)
		if err != nil {
			return nil, err
		}
		if right.constant != nil && left == operand && operand.family() != vector.Incomparable {
			set.Add(right.constant)
			inSet++
			continue
		}
		test, err := compare(item, vector.Equal, operand, candidate)
		if err != nil {
			return nil, err
		}
		tests = append(tests, test)
	}
	if inSet > 0 {
		tests = append(tests, operation{kernel: set.Contains, rule: inRule(set)}.bind(source, boolType, operand))
	}
	return junction(source, true, tests), nil
}
