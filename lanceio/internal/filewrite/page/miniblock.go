package page

import (
	"bytes"
	"math/bits"

	"github.com/lanceflow/lanceflow/internal/foundation/bitmap"
	"github.com/lanceflow/lanceflow/lanceio/internal/bitpack"
	"github.com/lanceflow/lanceflow/lanceio/internal/filepb"
	"github.com/lanceflow/lanceflow/lanceio/internal/schema"
)

// A mini-block page is a row of chunks that decode on their own. Every part starts on a multiple of 8:
//
//	| count of levels, size of rep, size of def, size of each value buffer | rep | def | value buffers... |
//
// The header's numbers have 16 bits, except that from 2.2 the sizes of value buffers have 32. A table
// has a number of that size for each chunk: (size/8 - 1) << 4 | log2(values). Only the last chunk, whose
// logarithm is given as 0, may have a count of values that is not a power of two.
const (
	chunkAlignment = 8
	maxChunkValues = 4096
	// maxChunkLevelBytes leaves room in 32 KiB for the largest output of any codec, which is 20 KiB.
	maxChunkLevelBytes = 11 << 10
)

// codec cuts a page's values into chunks.
type codec struct {
	description encoding
	values      int
	// count returns how many values, a power of two from 2 up, the chunk that starts at lo should have.
	count func(lo int) int
	// buffers append the parts of a chunk, and are called in order.
	buffers []func(dst []byte, lo, hi int) []byte
}

func (l *levels) maxChunkLevels() int {
	blocks := maxChunkLevelBytes / bitpack.PackedBytes(l.repBits()+l.defBits())
	return blocks * bitpack.BlockValues
}

// maxChunkGap lets the smallest chunk fit: two values, with a gap before, between and after them.
func (l *levels) maxChunkGap() int { return (l.maxChunkLevels() - 2) / 3 }

// cut ends the chunk whose levels start at from. It takes the wanted values, or fewer if their levels would not fit.
func (l *levels) cut(from, wanted, remaining int) (values, end int) {
	if !l.hasGaps() {
		values = min(wanted, remaining)
		return values, from + values
	}
	limit := min(len(l.def), from+l.maxChunkLevels())
	if wanted >= remaining && limit == len(l.def) {
		return remaining, limit
	}
	if end = from + wanted; wanted < remaining && end <= limit && bytes.Count(l.def[from:end], []byte{0}) == wanted {
		return wanted, end
	}
	seen := 0
	for i := from; i < limit && seen < min(wanted, remaining-1); i++ {
		if l.def[i] <= l.maxVisible {
			if seen++; seen&(seen-1) == 0 {
				values, end = seen, i+1
			}
		}
	}
	return values, end
}

// indexRows returns how many rows end in a chunk, and how many entries it has of a row that goes on.
func (l *levels) indexRows(from, end int) (ended, leftover uint64) {
	ended = uint64(bytes.Count(l.rep[from+1:end], []byte{l.maxRep}))
	if end == len(l.rep) || l.rep[end] == l.maxRep {
		return ended + 1, 0
	}
	return ended, uint64(end - from - max(bytes.LastIndexByte(l.rep[from:end], l.maxRep), 0))
}

func (e *Encoder) sizeWidth() int {
	if e.version >= schema.V2_2 {
		return 4
	}
	return 2
}

func (e *Encoder) writeMiniBlock(hints *Hints, l levels, c codec, dictionary *Values) (*filepb.PageLayout, []extent) {
	if m, ok := hints.general(); ok {
		c = e.withGeneral(m, c)
	}
	layout := &filepb.MiniBlockLayout{
		ValueCompression: c.description, Layers: l.layers, NumItems: uint64(c.values),
		NumBuffers: uint64(len(c.buffers)), HasLargeChunk: e.version >= schema.V2_2,
	}
	var table []byte
	var rowIndex []uint64
	chunks := e.out.stream(func() {
		for lo, from := 0, 0; lo < c.values; {
			n, end := l.cut(from, c.count(lo), c.values-lo)
			entry := (e.writeChunk(&l, &c, lo, lo+n, from, end)/chunkAlignment - 1) << 4
			if lo+n < c.values {
				entry |= bits.TrailingZeros(uint(n))
			}
			table = AppendUint(table, entry, e.sizeWidth())
			if l.maxRep > 0 {
				ended, leftover := l.indexRows(from, end)
				rowIndex = append(rowIndex, ended, leftover)
			}
			lo, from = lo+n, end
		}
	})
	buffers := []extent{e.out.buffer(table), chunks}
	if dictionary != nil {
		var stored extent
		stored, layout.Dictionary = e.writeDictionary(hints, dictionary)
		buffers, layout.NumDictionaryItems = append(buffers, stored), uint64(dictionary.Len)
	}
	if l.maxRep > 0 {
		layout.RepCompression, layout.RepetitionIndexDepth = outOfLineBitpacking(16, l.repBits()), 1
		buffers = append(buffers, e.out.buffer(Bytes(rowIndex)))
	}
	if len(l.def) > 0 {
		layout.DefCompression = outOfLineBitpacking(16, l.defBits())
	}
	return &filepb.PageLayout{Layout: &filepb.PageLayout_MiniBlockLayout{MiniBlockLayout: layout}}, buffers
}

