// Package rowset holds sets of rows of a Lance dataset, by address: a fragment's ID<<32 plus a physical offset.
package rowset

import (
	"encoding/json"
	"maps"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"
)

// Set takes at most two bytes a row, and an eighth of one where rows are dense. The zero value is empty.
// A copy shares its content with the original.
type Set struct{ offsets map[uint64]*roaring.Bitmap }

func (s *Set) ensure(fragment uint64) *roaring.Bitmap {
	offsets := s.offsets[fragment]
	if offsets == nil {
		if s.offsets == nil {
			s.offsets = map[uint64]*roaring.Bitmap{}
		}
		offsets = roaring.New()
		s.offsets[fragment] = offsets
	}
	return offsets
}

// Add adds a row.
func (s *Set) Add(address uint64) { s.ensure(address >> 32).Add(uint32(address)) }

// AddOffsets adds rows of one fragment.
func (s *Set) AddOffsets(fragment uint64, offsets *roaring.Bitmap) {
	if !offsets.IsEmpty() {
		s.ensure(fragment).Or(offsets)
	}
}

// AddAll adds the rows of other.
func (s *Set) AddAll(other Set) {
	for fragment, offsets := range other.offsets {
		s.AddOffsets(fragment, offsets)
	}
}

// Without returns a new set of the rows that other lacks.
func (s Set) Without(other Set) (rest Set) {
	for fragment, offsets := range s.offsets {
		rest.AddOffsets(fragment, roaring.AndNot(offsets, other.Offsets(fragment)))
	}
	return rest
}

// Has reports whether a row is in the set.
func (s Set) Has(address uint64) bool {
	offsets := s.offsets[address>>32]
	return offsets != nil && offsets.Contains(uint32(address))
}

// Len counts the rows.
func (s Set) Len() (rows int64) {
	for _, offsets := range s.offsets {
		rows += int64(offsets.GetCardinality())
	}
	return rows
}

// IsZero reports whether the set is empty.
func (s Set) IsZero() bool { return len(s.offsets) == 0 }

// Fragments lists those with rows in the set, in order.
func (s Set) Fragments() []uint64 { return slices.Sorted(maps.Keys(s.offsets)) }

// Offsets returns a fragment's rows, which the caller must not change.
func (s Set) Offsets(fragment uint64) *roaring.Bitmap {
	if offsets := s.offsets[fragment]; offsets != nil {
		return offsets
	}
	return roaring.New()
}

// MarshalJSON writes a portable Roaring bitmap for each fragment.
func (s Set) MarshalJSON() (_ []byte, err error) {
	stored := make(map[uint64][]byte, len(s.offsets))
	for fragment, offsets := range s.offsets {
		if stored[fragment], err = offsets.ToBytes(); err != nil {
			return nil, err
		}
	}
	return json.Marshal(stored)
}

// UnmarshalJSON implements [json.Unmarshaler].
func (s *Set) UnmarshalJSON(data []byte) error {
	var stored map[uint64][]byte
	err := json.Unmarshal(data, &stored)
	*s = Set{}
	for fragment, encoded := range stored {
		if err == nil {
			err = s.ensure(fragment).UnmarshalBinary(encoded)
		}
	}
	return err
}
