package page

import (
	"bytes"
	"math"

	"github.com/lanceflow/lanceflow/internal/foundation/bitmap"
	"github.com/lanceflow/lanceflow/lanceio/internal/filepb"
)

// This file writes version 2.0, whose pages are Arrow-like buffers under a tree of descriptions.
// Lists and structs have columns of their own there, so a definition level only tells a null from a value.

type arrayEncoding = *filepb.ArrayEncoding

// arrayPage collects the buffers of a page.
type arrayPage struct {
	*Encoder
	column  *Column
	buffers []extent
}

func (e *Encoder) writeArray(c *Column, p Page) error {
	a := arrayPage{Encoder: e, column: c}
	valid := p.Def
	for i := range valid {
		valid[i] ^= 1
	}
	var description arrayEncoding
	switch v := &p.Values; {
	case p.Dictionary != nil:
		description = a.arrowDictionary(v, valid, p.Dictionary)
	case v.Fields != nil:
		description = a.packedStruct(v)
	case v.Variable():
		description = a.strings(v, valid)
	default:
		description = a.fixed(v, valid, 0)
	}
	return c.addPage(0, p.Rows, filepb.ArrayEncodingURL, description, a.buffers)
}

// WriteLists writes a 2.0 page of lists. Each has the end of its items, counted from the page's first,
// or the complement of that if it is null. It overwrites ends.
func (e *Encoder) WriteLists(c *Column, ends []int) error {
	items := max(ends[len(ends)-1], ^ends[len(ends)-1])
	for i, end := range ends {
		if end < 0 {
			ends[i] = ^end + items + 1
		}
	}
	a := arrayPage{Encoder: e, column: c}
	list := &filepb.ArrayList{Offsets: a.offsets(ends), NullOffsetAdjustment: uint64(items + 1), NumItems: uint64(items)}
	description := &filepb.ArrayEncoding{ArrayEncoding: &filepb.ArrayEncoding_List{List: list}}
	return c.addPage(0, len(ends), filepb.ArrayEncodingURL, description, a.buffers)
}

// WriteStructs writes the one page of a 2.0 struct column, which only counts rows.
func (e *Encoder) WriteStructs(c *Column, rows int) error {
	description := &filepb.ArrayEncoding{ArrayEncoding: &filepb.ArrayEncoding_Struct{Struct: &filepb.ArrayStruct{}}}
	return c.addPage(0, rows, filepb.ArrayEncodingURL, description, nil)
}

func (a *arrayPage) buffer(data []byte) *filepb.ArrayBuffer {
	a.buffers = append(a.buffers, a.out.buffer(data))
	return &filepb.ArrayBuffer{BufferIndex: uint32(len(a.buffers) - 1)}
}

func flatArray(bits int, buffer *filepb.ArrayBuffer) arrayEncoding {
	return &filepb.ArrayEncoding{ArrayEncoding: &filepb.ArrayEncoding_Flat{Flat: &filepb.ArrayFlat{BitsPerValue: uint64(bits), Buffer: buffer}}}
}

func (a *arrayPage) bitmap(flags []byte) arrayEncoding {
	return flatArray(1, a.buffer(bitmap.Append(scratch[byte](a.Encoder, len(flags)/8+1)[:0], flags)))
}

func (a *arrayPage) offsets(ends []int) arrayEncoding {
	return noNulls(flatArray(64, a.buffer(Bytes(ends))))
}

func nullable(n *filepb.ArrayNullable) arrayEncoding {
	return &filepb.ArrayEncoding{ArrayEncoding: &filepb.ArrayEncoding_Nullable{Nullable: n}}
}

func noNulls(values arrayEncoding) arrayEncoding {
	return nullable(&filepb.ArrayNullable{Nullability: &filepb.ArrayNullable_NoNulls{NoNulls: &filepb.ArrayNullable_NoNull{Values: values}}})
}

func fixedSizeListArray(dim int, items arrayEncoding) arrayEncoding {
	return &filepb.ArrayEncoding{ArrayEncoding: &filepb.ArrayEncoding_FixedSizeList{
		FixedSizeList: &filepb.ArrayFixedSizeList{Dimension: uint32(dim), Items: items},
	}}
}

// fixed writes what lies under depth fixed-size lists. An empty valid means no nulls.
func (a *arrayPage) fixed(v *Values, valid []byte, depth int) arrayEncoding {
	if v.Null || depth == 0 && len(valid) > 0 && bytes.IndexByte(valid, 1) < 0 {
		return nullable(&filepb.ArrayNullable{Nullability: &filepb.ArrayNullable_AllNulls{AllNulls: &filepb.ArrayNullable_AllNull{}}})
	}
	some := &filepb.ArrayNullable_SomeNull{}
	if len(valid) > 0 {
		some.Validity = a.bitmap(valid)
	}
	switch {
	case depth < len(v.Dims):
		some.Values = fixedSizeListArray(v.Dims[depth], a.fixed(v, v.itemValid(depth, 0, v.Len), depth+1))
	case v.Bools:
		some.Values = a.bitmap(v.Data)
	default:
		some.Values = flatArray(v.itemBits(), a.buffer(v.Data))
	}
	if len(valid) == 0 {
		return noNulls(some.Values)
	}
	return nullable(&filepb.ArrayNullable{Nullability: &filepb.ArrayNullable_SomeNulls{SomeNulls: some}})
}

