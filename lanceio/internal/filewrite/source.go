package filewrite

import (
	"github.com/apache/arrow-go/v18/arrow"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/bitmap"
	"github.com/lanceflow/lanceflow/lanceio/internal/filewrite/page"
)

// source reads the leaf array of a column.
type source interface {
	// bind points the source at an array, or with nil lets go of it. It returns which slots are not null.
	bind(data arrow.ArrayData) (bitmap.View, error)
	// size is about what the slots [lo, hi) add to a buffer.
	size(lo, hi int) int
	// appendTo adds the values of the slots [lo, hi), none of which is null. The caller counts them.
	appendTo(b *valueBuffer, lo, hi int) error
}

// maskedSource can also take slots among which are nulls, faster than run by run.
type maskedSource interface {
	// appendMasked is appendTo with blanks for the nulls. If it reports false, it has added nothing.
	appendMasked(b *valueBuffer, lo, hi int, valid bitmap.View) bool
}

// plainSource is a source whose values can be read one at a time.
type plainSource interface {
	source
	at(i int) []byte
}

// newPlainSource returns the source and format for numbers, booleans, strings and fixed-size lists
// of fixed-width items. For any other type it returns nils.
func newPlainSource(t arrow.DataType) (plainSource, *page.Format) {
	if arrow.IsBaseBinary(t.ID()) {
		text := t.ID() == arrow.STRING || t.ID() == arrow.LARGE_STRING
		return &variableSource{}, &page.Format{OffsetWidth: t.Layout().Buffers[1].ByteWidth, Text: text}
	}
	format := &page.Format{Width: 1}
	for list, ok := t.(*arrow.FixedSizeListType); ok; list, ok = t.(*arrow.FixedSizeListType) {
		format.Dims, format.Width, t = append(format.Dims, int(list.Len())), format.Width*int(list.Len()), list.Elem()
	}
	item, ok := t.(arrow.FixedWidthDataType)
	if !ok || t.ID() == arrow.DICTIONARY {
		return nil, nil
	}
	if format.Bools = t.ID() == arrow.BOOL; !format.Bools {
		format.Width *= item.Bytes()
	}
	if format.Width <= 0 {
		return nil, nil
	}
	return &fixedSource{format: format}, format
}

// fixedSource reads values of one width.
type fixedSource struct {
	format *page.Format
	data   []byte
	bools  bitmap.View
	// itemValid has a bitmap for each layer of fixed-size lists, moved to start at the array's first item.
	itemValid []bitmap.View
}

func (s *fixedSource) bind(data arrow.ArrayData) (bitmap.View, error) {
	*s = fixedSource{format: s.format}
	if data == nil || data.Len() == 0 {
		return bitmap.View{}, nil
	}
	valid, first := bitmap.Validity(data), data.Offset()
	for _, dim := range s.format.Dims {
		data = data.Children()[0]
		first = first*dim + data.Offset()
		s.itemValid = append(s.itemValid, bitmap.View{Bits: bitmap.Validity(data).Bits, Offset: first})
	}
	if s.format.Bools {
		s.bools = bitmap.View{Bits: arrowx.BufferBytes(data, 1), Offset: first}
	} else {
		s.data = arrowx.BufferBytes(data, 1)[first*(s.format.Width/s.format.Items(len(s.format.Dims))):]
	}
	return valid, nil
}

func (s *fixedSource) size(lo, hi int) int { return (hi - lo) * s.format.Width }

func (s *fixedSource) at(i int) []byte {
	if s.format.Bools {
		value := make([]byte, s.format.Width)
		bitmap.Unpack(value, s.bools.Bits, s.bools.Offset+i*s.format.Width)
		return value
	}
	return s.data[i*s.format.Width:][:s.format.Width]
}

func (s *fixedSource) hasNullItems(depth, lo, hi int) bool {
	items := s.format.Items(depth + 1)
	return !s.itemValid[depth].AllSet(lo*items, hi*items)
}

func (s *fixedSource) appendTo(b *valueBuffer, lo, hi int) error {
	if width := s.format.Width; s.format.Bools {
		bitmap.Unpack(b.extend((hi-lo)*width), s.bools.Bits, s.bools.Offset+lo*width)
	} else {
		b.appendData(s.data[lo*width : hi*width])
	}
	for depth, valid := range s.itemValid {
		if s.hasNullItems(depth, lo, hi) {
			items := s.format.Items(depth + 1)
			b.itemValid[depth].fillTo(b.count*items, 1)
			bitmap.Unpack(b.itemValid[depth].extend((hi-lo)*items), valid.Bits, valid.Offset+lo*items)
		}
	}
	return nil
}

func (s *fixedSource) appendMasked(b *valueBuffer, lo, hi int, valid bitmap.View) bool {
	if len(s.format.Dims) > 0 {
		return false
	}
	width := s.format.Width
	added := b.extend((hi - lo) * width)
	if s.format.Bools {
		bitmap.Unpack(added, s.bools.Bits, s.bools.Offset+lo)
	} else {
		copy(added, s.data[lo*width:])
	}
	for i := range valid.Unset(lo, hi) {
		clear(added[(i-lo)*width:][:width])
	}
	return true
}

// variableSource reads strings and binaries.
type variableSource struct {
	offsets offsets
	data    []byte
}

func (s *variableSource) bind(data arrow.ArrayData) (bitmap.View, error) {
	if data == nil {
		*s = variableSource{}
		return bitmap.View{}, nil
	}
	s.offsets, s.data = offsetsOf(data), arrowx.BufferBytes(data, 2)
	return bitmap.Validity(data), nil
}

func (s *variableSource) span(lo, hi int) []byte { return s.data[s.offsets.at(lo):s.offsets.at(hi)] }
func (s *variableSource) at(i int) []byte        { return s.span(i, i+1) }
func (s *variableSource) size(lo, hi int) int    { return len(s.span(lo, hi)) + 8*(hi-lo) }

func (s *variableSource) appendTo(b *valueBuffer, lo, hi int) error {
	s.offsets.copyEnds(b.extendOffsets(hi-lo), lo, b.dataLen()-s.offsets.at(lo))
	b.appendData(s.span(lo, hi))
	return nil
}

func (s *variableSource) appendMasked(b *valueBuffer, lo, hi int, valid bitmap.View) bool {
	for i := range valid.Unset(lo, hi) {
		if len(s.at(i)) > 0 {
			return false
		}
	}
	return s.appendTo(b, lo, hi) == nil
}

// nullSource reads Arrow's null type.
type nullSource struct{}

func (nullSource) bind(data arrow.ArrayData) (bitmap.View, error) {
	if data == nil {
		return bitmap.View{}, nil
	}
	return bitmap.View{Bits: make([]byte, data.Len()/8+1)}, nil
}

func (nullSource) size(_, _ int) int                     { return 0 }
func (nullSource) appendTo(*valueBuffer, int, int) error { return nil }
