package encoding

import (
	"encoding/binary"
	"errors"
	"math/bits"
	"slices"
)

var errLevel = errors.New("a page holds a level that the schema does not allow")

// Levels reads repetition levels, definition levels or run-length encoded booleans, a byte for each.
type Levels struct {
	runs    hybrid
	highest uint8
}

// NewLevels reads levels from 0 to highest.
func NewLevels(data []byte, highest uint8) Levels {
	return Levels{hybrid{data: data, width: bits.Len8(highest)}, highest}
}

// CutPrefixed splits off a section that starts with its length.
func CutPrefixed(data []byte) (section, rest []byte, err error) {
	if len(data) < 4 || int(binary.LittleEndian.Uint32(data)) > len(data)-4 {
		return nil, nil, errShort
	}
	end := 4 + int(binary.LittleEndian.Uint32(data))
	return data[4:end], data[end:], nil
}

// Read fills dst.
func (d *Levels) Read(dst []uint8) error {
	h := &d.runs
	for len(dst) > 0 {
		n, err := h.advance(len(dst))
		if err != nil {
			return err
		}
		run := dst[:n]
		dst = dst[n:]
		switch {
		case h.packed == nil:
			if h.value > uint32(d.highest) {
				return errLevel
			}
			fill(run, uint8(h.value))
		case h.width == 1:
			unpackBits(run, h.packed, h.bit)
		default:
			if unpack(run, h.packed, h.bit, h.width); slices.Max(run) > d.highest {
				return errLevel
			}
		}
		h.bit += n * h.width
	}
	return nil
}

// commonRuns lets a long run be written at the speed of a copy. A vector is little else.
var commonRuns = func() (runs [8][1024]uint8) {
	for level := range runs {
		for i := range runs[level] {
			runs[level][i] = uint8(level)
		}
	}
	return runs
}()

func fill(dst []uint8, level uint8) {
	if int(level) >= len(commonRuns) {
		for i := range dst {
			dst[i] = level
		}
		return
	}
	for len(dst) > 0 {
		dst = dst[copy(dst, commonRuns[level][:]):]
	}
}

// unpackBits is unpack for a width of one.
func unpackBits(dst []uint8, src []byte, bit int) {
	head := min(-bit&7, len(dst))
	unpack(dst[:head], src, bit, 1)
	dst, bit = dst[head:], bit+head
	for ; len(dst) >= 8; dst, bit = dst[8:], bit+8 {
		// Byte i keeps only bit i of its copy, and the addition carries that bit to the top.
		const ones = 0x0101010101010101
		binary.LittleEndian.PutUint64(dst, (uint64(src[bit>>3])*ones&0x8040201008040201+0x7f*ones)>>7&ones)
	}
	unpack(dst, src, bit, 1)
}