// strings gives short text with few distinct values a dictionary, whose indices are bytes that count from 1.
func (a *arrayPage) strings(v *Values, valid []byte) arrayEncoding {
	hints := &a.column.Hints
	if v.Text && v.OffsetWidth == 4 && hints.compression == "" {
		if indices, dictionary := a.tryDictionary(a.column, v, math.MaxUint8); dictionary != nil {
			small := scratch[byte](a.Encoder, v.Len)
			for i, index := range View[uint32](indices.Data) {
				small[i] = byte(index + 1)
			}
			for i, flag := range valid {
				small[i] *= flag
			}
			return dictionaryArray(noNulls(flatArray(8, a.buffer(small))), a.binary(dictionary, nil), dictionary.Len)
		}
	}
	if hints.compression == "fsst" && v.OffsetWidth == 4 && len(v.all()) >= minCompressedBytes {
		stored := a.binary(a.fsstEach(a.column, v), valid)
		return &filepb.ArrayEncoding{ArrayEncoding: &filepb.ArrayEncoding_Fsst{
			Fsst: &filepb.ArrayFsst{Binary: stored, SymbolTable: a.column.symbols.table.Marshal()},
		}}
	}
	return a.binary(v, valid)
}

// binary writes where each value ends, moved past the end of the bytes for a null, and then the bytes.
func (a *arrayPage) binary(v *Values, valid []byte) arrayEncoding {
	data, ends := v.all(), scratch[int](a.Encoder, v.Len)
	adjustment := len(data) + 1
	for i := range ends {
		ends[i] = v.Offsets[i+1] - v.Offsets[0]
	}
	for i, flag := range valid {
		ends[i] += int(1-flag) * adjustment
	}
	var compression *filepb.ArrayCompression
	if m, ok := a.column.Hints.general(); ok && len(data) > 0 && len(data) < math.MaxInt32/2 {
		data = a.general.appendCompressed(scratch[byte](a.Encoder, len(data))[:0], data, m)
		compression = &filepb.ArrayCompression{Scheme: m.name, Level: m.level}
	}
	binary := &filepb.ArrayBinary{Indices: a.offsets(ends), Bytes: flatArray(8, a.buffer(data)), NullAdjustment: uint64(adjustment)}
	binary.Bytes.GetFlat().Compression = compression
	return &filepb.ArrayEncoding{ArrayEncoding: &filepb.ArrayEncoding_Binary{Binary: binary}}
}

func dictionaryArray(indices, items arrayEncoding, size int) arrayEncoding {
	return &filepb.ArrayEncoding{ArrayEncoding: &filepb.ArrayEncoding_Dictionary{
		Dictionary: &filepb.ArrayDictionary{Indices: indices, Items: items, NumDictionaryItems: uint32(size)},
	}}
}

// arrowDictionary points nulls at a null entry that it adds, because the indices have no validity.
func (a *arrayPage) arrowDictionary(indices *Values, valid []byte, dictionary *Values) arrayEncoding {
	var entryValid []byte
	if entries := *dictionary; len(valid) > 0 {
		null := AppendUint(nil, entries.Len, indices.Width)
		for i, flag := range valid {
			if flag == 0 {
				copy(indices.at(i), null)
			}
		}
		entryValid = append(bytes.Repeat([]byte{1}, entries.Len), 0)
		entries.Len++
		entries.Data = append(entries.Data, make([]byte, entries.Width)...)
		if entries.Variable() {
			entries.Offsets = append(entries.Offsets, len(entries.Data))
		}
		dictionary = &entries
	}
	stored := a.fixed(indices, nil, 0)
	if dictionary.Variable() {
		return dictionaryArray(stored, a.binary(dictionary, entryValid), dictionary.Len)
	}
	return dictionaryArray(stored, a.fixed(dictionary, entryValid, 0), dictionary.Len)
}

func (a *arrayPage) packedStruct(v *Values) arrayEncoding {
	packed := &filepb.ArrayPackedStruct{Buffer: a.buffer(v.Data)}
	for _, field := range v.Fields {
		inner := noNulls(flatArray(field.itemBits(), packed.Buffer))
		for depth := len(field.Dims) - 1; depth >= 0; depth-- {
			inner = noNulls(fixedSizeListArray(field.Dims[depth], inner))
		}
		packed.Inner = append(packed.Inner, inner)
	}
	return &filepb.ArrayEncoding{ArrayEncoding: &filepb.ArrayEncoding_PackedStruct{PackedStruct: packed}}
}
