package vector

import (
	"bytes"
	"cmp"
	"math"
	"math/big"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/decimal256"
)

// Order is a set of the ways in which two values can relate. A comparison operator
// is the set for which it is true.
type Order uint8

// The ways in which two values can relate.
const (
	Less Order = 1 << iota
	Equal
	Greater
	Unordered // either is NaN
)

// OrderOf converts the result of a three-way comparison.
func OrderOf(sign int) Order { return 1 << (cmp.Compare(sign, 0) + 1) }

// Flip returns the order with the operands exchanged.
func (o Order) Flip() Order { return o&(Equal|Unordered) | o&Less<<2 | o&Greater>>2 }

// Point is one value, free of its type, so that any two of a family compare exactly.
// Times are nanoseconds, and booleans are 0 and 1.
type Point struct {
	Exact  *big.Rat // any number but a float
	Float  float64
	Text   []byte
	IsText bool
}

// Point returns a row's value. The vector's family is not Incomparable.
func (v *Vector) Point(row int) Point {
	i, count := row&v.Mask(), new(big.Rat)
	switch v.Kind() {
	case Bytes:
		return Point{Text: v.Bytes(i), IsText: true}
	case Float:
		return Point{Float: v.Floats[i]}
	case Bool:
		if v.Bools.Has(row) {
			count.SetInt64(1)
		}
	case Int:
		count.SetInt64(v.Ints[i])
	case Uint:
		count.SetUint64(v.Uints[i])
	case Decimal:
		count.SetInt(v.Decimals[i].BigInt())
	}
	if unit := unitOf(v.Type); unit != nil {
		count.Mul(count, unit)
	}
	return Point{Exact: count}
}

// unitOf returns what a step of one is worth in a type, or nil if that is 1.
func unitOf(t arrow.DataType) *big.Rat {
	if tick := Tick(t); tick != 0 {
		return big.NewRat(int64(tick), 1)
	} else if scale := Scale(t); scale != 0 {
		return Pow10(-scale)
	}
	return nil
}

// Pow10 returns ten to a power.
func Pow10(exponent int32) *big.Rat {
	power := new(big.Rat).SetInt(new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(max(exponent, -exponent))), nil))
	if exponent < 0 {
		power.Inv(power)
	}
	return power
}

// IsNaN reports whether p is NaN.
func (p Point) IsNaN() bool { return math.IsNaN(p.Float) }

// Rat returns a number as a fraction, or nil if it is not finite.
func (p Point) Rat() *big.Rat {
	if p.Exact != nil {
		return p.Exact
	}
	return new(big.Rat).SetFloat64(p.Float)
}

// Compare returns how p relates to a point of the same family.
func (p Point) Compare(q Point) Order {
	switch {
	case p.IsText:
		return OrderOf(bytes.Compare(p.Text, q.Text))
	case p.IsNaN() || q.IsNaN():
		return Unordered
	case p.Exact == nil && q.Exact == nil, math.IsInf(p.Float, 0), math.IsInf(q.Float, 0):
		return OrderOf(cmp.Compare(p.Float, q.Float))
	}
	return OrderOf(p.Rat().Cmp(q.Rat()))
}

var (
	wholeLimits = map[Kind][2]*big.Int{
		Bool:    {big.NewInt(0), big.NewInt(1)},
		Int:     {big.NewInt(math.MinInt64), big.NewInt(math.MaxInt64)},
		Uint:    {big.NewInt(0), new(big.Int).SetUint64(math.MaxUint64)},
		Decimal: {decimal256.GetMaxValue(76).Negate().BigInt(), decimal256.GetMaxValue(76).BigInt()},
	}
	beyondAll = Pow10(400)
)

// Nearest returns a constant of type t such that no value that t's kind can hold lies between
// it and p, and how it relates to p. The point is of t's family.
func Nearest(t arrow.DataType, p Point) (*Vector, Order) {
	v := new(Arena).New(t, 1)
	v.Const = true
	switch {
	case v.Kind() == Bytes:
		v.Data, v.Ends[0] = p.Text, int64(len(p.Text))
	case v.Kind() == Float && p.Exact == nil:
		v.Floats[0] = p.Float
	case v.Kind() == Float:
		v.Floats[0], _ = p.Exact.Float64()
	case !p.IsNaN():
		v.setWhole(nearestWhole(t, p))
	}
	return v, v.Point(0).Compare(p)
}

func nearestWhole(t arrow.DataType, p Point) *big.Int {
	value := p.Rat()
	if value == nil {
		value = new(big.Rat).Mul(beyondAll, big.NewRat(int64(math.Copysign(1, p.Float)), 1))
	}
	if unit := unitOf(t); unit != nil {
		value = new(big.Rat).Quo(value, unit)
	}
	whole, limits := new(big.Int).Quo(value.Num(), value.Denom()), wholeLimits[KindOf(t)]
	if whole.Cmp(limits[0]) < 0 {
		return limits[0]
	} else if whole.Cmp(limits[1]) > 0 {
		return limits[1]
	}
	return whole
}

func (v *Vector) setWhole(value *big.Int) {
	switch v.Kind() {
	case Bool:
		v.Bools[0] = value.Uint64()
	case Int:
		v.Ints[0] = value.Int64()
	case Uint:
		v.Uints[0] = value.Uint64()
	case Decimal:
		v.Decimals[0] = decimal256.FromBigInt(value)
	}
}
