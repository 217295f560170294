package fsst

import (
	"encoding/binary"
	"sort"
)

const (
	longSlots = 1 << 10
	// longHash spreads the low three bytes of a word over the top bits of 32.
	longHash = 0x3779B100

	// laneCount stretches of strings are encoded in turns, because each step waits for the one before it.
	laneCount = 5
	// groupBytes of input are split among the lanes at a time, so that their output stays in the cache.
	groupBytes = 256 << 10
)

// symbol is one to eight bytes, the first of them lowest.
type symbol struct {
	bytes  uint64
	length int
}

func (s symbol) mask() uint64 { return ^uint64(0) >> (64 - 8*s.length) }

// Symbols is a trained table, in which a symbol's position is its code.
type Symbols struct{ list []symbol }

// Marshal returns the table as Lance stores it: a header with the count, a flag that says that the
// values are encoded, and "FSST"; eight bytes for each symbol; a byte for each length; then padding.
func (s *Symbols) Marshal() []byte {
	const size = 8 + 256*8 + 256
	table := binary.LittleEndian.AppendUint64(make([]byte, 0, size), tableMagic<<32|1<<24|uint64(len(s.list)))
	for _, sym := range s.list {
		table = binary.LittleEndian.AppendUint64(table, sym.bytes)
	}
	for _, sym := range s.list {
		table = append(table, byte(sym.length))
	}
	return table[:size]
}

// matcher finds the symbol at the start of a word without a branch. Its entries are length<<8 | code.
type matcher struct {
	// Symbols of three bytes or more have a slot each, by the hash of their first three.
	longBytes [longSlots]uint64
	longMask  [longSlots]uint64
	long      [longSlots]uint16
	// single has the entry for a byte on its own, and short the best one for two bytes.
	single [1 << 8]uint16
	short  [1 << 16]uint16
}

func longSlot(word uint64) uint32 { return uint32(word) * longHash >> 22 }

func (m *matcher) load(symbols []symbol) {
	for i := range longSlots {
		m.longBytes[i], m.longMask[i] = 1, 0 // matches nothing
	}
	for i := range m.single {
		m.single[i] = 1<<8 | escapeCode
	}
	for code, s := range symbols {
		if s.length == 1 {
			m.single[s.bytes] = 1<<8 | uint16(code)
		}
	}
	for i := 0; i < len(m.short); i += len(m.single) {
		copy(m.short[i:], m.single[:])
	}
	for code, s := range symbols {
		entry := uint16(s.length<<8 | code)
		if s.length == 2 {
			m.short[s.bytes] = entry
		} else if slot := longSlot(s.bytes); s.length > 2 {
			m.longBytes[slot], m.longMask[slot], m.long[slot] = s.bytes, s.mask(), entry
		}
	}
}

// match returns the entry for the bytes at data[at], of a string that stops at end.
func (m *matcher) match(data []byte, at, end int) uint16 {
	var word uint64
	if at+8 <= len(data) {
		word = binary.LittleEndian.Uint64(data[at:])
	} else {
		var last [8]byte
		copy(last[:], data[at:])
		word = binary.LittleEndian.Uint64(last[:])
	}
	slot := longSlot(word)
	entry, long := m.short[uint16(word)], m.long[slot]
	if word&m.longMask[slot] == m.longBytes[slot] {
		entry = long
	}
	if at+int(entry>>8) > end {
		return m.single[byte(word)]
	}
	return entry
}

// lane is the progress through the strings [next, last): the positions in the input and in the output.
type lane struct{ in, out, next, last int }

// finish encodes the rest of a lane, noting in ends where each string's codes stop.
func (m *matcher) finish(l *lane, data, out []byte, offsets, ends []int) {
	in, at := l.in, l.out
	for i := l.next; i < l.last; i++ {
		for end := offsets[i+1]; in < end; at++ {
			entry := m.match(data, in, end)
			if out[at] = byte(entry); byte(entry) == escapeCode {
				at++
				out[at] = data[in]
			}
			in += int(entry >> 8)
		}
		ends[i] = at
	}
	l.in, l.out, l.next = in, at, l.last
}

// Encoder trains symbols and encodes with them. It is not safe for concurrent use.
type Encoder struct {
	matcher matcher
	loaded  *Symbols
	lanes   []byte
	pairs   []uint16
	// portable turns off the assembly kernel.
	portable bool
}

// NewEncoder returns an encoder, which is worth reusing for the size of its tables.
func NewEncoder() *Encoder { return &Encoder{} }

// Encode appends the codes of the strings data[offsets[i]:offsets[i+1]] to dst, and sets
// dstOffsets, which is as long as offsets, to their bounds there.
func (e *Encoder) Encode(symbols *Symbols, dst []byte, dstOffsets []int, data []byte, offsets []int) []byte {
	if e.loaded != symbols {
		e.matcher.load(symbols.list)
		e.loaded = symbols
	}
	dstOffsets[0] = len(dst)
	// The kernel reads whole words, so it must stay clear of the end of the data.
	safe := max(sort.SearchInts(offsets, len(data)-7)-1, 0)
	for first := 0; first < len(offsets)-1; {
		last := len(offsets) - 1
		if first < safe {
			last = min(first+sort.SearchInts(offsets[first:], offsets[first]+groupBytes), safe)
		}
		dst = e.encodeGroup(dst, dstOffsets[first+1:last+1], data, offsets[first:last+1], first < safe && !e.portable)
		first = last
	}
	return dst
}

func (e *Encoder) encodeGroup(dst []byte, ends []int, data []byte, offsets []int, useKernel bool) []byte {
	size := offsets[len(ends)] - offsets[0]
	// Each byte may need an escape, and a step may write one byte ahead.
	if need := 2 * (size + laneCount); len(e.lanes) < need {
		e.lanes = make([]byte, need+need/4)
	}
	var lanes [laneCount]lane
	first := 0
	for k := range lanes {
		last := len(ends)
		if k < laneCount-1 {
			last = sort.SearchInts(offsets, offsets[0]+(k+1)*size/laneCount)
		}
		l := &lanes[k]
		*l = lane{in: offsets[first], out: 2 * (offsets[first] - offsets[0] + k), next: first, last: last}
		// The kernel starts in the middle of a string.
		for ; l.next < last && offsets[l.next+1] == l.in; l.next++ {
			ends[l.next] = l.out
		}
		useKernel = useKernel && l.next < last
		first = last
	}
	starts := lanes
	if useKernel {
		encodeLanes(&e.matcher, &lanes, &data[0], &e.lanes[0], &offsets[0], &ends[0])
	}
	first = 0
	for k := range lanes {
		l := &lanes[k]
		e.matcher.finish(l, data, e.lanes, offsets, ends)
		shift := len(dst) - starts[k].out
		dst = append(dst, e.lanes[starts[k].out:l.out]...)
		for ; first < l.last; first++ {
			ends[first] += shift
		}
	}
	return dst
}
