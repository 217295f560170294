package builder

import (
	"slices"
)

// Extend adds n values of a fixed width, fixed-size lists of them included, and returns their bytes to be filled.
func (v *Vector) Extend(n int) []byte {
	v.Len += n
	if v.Kind == FixedList {
		return v.Children[0].Extend(n * v.Width)
	}
	room := v.Reserve(n * v.Width)
	v.Commit(len(room))
	return room
}

// ExtendOffsets adds n values to a Binary or List vector, and returns their end offsets to be filled.
func (v *Vector) ExtendOffsets(n int) []int64 {
	v.Len += n
	v.Offsets = slices.Grow(v.Offsets, n)[:v.Len+1]
	return v.Offsets[v.Len+1-n:]
}

// End returns the offset at which the next value of a Binary or List vector starts.
func (v *Vector) End() int64 { return v.Offsets[v.Len] }

// Validity returns a byte for each of the last n values, to be filled with 0 for null and 1 otherwise.
func (v *Vector) Validity(n int) []byte {
	known := len(v.valid)
	v.valid = slices.Grow(v.valid, v.Len-known)[:v.Len]
	if known < v.Len-n {
		Fill(v.valid[known:v.Len-n], []byte{1})
	}
	return v.valid[v.Len-n:]
}

// AppendBytes adds to the bytes of a Binary vector.
func (v *Vector) AppendBytes(data []byte) { v.Commit(copy(v.Reserve(len(data)), data)) }

// EndValue makes one value of the bytes that were added to a Binary vector since its last value.
func (v *Vector) EndValue() {
	v.Len++
	v.Offsets = append(v.Offsets, int64(len(v.data)))
}

// AppendZeros adds n values that are zero or empty.
func (v *Vector) AppendZeros(n int) {
	switch v.Kind {
	case Binary, List:
		end := v.End()
		ends := v.ExtendOffsets(n)
		for i := range ends {
			ends[i] = end
		}
	case FixedList, Struct:
		v.Len += n
		for _, child := range v.Stored {
			child.AppendZeros(n * max(v.Width, 1))
		}
	case Dictionary:
		Fill(v.Extend(n), []byte{0xff})
	default:
		clear(v.Extend(n))
	}
}

// AppendNulls adds n nulls.
func (v *Vector) AppendNulls(n int) {
	v.AppendZeros(n)
	if v.Kind != Null {
		clear(v.Validity(n))
	}
}

// AppendRange adds the values from start to end of src, which has the shape of [Vector.Scratch].
func (v *Vector) AppendRange(src *Vector, start, end int) {
	n := end - start
	switch v.Kind {
	case Binary:
		shift := v.End() - src.Offsets[start]
		ends := v.ExtendOffsets(n)
		for i, offset := range src.Offsets[start+1 : end+1] {
			ends[i] = offset + shift
		}
		v.AppendBytes(src.data[src.Offsets[start]:src.Offsets[end]])
	case FixedList, Struct:
		v.Len += n
		items := max(v.Width, 1)
		for i, child := range v.Stored {
			child.AppendRange(src.Stored[i], start*items, end*items)
		}
	default:
		copy(v.Extend(n), src.data[start*v.Width:])
	}
	if start < len(src.valid) {
		valid := v.Validity(n)
		Fill(valid[copy(valid, src.valid[start:]):], []byte{1})
	}
}

// AppendStrided adds n values of [Vector.PlainWidth] bytes, which start stride bytes apart in src.
func (v *Vector) AppendStrided(src []byte, stride, n int) {
	width := v.PlainWidth()
	out := v.Extend(n)
	switch width {
	case 4:
		for i := range n {
			*(*[4]byte)(out[i*4:]) = [4]byte(src[i*stride:])
		}
	case 8:
		for i := range n {
			*(*[8]byte)(out[i*8:]) = [8]byte(src[i*stride:])
		}
	default:
		for i := range n {
			copy(out[i*width:][:width], src[i*stride:])
		}
	}
}

// AppendPacked adds n structs whose Stored fields lie side by side in src, row after row.
func (v *Vector) AppendPacked(src []byte, n int) {
	if n == 0 {
		return
	}
	v.Len += n
	stride := v.PackedWidth()
	for _, field := range v.Stored {
		field.AppendStrided(src, stride, n)
		src = src[field.PlainWidth():]
	}
}

// PackedWidth returns the bytes in a row of [Vector.AppendPacked], or 0 if v cannot be packed.
func (v *Vector) PackedWidth() int {
	width := 0
	for _, field := range v.Stored {
		if v.Kind != Struct || field.PlainWidth() == 0 {
			return 0
		}
		width += field.PlainWidth()
	}
	return width
}

// Fill repeats pattern over dst.
func Fill(dst, pattern []byte) {
	for done := copy(dst, pattern); done < len(dst) && done > 0; done *= 2 {
		copy(dst[done:], dst[:done])
	}
}

// HideFields makes a struct's fields null wherever its last n values are.
func (v *Vector) HideFields(n int) {
	if len(v.valid) == v.Len {
		for _, field := range v.Children {
			copy(field.Validity(n), v.valid[v.Len-n:])
		}
	}
}
