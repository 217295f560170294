package kernel

import (
	"bytes"
	"cmp"
	"context"
	"math"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/compute"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/apache/arrow-go/v18/arrow/scalar"

	"github.com/lanceflow/lanceflow/expr/internal/vector"
)

// NotEqual is true of NaN as well, as IEEE 754 has it.
const NotEqual = vector.Less | vector.Greater | vector.Unordered

// Below this many rows, calling Arrow's SIMD kernels costs more than it saves.
const minComputeRows = 1024

var computeNames = map[vector.Order]string{
	vector.Equal: "equal", NotEqual: "not_equal",
	vector.Less: "less", vector.Less | vector.Equal: "less_equal",
	vector.Greater: "greater", vector.Greater | vector.Equal: "greater_equal",
}

// Compare returns the kernel that tests whether two values of a family relate in one of the wanted ways.
// It is exact, whatever their types.
func Compare(wanted vector.Order) Func {
	return func(c *Call, args []*vector.Vector) (*vector.Vector, error) {
		a, b, wanted := args[0], args[1], wanted
		if a.Const && !b.Const {
			a, b, wanted = b, a, wanted.Flip()
		}
		if b.Const && !sameUnits(a.Type, b.Type) {
			nearest, relation := vector.Nearest(a.Type, b.Point(0))
			b, wanted = nearest.Repeat(c.Len), adjust(wanted, relation)
		}
		name := computeNames[wanted]
		isNumeric := a.Kind() == vector.Int || a.Kind() == vector.Uint || a.Kind() == vector.Float
		if c.Len >= minComputeRows && name != "" && isNumeric && !a.Const && sameUnits(a.Type, b.Type) {
			return compareWithCompute(name, a, b)
		}
		order := comparer(a, b)
		return c.where(func(i int) bool { return order(i)&wanted != 0 }), nil
	}
}

func sameUnits(a, b arrow.DataType) bool {
	return vector.KindOf(a) == vector.KindOf(b) && vector.Tick(a) == vector.Tick(b) && vector.Scale(a) == vector.Scale(b)
}

// adjust rewrites a comparison with a constant as one with its neighbour, which has the given relation to it.
func adjust(wanted, relation vector.Order) vector.Order {
	switch {
	case relation == vector.Unordered && wanted&relation != 0:
		return wanted | vector.Equal
	case relation == vector.Unordered:
		return 0
	case wanted&relation != 0:
		return wanted | vector.Equal
	}
	return wanted &^ vector.Equal
}

func compareWithCompute(name string, a, b *vector.Vector) (*vector.Vector, error) {
	left, right := datum(a), datum(b)
	defer left.Release()
	defer right.Release()
	result, err := compute.CallFunction(context.Background(), name, nil, left, right)
	if err != nil {
		return nil, err
	}
	defer result.Release()
	data := result.(*compute.ArrayDatum).Value
	return vector.NewBool(a.Len, vector.BitsOf(data.Buffers()[1].Bytes(), data.Offset(), a.Len), nil), nil
}

func datum(v *vector.Vector) compute.Datum {
	switch v.Kind() {
	case vector.Int:
		return datumOf(v.Ints, v.Const)
	case vector.Uint:
		return datumOf(v.Uints, v.Const)
	}
	return datumOf(v.Floats, v.Const)
}

func datumOf[T int64 | uint64 | float64](values []T, constant bool) compute.Datum {
	if constant {
		return &compute.ScalarDatum{Value: scalar.MakeScalar(values[0])}
	}
	buffers := []*memory.Buffer{nil, memory.NewBufferBytes(arrow.GetBytes(values))}
	return &compute.ArrayDatum{Value: array.NewData(arrow.GetDataType[T](), len(values), buffers, nil, 0, 0)}
}

// comparer returns a function that relates a row of a to the same row of b.
func comparer(a, b *vector.Vector) func(row int) vector.Order {
	if a.Kind() > b.Kind() || vector.Tick(a.Type) < vector.Tick(b.Type) {
		flipped := comparer(b, a)
		return func(i int) vector.Order { return flipped(i).Flip() }
	}
	ma, mb := a.Mask(), b.Mask()
	switch kinds := [2]vector.Kind{a.Kind(), b.Kind()}; {
	case kinds[0] == vector.Bytes:
		return func(i int) vector.Order { return vector.OrderOf(bytes.Compare(a.Bytes(i), b.Bytes(i))) }
	case kinds[0] == vector.Bool:
		return func(i int) vector.Order { return orderOf(bit(a.Bools.Has(i)), bit(b.Bools.Has(i))) }
	case kinds == [2]vector.Kind{vector.Int, vector.Int} && sameUnits(a.Type, b.Type):
		return func(i int) vector.Order { return orderOf(a.Ints[i&ma], b.Ints[i&mb]) }
	case kinds == [2]vector.Kind{vector.Int, vector.Int}:
		// Dividing the finer unit cannot overflow, as multiplying the coarser one could.
		ratio := int64(vector.Tick(a.Type) / vector.Tick(b.Type))
		return func(i int) vector.Order {
			whole, rest := floorDiv(b.Ints[i&mb], ratio)
			return vector.OrderOf(cmp.Or(cmp.Compare(a.Ints[i&ma], whole), cmp.Compare(0, rest)))
		}
	case kinds == [2]vector.Kind{vector.Int, vector.Uint}:
		return func(i int) vector.Order {
			if a.Ints[i&ma] < 0 {
				return vector.Less
			}
			return orderOf(uint64(a.Ints[i&ma]), b.Uints[i&mb])
		}
	case kinds == [2]vector.Kind{vector.Int, vector.Float}:
		return func(i int) vector.Order { return orderWithFloat(a.Ints[i&ma], b.Floats[i&mb], math.MaxInt64) }
	case kinds == [2]vector.Kind{vector.Uint, vector.Uint}:
		return func(i int) vector.Order { return orderOf(a.Uints[i&ma], b.Uints[i&mb]) }
	case kinds == [2]vector.Kind{vector.Uint, vector.Float}:
		return func(i int) vector.Order { return orderWithFloat(a.Uints[i&ma], b.Floats[i&mb], math.MaxUint64) }
	case kinds == [2]vector.Kind{vector.Float, vector.Float}:
		return func(i int) vector.Order { return orderOf(a.Floats[i&ma], b.Floats[i&mb]) }
	case kinds[0] == vector.Decimal && sameUnits(a.Type, b.Type):
		return func(i int) vector.Order { return vector.OrderOf(a.Decimals[i&ma].Cmp(b.Decimals[i&mb])) }
	}
	return func(i int) vector.Order { return a.Point(i).Compare(b.Point(i)) }
}

func orderOf[T int64 | uint64 | float64](a, b T) vector.Order {
	switch {
	case a < b:
		return vector.Less
	case a > b:
		return vector.Greater
	case a == b:
		return vector.Equal
	}
	return vector.Unordered
}

// orderWithFloat compares as floats, and as integers when rounding makes the two look equal.
// The limit is the float just past T's range.
func orderWithFloat[T int64 | uint64](a T, b, limit float64) vector.Order {
	if order := orderOf(float64(a), b); order != vector.Equal {
		return order
	} else if b >= limit {
		return vector.Less
	}
	return orderOf(a, T(b))
}

func bit(value bool) int64 {
	if value {
		return 1
	}
	return 0
}