// writeChunk writes the values [lo, hi) with the levels [from, end), and returns the chunk's size.
func (e *Encoder) writeChunk(l *levels, c *codec, lo, hi, from, end int) int {
	dst := e.out.pending
	start := len(dst)
	if l.count() == 0 {
		from = end
	}
	dst = AppendUint(dst, end-from, 2)
	sizeAt := len(dst)
	dst = append(dst, zeros[:2*min(len(l.rep), 1)+2*min(len(l.def), 1)]...)
	for range c.buffers {
		dst = AppendUint(dst, 0, e.sizeWidth())
	}
	dst = pad(dst, start, chunkAlignment)

	finishPart := func(longer []byte, sizeWidth int) {
		for i := range sizeWidth {
			longer[sizeAt+i] = byte((len(longer) - len(dst)) >> (8 * i))
		}
		dst, sizeAt = pad(longer, start, chunkAlignment), sizeAt+sizeWidth
	}
	if len(l.rep) > 0 {
		finishPart(appendPackedLevels(dst, l.rep[from:end], l.repBits()), 2)
	}
	if len(l.def) > 0 {
		finishPart(appendPackedLevels(dst, l.def[from:end], l.defBits()), 2)
	}
	for _, appendBuffer := range c.buffers {
		finishPart(appendBuffer(dst, lo, hi), e.sizeWidth())
	}
	e.out.pending = dst
	e.out.spill()
	return len(dst) - start
}

// chunkBytes is the size that a chunk of plain values aims to stay within.
func (e *Encoder) chunkBytes(hints *Hints, usual int) int {
	switch {
	case hints.chunkBytes == 0:
		return usual
	case e.version >= schema.V2_2:
		return min(hints.chunkBytes, 1<<20)
	}
	return min(hints.chunkBytes, 16<<10)
}

func always(count int) func(int) int { return func(int) int { return count } }

// plainCodec stores fixed-width values as they are, after a bitmap for each list layer with null items.
func (e *Encoder) plainCodec(hints *Hints, v *Values) codec {
	c := codec{description: plainEncoding(v), values: v.Len}
	valueBits := v.itemBits() * v.Items(len(v.Dims))
	for depth := range v.Dims {
		if v.hasNullItems(depth) {
			valueBits += v.Items(depth + 1)
			c.buffers = append(c.buffers, func(dst []byte, lo, hi int) []byte { return bitmap.Append(dst, v.itemValid(depth, lo, hi)) })
		}
	}
	c.buffers = append(c.buffers, func(dst []byte, lo, hi int) []byte { return v.appendPlain(dst, lo, hi) })
	fitting := min(max(8*e.chunkBytes(hints, 8<<10)/valueBits, 2), maxChunkValues)
	c.count = always(1 << (bits.Len(uint(fitting)) - 1))
	return c
}

func (v *Values) appendPlain(dst []byte, lo, hi int) []byte {
	if v.Bools {
		return bitmap.Append(dst, v.span(lo, hi))
	}
	return append(dst, v.span(lo, hi)...)
}

// variableCodec stores offsets, counted from the start of the buffer, and then the bytes.
func (e *Encoder) variableCodec(hints *Hints, v *Values, description encoding) codec {
	// Fetching one row decodes its whole chunk, and FSST makes that grow.
	target := e.chunkBytes(hints, 6<<10)
	if description.GetFsst() != nil {
		target = e.chunkBytes(hints, 3<<10)
	}
	count := func(lo int) int {
		n := 2
		for n < maxChunkValues && lo+n < v.Len && len(v.span(lo, min(lo+2*n, v.Len)))+2*n*v.OffsetWidth <= target {
			n *= 2
		}
		return n
	}
	appendChunk := func(dst []byte, lo, hi int) []byte {
		start := len(dst)
		dst = v.appendOffsets(dst, lo, hi, (hi-lo+1)*v.OffsetWidth)
		return pad(append(dst, v.span(lo, hi)...), start, v.OffsetWidth)
	}
	return codec{description, v.Len, count, []func([]byte, int, int) []byte{appendChunk}}
}

// appendOffsets appends the bounds of the values [lo, hi), moved to begin at first.
func (v *Values) appendOffsets(dst []byte, lo, hi, first int) []byte {
	shift, width := first-v.Offsets[lo], v.OffsetWidth
	for _, offset := range v.Offsets[lo : hi+1] {
		dst = AppendUint(dst, offset+shift, width)
	}
	return dst
}
