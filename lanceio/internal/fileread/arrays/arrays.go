// Package arrays decodes the pages of file version 2.0, which store Arrow's buffers almost as they are.
//
// Every field has a column. A list's holds offsets into the column of its items, and a struct's holds nothing.
package arrays

import (
	"github.com/lanceflow/lanceflow/lanceio/internal/filepb"
	"github.com/lanceflow/lanceflow/lanceio/internal/fileread/blob"
	"github.com/lanceflow/lanceflow/lanceio/internal/fileread/builder"
	"github.com/lanceflow/lanceflow/lanceio/internal/fileread/fault"
	"github.com/lanceflow/lanceflow/lanceio/internal/fileread/fetch"
)

// A node decodes one level of a page's tree of encodings.
type node interface {
	// fit returns how many of the rows, at least one, can be appended within about room bytes.
	fit(rows fetch.Range, room int64) int64
	appendRows(dst *builder.Vector, rows fetch.Range) error
}

// opener builds the nodes for some rows of a page.
type opener struct {
	page   *fetch.Page
	wanted []fetch.Range
	// stream is set for the page's main buffer, which is read ahead in parts. The others are loaded at once.
	stream bool
	// nested is set inside an encoding that counts on its parts to stay near their stored size.
	nested bool
}

func (o opener) aside() opener { return opener{page: o.page, wanted: o.wanted} }

func (o opener) open(encoding *filepb.ArrayEncoding, like *builder.Vector) (node, error) {
	switch e := encoding.GetArrayEncoding().(type) {
	case *filepb.ArrayEncoding_Nullable:
		return o.nullable(e.Nullable, like)
	case *filepb.ArrayEncoding_Flat:
		return o.flat(e.Flat, like)
	case *filepb.ArrayEncoding_FixedSizeList:
		return o.fixedSizeList(e.FixedSizeList, like)
	case *filepb.ArrayEncoding_PackedStruct:
		return o.packedStruct(e.PackedStruct, like)
	case *filepb.ArrayEncoding_Binary, *filepb.ArrayEncoding_Fsst:
		return o.strings(encoding, like)
	case *filepb.ArrayEncoding_Dictionary:
		return o.dictionary(e.Dictionary, like)
	}
	return nil, fault.Unsupported("the encoding %s for %s in file version 2.0", fault.Variant(encoding), like.Type)
}

// Values returns the opener of a column that holds the values of dst.
func Values(dst *builder.Vector) fetch.Opener {
	return func(page *fetch.Page) (fetch.Decoder, error) {
		var encoding filepb.ArrayEncoding
		if err := fetch.Describe(page.Encoding, filepb.ArrayEncodingURL, &encoding); err != nil {
			return nil, err
		}
		root, err := opener{page: page, wanted: page.Wanted, stream: true}.open(&encoding, dst)
		return valuePage{root, dst}, err
	}
}

type valuePage struct {
	root node
	dst  *builder.Vector
}

func (p valuePage) Decode(rows fetch.Range, limit int64) (int64, error) {
	room := limit - p.dst.Size()
	if room <= 0 {
		return 0, nil
	}
	rows.End = rows.Start + p.root.fit(rows, min(room, fetch.StepBytes))
	return rows.End - rows.Start, p.root.appendRows(p.dst, rows)
}

// Blobs returns the opener of a column of blob descriptors. A null is an empty blob at position 1.
func Blobs(references *builder.Vector, path string) fetch.Opener {
	return func(page *fetch.Page) (_ fetch.Decoder, err error) {
		decoder := blob.NewPage(references, path, page.Source)
		decoder.Mark = func(positions, sizes []uint64) error {
			for i, valid := 0, references.Validity(len(sizes)); i < len(valid); i++ {
				if valid[i] = 1; positions[i] == 1 && sizes[i] == 0 {
					valid[i] = 0
				}
			}
			return nil
		}
		decoder.Inner, err = Values(decoder.Descriptors)(page)
		return decoder, err
	}
}

// Struct is the Stream of a struct, which this file version cannot make null.
type Struct struct {
	Vector  *builder.Vector
	Fields  fetch.Group
	decoded int64
}

// Fill implements [fetch.Stream].
func (s *Struct) Fill(rows, limit int64) (int64, error) {
	rows, err := s.Fields.Fill(rows, limit)
	if rows > s.decoded {
		s.Vector.Len += int(rows - s.decoded)
		s.decoded = rows
	}
	return s.decoded, err
}
