package write

import (
	"context"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"
	"github.com/zeebo/xxh3"
	"google.golang.org/protobuf/proto"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/foundation/rowset"
	"github.com/lanceflow/lanceflow/internal/foundation/storage"
	"github.com/lanceflow/lanceflow/lanceio/internal/manifest"
	"github.com/lanceflow/lanceflow/lanceio/internal/table"
	"github.com/lanceflow/lanceflow/lanceio/internal/tablepb"
)

// rebase returns the rows to delete, by their addresses in latest.
func (c *commit) rebase(ctx context.Context, latest *manifest.Manifest, since []*table.Change) (rowset.Set, error) {
	if len(since) == 0 {
		return c.change.Delete, nil
	}
	if err := c.loadRead(ctx, latest); err != nil {
		return rowset.Set{}, err
	}
	if c.change.Rebase != nil {
		return c.change.Rebase(ctx, c.table, c.read, latest)
	}
	lost, err := c.table.Lost(ctx, c.read, latest, c.change.Delete, nil)
	if i := slices.IndexFunc(since, func(change *table.Change) bool { return change.MovesRows }); err == nil && i >= 0 && !lost.IsZero() {
		err = since[i].Retryable("it may have moved rows that this write deletes")
	}
	return c.change.Delete.Without(lost), err
}

// deleteRows gives next's fragments new deletion files, and removes those that have no row left.
func (c *commit) deleteRows(ctx context.Context, latest, next *manifest.Manifest, doomed rowset.Set) (*tablepb.Delete, error) {
	changed := map[uint64]*tablepb.Fragment{}
	for _, id := range doomed.Fragments() {
		f := latest.Fragment(id)
		if f == nil || uint64(doomed.Offsets(id).Maximum()) >= f.PhysicalRows {
			return nil, failure.Invalid.Errorf("version %d of %s has no row %d in fragment %d", latest.Version, c.URI, doomed.Offsets(id).Maximum(), id)
		}
		changed[id] = proto.CloneOf(f)
	}
	err := table.Each(ctx, doomed.Fragments(), func(ctx context.Context, id uint64) error {
		return c.extendDeletions(ctx, latest, changed[id], doomed.Offsets(id))
	})
	if err != nil {
		return nil, c.table.ExplainMissing(ctx, latest, err)
	}
	deletion := &tablepb.Delete{}
	next.Fragments, c.deleted = nil, 0
	for _, before := range latest.Fragments {
		f := changed[before.Id]
		switch {
		case f == nil || manifest.LiveRows(f) == manifest.LiveRows(before):
			f = before
		case manifest.LiveRows(f) == 0:
			deletion.RemovedFragments, c.deleted = append(deletion.RemovedFragments, f.Id), c.deleted+manifest.LiveRows(before)
			continue
		default:
			deletion.UpdatedFragments, c.deleted = append(deletion.UpdatedFragments, f), c.deleted+manifest.LiveRows(before)-manifest.LiveRows(f)
		}
		next.Fragments = append(next.Fragments, f)
	}
	// The id of a fragment that is removed must not be used again.
	if end := latest.NextFragmentID(); end > 0 {
		next.MaxFragmentId = new(uint32(end - 1))
	}
	return deletion, nil
}

func (c *commit) extendDeletions(ctx context.Context, latest *manifest.Manifest, f *tablepb.Fragment, more *roaring.Bitmap) error {
	before, err := c.table.Deletions(ctx, latest, f)
	if err != nil {
		return err
	}
	deleted := roaring.Or(before, more)
	data, err := deleted.ToBytes()
	if err != nil || deleted.GetCardinality() == before.GetCardinality() {
		return err
	}
	// The name follows from the content, so that repeated attempts leave one file. Some readers take the id as signed.
	f.Deletions = &tablepb.DeletionFile{Kind: tablepb.DeletionFile_ROARING, ReadVersion: c.ReadVersion, Id: xxh3.Hash(data) >> 1, Rows: deleted.GetCardinality()}
	if manifest.LiveRows(f) == 0 {
		return nil
	}
	return storage.Put(ctx, c.table.Store, manifest.DeletionKey(f), data)
}
