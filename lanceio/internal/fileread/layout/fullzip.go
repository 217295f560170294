package layout

import (
	"cmp"
	"encoding/binary"
	"slices"
	"sort"

	"github.com/lanceflow/lanceflow/lanceio/internal/filepb"
	"github.com/lanceflow/lanceflow/lanceio/internal/fileread/builder"
	"github.com/lanceflow/lanceflow/lanceio/internal/fileread/codec"
	"github.com/lanceflow/lanceflow/lanceio/internal/fileread/fault"
	"github.com/lanceflow/lanceflow/lanceio/internal/fileread/fetch"
)

// fullZip decodes a page in which each entry is a control word, with its repetition level above its
// definition level, and then its value. A fixed-width value is there even when it is null.
// A value of variable width follows its length, and a null has neither.
type fullZip struct {
	leaf      *Leaf
	structure *structure
	page      *fetch.Page

	controlBytes, defBits int
	fixed                 codec.FixedValues
	variable              codec.VariableValue
	width                 int // of a value, or of its length
	// codes gathers the values of a step, if they are FSST codes, for text to expand together.
	codes *builder.Vector
	text  codec.Text

	// index holds the position of each wanted row and of the row after them, unless rows have one size.
	index      fetch.Loaded
	indexBytes int64

	rep, def []uint16
}

func (l *Leaf) openFullZip(page *fetch.Page, stored *filepb.FullZipLayout) (_ fetch.Decoder, err error) {
	z := &fullZip{leaf: l, page: page, defBits: int(stored.GetBitsDef())}
	if z.structure, err = newStructure(l.Path, stored.GetLayers()); err != nil {
		return nil, err
	}
	if stored.GetBitsRep() > 16 || stored.GetBitsDef() > 16 || (stored.GetBitsRep() > 0) != (z.structure.maxRep > 0) {
		return nil, fault.Damaged("a page's levels do not match its nesting")
	}
	if z.controlBytes = int(stored.GetBitsRep()+stored.GetBitsDef()+7) / 8; z.controlBytes == 3 {
		z.controlBytes = 4
	}
	if err := z.prepareValues(stored); err != nil {
		return nil, err
	}
	if err := z.readIndex(); err != nil {
		return nil, err
	}
	for _, rows := range page.Wanted {
		span, err := z.span(rows)
		if err != nil {
			return nil, err
		}
		page.Plan(span)
	}
	return z, nil
}

func (z *fullZip) prepareValues(stored *filepb.FullZipLayout) (err error) {
	values, encoding := z.leaf.values(), stored.GetValueCompression()
	switch bits := stored.GetBitsPerOffset(); {
	case (bits == 32 || bits == 64) && encoding.GetFsst() != nil:
		z.width, z.codes = int(bits/8), values.Scratch()
		z.text, err = codec.ForFSSTValues(encoding, values)
	case bits == 32 || bits == 64:
		z.width = int(bits / 8)
		z.variable, err = codec.ForVariableValues(encoding, values, z.page.Source.Ceiling)
	case bits != 0:
		err = fault.Unsupported("a length of %d bits", bits)
	default:
		z.fixed, z.width, err = codec.ForFixedValues(encoding, values)
		if err == nil && uint64(stored.GetBitsPerValue()) != 8*uint64(z.width) {
			err = fault.Damaged("a page stores %d bits of values that have %d", stored.GetBitsPerValue(), 8*z.width)
		}
	}
	return err
}

func (z *fullZip) readIndex() (err error) {
	buffers, rows := z.page.Buffers, z.page.Rows
	if len(buffers) == 1 && z.fixed != nil && z.structure.maxRep == 0 {
		if stride := int64(z.controlBytes + z.width); stride > 0 && (buffers[0].Size%stride != 0 || buffers[0].Size/stride != rows) {
			return fault.Damaged("%d bytes do not hold %d rows of %d", buffers[0].Size, rows, stride)
		}
		return nil
	}
	if len(buffers) != 2 {
		return fault.Damaged("a full-zip page has %d buffers", len(buffers))
	}
	z.indexBytes = buffers[1].Size / (rows + 1)
	if buffers[1].Size%(rows+1) != 0 || z.indexBytes != 1 && z.indexBytes != 2 && z.indexBytes != 4 && z.indexBytes != 8 {
		return fault.Damaged("a page's index does not match its rows")
	}
	spans := make([]fetch.Span, len(z.page.Wanted))
	for i, wanted := range z.page.Wanted {
		spans[i] = buffers[1].Part(wanted.Start*z.indexBytes, (wanted.End+1)*z.indexBytes)
	}
	z.index, err = z.page.Load(spans...)
	return err
}

func (z *fullZip) position(row int64) uint64 {
	if z.indexBytes == 0 {
		return uint64(row) * uint64(z.controlBytes+z.width)
	}
	return codec.Word(z.index.Bytes(z.page.Buffers[1].Part(row*z.indexBytes, (row+1)*z.indexBytes)), int(z.indexBytes))
}

func (z *fullZip) span(rows fetch.Range) (fetch.Span, error) {
	start, end := z.position(rows.Start), z.position(rows.End)
	if start > end || end > uint64(z.page.Buffers[0].Size) {
		return fetch.Span{}, codec.ErrOffsets
	}
	return z.page.Buffers[0].Part(int64(start), int64(end)), nil
}

