package table

import (
	"context"
	"slices"
	"sync"

	"github.com/RoaringBitmap/roaring/v2"
	"google.golang.org/protobuf/proto"

	"github.com/lanceflow/lanceflow/internal/foundation/rowset"
	"github.com/lanceflow/lanceflow/lanceio/internal/manifest"
)

// SameValues reports whether two versions have a fragment, with the same values in these columns of its physical rows.
func SameValues(a, b *manifest.Manifest, fragment uint64, columns []string) bool {
	inA, inB := a.Fragment(fragment), b.Fragment(fragment)
	if inA == nil || inB == nil || inA.PhysicalRows != inB.PhysicalRows {
		return false
	}
	return !slices.ContainsFunc(columns, func(name string) bool {
		ofA, ofB := a.Schema.Column(name), b.Schema.Column(name)
		return ofA == nil || ofB == nil || a.Provenance(inA, ofA) != b.Provenance(inB, ofB)
	})
}

// Lost returns those of some rows of then that now has deleted or moved, or in which it may have changed these columns.
func (t *Table) Lost(ctx context.Context, then, now *manifest.Manifest, rows rowset.Set, columns []string) (lost rowset.Set, _ error) {
	var mu sync.Mutex
	err := Each(ctx, rows.Fragments(), func(ctx context.Context, id uint64) error {
		offsets := rows.Offsets(id)
		if SameValues(then, now, id, columns) {
			if proto.Equal(then.Fragment(id).Deletions, now.Fragment(id).Deletions) {
				return nil
			}
			deleted, err := t.Deletions(ctx, now, now.Fragment(id))
			if err != nil {
				return err
			}
			offsets = roaring.And(offsets, deleted)
		}
		mu.Lock()
		defer mu.Unlock()
		lost.AddOffsets(id, offsets)
		return nil
	})
	return lost, t.ExplainMissing(ctx, now, err)
}
