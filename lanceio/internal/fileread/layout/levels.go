package layout

import (
	"slices"

	"github.com/lanceflow/lanceflow/lanceio/internal/filepb"
	"github.com/lanceflow/lanceflow/lanceio/internal/fileread/builder"
	"github.com/lanceflow/lanceflow/lanceio/internal/fileread/fault"
)

// levels are the repetition and definition levels of consecutive entries. Either may be nil, for all zeros.
//
// An entry is a value, or a list that is empty or null. Its repetition level counts the lists, from the
// innermost, that begin with it. Its definition level is 0 for a valid value; otherwise it names the
// outermost layer that is null or empty. Layers number their levels from the leaf outwards.
type levels struct {
	rep, def []uint16
	n        int
}

func (l levels) slice(start, end int) levels {
	if l.rep != nil {
		l.rep = l.rep[start:end]
	}
	if l.def != nil {
		l.def = l.def[start:end]
	}
	l.n = end - start
	return l
}

func (l levels) at(i int) (rep, def uint16) {
	if l.rep != nil {
		rep = l.rep[i]
	}
	if l.def != nil {
		def = l.def[i]
	}
	return rep, def
}

// plainRun counts the entries from i on whose levels are all zero, in fours.
// They are the valid items that continue a list, and most of a column of long lists.
func (l levels) plainRun(i int) int {
	end := i
	for end+4 <= l.n && allZero(l.rep, end) && allZero(l.def, end) {
		end += 4
	}
	return end - i
}

func allZero(levels []uint16, at int) bool {
	if levels == nil {
		return true
	}
	four := levels[at : at+4]
	return four[0]|four[1]|four[2]|four[3] == 0
}

// layer is what a page's levels mean for one Step.
type layer struct {
	*Step
	// An entry makes a slot in this layer if it has at least minRep and at most maxDef.
	minRep, maxDef uint16
	// inner is the highest definition level that belongs to the layers inside this one.
	inner    uint16
	valid    [256]byte // by definition level
	hasNulls bool
}

// structure turns a page's levels into the offsets and validity of the vectors on a leaf's path.
type structure struct {
	layers         []layer // the leaf first
	maxRep, maxDef uint16
	// visible is the highest definition level of an entry that has a slot among the values.
	visible uint16
}

func newStructure(path []*Step, stored []filepb.RepDefLayer) (*structure, error) {
	if len(stored) != len(path) {
		return nil, fault.Damaged("a page has %d levels of nesting, and its column %d", len(stored), len(path))
	}
	s := &structure{layers: make([]layer, len(path))}
	null, empty := make([]uint16, len(path)), make([]uint16, len(path))
	for i, meaning := range stored {
		l := &s.layers[i]
		l.Step, l.inner = path[len(path)-1-i], s.maxDef
		isList := true
		switch meaning {
		case filepb.RepDefLayer_REPDEF_ALL_VALID_ITEM:
			isList = false
		case filepb.RepDefLayer_REPDEF_NULLABLE_ITEM:
			isList, null[i] = false, l.inner+1
		case filepb.RepDefLayer_REPDEF_ALL_VALID_LIST:
		case filepb.RepDefLayer_REPDEF_NULLABLE_LIST:
			null[i] = l.inner + 1
		case filepb.RepDefLayer_REPDEF_EMPTYABLE_LIST:
			empty[i] = l.inner + 1
		case filepb.RepDefLayer_REPDEF_NULL_AND_EMPTY_LIST:
			null[i], empty[i] = l.inner+1, l.inner+2
		default:
			return nil, fault.Unsupported("the kind of nesting %d", meaning)
		}
		if isList != (l.Vector.Kind == builder.List) {
			return nil, fault.Damaged("a page's nesting does not match its column's")
		}
		if isList {
			s.maxRep++
		}
		l.minRep, s.maxDef = s.maxRep, max(s.maxDef, null[i], empty[i])
	}
	reach := s.maxDef
	for i := range slices.Backward(s.layers) {
		l := &s.layers[i]
		l.maxDef = reach
		for def := range reach + 1 {
			// A field that cannot be null stays valid under a null parent.
			if def > l.inner && def != empty[i] && (def == null[i] || l.Nullable) {
				l.hasNulls = true
			} else {
				l.valid[def] = 1
			}
		}
		if l.Vector.Kind == builder.List {
			reach = l.inner
		}
	}
	s.visible = s.layers[0].maxDef
	return s, nil
}

