package encoding

import (
	"encoding/binary"
	"errors"
	"math/bits"
	"slices"

	"github.com/lanceflow/lanceflow/internal/foundation/bitmap"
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
			bitmap.Unpack(run, h.packed, h.bit)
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
