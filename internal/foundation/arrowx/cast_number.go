package arrowx

import (
	"math"
	"math/big"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
)

type number interface {
	int8 | int16 | int32 | int64 | uint8 | uint16 | uint32 | uint64 | float32 | float64
}

func (c *caster) addValues(to arrow.DataType) []byte {
	width, _ := byteWidth(to)
	return c.addBuffer(NewDirtyBuffer(c.mem, c.in.Len()*width))
}

func (c *caster) castNumber(from, to arrow.DataType) error {
	switch from.ID() {
	case arrow.INT8:
		return castFrom(c, arrow.GetValues[int8](c.in, 1), to)
	case arrow.INT16:
		return castFrom(c, arrow.GetValues[int16](c.in, 1), to)
	case arrow.INT32:
		return castFrom(c, arrow.GetValues[int32](c.in, 1), to)
	case arrow.INT64:
		return castFrom(c, arrow.GetValues[int64](c.in, 1), to)
	case arrow.UINT8:
		return castFrom(c, arrow.GetValues[uint8](c.in, 1), to)
	case arrow.UINT16:
		return castFrom(c, arrow.GetValues[uint16](c.in, 1), to)
	case arrow.UINT32:
		return castFrom(c, arrow.GetValues[uint32](c.in, 1), to)
	case arrow.UINT64:
		return castFrom(c, arrow.GetValues[uint64](c.in, 1), to)
	case arrow.FLOAT32:
		return castFrom(c, arrow.GetValues[float32](c.in, 1), to)
	case arrow.FLOAT64:
		return castFrom(c, arrow.GetValues[float64](c.in, 1), to)
	}
	wide := make([]float32, c.in.Len())
	for i, half := range arrow.GetValues[uint16](c.in, 1) {
		wide[i] = FromHalf(half)
	}
	return castFrom(c, wide, to)
}

func castFrom[From number](c *caster, in []From, to arrow.DataType) error {
	out := c.addValues(to)
	switch to.ID() {
	case arrow.INT8:
		return castValues(c, in, arrow.GetData[int8](out))
	case arrow.INT16:
		return castValues(c, in, arrow.GetData[int16](out))
	case arrow.INT32:
		return castValues(c, in, arrow.GetData[int32](out))
	case arrow.INT64:
		return castValues(c, in, arrow.GetData[int64](out))
	case arrow.UINT8:
		return castValues(c, in, out)
	case arrow.UINT16:
		return castValues(c, in, arrow.GetData[uint16](out))
	case arrow.UINT32:
		return castValues(c, in, arrow.GetData[uint32](out))
	case arrow.UINT64:
		return castValues(c, in, arrow.GetData[uint64](out))
	case arrow.FLOAT32:
		return castValues(c, in, arrow.GetData[float32](out))
	case arrow.FLOAT64:
		return castValues(c, in, arrow.GetData[float64](out))
	}
	halves, rounds := arrow.GetData[uint16](out), c.rounds && isFloat(storage(c.in.DataType()))
	for i, value := range in {
		halves[i] = ToHalf(float32(value))
		if wide, half := float64(value), float64(FromHalf(halves[i])); half != wide && !math.IsNaN(wide) && (!rounds || math.IsInf(half, 0)) {
			if err := c.misfit(i); err != nil {
				return err
			}
		}
	}
	return nil
}

func castValues[From, To number](c *caster, in []From, out []To) error {
	if Widens(c.in.DataType(), c.to) {
		convertAll(in, out)
		return nil
	}
	// Converting a float that is out of range saturates on some processors, and would survive the round trip.
	fromLimit, toLimit := integerLimit(storage(c.in.DataType())), integerLimit(storage(c.to))
	mixed, rounds := (fromLimit == 0) != (toLimit == 0), c.rounds && fromLimit == 0 && toLimit == 0
	for i, value := range in {
		converted := To(value)
		out[i] = converted
		exact := From(converted) == value && (converted < 0) == (value < 0)
		if mixed {
			exact = exact && max(float64(value), float64(converted)) < fromLimit+toLimit
		}
		if !exact && !math.IsNaN(float64(converted)) && (!rounds || math.IsInf(float64(converted), 0)) {
			if err := c.misfit(i); err != nil {
				return err
			}
		}
	}
	return nil
}

