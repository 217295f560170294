package remap

import (
	"context"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/lanceflow/lanceflow/lanceio/internal/manifest"
	"github.com/lanceflow/lanceflow/lanceio/internal/table"
)

// addresses says, by old fragment, where a compaction has put rows.
type addresses map[uint64]move

type move struct {
	group   *group
	rows    uint64
	deleted *roaring.Bitmap
	// first is the place of the fragment's first live row among those of its group.
	first uint64
}

func addressesOf(ctx context.Context, t *table.Table, m *manifest.Manifest, groups []*group) (addresses, error) {
	moves := addresses{}
	for _, g := range groups {
		var first uint64
		for _, f := range g.OldFragments {
			deleted, err := t.Deletions(ctx, m, f)
			if err != nil {
				return nil, err
			}
			moves[f.Id], first = move{g, f.PhysicalRows, deleted, first}, first+uint64(manifest.LiveRows(f))
		}
	}
	return moves, nil
}

// of returns those of some groups.
func (a addresses) of(groups []*group) addresses {
	some := addresses{}
	for _, g := range groups {
		for _, f := range g.OldFragments {
			some[f.Id] = a[f.Id]
		}
	}
	return some
}

// translate leaves alone the address of a row that has not moved, or was purged.
func (a addresses) translate(address uint64) uint64 {
	m, hasMoved := a[address>>32]
	offset := uint32(address)
	if !hasMoved || uint64(offset) >= m.rows || m.deleted.Contains(offset) {
		return address
	}
	place := m.first + uint64(offset) - m.deleted.Rank(offset)
	for _, f := range m.group.NewFragments {
		if place < f.PhysicalRows {
			return f.Id<<32 | place
		}
		place -= f.PhysicalRows
	}
	return address
}
