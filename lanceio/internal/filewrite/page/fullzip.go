package page

import (
	"math"

	"github.com/lanceflow/lanceflow/internal/foundation/bitmap"
	"github.com/lanceflow/lanceflow/lanceio/internal/filepb"
)

// writeFullZip stores each entry whole, so that one read fetches a row:
//
//	| rep << def bits | def, in 0 to 2 bytes | size, if it varies | a bitmap for each list layer with null items | value |
//
// A null or empty list stops after its levels, and so does a null of varying size. Unless all rows
// have one size, a second buffer holds the position of each row and of the end.
func (e *Encoder) writeFullZip(v *Values, description encoding, l levels) (*filepb.PageLayout, []extent) {
	entries := max(l.count(), v.Len)
	layout := &filepb.FullZipLayout{
		BitsRep: uint32(l.repBits()), BitsDef: uint32(l.defBits()), Layers: l.layers,
		NumItems: uint32(entries), NumVisibleItems: uint32(v.Len), ValueCompression: description,
	}
	page := &filepb.PageLayout{Layout: &filepb.PageLayout_FullZipLayout{FullZipLayout: layout}}
	bitmapBytes := 0
	for depth := range v.Dims {
		if v.hasNullItems(depth) {
			bitmapBytes += (v.Items(depth+1) + 7) / 8
		}
	}
	if v.Variable() {
		layout.Details = &filepb.FullZipLayout_BitsPerOffset{BitsPerOffset: uint32(8 * v.OffsetWidth)}
	} else {
		layout.Details = &filepb.FullZipLayout_BitsPerValue{BitsPerValue: uint32(8 * (bitmapBytes + v.Width))}
		if l.count() == 0 && bitmapBytes == 0 {
			return page, []extent{e.out.buffer(v.Data)}
		}
	}

	var rowStarts []int
	zipped := e.out.stream(func() { rowStarts = e.zip(v, l, entries) })
	if !v.Variable() && l.maxRep == 0 {
		return page, []extent{zipped}
	}
	width := 8
	if zipped.size <= math.MaxUint16 {
		width = 2
	} else if zipped.size <= math.MaxUint32 {
		width = 4
	}
	return page, []extent{zipped, e.out.stream(func() {
		for _, start := range append(rowStarts, int(zipped.size)) {
			e.out.pending = AppendUint(e.out.pending, start, width)
			e.out.spill()
		}
	})}
}

// zip writes the entries and returns where each row starts.
func (e *Encoder) zip(v *Values, l levels, entries int) (rowStarts []int) {
	out, start := e.out, e.out.Position()
	defBits := l.defBits()
	controlWidth := (l.repBits() + defBits + 7) / 8
	rowStarts = scratch[int](e, entries+1)[:0]
	next := 0
	for i := range entries {
		var rep, def byte
		if len(l.rep) > 0 {
			rep = l.rep[i]
		}
		if len(l.def) > 0 {
			def = l.def[i]
		}
		if rep == l.maxRep {
			rowStarts = append(rowStarts, int(out.Position()-start))
		}
		out.pending = AppendUint(out.pending, int(rep)<<defBits|int(def), controlWidth)
		if def > l.maxVisible {
			out.spill()
			continue
		}
		value := v.at(next)
		if v.Variable() && def == 0 {
			out.pending = AppendUint(out.pending, len(value), v.OffsetWidth)
		}
		for depth := range v.ItemValid {
			out.pending = bitmap.Append(out.pending, v.itemValid(depth, next, next+1))
		}
		out.Append(value)
		next++
	}
	return rowStarts
}
