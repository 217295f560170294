package literal

import (
	"math"
	"math/big"
	"strconv"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/float16"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
)

// Number is the shape of a number's text.
type Number int

// The shapes.
const (
	NotNumber Number = iota
	Integer          // only digits, after any sign
	Fraction         // with a point or an exponent
	NonFinite        // NaN or an infinity
)

// Classify tells what kind of number text spells, if any.
func Classify(text string) Number {
	rest := cutSign(text)
	digits := func() int {
		n := 0
		for n < len(rest) && rest[n]-'0' <= 9 {
			n++
		}
		rest = rest[n:]
		return n
	}
	count := digits()
	switch {
	case count > 0 && rest == "":
		return Integer
	case count == 0 && (strings.EqualFold(rest, "nan") || strings.EqualFold(rest, "inf") || strings.EqualFold(rest, "infinity")):
		return NonFinite
	case strings.HasPrefix(rest, "."):
		rest = rest[1:]
		count += digits()
	}
	if rest != "" && rest[0]|0x20 == 'e' {
		if rest = cutSign(rest[1:]); digits() == 0 {
			return NotNumber
		}
	}
	if count == 0 || rest != "" {
		return NotNumber
	}
	return Fraction
}

func cutSign(text string) string {
	if text != "" && (text[0] == '-' || text[0] == '+') {
		return text[1:]
	}
	return text
}

// IsCode reports digits with a leading zero or plus sign, as in a postcode or a telephone number.
func IsCode(text string) bool {
	digits := cutSign(text)
	return len(digits) > 1 && digits[0] == '0' && digits[1]-'0' <= 9 || strings.HasPrefix(text, "+") && Classify(text) == Integer
}

// wholePart drops the ".0" that pandas gives the integers of a column with nulls.
func wholePart(text string) string {
	if point := strings.IndexByte(text, '.'); point >= 0 && strings.Trim(text[point+1:], "0") == "" {
		return text[:point]
	}
	return text
}

// Signed parses a whole number, which may end in ".0".
func Signed[T ~int8 | ~int16 | ~int32 | ~int64](text string) (T, bool) {
	n, err := strconv.ParseInt(wholePart(text), 10, 64)
	return T(n), err == nil && int64(T(n)) == n
}

// Unsigned is like [Signed].
func Unsigned[T ~uint8 | ~uint16 | ~uint32 | ~uint64](text string) (T, bool) {
	n, err := strconv.ParseUint(strings.TrimPrefix(wholePart(text), "+"), 10, 64)
	return T(n), err == nil && uint64(T(n)) == n
}

// Exact parses a finite number without rounding it.
func Exact(text string) (*big.Rat, bool) {
	// This keeps an exponent of millions from being multiplied out.
	if _, _, ok := splitExponent(text); !ok {
		return nil, false
	}
	return new(big.Rat).SetString(text)
}

// splitExponent returns the unsigned digits of a finite number, with any point, and its power of ten.
func splitExponent(text string) (mantissa string, exponent int, ok bool) {
	shape := Classify(text)
	mantissa, exponentText, hasExponent := strings.Cut(strings.ToLower(cutSign(text)), "e")
	power, err := strconv.ParseInt(exponentText, 10, 16)
	return mantissa, int(power), (shape == Integer || shape == Fraction) && (!hasExponent || err == nil)
}

// Nearest parses a number, and rounds it to a float of 32 or 64 bits.
func Nearest(text string, bits int) (float64, bool) {
	shape := Classify(text)
	if shape == NonFinite && strings.EqualFold(cutSign(text), "nan") {
		return math.NaN(), true
	}
	value, err := strconv.ParseFloat(text, bits)
	return value, shape != NotNumber && err == nil
}

// Float is [Nearest], but refuses an integer that would lose digits.
func Float(text string, bits int) (float64, bool) {
	const alwaysExact = 1 << 24
	value, ok := Nearest(text, bits)
	if ok && math.Abs(value) >= alwaysExact && Classify(text) == Integer {
		// JavaScript writes a large float as its shortest digits, padded with zeros.
		digits := strings.TrimLeft(cutSign(text), "0")
		return value, digits == strconv.FormatFloat(math.Abs(value), 'f', 0, bits) || digits == strconv.FormatFloat(math.Abs(value), 'f', -1, bits)
	}
	return value, ok
}

func float[T float32 | float64](bits int) func(string) (T, bool) {
	return func(text string) (T, bool) {
		value, ok := Float(text, bits)
		return T(value), ok
	}
}

func half(text string) (float16.Num, bool) {
	const largest = 65504
	value, ok := Float(text, 32)
	rounded := arrowx.ToHalf(float32(value))
	switch Classify(text) {
	case Integer:
		ok = ok && float64(arrowx.FromHalf(rounded)) == value
	case Fraction:
		ok = ok && math.Abs(value) <= largest
	}
	return float16.FromBits(rounded), ok
}

// unscaled returns text × 10^scale if that is an integer within the precision.
func unscaled(text string, decimal arrow.DecimalType) (*big.Int, bool) {
	mantissa, exponent, ok := splitExponent(text)
	if !ok {
		return nil, false
	}
	whole, fraction, _ := strings.Cut(mantissa, ".")
	padded := strings.TrimLeft(whole+fraction, "0")
	digits := strings.TrimRight(padded, "0")
	if digits == "" {
		return new(big.Int), true
	}
	zeros := exponent + int(decimal.GetScale()) - len(fraction) + len(padded) - len(digits)
	if zeros < 0 || len(digits)+zeros > int(decimal.GetPrecision()) {
		return nil, false
	}
	if text[0] == '-' {
		digits = "-" + digits
	}
	return new(big.Int).SetString(digits+strings.Repeat("0", zeros), 10)
}

func decimalOf[T any](decimal arrow.DecimalType, convert func(*big.Int) T) func(string) (T, bool) {
	return func(text string) (value T, ok bool) {
		n, ok := unscaled(text, decimal)
		if ok {
			value = convert(n)
		}
		return value, ok
	}
}
