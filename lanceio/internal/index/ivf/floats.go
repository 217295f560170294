package ivf

import (
	"math"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/lanceio/internal/index/indexfile"
)

// widen appends floats of a width in bytes as float32, in which all arithmetic is done.
func widen(to []float32, stored []byte, width int) []float32 {
	switch width {
	case 2:
		for _, bits := range arrow.GetData[uint16](stored) {
			to = append(to, arrowx.FromHalf(bits))
		}
	case 8:
		for _, value := range arrow.GetData[float64](stored) {
			to = append(to, float32(value))
		}
	default:
		to = append(to, arrow.GetData[float32](stored)...)
	}
	return to
}

// narrow is the reverse of [widen].
func narrow(to []byte, values []float32, width int) []byte {
	first := len(to)
	to = slices.Grow(to, width*len(values))[:first+width*len(values)]
	switch width {
	case 2:
		for i, halves := 0, arrow.GetData[uint16](to[first:]); i < len(values); i++ {
			halves[i] = arrowx.ToHalf(max(min(values[i], 65504), -65504))
		}
	case 8:
		for i, doubles := 0, arrow.GetData[float64](to[first:]); i < len(values); i++ {
			doubles[i] = float64(values[i])
		}
	default:
		copy(to[first:], arrow.GetBytes(values))
	}
	return to
}

// eachUsable hands on the vectors that are whole and finite: as stored, and as they are compared, until it returns.
// For cosine, that is at length one, which a vector of zeros cannot have.
func (l Layout) eachUsable(column arrow.Array, use func(row int, stored []byte, vector []float32)) {
	lists := column.(*array.FixedSizeList)
	items, size := lists.ListValues(), l.Dims*l.Width
	stored, hasNullItems, vector := indexfile.Bytes(items.Data()), items.NullN() > 0, make([]float32, 0, l.Dims)
	for row := range lists.Len() {
		first := (lists.Offset() + row) * l.Dims
		isWhole := lists.IsValid(row)
		for i := first; hasNullItems && isWhole && i < first+l.Dims; i++ {
			isWhole = items.IsValid(i)
		}
		if !isWhole {
			continue
		}
		vector = widen(vector[:0], stored[first*l.Width:][:size], l.Width)
		if isFinite(vector) && (l.Metric != Cosine || normalize(vector)) {
			use(row, stored[first*l.Width:][:size], vector)
		}
	}
}

func isFinite(vector []float32) bool {
	var carries uint32 // only an exponent of all ones carries into the sign
	for _, value := range vector {
		carries |= math.Float32bits(value)&0x7f800000 + 0x00800000
	}
	return carries>>31 == 0
}

func normalize(vector []float32) bool {
	var squares float64
	for _, value := range vector {
		squares += float64(value) * float64(value)
	}
	scale := 1 / math.Sqrt(squares)
	for i, value := range vector {
		vector[i] = float32(float64(value) * scale)
	}
	return squares > 0
}
