package vector

import (
	"fmt"
	"math"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/decimal128"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
)

// Store returns v as an array that the arena holds. It fails if a value does not fit v's type.
func (a *Arena) Store(v *Vector) (_ arrow.Array, err error) {
	if v.Kind() == Null || v.Valid.IsEmpty() {
		return a.Hold(arrowx.Nulls(a.Allocator(), v.Type, v.Len), nil)
	}
	if v.Const && v.Kind() != Bool {
		valid := v.Valid
		if v, err = a.Gather(v, Alloc[int32](a, v.Len)); err != nil {
			return nil, err
		}
		v.Valid = valid
	}
	buffers, nulls := make([]*memory.Buffer, 2, 3), 0
	if v.Valid != nil {
		buffers[0], nulls = a.storeBits(v.Valid), array.UnknownNullCount
	}
	switch v.Kind() {
	case Bool:
		buffers[1] = a.storeBits(v.Bools)
	case Int:
		buffers[1], err = a.storeInts(v)
	case Uint:
		buffers[1] = storeAs[uint64](a, v.Uints)
	case Float:
		buffers[1] = a.storeFloats(v)
	case Decimal:
		buffers[1] = a.storeDecimals(v)
	case Bytes:
		buffers = buffers[:3]
		buffers[1], buffers[2], err = a.storeBytes(v)
	default:
		return a.Keep(v.Array, v.Valid.Or(Validity(v.Array).Not(v.Len)))
	}
	if err != nil {
		return nil, err
	}
	data := array.NewData(v.Type, v.Len, buffers, nil, nulls, 0)
	defer data.Release()
	return a.Hold(array.MakeFromData(data), nil)
}

// Keep returns source with null in all but the given rows.
func (a *Arena) Keep(source arrow.Array, rows Bits) (arrow.Array, error) {
	if rows.Not(source.Len()).IsEmpty() {
		return source, nil
	}
	indices := Alloc[int32](a, source.Len())
	for i := range indices {
		if indices[i] = -1; rows.Has(i) {
			indices[i] = int32(i)
		}
	}
	return a.Hold(arrowx.Take(a.Allocator(), source, indices))
}

func (a *Arena) storeBits(bits Bits) *memory.Buffer { return storeAs[uint64](a, bits) }

func storeAs[To, From number](a *Arena, values []From) *memory.Buffer {
	buffer, out := typedBuffer[To](a, len(values))
	convert(out, values)
	return buffer
}

func (a *Arena) storeInts(v *Vector) (*memory.Buffer, error) {
	least, greatest := Limits(v.Type)
	for i, value := range v.Ints {
		if (value < least || value > greatest) && v.Valid.Has(i) {
			return nil, fmt.Errorf("overflow: %d is out of range for %s (CAST an operand to BIGINT)", value, arrowx.FormatType(v.Type))
		}
	}
	switch v.Type.(arrow.FixedWidthDataType).BitWidth() {
	case 8:
		return storeAs[int8](a, v.Ints), nil
	case 16:
		return storeAs[int16](a, v.Ints), nil
	case 32:
		return storeAs[int32](a, v.Ints), nil
	}
	return storeAs[int64](a, v.Ints), nil
}

func (a *Arena) storeFloats(v *Vector) *memory.Buffer {
	if v.Type.ID() == arrow.FLOAT32 {
		return storeAs[float32](a, v.Floats)
	}
	return storeAs[float64](a, v.Floats)
}

func (a *Arena) storeDecimals(v *Vector) *memory.Buffer {
	if v.Type.ID() == arrow.DECIMAL256 {
		return storeAs[byte](a, arrow.GetBytes(v.Decimals))
	}
	buffer, out := typedBuffer[decimal128.Num](a, v.Len)
	for i, value := range v.Decimals {
		words := value.Array()
		out[i] = decimal128.New(int64(words[1]), words[0])
	}
	return buffer
}

func (a *Arena) storeBytes(v *Vector) (offsets, values *memory.Buffer, err error) {
	ends := Alloc[int64](a, v.Len+1)
	for i := range v.Len {
		if ends[i+1] = ends[i]; v.Valid.Has(i) {
			ends[i+1] += v.Ends[i] - v.Starts[i]
		}
	}
	switch {
	case arrow.IsLargeBinaryLike(v.Type.ID()):
		offsets = storeAs[int64](a, ends)
	case ends[v.Len] <= math.MaxInt32:
		offsets = storeAs[int32](a, ends)
	default:
		return nil, nil, fmt.Errorf("one batch of results passes the 2 GiB that %s can hold (lower batch_size, or CAST to large_%[1]s)",
			arrowx.FormatType(v.Type))
	}
	values = arrowx.NewDirtyBuffer(a.Allocator(), int(ends[v.Len]))
	a.held = append(a.held, values)
	for i, out := 0, values.Bytes(); i < v.Len; i++ {
		copy(out[ends[i]:ends[i+1]], v.Data[v.Starts[i]:])
	}
	return offsets, values, nil
}
