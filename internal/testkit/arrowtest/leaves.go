package arrowtest

import (
	"math"
	"math/rand/v2"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/float16"
)

var words = strings.Fields("lance table fragment page column vector version manifest commit naïve 数据 Ωμέγα 🙂 a of the")

// appendInt appends v in little-endian order, extending its sign to the width.
func appendInt(to []byte, v int64, width int) []byte {
	for range width {
		to = append(to, byte(v))
		v >>= 8
	}
	return to
}

// leaves returns the bytes of n values of a type that has no children.
func leaves(rng *rand.Rand, t arrow.DataType, n int, shape Shape) [][]byte {
	pool := make([][]byte, shape.Distinct)
	for i := range pool {
		pool[i] = leaf(rng, t, shape)
	}
	values := make([][]byte, n)
	for i := range values {
		switch {
		case shape.Run > 1 && i%shape.Run != 0:
			values[i] = values[i-1]
		case len(pool) > 0:
			values[i] = pick(rng, pool...)
		default:
			values[i] = leaf(rng, t, shape)
		}
	}
	return values
}

func leaf(rng *rand.Rand, t arrow.DataType, shape Shape) []byte {
	switch t.ID() {
	case arrow.BOOL:
		return []byte{byte(rng.IntN(2))}
	case arrow.STRING, arrow.LARGE_STRING:
		var text []byte
		for i := range shape.length(rng) {
			if i > 0 {
				text = append(text, ' ')
			}
			text = append(text, pick(rng, words...)...)
		}
		return text
	case arrow.BINARY, arrow.LARGE_BINARY:
		return noise(rng, 4*shape.length(rng))
	}
	width := t.(arrow.FixedWidthDataType).Bytes()
	if bits, ok := number(rng, t, shape); ok {
		return appendInt(nil, bits, width)
	}
	return noise(rng, width)
}

func noise(rng *rand.Rand, n int) []byte {
	data := make([]byte, 0, n+8)
	for len(data) < n {
		data = appendInt(data, int64(rng.Uint64()), 8)
	}
	return data[:n]
}

// number returns the bit pattern of a valid value, if the type is numeric or temporal.
func number(rng *rand.Rand, t arrow.DataType, shape Shape) (int64, bool) {
	within := func(limit int64) int64 { return rng.Int64N(2*limit-1) - limit + 1 }
	perDay := func(unit arrow.TimeUnit) int64 { return 86_400e9 / int64(unit.Multiplier()) }
	switch t := t.(type) {
	case *arrow.Float16Type:
		return int64(float16.New(float32(float(rng, shape))).Uint16()), true
	case *arrow.Float32Type:
		return int64(math.Float32bits(float32(float(rng, shape)))), true
	case *arrow.Float64Type:
		return int64(math.Float64bits(float(rng, shape))), true
	case arrow.DecimalType:
		return within(int64(math.Pow10(int(min(t.GetPrecision(), 18))))), true
	case *arrow.Date32Type:
		return within(30_000), true
	case *arrow.Date64Type:
		return within(30_000) * perDay(arrow.Millisecond), true
	case *arrow.Time32Type:
		return rng.Int64N(perDay(t.Unit)), true
	case *arrow.Time64Type:
		return rng.Int64N(perDay(t.Unit)), true
	case arrow.TemporalWithUnit:
		return within(30_000 * perDay(t.TimeUnit())), true
	}
	if !arrow.IsInteger(t.ID()) {
		return 0, false
	}
	bits := t.(arrow.FixedWidthDataType).BitWidth()
	switch {
	case shape.Bits > 0:
		return int64(rng.Uint64() >> (64 - min(shape.Bits, bits-1))), true
	case rng.IntN(16) == 0:
		lowest := int64(1) << (bits - 1)
		return pick(rng, 0, -1, lowest, lowest-1), true
	}
	return int64(rng.Uint64()), true
}

func float(rng *rand.Rand, shape Shape) float64 {
	if !shape.Finite && rng.IntN(16) == 0 {
		return pick(rng, math.NaN(), math.Inf(1), math.Inf(-1), math.Copysign(0, -1), 0)
	}
	return rng.NormFloat64() * 100
}
