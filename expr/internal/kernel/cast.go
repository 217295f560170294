package kernel

import (
	"bytes"
	"fmt"
	"math"
	"math/big"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/lanceflow/lanceflow/expr/internal/syntax"
	"github.com/lanceflow/lanceflow/expr/internal/vector"
	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/literal"
)

// A conversion returns the vector that it will fill, and a function that converts
// one row, reporting whether it could.
type conversion func(c *Call, v *vector.Vector) (out *vector.Vector, convert func(row int) bool)

// Cast returns the kernel of CAST between two value types, or nil if there is none.
// If lenient, a value that cannot be converted becomes null.
func Cast(from, to arrow.DataType, lenient bool) Func {
	convert := conversionFor(from, to)
	if convert == nil {
		return nil
	}
	return func(c *Call, args []*vector.Vector) (*vector.Vector, error) {
		out, convertRow := convert(c, args[0])
		converted := vector.None(c.Len)
		for i := range c.Len {
			switch {
			case !c.Rows.Has(i):
			case convertRow(i):
				converted.Set(i)
			case !lenient && vector.IsText(to):
				return nil, notUTF8(args[0], i, to)
			case !lenient:
				return nil, fmt.Errorf("cannot cast %s to %s", show(args[0], i), arrowx.FormatType(to))
			}
		}
		if lenient {
			out.Valid = converted
		}
		return out, nil
	}
}

// notUTF8 explains the one way in which a cast to text fails.
func notUTF8(v *vector.Vector, row int, to arrow.DataType) error {
	value, line := v.Bytes(row), 1
	for len(value) > 0 {
		r, width := utf8.DecodeRune(value)
		if r == utf8.RuneError && width == 1 {
			break
		} else if r == '\n' {
			line++
		}
		value = value[width:]
	}
	return fmt.Errorf("cannot cast %s to %s: byte %#x in line %d is not UTF-8 (save the text as UTF-8, or use TRY_CAST for null)",
		show(v, row), arrowx.FormatType(to), value[:1], line)
}

func conversionFor(from, to arrow.DataType) conversion {
	source, target := vector.FamilyOf(from), vector.FamilyOf(to)
	isNumber := func(f vector.Family) bool { return f == vector.Numbers || f == vector.Truths }
	switch {
	case source == vector.Incomparable || target == vector.Incomparable:
		return nil
	case source == vector.Strings && target == vector.Strings:
		return reinterpretBytes
	case vector.IsText(to):
		return format
	case vector.IsText(from):
		return parse
	case isNumber(source) && isNumber(target),
		arrow.IsInteger(from.ID()) && vector.Tick(to) != 0, vector.Tick(from) != 0 && arrow.IsInteger(to.ID()):
		return convertNumbers
	case source == target, from.ID() == arrow.TIMESTAMP && target == vector.Times:
		return convertTimes
	}
	return nil
}

// KeepsOrder reports whether a cast never turns a greater value into a lesser one.
func KeepsOrder(from, to arrow.DataType) bool {
	family := vector.FamilyOf(from)
	if timestamp, ok := from.(*arrow.TimestampType); ok && to.ID() != arrow.TIMESTAMP && !isUTC(timestamp) {
		return false // clocks have been put back across midnight
	}
	return family == vector.FamilyOf(to) && family != vector.Incomparable
}

func reinterpretBytes(c *Call, v *vector.Vector) (*vector.Vector, func(int) bool) {
	check := vector.IsText(c.Type) && !vector.IsText(v.Type)
	return v.As(c.Type), func(i int) bool { return !check || utf8.Valid(v.Bytes(i)) }
}

func format(c *Call, v *vector.Vector) (*vector.Vector, func(int) bool) {
	write := formatter(v)
	return c.Build(c.Type, c.Len, 16*c.Len, func(dst []byte, i int) []byte {
		if !c.Rows.Has(i) {
			return dst
		}
		return write(dst, i)
	}), func(int) bool { return true }
}

