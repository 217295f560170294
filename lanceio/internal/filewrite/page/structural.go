package page

import (
	"errors"
	"math"

	"github.com/lanceflow/lanceflow/lanceio/internal/filepb"
	"github.com/lanceflow/lanceflow/lanceio/internal/schema"
)

const (
	// wideValue is the average size from which values are zipped with their levels instead of chunked.
	wideValue = 256
	// MaxChunkedValue is the size of the largest value that a mini-block page can take. A chunk holds
	// at least two values and their levels in 32 KiB, even if compression makes them grow.
	MaxChunkedValue = 4000
	maxInlineValue  = 32
)

// ErrRowTooLarge marks a row that the format cannot hold.
var ErrRowTooLarge = errors.New("a row has more list entries than Lance can store for this type")

// writeStructural picks among the layouts of versions 2.1 and 2.2.
func (e *Encoder) writeStructural(c *Column, p *Page) error {
	l := e.newLevels(c, p, false)
	if l.count() > math.MaxUint32 {
		return ErrRowTooLarge
	}
	v := &p.Values
	mustChunk := v.Bools || p.Dictionary != nil || v.Fields != nil && !v.Variable()
	canChunk := !l.hasGaps() || l.count()-v.Len <= l.maxChunkGap() || l.longestGap() <= l.maxChunkGap()

	var layout *filepb.PageLayout
	var buffers []extent
	switch {
	// Older readers lose rows in an all-null page whose lists have items.
	case l.allNull() && (l.maxRep == 0 || v.Len == 0 || v.Null):
		layout, buffers = e.writeAllNull(l)
	// Readers load the values of all constant pages as they open a file, so those must be small.
	case e.version >= schema.V2_2 && l.count() == 0 && p.Dictionary == nil && v.isScalar() && !c.Hints.plain() &&
		len(v.at(0)) <= MaxChunkedValue && v.isConstant():
		layout, buffers = e.writeConstant(v, l)
	case mustChunk && !canChunk:
		return e.writeHalves(c, p, l)
	case mustChunk:
		layout, buffers = e.writeMiniBlock(&c.Hints, l, e.fixedCodec(&c.Hints, v, l), p.Dictionary)
	default:
		layout, buffers = e.writeEitherLayout(c, p, l, canChunk && c.Hints.layout != "fullzip" && v.Fields == nil)
	}
	if c.Blob {
		// The pairs carry their own definition levels, in which every layer may be null.
		blob := &filepb.BlobLayout{InnerLayout: layout, Layers: blobLayers(len(c.Layers))}
		layout.GetMiniBlockLayout().Layers = l.layers[:1]
		layout = &filepb.PageLayout{Layout: &filepb.PageLayout_BlobLayout{BlobLayout: blob}}
	}
	return c.addPage(p.FirstRow, p.Rows, filepb.PageLayoutURL, layout, buffers)
}

func blobLayers(depth int) []filepb.RepDefLayer {
	layers := make([]filepb.RepDefLayer, depth)
	for i := range layers {
		layers[i] = filepb.RepDefLayer_REPDEF_NULLABLE_ITEM
	}
	return layers
}

func (e *Encoder) writeEitherLayout(c *Column, p *Page, l levels, canChunk bool) (*filepb.PageLayout, []extent) {
	hints, v := &c.Hints, &p.Values
	if canChunk {
		if indices, dictionary := e.tryDictionary(c, v, maxDictionaryEntries); dictionary != nil {
			return e.writeMiniBlock(hints, l, e.fixedCodec(hints, indices, l), dictionary)
		}
	}
	// Older readers misjudge which zipped entries have a value when a struct around a list may be null.
	narrow := len(v.all()) < wideValue*v.Len || hints.layout == "miniblock" || e.version == schema.V2_1 && l.hasNullAroundList
	switch {
	case !canChunk || !narrow || v.longest() > MaxChunkedValue:
		if !v.Variable() && l.maxRep > 0 {
			l = e.newLevels(c, p, true)
		}
		stored, description := e.compressEach(c, v, false)
		return e.writeFullZip(stored, description, l)
	case v.Variable():
		stored, description := e.compressEach(c, v, true)
		return e.writeMiniBlock(hints, l, e.variableCodec(hints, stored, description), nil)
	}
	return e.writeMiniBlock(hints, l, e.fixedCodec(hints, v, l), nil)
}

// writeHalves splits a page until its long stretches of null or empty lists get pages of their own.
func (e *Encoder) writeHalves(c *Column, p *Page, l levels) error {
	if p.Rows == 1 {
		return ErrRowTooLarge
	}
	rows := p.Rows / 2
	entries, values := l.before(rows)
	head, tail := *p, *p
	head.Rows, head.Rep, head.Def, head.Values = rows, p.Rep[:entries], p.Def[:entries], p.Values.slice(0, values)
	tail.Rows, tail.Rep, tail.Def, tail.Values = p.Rows-rows, p.Rep[entries:], p.Def[entries:], p.Values.slice(values, p.Values.Len)
	tail.FirstRow += int64(rows)
	if err := e.writeStructural(c, &head); err != nil {
		return err
	}
	return e.writeStructural(c, &tail)
}

func constantPage(layout *filepb.ConstantLayout) *filepb.PageLayout {
	return &filepb.PageLayout{Layout: &filepb.PageLayout_ConstantLayout{ConstantLayout: layout}}
}

// writeAllNull stores only the levels, and not even those for a column without nesting.
func (e *Encoder) writeAllNull(l levels) (*filepb.PageLayout, []extent) {
	layout := &filepb.ConstantLayout{Layers: l.layers}
	if len(l.layers) == 1 {
		return constantPage(layout), nil
	}
	write := func(levels []byte, width int) (_ extent, description encoding, count uint64) {
		room := scratch[byte](e, 2*len(levels)+2048)[:0]
		if e.version < schema.V2_2 || len(levels) == 0 {
			return e.out.buffer(appendWideLevels(room, levels)), nil, 0
		}
		return e.out.buffer(appendPackedLevels(room, levels, width)), outOfLineBitpacking(16, width), uint64(len(levels))
	}
	buffers := make([]extent, 2)
	buffers[0], layout.RepCompression, layout.NumRepValues = write(l.rep, l.repBits())
	buffers[1], layout.DefCompression, layout.NumDefValues = write(l.def, l.defBits())
	return constantPage(layout), buffers
}

// writeConstant stores a small value in the description. Any other becomes the Arrow buffers of an array
// of one value, after their count and sizes.
func (e *Encoder) writeConstant(v *Values, l levels) (*filepb.PageLayout, []extent) {
	layout, value := &filepb.ConstantLayout{Layers: l.layers}, v.at(0)
	var header []byte
	switch {
	case v.Variable():
		header = Bytes([]uint32{2, uint32(2 * v.OffsetWidth), uint32(len(value))})
		header = AppendUint(AppendUint(header, 0, v.OffsetWidth), len(value), v.OffsetWidth)
	case v.Width > maxInlineValue:
		header = Bytes([]uint32{1, uint32(len(value))})
	default:
		layout.InlineValue = value
		return constantPage(layout), nil
	}
	return constantPage(layout), []extent{e.out.stream(func() {
		e.out.Append(header)
		e.out.Append(value)
	})}
}
