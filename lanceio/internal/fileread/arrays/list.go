package arrays

import (
	"github.com/lanceflow/lanceflow/lanceio/internal/filepb"
	"github.com/lanceflow/lanceflow/lanceio/internal/fileread/builder"
	"github.com/lanceflow/lanceflow/lanceio/internal/fileread/codec"
	"github.com/lanceflow/lanceflow/lanceio/internal/fileread/fault"
	"github.com/lanceflow/lanceflow/lanceio/internal/fileread/fetch"
)

// List is a column of list offsets.
type List struct {
	// Items counts the items of all lists.
	Items int64
	// StartItems starts to read some of the items into the list's child.
	StartItems func(items []fetch.Range) fetch.Stream

	dst   *builder.Vector
	pages map[*fetch.PageInfo]listInfo
}

type listInfo struct {
	*filepb.ArrayList
	firstItem int64
}

// NewList reads the description of every page, since each one's items follow those of the pages before it.
func NewList(dst *builder.Vector, column *fetch.Column) (*List, error) {
	l := &List{dst: dst, pages: make(map[*fetch.PageInfo]listInfo, len(column.Pages))}
	for i := range column.Pages {
		var encoding filepb.ArrayEncoding
		if err := fetch.Describe(column.Pages[i].Encoding, filepb.ArrayEncodingURL, &encoding); err != nil {
			return nil, err
		}
		list := encoding.GetList()
		if list == nil {
			return nil, fault.Unsupported("the encoding %s for %s in file version 2.0", fault.Variant(&encoding), dst.Type)
		}
		if list.GetNumItems() > uint64(1<<60-l.Items) {
			return nil, codec.ErrOffsets
		}
		l.pages[&column.Pages[i]] = listInfo{list, l.Items}
		l.Items += int64(list.GetNumItems())
	}
	return l, nil
}

// Open implements [fetch.Opener].
func (l *List) Open(page *fetch.Page) (fetch.Decoder, error) {
	info := l.pages[page.PageInfo]
	f, err := opener{page: page, wanted: page.Wanted}.offsets(info.GetOffsets(), info.GetNullOffsetAdjustment())
	if err != nil {
		return nil, err
	}
	for i, items := range f.items {
		if uint64(items.End) > info.GetNumItems() {
			return nil, codec.ErrOffsets
		}
		f.items[i] = fetch.Range{Start: info.firstItem + items.Start, End: info.firstItem + items.End}
	}
	return &listPage{list: l, offsets: f}, nil
}

type listPage struct {
	list    *List
	offsets *offsets
	items   fetch.Stream
	// used counts the items of the lists that have been appended.
	used int64
}

// Decode decodes items first, and then appends the lists whose items are all there.
func (p *listPage) Decode(rows fetch.Range, limit int64) (int64, error) {
	dst := p.list.dst
	room := limit - dst.OwnSize()
	if room <= 0 {
		return 0, nil
	}
	if p.items == nil {
		p.items = p.list.StartItems(p.offsets.items)
	}
	rows.End = min(rows.End, rows.Start+1+room/8)
	first := p.offsets.start(rows.Start)
	decoded, err := p.items.Fill(p.used+p.offsets.start(rows.End)-first, limit)
	if err != nil {
		return 0, err
	}
	if rows.End = rows.Start + p.offsets.within(rows, decoded-p.used); rows.End > rows.Start {
		p.offsets.extend(dst, rows, dst.End())
		p.used += p.offsets.start(rows.End) - first
	}
	return rows.End - rows.Start, nil
}
