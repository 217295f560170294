package btree

import (
	"context"
	"slices"
	"strings"
	"unsafe"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/lanceio/internal/index/indexfile"
)

// entry is a value's key, and its row's id. For a text, it has its place in the [Sorter] instead.
type entry struct{ key, id uint64 }

// Sorter makes sorted runs in memory.
type Sorter struct {
	order
	memory         []byte
	entries, spare []entry
	nulls, keys    []uint64
	texts          []labelled
	textBytes      int64
}

type labelled struct {
	text string
	id   uint64
}

// NewSorter makes room for so many rows, until it is released.
func NewSorter(t arrow.DataType, rows int64) *Sorter {
	s := &Sorter{order: orderOf(t), memory: arrowx.Pool.Allocate(int(2 * max(rows, 1) * int64(unsafe.Sizeof(entry{}))))}
	both := unsafe.Slice((*entry)(unsafe.Pointer(&s.memory[0])), 2*rows)
	s.entries, s.spare = both[:0:rows], both[rows:rows]
	return s
}

// Release gives its memory back.
func (s *Sorter) Release() { arrowx.Pool.Free(s.memory) }

// Add copies values, with their rows' ids.
func (s *Sorter) Add(values arrow.Array, ids []uint64) {
	s.keys = s.appendKeys(s.keys[:0], values)
	text, hasNulls := textsOf(values), values.NullN() > 0
	for row, id := range ids {
		switch {
		case hasNulls && values.IsNull(row):
			s.nulls = append(s.nulls, id)
		case text == nil:
			s.entries = append(s.entries, entry{s.keys[row], id})
		default:
			value := strings.Clone(text.Value(row))
			s.entries = append(s.entries, entry{s.keys[row], uint64(len(s.texts))})
			s.texts, s.textBytes = append(s.texts, labelled{value, id}), s.textBytes+int64(len(value))+24
		}
	}
}

func textsOf(values arrow.Array) texts {
	text, _ := values.(texts)
	return text
}

// Bytes is about the memory that its rows take to sort.
func (s *Sorter) Bytes() int64 { return int64(32*len(s.entries)+8*len(s.nulls)) + s.textBytes }

// Flush writes the rows as a run, and starts afresh.
func (s *Sorter) Flush(ctx context.Context, to indexfile.Files) (indexfile.Written, error) {
	w, err := newWriter(ctx, to, s.order, s.Bytes())
	if err != nil {
		return indexfile.Written{}, err
	}
	defer w.data.Abort()
	for _, id := range s.nulls {
		w.addNull(id)
	}
	s.sortKeys()
	if s.width > 0 {
		w.addNumbers(s.entries)
	} else {
		s.sortTies()
		for _, e := range s.entries {
			w.addText(e.key, s.texts[e.id].text, s.texts[e.id].id)
		}
	}
	s.entries, s.nulls, s.texts, s.textBytes = s.entries[:0], nil, nil, 0
	return w.close(ctx)
}

// sortKeys is a radix sort, which passes over the bits that all keys share.
func (s *Sorter) sortKeys() {
	const bits, mask = 11, 1<<11 - 1
	var differing uint64
	for _, e := range s.entries {
		differing |= e.key ^ s.entries[0].key
	}
	s.spare = slices.Grow(s.spare[:0], len(s.entries))[:len(s.entries)]
	for shift := 0; shift < 64; shift += bits {
		if differing>>shift&mask == 0 {
			continue
		}
		from, to := s.entries, s.spare[:len(s.entries)]
		var places [mask + 1]uint32
		for i := range from {
			places[from[i].key>>(shift&63)&mask]++
		}
		var first uint32
		for digit, count := range places {
			places[digit], first = first, first+count
		}
		for _, e := range from {
			place := &places[e.key>>(shift&63)&mask]
			to[*place] = e
			*place++
		}
		s.entries, s.spare = s.spare, s.entries
	}
}

func (s *Sorter) sortTies() {
	for rest := s.entries; len(rest) > 0; {
		n := 1
		for n < len(rest) && rest[n].key == rest[0].key {
			n++
		}
		slices.SortFunc(rest[:n], func(a, b entry) int { return strings.Compare(s.texts[a.id].text, s.texts[b.id].text) })
		rest = rest[n:]
	}
}
