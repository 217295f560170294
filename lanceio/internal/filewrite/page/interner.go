package page

import (
	"bytes"
	"encoding/binary"

	"github.com/zeebo/xxh3"
)

// Interner numbers distinct values in the order in which it meets them. Its zero value is empty.
type Interner struct {
	data []byte
	ends []int
	// slots is an open-addressed table of hash<<32 | number+1, at most half full.
	slots []uint64
	// short remembers values of under eight bytes, each as its bytes with a 1 above them.
	short *[1 << shortBits]shortValue
}

const shortBits = 10

type shortValue struct {
	word   uint64
	number uint32
}

// Len is the number of distinct values.
func (t *Interner) Len() int { return max(len(t.ends)-1, 0) }

// Size is the memory in use.
func (t *Interner) Size() int { return len(t.data) + 8*(len(t.ends)+len(t.slots)) }

func (t *Interner) reset() {
	t.data, t.ends = t.data[:0], append(t.ends[:0], 0)
	t.slots = t.slots[:min(len(t.slots), 4*dictionarySample)]
	clear(t.slots)
	if t.short != nil {
		clear(t.short[:])
	}
}

// Values returns the distinct values, which are valid until the next change.
func (t *Interner) Values(format *Format) *Values {
	v := &Values{Format: format, Len: t.Len(), Data: t.data}
	if format.Variable() {
		v.Offsets = t.ends
	}
	return v
}

// Has reports whether the value has a number.
func (t *Interner) Has(value []byte) bool {
	return t.Len() > 0 && *t.slot(value, uint32(xxh3.Hash(value))) != 0
}

// Add returns the value's number.
func (t *Interner) Add(value []byte) uint32 {
	if 2*len(t.ends) >= len(t.slots) {
		t.grow()
	}
	hash := uint32(xxh3.Hash(value))
	slot := t.slot(value, hash)
	if *slot == 0 {
		t.data = append(t.data, value...)
		t.ends = append(t.ends, len(t.data))
		*slot = uint64(hash)<<32 | uint64(t.Len())
	}
	return uint32(*slot) - 1
}

// addQuickly is Add, but finds most short values, such as codes and flags, without hashing or comparing bytes.
func (t *Interner) addQuickly(value []byte) uint32 {
	if len(value) >= 8 || cap(value) < 8 {
		return t.Add(value)
	}
	if t.short == nil {
		t.short = new([1 << shortBits]shortValue)
	}
	above := uint64(1) << (8 * len(value))
	word := binary.LittleEndian.Uint64(value[:8])&(above-1) | above
	known := &t.short[word*0x9E3779B97F4A7C15>>(64-shortBits)]
	if known.word != word {
		*known = shortValue{word, t.Add(value)}
	}
	return known.number
}

func (t *Interner) slot(value []byte, hash uint32) *uint64 {
	for i, mask := hash, uint32(len(t.slots)-1); ; i++ {
		slot := &t.slots[i&mask]
		if n := uint32(*slot); n == 0 || uint32(*slot>>32) == hash && bytes.Equal(t.data[t.ends[n-1]:t.ends[n]], value) {
			return slot
		}
	}
}

func (t *Interner) grow() {
	if len(t.ends) == 0 {
		t.ends = append(t.ends, 0)
	}
	old := t.slots
	t.slots = make([]uint64, max(256, 2*len(old)))
	mask := uint32(len(t.slots) - 1)
	for _, slot := range old {
		if slot != 0 {
			i := uint32(slot >> 32)
			for t.slots[i&mask] != 0 {
				i++
			}
			t.slots[i&mask] = slot
		}
	}
}
