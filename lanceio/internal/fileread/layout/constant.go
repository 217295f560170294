package layout

import (
	"slices"

	"github.com/lanceflow/lanceflow/lanceio/internal/filepb"
	"github.com/lanceflow/lanceflow/lanceio/internal/fileread/builder"
	"github.com/lanceflow/lanceflow/lanceio/internal/fileread/codec"
	"github.com/lanceflow/lanceflow/lanceio/internal/fileread/fault"
	"github.com/lanceflow/lanceflow/lanceio/internal/fileread/fetch"
)

// constant decodes a page whose values are all null or all the same. Its buffers are the value,
// unless that is null or inline, and then either both kinds of levels or neither.
type constant struct{ window }

// firstEntries are indices that all pick a dictionary's first entry.
var firstEntries [4096]uint32

func (l *Leaf) openConstant(page *fetch.Page, stored *filepb.ConstantLayout) (fetch.Decoder, error) {
	values := l.values()
	c := &constant{window{leaf: l, appendValues: func(start, end int) { values.AppendZeros(end - start) }}}
	c.valueSize, c.rowCeiling, c.levels.n = values.ValueSize(), page.Source.RowCeiling, int(page.Rows)
	if len(page.Buffers) > 3 || len(page.Buffers)%2 == 1 && stored.InlineValue != nil {
		return nil, fault.Damaged("a constant page has %d buffers", len(page.Buffers))
	}
	loaded, err := page.Load(page.Buffers...)
	if err != nil {
		return nil, err
	}
	var buffers [][]byte
	for _, buffer := range page.Buffers {
		buffers = append(buffers, loaded.Bytes(buffer))
	}
	hasValue := stored.InlineValue != nil || len(buffers)%2 == 1
	if hasValue {
		if err := c.readValue(stored.InlineValue, buffers); err != nil {
			return nil, err
		}
	}

	layers := stored.GetLayers()
	isEmptyStruct := values.Kind == builder.Struct && len(values.Stored) == 0
	if isEmptyStruct && len(buffers) == 0 {
		// Official writers store empty structs, which they allow no nulls, as a page of nulls.
		layers = slices.Repeat([]filepb.RepDefLayer{filepb.RepDefLayer_REPDEF_ALL_VALID_ITEM}, len(l.Path))
	}
	if c.structure, err = newStructure(l.Path, layers); err != nil {
		return nil, err
	}
	if len(buffers) >= 2 {
		if err := c.readLevels(page, stored, buffers[len(buffers)-2], buffers[len(buffers)-1]); err != nil {
			return nil, err
		}
	}
	if err := c.structure.check(c.levels); err != nil {
		return nil, err
	}
	switch {
	case hasValue || isEmptyStruct:
	case c.levels.def == nil && len(l.Path) == 1 && c.structure.maxDef == 1:
		c.appendValues = func(start, end int) { values.AppendNulls(end - start) }
	case values.Kind != builder.Null && (c.levels.def == nil || slices.Contains(c.levels.def, 0)):
		return nil, fault.Damaged("a page of nulls has a value")
	}
	return c, nil
}

func (c *constant) readLevels(page *fetch.Page, stored *filepb.ConstantLayout, rep, def []byte) (err error) {
	if c.levels.rep, err = pageLevels(stored.GetRepCompression(), rep, stored.GetNumRepValues(), page.Source.Ceiling); err != nil {
		return err
	}
	if c.levels.def, err = pageLevels(stored.GetDefCompression(), def, stored.GetNumDefValues(), page.Source.Ceiling); err != nil {
		return err
	}
	rows := page.Rows
	if c.levels.rep != nil {
		c.levels.n, rows = len(c.levels.rep), 0
		for _, level := range c.levels.rep {
			if level == c.structure.maxRep {
				rows++
			}
		}
	}
	if rows != page.Rows || c.levels.def != nil && len(c.levels.def) != c.levels.n {
		return errRows
	}
	return nil
}

var plainLevels = &filepb.CompressiveEncoding{Compression: &filepb.CompressiveEncoding_Flat{Flat: &filepb.Flat{BitsPerValue: 16}}}

func pageLevels(encoding *filepb.CompressiveEncoding, data []byte, n uint64, ceiling int64) ([]uint16, error) {
	if encoding == nil {
		encoding, n = plainLevels, uint64(len(data)/2)
	}
	reader, err := newLevelReader(encoding, ceiling)
	if err != nil || n == 0 {
		return nil, err
	}
	return reader.read(data, int(n))
}

func (c *constant) readValue(inline []byte, buffers [][]byte) error {
	parts := [][]byte{inline}
	if inline == nil {
		parts = splitValue(buffers[0])
	}
	values := c.leaf.values()
	value := values.Scratch()
	switch {
	case len(parts) == 1 && value.Kind == builder.Bool && len(parts[0]) > 0:
		value.Extend(1)[0] = parts[0][0] & 1
	case len(parts) == 1 && value.Kind == builder.Fixed && len(parts[0]) == value.Width:
		copy(value.Extend(1), parts[0])
	case len(parts) == 2 && value.Kind == builder.Binary && (len(parts[0]) == 8 || len(parts[0]) == 16):
		width := len(parts[0]) / 2
		start, end := codec.Word(parts[0], width), codec.Word(parts[0][width:], width)
		if start > end || end > uint64(len(parts[1])) {
			return codec.ErrOffsets
		}
		value.AppendBytes(parts[1][start:end])
		value.EndValue()
	default:
		return fault.Damaged("a constant page's value is no %s", values.Type)
	}
	entries := builder.NewEntries(value)
	c.valueSize = entries.ValueSize(values)
	c.appendValues = func(start, end int) {
		if values.Kind == builder.Fixed || values.Kind == builder.Bool {
			builder.Fill(values.Extend(end-start), value.Data())
			return
		}
		for ; start < end; start += len(firstEntries) {
			values.AppendEntries(entries, firstEntries[:min(end-start, len(firstEntries))])
		}
	}
	return nil
}

// splitValue returns the Arrow buffers of one value, which follow their number and sizes, or nil.
func splitValue(data []byte) [][]byte {
	if len(data) < 4 {
		return nil
	}
	count := int(codec.Word(data, 4))
	if count > 2 || len(data) < 4+4*count {
		return nil
	}
	var parts [][]byte
	rest := data[4+4*count:]
	for i := range count {
		size := codec.Word(data[4+4*i:], 4)
		if size > uint64(len(rest)) {
			return nil
		}
		parts, rest = append(parts, rest[:size]), rest[size:]
	}
	return parts
}

func (c *constant) Decode(rows fetch.Range, limit int64) (int64, error) {
	room := limit - c.leaf.size()
	if room <= 0 {
		return 0, nil
	}
	if err := c.skipTo(rows.Start); err != nil {
		return 0, err
	}
	err := c.appendTo(rows.End, room)
	return c.row - rows.Start, err
}