// integerLimit returns the power of two just past an integer type's range, or zero for a float type.
func integerLimit(t arrow.DataType) float64 {
	if isFloat(t) {
		return 0
	}
	return math.Ldexp(1, magnitudeBits(t))
}

// castDecimal converts among decimal and integer types, all of which are little-endian two's complement.
func (c *caster) castDecimal(from, to arrow.DataType) error {
	fromWidth, _ := byteWidth(from)
	toWidth, _ := byteWidth(to)
	_, fromScale := decimalDigits(from)
	toWhole, toScale := decimalDigits(to)
	power := func(base, exponent int) *big.Int {
		return new(big.Int).Exp(big.NewInt(int64(base)), big.NewInt(int64(exponent)), nil)
	}
	up, down := power(10, int(max(toScale-fromScale, 0))), power(10, int(max(fromScale-toScale, 0)))
	fromWrap, toWrap := power(2, 8*fromWidth), power(2, 8*toWidth)
	lowest, limit := new(big.Int), power(10, int(toWhole+toScale))
	if isDecimal(to) {
		lowest.Sub(big.NewInt(1), limit)
	} else if limit = power(2, magnitudeBits(to)); arrow.IsSignedInteger(to.ID()) {
		lowest.Neg(limit)
	}

	in, out := BufferBytes(c.in, 1)[c.in.Offset()*fromWidth:], c.addValues(to)
	bigEndian := make([]byte, fromWidth)
	var value, scaled, rest big.Int
	for i := range c.in.Len() {
		copy(bigEndian, in[i*fromWidth:])
		slices.Reverse(bigEndian)
		if value.SetBytes(bigEndian); bigEndian[0] >= 0x80 && !arrow.IsUnsignedInteger(from.ID()) {
			value.Sub(&value, fromWrap)
		}
		value.QuoRem(scaled.Mul(&value, up), down, &rest)
		if rest.Sign() != 0 || value.Cmp(lowest) < 0 || value.Cmp(limit) >= 0 {
			if err := c.misfit(i); err != nil {
				return err
			}
			value.SetInt64(0)
		}
		if value.Sign() < 0 {
			value.Add(&value, toWrap)
		}
		slices.Reverse(value.FillBytes(out[i*toWidth : (i+1)*toWidth]))
	}
	return nil
}

func (c *caster) castTime(from, to arrow.DataType) error {
	out := c.addValues(to)
	fromWidth, _ := byteWidth(from)
	switch toWidth, _ := byteWidth(to); {
	case fromWidth == 4 && toWidth == 4:
		return castTicks(c, arrow.GetValues[int32](c.in, 1), arrow.GetData[int32](out))
	case fromWidth == 4:
		return castTicks(c, arrow.GetValues[int32](c.in, 1), arrow.GetData[int64](out))
	case toWidth == 4:
		return castTicks(c, arrow.GetValues[int64](c.in, 1), arrow.GetData[int32](out))
	}
	return castTicks(c, arrow.GetValues[int64](c.in, 1), arrow.GetData[int64](out))
}

func castTicks[From, To offset](c *caster, in []From, out []To) error {
	_, fromTick := tickOf(storage(c.in.DataType()))
	_, toTick := tickOf(storage(c.to))
	up, down := max(fromTick/toTick, 1), max(toTick/fromTick, 1)
	lowest, highest := math.MinInt64/up, math.MaxInt64/up
	wholeDays := storage(c.to).ID() == arrow.DATE64
	for i, value := range in {
		ticks := int64(value)
		exact := lowest <= ticks && ticks <= highest
		if down > 1 {
			exact, ticks = ticks%down == 0, ticks/down
		}
		ticks *= up
		out[i] = To(ticks)
		if !exact || int64(out[i]) != ticks || wholeDays && ticks%(nanosPerDay/1e6) != 0 {
			if err := c.misfit(i); err != nil {
				return err
			}
		}
	}
	return nil
}
