package codec

import (
	"encoding/binary"
	"math"

	"github.com/lanceflow/lanceflow/internal/foundation/bitmap"
	"github.com/lanceflow/lanceflow/lanceio/internal/bitpack"
	"github.com/lanceflow/lanceflow/lanceio/internal/filepb"
	"github.com/lanceflow/lanceflow/lanceio/internal/fileread/builder"
	"github.com/lanceflow/lanceflow/lanceio/internal/fileread/fault"
)

// Word reads a little-endian integer of 1, 2, 4 or 8 bytes.
func Word(data []byte, bytes int) uint64 {
	switch bytes {
	case 1:
		return uint64(data[0])
	case 2:
		return uint64(binary.LittleEndian.Uint16(data))
	case 4:
		return uint64(binary.LittleEndian.Uint32(data))
	}
	return binary.LittleEndian.Uint64(data)
}

func flat(encoding *filepb.CompressiveEncoding, like *builder.Vector) (Decoder, error) {
	bits, err := flatBits(encoding)
	if err != nil {
		return nil, err
	}
	if bits == 1 && like.Kind == builder.Bool {
		return func(dst *builder.Vector, buffers [][]byte, n int) error {
			if len(buffers[0]) < (n+7)/8 {
				return errShort
			}
			bitmap.Unpack(dst.Extend(n), buffers[0], 0)
			return nil
		}, nil
	}
	return func(dst *builder.Vector, buffers [][]byte, n int) error {
		if len(buffers[0]) < n*int(bits/8) {
			return errShort
		}
		copy(dst.Extend(n), buffers[0])
		return nil
	}, checkBits(bits, like)
}

// checkWords checks that a vector holds integers, or values that can be taken for them, of this width.
func checkWords(bits uint64, like *builder.Vector) error {
	if !isWord(bits) || like.Kind != builder.Fixed {
		return fault.Unsupported("bitpacking of %d-bit values in a column of %s", bits, like.Type)
	}
	return checkBits(bits, like)
}

// unpack appends the first n values of the block at the start of src, and returns the rest of src.
func unpack(dst *builder.Vector, src []byte, width uint64, n int) ([]byte, error) {
	if width > uint64(8*dst.Width) {
		return nil, fault.Damaged("%d-bit values are packed in %d bits", 8*dst.Width, width)
	}
	size := bitpack.PackedBytes(int(width))
	if len(src) < size {
		return nil, errShort
	}
	bitpack.Unpack(dst.Reserve(bitpack.BlockValues*dst.Width), src, 8*dst.Width, int(width))
	dst.Extend(n)
	return src[size:], nil
}

// inlineBitpacking reads blocks that each follow a word with their width.
func inlineBitpacking(e *filepb.InlineBitpacking, like *builder.Vector) (Decoder, error) {
	if e.GetValues() != nil {
		return nil, errBufferCompression
	}
	return func(dst *builder.Vector, buffers [][]byte, n int) (err error) {
		for src := buffers[0]; n > 0 && err == nil; n -= bitpack.BlockValues {
			if len(src) < dst.Width {
				return errShort
			}
			src, err = unpack(dst, src[dst.Width:], Word(src, dst.Width), min(n, bitpack.BlockValues))
		}
		return err
	}, checkWords(e.GetUncompressedBitsPerValue(), like)
}

// outOfLineBitpacking reads blocks of one width. The last is left unpacked if that takes no more room.
func outOfLineBitpacking(e *filepb.OutOfLineBitpacking, like *builder.Vector) (Decoder, error) {
	width, err := flatBits(e.GetValues())
	if err != nil {
		return nil, err
	}
	return func(dst *builder.Vector, buffers [][]byte, n int) (err error) {
		for src := buffers[0]; n > 0 && err == nil; n -= bitpack.BlockValues {
			if n < bitpack.BlockValues && len(src) == n*dst.Width {
				copy(dst.Extend(n), src)
				break
			}
			src, err = unpack(dst, src, width, min(n, bitpack.BlockValues))
		}
		return err
	}, checkWords(e.GetUncompressedBitsPerValue(), like)
}

