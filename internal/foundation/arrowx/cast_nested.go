package arrowx

import (
	"fmt"
	"sort"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
)

func (c *caster) castStruct(from, to *arrow.StructType) error {
	for i, field := range to.Fields() {
		var err error
		if source, found := matchField(from, to, i); found {
			err = c.addChild(c.in.Children()[source], c.in.Offset(), c.in.Len(), field, c.counts)
		} else {
			absent := array.NewNull(c.in.Len())
			err = c.addChild(absent.Data(), 0, c.in.Len(), field, c.counts)
			absent.Release()
		}
		if err != nil {
			return fmt.Errorf("field %q: %w", field.Name, err)
		}
	}
	return nil
}

func (c *caster) castList(from, to arrow.DataType) error {
	if fixed, ok := to.(*arrow.FixedSizeListType); ok {
		return c.castToFixedList(fixed)
	}
	if isLarge(to) {
		return castToList[int64](c, from, to)
	}
	return castToList[int32](c, from, to)
}

func isListView(t arrow.DataType) bool {
	return t.ID() == arrow.LIST_VIEW || t.ID() == arrow.LARGE_LIST_VIEW
}

func castToList[O offset](c *caster, from, to arrow.DataType) error {
	child, n := c.in.Children()[0], c.in.Len()
	var start, total int
	var err error
	switch {
	case isListView(from):
		if child, err = packViews[O](c, isListView(to)); err != nil {
			return err
		}
		defer child.Release()
		total = child.Len()
	case from.ID() == to.ID() && c.in.Offset() == 0 && offsetsOf[O](c.in)[0] == 0:
		c.in.Buffers()[1].Retain()
		c.addBuffer(c.in.Buffers()[1])
		total = int(offsetsOf[O](c.in)[n])
	default:
		if start, total, err = rebaseOffsets[O](c); err != nil {
			return err
		}
	}
	if to.ID() == arrow.MAP {
		child = renameEntries(child, to.(*arrow.MapType))
		defer child.Release()
	}
	offsets := arrow.GetData[O](c.buffers[1].Bytes())
	return c.addElements(child, start, total, to, func(element int) bool {
		return c.counts(sort.Search(n, func(row int) bool { return int(offsets[row+1]) > element }))
	})
}

// renameEntries lets a map's key and value be matched by position, since writers name them differently.
func renameEntries(entries arrow.ArrayData, to *arrow.MapType) arrow.ArrayData {
	fields := entries.DataType().(*arrow.StructType).Fields()
	fields[0].Name, fields[1].Name = to.KeyField().Name, to.ItemField().Name
	return relabel(entries, arrow.StructOf(fields...))
}

// packViews lays the rows of a list view end to end, adds their offsets, and returns their elements.
func packViews[O offset](c *caster, withSizes bool) (arrow.ArrayData, error) {
	extent, offsets := extents(c.in), addOffsets[O](&c.parts, c.mem, c.in.Len())
	var elements selection
	for i := range c.in.Len() {
		if start, end := extent(i); isValid(c.in, i) {
			elements.add(0, start, end-start)
		}
		offsets[i+1] = O(elements.rows)
	}
	if overflows[O](elements.rows) {
		return nil, ErrOverflow
	}
	if withSizes {
		sizes := addOffsets[O](&c.parts, c.mem, c.in.Len())
		for i := range c.in.Len() {
			sizes[i] = offsets[i+1] - offsets[i]
		}
	}
	return gatherElements(c.mem, c.in, elements)
}

func gatherElements(mem memory.Allocator, list arrow.ArrayData, elements selection) (arrow.ArrayData, error) {
	return gather(mem, list.Children()[0].DataType(), list.Children(), elements)
}

func (c *caster) castToFixedList(to *arrow.FixedSizeListType) error {
	extent, width := extents(c.in), int(to.Len())
	var elements selection
	if storage(c.in.DataType()).ID() == arrow.FIXED_SIZE_LIST {
		elements.add(0, c.in.Offset()*width, c.in.Len()*width)
	} else {
		for i := range c.in.Len() {
			switch start, end := extent(i); {
			case end-start == width:
				elements.add(0, start, width)
			case c.counts(i):
				return fmt.Errorf("a list of %d values does not fit %s", end-start, FormatType(to))
			default:
				elements.add(zeroRows, 0, width)
			}
		}
	}
	visible := func(element int) bool { return c.counts(element / width) }
	if len(elements.spans) == 1 && elements.spans[0].source == 0 {
		return c.addElements(c.in.Children()[0], elements.spans[0].start, elements.rows, to, visible)
	}
	child, err := gatherElements(c.mem, c.in, elements)
	if err != nil {
		return err
	}
	defer child.Release()
	return c.addElements(child, 0, elements.rows, to, visible)
}

func (c *caster) addElements(child arrow.ArrayData, start, n int, to arrow.DataType, visible visibility) error {
	if err := c.addChild(child, start, n, elementOf(to), visible); err != nil {
		return fmt.Errorf("an element: %w", err)
	}
	return nil
}
