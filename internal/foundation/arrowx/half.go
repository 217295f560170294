package arrowx

import "math"

// FromHalf decodes the bits of a float16. Unlike arrow-go's conversion, it is right for values below 2^-14.
func FromHalf(bits uint16) float32 {
	sign, magnitude := uint32(bits&0x8000)<<16, uint32(bits&0x7fff)<<13
	if bits&0x7c00 == 0x7c00 {
		return math.Float32frombits(sign | 0x7f800000 | magnitude)
	}
	// The factor makes up the difference between the two exponent biases.
	return math.Float32frombits(sign|magnitude) * 0x1p112
}

// ToHalf returns the bits of the nearest float16, rounding ties to even.
func ToHalf(value float32) uint16 {
	sign, magnitude := uint16(math.Float32bits(value)>>16)&0x8000, math.Abs(float64(value))
	switch {
	case math.IsNaN(magnitude):
		return sign | 0x7e00
	case magnitude >= 65520:
		return sign | 0x7c00
	}
	_, exponent := math.Frexp(max(magnitude, 0x1p-14))
	// The significand's leading bit, and any carry from rounding, add to the exponent.
	return sign | uint16((exponent+13)<<10+int(math.RoundToEven(math.Ldexp(magnitude, 11-exponent))))
}
