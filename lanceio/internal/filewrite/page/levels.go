package page

import (
	"bytes"
	"encoding/binary"
	"math/bits"
	"slices"

	"github.com/lanceflow/lanceflow/lanceio/internal/bitpack"
	"github.com/lanceflow/lanceflow/lanceio/internal/filepb"
)

// NullLevels returns the definition level of a null at each layer, from the leaf outwards.
// An empty list has the level above a null one, and 0 is a value.
func NullLevels(layers []Layer) []byte {
	nulls, next := make([]byte, len(layers)), byte(1)
	for i, layer := range layers {
		nulls[i] = next
		if next++; layer.List {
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
	maxVisible        byte
	hasNullAroundList bool
}

// newLevels declares more kinds of null than the page has where official readers would go wrong otherwise:
//
//   - They miscount the structs around a list when only some of the pages in a batch may have null ones.
//   - Older ones miscount the lists around a list when a later page in a batch has no definition levels.
//   - They take the nulls inside a list for nulls outside it unless the list has a level of its own.
//
// For zipped values of one width, which set fixedZip, the first fault also strikes inside a list.
func (e *Encoder) newLevels(c *Column, p *Page, fixedZip bool) levels {
	l := levels{rep: p.Rep, def: p.Def}
	firstList := slices.IndexFunc(c.Layers, func(l Layer) bool { return l.List || l.Vector })
	alwaysNullable := func(i int) bool {
		return firstList >= 0 && (i >= firstList || fixedZip) && c.Layers[i].Nullable && !c.Layers[i].List
	}
	needsDef := false
	for i, layer := range c.Layers {
		needsDef = needsDef || alwaysNullable(i) || layer.List && i > firstList
	}
	if needsDef && len(l.def) == 0 {
		l.def = scratch[byte](e, max(len(l.rep), p.Values.Len))
		clear(l.def)
	}
	nulls := NullLevels(c.Layers)
	var used [256]bool
	for level := byte(1); level <= nulls[len(nulls)-1]+1; level++ {
		used[level] = bytes.IndexByte(p.Def, level) >= 0
	}
	// The fields of a null struct must read as null too, or a filter on one of them would see its blank.
	for i := len(nulls) - 1; i > 0; i-- {
		used[nulls[i-1]] = used[nulls[i-1]] || used[nulls[i]] && !c.Layers[i].List
	}
	var renumbered [256]byte
	keep := func(level byte) {
		l.maxDef++
		renumbered[level] = l.maxDef
	}
	for i, null := range nulls {
		layer := c.Layers[i]
		hasNull := used[null] || alwaysNullable(i)
		hasEmpty := layer.List && (used[null+1] || len(l.def) > 0 && !hasNull)
		if hasNull {
			keep(null)
		}
		if hasEmpty {
			keep(null + 1)
		}
		switch {
		case layer.List:
			l.maxRep++
		case l.maxRep == 0:
			l.maxVisible = l.maxDef
		case hasNull:
			l.hasNullAroundList = true
		}
		l.layers = append(l.layers, layerKind(layer.List, hasNull, hasEmpty))
	}
	if len(c.Layers) > 1 && len(p.Def) > 0 {
		def := scratch[byte](e, len(p.Def))
		for i, level := range p.Def {
			def[i] = renumbered[level]
		}
		l.def = def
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

// before counts the entries and the values that precede a row, in levels with gaps.
func (l *levels) before(row int) (entries, values int) {
	for ; row > 0 || l.rep[entries] != l.maxRep; entries++ {
		if l.rep[entries] == l.maxRep {
			row--
		}
		if l.def[entries] <= l.maxVisible {
			values++
		}
	}
	return entries, values
}

// appendWideLevels appends 16 bits for each level.
func appendWideLevels(dst, levels []byte) []byte {
	dst, added := extend(dst, 2*len(levels))
	for ; len(levels) >= 4; levels, added = levels[4:], added[8:] {
		four := uint64(binary.LittleEndian.Uint32(levels))
		four = (four | four<<16) & 0x0000FFFF0000FFFF
		binary.LittleEndian.PutUint64(added, (four|four<<8)&0x00FF00FF00FF00FF)
	}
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
