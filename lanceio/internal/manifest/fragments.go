package manifest

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/lanceio/internal/schema"
	"github.com/lanceflow/lanceflow/lanceio/internal/tablepb"
)

// LiveRows counts a fragment's rows that are not deleted.
func LiveRows(f *tablepb.Fragment) int64 { return int64(f.PhysicalRows) - int64(f.Deletions.GetRows()) }

// LiveRows counts the version's rows that are not deleted.
func (m *Manifest) LiveRows() int64 {
	var rows int64
	for _, f := range m.Fragments {
		rows += LiveRows(f)
	}
	return rows
}

// Fragment returns the fragment with this id, or nil. The fragments must not change afterwards.
func (m *Manifest) Fragment(id uint64) *tablepb.Fragment {
	m.indexOnce.Do(func() {
		m.byID = make(map[uint64]*tablepb.Fragment, len(m.Fragments))
		for _, f := range m.Fragments {
			m.byID[f.Id] = f
		}
	})
	return m.byID[id]
}

// NextFragmentID returns the lowest id above all that were ever used or reserved.
func (m *Manifest) NextFragmentID() uint64 {
	var next uint64
	if m.MaxFragmentId != nil {
		next = uint64(*m.MaxFragmentId) + 1
	}
	for _, f := range m.Fragments {
		next = max(next, f.Id+1)
	}
	return next
}

// NextFieldID returns the lowest id above all that are in use. Dropped columns linger in data files.
func (m *Manifest) NextFieldID() int32 {
	highest := m.Schema.MaxID()
	for _, f := range m.Fragments {
		for _, file := range f.Files {
			for _, id := range file.Fields {
				highest = max(highest, id)
			}
		}
	}
	return highest + 1
}

// AddFragments appends copies of new fragments, numbered from firstID. If the dataset has stable ids,
// it gives new ones to the rows of each fragment that brings none.
func (m *Manifest) AddFragments(fragments []*tablepb.Fragment, firstID uint64) error {
	if firstID+uint64(len(fragments)) > math.MaxUint32 {
		return failure.Unsupported.Errorf("the dataset has run out of fragment ids")
	}
	for i, source := range fragments {
		f := &tablepb.Fragment{Id: firstID + uint64(i), Files: source.Files, PhysicalRows: source.PhysicalRows}
		if source.RowIds != nil {
			if f.RowIds, f.CreatedAt, f.UpdatedAt = source.RowIds, source.CreatedAt, source.UpdatedAt; f.UpdatedAt == nil {
				m.MarkUpdated(f)
			}
		} else if m.HasStableRowIDs() {
			versions := sameVersion(f.PhysicalRows, m.Version)
			f.RowIds = &tablepb.Fragment_InlineRowIds{InlineRowIds: consecutiveIDs(m.NextRowId, f.PhysicalRows)}
			f.CreatedAt = &tablepb.Fragment_InlineCreatedAt{InlineCreatedAt: versions}
			f.UpdatedAt = &tablepb.Fragment_InlineUpdatedAt{InlineUpdatedAt: versions}
			m.NextRowId += f.PhysicalRows
		}
		m.Fragments = append(m.Fragments, f)
		m.MaxFragmentId = new(uint32(f.Id))
	}
	return nil
}

// MarkUpdated records that this version changes every row of f, if the dataset keeps track of that.
func (m *Manifest) MarkUpdated(f *tablepb.Fragment) {
	if m.HasStableRowIDs() {
		f.UpdatedAt = &tablepb.Fragment_InlineUpdatedAt{InlineUpdatedAt: sameVersion(f.PhysicalRows, m.Version)}
	}
}

// Holds reports whether a data file stores any part of a field.
func Holds(file *tablepb.DataFile, field *schema.Field) bool {
	for part := range field.All() {
		// A parent's entry can outlive all its children in the file, so only parts that hold values count.
		if (len(part.Children) == 0 || part.MayBePacked()) && slices.Contains(file.Fields, part.ID) {
			return true
		}
	}
	return false
}

// Stores reports whether any file of a fragment holds a column. If none does, its rows are null.
func Stores(f *tablepb.Fragment, column *schema.Field) bool {
	return slices.ContainsFunc(f.Files, func(file *tablepb.DataFile) bool { return Holds(file, column) })
}

// Provenance describes what decides a field's values in a fragment: its parts, and where each is stored.
// Data files never change, so equal descriptions mean equal values.
func (m *Manifest) Provenance(f *tablepb.Fragment, field *schema.Field) string {
	var text strings.Builder
	for part := range field.All() {
		fmt.Fprintf(&text, "%d %q", part.ID, part.LogicalType())
		for _, file := range f.Files {
			if i := slices.Index(file.Fields, part.ID); i >= 0 && i < len(file.Columns) {
				fmt.Fprintf(&text, " %q %d", file.Path, file.Columns[i])
				if file.BaseId != nil {
					fmt.Fprintf(&text, " %q", m.Base(*file.BaseId).GetPath())
				}
			}
		}
		text.WriteByte('\n')
	}
	return text.String()
}
