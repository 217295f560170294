package parquet

import (
	"errors"
	"math"
	"slices"
	"unicode/utf8"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/lanceflow/lanceflow/dataset/internal/parquet/encoding"
	"github.com/lanceflow/lanceflow/dataset/internal/parquet/thrift"
	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
)

var errNotUTF8 = errors.New("a string is not valid UTF-8; store such data as binary")

// takeFixed uses up staged values of fixed width, and puts those that keep selects in the slots.
func (c *column) takeFixed(values int, keep selection, s slots) (arrow.ArrayData, error) {
	if keep == nil && s.nulls == 0 {
		if borrowed := c.borrow(values); borrowed != nil {
			defer borrowed.Release()
			return s.data(c.field, nil, borrowed), nil
		}
	}
	width, isBoolean := c.entryBytes(), c.element.Type == thrift.Boolean
	out := arrowx.NewDirtyBuffer(c.mem, s.length*width)
	defer out.Release()
	physical, indirect := out.Bytes(), keep != nil || c.convert != nil
	if indirect {
		scratch := arrowx.NewDirtyBuffer(c.mem, values*c.width)
		defer scratch.Release()
		physical = scratch.Bytes()
	}
	physical = physical[:values*c.width]
	for i, rest := 0, physical; len(rest) > 0; i++ {
		page := &c.segments[i]
		n := min(page.values, len(rest)/c.width)
		if err := page.fixed.Read(rest[:n*c.width]); err != nil {
			return nil, err
		}
		page.values, rest = page.values-n, rest[n*c.width:]
	}
	physical = compact(physical, c.width, keep)
	if c.convert != nil {
		if err := c.convert(out.Bytes()[:len(physical)/c.width*width], physical); err != nil {
			return nil, err
		}
	} else if indirect {
		copy(out.Bytes(), physical)
	}
	s.spread(out.Bytes(), width)
	if !isBoolean {
		return s.data(c.field, nil, out), nil
	}
	packed := arrowx.NewBitmap(c.mem, out.Bytes()[:s.length], 1)
	defer packed.Release()
	return s.data(c.field, nil, packed), nil
}

// piece holds byte arrays that lie in one page.
type piece struct {
	data    []byte // followed by encoding.Slack bytes of capacity
	spans   []encoding.Span
	indexed bool
}

// takeBytes uses up staged byte arrays, and puts those that keep selects in the slots.
func (c *column) takeBytes(values int, keep selection, s slots) (arrow.ArrayData, error) {
	var pieces []piece
	keep = slices.Clone(keep) // other columns share it
	for i := 0; values > 0; i++ {
		page := &c.segments[i]
		n := min(page.values, values)
		page.values, values = page.values-n, values-n
		p := piece{page.data, c.spans.pop(n), page.indexed}
		if prefixed, ok := page.spans.(*encoding.Prefixed); ok {
			size := totalLength(p.spans)
			if size > math.MaxUint32 {
				return nil, errRowTooLarge
			}
			var buffer *memory.Buffer
			buffer, p.data = newPage(c.mem, 0, size)
			defer buffer.Release()
			prefixed.Expand(p.data, p.spans)
		}
		if keep != nil {
			var here selection
			here, keep = keep.cut(n)
			p.spans = compact(p.spans, 1, here)
		}
		pieces = append(pieces, p)
	}
	switch c.field.Type.ID() {
	case arrow.DICTIONARY:
		return c.dictionaryData(pieces, s)
	case arrow.DECIMAL128, arrow.DECIMAL256:
		return c.decimalData(pieces, s)
	case arrow.LARGE_STRING, arrow.LARGE_BINARY:
		return bytesData[int64](c.mem, c.field, pieces, s)
	}
	return bytesData[int32](c.mem, c.field, pieces, s)
}

var errRowTooLarge = failure.Unsupported.Errorf("one row holds more than 2 GiB")

func bytesData[T int32 | int64](mem memory.Allocator, field arrow.Field, pieces []piece, s slots) (arrow.ArrayData, error) {
	size := 0
	for _, p := range pieces {
		size += totalLength(p.spans)
	}
	if size != int(T(size)) {
		return nil, errRowTooLarge
	}
	offsetBuffer := arrowx.NewDirtyBuffer(mem, (s.length+1)*slotBytes(field.Type))
	defer offsetBuffer.Release()
	buffer := arrowx.NewDirtyBuffer(mem, size)
	defer buffer.Release()

	data, offsets := buffer.Bytes(), arrow.GetData[T](offsetBuffer.Bytes())
	offsets[0] = 0
	dense := 0
	for _, p := range pieces {
		encoding.Concatenate(data, offsets[dense:dense+len(p.spans)+1], p.data, p.spans)
		dense += len(p.spans)
	}
	if id := field.Type.ID(); (id == arrow.STRING || id == arrow.LARGE_STRING) && !validStrings(data, offsets[:dense]) {
		return nil, errNotUTF8
	}
	spreadOffsets(s, offsets)
	return s.data(field, nil, offsetBuffer, buffer), nil
}

// validStrings checks all the text at once, and then that no string starts inside a character.
func validStrings[T int32 | int64](data []byte, starts []T) bool {
	if !utf8.Valid(data) {
		return false
	}
	for _, start := range starts {
		if int(start) < len(data) && !utf8.RuneStart(data[start]) {
			return false
		}
	}
	return true
}

func (c *column) decimalData(pieces []piece, s slots) (arrow.ArrayData, error) {
	width := c.entryBytes()
	out := arrowx.NewDirtyBuffer(c.mem, s.length*width)
	defer out.Release()
	rest := out.Bytes()
	for _, p := range pieces {
		for _, span := range p.spans {
			if err := convertDecimal(rest[:width], span.In(p.data)); err != nil {
				return nil, err
			}
			rest = rest[width:]
		}
	}
	s.spread(out.Bytes(), width)
	return s.data(c.field, nil, out), nil
}
