// Package blob turns the descriptors that a classic blob column stores into references.
package blob

import (
	"github.com/apache/arrow-go/v18/arrow"

	"github.com/lanceflow/lanceflow/lanceio/internal/fileread/builder"
	"github.com/lanceflow/lanceflow/lanceio/internal/fileread/fetch"
)

var descriptorType = arrow.StructOf(
	arrow.Field{Name: "position", Type: arrow.PrimitiveTypes.Uint64},
	arrow.Field{Name: "size", Type: arrow.PrimitiveTypes.Uint64},
)

// Page is the decoder of a page of descriptors.
type Page struct {
	// Descriptors is the scratch space that Inner decodes into.
	Descriptors *builder.Vector
	Inner       fetch.Decoder
	// Mark sets the validity of the references that were just added, from their descriptors.
	Mark func(positions, sizes []uint64) error

	references *builder.Vector
	path       []byte
	source     *fetch.Source
}

// NewPage returns a decoder into a vector of references, which still lacks Inner and Mark.
func NewPage(references *builder.Vector, path string, source *fetch.Source) *Page {
	return &Page{Descriptors: builder.New(nil, descriptorType), references: references, path: []byte(path), source: source}
}

// Decode implements [fetch.Decoder].
func (p *Page) Decode(rows fetch.Range, limit int64) (int64, error) {
	room := limit - p.references.Size()
	if room <= 0 {
		return 0, nil
	}
	rows.End = min(rows.End, rows.Start+1+room/(p.references.ValueSize()+int64(len(p.path))))
	p.Descriptors.Reset()
	n, err := p.Inner.Decode(rows, fetch.StepBytes)
	if err != nil {
		return 0, err
	}
	positions := arrow.GetData[uint64](p.Descriptors.Children[0].Data())
	sizes := arrow.GetData[uint64](p.Descriptors.Children[1].Data())
	fields := p.references.Children
	offsets := arrow.GetData[uint64](fields[1].Extend(len(sizes)))
	for i, size := range sizes {
		offsets[i] = 0
		if size > 0 {
			if _, err := p.source.Span(positions[i], size); err != nil {
				return 0, err
			}
			offsets[i] = positions[i]
		}
		fields[0].AppendBytes(p.path)
		fields[0].EndValue()
	}
	fields[2].AppendRange(p.Descriptors.Children[1], 0, len(sizes))
	p.references.Len += len(sizes)
	if err := p.Mark(positions, sizes); err != nil {
		return 0, err
	}
	p.references.HideFields(len(sizes))
	return n, nil
}
