package page

import (
	"bytes"

	"github.com/zeebo/xxh3"
)

// Interner numbers distinct values in the order in which it meets them. Its zero value is empty.
type Interner struct {
	data []byte
	ends []int
	// slots is an open-addressed table of hash<<32 | number+1, at most half full.
	slots []uint64
}

// Len is the number of distinct values.
func (t *Interner) Len() int { return max(len(t.ends)-1, 0) }

// Size is the memory in use.
func (t *Interner) Size() int { return len(t.data) + 8*(len(t.ends)+len(t.slots)) }

func (t *Interner) reset() {
	t.data, t.ends = t.data[:0], append(t.ends[:0], 0)
	t.slots = t.slots[:min(len(t.slots), 4*dictionarySample)]
	clear(t.slots)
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
