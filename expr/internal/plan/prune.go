package plan

import (
	"math/big"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/apache/arrow-go/v18/arrow/scalar"

	"github.com/lanceflow/lanceflow/expr/internal/vector"
)

// Bounds is described by its public twin in package expr.
type Bounds struct {
	Min, Max                                        scalar.Scalar
	MayHaveNull, MayHaveValue, MayHaveNaN, Constant bool
}

// An estimate covers every value that a node can take over a set of rows. That of a condition says
// which of true, false and null are possible, so NOT is as safe as any other operator.
type estimate struct {
	null, nan bool
	ordinary  bool           // some row may be neither null nor NaN
	low, high *vector.Point  // around the ordinary values; nil is no limit
	exact     *vector.Vector // the value of all rows, if that is known
}

// A rule estimates a node from the estimates of its arguments.
type rule func(n *Node, args []estimate) estimate

// MightMatch reports whether a condition can be true in any row that lies within the bounds.
func (n *Node) MightMatch(bounds func(path []string) (Bounds, bool)) bool {
	return n.kind() != vector.Bool || n.estimate(bounds).mayBe(true)
}

func (n *Node) estimate(bounds func(path []string) (Bounds, bool)) estimate {
	if n.constant != nil {
		return exactly(n.constant)
	}
	if n.path != nil {
		if known, ok := bounds(slices.Clone(n.path)); ok {
			return fromBounds(n.typ, known)
		}
	}
	if n.external || len(n.args) == 0 {
		return anything(n.typ)
	}
	args := make([]estimate, len(n.args))
	var constants []*vector.Vector
	for i, arg := range n.args {
		if args[i] = arg.estimate(bounds); args[i].exact != nil {
			constants = append(constants, args[i].exact)
		}
	}
	if len(constants) == len(args) {
		if value, err := n.evalWith(constants); err == nil {
			return exactly(value)
		}
	} else if n.rule != nil {
		return n.rule(n, args)
	}
	return anything(n.typ)
}

func anything(t arrow.DataType) estimate {
	return estimate{null: true, nan: vector.KindOf(t) == vector.Float, ordinary: true}
}

func exactly(value *vector.Vector) estimate {
	switch {
	case !value.Valid.Has(0):
		return estimate{null: true, exact: value}
	case vector.FamilyOf(value.Type) == vector.Incomparable:
		return estimate{ordinary: true}
	}
	point := value.Point(0)
	if point.IsNaN() {
		return estimate{nan: true, exact: value}
	}
	return estimate{ordinary: true, low: &point, high: &point, exact: value}
}

var falsePoint, truePoint = &vector.Point{Exact: new(big.Rat)}, &vector.Point{Exact: big.NewRat(1, 1)}

// outcomes is the estimate of a condition.
func outcomes(mayBeTrue, mayBeFalse, mayBeNull bool) estimate {
	if mayBeTrue != mayBeFalse && !mayBeNull {
		return exactly(boolValue(mayBeTrue))
	}
	e := estimate{null: mayBeNull, ordinary: mayBeTrue || mayBeFalse}
	if !mayBeFalse {
		e.low = truePoint
	}
	if !mayBeTrue {
		e.high = falsePoint
	}
	return e
}

func (e estimate) mayBe(value bool) bool {
	if value {
		return e.ordinary && !isBelow(e.high, truePoint)
	}
	return e.ordinary && !isBelow(falsePoint, e.low)
}

func (e estimate) mayHaveValue() bool { return e.ordinary || e.nan }

// isBelow reports whether both limits are known and a is less than b.
func isBelow(a, b *vector.Point) bool { return a != nil && b != nil && a.Compare(*b) == vector.Less }

// isAtMost reports whether both limits are known and a is no greater than b.
func isAtMost(a, b *vector.Point) bool { return a != nil && b != nil && !isBelow(b, a) }

// union covers the values of both estimates.
func (e estimate) union(other estimate) estimate {
	out := estimate{null: e.null || other.null, nan: e.nan || other.nan, ordinary: e.ordinary || other.ordinary}
	switch {
	case !e.null && !e.mayHaveValue():
		return other
	case !e.ordinary:
		out.low, out.high = other.low, other.high
	case !other.ordinary:
		out.low, out.high = e.low, e.high
	default:
		if isAtMost(e.low, other.low) {
			out.low = e.low
		} else if e.low != nil {
			out.low = other.low
		}
		if isAtMost(other.high, e.high) {
			out.high = e.high
		} else if e.high != nil {
			out.high = other.high
		}
	}
	return out
}

func fromBounds(t arrow.DataType, bounds Bounds) estimate {
	low, high := pointOf(t, bounds.Min), pointOf(t, bounds.Max)
	if bounds.Constant {
		if bounds.Min == nil || !bounds.Min.IsValid() {
			return exactly(vector.NewNull(t))
		} else if low == nil {
			return anything(t)
		}
		if value, relation := vector.Nearest(t, *low); relation == vector.Equal || low.IsNaN() && value.Kind() == vector.Float {
			return exactly(value)
		}
		return anything(t)
	}
	// Bounds that are NaN or in the wrong order come from a faulty writer.
	if low != nil && low.IsNaN() || high != nil && high.IsNaN() || isBelow(high, low) {
		low, high = nil, nil
	}
	nan := bounds.MayHaveValue && bounds.MayHaveNaN && vector.KindOf(t) == vector.Float
	return estimate{null: bounds.MayHaveNull, nan: nan, ordinary: bounds.MayHaveValue, low: low, high: high}
}

// pointOf returns a scalar's value, or nil if it has none that can be compared with type t.
func pointOf(t arrow.DataType, s scalar.Scalar) *vector.Point {
	if s == nil || !s.IsValid() {
		return nil
	}
	if family := vector.FamilyOf(t); family == vector.Incomparable || family != vector.FamilyOf(vector.ValueType(s.DataType())) {
		return nil
	}
	switch s := s.(type) {
	case *scalar.Extension:
		return pointOf(t, s.Value)
	case *scalar.Dictionary:
		if value, err := s.GetEncodedValue(); err == nil {
			return pointOf(t, value)
		}
	case *scalar.Boolean:
		return new(boolValue(s.Value).Point(0))
	case scalar.BinaryScalar:
		return &vector.Point{Text: s.Data(), IsText: true}
	case interface{ Data() []byte }:
		return fixedWidthPoint(s.(scalar.Scalar).DataType(), s.Data())
	}
	return nil
}

func fixedWidthPoint(t arrow.DataType, value []byte) *vector.Point {
	data := array.NewData(t, 1, []*memory.Buffer{nil, memory.NewBufferBytes(value)}, nil, 0, 0)
	v, err := new(vector.Arena).Load(array.MakeFromData(data))
	if err != nil {
		return nil
	}
	return new(v.Point(0))
}
