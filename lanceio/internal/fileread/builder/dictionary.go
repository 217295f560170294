package builder

import (
	"bytes"
	"math"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/lanceflow/lanceflow/lanceio/internal/fileread/fault"
)

// NoEntry is the index of a null.
const NoEntry = math.MaxUint32

// shortEntry is the length up to which entries are copied in one move, whatever their own length.
const shortEntry = 32

// Entries is a page's dictionary.
type Entries struct {
	values  *Vector
	longest int64
	// short holds the entries of a dictionary that has only short ones.
	short [][shortEntry]byte
}

// A segment is a stretch of a Dictionary vector, up to end, whose indices refer to the same entries.
type segment struct {
	end     int
	entries *Vector
}

// NewEntries takes over scratch space that holds a dictionary.
func NewEntries(values *Vector) *Entries {
	e := &Entries{values: values}
	if values.Kind != Binary {
		return e
	}
	for i := range values.Len {
		e.longest = max(e.longest, values.Offsets[i+1]-values.Offsets[i])
	}
	if e.longest <= shortEntry && values.Len <= 1<<16 {
		e.short = make([][shortEntry]byte, values.Len)
		for i := range e.short {
			copy(e.short[i][:], values.value(i))
		}
	}
	return e
}

// Len counts the entries.
func (e *Entries) Len() int { return e.values.Len }

// ValueSize returns the most that one index adds to the Size of v.
func (e *Entries) ValueSize(v *Vector) int64 {
	if v.Kind == Binary {
		return v.ValueSize() + e.longest
	}
	return v.ValueSize()
}

// Indices returns the integers in a vector of [Words] as indices, in buffer if they have to be converted.
func (v *Vector) Indices(buffer *[]uint32) []uint32 {
	switch v.Width {
	case 1:
		return widen(buffer, v.data)
	case 2:
		return widen(buffer, arrow.GetData[uint16](v.data))
	case 8:
		return widen(buffer, arrow.GetData[uint64](v.data))
	}
	return arrow.GetData[uint32](v.data)
}

func widen[T uint8 | uint16 | uint64](buffer *[]uint32, words []T) []uint32 {
	if cap(*buffer) < len(words) {
		*buffer = make([]uint32, len(words))
	}
	indices := (*buffer)[:len(words)]
	for i, word := range words {
		indices[i] = uint32(min(uint64(word), NoEntry-1))
	}
	return indices
}

// AppendEntries adds the entry at each index. An index past the last entry adds a null.
func (v *Vector) AppendEntries(e *Entries, indices []uint32) {
	entries := e.values
	var complete bool
	switch {
	case v.Kind == Dictionary:
		complete = v.appendIndices(entries, indices)
	case v.Kind == Binary:
		complete = v.appendStrings(e, indices)
	case v.Kind == Fixed && v.Width == 4:
		complete = pick(arrow.GetData[uint32](v.Extend(len(indices))), arrow.GetData[uint32](entries.data), indices)
	case v.Kind == Fixed && v.Width == 8:
		complete = pick(arrow.GetData[uint64](v.Extend(len(indices))), arrow.GetData[uint64](entries.data), indices)
	default:
		for _, index := range indices {
			if int(index) < entries.Len {
				v.AppendRange(entries, int(index), int(index)+1)
			} else {
				v.AppendNulls(1)
			}
		}
		return
	}
	if complete && len(entries.valid) == 0 {
		return
	}
	valid := v.Validity(len(indices))
	for i, index := range indices {
		valid[i] = 0
		if int(index) < entries.Len && entries.isValid(int(index)) {
			valid[i] = 1
		}
	}
}

func (v *Vector) isValid(i int) bool { return i >= len(v.valid) || v.valid[i] != 0 }

func (v *Vector) value(i int) []byte { return v.data[v.Offsets[i]:v.Offsets[i+1]] }

func pick[T uint32 | uint64](out, entries []T, indices []uint32) (complete bool) {
	complete = true
	for i, index := range indices {
		if int(index) < len(entries) {
			out[i] = entries[index]
		} else {
			out[i], complete = 0, false
		}
	}
	return complete
}

func (v *Vector) appendStrings(e *Entries, indices []uint32) (complete bool) {
	complete = true
	base, offsets := v.End(), e.values.Offsets
	ends := v.ExtendOffsets(len(indices))
	if e.short == nil {
		for i, index := range indices {
			if int(index) < e.Len() {
				v.AppendBytes(e.values.value(int(index)))
			} else {
				complete = false
			}
			ends[i] = int64(len(v.data))
		}
		return complete
	}
	out, at := v.Reserve(len(indices)*int(e.longest)+shortEntry), int64(0)
	for i, index := range indices {
		if int(index) < len(e.short) {
			entry := e.short[index]
			*(*[shortEntry]byte)(out[at:]) = entry
			at += offsets[index+1] - offsets[index]
		} else {
			complete = false
		}
		ends[i] = base + at
	}
	v.Commit(int(at))
	return complete
}

