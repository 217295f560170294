package filewrite

import (
	"encoding/binary"
	"iter"
	"math/bits"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/bitutil"

	"github.com/lanceflow/lanceflow/lanceio/internal/filewrite/page"
)

// The types here read the parts of an Arrow array by slot, counting from the array's own offset.

func bufferBytes(data arrow.ArrayData, i int) []byte {
	if buffers := data.Buffers(); i < len(buffers) && buffers[i] != nil {
		return buffers[i].Bytes()
	}
	return nil
}

// bitmap is a validity bitmap or the values of a boolean array. Without bits, all are set.
type bitmap struct {
	bits   []byte
	offset int
}

func validityOf(data arrow.ArrayData) bitmap {
	if data.NullN() == 0 {
		return bitmap{}
	}
	return bitmap{bufferBytes(data, 0), data.Offset()}
}

func (b bitmap) isSet(i int) bool { return len(b.bits) == 0 || bitutil.BitIsSet(b.bits, b.offset+i) }

func (b bitmap) allSet(lo, hi int) bool { return b.find(lo, hi, false) == hi }

// find returns the first slot in [lo, hi) whose bit is as wanted, or hi.
func (b bitmap) find(lo, hi int, set bool) int {
	if len(b.bits) == 0 {
		if set {
			return lo
		}
		return hi
	}
	for lo < hi {
		at := b.offset + lo
		word, width := uint64(b.bits[at/8]), 8
		if rest := b.bits[at/8:]; len(rest) >= 8 {
			word, width = binary.LittleEndian.Uint64(rest), 64
		}
		if !set {
			word = ^word
		}
		width -= at % 8
		if skipped := bits.TrailingZeros64(word >> (at % 8)); skipped < width {
			return min(lo+skipped, hi)
		}
		lo += width
	}
	return hi
}

// run returns the end of the slots from lo on that have the same bit, and that bit.
func (b bitmap) run(lo, hi int) (end int, set bool) {
	set = b.isSet(lo)
	return b.find(lo+1, hi, !set), set
}

// unset yields the slots in [lo, hi) whose bit is 0.
func (b bitmap) unset(lo, hi int) iter.Seq[int] {
	return func(yield func(int) bool) {
		for i := b.find(lo, hi, false); i < hi && yield(i); {
			i = b.find(i+1, hi, false)
		}
	}
}

// unpack sets each byte of dst to a bit, starting at lo.
func (b bitmap) unpack(dst []byte, lo int) {
	for i := range dst {
		at := uint(b.offset + lo + i)
		dst[i] = b.bits[at/8] >> (at % 8) & 1
	}
}

// offsets are the bounds of lists or strings, in one of two widths.
type offsets struct {
	narrow []int32
	wide   []int64
}

func offsetsOf(data arrow.ArrayData) offsets {
	if data.Len() == 0 {
		return offsets{narrow: []int32{0}}
	}
	if data.DataType().Layout().Buffers[1].ByteWidth == 8 {
		return offsets{wide: page.View[int64](bufferBytes(data, 1))[data.Offset():]}
	}
	return offsets{narrow: page.View[int32](bufferBytes(data, 1))[data.Offset():]}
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
