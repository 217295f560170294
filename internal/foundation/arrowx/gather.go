package arrowx

import (
	"errors"
	"math"
	"slices"
	"unsafe"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/bitutil"
	"github.com/apache/arrow-go/v18/arrow/memory"
)

// ErrOverflow means that the values do not fit one array of their type.
var ErrOverflow = errors.New("too much data for one batch: use smaller batches or a wider type, such as large_binary")

// gatherer copies a selection of rows from source arrays into a new one.
type gatherer struct {
	parts
	selection
	mem     memory.Allocator
	sources []arrow.ArrayData
}

// gather is the one routine behind Take, FilterBatch, Concat and Nulls.
func gather(mem memory.Allocator, t arrow.DataType, sources []arrow.ArrayData, rows selection) (arrow.ArrayData, error) {
	g := gatherer{selection: rows, mem: mem, sources: sources}
	defer g.release()
	g.copyValidity()
	var err error
	switch layout := storage(t).(type) {
	case *arrow.NullType:
		return array.NewData(t, rows.rows, []*memory.Buffer{nil}, nil, rows.rows, 0), nil
	case *arrow.BooleanType:
		g.copyBits(g.addBuffer(NewBuffer(mem, (g.rows+7)/8)), func(d arrow.ArrayData) []byte { return BufferBytes(d, 1) }, false)
	case *arrow.StringType, *arrow.BinaryType:
		err = gatherBinary[int32](&g)
	case *arrow.LargeStringType, *arrow.LargeBinaryType:
		err = gatherBinary[int64](&g)
	case *arrow.ListType, *arrow.MapType:
		err = gatherList[int32](&g, elementOf(layout).Type)
	case *arrow.LargeListType:
		err = gatherList[int64](&g, layout.Elem())
	case *arrow.FixedSizeListType:
		// Zeros under a null vector spare its elements a bitmap.
		err = g.copyChild(0, layout.Elem(), int(layout.Len()), false)
	case *arrow.StructType:
		for i := 0; i < layout.NumFields() && err == nil; i++ {
			err = g.copyChild(i, layout.Field(i).Type, 1, layout.Field(i).Nullable)
		}
	case *arrow.DictionaryType:
		err = g.copyDictionary(layout)
	default:
		width, fixed := byteWidth(layout)
		if !fixed {
			return g.concatenateSlices(t)
		}
		g.copyFixed(width)
	}
	if err != nil {
		return nil, err
	}
	return g.build(t, g.rows), nil
}

func (g *gatherer) has(source int) bool {
	return slices.ContainsFunc(g.spans, func(s span) bool { return s.source == source })
}

func (g *gatherer) copyValidity() {
	g.buffers = []*memory.Buffer{nil}
	if !slices.ContainsFunc(g.sources, func(d arrow.ArrayData) bool { return validity(d) != nil }) && !g.has(nullRows) {
		return
	}
	bitmap := NewBuffer(g.mem, (g.rows+7)/8)
	g.copyBits(bitmap.Bytes(), validity, true)
	if g.nulls = g.rows - bitutil.CountSetBits(bitmap.Bytes(), 0, g.rows); g.nulls == 0 {
		bitmap.Release()
		return
	}
	g.buffers[0] = bitmap
}

// copyBits fills a zeroed bitmap. Zero rows, and those of a source without a bitmap, get the absent value.
func (g *gatherer) copyBits(out []byte, bitmapOf func(arrow.ArrayData) []byte, absent bool) {
	bitmaps, firsts := make([][]byte, len(g.sources)), make([]int, len(g.sources))
	for i, source := range g.sources {
		bitmaps[i], firsts[i] = bitmapOf(source), source.Offset()
	}
	at := 0
	for _, s := range g.spans {
		switch {
		case s.source == nullRows:
		case s.source == zeroRows || bitmaps[s.source] == nil:
			bitutil.SetBitsTo(out, int64(at), int64(s.n), absent)
		case s.n < 64:
			in, from := bitmaps[s.source], firsts[s.source]+s.start
			for i := range s.n {
				out[(at+i)>>3] |= (in[(from+i)>>3] >> ((from + i) & 7) & 1) << ((at + i) & 7)
			}
		default:
			bitutil.CopyBitmap(bitmaps[s.source], firsts[s.source]+s.start, s.n, out, at)
		}
		at += s.n
	}
}

func (g *gatherer) copyFixed(width int) {
	out := g.addBuffer(NewDirtyBuffer(g.mem, g.rows*width))
	switch width {
	case 8:
		copyWords(g, arrow.GetData[uint64](out), 1)
	case 4:
		copyWords(g, arrow.GetData[uint32](out), 1)
	case 2:
		copyWords(g, arrow.GetData[uint16](out), 1)
	default:
		copyWords(g, out, width)
	}
}

