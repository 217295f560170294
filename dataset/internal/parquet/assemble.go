package parquet

import (
	"fmt"
	"math"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
)

// assemble uses up staged rows of the columns below n, and returns the array for those that keep selects.
// The shape of a list or struct comes from the levels of its first leaf.
func assemble(n *node, columns []*column, rows int, keep selection) (arrow.ArrayData, error) {
	first := columns[0]
	if n.element != nil {
		data, err := first.take(rows, keep)
		if err != nil {
			return nil, first.blame(err)
		}
		return data, nil
	}
	children := make([]arrow.ArrayData, len(n.children))
	for i, child := range n.children {
		data, err := assemble(child, columns[:len(child.leaves)], rows, keep)
		if err != nil {
			return nil, err
		}
		defer data.Release()
		children[i], columns = data, columns[len(child.leaves):]
	}
	s := slots{length: keep.count(rows)}
	if n.def > 0 && (n.rep > 0 || first.batchValues < len(first.batchDefs)) {
		s = slotsOf(first.mem, first.slotDefs(n.place), n.def)
		defer s.release()
	}
	switch n.field.Type.ID() {
	case arrow.STRUCT:
		for _, child := range children {
			if child.Len() != s.length {
				return nil, errShape(n)
			}
		}
		return s.data(n.field, children), nil
	case arrow.LARGE_LIST:
		return listData[int64](n, first, s, children[0])
	}
	return listData[int32](n, first, s, children[0])
}

func errShape(n *node) error {
	return fmt.Errorf("column %q: its levels contradict each other", n.path)
}

func listData[T int32 | int64](n *node, first *column, s slots, items arrow.ArrayData) (arrow.ArrayData, error) {
	width := 4
	if n.field.Type.ID() == arrow.LARGE_LIST {
		width = 8
	}
	buffer := arrowx.NewDirtyBuffer(first.mem, (s.length+1)*width)
	defer buffer.Release()
	offsets := arrow.GetData[T](buffer.Bytes())
	fillOffsets(first, n.place, offsets)
	if offsets[0] != 0 || int(offsets[s.length]) != items.Len() {
		return nil, errShape(n)
	}
	vector, ok := n.field.Type.(*arrow.FixedSizeListType)
	if !ok {
		return s.data(n.field, []arrow.ArrayData{items}, buffer), nil
	}

	size := int(vector.Len())
	for i := range s.length {
		if length := int(offsets[i+1] - offsets[i]); s.valid(i) && length != size || !s.valid(i) && length != 0 {
			return nil, fmt.Errorf("column %q: a list has %d items, but the file's Arrow schema fixes its size at %d", n.path, length, size)
		}
	}
	if s.nulls == 0 {
		return s.data(n.field, []arrow.ArrayData{items}), nil
	}
	if s.nulls*slotBytes(vector) > math.MaxInt32 {
		return nil, fmt.Errorf("column %q: %w", n.path, errRowTooLarge)
	}
	padded, err := padItems(first.mem, vector, items, s)
	if err != nil {
		return nil, err
	}
	defer padded.Release()
	return s.data(n.field, []arrow.ArrayData{padded}), nil
}

// padItems makes room for the items of null fixed-size lists, which Arrow has and Parquet lacks.
// Numbers are padded with valid zeros, so that null vectors need no bitmap of items.
func padItems(mem memory.Allocator, vector *arrow.FixedSizeListType, items arrow.ArrayData, s slots) (arrow.ArrayData, error) {
	if id := vector.Elem().ID(); items.NullN() == 0 && (arrow.IsInteger(id) || arrow.IsFloating(id)) {
		width := slotBytes(vector)
		padded := arrowx.NewDirtyBuffer(mem, s.length*width)
		defer padded.Release()
		copy(padded.Bytes(), items.Buffers()[1].Bytes())
		s.spread(padded.Bytes(), width)
		return array.NewData(vector.Elem(), s.length*int(vector.Len()), []*memory.Buffer{nil, padded}, nil, 0, 0), nil
	}
	indices, valid := make([]int32, s.length), 0
	for i := range indices {
		if indices[i] = -1; s.valid(i) {
			indices[i] = int32(valid)
			valid++
		}
	}
	dense := toArray(array.NewData(vector, valid, []*memory.Buffer{nil}, []arrow.ArrayData{items}, 0, 0))
	defer dense.Release()
	lists, err := arrowx.Take(mem, dense, indices)
	if err != nil {
		return nil, err
	}
	defer lists.Release()
	padded := lists.Data().Children()[0]
	padded.Retain()
	return padded, nil
}

// toArray takes over the caller's reference.
func toArray(data arrow.ArrayData) arrow.Array {
	defer data.Release()
	return array.MakeFromData(data)
}
