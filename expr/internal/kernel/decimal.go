package kernel

import (
	"fmt"
	"math"
	"math/big"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/decimal256"

	"github.com/lanceflow/lanceflow/expr/internal/vector"
	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
)

// Rounding is a way to drop digits.
type Rounding uint8

// The ways to round.
const (
	TowardZero Rounding = iota
	HalfAwayFromZero
	Floor
	Ceiling
)

var one = big.NewInt(1)

// divide returns a / b for a positive b.
func (r Rounding) divide(a, b *big.Int) *big.Int {
	quotient, rest := new(big.Int).QuoRem(a, b, new(big.Int))
	sign := rest.Sign()
	if r == Floor && sign < 0 || r == Ceiling && sign > 0 || r == HalfAwayFromZero && rest.Lsh(rest, 1).CmpAbs(b) >= 0 {
		quotient.Add(quotient, big.NewInt(int64(sign)))
	}
	return quotient
}

// factor returns ten to a power, or one if that is negative.
func factor(exponent int32) *big.Int {
	if exponent <= 0 {
		return one
	}
	return vector.Pow10(exponent).Num()
}

// decimalSetter returns a function that sets a row of out, if the value fits its precision.
func decimalSetter(out *vector.Vector) func(row int, unscaled *big.Int) bool {
	limit := factor(out.Type.(arrow.DecimalType).GetPrecision())
	return func(row int, unscaled *big.Int) bool {
		fits := unscaled.CmpAbs(limit) < 0
		if fits {
			out.Decimals[row] = decimal256.FromBigInt(unscaled)
		}
		return fits
	}
}

// decimalArithmetic returns the first row that matters and fails, or -1. Division truncates.
func decimalArithmetic(c *Call, op Operator, out, a, b *vector.Vector) int {
	scale, scaleA, scaleB := vector.Scale(out.Type), vector.Scale(a.Type), vector.Scale(b.Type)
	factorA, factorB := factor(scale-scaleA), factor(scale-scaleB)
	switch op {
	case '*':
		factorA, factorB = one, one
	case '/':
		factorA, factorB = factor(scale-scaleA+scaleB), factor(scaleA-scaleB-scale)
	}
	apply := map[Operator]func(z, x, y *big.Int) *big.Int{
		'+': (*big.Int).Add, '-': (*big.Int).Sub, '*': (*big.Int).Mul, '/': (*big.Int).Quo, '%': (*big.Int).Rem,
	}[op]
	set := decimalSetter(out)
	var x, y, z big.Int
	for i := range c.Len {
		if !c.Rows.Has(i) {
			continue
		}
		x.Mul(a.Decimals[i&a.Mask()].BigInt(), factorA)
		y.Mul(b.Decimals[i&b.Mask()].BigInt(), factorB)
		if y.Sign() == 0 && (op == '/' || op == '%') || !set(i, apply(&z, &x, &y)) {
			return i
		}
	}
	return -1
}

// Round returns the kernel that keeps so many digits after the point of floats or decimals.
func Round(rounding Rounding, digits int32) Func {
	round := [...]func(float64) float64{math.Trunc, math.Round, math.Floor, math.Ceil}[rounding]
	shift := math.Pow10(int(digits))
	roundFloats := MapFloats(func(value float64) float64 {
		if math.Abs(value*shift) >= 1<<52 {
			return value // it has no such digits
		}
		return round(value*shift) / shift
	})
	return func(c *Call, args []*vector.Vector) (*vector.Vector, error) {
		v := args[0]
		if v.Kind() == vector.Float {
			return roundFloats(c, args)
		}
		out, step := c.result(), factor(vector.Scale(v.Type)-digits)
		set := decimalSetter(out)
		return out, c.each(func(i int) error {
			if steps := rounding.divide(v.Decimals[i&v.Mask()].BigInt(), step); !set(i, steps.Mul(steps, step)) {
				return fmt.Errorf("overflow: %s, rounded, is out of range for %s", show(v, i), arrowx.FormatType(c.Type))
			}
			return nil
		})
	}
}
