package page

import (
	"math/bits"

	"github.com/lanceflow/lanceflow/lanceio/internal/bitpack"
)

const maxRun = 255

// word is the bit pattern of a number, be it an integer, a float or a time.
type word interface {
	uint8 | uint16 | uint32 | uint64
}

// fixedCodec picks the smallest encoding for values of one width.
func (e *Encoder) fixedCodec(hints *Hints, v *Values, l levels) codec {
	plain := e.plainCodec(hints, v)
	if !v.isScalar() || hints.plain() {
		return plain
	}
	_, general := hints.general()
	canSplit := general && hints.split != "off" && (v.Width == 4 || v.Width == 8)
	if canSplit && hints.split == "on" {
		return splitCodec(v, plain)
	}
	var c codec
	var ok bool
	switch v.Width {
	case 1:
		c, ok = numberCodec[uint8](hints, v, l)
	case 2:
		c, ok = numberCodec[uint16](hints, v, l)
	case 4:
		c, ok = numberCodec[uint32](hints, v, l)
	case 8:
		c, ok = numberCodec[uint64](hints, v, l)
	}
	switch {
	case ok:
		return c
	case canSplit:
		return splitCodec(v, plain)
	}
	return plain
}

// numberCodec returns run lengths or bit-packing if either saves a sixteenth of the size.
func numberCodec[T word](hints *Hints, v *Values, l levels) (_ codec, ok bool) {
	numbers := View[T](v.Data)
	runs, packedSize := 1+v.Len/maxRun, 0
	for lo := 0; lo < v.Len; lo += bitpack.BlockValues {
		width, changes := survey(numbers[lo:min(lo+bitpack.BlockValues, v.Len)])
		runs += changes
		packedSize += bitpack.PackedBytes(width) + chunkAlignment
	}
	limit := len(v.Data) - len(v.Data)/16
	// A chunk that is cut short to fit its levels still takes a whole block.
	canPack := packedSize < limit && l.count()/v.Len <= 4
	if canPack {
		limit = packedSize
	}
	useRuns := runs*(v.Width+1) < limit
	if hints.rleThreshold != nil {
		useRuns = float64(runs) < *hints.rleThreshold*float64(v.Len)
	}
	if useRuns {
		return runCodec(numbers, v.Width), true
	}
	return packedCodec(numbers, v.Width), canPack
}

// survey returns the bits needed by the largest number, and how often a number differs from the one before.
func survey[T word](numbers []T) (width, changes int) {
	all, previous := numbers[0], numbers[0]
	for _, n := range numbers {
		all |= n
		if n != previous {
			changes++
		}
		previous = n
	}
	return bits.Len64(uint64(all)), changes
}

// packedCodec stores a block's bit width, in a number of the values' size, and then the block.
func packedCodec[T word](numbers []T, size int) codec {
	appendChunk := func(dst []byte, lo, hi int) []byte {
		var all T
		for _, n := range numbers[lo:hi] {
			all |= n
		}
		width := bits.Len64(uint64(all))
		return bitpack.AppendBlock(AppendUint(dst, width, size), Bytes(numbers[lo:hi]), size, width)
	}
	return codec{inlineBitpacking(8 * size), len(numbers), always(bitpack.BlockValues), []func([]byte, int, int) []byte{appendChunk}}
}

// runCodec stores the value of each run in one buffer, and its length as a byte in another.
func runCodec[T word](numbers []T, size int) codec {
	var lengths []byte
	appendValues := func(dst []byte, lo, hi int) []byte {
		lengths = lengths[:0]
		for rest := numbers[lo:hi]; len(rest) > 0; {
			n, limit := 1, min(len(rest), maxRun)
			for n < limit && rest[n] == rest[0] {
				n++
			}
			dst, lengths, rest = AppendUint(dst, int(rest[0]), size), append(lengths, byte(n)), rest[n:]
		}
		return dst
	}
	appendLengths := func(dst []byte, _, _ int) []byte { return append(dst, lengths...) }
	return codec{runLengths(8 * size), len(numbers), always(maxChunkValues / 2), []func([]byte, int, int) []byte{appendValues, appendLengths}}
}

// splitCodec stores the first byte of every value in a chunk, then the second, and so on.
func splitCodec(v *Values, plain codec) codec {
	appendChunk := func(dst []byte, lo, hi int) []byte {
		values, n := v.span(lo, hi), hi-lo
		dst, streams := extend(dst, len(values))
		for b := range v.Width {
			for i := range n {
				streams[b*n+i] = values[i*v.Width+b]
			}
		}
		return dst
	}
	return codec{byteStreamSplit(8 * v.Width), v.Len, plain.count, []func([]byte, int, int) []byte{appendChunk}}
}
