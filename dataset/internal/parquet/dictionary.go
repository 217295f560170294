package parquet

import (
	"errors"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/lanceflow/lanceflow/dataset/internal/parquet/encoding"
	"github.com/lanceflow/lanceflow/dataset/internal/parquet/thrift"
	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
)

// dictionary is a chunk's dictionary page.
type dictionary struct {
	buffer *memory.Buffer
	data   []byte
	spans  []encoding.Span // of byte arrays
	// lookup is what indices decode to: spans, or for an Arrow dictionary the same with the index as Start.
	lookup []encoding.Span
	array  arrow.ArrayData // built on first use, and shared by the batches
}

func (d *dictionary) release() {
	if d.buffer != nil {
		d.buffer.Release()
	}
	if d.array != nil {
		d.array.Release()
	}
}

func (c *column) readDictionary(h *thrift.PageHeader) error {
	if c.dictionary.buffer != nil || c.chunkLeft < c.pages.chunk.Entries {
		return errors.New("it has a dictionary that is not its first page")
	}
	if h.Encoding != thrift.Plain && h.Encoding != thrift.PlainDictionary {
		return encoding.Unsupported(h.Encoding)
	}
	buffer, data, err := c.pages.body(h, 0)
	if err != nil {
		return err
	}
	c.dictionary = dictionary{buffer: buffer, data: data}
	d := &c.dictionary
	smallest := c.width
	switch c.element.Type {
	case thrift.Boolean:
		booleans, _ := encoding.NewFixed(thrift.Plain, thrift.Boolean, 1, data)
		d.data = make([]byte, min(h.Entries, 8*len(data)))
		return booleans.Read(d.data)
	case thrift.ByteArray:
		smallest = 4
	}
	if h.Entries*smallest > len(data) {
		return errors.New("the dictionary holds fewer values than it declares")
	}
	if c.width > 0 {
		d.data = data[:h.Entries*c.width]
		return nil
	}
	d.spans = make([]encoding.Span, h.Entries)
	values, _ := encoding.NewSpans(thrift.Plain, data)
	if err := values.Read(d.spans); err != nil {
		return err
	}
	if d.lookup = d.spans; c.field.Type.ID() == arrow.DICTIONARY {
		d.lookup = slices.Clone(d.spans)
		for i := range d.lookup {
			d.lookup[i].Start = uint32(i)
		}
	}
	return nil
}

// dictionaryData builds an array of dictionary type. While the pages use the file's dictionary, so does the array.
func (c *column) dictionaryData(pieces []piece, s slots) (arrow.ArrayData, error) {
	dataType, d := c.field.Type.(*arrow.DictionaryType), &c.dictionary
	capacity := 1 << min(dataType.BitWidth(), 32)
	if arrow.IsSignedInteger(dataType.IndexType.ID()) {
		capacity /= 2
	}
	var values arrow.ArrayData
	var err error
	if len(d.spans) <= capacity && !slices.ContainsFunc(pieces, func(p piece) bool { return !p.indexed }) {
		if d.array == nil {
			if d.array, err = c.dictionaryValues(d.data, d.spans); err != nil {
				return nil, err
			}
		}
		values = d.array
	} else {
		data, spans := c.reindex(pieces, dataType.Ordered)
		if len(spans) > capacity {
			return nil, failure.Unsupported.Errorf("a row group holds more distinct values than %s indices can number", dataType.IndexType)
		}
		if values, err = c.dictionaryValues(data, spans); err != nil {
			return nil, err
		}
		defer values.Release()
	}

	width := c.entryBytes()
	indices := arrowx.NewDirtyBuffer(c.mem, s.length*width)
	defer indices.Release()
	switch width {
	case 1:
		writeIndices[uint8](indices, pieces)
	case 2:
		writeIndices[uint16](indices, pieces)
	case 4:
		writeIndices[uint32](indices, pieces)
	default:
		writeIndices[uint64](indices, pieces)
	}
	s.spread(indices.Bytes(), width)
	data := s.data(c.field, nil, indices)
	data.(*array.Data).SetDictionary(values)
	return data, nil
}

func writeIndices[T uint8 | uint16 | uint32 | uint64](buffer *memory.Buffer, pieces []piece) {
	indices := arrow.GetData[T](buffer.Bytes())
	for _, p := range pieces {
		for i, span := range p.spans {
			indices[i] = T(span.Start)
		}
		indices = indices[len(p.spans):]
	}
}

func (c *column) dictionaryValues(data []byte, spans []encoding.Span) (arrow.ArrayData, error) {
	if len(spans) == 0 && !c.field.Nullable { // The slots under null parents point at the first value.
		spans = []encoding.Span{{}}
	}
	field := arrow.Field{Type: c.field.Type.(*arrow.DictionaryType).ValueType}
	return bytesData[int32](c.mem, field, []piece{{data: data, spans: spans}}, slots{length: len(spans)})
}

// reindex makes a dictionary of the pieces' values, and sets the Start of each span to its index.
// An ordered dictionary begins with the file's, so as to keep the order.
func (c *column) reindex(pieces []piece, ordered bool) (data []byte, spans []encoding.Span) {
	known := map[string]uint32{}
	indexOf := func(value []byte) uint32 {
		index, ok := known[string(value)]
		if !ok {
			index = uint32(len(spans))
			known[string(value)] = index
			spans = append(spans, encoding.Span{Start: uint32(len(data)), Len: uint32(len(value))})
			data = append(data, value...)
		}
		return index
	}
	if ordered {
		for _, span := range c.dictionary.spans {
			indexOf(span.In(c.dictionary.data))
		}
	}
	for _, p := range pieces {
		for i, span := range p.spans {
			if p.indexed {
				span = c.dictionary.spans[span.Start]
			}
			p.spans[i].Start = indexOf(span.In(p.data))
		}
	}
	return data, spans
}
