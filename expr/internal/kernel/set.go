package kernel

import (
	"cmp"
	"maps"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/decimal256"

	"github.com/lanceflow/lanceflow/expr/internal/vector"
)

// Set holds the constants of an IN list, in the type of the operand.
type Set struct {
	HasNull bool

	typ      arrow.DataType
	ints     members[int64] // booleans too
	uints    members[uint64]
	floats   members[float64]
	decimals members[decimal256.Num]
	texts    members[string]
}

type members[T comparable] map[T]struct{}

func (m members[T]) has(value T) bool {
	_, ok := m[value]
	return ok
}

// NewSet returns an empty set for operands of a type.
func NewSet(t arrow.DataType) *Set {
	return &Set{typ: t, ints: members[int64]{}, uints: members[uint64]{}, floats: members[float64]{},
		decimals: members[decimal256.Num]{}, texts: members[string]{}}
}

// Add puts in a constant of the set's family. One that no operand can equal is left out.
func (s *Set) Add(constant *vector.Vector) {
	if !constant.Valid.Has(0) {
		s.HasNull = true
		return
	}
	if !sameUnits(s.typ, constant.Type) || constant.Kind() == vector.Float {
		var relation vector.Order
		if constant, relation = vector.Nearest(s.typ, constant.Point(0)); relation != vector.Equal {
			return
		}
	}
	switch constant.Kind() {
	case vector.Bool:
		s.ints[bit(constant.Bools.Has(0))] = struct{}{}
	case vector.Int:
		s.ints[constant.Ints[0]] = struct{}{}
	case vector.Uint:
		s.uints[constant.Uints[0]] = struct{}{}
	case vector.Float:
		s.floats[constant.Floats[0]] = struct{}{}
	case vector.Decimal:
		s.decimals[constant.Decimals[0]] = struct{}{}
	case vector.Bytes:
		s.texts[string(constant.Bytes(0))] = struct{}{}
	}
}

// Sorted returns the members in ascending order.
func (s *Set) Sorted() *vector.Vector {
	if vector.KindOf(s.typ) == vector.Bytes {
		texts := slices.Sorted(maps.Keys(s.texts))
		return new(vector.Arena).Build(s.typ, len(texts), 0, func(dst []byte, i int) []byte { return append(dst, texts[i]...) })
	}
	v := &vector.Vector{
		Type: s.typ, Len: cmp.Or(len(s.ints), len(s.uints), len(s.floats), len(s.decimals)),
		Ints: slices.Sorted(maps.Keys(s.ints)), Uints: slices.Sorted(maps.Keys(s.uints)), Floats: slices.Sorted(maps.Keys(s.floats)),
		Decimals: slices.SortedFunc(maps.Keys(s.decimals), decimal256.Num.Cmp),
	}
	if v.Kind() == vector.Bool {
		v.Bools = vector.Where(v.Len, func(i int) bool { return v.Ints[i] != 0 })
	}
	return v
}

// Contains is the kernel of IN. A value that is not found gives null if the set has a null.
func (s *Set) Contains(c *Call, args []*vector.Vector) (*vector.Vector, error) {
	out := c.where(s.finder(args[0]))
	if s.HasNull {
		out.Valid = out.Bools
	}
	return out, nil
}

func (s *Set) finder(v *vector.Vector) func(row int) bool {
	mask := v.Mask()
	switch v.Kind() {
	case vector.Bool:
		return func(i int) bool { return s.ints.has(bit(v.Bools.Has(i))) }
	case vector.Int:
		return func(i int) bool { return s.ints.has(v.Ints[i&mask]) }
	case vector.Uint:
		return func(i int) bool { return s.uints.has(v.Uints[i&mask]) }
	case vector.Float:
		return func(i int) bool { return s.floats.has(v.Floats[i&mask]) }
	case vector.Decimal:
		return func(i int) bool { return s.decimals.has(v.Decimals[i&mask]) }
	}
	return func(i int) bool {
		_, ok := s.texts[string(v.Bytes(i))] // indexing directly spares a copy of the text
		return ok
	}
}

// ListsContain is the kernel that tests whether each list has an element in the set.
func (s *Set) ListsContain(c *Call, args []*vector.Vector) (*vector.Vector, error) {
	lists := args[0].Array.(array.ListLike)
	// A slice of a list array still has all the elements, so load only those in use.
	first, last := int64(lists.ListValues().Len()), int64(0)
	for i := range c.Len {
		start, end := lists.ValueOffsets(i)
		first, last = min(first, start), max(last, end)
	}
	used, _ := c.Hold(array.NewSlice(lists.ListValues(), first, last), nil)
	elements, err := c.Load(used)
	if err != nil {
		return nil, err
	}
	found := s.finder(elements)
	return c.where(func(i int) bool {
		start, end := lists.ValueOffsets(i)
		for k := int(start - first); k < int(end-first); k++ {
			if elements.Valid.Has(k) && found(k) {
				return true
			}
		}
		return false
	}), nil
}