func (z *fullZip) Decode(rows fetch.Range, limit int64) (int64, error) {
	room := limit - z.leaf.size()
	if room <= 0 {
		return 0, nil
	}
	values := z.leaf.values()
	start, step := z.position(rows.Start), uint64(min(room, fetch.StepBytes))
	most := min(rows.End-rows.Start, stepEntries, 1+room/values.ValueSize())
	n := max(1, int64(sort.Search(int(most), func(i int) bool { return z.position(rows.Start+int64(i)+1)-start > step })))
	span, err := z.span(fetch.Range{Start: rows.Start, End: rows.Start + n})
	if err != nil {
		return 0, err
	}
	data, err := z.page.Bytes(span)
	if err != nil {
		return 0, err
	}
	if z.fixed != nil && z.controlBytes == 0 {
		if int64(len(data)) != n*int64(z.width) {
			return 0, errRows
		}
		z.fixed(values, data, int(n))
		return n, z.structure.apply(levels{n: int(n)}, int(n))
	}
	if z.codes != nil && z.structure.maxRep == 0 && z.controlBytes <= 1 && z.width == 4 {
		return n, z.unzipText(data, int(n))
	}
	return z.unzip(data, n, values.Size()+room)
}

// unzipText is [fullZip.unzip] for FSST strings outside lists, as official Lance writes a column with a few long ones.
func (z *fullZip) unzipText(data []byte, rows int) error {
	z.codes.Reset()
	values, codes, end := z.leaf.values(), z.codes.Reserve(len(data)), 0
	ends := values.ExtendOffsets(rows)
	z.def = slices.Grow(z.def[:0], rows)[:rows]
	for row := range ends {
		if z.def[row] = 0; z.controlBytes > 0 && len(data) > 0 {
			z.def[row], data = uint16(data[0]), data[1:]
		}
		if z.def[row] == 0 {
			if len(data) < 4 || int(binary.LittleEndian.Uint32(data)) > len(data)-4 {
				return errRows
			}
			size := copy(codes[end:], data[4:][:binary.LittleEndian.Uint32(data)])
			end, data = end+size, data[4+size:]
		}
		ends[row] = int64(end)
	}
	if len(data) > 0 {
		return errRows
	}
	entries := levels{def: z.def, n: rows}
	if err := cmp.Or(z.text.Append(values, codes[:end], ends), z.structure.check(entries)); err != nil {
		return err
	}
	return z.structure.apply(entries, rows)
}

// unzip appends the rows in data. It stops at an earlier row once the values have grown to limit bytes.
func (z *fullZip) unzip(data []byte, rows, limit int64) (int64, error) {
	values, s := z.leaf.values(), z.structure
	before, begun, dst := values.Len, int64(0), values
	if z.codes != nil {
		dst = z.codes
		dst.Reset()
	}
	z.rep, z.def = z.rep[:0], z.def[:0]
	for len(data) > 0 {
		if len(data) < z.controlBytes {
			return 0, errRows
		}
		var control uint64
		if z.controlBytes > 0 {
			control = codec.Word(data, z.controlBytes)
		}
		rep, def := uint16(control>>z.defBits), uint16(control&(1<<z.defBits-1))
		excess := values.Size() - limit
		if rep == s.maxRep {
			if begun > 0 && begun < rows && excess >= 0 {
				rows = begun
				break
			}
			begun++
		}
		if begun == 0 || begun > rows {
			return 0, errRows
		}
		if excess > z.page.Source.RowCeiling {
			return 0, fault.RowTooLarge(z.page.Source.RowCeiling)
		}
		z.rep, z.def, data = append(z.rep, rep), append(z.def, def), data[z.controlBytes:]
		if def <= s.visible {
			var err error
			if data, err = z.appendValue(dst, data, def == 0); err != nil {
				return 0, err
			}
		}
	}
	if z.codes != nil {
		ends := values.ExtendOffsets(dst.Len)
		copy(ends, dst.Offsets[1:])
		if err := z.text.Append(values, dst.Data(), ends); err != nil {
			return 0, err
		}
	}
	entries := levels{rep: z.rep, def: z.def, n: len(z.def)}
	if s.maxRep == 0 {
		entries.rep = nil
	}
	if begun != rows {
		return 0, errRows
	}
	if err := s.check(entries); err != nil {
		return 0, err
	}
	return rows, s.apply(entries, values.Len-before)
}

func (z *fullZip) appendValue(dst *builder.Vector, data []byte, valid bool) (rest []byte, err error) {
	switch {
	case z.fixed != nil && len(data) < z.width:
		return nil, errRows
	case z.fixed != nil:
		z.fixed(dst, data[:z.width], 1)
		return data[z.width:], nil
	case !valid:
		dst.AppendZeros(1)
		return data, nil
	}
	value, rest, err := codec.CutValue(data, z.width)
	if err != nil {
		return nil, err
	}
	if z.codes == nil {
		return rest, z.variable(dst, value)
	}
	dst.AppendBytes(value)
	dst.EndValue()
	return rest, nil
}
