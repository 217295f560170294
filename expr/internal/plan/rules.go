package plan

import (
	"bytes"
	"slices"
	"sort"
	"sync"

	"github.com/lanceflow/lanceflow/expr/internal/kernel"
	"github.com/lanceflow/lanceflow/expr/internal/vector"
)

// passingNulls is the rule of a node that is null wherever an argument is.
// The inner rule, if any, sees only arguments that may have values, and need not mind their nulls.
func passingNulls(inner rule) rule {
	return func(n *Node, args []estimate) estimate {
		if slices.ContainsFunc(args, func(arg estimate) bool { return !arg.mayHaveValue() }) {
			return exactly(vector.NewNull(n.typ))
		} else if inner == nil {
			return anything(n.typ)
		}
		out := inner(n, args)
		if slices.ContainsFunc(args, func(arg estimate) bool { return arg.null }) {
			out.null, out.exact = true, nil
		}
		return out
	}
}

func notRule(_ *Node, args []estimate) estimate {
	return outcomes(args[0].mayBe(false), args[0].mayBe(true), false)
}

func isNullRule(_ *Node, args []estimate) estimate {
	return outcomes(args[0].null, args[0].mayHaveValue(), false)
}

func isNaNRule(_ *Node, args []estimate) estimate {
	return outcomes(args[0].nan, args[0].ordinary, false)
}

func isRule(wanted bool) rule {
	return func(_ *Node, args []estimate) estimate {
		return outcomes(args[0].mayBe(wanted), args[0].mayBe(!wanted) || args[0].null, false)
	}
}

func junctionRule(decisive bool) rule {
	return func(_ *Node, args []estimate) estimate {
		anyDecisive, allOther, allOpen, anyNull := false, true, true, false
		for _, arg := range args {
			anyDecisive = anyDecisive || arg.mayBe(decisive)
			allOther = allOther && arg.mayBe(!decisive)
			allOpen = allOpen && (arg.mayBe(!decisive) || arg.null)
			anyNull = anyNull || arg.null
		}
		if decisive {
			return outcomes(anyDecisive, allOther, allOpen && anyNull)
		}
		return outcomes(allOther, anyDecisive, allOpen && anyNull)
	}
}

func compareRule(wanted vector.Order) rule {
	return func(_ *Node, args []estimate) estimate {
		a, b := args[0], args[1]
		var possible vector.Order
		if a.nan || b.nan {
			possible |= vector.Unordered
		}
		if a.ordinary && b.ordinary {
			if !isAtMost(b.high, a.low) {
				possible |= vector.Less
			}
			if !isAtMost(a.high, b.low) {
				possible |= vector.Greater
			}
			if !isBelow(a.high, b.low) && !isBelow(b.high, a.low) {
				possible |= vector.Equal
			}
		}
		return outcomes(possible&wanted != 0, possible&^wanted != 0, false)
	}
}

func inRule(set *kernel.Set) rule {
	sorted := sync.OnceValue(set.Sorted)
	return func(_ *Node, args []estimate) estimate {
		value, members := args[0], sorted()
		first := sort.Search(members.Len, func(i int) bool { return !isBelow(new(members.Point(i)), value.low) })
		hit := value.ordinary && first < members.Len && !isBelow(value.high, new(members.Point(first)))
		miss := value.nan || !hit || !isAtMost(value.high, value.low)
		return outcomes(hit, miss && !set.HasNull, miss && set.HasNull)
	}
}

// prefixOutcomes estimates a test that only text with a prefix passes, and if isEnough, all such text.
func prefixOutcomes(text estimate, prefix []byte, isEnough bool) estimate {
	start := &vector.Point{Text: prefix, IsText: true}
	hasPrefix := func(limit *vector.Point) bool { return limit != nil && bytes.HasPrefix(limit.Text, prefix) }
	outside := isBelow(text.high, start) || isBelow(start, text.low) && !hasPrefix(text.low)
	inside := hasPrefix(text.low) && hasPrefix(text.high)
	return outcomes(!outside, !isEnough || !inside, false)
}

func startsWithRule(n *Node, args []estimate) estimate {
	if args[1].exact == nil {
		return anything(n.typ)
	}
	return prefixOutcomes(args[0], args[1].exact.Bytes(0), true)
}

func likeRule(escape rune) rule {
	return func(n *Node, args []estimate) estimate {
		if args[1].exact == nil {
			return anything(n.typ)
		}
		prefix, isEnough := kernel.ParseLike(string(args[1].exact.Bytes(0)), escape).Prefix()
		return prefixOutcomes(args[0], prefix, isEnough)
	}
}

func caseRule(_ *Node, args []estimate) (out estimate) {
	conditions, results := args[:len(args)/2], args[len(args)/2:]
	for k, condition := range conditions {
		if condition.mayBe(true) {
			out = out.union(results[k])
		}
		if !condition.mayBe(false) && !condition.null {
			break
		}
	}
	return out
}

func coalesceRule(_ *Node, args []estimate) (out estimate) {
	for _, arg := range args[:len(args)-1] {
		if !arg.null {
			return out.union(arg)
		}
		arg.null, arg.exact = false, nil
		out = out.union(arg)
	}
	return out.union(args[len(args)-1])
}

// monotonic is the rule of a node that only rises or only falls with each argument, so that
// its extremes lie at the corners of theirs. It needs finite limits, and gives up if a corner fails.
func monotonic(n *Node, args []estimate) (out estimate) {
	corners := [][]*vector.Vector{nil}
	for i, arg := range args {
		var extended [][]*vector.Vector
		for _, limit := range []*vector.Point{arg.low, arg.high} {
			if limit == nil || !limit.IsText && limit.Rat() == nil {
				return anything(n.typ)
			}
			value, relation := vector.Nearest(n.args[i].typ, *limit)
			if relation != vector.Equal {
				return anything(n.typ)
			}
			for _, corner := range corners {
				extended = append(extended, append(slices.Clip(corner), value))
			}
		}
		corners, out.nan = extended, out.nan || arg.nan
	}
	for _, corner := range corners {
		value, err := n.evalWith(corner)
		if err != nil {
			return anything(n.typ)
		}
		out = out.union(exactly(value))
	}
	return out
}

// arithmeticRule covers + - * and /. Division is monotonic only while the divisor keeps its sign.
func arithmeticRule(op kernel.Operator) rule {
	return func(n *Node, args []estimate) estimate {
		origin := new(vector.Point)
		if op == '/' && !isBelow(origin, args[1].low) && !isBelow(args[1].high, origin) {
			return anything(n.typ)
		}
		return monotonic(n, args)
	}
}
