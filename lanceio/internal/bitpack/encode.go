package bitpack

import (
	"encoding/binary"
	"slices"
)

// BlockValues is the number of values that are packed together.
const BlockValues = 1024

// A block is read as rows of 1024 bits, one value of each lane side by side.
const packedRowBytes = BlockValues / 8

// PackedSize is the size in bytes of a block whose values have this many bits.
func PackedSize(width int) int { return packedRowBytes * width }

// AppendBlock packs up to [BlockValues] little-endian values of size bytes, each below 1<<width.
// Missing values count as zeros.
func AppendBlock(dst, values []byte, size, width int) []byte {
	if len(values) < BlockValues*size {
		var whole [BlockValues * 8]byte
		copy(whole[:], values)
		values = whole[:]
	}
	dst = slices.Grow(dst, PackedSize(width))[:len(dst)+PackedSize(width)]
	packed := dst[len(dst)-PackedSize(width):]
	clear(packed)
	if width == 0 {
		return dst
	}
	// Shifting 64 bits moves several lanes at once, given a mask for what crosses into the next lane.
	laneBits := 8 * size
	full := ^uint64(0) >> (64 - laneBits)
	everyLane := ^uint64(0) / full
	for row := range laneBits {
		first := [...]int{0, 4, 2, 6, 1, 5, 3, 7}[row/8]*16 + row%8*128
		from := (*[packedRowBytes]byte)(values[first*size:])
		word, shift := row*width/laneBits, row*width%laneBits
		mergeLeft((*[packedRowBytes]byte)(packed[word*packedRowBytes:]), from, uint(shift), full<<shift&full*everyLane)
		if stored := laneBits - shift; stored < width {
			spillRight((*[packedRowBytes]byte)(packed[(word+1)*packedRowBytes:]), from, uint(stored), full>>stored*everyLane)
		}
	}
	return dst
}

func mergeLeft(to, from *[packedRowBytes]byte, shift uint, mask uint64) {
	for i := 0; i <= packedRowBytes-8; i += 8 {
		moved := binary.LittleEndian.Uint64(from[i:]) << (shift & 63) & mask
		binary.LittleEndian.PutUint64(to[i:], binary.LittleEndian.Uint64(to[i:])|moved)
	}
}

func spillRight(to, from *[packedRowBytes]byte, shift uint, mask uint64) {
	for i := 0; i <= packedRowBytes-8; i += 8 {
		binary.LittleEndian.PutUint64(to[i:], binary.LittleEndian.Uint64(from[i:])>>(shift&63)&mask)
	}
}
