package arrowx

import (
	"fmt"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/lanceflow/lanceflow/internal/foundation/bitmap"
)

// dictionaryIndices returns a dictionary array's indices, with -1 for null.
func dictionaryIndices(data arrow.ArrayData) []int32 {
	indices := make([]int32, data.Len())
	switch width, _ := byteWidth(storage(data.DataType()).(*arrow.DictionaryType).IndexType); width {
	case 1:
		convertAll(arrow.GetValues[uint8](data, 1), indices)
	case 2:
		convertAll(arrow.GetValues[uint16](data, 1), indices)
	case 4:
		convertAll(arrow.GetValues[uint32](data, 1), indices)
	default:
		convertAll(arrow.GetValues[uint64](data, 1), indices)
	}
	for i := range bitmap.Validity(data).Unset(0, len(indices)) {
		indices[i] = -1
	}
	return indices
}

func convertAll[From, To number](in []From, out []To) {
	for i, value := range in {
		out[i] = To(value)
	}
}

// dictionaryOf returns a dictionary array's values, or nil: an empty array may come without any.
func dictionaryOf(data arrow.ArrayData) arrow.ArrayData {
	if values, _ := data.Dictionary().(*array.Data); values != nil {
		return values
	}
	return nil
}

func (g *gatherer) copyDictionary(t *arrow.DictionaryType) error {
	dictionaries := make([]arrow.ArrayData, len(g.sources))
	for i, source := range g.sources {
		dictionaries[i] = dictionaryOf(source)
	}
	if len(dictionaries) > 0 && dictionaries[0] != nil && dictionaries[0].Len() > 0 &&
		!slices.ContainsFunc(dictionaries, func(d arrow.ArrayData) bool { return d != dictionaries[0] }) &&
		(isValid(dictionaries[0], 0) || !g.has(zeroRows)) {
		width, _ := byteWidth(t.IndexType)
		g.copyFixed(width)
		g.dictionary = dictionaries[0]
		g.dictionary.Retain()
		return nil
	}

	merged := newDictionaryBuilder(dictionaries)
	defer merged.release()
	indices, codes := make([][]int32, len(g.sources)), make([][]int32, len(g.sources))
	for i, dictionary := range dictionaries {
		if dictionary == nil {
			continue
		}
		indices[i], codes[i] = dictionaryIndices(g.sources[i]), slices.Repeat([]int32{-1}, dictionary.Len())
		for entry := 0; t.Ordered && entry < dictionary.Len(); entry++ {
			codes[i][entry] = merged.code(i, entry)
		}
	}
	out := make([]int32, 0, g.rows)
	for _, s := range g.spans {
		if s.source < 0 {
			out = append(out, make([]int32, s.n)...)
			continue
		}
		for _, index := range indices[s.source][s.start : s.start+s.n] {
			if index < 0 {
				out = append(out, 0)
				continue
			}
			if codes[s.source][index] < 0 {
				codes[s.source][index] = merged.code(s.source, int(index))
			}
			out = append(out, codes[s.source][index])
		}
	}
	if merged.entries.rows == 0 && g.has(zeroRows) {
		merged.entries.add(zeroRows, 0, 1)
	}
	return merged.finish(g.mem, t, out, &g.parts)
}

// dictionaryBuilder numbers the distinct values of some arrays, in the order that it is shown them.
type dictionaryBuilder struct {
	sources []arrow.Array
	keys    []func(row int) []byte
	codes   map[string]int32
	null    int32
	entries selection
}

func newDictionaryBuilder(sources []arrow.ArrayData) *dictionaryBuilder {
	b := &dictionaryBuilder{codes: map[string]int32{}, null: -1}
	b.sources, b.keys = make([]arrow.Array, len(sources)), make([]func(int) []byte, len(sources))
	for i, source := range sources {
		if source != nil {
			b.sources[i] = array.MakeFromData(source)
			b.keys[i] = valueBytes(b.sources[i])
		}
	}
	return b
}

func (b *dictionaryBuilder) code(source, row int) int32 {
	next := int32(b.entries.rows)
	if b.sources[source].IsNull(row) {
		if b.null >= 0 {
			return b.null
		}
		b.null = next
	} else {
		key := b.keys[source](row)
		if code, seen := b.codes[string(key)]; seen {
			return code
		}
		b.codes[string(key)] = next
	}
	b.entries.add(source, row, 1)
	return next
}

