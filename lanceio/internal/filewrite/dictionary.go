package filewrite

import (
	"errors"
	"fmt"
	"math"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/bitutil"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/bitmap"
	"github.com/lanceflow/lanceflow/lanceio/internal/filewrite/page"
	"github.com/lanceflow/lanceflow/lanceio/internal/schema"
)

// Up to these sizes a dictionary keeps its order and its unused entries, as the
// categories of a data frame should. Of a larger one, each page stores only the entries that it uses.
const (
	wholeDictionaryEntries = 4096
	wholeDictionaryBytes   = 256 << 10
)

// dictionarySource reads an Arrow dictionary array. Batches may bring different dictionaries, which it
// merges into one for each page.
type dictionarySource struct {
	indexFormat, entryFormat *page.Format
	// capacity is how many entries the index type can address.
	capacity int
	// nullTakesEntry is set in 2.0, which stores a null as an entry.
	nullTakesEntry bool
	merged         page.Interner

	indices    []byte
	entries    plainSource
	entryValid bitmap.View
	entryCount int
	entryBytes int
	// renumbered maps the batch's indices to those of merged, plus 1. It is nil until the page has seen the batch.
	renumbered []uint32
}

func newDictionarySource(t *arrow.DictionaryType, version schema.Version) *dictionarySource {
	entries, entryFormat := newPlainSource(t.ValueType)
	if entries == nil || len(entryFormat.Dims) > 0 {
		return nil
	}
	width := t.IndexType.(arrow.FixedWidthDataType).Bytes()
	bits := 8 * width
	if arrow.IsSignedInteger(t.IndexType.ID()) {
		bits--
	}
	return &dictionarySource{
		indexFormat: &page.Format{Width: width}, entryFormat: entryFormat, entries: entries,
		capacity: 1 << min(bits, 30), nullTakesEntry: version == schema.V2_0,
	}
}

func (s *dictionarySource) bind(data arrow.ArrayData) (bitmap.View, error) {
	s.indices, s.renumbered, s.entryValid, s.entryCount = nil, nil, bitmap.View{}, 0
	if data == nil || data.Len() == 0 {
		return s.entries.bind(nil)
	}
	var err error
	if s.entryValid, err = s.entries.bind(data.Dictionary()); err != nil {
		return bitmap.View{}, err
	}
	s.indices = arrowx.BufferBytes(data, 1)[data.Offset()*s.indexFormat.Width:]
	s.entryCount = min(data.Dictionary().Len(), s.capacity)
	s.entryBytes = s.entries.size(0, s.entryCount)

	// A slot is also null if its entry is.
	valid, merged := bitmap.Validity(data), make([]byte, data.Len()/8+1)
	for i := range data.Len() {
		if !valid.IsSet(i) {
			continue
		}
		index := s.index(i)
		if index >= uint64(s.entryCount) {
			return bitmap.View{}, fmt.Errorf("the dictionary index %d is out of range", int64(index))
		}
		if s.entryValid.IsSet(int(index)) {
			bitutil.SetBit(merged, i)
		}
	}
	return bitmap.View{Bits: merged}, nil
}

func (s *dictionarySource) index(i int) uint64 {
	switch s.indexFormat.Width {
	case 1:
		return uint64(s.indices[i])
	case 2:
		return uint64(page.View[uint16](s.indices)[i])
	case 4:
		return uint64(page.View[uint32](s.indices)[i])
	}
	return page.View[uint64](s.indices)[i]
}

// fitsPage reports whether the batch's entries can join those that the page already has.
func (s *dictionarySource) fitsPage() bool {
	room := s.capacity - s.merged.Len()
	if s.nullTakesEntry {
		room--
	}
	for i := 0; i < s.entryCount && room >= 0 && room < s.entryCount-i; i++ {
		if s.entryValid.IsSet(i) && !s.merged.Has(s.entries.at(i)) {
			room--
		}
	}
	return room >= 0 && s.merged.Size()+s.entryBytes < math.MaxInt32
}

func (s *dictionarySource) keptWhole() bool {
	return s.entryCount <= wholeDictionaryEntries && s.entryBytes <= wholeDictionaryBytes
}

func (s *dictionarySource) size(lo, hi int) int {
	size := (hi - lo) * s.indexFormat.Width
	if !s.keptWhole() {
		size += min(hi-lo, s.entryCount) * (s.entryBytes / s.entryCount)
	}
	return size
}

func (s *dictionarySource) renumber(index int) int {
	if s.renumbered[index] == 0 {
		s.renumbered[index] = s.merged.Add(s.entries.at(index)) + 1
	}
	return int(s.renumbered[index] - 1)
}

func (s *dictionarySource) appendTo(b *valueBuffer, lo, hi int) error {
	if s.renumbered == nil {
		s.renumbered = make([]uint32, s.entryCount)
		for i := 0; i < s.entryCount && s.keptWhole(); i++ {
			if s.entryValid.IsSet(i) {
				s.renumber(i)
			}
		}
	}
	width := s.indexFormat.Width
	added := b.extend((hi - lo) * width)
	for i := lo; i < hi; i++ {
		number := s.renumber(int(s.index(i)))
		for k := range width {
			added[(i-lo)*width+k] = byte(number >> (8 * k))
		}
	}
	return nil
}

// takeDictionary returns the page's dictionary and starts a new one.
func (s *dictionarySource) takeDictionary(hasNulls bool) (*page.Values, error) {
	if hasNulls && s.nullTakesEntry && s.merged.Len() == s.capacity {
		return nil, errors.New("file version 2.0 stores a null as one more dictionary entry, for which the index type has no room")
	}
	if s.merged.Len() == 0 {
		// The blank indices of nulls must point at something.
		s.merged.Add(make([]byte, s.entryFormat.Width))
	}
	dictionary := s.merged.Values(s.entryFormat)
	s.merged, s.renumbered = page.Interner{}, nil
	return dictionary, nil
}
