// Package btree writes Lance's B-tree index: a column's values in order, nulls first, with their rows' ids.
package btree

import (
	"encoding/binary"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/lanceio/internal/index/indexfile"
)

// Takes reports whether a column of a type can be indexed.
func Takes(t arrow.DataType) bool {
	switch id := t.ID(); id {
	case arrow.DATE32, arrow.DATE64, arrow.TIME32, arrow.TIME64, arrow.TIMESTAMP, arrow.DURATION, arrow.STRING, arrow.LARGE_STRING:
		return true
	default:
		return arrow.IsInteger(id) || arrow.IsFloating(id)
	}
}

// order maps values to keys, which are unsigned numbers in the same order. Floats have IEEE's total order.
// A text's key is its first eight bytes, so texts with equal keys must still be compared.
type order struct {
	arrow.DataType
	// width is 0 for text.
	width int
	// The bits to invert in a value, by its highest one.
	ifClear, ifSet uint64
}

func orderOf(t arrow.DataType) order {
	fixed, isFixed := t.(arrow.FixedWidthDataType)
	if !isFixed {
		return order{DataType: t}
	}
	switch sign := uint64(1) << (fixed.BitWidth() - 1); {
	case arrow.IsUnsignedInteger(t.ID()):
		return order{t, fixed.Bytes(), 0, 0}
	case arrow.IsFloating(t.ID()):
		return order{t, fixed.Bytes(), sign, sign | (sign - 1)}
	default:
		return order{t, fixed.Bytes(), sign, sign}
	}
}

type texts interface{ Value(row int) string }

// appendKeys gives a null an arbitrary one.
func (o order) appendKeys(keys []uint64, values arrow.Array) []uint64 {
	switch o.width {
	case 0:
		for row, text := 0, values.(texts); row < values.Len(); row++ {
			var start [8]byte
			copy(start[:], text.Value(row))
			keys = append(keys, binary.BigEndian.Uint64(start[:]))
		}
		return keys
	case 1:
		return appendKeys[uint8](o, keys, values)
	case 2:
		return appendKeys[uint16](o, keys, values)
	case 4:
		return appendKeys[uint32](o, keys, values)
	default:
		return appendKeys[uint64](o, keys, values)
	}
}

func appendKeys[T uint8 | uint16 | uint32 | uint64](o order, keys []uint64, values arrow.Array) []uint64 {
	flips, top := [2]uint64{o.ifClear, o.ifSet}, 8*o.width-1
	for _, value := range arrow.GetData[T](indexfile.Bytes(values.Data())) {
		keys = append(keys, uint64(value)^flips[value>>top&1])
	}
	return keys
}

// column gathers values, of which the nulls come first.
type column struct {
	order
	nulls int
	keys  []uint64
	texts []string
	bytes []byte
}

func (c *column) len() int { return c.nulls + len(c.keys) }

// take returns the values, and starts afresh. They last until the next call, and the caller releases them.
func (c *column) take() (arrow.Array, error) {
	defer func() { c.nulls, c.keys, c.texts = 0, c.keys[:0], c.texts[:0] }()
	var values arrow.Array
	if c.width == 0 {
		builder := array.NewBuilder(arrowx.Pool, c.DataType)
		defer builder.Release()
		builder.(interface{ AppendValues([]string, []bool) }).AppendValues(c.texts, nil)
		values = builder.NewArray()
	} else {
		c.bytes = slices.Grow(c.bytes[:0], len(c.keys)*c.width+8)
		flips, top, width, bytes := [2]uint64{c.ifSet, c.ifClear}, uint(8*c.width-1)&63, c.width, c.bytes[:cap(c.bytes)]
		for i, key := range c.keys {
			binary.LittleEndian.PutUint64(bytes[i*width:], key^flips[key>>top&1])
		}
		values = indexfile.Column(c.DataType, bytes[:len(c.keys)*c.width])
	}
	if c.nulls == 0 {
		return values, nil
	}
	nulls := arrowx.Nulls(arrowx.Pool, c.DataType, c.nulls)
	defer nulls.Release()
	defer values.Release()
	return arrowx.Concat(arrowx.Pool, []arrow.Array{nulls, values})
}
