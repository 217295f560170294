// Package vector is the form that columns take while an expression is evaluated.
// Arrow's many layouts are loaded into a few wide ones, so that each kernel is written once.
package vector

import (
	"unsafe"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/decimal256"
	"github.com/apache/arrow-go/v18/arrow/memory"
)

// Kind says which of a vector's fields hold its values.
type Kind uint8

// The kinds of vector.
const (
	Null    Kind = iota // none
	Bool                // Bools
	Int                 // Ints: every integer type but uint64, and dates, times and durations
	Uint                // Uints
	Float               // Floats
	Decimal             // Decimals, unscaled
	Bytes               // Data, Starts and Ends
	Nested              // Array
)

// Vector is a column of values. Those of null rows are arbitrary, though safe to read.
type Vector struct {
	// Type is a result of [ValueType]. Ints may exceed a narrow Type until they are stored.
	Type  arrow.DataType
	Len   int
	Valid Bits
	// Const says that one value stands for all rows. Valid and Bools still have a bit for each.
	Const bool

	Bools    Bits
	Ints     []int64
	Uints    []uint64
	Floats   []float64
	Decimals []decimal256.Num

	Data         []byte
	Starts, Ends []int64
	Packed       bool // each value starts where the one before it ends

	Array arrow.Array
}

// Kind returns the kind of v's type.
func (v *Vector) Kind() Kind { return KindOf(v.Type) }

// Mask turns a row into an index of the values, as in v.Ints[row&mask].
func (v *Vector) Mask() int {
	if v.Const {
		return 0
	}
	return -1
}

// Bytes returns a row of a Bytes vector.
func (v *Vector) Bytes(row int) []byte {
	row &= v.Mask()
	return v.Data[v.Starts[row]:v.Ends[row]]
}

// Int returns a row of an Int vector.
func (v *Vector) Int(row int) int64 { return v.Ints[row&v.Mask()] }

// Size returns the total length of a Bytes vector's values.
func (v *Vector) Size() int {
	size, mask := int64(0), v.Mask()
	for i := range v.Len {
		size += v.Ends[i&mask] - v.Starts[i&mask]
	}
	return int(size)
}

// RowsThatAre returns the rows of a Bool vector that hold a value and are not null.
func (v *Vector) RowsThatAre(value bool) Bits {
	if value {
		return v.Bools.And(v.Valid)
	}
	return v.Bools.Not(v.Len).And(v.Valid)
}

// As returns v's values under another type of the same kind.
func (v *Vector) As(t arrow.DataType) *Vector {
	out := *v
	out.Type = t
	return &out
}

// Repeat returns the first row, n times.
func (v *Vector) Repeat(n int) *Vector {
	out := *v
	out.Len, out.Const, out.Valid, out.Packed = n, true, nil, false
	if !v.Valid.Has(0) {
		out.Valid = None(n)
	}
	if v.Bools != nil {
		if out.Bools = None(n); v.Bools.Has(0) {
			out.Bools = All(n)
		}
	}
	return &out
}

// NewBool returns a vector of n booleans.
func NewBool(n int, values, valid Bits) *Vector {
	if values == nil {
		values = All(n)
	}
	return &Vector{Type: arrow.FixedWidthTypes.Boolean, Len: n, Bools: values, Valid: valid}
}

// NewNull returns a constant null of a type.
func NewNull(t arrow.DataType) *Vector {
	v := new(Arena).New(t, 1)
	v.Valid, v.Const = None(1), true
	return v
}

// Arena owns the memory of one evaluation. The zero value leaves it to the garbage collector.
type Arena struct {
	Mem  memory.Allocator
	held []interface{ Release() }
}

// Allocator returns the allocator for arrays that the arena will hold.
func (a *Arena) Allocator() memory.Allocator {
	if a.Mem == nil {
		return memory.NewGoAllocator()
	}
	return a.Mem
}

// Hold takes over the caller's reference to an array.
func (a *Arena) Hold(array arrow.Array, err error) (arrow.Array, error) {
	if err != nil {
		return nil, err
	}
	a.held = append(a.held, array)
	return array, nil
}

// Mark returns a point that [Arena.ReleaseTo] can go back to. The start is 0.
func (a *Arena) Mark() int { return len(a.held) }

// ReleaseTo frees all that was allocated since a mark.
func (a *Arena) ReleaseTo(mark int) {
	for _, held := range a.held[mark:] {
		held.Release()
	}
	a.held = a.held[:mark]
}

func (a *Arena) buffer(size int) *memory.Buffer {
	buffer := memory.NewResizableBuffer(a.Allocator())
	buffer.Resize(size)
	a.held = append(a.held, buffer)
	return buffer
}

// Alloc returns n zero values.
func Alloc[T arrow.FixedWidthType](a *Arena, n int) []T {
	if a.Mem == nil || n == 0 {
		return make([]T, n)
	}
	_, values := typedBuffer[T](a, n)
	return values
}

func typedBuffer[T arrow.FixedWidthType](a *Arena, n int) (*memory.Buffer, []T) {
	buffer := a.buffer(n * int(unsafe.Sizeof(*new(T))))
	return buffer, arrow.GetData[T](buffer.Bytes())[:n:n]
}

// New returns a vector of n zero values. A Bytes vector lacks its Data, and a Nested one its Array.
func (a *Arena) New(t arrow.DataType, n int) *Vector {
	v := &Vector{Type: t, Len: n}
	switch KindOf(t) {
	case Null:
		v.Valid = None(n)
	case Bool:
		v.Bools = None(n)
	case Int:
		v.Ints = Alloc[int64](a, n)
	case Uint:
		v.Uints = Alloc[uint64](a, n)
	case Float:
		v.Floats = Alloc[float64](a, n)
	case Decimal:
		v.Decimals = Alloc[decimal256.Num](a, n)
	case Bytes:
		v.Starts, v.Ends = Alloc[int64](a, n), Alloc[int64](a, n)
	}
	return v
}

// Build returns a Bytes vector whose rows are what write appends. The total may exceed sizeHint.
func (a *Arena) Build(t arrow.DataType, n, sizeHint int, write func(dst []byte, row int) []byte) *Vector {
	data, offsets := Alloc[byte](a, sizeHint)[:0], Alloc[int64](a, n+1)
	for i := range n {
		data = write(data, i)
		offsets[i+1] = int64(len(data))
	}
	return &Vector{Type: t, Len: n, Data: data, Starts: offsets[:n], Ends: offsets[1:], Packed: true}
}
