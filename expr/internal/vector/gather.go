package vector

import (
	"slices"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
)

// Gather returns the given rows of v, with null for a negative one. Text is not copied.
func (a *Arena) Gather(v *Vector, rows []int32) (_ *Vector, err error) {
	out := a.New(v.Type, len(rows))
	if v.Valid != nil || slices.Contains(rows, -1) {
		out.Valid = Where(out.Len, func(i int) bool { return rows[i] >= 0 && v.Valid.Has(int(rows[i])) })
	}
	switch v.Kind() {
	case Bool:
		out.Bools = Where(out.Len, func(i int) bool { return rows[i] >= 0 && v.Bools.Has(int(rows[i])) })
	case Int:
		gather(out.Ints, v.Ints, rows)
	case Uint:
		gather(out.Uints, v.Uints, rows)
	case Float:
		gather(out.Floats, v.Floats, rows)
	case Decimal:
		gather(out.Decimals, v.Decimals, rows)
	case Bytes:
		out.Data = v.Data
		gather(out.Starts, v.Starts, rows)
		gather(out.Ends, v.Ends, rows)
	case Nested:
		out.Array, err = a.Hold(arrowx.Take(a.Allocator(), v.Array, rows))
	}
	return out, err
}

func gather[T any](out, values []T, rows []int32) {
	for i, row := range rows {
		if row >= 0 {
			out[i] = values[row]
		}
	}
}

// Merge returns n rows, in which sources[k] gives those in parts[k]. The parts are disjoint,
// and their rows are not null. Rows in no part are null.
func (a *Arena) Merge(t arrow.DataType, n int, sources []*Vector, parts []Bits) (*Vector, error) {
	valid, choice := None(n), Alloc[int32](a, n)
	for k, part := range parts {
		valid = valid.Or(part)
		for i := range choice {
			if part.Has(i) {
				choice[i] = int32(k)
			}
		}
	}
	if valid.IsEmpty() {
		return NewNull(t).Repeat(n), nil
	}
	out := a.New(t, n)
	switch out.Kind() {
	case Bool:
		out.Bools = Where(n, func(i int) bool { return sources[choice[i]].Bools.Has(i) })
	case Int:
		merge(out.Ints, sources, choice, func(v *Vector) []int64 { return v.Ints })
	case Uint:
		merge(out.Uints, sources, choice, func(v *Vector) []uint64 { return v.Uints })
	case Float:
		merge(out.Floats, sources, choice, func(v *Vector) []float64 { return v.Floats })
	case Decimal:
		for i, k := range choice {
			out.Decimals[i] = sources[k].Decimals[i&sources[k].Mask()]
		}
	case Bytes:
		size := 0
		for i, k := range choice {
			size += len(sources[k].Bytes(i))
		}
		out = a.Build(t, n, size, func(dst []byte, i int) []byte { return append(dst, sources[choice[i]].Bytes(i)...) })
	case Nested:
		return a.mergeNested(t, sources, choice, valid)
	}
	out.Valid = valid
	return out, nil
}

func merge[T any](out []T, sources []*Vector, choice []int32, valuesOf func(*Vector) []T) {
	values := make([][]T, len(sources))
	for k, source := range sources {
		values[k] = valuesOf(source)
	}
	for i, k := range choice {
		out[i] = values[k][i&sources[k].Mask()]
	}
}

func (a *Arena) mergeNested(t arrow.DataType, sources []*Vector, choice []int32, valid Bits) (*Vector, error) {
	arrays := make([]arrow.Array, len(sources))
	for k, source := range sources {
		stored, err := a.Store(source)
		if err != nil {
			return nil, err
		}
		if arrays[k], err = a.Hold(arrowx.Cast(a.Allocator(), stored, t)); err != nil {
			return nil, err
		}
	}
	joined, err := a.Hold(arrowx.Concat(a.Allocator(), arrays))
	if err != nil {
		return nil, err
	}
	for i, k := range choice {
		if choice[i] = -1; valid.Has(i) {
			choice[i] = k*int32(len(choice)) + int32(i)
		}
	}
	return a.Gather(&Vector{Type: t, Array: joined}, choice)
}
