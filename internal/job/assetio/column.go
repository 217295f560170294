package assetio

import (
	"bytes"
	"unsafe"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
)

// column is an asset column taken apart: its assets in order, and the lists that held them.
// What lay outside a slice or under a null list is gone.
type column struct {
	assets []asset
	lists  []listLevel // outermost first
}

type listLevel struct {
	kind    arrow.DataType
	valid   []byte // 0 or 1
	offsets []int64
}

// slot is a value in an array, or a null if the array is nil.
type slot struct {
	values arrow.Array
	index  int
}

// slotAt looks through dictionaries and extensions.
func slotAt(values arrow.Array, index int) slot {
	switch values := values.(type) {
	case *array.Null:
		return slot{}
	case array.ExtensionArray:
		return slotAt(values.Storage(), index)
	}
	if values.IsNull(index) {
		return slot{}
	}
	if dictionary, ok := values.(*array.Dictionary); ok {
		return slotAt(dictionary.Dictionary(), dictionary.GetValueIndex(index))
	}
	return slot{values, index}
}

// takeApart needs a type that [replaceAssets] accepts. The assets point into the array's memory.
func takeApart(values arrow.Array) (*column, error) {
	c := &column{assets: make([]asset, 0, values.Len())}
	for t := plainType(values.DataType()); !isAsset(t); t = plainType(t.(arrow.ListLikeType).Elem()) {
		c.lists = append(c.lists, listLevel{kind: t, offsets: []int64{0}})
	}
	for row := range values.Len() {
		if err := c.add(slotAt(values, row), 0, row); err != nil {
			return nil, err
		}
	}
	return c, nil
}

func (c *column) add(s slot, depth, row int) error {
	if depth == len(c.lists) {
		a, err := assetAt(s)
		a.row = row
		c.assets = append(c.assets, a)
		return err
	}
	level := &c.lists[depth]
	var start, end int64
	if level.valid = append(level.valid, 0); s.values != nil {
		start, end = s.values.(array.ListLike).ValueOffsets(s.index)
		level.valid[len(level.valid)-1] = 1
	}
	level.offsets = append(level.offsets, level.offsets[len(level.offsets)-1]+end-start)
	for i := start; i < end; i++ {
		if err := c.add(slotAt(s.values.(array.ListLike).ListValues(), int(i)), depth+1, row); err != nil {
			return err
		}
	}
	return nil
}

func assetAt(s slot) (asset, error) {
	switch values := s.values.(type) {
	case interface{ Value(int) []byte }:
		return asset{form: inline, data: values.Value(s.index)}, nil
	case interface{ Value(int) string }:
		return asset{form: wholeFile, path: values.Value(s.index)}, nil
	case *array.Struct:
		return structAsset(values, s.index)
	}
	return asset{}, nil
}

func structAsset(values *array.Struct, index int) (asset, error) {
	field := func(name string) slot {
		if i, found := values.DataType().(*arrow.StructType).FieldIdx(name); found {
			return slotAt(values.Field(i), index)
		}
		return slot{}
	}
	if data := field("bytes"); data.values != nil {
		a, err := assetAt(data)
		name, _ := assetAt(field("path"))
		a.path = name.path
		return a, err
	}
	// A null path is a null asset: Lance 2.0 cannot store a null struct in any other way.
	a, err := assetAt(field("path"))
	if a.form == null || values.NumField() == 2 || field("offset").values == nil && field("size").values == nil {
		return a, err
	}
	offset, offsetOK := positionAt(field("offset"))
	size, sizeOK := positionAt(field("size"))
	if !offsetOK || !sizeOK {
		return a, failure.BadInput.Errorf("a reference into %s has a null or negative offset or size", shown(a.path))
	}
	a.form, a.offset, a.size = fileRange, offset, size
	return a, nil
}

func positionAt(s slot) (uint64, bool) {
	switch values := s.values.(type) {
	case *array.Uint64:
		return values.Value(s.index), true
	case *array.Uint32:
		return uint64(values.Value(s.index)), true
	case *array.Int64:
		return uint64(values.Value(s.index)), values.Value(s.index) >= 0
	case *array.Int32:
		return uint64(values.Value(s.index)), values.Value(s.index) >= 0
	}
	return 0, false
}

// assemble puts leaves, one for each asset, back into the column's lists. It releases leaves.
func (c *column) assemble(mem memory.Allocator, leaves arrow.Array) arrow.Array {
	for depth := len(c.lists) - 1; depth >= 0; depth-- {
		level := c.lists[depth]
		buffers := []*memory.Buffer{arrowx.NewBitmap(mem, level.valid, 1)}
		if level.kind.ID() == arrow.LARGE_LIST {
			buffers = append(buffers, offsetBuffer[int64](mem, level.offsets))
		} else {
			buffers = append(buffers, offsetBuffer[int32](mem, level.offsets))
		}
		leaves = newArray(listLike(level.kind, leaves.DataType()), level.valid, buffers, leaves)
	}
	return leaves
}

// newArray releases the buffers and the child, which may be nil.
func newArray(t arrow.DataType, valid []byte, buffers []*memory.Buffer, child arrow.Array) arrow.Array {
	var children []arrow.ArrayData
	if child != nil {
		defer child.Release()
		children = append(children, child.Data())
	}
	data := array.NewData(t, len(valid), buffers, children, bytes.Count(valid, []byte{0}), 0)
	defer data.Release()
	for _, buffer := range buffers {
		buffer.Release()
	}
	return array.MakeFromData(data)
}

func offsetBuffer[T int32 | int64](mem memory.Allocator, offsets []int64) *memory.Buffer {
	buffer := arrowx.NewDirtyBuffer(mem, len(offsets)*int(unsafe.Sizeof(T(0))))
	out := arrow.GetData[T](buffer.Bytes())
	for i, offset := range offsets {
		out[i] = T(offset)
	}
	return buffer
}
