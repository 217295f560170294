package filewrite

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/lanceflow/lanceflow/internal/foundation/bitmap"
	"github.com/lanceflow/lanceflow/lanceio/internal/filewrite/page"
	"github.com/lanceflow/lanceflow/lanceio/internal/schema"
)

// packedSource reads a struct whose metadata asks for its fields to be stored side by side in one column.
type packedSource struct {
	format *page.Format
	parts  []packedPart
	offset int
}

type packedPart struct {
	plainSource
	name  string
	valid bitmap.View
}

func newPackedSource(f *schema.Field, version schema.Version) (*packedSource, error) {
	s := &packedSource{format: &page.Format{}}
	for _, child := range f.Children {
		part, format := newPlainSource(child.Type)
		if part == nil || format.Bools || child.IsBlob() {
			return nil, fmt.Errorf("a packed struct cannot hold the field %q of type %s", child.Name, child.Type)
		}
		s.parts, s.format.Fields = append(s.parts, packedPart{plainSource: part, name: child.Name}), append(s.format.Fields, format)
		s.format.Width += format.Width
	}
	switch {
	case slices.ContainsFunc(s.format.Fields, (*page.Format).Variable):
		if version < schema.V2_2 {
			return nil, errors.New("a packed struct with strings or binaries needs file version 2.2")
		}
		s.format.Width, s.format.OffsetWidth = 0, 4
	case version > schema.V2_0 && slices.ContainsFunc(s.format.Fields, func(f *page.Format) bool { return len(f.Dims) > 0 }):
		return nil, errors.New("official Lance cannot read a fixed-size list in a packed struct of fixed width, except in file version 2.0")
	case version > schema.V2_0 && s.format.Width > page.MaxChunkedValue:
		return nil, fmt.Errorf("the fields of a packed struct may take at most %d bytes", page.MaxChunkedValue)
	}
	return s, nil
}

func (s *packedSource) bind(data arrow.ArrayData) (bitmap.View, error) {
	var valid bitmap.View
	for i := range s.parts {
		var child arrow.ArrayData
		if data != nil {
			child, valid, s.offset = data.Children()[i], bitmap.Validity(data), data.Offset()
		}
		var err error
		if s.parts[i].valid, err = s.parts[i].bind(child); err != nil {
			return valid, err
		}
	}
	return valid, nil
}

func (s *packedSource) size(lo, hi int) int {
	size := 0
	for _, part := range s.parts {
		size += part.size(s.offset+lo, s.offset+hi)
	}
	return size
}

func (p *packedPart) hasNulls(lo, hi int) bool {
	if fixed, ok := p.plainSource.(*fixedSource); ok {
		for depth := range fixed.itemValid {
			if fixed.hasNullItems(depth, lo, hi) {
				return true
			}
		}
	}
	return !p.valid.AllSet(lo, hi)
}

func (s *packedSource) appendTo(b *valueBuffer, lo, hi int) error {
	lo, hi = s.offset+lo, s.offset+hi
	for _, part := range s.parts {
		if part.hasNulls(lo, hi) {
			return fmt.Errorf("the field %q has a null, which a packed struct cannot store", part.name)
		}
	}
	var length [8]byte
	for i := lo; i < hi; i++ {
		start := b.dataLen()
		for k, part := range s.parts {
			value := part.at(i)
			prefix := page.AppendUint(length[:0], len(value), s.format.Fields[k].OffsetWidth)
			added := b.extend(len(prefix) + len(value))
			copy(added[copy(added, prefix):], value)
		}
		if s.format.Variable() {
			if b.dataLen()-start > math.MaxInt32 {
				return errors.New("a packed struct may take at most 2 GiB")
			}
			b.extendOffsets(1)[0] = b.dataLen()
		}
	}
	return nil
}
