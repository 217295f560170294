package manifest

import (
	"slices"

	"github.com/RoaringBitmap/roaring/v2"
	"google.golang.org/protobuf/proto"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/lanceio/internal/tablepb"
)

// fragmentReuseIndex records compactions that the other indexes have not caught up with.
const fragmentReuseIndex = "__lance_frag_reuse"

// ParseIndexes decodes the index section.
func (m *Manifest) ParseIndexes() (*tablepb.IndexSection, error) {
	section := &tablepb.IndexSection{}
	if err := proto.Unmarshal(m.Indexes, section); err != nil {
		return nil, failure.BadInput.Errorf("the index section of version %d is damaged: %w", m.Version, err)
	}
	return section, nil
}

// IsLagging reports whether the indexes may have yet to catch up with an official compaction.
func IsLagging(section *tablepb.IndexSection) bool {
	return slices.ContainsFunc(section.Indexes, func(index *tablepb.Index) bool { return index.Name == fragmentReuseIndex })
}

// Coverage returns the fragments that a segment of an index answers for, or nil if it does not say.
func Coverage(segment *tablepb.Index) *roaring.Bitmap {
	covered := roaring.New()
	if readRoaringOffsets(segment.Fragments, covered) != nil {
		return nil
	}
	return covered
}

// StoredSet is the form in which indexes keep a set of fragments or rows.
func StoredSet(set *roaring.Bitmap) []byte {
	stored, _ := set.ToBytes() // Writing to memory cannot fail.
	return stored
}

// FragmentIDs returns those of the version's fragments.
func (m *Manifest) FragmentIDs() *roaring.Bitmap {
	ids := roaring.New()
	for _, f := range m.Fragments {
		ids.Add(uint32(f.Id))
	}
	return ids
}

// Uncover keeps the indexes on these fields from answering for these fragments, which Lance then scans instead.
// It drops an index whose coverage cannot be narrowed with certainty, and returns the names of those.
func (m *Manifest) Uncover(fields []int32, fragments *roaring.Bitmap) (dropped []string, err error) {
	section, err := m.ParseIndexes()
	if err != nil {
		return nil, err
	}
	// Until a compaction is caught up with, a bitmap names fragments by their former ids.
	lagging := IsLagging(section)
	live := m.FragmentIDs()
	changed := false
	section.Indexes = slices.DeleteFunc(section.Indexes, func(index *tablepb.Index) bool {
		if !slices.ContainsFunc(index.Fields, func(id int32) bool { return slices.Contains(fields, id) }) {
			return false
		}
		covered := roaring.New()
		if readRoaringOffsets(index.Fragments, covered) != nil || lagging && covered.AndCardinality(live) < covered.GetCardinality() {
			changed, dropped = true, append(dropped, index.Name)
			return true
		}
		if covered.Intersects(fragments) {
			covered.AndNot(fragments)
			changed = true
			index.Fragments = StoredSet(covered)
		}
		return false
	})
	if !changed {
		return nil, nil
	}
	return dropped, m.SetIndexes(section)
}

// DropIndexes removes the indexes on these fields, and returns their names.
func (m *Manifest) DropIndexes(fields []int32) (dropped []string, err error) {
	section, err := m.ParseIndexes()
	if err != nil {
		return nil, err
	}
	section.Indexes = slices.DeleteFunc(section.Indexes, func(index *tablepb.Index) bool {
		isOnField := slices.ContainsFunc(index.Fields, func(id int32) bool { return slices.Contains(fields, id) })
		if isOnField && !slices.Contains(dropped, index.Name) {
			dropped = append(dropped, index.Name)
		}
		return isOnField
	})
	if len(dropped) > 0 {
		err = m.SetIndexes(section)
	}
	return dropped, err
}

// SetIndexes replaces the index section.
func (m *Manifest) SetIndexes(section *tablepb.IndexSection) (err error) {
	if m.Indexes = nil; len(section.Indexes) > 0 {
		m.Indexes, err = proto.Marshal(section)
	}
	return err
}
