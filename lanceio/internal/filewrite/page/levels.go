package page

import (
	"bytes"
	"math/bits"

	"github.com/lanceflow/lanceflow/lanceio/internal/bitpack"
	"github.com/lanceflow/lanceflow/lanceio/internal/filepb"
)

// NullLevels returns the definition level of a null at each layer, from the leaf outwards.
// An empty list has the level above a null one, and 0 is a value.
func NullLevels(lists []bool) []byte {
	nulls, next := make([]byte, len(lists)), byte(1)
	for i, list := range lists {
		nulls[i] = next
		if next++; list {
			next++
		}
	}
	return nulls
}

// levels are a page's repetition and definition levels as the file numbers them,
// which leaves out the kinds of null that the page does not have.
type levels struct {
	rep, def       []byte
	layers         []filepb.RepDefLayer
	maxRep, maxDef byte
	// maxVisible is the highest definition level of an entry that has a value.
	maxVisible byte
}

func newLevels(c *Column, p Page) levels {
	var used [256]bool
	for _, level := range p.Def {
		used[level] = true
	}
	l := levels{rep: p.Rep, def: p.Def}
	var renumbered [256]byte
	keep := func(level byte) {
		l.maxDef++
		renumbered[level] = l.maxDef
	}
	for i, null := range NullLevels(c.Lists) {
		hasNull := used[null]
		// Older readers take the nulls inside a list for nulls outside it unless the list has a level of its own.
		hasEmpty := c.Lists[i] && (used[null+1] || len(p.Def) > 0 && !hasNull)
		if hasNull {
			keep(null)
		}
		if hasEmpty {
			keep(null + 1)
		}
		if c.Lists[i] {
			l.maxRep++
		} else if l.maxRep == 0 {
			l.maxVisible = l.maxDef
		}
		l.layers = append(l.layers, layerKind(c.Lists[i], hasNull, hasEmpty))
	}
	if len(c.Lists) > 1 {
		for i, level := range l.def {
			l.def[i] = renumbered[level]
		}
	}
	return l
}

func layerKind(list, hasNull, hasEmpty bool) filepb.RepDefLayer {
	switch {
	case !list && hasNull:
		return filepb.RepDefLayer_REPDEF_NULLABLE_ITEM
	case !list:
		return filepb.RepDefLayer_REPDEF_ALL_VALID_ITEM
	case hasNull && hasEmpty:
		return filepb.RepDefLayer_REPDEF_NULL_AND_EMPTY_LIST
	case hasNull:
		return filepb.RepDefLayer_REPDEF_NULLABLE_LIST
	case hasEmpty:
		return filepb.RepDefLayer_REPDEF_EMPTYABLE_LIST
	}
	return filepb.RepDefLayer_REPDEF_ALL_VALID_LIST
}

// count is the number of entries, or 0 if the page needs no levels.
func (l *levels) count() int { return max(len(l.rep), len(l.def)) }

func (l *levels) repBits() int { return bits.Len8(l.maxRep) }
func (l *levels) defBits() int { return bits.Len8(l.maxDef) }

func (l *levels) allNull() bool { return len(l.def) > 0 && bytes.IndexByte(l.def, 0) < 0 }

// hasGaps reports whether there may be entries without a value.
func (l *levels) hasGaps() bool { return l.maxRep > 0 && len(l.def) > 0 }

// longestGap returns the most consecutive entries without a value.
func (l *levels) longestGap() int {
	longest, gap := 0, 0
	for _, level := range l.def {
		if gap++; level <= l.maxVisible {
			gap = 0
		}
		longest = max(longest, gap)
	}
	return longest
}

// splitAt cuts levels with gaps before a row, and counts the values that precede it.
func (l *levels) splitAt(row int) (head, tail levels, values int) {
	at := 0
	for ; row > 0 || l.rep[at] != l.maxRep; at++ {
		if l.rep[at] == l.maxRep {
			row--
		}
		if l.def[at] <= l.maxVisible {
			values++
		}
	}
	head, tail = *l, *l
	head.rep, head.def, tail.rep, tail.def = l.rep[:at], l.def[:at], l.rep[at:], l.def[at:]
	return head, tail, values
}

// appendWideLevels appends 16 bits for each level.
func appendWideLevels(dst, levels []byte) []byte {
	dst, added := extend(dst, 2*len(levels))
	for i, level := range levels {
		added[2*i], added[2*i+1] = level, 0
	}
	return dst
}

// appendPackedLevels appends bit-packed blocks. A short tail stays unpacked, which readers tell from the size.
func appendPackedLevels(dst, levels []byte, width int) []byte {
	var wide [2 * bitpack.BlockValues]byte
	for 2*len(levels) > bitpack.PackedBytes(width) {
		n := min(len(levels), bitpack.BlockValues)
		dst = bitpack.AppendBlock(dst, appendWideLevels(wide[:0], levels[:n]), 2, width)
		levels = levels[n:]
	}
	return appendWideLevels(dst, levels)
}
