package bitpack

import (
	"encoding/binary"
	"slices"
)

// AppendBlock packs up to [BlockValues] little-endian values of size bytes, each below 1<<width.
// Missing values count as zeros.
func AppendBlock(dst, values []byte, size, width int) []byte {
	if len(values) < BlockValues*size {
		var whole [BlockValues * 8]byte
		copy(whole[:], values)
		values = whole[:]
	}
	dst = slices.Grow(dst, PackedBytes(width))[:len(dst)+PackedBytes(width)]
	packed := dst[len(dst)-PackedBytes(width):]
	clear(packed)
	if width == 0 {
		return dst
	}
	// Shifting 64 bits moves several lanes at once, given a mask for what crosses into the next lane.
	laneBits := 8 * size
	full := lowBits(laneBits)
	everyLane := ^uint64(0) / full
	for row := range laneBits {
		from := (*[rowBytes]byte)(values[rowStart(row)*size:])
		word, shift := row*width/laneBits, row*width%laneBits
		mergeLeft((*[rowBytes]byte)(packed[word*rowBytes:]), from, uint(shift), full<<shift&full*everyLane)
		if stored := laneBits - shift; stored < width {
			spillRight((*[rowBytes]byte)(packed[(word+1)*rowBytes:]), from, uint(stored), full>>stored*everyLane)
		}
	}
	return dst
}

func mergeLeft(to, from *[rowBytes]byte, shift uint, mask uint64) {
	for i := 0; i <= rowBytes-8; i += 8 {
		moved := binary.LittleEndian.Uint64(from[i:]) << (shift & 63) & mask
		binary.LittleEndian.PutUint64(to[i:], binary.LittleEndian.Uint64(to[i:])|moved)
	}
}

func spillRight(to, from *[rowBytes]byte, shift uint, mask uint64) {
	for i := 0; i <= rowBytes-8; i += 8 {
		binary.LittleEndian.PutUint64(to[i:], binary.LittleEndian.Uint64(from[i:])>>(shift&63)&mask)
	}
}