func formatter(v *vector.Vector) func(dst []byte, row int) []byte {
	mask := v.Mask()
	switch kind := v.Kind(); {
	case vector.Tick(v.Type) != 0:
		return timeFormatter(v)
	case kind == vector.Bool:
		return func(dst []byte, i int) []byte { return strconv.AppendBool(dst, v.Bools.Has(i)) }
	case kind == vector.Int:
		return func(dst []byte, i int) []byte { return strconv.AppendInt(dst, v.Ints[i&mask], 10) }
	case kind == vector.Uint:
		return func(dst []byte, i int) []byte { return strconv.AppendUint(dst, v.Uints[i&mask], 10) }
	case kind == vector.Float:
		return func(dst []byte, i int) []byte { return appendFloat(dst, v.Floats[i&mask], floatBits(v.Type)) }
	case kind == vector.Decimal:
		digits := int(max(vector.Scale(v.Type), 0))
		return func(dst []byte, i int) []byte { return append(dst, v.Point(i).Exact.FloatString(digits)...) }
	}
	return func(dst []byte, i int) []byte { return strconv.AppendQuote(dst, syntax.Excerpt(string(v.Bytes(i)))) }
}

// show spells a value for a message.
func show(v *vector.Vector, row int) string { return string(formatter(v)(nil, row)) }

func floatBits(t arrow.DataType) int { return t.(arrow.FixedWidthDataType).BitWidth() }

// appendFloat writes the shortest digits that read back as value, as in 1.0, 0.25 and 1e20.
func appendFloat(dst []byte, value float64, width int) []byte {
	switch size := math.Abs(value); {
	case math.IsNaN(value):
		return append(dst, "NaN"...)
	case math.IsInf(value, 1):
		return append(dst, "inf"...)
	case math.IsInf(value, -1):
		return append(dst, "-inf"...)
	case size >= 1e16 || size < 1e-5 && size != 0:
		digits, exponent, _ := strings.Cut(strconv.FormatFloat(value, 'e', -1, width), "e")
		power, _ := strconv.Atoi(exponent)
		return fmt.Appendf(dst, "%se%d", digits, power)
	case value == math.Trunc(value):
		return append(strconv.AppendFloat(dst, value, 'f', -1, width), ".0"...)
	}
	return strconv.AppendFloat(dst, value, 'f', -1, width)
}

func parse(c *Call, v *vector.Vector) (*vector.Vector, func(int) bool) {
	out := c.result()
	set := parser(out)
	return out, func(i int) bool { return set(i, string(bytes.TrimSpace(v.Bytes(i)))) }
}

func parser(out *vector.Vector) func(row int, text string) bool {
	switch kind := out.Kind(); {
	case vector.Tick(out.Type) != 0:
		return timeParser(out)
	case kind == vector.Bool:
		return func(i int, text string) bool {
			value, ok := literal.Truth(text)
			if value {
				out.Bools.Set(i)
			}
			return ok
		}
	case kind == vector.Int:
		set := intSetter(out)
		return func(i int, text string) bool {
			value, ok := literal.Signed[int64](text)
			return ok && literal.Classify(text) == literal.Integer && set(i, value)
		}
	case kind == vector.Uint:
		return func(i int, text string) (ok bool) {
			out.Uints[i], ok = literal.Unsigned[uint64](text)
			return ok && literal.Classify(text) == literal.Integer
		}
	case kind == vector.Float:
		return func(i int, text string) (ok bool) {
			out.Floats[i], ok = literal.Nearest(text, floatBits(out.Type))
			return ok
		}
	}
	set := exactSetter(out)
	return func(i int, text string) bool {
		if syntax.NewNumber(text).Kind == syntax.Invalid { // too long to be worth the arithmetic
			return false
		}
		value, ok := literal.Exact(text)
		return ok && set(i, value)
	}
}

func intSetter(out *vector.Vector) func(row int, value int64) bool {
	least, greatest := vector.Limits(out.Type)
	return func(i int, value int64) bool {
		out.Ints[i] = value
		return value >= least && value <= greatest
	}
}

