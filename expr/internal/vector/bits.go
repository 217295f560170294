package vector

import (
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/bitutil"
)

// Bits is a set of rows, laid out as an Arrow bitmap. Bits past the last row are zero.
// Nil is the set of all rows. Operations return new sets or their operands, and never change one.
type Bits []uint64

// None returns an empty set with room for n rows.
func None(n int) Bits { return make(Bits, (n+63)/64) }

// All returns the set of all n rows, spelled out.
func All(n int) Bits { return None(n).Not(n) }

// BitsOf copies n bits of an Arrow bitmap.
func BitsOf(bitmap []byte, offset, n int) Bits {
	bits := None(n)
	if n > 0 {
		bitutil.CopyBitmap(bitmap, offset, n, bits.bytes(), 0)
	}
	return bits
}

// Where returns the rows below n that pass a test.
func Where(n int, test func(row int) bool) Bits {
	bits := None(n)
	for i := range n {
		if test(i) {
			bits.Set(i)
		}
	}
	return bits
}

func (b Bits) bytes() []byte { return arrow.GetBytes([]uint64(b)) }

// Has reports whether the set holds a row.
func (b Bits) Has(row int) bool { return b == nil || b[row>>6]>>(row&63)&1 != 0 }

// Set adds a row to a set that is being built.
func (b Bits) Set(row int) { b[row>>6] |= 1 << (row & 63) }

// IsEmpty reports whether the set holds no row.
func (b Bits) IsEmpty() bool {
	return b != nil && !slices.ContainsFunc(b, func(word uint64) bool { return word != 0 })
}

// And returns the intersection.
func (b Bits) And(other Bits) Bits {
	if b == nil {
		return other
	} else if other == nil {
		return b
	}
	out := make(Bits, len(b))
	bitutil.BitmapAnd(b.bytes(), other.bytes(), 0, 0, out.bytes(), 0, int64(64*len(b)))
	return out
}

// Or returns the union.
func (b Bits) Or(other Bits) Bits {
	if b == nil || other == nil {
		return nil
	}
	out := make(Bits, len(b))
	bitutil.BitmapOr(b.bytes(), other.bytes(), 0, 0, out.bytes(), 0, int64(64*len(b)))
	return out
}

// Not returns the rows below n that the set lacks.
func (b Bits) Not(n int) Bits {
	out := None(n)
	for i, word := range b {
		out[i] = ^word
	}
	if n%64 != 0 {
		out[n/64] &= 1<<(n%64) - 1
	}
	return out
}
