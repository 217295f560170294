package builder

import (
	"bytes"
	"math"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/lanceio/internal/fileread/fault"
)

// tooLarge is the size of values that do not fit in one array. Many of them can be added up.
const tooLarge = 1 << 44

// Holds reports whether the first n values are there at every level. The methods that cut need that.
func (v *Vector) Holds(n int) bool {
	if v.Kind == Absent {
		return true
	}
	if v.Len < n {
		return false
	}
	for _, child := range v.Children {
		if !child.Holds(v.items(n)) {
			return false
		}
	}
	return true
}

// Empty reports whether no value is left at any level.
func (v *Vector) Empty() bool {
	for _, child := range v.Children {
		if !child.Empty() {
			return false
		}
	}
	return v.Len == 0
}

// items counts what each child holds for the first n values.
func (v *Vector) items(n int) int {
	switch v.Kind {
	case List:
		return int(v.Offsets[n])
	case FixedList:
		return n * v.Width
	}
	return n
}

func (v *Vector) hasLargeOffsets() bool {
	id := v.Type.ID()
	return id == arrow.LARGE_LIST || arrow.IsLargeBinaryLike(id)
}

// Bytes returns no less than the size of the first n values in Arrow form.
// It is huge if they do not fit in one array.
func (v *Vector) Bytes(n int) int64 {
	bitmap := int64(n+7) / 8
	size := bitmap
	switch v.Kind {
	case Null:
		return 0
	case Absent:
		return bitmap + 8 + int64(min(float64(n)*float64(v.ValueSize()), tooLarge))
	case Bool:
		size += bitmap
	case Fixed:
		size += int64(n * v.Width)
	case Dictionary:
		if !v.indicesFit(n) {
			return tooLarge
		}
		size += int64(n * v.Type.(*arrow.DictionaryType).IndexType.(arrow.FixedWidthDataType).Bytes())
	case Binary, List:
		switch {
		case v.hasLargeOffsets():
			size += 8 * int64(n+1)
		case v.Offsets[n] > math.MaxInt32:
			return tooLarge
		default:
			size += 4 * int64(n+1)
		}
		if v.Kind == Binary {
			size += v.Offsets[n]
		}
	}
	for _, child := range v.Children {
		size += child.Bytes(v.items(n))
	}
	return min(size, tooLarge)
}

// MakeAbsent marks a new vector as one that no column stores, and bounds the bytes that one Cut of it makes up.
func (v *Vector) MakeAbsent(most int64) {
	v.most = most
	v.Kind, v.Width, v.Children, v.Stored, v.Offsets = Absent, int(v.ValueSize()), nil, nil, nil
}

// Cut removes the first n values and returns them as an array.
func (v *Vector) Cut(n int) (arrow.ArrayData, error) {
	switch v.Kind {
	case Absent:
		if v.Bytes(n) > v.most {
			return nil, fault.RowTooLarge(v.most)
		}
		nulls := arrowx.Nulls(v.mem, v.Type, n)
		defer nulls.Release()
		nulls.Data().Retain()
		return nulls.Data(), nil
	case Null:
		v.Len -= n
		v.dropValidity(n)
		return array.NewData(v.Type, n, []*memory.Buffer{nil}, nil, n, 0), nil
	case Dictionary:
		return v.cutDictionary(n)
	}
	if v.Offsets != nil && !v.hasLargeOffsets() && v.Offsets[n] > math.MaxInt32 {
		return nil, fault.Unsupported("a row that overflows the 32-bit offsets of %s", v.Type)
	}
	children, err := v.cutChildren(v.items(n))
	defer func() {
		for _, child := range children {
			child.Release()
		}
	}()
	if err != nil {
		return nil, err
	}

	validity, nulls := v.cutValidity(n)
	buffers := append(make([]*memory.Buffer, 0, 3), validity)
	switch v.Kind {
	case Bool:
		buffers = append(buffers, arrowx.NewBitmap(v.mem, v.data[:n], 1))
		v.data = v.data[:copy(v.data, v.data[n:])]
	case Fixed:
		buffers = append(buffers, v.cutData(n*v.Width))
	case Binary:
		data := v.cutData(int(v.Offsets[n]))
		buffers = append(buffers, v.cutOffsets(n), data)
	case List:
		buffers = append(buffers, v.cutOffsets(n))
	}
	v.Len -= n
	fields := children
	if t, ok := v.Type.(*arrow.StructType); ok {
		fields = children[:t.NumFields()]
	}
	data := array.NewData(v.Type, n, buffers, fields, nulls, 0)
	for _, buffer := range buffers {
		if buffer != nil {
			buffer.Release()
		}
	}
	return data, nil
}

func (v *Vector) cutChildren(n int) ([]arrow.ArrayData, error) {
	children := make([]arrow.ArrayData, 0, len(v.Children))
	for _, child := range v.Children {
		data, err := child.Cut(n)
		if err != nil {
			return children, err
		}
		children = append(children, data)
	}
	if v.Type.ID() == arrow.MAP && children[0].NullN()+children[0].Children()[0].NullN() > 0 {
		return children, fault.Damaged("a map has a null key")
	}
	return children, nil
}

func (v *Vector) cutValidity(n int) (bitmap *memory.Buffer, nulls int) {
	if nulls = bytes.Count(v.valid[:min(n, len(v.valid))], []byte{0}); nulls > 0 {
		Fill(v.Validity(v.Len-len(v.valid)), []byte{1})
		bitmap = arrowx.NewBitmap(v.mem, v.valid[:n], 1)
	}
	v.dropValidity(n)
	return bitmap, nulls
}

func (v *Vector) dropValidity(n int) {
	v.valid = v.valid[:copy(v.valid, v.valid[min(n, len(v.valid)):])]
}

// cutData hands over the buffer and copies what is left to a new one, unless the batch would use little of it.
func (v *Vector) cutData(size int) *memory.Buffer {
	v.expected = size
	if size <= cap(v.data)/4 {
		buffer := arrowx.NewDirtyBuffer(v.mem, size)
		copy(buffer.Bytes(), v.data)
		v.data = v.data[:copy(v.data, v.data[size:])]
		return buffer
	}
	whole, rest := v.buffer, v.data[size:]
	defer whole.Release()
	v.buffer, v.data = nil, nil
	v.AppendBytes(rest)
	return memory.SliceBuffer(whole, 0, size)
}

func (v *Vector) cutOffsets(n int) *memory.Buffer {
	var buffer *memory.Buffer
	if v.hasLargeOffsets() {
		buffer = arrowx.NewDirtyBuffer(v.mem, 8*(n+1))
		copy(arrow.GetData[int64](buffer.Bytes()), v.Offsets)
	} else {
		buffer = arrowx.NewDirtyBuffer(v.mem, 4*(n+1))
		narrow := arrow.GetData[int32](buffer.Bytes())
		for i, offset := range v.Offsets[:len(narrow)] {
			narrow[i] = int32(offset)
		}
	}
	base, rest := v.Offsets[n], v.Offsets[n:]
	for i, offset := range rest {
		v.Offsets[i] = offset - base
	}
	v.Offsets = v.Offsets[:len(rest)]
	return buffer
}
