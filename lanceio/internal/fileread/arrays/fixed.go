package arrays

import (
	"math"

	"github.com/lanceflow/lanceflow/internal/foundation/bitmap"
	"github.com/lanceflow/lanceflow/lanceio/internal/filepb"
	"github.com/lanceflow/lanceflow/lanceio/internal/fileread/builder"
	"github.com/lanceflow/lanceflow/lanceio/internal/fileread/fault"
	"github.com/lanceflow/lanceflow/lanceio/internal/fileread/fetch"
)

// fixed is a node whose rows add at most size bytes each.
type fixed struct {
	size int64
	add  func(dst *builder.Vector, rows fetch.Range, n int) error
}

func (f fixed) fit(rows fetch.Range, room int64) int64 {
	return min(rows.End-rows.Start, max(room/f.size, 1))
}

func (f fixed) appendRows(dst *builder.Vector, rows fetch.Range) error {
	return f.add(dst, rows, int(rows.End-rows.Start))
}

func (o opener) flat(e *filepb.ArrayFlat, like *builder.Vector) (node, error) {
	bits := 8 * like.PlainWidth()
	if like.Kind == builder.Bool {
		bits = 1
	}
	values, err := o.buffer(e, bits)
	return fixed{like.ValueSize(), func(dst *builder.Vector, rows fetch.Range, n int) error {
		data, err := values.bytes(rows)
		switch {
		case err != nil:
		case bits == 1:
			bitmap.Unpack(dst.Extend(n), data, int(rows.Start%8))
		default:
			copy(dst.Extend(n), data)
		}
		return err
	}}, err
}

func (o opener) nullable(e *filepb.ArrayNullable, like *builder.Vector) (node, error) {
	switch {
	case e.GetNoNulls() != nil:
		return o.open(e.GetNoNulls().GetValues(), like)
	case e.GetAllNulls() != nil:
		return fixed{like.ValueSize(), func(dst *builder.Vector, _ fetch.Range, n int) error {
			dst.AppendNulls(n)
			return nil
		}}, nil
	}
	validity, err := o.aside().plainBuffer(e.GetSomeNulls().GetValidity(), 1)
	if err != nil {
		return nil, err
	}
	values, err := o.open(e.GetSomeNulls().GetValues(), like)
	return someNulls{values, validity}, err
}

type someNulls struct {
	node
	validity *buffer
}

func (s someNulls) appendRows(dst *builder.Vector, rows fetch.Range) error {
	valid, err := s.validity.bytes(rows)
	if err != nil {
		return err
	}
	if err := s.node.appendRows(dst, rows); err != nil {
		return err
	}
	bitmap.Unpack(dst.Validity(int(rows.End-rows.Start)), valid, int(rows.Start%8))
	return nil
}

func (o opener) fixedSizeList(e *filepb.ArrayFixedSizeList, like *builder.Vector) (node, error) {
	dimension := int64(like.Width)
	if like.Kind != builder.FixedList || int64(e.GetDimension()) != dimension {
		return nil, fault.Damaged("a page of lists of %d items is in a column of %s", e.GetDimension(), like.Type)
	}
	scale := func(rows fetch.Range) fetch.Range {
		return fetch.Range{Start: rows.Start * dimension, End: rows.End * dimension}
	}
	inner := opener{page: o.page, stream: o.stream, nested: true}
	for _, rows := range o.wanted {
		if rows.End > math.MaxInt64/dimension {
			return nil, errShort
		}
		inner.wanted = append(inner.wanted, scale(rows))
	}
	items, err := inner.open(e.GetItems(), like.Children[0])
	return fixed{like.ValueSize(), func(dst *builder.Vector, rows fetch.Range, n int) error {
		dst.Len += n
		return items.appendRows(dst.Children[0], scale(rows))
	}}, err
}

func (o opener) packedStruct(e *filepb.ArrayPackedStruct, like *builder.Vector) (node, error) {
	bits := 8 * like.PackedWidth()
	fits := bits > 0 && len(e.GetInner()) == len(like.Stored)
	for i := 0; fits && i < len(like.Stored); i++ {
		fits = packedBits(e.GetInner()[i]) == uint64(8*like.Stored[i].PlainWidth())
	}
	if !fits {
		return nil, fault.Unsupported("a struct packed in another way than as the plain fields of %s", like.Type)
	}
	values, err := o.buffer(&filepb.ArrayFlat{BitsPerValue: uint64(bits), Buffer: e.GetBuffer()}, bits)
	return fixed{like.ValueSize(), func(dst *builder.Vector, rows fetch.Range, n int) error {
		data, err := values.bytes(rows)
		if err == nil {
			dst.AppendPacked(data, n)
		}
		return err
	}}, err
}

// packedBits returns the width of a packed struct's field, or 0 if it is not plain.
func packedBits(e *filepb.ArrayEncoding) uint64 {
	if inner := e.GetNullable().GetNoNulls(); inner != nil {
		return packedBits(inner.GetValues())
	}
	if list := e.GetFixedSizeList(); list != nil {
		return uint64(list.GetDimension()) * packedBits(list.GetItems())
	}
	return e.GetFlat().GetBitsPerValue()
}

// dictionary reads indices. A column of a dictionary type has its nulls among the entries.
// In any other, index 0 is null and the entries count from 1.
func (o opener) dictionary(e *filepb.ArrayDictionary, like *builder.Vector) (node, error) {
	if o.nested {
		return nil, fault.Unsupported("a dictionary inside a fixed-size list or another dictionary")
	}
	entries, err := o.entries(e, like.Scratch())
	if err != nil {
		return nil, err
	}
	flat, err := plainFlat(e.GetIndices())
	if err != nil {
		return nil, err
	}
	bits := flat.GetBitsPerValue()
	if bits != 8 && bits != 16 && bits != 32 && bits != 64 {
		return nil, fault.Damaged("dictionary indices have %d bits", bits)
	}
	words := builder.Words(int(bits / 8))
	stored, err := o.flat(flat, words)
	first := uint32(1)
	if like.Kind == builder.Dictionary {
		first = 0
	}
	var widened []uint32
	return fixed{entries.ValueSize(like), func(dst *builder.Vector, rows fetch.Range, _ int) error {
		words.Reset()
		if err := stored.appendRows(words, rows); err != nil {
			return err
		}
		indices := words.Indices(&widened)
		for i, index := range indices {
			if int(index) >= entries.Len()+int(first) {
				return fault.Damaged("index %d lies outside a dictionary of %d entries", index, entries.Len())
			}
			indices[i] = index - first // Zero wraps around to NoEntry.
		}
		dst.AppendEntries(entries, indices)
		return nil
	}}, err
}

func (o opener) entries(e *filepb.ArrayDictionary, values *builder.Vector) (*builder.Entries, error) {
	all := fetch.Range{End: int64(e.GetNumDictionaryItems())}
	if all.End > o.page.Source.Ceiling/values.ValueSize() {
		return nil, fault.Damaged("a dictionary claims to hold %d entries", all.End)
	}
	if all.End > 0 {
		items, err := opener{page: o.page, wanted: []fetch.Range{all}, nested: true}.open(e.GetItems(), values)
		if err != nil {
			return nil, err
		}
		if err := items.appendRows(values, all); err != nil {
			return nil, err
		}
	}
	return builder.NewEntries(values), nil
}