// exactSetter returns a function that sets a row of a numeric vector, if the value fits.
// An integer drops the fraction, and a decimal rounds it.
func exactSetter(out *vector.Vector) func(row int, value *big.Rat) bool {
	switch out.Kind() {
	case vector.Int:
		set := intSetter(out)
		return func(i int, value *big.Rat) bool {
			whole := TowardZero.divide(value.Num(), value.Denom())
			return whole.IsInt64() && set(i, whole.Int64())
		}
	case vector.Uint:
		return func(i int, value *big.Rat) bool {
			whole := TowardZero.divide(value.Num(), value.Denom())
			out.Uints[i] = whole.Uint64()
			return whole.IsUint64()
		}
	case vector.Float:
		return func(i int, value *big.Rat) bool {
			if out.Floats[i], _ = value.Float64(); out.Type.ID() == arrow.FLOAT32 {
				narrow, _ := value.Float32()
				out.Floats[i] = float64(narrow)
			}
			return !math.IsInf(out.Floats[i], 0)
		}
	}
	set, shift := decimalSetter(out), vector.Pow10(vector.Scale(out.Type))
	return func(i int, value *big.Rat) bool {
		scaled := new(big.Rat).Mul(value, shift)
		return set(i, HalfAwayFromZero.divide(scaled.Num(), scaled.Denom()))
	}
}

// convertNumbers also converts between integers and the counts behind dates and times.
func convertNumbers(c *Call, v *vector.Vector) (*vector.Vector, func(int) bool) {
	if vector.Tick(v.Type) != 0 {
		v = v.As(arrow.PrimitiveTypes.Int64)
	}
	out, mask := c.result(), v.Mask()
	switch from, to := v.Kind(), out.Kind(); {
	case to == vector.Bool:
		isZero := comparer(v, c.New(v.Type, 1).Repeat(c.Len))
		return c.where(func(i int) bool { return isZero(i) != vector.Equal }), func(int) bool { return true }
	case from == vector.Bool && to == vector.Int:
		return out, func(i int) bool { out.Ints[i] = bit(v.Bools.Has(i)); return true }
	case from == vector.Int && to == vector.Int:
		set := intSetter(out)
		return out, func(i int) bool { return set(i, v.Ints[i&mask]) }
	case from == vector.Int && to == vector.Uint:
		return out, func(i int) bool { out.Uints[i] = uint64(v.Ints[i&mask]); return v.Ints[i&mask] >= 0 }
	case from == vector.Uint && to == vector.Int:
		set := intSetter(out)
		return out, func(i int) bool { return v.Uints[i&mask] <= math.MaxInt64 && set(i, int64(v.Uints[i&mask])) }
	case from == vector.Float && to == vector.Int:
		set := intSetter(out)
		return out, func(i int) bool {
			value := v.Floats[i&mask]
			return value >= math.MinInt64 && value < math.MaxInt64 && set(i, int64(value))
		}
	case from == vector.Int && to == vector.Float:
		return out, floatConverter(out, v.Ints, mask)
	case from == vector.Uint && to == vector.Float:
		return out, floatConverter(out, v.Uints, mask)
	case from == vector.Float && to == vector.Float:
		return out, floatConverter(out, v.Floats, mask)
	case from == vector.Float && to == vector.Decimal:
		// Round the digits that the float prints as, so that 1.005 becomes 1.01.
		set := parser(out)
		return out, func(i int) bool { return set(i, strconv.FormatFloat(v.Floats[i&mask], 'e', -1, floatBits(v.Type))) }
	}
	set := exactSetter(out)
	return out, func(i int) bool {
		value := v.Point(i).Rat()
		return value != nil && set(i, value)
	}
}

func floatConverter[T int64 | uint64 | float64](out *vector.Vector, values []T, mask int) func(int) bool {
	if out.Type.ID() == arrow.FLOAT64 {
		return func(i int) bool { out.Floats[i] = float64(values[i&mask]); return true }
	}
	return func(i int) bool {
		out.Floats[i] = float64(float32(values[i&mask]))
		return !math.IsInf(out.Floats[i], 0) || math.IsInf(float64(values[i&mask]), 0)
	}
}
