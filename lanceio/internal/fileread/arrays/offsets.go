package arrays

import (
	"encoding/binary"
	"sort"

	"github.com/lanceflow/lanceflow/lanceio/internal/filepb"
	"github.com/lanceflow/lanceflow/lanceio/internal/fileread/builder"
	"github.com/lanceflow/lanceflow/lanceio/internal/fileread/codec"
	"github.com/lanceflow/lanceflow/lanceio/internal/fileread/fault"
	"github.com/lanceflow/lanceflow/lanceio/internal/fileread/fetch"
)

// offsets holds where each wanted string or list ends, in 64 bits. A null's end has nullMark added to it.
type offsets struct {
	ends     *buffer
	nullMark uint64
	hasNulls bool
	// items lists the bytes or list items of the wanted rows.
	items []fetch.Range
}

func (o opener) offsets(encoding *filepb.ArrayEncoding, nullMark uint64) (_ *offsets, err error) {
	if nullMark > 1<<62 {
		return nil, codec.ErrOffsets
	}
	before := opener{page: o.page}
	for _, rows := range o.wanted {
		before.wanted = append(before.wanted, fetch.Range{Start: max(rows.Start-1, 0), End: rows.End})
	}
	f := &offsets{nullMark: nullMark}
	if f.ends, err = before.plainBuffer(encoding, 64); err != nil {
		return nil, err
	}
	last := uint64(0)
	for i, rows := range o.wanted {
		data, err := f.ends.bytes(before.wanted[i])
		if err != nil {
			return nil, err
		}
		for ; len(data) > 0; data = data[8:] {
			end := binary.LittleEndian.Uint64(data)
			if end >= nullMark {
				end, f.hasNulls = end-nullMark, true
			}
			if end < last || end >= max(nullMark, 1) {
				return nil, codec.ErrOffsets
			}
			last = end
		}
		if items := (fetch.Range{Start: f.start(rows.Start), End: f.start(rows.End)}); items.End > items.Start {
			f.items = append(f.items, items)
		}
	}
	return f, nil
}

// stored returns the ends of rows that were checked when the page was opened.
func (f *offsets) stored(rows fetch.Range) []byte {
	data, _ := f.ends.bytes(rows)
	return data
}

// start returns where a wanted row, or the row after one, starts.
func (f *offsets) start(row int64) int64 {
	if row == 0 {
		return 0
	}
	end := binary.LittleEndian.Uint64(f.stored(fetch.Range{Start: row - 1, End: row}))
	if end >= f.nullMark {
		end -= f.nullMark
	}
	return int64(end)
}

// within counts the leading rows that have at most this many items together.
func (f *offsets) within(rows fetch.Range, items int64) int64 {
	first := f.start(rows.Start)
	return int64(sort.Search(int(rows.End-rows.Start), func(i int) bool { return f.start(rows.Start+int64(i)+1)-first > items }))
}

// extend adds rows to dst, as if the first started at base, and returns their ends.
func (f *offsets) extend(dst *builder.Vector, rows fetch.Range, base int64) []int64 {
	shift, data := base-f.start(rows.Start), f.stored(rows)
	ends := dst.ExtendOffsets(len(data) / 8)
	for i := range ends {
		ends[i] = int64(binary.LittleEndian.Uint64(data[8*i:])) + shift
	}
	if f.hasNulls {
		mark := int64(f.nullMark)
		for i, valid := 0, dst.Validity(len(ends)); i < len(ends); i++ {
			if valid[i] = 1; ends[i]-shift >= mark {
				ends[i], valid[i] = ends[i]-mark, 0
			}
		}
	}
	return ends
}

type stringNode struct {
	offsets *offsets
	data    *buffer
	text    codec.Text
}

func (o opener) strings(encoding *filepb.ArrayEncoding, like *builder.Vector) (_ node, err error) {
	var s stringNode
	if e := encoding.GetFsst(); e != nil {
		if s.text, err = codec.NewFSSTText(e.GetSymbolTable()); err != nil {
			return nil, err
		}
		encoding = e.GetBinary()
	}
	e := encoding.GetBinary()
	if e == nil || like.Kind != builder.Binary {
		return nil, fault.Damaged("a page of strings is in a column of %s", like.Type)
	}
	if s.offsets, err = o.offsets(e.GetIndices(), e.GetNullAdjustment()); err != nil {
		return nil, err
	}
	s.data, err = opener{page: o.page, wanted: s.offsets.items, stream: o.stream}.plainBuffer(e.GetBytes(), 8)
	return s, err
}

func (s stringNode) fit(rows fetch.Range, room int64) int64 {
	rows.End = min(rows.End, rows.Start+room/8)
	return max(s.offsets.within(rows, room), 1)
}

func (s stringNode) appendRows(dst *builder.Vector, rows fetch.Range) error {
	var data []byte
	if items := (fetch.Range{Start: s.offsets.start(rows.Start), End: s.offsets.start(rows.End)}); items.End > items.Start {
		var err error
		if data, err = s.data.bytes(items); err != nil {
			return err
		}
	}
	return s.text.Append(dst, data, s.offsets.extend(dst, rows, 0))
}
