// Package builder holds decoded values until a batch is cut from them.
//
// A Vector is an Arrow array that can grow. Its values are decoded straight into the buffer that the
// batch will own. Offsets, validity and booleans are kept in wider forms that are cheap to append to,
// and take their Arrow form in [Vector.Cut]. Columns are decoded independently, so the parts of a nested
// vector may run ahead of each other.
package builder

import (
	"math"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
)

// Kind is the way in which a vector holds its values.
type Kind uint8

// The kinds of vector.
const (
	Null       Kind = iota // only a length
	Bool                   // a byte for each value
	Fixed                  // Width bytes for each value
	Binary                 // Offsets into bytes
	Dictionary             // a 32-bit index for each value
	List                   // Offsets into a child; maps too
	FixedList              // Width items of a child for each value
	Struct
	Absent // stored nowhere: as many nulls as its parent needs
)

// Vector is a growing array. Type, Kind, Width, Children and Stored do not change once reading starts.
type Vector struct {
	Type  arrow.DataType
	Kind  Kind
	Width int
	// Children may go on past a struct's fields, with vectors that are decoded and then dropped.
	Children []*Vector
	// Stored lists the children in the order in which a single column stores them.
	Stored []*Vector

	Len     int
	Offsets []int64

	// valid has a byte for each of the leading values. The others are not null.
	valid    []byte
	data     []byte
	buffer   *memory.Buffer
	mem      memory.Allocator
	expected int   // the size of data in the last batch
	most     int64 // the bytes of nulls that an Absent vector may make at once
	segments []segment
	array    arrow.ArrayData // this vector as the dictionary of batches
}

// New returns an empty vector. Without an allocator it is scratch space that needs no release.
func New(mem memory.Allocator, t arrow.DataType) *Vector {
	v := &Vector{Type: t, mem: mem}
	switch t := t.(type) {
	case *arrow.NullType:
	case *arrow.BooleanType:
		v.Kind, v.Width = Bool, 1
	case *arrow.DictionaryType:
		v.Kind, v.Width = Dictionary, 4
	case arrow.BinaryDataType:
		v.Kind, v.Offsets = Binary, []int64{0}
	case *arrow.FixedSizeListType:
		v.Kind, v.Width, v.Children = FixedList, int(t.Len()), []*Vector{New(mem, t.Elem())}
	case arrow.ListLikeType:
		v.Kind, v.Offsets, v.Children = List, []int64{0}, []*Vector{New(mem, t.Elem())}
	case *arrow.StructType:
		v.Kind = Struct
		for _, field := range t.Fields() {
			v.Children = append(v.Children, New(mem, field.Type))
		}
	case arrow.FixedWidthDataType:
		v.Kind, v.Width = Fixed, t.BitWidth()/8
	}
	v.Stored = slices.Clone(v.Children)
	return v
}

// Words returns scratch space for integers of this many bytes.
func Words(bytes int) *Vector { return New(nil, &arrow.FixedSizeBinaryType{ByteWidth: bytes}) }

// Scratch returns empty scratch space for what a column stores for v: for a dictionary, its entries.
func (v *Vector) Scratch() *Vector {
	if dictionary, ok := v.Type.(*arrow.DictionaryType); ok {
		return New(nil, dictionary.ValueType)
	}
	scratch := &Vector{Type: v.Type, Kind: v.Kind, Width: v.Width}
	if v.Kind == Binary || v.Kind == List {
		scratch.Offsets = []int64{0}
	}
	for _, child := range v.Stored {
		scratch.Children = append(scratch.Children, child.Scratch())
	}
	scratch.Stored = scratch.Children
	return scratch
}

// Data returns the bytes of the values.
func (v *Vector) Data() []byte { return v.data }

// Reset empties scratch space.
func (v *Vector) Reset() {
	v.Len, v.valid, v.data, v.Offsets = 0, v.valid[:0], v.data[:0], v.Offsets[:min(1, len(v.Offsets))]
	for _, child := range v.Children {
		child.Reset()
	}
}

// Release frees whatever was not cut.
func (v *Vector) Release() {
	if v.buffer != nil {
		v.buffer.Release()
	}
	v.buffer, v.data = nil, nil
	for _, child := range v.Children {
		child.Release()
	}
}

// Reserve returns room for size more bytes, whose content is arbitrary. [Vector.Commit] keeps some of it.
func (v *Vector) Reserve(size int) []byte {
	used := len(v.data)
	if used+size > cap(v.data) {
		v.grow(max(used+size, 2*cap(v.data), v.expected+v.expected/8+min(size, v.expected)))
	}
	return v.data[used : used+size]
}

// Commit keeps the first size bytes of what was reserved.
func (v *Vector) Commit(size int) { v.data = v.data[:len(v.data)+size] }

func (v *Vector) grow(capacity int) {
	if v.mem == nil {
		v.data = append(make([]byte, 0, capacity), v.data...)
		return
	}
	buffer := arrowx.NewDirtyBuffer(v.mem, capacity)
	v.data = append(buffer.Bytes()[:0:capacity], v.data...)
	if v.buffer != nil {
		v.buffer.Release()
	}
	v.buffer = buffer
}

// Size returns the bytes that the vector and its children hold.
func (v *Vector) Size() int64 {
	size := v.OwnSize()
	for _, child := range v.Children {
		size += child.Size()
	}
	return size
}

// OwnSize returns the bytes that the vector holds apart from its children.
func (v *Vector) OwnSize() int64 {
	if v.Kind == Null {
		return int64(v.Len) // Nulls take no room, but limits must bound the work on them too.
	}
	return int64(len(v.data) + len(v.valid) + 8*max(len(v.Offsets)-1, 0))
}

// ValueSize returns the least that one more value adds to Size. It saturates instead of overflowing.
func (v *Vector) ValueSize() int64 {
	switch v.Kind {
	case Binary, List:
		return 8
	case FixedList:
		return min(int64(v.Width)*min(v.Children[0].ValueSize(), math.MaxUint32), 1<<40)
	case Struct:
		size := int64(1)
		for _, child := range v.Children {
			size += child.ValueSize()
		}
		return size
	}
	return int64(max(v.Width, 1))
}

// Innermost follows fixed-size lists down to their items, and counts the items in one value of v.
func (v *Vector) Innermost() (items *Vector, count int) {
	for count = 1; v.Kind == FixedList; v = v.Children[0] {
		count *= v.Width
	}
	return v, count
}

// PlainWidth returns the bytes in a value if it is just that many bytes, and otherwise 0.
func (v *Vector) PlainWidth() int {
	if items, count := v.Innermost(); items.Kind == Fixed {
		return count * items.Width
	}
	return 0
}