// finish adds the indices and the dictionary to out.
func (b *dictionaryBuilder) finish(mem memory.Allocator, t *arrow.DictionaryType, codes []int32, out *parts) (err error) {
	width, _ := byteWidth(t.IndexType)
	if bits := magnitudeBits(t.IndexType); bits < 31 && b.entries.rows > 1<<bits {
		return fmt.Errorf("%d distinct values do not fit %s: %w", b.entries.rows, FormatType(t), ErrOverflow)
	}
	putIndices(out.addBuffer(NewDirtyBuffer(mem, len(codes)*width)), width, codes)
	sources := make([]arrow.ArrayData, len(b.sources))
	for i := range sources {
		if b.sources[i] == nil {
			b.sources[i] = Nulls(mem, t.ValueType, 0)
		}
		sources[i] = b.sources[i].Data()
	}
	out.dictionary, err = gather(mem, t.ValueType, sources, b.entries)
	return err
}

func putIndices(out []byte, width int, codes []int32) {
	switch width {
	case 1:
		convertAll(codes, out)
	case 2:
		convertAll(codes, arrow.GetData[uint16](out))
	case 4:
		convertAll(codes, arrow.GetData[uint32](out))
	default:
		convertAll(codes, arrow.GetData[uint64](out))
	}
}

func (b *dictionaryBuilder) release() {
	for _, source := range b.sources {
		if source != nil {
			source.Release()
		}
	}
}

// valueBytes returns a function that gives the bytes of a value: its own if it is flat, or else its spelling.
func valueBytes(values arrow.Array) func(row int) []byte {
	data := values.Data()
	t := storage(data.DataType())
	var bytes []byte
	var extent func(int) (int, int)
	if width, fixed := byteWidth(t); fixed {
		bytes, extent = BufferBytes(data, 1), fixedExtents(data.Offset(), width)
	} else if arrow.IsBaseBinary(t.ID()) {
		bytes, extent = BufferBytes(data, 2), extents(data)
	} else if view, ok := values.(*array.BinaryView); ok {
		return view.Value
	} else {
		return func(row int) []byte { return []byte(values.ValueStr(row)) }
	}
	return func(row int) []byte {
		start, end := extent(row)
		return bytes[start:end]
	}
}

func (c *caster) decodeDictionary(from *arrow.DictionaryType) (arrow.ArrayData, error) {
	values := dictionaryOf(c.in)
	if values == nil {
		return gather(c.mem, c.to, nil, selection{})
	}
	rows, err := selectIndices(dictionaryIndices(c.in), values.Len())
	if err != nil {
		return nil, err
	}
	// Decoded values can pass 2 GiB where the dictionary does not, so they are widened first.
	if Widens(from.ValueType, c.to) && arrow.IsLargeBinaryLike(c.to.ID()) {
		if values, err = cast(c.mem, values, c.to, allVisible, false); err != nil {
			return nil, err
		}
		defer values.Release()
	}
	return c.castRows(values, rows)
}

func (c *caster) decodeRuns(from arrow.DataType) (arrow.ArrayData, error) {
	data := relabel(c.in, from)
	defer data.Release()
	runs := array.NewRunEndEncodedData(data)
	defer runs.Release()
	var rows selection
	for i := range runs.Len() {
		rows.add(0, runs.GetPhysicalIndex(i), 1)
	}
	return c.castRows(runs.Values().Data(), rows)
}

func (c *caster) castRows(values arrow.ArrayData, rows selection) (arrow.ArrayData, error) {
	decoded, err := gather(c.mem, values.DataType(), []arrow.ArrayData{values}, rows)
	if err != nil {
		return nil, err
	}
	defer decoded.Release()
	return cast(c.mem, decoded, c.to, c.visible, c.rounds)
}

func (c *caster) encodeDictionary(to *arrow.DictionaryType) error {
	values, err := cast(c.mem, c.in, to.ValueType, c.visible, c.rounds)
	if err != nil {
		return err
	}
	defer values.Release()
	builder := newDictionaryBuilder([]arrow.ArrayData{values})
	defer builder.release()
	codes := make([]int32, values.Len())
	for i := range codes {
		if isValid(values, i) {
			codes[i] = builder.code(0, i)
		}
	}
	return builder.finish(c.mem, to, codes, &c.parts)
}

// recodeDictionary keeps a dictionary's entries and their order under types that hold them all.
func (c *caster) recodeDictionary(from, to *arrow.DictionaryType) (arrow.ArrayData, error) {
	values, err := cast(c.mem, dictionaryOf(c.in), to.ValueType, allVisible, false)
	if err != nil {
		return nil, err
	}
	defer values.Release()
	indices := relabel(c.in, from.IndexType)
	defer indices.Release()
	wide, err := cast(c.mem, indices, to.IndexType, allVisible, false)
	if err != nil {
		return nil, err
	}
	defer wide.Release()
	out := array.NewData(c.to, wide.Len(), wide.Buffers(), nil, wide.NullN(), wide.Offset())
	out.SetDictionary(values)
	return out, nil
}
