package scan

import (
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/bitutil"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/lanceio/internal/manifest"
	"github.com/lanceflow/lanceflow/lanceio/internal/schema"
	"github.com/lanceflow/lanceflow/lanceio/internal/tablepb"
)

// part is a field as one file has it, with nulls for the children that the file lacks.
type part struct {
	file   *tablepb.DataFile
	values arrow.Array
}

// graft joins the parts of a field whose children were added or rewritten separately. It takes over their references.
func graft(mem memory.Allocator, field *schema.Field, parts []part) (arrow.Array, error) {
	defer func() {
		for _, p := range parts {
			p.values.Release()
		}
	}()
	holders := slices.DeleteFunc(slices.Clone(parts), func(p part) bool { return !manifest.Holds(p.file, field) })
	if len(holders) == 0 {
		holders = parts[:1]
	}
	first := holders[0].values
	if len(holders) == 1 {
		first.Retain()
		return first, nil
	}
	if len(field.Children) == 0 {
		return nil, failure.BadInput.Errorf("field %q is stored in both %s and %s", field.Name, holders[0].file.Path, holders[1].file.Path)
	}
	if i := slices.IndexFunc(holders, func(p part) bool { return !sameShape(first, p.values) }); i >= 0 {
		return nil, failure.BadInput.Errorf("the lists of field %q have other lengths in %s than in %s", field.Name, holders[i].file.Path, holders[0].file.Path)
	}

	var children []arrow.Array
	for i, child := range field.Children {
		childParts := make([]part, len(holders))
		for j, p := range holders {
			childParts[j] = part{p.file, childOf(p.values, i)}
		}
		values, err := graft(mem, child, childParts)
		if err != nil {
			return nil, err
		}
		defer values.Release()
		children = append(children, values)
	}
	var offsets *memory.Buffer
	switch list := first.(type) {
	case *array.Struct, *array.FixedSizeList:
	case *array.LargeList:
		offsets = rebasedOffsets[int64](mem, list)
	case array.ListLike:
		offsets = rebasedOffsets[int32](mem, list)
	}
	return assemble(first.DataType(), first.Len(), validInAny(mem, holders), offsets, children), nil
}

// childOf returns a struct's ith child, or exactly the items that a list's rows span.
func childOf(values arrow.Array, i int) arrow.Array {
	if parent, ok := values.(*array.Struct); ok {
		child := parent.Field(i)
		child.Retain()
		return child
	}
	list := values.(array.ListLike)
	if list.Len() == 0 {
		return array.NewSlice(list.ListValues(), 0, 0)
	}
	start, _ := list.ValueOffsets(0)
	_, end := list.ValueOffsets(list.Len() - 1)
	return array.NewSlice(list.ListValues(), start, end)
}

// sameShape reports whether two parts of a field have the same number of items in each row.
func sameShape(a, b arrow.Array) bool {
	listA, ok := a.(array.ListLike)
	for i := 0; ok && i < a.Len(); i++ {
		startA, endA := listA.ValueOffsets(i)
		if startB, endB := b.(array.ListLike).ValueOffsets(i); endA-startA != endB-startB {
			return false
		}
	}
	return true
}

func rebasedOffsets[T int32 | int64](mem memory.Allocator, list array.ListLike) *memory.Buffer {
	buffer := arrowx.NewBuffer(mem, len(arrow.GetBytes([]T{0}))*(list.Len()+1))
	offsets := arrow.GetData[T](buffer.Bytes())
	for i := range list.Len() {
		start, end := list.ValueOffsets(i)
		offsets[i+1] = offsets[i] + T(end-start)
	}
	return buffer
}

// validInAny returns a validity bitmap in which a row is null only if every part says so.
func validInAny(mem memory.Allocator, parts []part) *memory.Buffer {
	rows := parts[0].values.Len()
	bitmap := arrowx.NewBuffer(mem, int(bitutil.BytesForBits(int64(rows))))
	for _, p := range parts {
		for i := range rows {
			if p.values.IsValid(i) {
				bitutil.SetBit(bitmap.Bytes(), i)
			}
		}
	}
	return bitmap
}

// assemble builds an array and takes over the references to its buffers, either of which may be nil.
func assemble(t arrow.DataType, rows int, validity, values *memory.Buffer, children []arrow.Array) arrow.Array {
	buffers, nulls := []*memory.Buffer{validity}, 0
	if validity != nil {
		defer validity.Release()
		nulls = rows - bitutil.CountSetBits(validity.Bytes(), 0, rows)
	}
	if values != nil {
		defer values.Release()
		buffers = append(buffers, values)
	}
	var childData []arrow.ArrayData
	for _, child := range children {
		childData = append(childData, child.Data())
	}
	data := array.NewData(t, rows, buffers, childData, nulls, 0)
	defer data.Release()
	return array.MakeFromData(data)
}