func (v *Vector) appendIndices(entries *Vector, indices []uint32) (complete bool) {
	complete = true
	out := arrow.GetData[uint32](v.Extend(len(indices)))
	for i, index := range indices {
		out[i] = index
		complete = complete && int(index) < entries.Len
	}
	if last := len(v.segments) - 1; last >= 0 && v.segments[last].entries == entries {
		v.segments[last].end = v.Len
	} else {
		v.segments = append(v.segments, segment{v.Len, entries})
	}
	return complete
}

// leading returns the segments that hold the first n values.
func (v *Vector) leading(n int) []segment {
	for i, s := range v.segments {
		if s.end >= n {
			return v.segments[:i+1]
		}
	}
	return v.segments
}

// indexLimit returns how many entries the index type can tell apart.
func (v *Vector) indexLimit() int {
	index := v.Type.(*arrow.DictionaryType).IndexType
	bits := index.(arrow.FixedWidthDataType).BitWidth()
	if arrow.IsSignedInteger(index.ID()) {
		bits--
	}
	return 1 << min(bits, 31)
}

// indicesFit reports whether the first n values are sure to need no more entries than the index type allows.
func (v *Vector) indicesFit(n int) bool {
	entries := 0
	for _, s := range v.leading(n) {
		entries += s.entries.usedLen()
	}
	return min(n, entries) <= v.indexLimit()
}

// usedLen counts a dictionary's entries without the one that file version 2.0 appends for nulls.
func (v *Vector) usedLen() int {
	if v.Len > 0 && !v.isValid(v.Len-1) {
		return v.Len - 1
	}
	return v.Len
}

// cutDictionary returns the first n values with the page's own dictionary if they come from one page,
// and otherwise with a dictionary of the entries that they use.
func (v *Vector) cutDictionary(n int) (arrow.ArrayData, error) {
	t := v.Type.(*arrow.DictionaryType)
	indices := arrow.GetData[uint32](v.data)[:n]
	segments := v.leading(n)
	var entries *Vector
	if len(segments) == 1 && segments[0].entries.usedLen() <= v.indexLimit() {
		entries = segments[0].entries
	} else if entries = v.merge(segments, indices); entries.Len > v.indexLimit() {
		return nil, fault.Unsupported("a row with more dictionary entries than %s indices can number", t.IndexType)
	}
	used := entries.usedLen()
	if entries.array == nil {
		owned := New(memory.DefaultAllocator, t.ValueType)
		owned.AppendRange(entries, 0, used)
		var err error
		if entries.array, err = owned.Cut(used); err != nil {
			return nil, err
		}
	}

	narrow := New(v.mem, t.IndexType)
	out := narrow.Extend(n)
	narrow.valid = bytes.Clone(v.valid[:min(n, len(v.valid))])
	for i, index := range indices {
		if int(index) >= used {
			if narrow.isValid(i) {
				Fill(narrow.Validity(n-min(n, len(narrow.valid))), []byte{1})
				narrow.valid[i] = 0
			}
			index = 0
		}
		for b := range narrow.Width {
			out[i*narrow.Width+b] = byte(uint64(index) >> (8 * b))
		}
	}
	plain, err := narrow.Cut(n)
	if err != nil {
		return nil, err
	}
	defer plain.Release()

	v.data = v.data[:copy(v.data, v.data[n*v.Width:])]
	v.dropValidity(n)
	kept := v.segments[:0]
	for _, s := range v.segments {
		if s.end > n {
			kept = append(kept, segment{s.end - n, s.entries})
		}
	}
	v.segments, v.Len = kept, v.Len-n
	return array.NewDataWithDictionary(t, n, plain.Buffers(), plain.NullN(), 0, entries.array.(*array.Data)), nil
}

// merge returns the distinct entries that indices use, and points indices at them.
func (v *Vector) merge(segments []segment, indices []uint32) *Vector {
	merged := v.Scratch()
	numbers := map[string]uint32{}
	var key []byte
	start := 0
	for _, s := range segments {
		for i := start; i < min(s.end, len(indices)); i++ {
			index := int(indices[i])
			if !v.isValid(i) || index >= s.entries.Len {
				indices[i] = NoEntry
				continue
			}
			key = s.entries.appendKey(key[:0], index, index+1)
			number, known := numbers[string(key)]
			if !known {
				number = uint32(merged.Len)
				numbers[string(key)] = number
				merged.AppendRange(s.entries, index, index+1)
			}
			indices[i] = number
		}
		start = s.end
	}
	return merged
}

// appendKey adds bytes that tell a range of dictionary entries from any other of its length.
func (v *Vector) appendKey(key []byte, start, end int) []byte {
	for i := start; i < end; i++ {
		if !v.isValid(i) {
			key = append(key, 0)
			continue
		}
		switch key = append(key, 1); v.Kind {
		case Binary:
			key = append(key, v.value(i)...)
		case FixedList:
			key = v.Children[0].appendKey(key, i*v.Width, (i+1)*v.Width)
		default:
			key = append(key, v.data[i*v.Width:(i+1)*v.Width]...)
		}
	}
	return key
}
