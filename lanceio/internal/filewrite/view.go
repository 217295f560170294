package filewrite

import (
	"github.com/apache/arrow-go/v18/arrow"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/lanceio/internal/filewrite/page"
)

// offsets are the bounds of lists or strings, in one of two widths. Slots count from the array's own offset.
type offsets struct {
	narrow []int32
	wide   []int64
}

func offsetsOf(data arrow.ArrayData) offsets {
	if data.Len() == 0 {
		return offsets{narrow: []int32{0}}
	}
	if data.DataType().Layout().Buffers[1].ByteWidth == 8 {
		return offsets{wide: page.View[int64](arrowx.BufferBytes(data, 1))[data.Offset():]}
	}
	return offsets{narrow: page.View[int32](arrowx.BufferBytes(data, 1))[data.Offset():]}
}

func (o *offsets) at(i int) int {
	if o.wide != nil {
		return int(o.wide[i])
	}
	return int(o.narrow[i])
}

// copyEnds fills dst with the ends of the slots from lo on, plus shift.
func (o *offsets) copyEnds(dst []int, lo, shift int) {
	if o.wide != nil {
		copyShifted(dst, o.wide[lo+1:], shift)
	} else {
		copyShifted(dst, o.narrow[lo+1:], shift)
	}
}

func copyShifted[T int32 | int64](dst []int, src []T, shift int) {
	for i, offset := range src[:len(dst)] {
		dst[i] = int(offset) + shift
	}
}
