package kernel

import (
	"errors"
	"fmt"
	"math"
	"math/bits"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/lanceflow/lanceflow/expr/internal/vector"
	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
)

// Operator is one of + - * / %.
type Operator byte

var errDivisionByZero = errors.New("division by zero")

// Arithmetic returns the kernel of an operator. Both arguments have the result's kind.
// Unlike Arrow's checked kernels, it does not fail on rows that do not matter.
func Arithmetic(op Operator) Func {
	return func(c *Call, args []*vector.Vector) (*vector.Vector, error) {
		a, b, out := args[0], args[1], c.result()
		failed := -1
		switch out.Kind() {
		case vector.Float:
			floatArithmetic(op, out.Floats, a, b)
			roundToType(out)
		case vector.Int:
			failed = wholeArithmetic(c, signedOperators[op], out.Ints, a.Ints, b.Ints, a.Mask(), b.Mask())
		case vector.Uint:
			failed = wholeArithmetic(c, unsignedOperators[op], out.Uints, a.Uints, b.Uints, a.Mask(), b.Mask())
		case vector.Decimal:
			failed = decimalArithmetic(c, op, out, a, b)
		}
		switch {
		case failed < 0:
			return out, nil
		case (op == '/' || op == '%') && b.Point(failed).Rat().Sign() == 0:
			return nil, errDivisionByZero
		}
		t := c.Type
		if arrow.IsInteger(t.ID()) && out.Kind() == vector.Int {
			t = arrow.PrimitiveTypes.Int64
		}
		return nil, fmt.Errorf("overflow: %s %c %s is out of range for %s", show(a, failed), op, show(b, failed), arrowx.FormatType(t))
	}
}

var signedOperators = map[Operator]func(a, b int64) (int64, bool){
	'+': func(a, b int64) (int64, bool) { sum := a + b; return sum, (a^sum)&(b^sum) >= 0 },
	'-': func(a, b int64) (int64, bool) { rest := a - b; return rest, (a^b)&(a^rest) >= 0 },
	'*': multiply,
	'/': func(a, b int64) (int64, bool) {
		if b == 0 || b == -1 && a == math.MinInt64 {
			return 0, false
		}
		return a / b, true
	},
	'%': remainder[int64],
}

var unsignedOperators = map[Operator]func(a, b uint64) (uint64, bool){
	'+': func(a, b uint64) (uint64, bool) { return a + b, a+b >= a },
	'-': func(a, b uint64) (uint64, bool) { return a - b, a >= b },
	'*': func(a, b uint64) (uint64, bool) { high, low := bits.Mul64(a, b); return low, high == 0 },
	'/': func(a, b uint64) (uint64, bool) { return a / max(b, 1), b != 0 },
	'%': remainder[uint64],
}

func multiply(a, b int64) (int64, bool) {
	high, low := bits.Mul64(uint64(a), uint64(b))
	signedHigh := int64(high) - a>>63&b - b>>63&a
	return int64(low), signedHigh == int64(low)>>63
}

func remainder[T int64 | uint64](a, b T) (T, bool) {
	if b == 0 {
		return 0, false
	}
	return a % b, true
}

// wholeArithmetic returns the first row that matters and fails, or -1.
func wholeArithmetic[T int64 | uint64](c *Call, apply func(a, b T) (T, bool), out, a, b []T, ma, mb int) int {
	for i := range out {
		var ok bool
		if out[i], ok = apply(a[i&ma], b[i&mb]); !ok && c.Rows.Has(i) {
			return i
		}
	}
	return -1
}

func floatArithmetic(op Operator, out []float64, left, right *vector.Vector) {
	a, b, ma, mb := left.Floats, right.Floats, left.Mask(), right.Mask()
	switch op {
	case '+':
		for i := range out {
			out[i] = a[i&ma] + b[i&mb]
		}
	case '-':
		for i := range out {
			out[i] = a[i&ma] - b[i&mb]
		}
	case '*':
		for i := range out {
			out[i] = a[i&ma] * b[i&mb]
		}
	case '/':
		for i := range out {
			out[i] = a[i&ma] / b[i&mb]
		}
	default:
		for i := range out {
			out[i] = math.Mod(a[i&ma], b[i&mb])
		}
	}
}

// roundToType gives float32 results float32's precision. For the basic operations
// that equals computing in float32.
func roundToType(v *vector.Vector) {
	if v.Type.ID() == arrow.FLOAT32 {
		for i, value := range v.Floats {
			v.Floats[i] = float64(float32(value))
		}
	}
}

// MapFloats returns the kernel that applies f to each float.
func MapFloats(f func(float64) float64) Func {
	return func(c *Call, args []*vector.Vector) (*vector.Vector, error) {
		out, values, mask := c.result(), args[0].Floats, args[0].Mask()
		for i := range out.Floats {
			out.Floats[i] = f(values[i&mask])
		}
		roundToType(out)
		return out, nil
	}
}

// Power raises floats to powers.
func Power(c *Call, args []*vector.Vector) (*vector.Vector, error) {
	out, a, b := c.result(), args[0], args[1]
	for i := range out.Floats {
		out.Floats[i] = math.Pow(a.Floats[i&a.Mask()], b.Floats[i&b.Mask()])
	}
	return out, nil
}

// IsNaN tests floats.
func IsNaN(c *Call, args []*vector.Vector) (*vector.Vector, error) {
	values, mask := args[0].Floats, args[0].Mask()
	return c.where(func(i int) bool { return math.IsNaN(values[i&mask]) }), nil
}
