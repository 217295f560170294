// Package encoding decodes the levels and values of Parquet pages. Every decoder streams into
// the caller's memory, so that a page's claims about its own size cost nothing until they prove true.
package encoding

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
)

var errShort = errors.New("a page holds fewer values than it declares")

// hybrid reads the mixture of repeated and bit-packed runs that holds levels and dictionary indices.
type hybrid struct {
	data   []byte // what follows the current run
	width  int
	left   int    // values left in the current run
	value  uint32 // of a repeated run
	packed []byte // a bit-packed run and all after it; nil in a repeated run
	bit    int    // position in packed
}

// advance returns how many of the next values, at most limit, lie in one run, and counts them as read.
func (h *hybrid) advance(limit int) (int, error) {
	for h.left == 0 {
		header, n := binary.Uvarint(h.data)
		if n <= 0 || header > math.MaxUint32 {
			return 0, errShort
		}
		h.data = h.data[n:]
		count := int(header >> 1)
		switch {
		case header&1 == 0:
			size := (h.width + 7) / 8
			if size > len(h.data) {
				return 0, errShort
			}
			h.left, h.packed, h.value = count, nil, 0
			for i, b := range h.data[:size] {
				h.value |= uint32(b) << (8 * i)
			}
			h.data = h.data[size:]
		case h.width == 0:
			h.left, h.packed, h.value = count*8, nil, 0
		default:
			// Some writers leave out the padding of the last run.
			size := min(count*h.width, len(h.data))
			h.left, h.packed, h.bit = size*8/h.width, h.data, 0
			h.data = h.data[size:]
		}
	}
	n := min(limit, h.left)
	h.left -= n
	return n, nil
}

// unpack fills dst with values of width bits, at most 57, from a bit position in src.
func unpack[T uint8 | uint32 | uint64](dst []T, src []byte, bit, width int) {
	mask := uint64(1)<<width - 1
	i := 0
	if width <= 19 { // This covers dictionaries of the usual size.
		w := uint(width) & 31
		for ; i+3 <= len(dst) && bit>>3+8 <= len(src); i, bit = i+3, bit+3*width {
			word, three := binary.LittleEndian.Uint64(src[bit>>3:bit>>3+8])>>(bit&7), dst[i:i+3:i+3]
			three[0], three[1], three[2] = T(word&mask), T(word>>w&mask), T(word>>w>>w&mask)
		}
	}
	for ; i < len(dst) && bit>>3+8 <= len(src); i, bit = i+1, bit+width {
		dst[i] = T(binary.LittleEndian.Uint64(src[bit>>3:]) >> (bit & 7) & mask)
	}
	for ; i < len(dst); i, bit = i+1, bit+width {
		var tail [8]byte
		copy(tail[:], src[bit>>3:])
		dst[i] = T(binary.LittleEndian.Uint64(tail[:]) >> (bit & 7) & mask)
	}
}

// indexReader reads positions in a dictionary.
type indexReader struct {
	runs  hybrid
	batch [512]uint32
}

// reset starts on the values of a page.
func (d *indexReader) reset(data []byte) error {
	d.runs = hybrid{}
	if len(data) == 0 { // a page of nulls
		return nil
	}
	if data[0] > 32 {
		return fmt.Errorf("dictionary indices are %d bits wide", data[0])
	}
	d.runs = hybrid{data: data[1:], width: int(data[0])}
	return nil
}

// next returns at least one index and at most limit.
func (d *indexReader) next(limit int) ([]uint32, error) {
	h := &d.runs
	n, err := h.advance(min(limit, len(d.batch)))
	indices := d.batch[:n]
	if h.packed == nil {
		for i := range indices {
			indices[i] = h.value
		}
	} else {
		unpack(indices, h.packed, h.bit, h.width)
		h.bit += n * h.width
	}
	return indices, err
}

func errIndex(index uint32, size int) error {
	return fmt.Errorf("a page refers to entry %d of a dictionary of %d", index, size)
}

// gather fills dst with the dictionary's entries at the next indices.
func gather[T any](d *indexReader, dst, dictionary []T) error {
	for len(dst) > 0 {
		indices, err := d.next(len(dst))
		if err != nil {
			return err
		}
		out := dst[:len(indices)]
		for i, index := range indices {
			if int(index) >= len(dictionary) {
				return errIndex(index, len(dictionary))
			}
			out[i] = dictionary[index]
		}
		dst = dst[len(indices):]
	}
	return nil
}
