// Package bitmap has what Arrow's bitutil lacks: a search for runs, and conversion to and from a byte for each bit.
package bitmap

import (
	"encoding/binary"
	"iter"
	"math/bits"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/bitutil"
)

// View is a validity bitmap or the values of a boolean array, with slots counted from Offset. Without bits, all are set.
type View struct {
	Bits   []byte
	Offset int
}

// Validity returns an array's validity. Its bits are nil if there are known to be no nulls.
func Validity(data arrow.ArrayData) View {
	if buffers := data.Buffers(); data.NullN() != 0 && len(buffers) > 0 && buffers[0] != nil && buffers[0].Len() > 0 {
		return View{buffers[0].Bytes(), data.Offset()}
	}
	return View{}
}

// IsSet reports a slot's bit.
func (v View) IsSet(i int) bool { return len(v.Bits) == 0 || bitutil.BitIsSet(v.Bits, v.Offset+i) }

// AllSet reports whether no bit in [lo, hi) is 0.
func (v View) AllSet(lo, hi int) bool { return v.find(lo, hi, false) == hi }

// find returns the first slot in [lo, hi) whose bit is as wanted, or hi.
func (v View) find(lo, hi int, set bool) int {
	if len(v.Bits) == 0 {
		if set {
			return lo
		}
		return hi
	}
	for lo < hi {
		at := v.Offset + lo
		word, width := uint64(v.Bits[at/8]), 8
		if rest := v.Bits[at/8:]; len(rest) >= 8 {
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

// Run returns the end of the slots from lo on that have the same bit, and that bit.
func (v View) Run(lo, hi int) (end int, set bool) {
	set = v.IsSet(lo)
	return v.find(lo+1, hi, !set), set
}

// Unset yields the slots in [lo, hi) whose bit is 0.
func (v View) Unset(lo, hi int) iter.Seq[int] {
	return func(yield func(int) bool) {
		for i := v.find(lo, hi, false); i < hi && yield(i); {
			i = v.find(i+1, hi, false)
		}
	}
}

const ones = 0x0101010101010101

// Unpack sets each byte of dst to a bit of src, starting at the bit first.
func Unpack(dst, src []byte, first int) {
	for bit := uint(first); len(dst) > 0; {
		if bit%8 == 0 && len(dst) >= 8 {
			// Byte i keeps only bit i of its copy, and the addition carries that bit to the top.
			binary.LittleEndian.PutUint64(dst, (uint64(src[bit/8])*ones&0x8040201008040201+0x7f*ones)>>7&ones)
			dst, bit = dst[8:], bit+8
		} else {
			dst[0] = src[bit/8] >> (bit % 8) & 1
			dst, bit = dst[1:], bit+1
		}
	}
}

// Pack writes all of dst, with a bit set for each level that reaches a threshold from 1 to 128. Levels are below 128.
func Pack(dst, levels []byte, threshold uint8) {
	for i := range dst {
		var eight [8]byte
		if len(levels) >= 8 {
			eight, levels = [8]byte(levels), levels[8:]
		} else {
			levels = levels[copy(eight[:], levels):]
		}
		// The addition carries into the top bit of each byte that passes, and the product gathers those bits.
		passed := (binary.LittleEndian.Uint64(eight[:]) + uint64(128-threshold)*ones) >> 7 & ones
		dst[i] = byte(passed * 0x0102040810204080 >> 56)
	}
}

// Append packs bytes that are 0 or 1 onto the end of dst.
func Append(dst, flags []byte) []byte {
	start, size := len(dst), (len(flags)+7)/8
	dst = slices.Grow(dst, size)[:start+size]
	Pack(dst[start:], flags, 1)
	return dst
}
