// Package fsst compresses short strings by replacing common runs of up to 8 bytes with one-byte codes.
//
// A stored symbol table is an 8-byte header, each symbol in 8 bytes, then each symbol's length in one.
// The header holds the number of symbols in byte 0, whether compression is on in byte 3, and a
// magic number in bytes 4 to 7. The code 255 means that the next byte stands for itself.
package fsst

import (
	"encoding/binary"
	"errors"
)

const (
	tableMagic = 0x46535354
	escapeCode = 255
	maxSymbol  = 8
	// decodeSpan is the number of codes expanded at once. Their output is counted in 16 bits.
	decodeSpan = 4096
	groupCodes = 8
)

// Errors for input that no encoder writes.
var (
	ErrTable = errors.New("invalid FSST symbol table")
	ErrCodes = errors.New("invalid FSST codes")
)

// Decoder expands the codes of one symbol table. It is not safe for concurrent use.
type Decoder struct {
	// Both tables are indexed by a code or, after an escape, by 256 plus a byte.
	symbols [512]uint64
	lengths [512]uint8
	// entries holds the table index of each code in a span, and starts where each group's output begins.
	entries [decodeSpan]uint16
	starts  [decodeSpan / groupCodes]uint16
	count   int
	// verbatim means that the encoder gave up, and that the codes are the text.
	verbatim bool
}

// NewDecoder reads a stored symbol table.
func NewDecoder(table []byte) (*Decoder, error) {
	if len(table) < 8 || binary.LittleEndian.Uint32(table[4:]) != tableMagic {
		return nil, ErrTable
	}
	d := &Decoder{count: int(table[0]), verbatim: table[3]&1 == 0}
	if d.verbatim {
		return d, nil
	}
	if len(table) < 8+d.count*(maxSymbol+1) {
		return nil, ErrTable
	}
	for code, length := range table[8+d.count*maxSymbol:][:d.count] {
		if length == 0 || length > maxSymbol {
			return nil, ErrTable
		}
		d.symbols[code], d.lengths[code] = binary.LittleEndian.Uint64(table[8+code*maxSymbol:]), length
	}
	for b := range 256 {
		d.symbols[256+b], d.lengths[256+b] = uint64(b), 1
	}
	return d, nil
}

// Room returns how long a buffer Decode needs for these codes.
func (d *Decoder) Room(codes []byte) int {
	if d.verbatim {
		return len(codes)
	}
	if len(codes) <= 16*decodeSpan {
		return len(codes) * maxSymbol
	}
	room := decodeSpan * maxSymbol
	for _, code := range codes {
		room += int(d.lengths[code]) + 1
	}
	return room
}

// Decode expands codes into dst, which must have Room for them, and returns the length of the text.
// It may overwrite the rest of dst. Ends lists, in order, where strings end in codes; each is replaced
// by base plus where that string ends in dst.
func (d *Decoder) Decode(dst, codes []byte, ends []int64, base int64) (int, error) {
	if d.verbatim {
		for i := range ends {
			ends[i] += base
		}
		return copy(dst, codes), nil
	}
	written, escaped := 0, 0
	for at := 0; at < len(codes); at += decodeSpan {
		span := codes[at:min(at+decodeSpan, len(codes))]
		out := dst[written:][:len(span)*maxSymbol]
		checked := d.expandFast(out, span, escaped)
		if d.count < escapeCode && !d.knowsAll(span, checked) {
			return 0, ErrCodes
		}
		end := d.expandPortable(out, span, checked)
		for ; len(ends) > 0 && ends[0] < int64(at+len(span)); ends = ends[1:] {
			ends[0] = base + int64(written+d.startOf(uint(ends[0]-int64(at))))
		}
		written, escaped = written+end.written, end.escaped
	}
	for i := range ends {
		ends[i] = base + int64(written)
	}
	if escaped != 0 {
		return 0, ErrCodes
	}
	return written, nil
}

// knowsAll reports whether the table has every code from the cursor on.
func (d *Decoder) knowsAll(codes []byte, from cursor) bool {
	for i := from.code + from.escaped/256; i < len(codes); i++ {
		if int(codes[i]) >= d.count {
			if codes[i] != escapeCode {
				return false
			}
			i++
		}
	}
	return true
}

// cursor is the state between two codes of a span.
type cursor struct {
	code, written int
	// escaped is 256 after an escape code, and otherwise 0.
	escaped int
}

// expandPortable decodes a span from the cursor on, and fills d.entries and d.starts.
// Treating all strings as one run avoids a mispredicted branch for each.
//
//go:noinline
func (d *Decoder) expandPortable(dst, codes []byte, c cursor) cursor {
	at, escaped := c.written, c.escaped
	for i := uint(c.code); i < uint(len(codes)); i++ {
		if i%groupCodes == 0 {
			d.starts[i/groupCodes] = uint16(at)
		}
		entry := (int(codes[i]) + escaped) & 511
		d.entries[i%decodeSpan] = uint16(entry)
		binary.LittleEndian.PutUint64(dst[at:at+maxSymbol], d.symbols[entry])
		at += int(d.lengths[entry])
		escaped = (entry + 1) &^ entry & 256
	}
	return cursor{len(codes), at, escaped}
}

// startOf returns where a code of the last span begins in the span's output.
func (d *Decoder) startOf(code uint) int {
	e := (*[groupCodes]uint16)(d.entries[code&^(groupCodes-1):])
	// Running sums, which stay below 256, pick the answer without a branch.
	lengths := uint64(d.lengths[e[0]&511])<<8 | uint64(d.lengths[e[1]&511])<<16 | uint64(d.lengths[e[2]&511])<<24 |
		uint64(d.lengths[e[3]&511])<<32 | uint64(d.lengths[e[4]&511])<<40 | uint64(d.lengths[e[5]&511])<<48 |
		uint64(d.lengths[e[6]&511])<<56
	return int(d.starts[code/groupCodes]) + int(uint8(lengths*0x0101010101010101>>(code%groupCodes*8)))
}