func byteStreamSplit(e *filepb.ByteStreamSplit, like *builder.Vector) (Decoder, error) {
	bits, err := flatBits(e.GetValues())
	if err != nil {
		return nil, err
	}
	width := int(bits / 8)
	return func(dst *builder.Vector, buffers [][]byte, n int) error {
		src := buffers[0]
		if len(src) != n*width {
			return errShort
		}
		out, stream := dst.Extend(n), 0
		for ; stream+4 <= width; stream += 4 {
			a, b, c, d := src[stream*n:][:n], src[(stream+1)*n:][:n], src[(stream+2)*n:][:n], src[(stream+3)*n:][:n]
			for i := range a {
				binary.LittleEndian.PutUint32(out[i*width+stream:], uint32(a[i])|uint32(b[i])<<8|uint32(c[i])<<16|uint32(d[i])<<24)
			}
		}
		for ; stream < width; stream++ {
			for i, b := range src[stream*n:][:n] {
				out[i*width+stream] = b
			}
		}
		return nil
	}, checkBits(bits, like)
}

// runLengths reads a buffer of values and one of counts. A block joins them after the 64-bit size of the first.
func (c *compiler) runLengths(e *filepb.Rle, like *builder.Vector) (Decoder, error) {
	bits, err := flatBits(e.GetValues())
	if err != nil {
		return nil, err
	}
	countBits, err := flatBits(e.GetRunLengths())
	if err != nil {
		return nil, err
	}
	if !isWord(countBits) {
		return nil, fault.Unsupported("a run length of %d bits", countBits)
	}
	block := c.block
	if !block {
		c.buffers++
	}
	return func(dst *builder.Vector, buffers [][]byte, n int) error {
		if !block {
			return appendRuns(dst, buffers[0], buffers[1], int(countBits/8), n)
		}
		values, counts, err := CutValue(buffers[0], 8)
		if err != nil {
			return err
		}
		return appendRuns(dst, values, counts, int(countBits/8), n)
	}, checkBits(bits, like)
}

func sumRuns(counts []byte, countBytes int) (sum int) {
	for ; len(counts) >= countBytes; counts = counts[countBytes:] {
		sum += int(min(Word(counts, countBytes), math.MaxUint32))
	}
	return sum
}

// Capacity returns about how many values a block of runs or of bitpacked values holds: no fewer than
// it does, and not many more. It returns 0 for any other encoding. The encoding must have passed [ForBlock].
func Capacity(encoding *filepb.CompressiveEncoding, block []byte) int {
	if e := encoding.GetRle(); e != nil {
		_, counts, _ := CutValue(block, 8)
		return sumRuns(counts, int(e.GetRunLengths().GetFlat().GetBitsPerValue()/8))
	}
	if width := encoding.GetOutOfLineBitpacking().GetValues().GetFlat().GetBitsPerValue(); width > 0 && width <= 64 {
		return (len(block)/bitpack.PackedBytes(int(width)) + 1) * bitpack.BlockValues
	}
	return 0
}

// appendRuns stops after n values, since official writers let a chunk's last run go on past them.
func appendRuns(dst *builder.Vector, values, counts []byte, countBytes, n int) error {
	width, runs := dst.PlainWidth(), len(counts)/countBytes
	if len(values) != runs*width {
		return fault.Damaged("%d run lengths go with %d bytes of values", runs, len(values))
	}
	if sumRuns(counts, countBytes) < n {
		return errShort
	}
	out := dst.Extend(n)
	for run := 0; len(out) > 0; run++ {
		size := int(min(uint64(len(out)/width), Word(counts[run*countBytes:], countBytes))) * width
		fillRun(out, size, values[run*width:][:width])
		out = out[size:]
	}
	return nil
}

// fillRun repeats value over the first size bytes of out, and may overwrite what follows them.
func fillRun(out []byte, size int, value []byte) {
	if size > 128 || size+8 > len(out) || !isWord(uint64(8*len(value))) {
		builder.Fill(out[:size], value)
		return
	}
	word := Word(value, len(value))
	for bits := 8 * len(value); bits < 64; bits *= 2 {
		word |= word << bits
	}
	for at := 0; at < size; at += 8 {
		binary.LittleEndian.PutUint64(out[at:], word)
	}
}