func copyWords[T uint8 | uint16 | uint32 | uint64](g *gatherer, out []T, perRow int) {
	inputs := make([][]T, len(g.sources))
	for i, source := range g.sources {
		if source.Len() > 0 {
			inputs[i] = arrow.GetData[T](BufferBytes(source, 1))[source.Offset()*perRow:]
		}
	}
	at := 0
	for _, s := range g.spans {
		n := s.n * perRow
		switch {
		case s.source < 0:
			clear(out[at : at+n])
		case n == 1:
			out[at] = inputs[s.source][s.start]
		default:
			copy(out[at:at+n], inputs[s.source][s.start*perRow:])
		}
		at += n
	}
}

// addOffsets adds a buffer for the offsets of n rows.
func addOffsets[O offset](p *parts, mem memory.Allocator, n int) []O {
	offsets := arrow.GetData[O](p.addBuffer(NewDirtyBuffer(mem, (n+1)*int(unsafe.Sizeof(O(0))))))
	offsets[0] = 0
	return offsets
}

func overflows[O offset](total int) bool { return unsafe.Sizeof(O(0)) == 4 && total > math.MaxInt32 }

// copyOffsets writes the new offsets. It returns the sources' offsets, and the last new one.
func copyOffsets[O offset](g *gatherer) (inputs [][]O, total int, err error) {
	inputs = make([][]O, len(g.sources))
	for i, source := range g.sources {
		inputs[i] = offsetsOf[O](source)
	}
	out := addOffsets[O](&g.parts, g.mem, g.rows)[1:]
	for _, s := range g.spans {
		if s.source < 0 {
			for i := range s.n {
				out[i] = O(total)
			}
		} else {
			in := inputs[s.source][s.start : s.start+s.n+1]
			shift := O(total) - in[0]
			for i, end := range in[1:] {
				out[i] = end + shift
			}
			total += int(in[s.n] - in[0])
		}
		out = out[s.n:]
	}
	if overflows[O](total) {
		return nil, 0, ErrOverflow
	}
	return inputs, total, nil
}

func gatherBinary[O offset](g *gatherer) error {
	offsets, total, err := copyOffsets[O](g)
	if err != nil {
		return err
	}
	inputs := make([][]byte, len(g.sources))
	for i, source := range g.sources {
		inputs[i] = BufferBytes(source, 2)
	}
	out := g.addBuffer(NewDirtyBuffer(g.mem, total))
	for _, s := range g.spans {
		if s.source >= 0 {
			in := offsets[s.source]
			out = out[copy(out, inputs[s.source][in[s.start]:in[s.start+s.n]]):]
		}
	}
	return nil
}

func gatherList[O offset](g *gatherer, element arrow.DataType) error {
	offsets, _, err := copyOffsets[O](g)
	if err != nil {
		return err
	}
	rows := selection{spans: make([]span, 0, len(g.spans))}
	for _, s := range g.spans {
		if s.source >= 0 {
			in := offsets[s.source]
			rows.add(s.source, int(in[s.start]), int(in[s.start+s.n]-in[s.start]))
		}
	}
	return g.addChild(0, element, rows)
}

// copyChild copies a child that has a fixed number of values for each row.
func (g *gatherer) copyChild(index int, t arrow.DataType, perRow int, nullUnderNull bool) error {
	firsts := make([]int, len(g.sources))
	for i, source := range g.sources {
		firsts[i] = source.Offset()
	}
	rows := selection{spans: make([]span, 0, len(g.spans))}
	for _, s := range g.spans {
		switch {
		case s.source >= 0:
			rows.add(s.source, (firsts[s.source]+s.start)*perRow, s.n*perRow)
		case nullUnderNull:
			rows.add(nullRows, 0, s.n*perRow)
		default:
			rows.add(zeroRows, 0, s.n*perRow)
		}
	}
	return g.addChild(index, t, rows)
}

func (g *gatherer) addChild(index int, t arrow.DataType, rows selection) error {
	sources := make([]arrow.ArrayData, len(g.sources))
	for i, source := range g.sources {
		sources[i] = source.Children()[index]
	}
	child, err := gather(g.mem, t, sources, rows)
	if err == nil {
		g.children = append(g.children, child)
	}
	return err
}

// concatenateSlices is the slow route, for the layouts that Lance does not store: views, unions and run ends.
func (g *gatherer) concatenateSlices(t arrow.DataType) (arrow.ArrayData, error) {
	builder := array.NewBuilder(OrDefault(g.mem), t)
	defer builder.Release()
	var pieces []arrow.Array
	defer func() { releaseAll(pieces) }()
	for _, s := range g.spans {
		switch s.source {
		case nullRows:
			builder.AppendNulls(s.n)
		case zeroRows:
			builder.AppendEmptyValues(s.n)
		default:
			piece, _ := toArray(array.NewSliceData(g.sources[s.source], int64(s.start), int64(s.start+s.n)), nil)
			pieces = append(pieces, piece)
			continue
		}
		pieces = append(pieces, builder.NewArray())
	}
	if len(pieces) == 0 {
		pieces = append(pieces, builder.NewArray())
	}
	if len(pieces) == 1 {
		return relabel(pieces[0].Data(), t), nil
	}
	joined, err := array.Concatenate(pieces, OrDefault(g.mem))
	if err != nil {
		return nil, err
	}
	defer joined.Release()
	return relabel(joined.Data(), t), nil
}