// check refuses levels that the layers do not define.
func (s *structure) check(l levels) error {
	if l.n == 0 {
		return nil
	}
	if (l.rep != nil) != (s.maxRep > 0) || l.rep != nil && highest(l.rep) > s.maxRep || highest(l.def) > s.maxDef {
		return fault.Damaged("a page's levels do not match its nesting")
	}
	return nil
}

func highest(levels []uint16) (top uint16) {
	var a, b, c uint16
	for ; len(levels) >= 4; levels = levels[4:] {
		top, a, b, c = max(top, levels[0]), max(a, levels[1]), max(b, levels[2]), max(c, levels[3])
	}
	for _, level := range levels {
		top = max(top, level)
	}
	return max(top, a, b, c)
}

// values counts the entries that have a slot among the values.
func (s *structure) values(l levels) int {
	if l.def == nil || s.visible == s.maxDef {
		return l.n
	}
	n := l.n
	for _, def := range l.def {
		n += (int(s.visible) - int(def)) >> 16 // -1 for a hidden entry, without a branch
	}
	return n
}

// apply extends the owned vectors by some entries, whose values have just been added to the leaf.
func (s *structure) apply(l levels, values int) error {
	for i := range s.layers {
		switch layer := &s.layers[i]; {
		case i == 0:
			layer.markLeaf(l, values)
		case !layer.Owned:
			return nil
		case layer.Vector.Kind == builder.List:
			if err := layer.extendList(l); err != nil {
				return err
			}
		default:
			layer.extendParent(l)
		}
	}
	return nil
}

func (y *layer) markLeaf(l levels, values int) {
	if !y.hasNulls || l.def == nil || y.Vector.Kind == builder.Null {
		return
	}
	valid := y.Vector.Validity(values)
	if values == l.n {
		for i, def := range l.def[:len(valid)] {
			valid[i] = y.valid[uint8(def)]
		}
		return
	}
	slot := 0
	for _, def := range l.def {
		if def <= y.maxDef {
			valid[slot] = y.valid[uint8(def)]
			slot++
		}
	}
}

// extendParent adds the slots of a struct, or of a fixed-size list of structs.
func (y *layer) extendParent(l levels) {
	if l.rep == nil && l.def == nil && y.Stride == 1 {
		y.Vector.Len += l.n
		return
	}
	y.slots = y.slots[:0]
	for i := range l.n {
		if rep, def := l.at(i); rep >= y.minRep && def <= y.maxDef {
			if y.skip == 0 {
				y.slots, y.skip = append(y.slots, y.valid[uint8(def)]), y.Stride
			}
			y.skip--
		}
	}
	y.Vector.Len += len(y.slots)
	y.markSlots()
}

func (y *layer) extendList(l levels) error {
	list := y.Vector
	offsets := list.Offsets
	y.slots = y.slots[:0]
	for i := 0; i < l.n; i++ {
		rep, def := l.at(i)
		if rep >= y.minRep && def <= y.maxDef {
			offsets = append(offsets, offsets[len(offsets)-1])
			y.slots = append(y.slots, y.valid[uint8(def)])
		}
		if rep+1 >= y.minRep && def <= y.inner {
			if len(offsets) == 1 {
				return fault.Damaged("an item precedes its list")
			}
			offsets[len(offsets)-1]++
		}
		if rep == 0 {
			run := l.plainRun(i + 1)
			if i += run; y.minRep == 1 {
				offsets[len(offsets)-1] += int64(run)
			}
		}
	}
	list.Offsets, list.Len = offsets, len(offsets)-1
	y.markSlots()
	return nil
}

func (y *layer) markSlots() {
	if y.hasNulls {
		copy(y.Vector.Validity(len(y.slots)), y.slots)
	}
}
