package write

import (
	"context"
	"errors"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"google.golang.org/protobuf/proto"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/lanceio/internal/manifest"
	"github.com/lanceflow/lanceflow/lanceio/internal/remap"
	"github.com/lanceflow/lanceflow/lanceio/internal/scan"
	"github.com/lanceflow/lanceflow/lanceio/internal/schema"
	"github.com/lanceflow/lanceflow/lanceio/internal/table"
	"github.com/lanceflow/lanceflow/lanceio/internal/tablepb"
)

// Rewritten is some fragments of the read version, and the files that hold their live rows in order.
type Rewritten struct {
	Fragments []uint64
	Files     []File
}

// rewrite is a compaction. It commits each group whose fragments are still as they were read, and leaves the others.
type rewrite struct{ *Plan }

func (r rewrite) planSchema(_ *arrow.Schema, read *manifest.Manifest, _ Params) error {
	r.schema = read.Schema
	return nil
}

func (rewrite) checkFiles([]File) (bool, error) {
	return false, failure.Invalid.Errorf("a compaction commits groups, not files")
}

func (rewrite) identify(*table.Identity) {}

// finalConflict finds none: a compaction can be planned again on any version.
func (rewrite) finalConflict(*manifest.Manifest, []*table.Change) *table.Conflict { return nil }

func (r rewrite) conflict(latest *manifest.Manifest, since []*table.Change) *table.Conflict {
	if conflict := firstConflict(since, (*table.Change).Replaced); conflict != nil {
		conflict.Retryable = true
		return conflict
	}
	// Our files would lend a dropped column's values to a new one with its id.
	return schemaConflict(r.schema, latest, since)
}

func (r rewrite) apply(ctx context.Context, c *commit, latest, next *manifest.Manifest, _ []*table.Change) (*tablepb.Transaction, error) {
	if err := c.loadRead(ctx, latest); err != nil {
		return nil, err
	}
	txn, gone, nextID := &tablepb.Rewrite{}, map[uint64]bool{}, latest.NextFragmentID()
	for _, group := range c.groups {
		old := make([]*tablepb.Fragment, len(group.Fragments))
		for i, id := range group.Fragments {
			old[i] = latest.Fragment(id)
		}
		if slices.ContainsFunc(group.Fragments, func(id uint64) bool { return gone[id] || !proto.Equal(latest.Fragment(id), c.read.Fragment(id)) }) {
			continue
		}
		if err := checkRowsKept(old, group.Files); err != nil {
			return nil, err
		}
		first := len(next.Fragments)
		if err := next.AddFragments(r.fragments(group.Files), nextID); err != nil {
			return nil, err
		}
		nextID += uint64(len(group.Files))
		txn.Groups = append(txn.Groups, &tablepb.Rewrite_Group{OldFragments: old, NewFragments: slices.Clone(next.Fragments[first:])})
		for _, id := range group.Fragments {
			gone[id] = true
		}
	}
	if len(txn.Groups) == 0 {
		return nil, nothingToCommit(latest.Version)
	}
	next.Fragments, next.MaxFragmentId = slices.DeleteFunc(next.Fragments, func(f *tablepb.Fragment) bool { return gone[f.Id] }), new(uint32(nextID-1))
	var err error
	c.warnings, err = remap.Begin(next, txn.Groups)
	return &tablepb.Transaction{Operation: &tablepb.Transaction_Rewrite{Rewrite: txn}}, err
}

func checkRowsKept(old []*tablepb.Fragment, files []File) error {
	var live, written int64
	for _, f := range old {
		if f == nil {
			return failure.Invalid.Errorf("a group names a fragment that the dataset lacks")
		}
		live += manifest.LiveRows(f)
	}
	for _, file := range files {
		written += file.Rows
	}
	if live != written {
		return failure.Invalid.Errorf("the group that begins with fragment %d has %d rows, and its files %d", old[0].Id, live, written)
	}
	return nil
}

// CommitRewrite is [Plan.Commit] for a compaction.
func (p *Plan) CommitRewrite(ctx context.Context, uuid string, groups []Rewritten, properties map[string]string) (Result, error) {
	c := &commit{Plan: p, groups: groups}
	for _, group := range groups {
		c.files = append(c.files, group.Files...)
	}
	return c.run(ctx, uuid, properties)
}

// Rewrite copies the live rows of some fragments into new files.
func (p *Plan) Rewrite(ctx context.Context, prefix string, fragments []uint64, options WriterOptions) ([]File, error) {
	t, err := p.Table(ctx)
	if err != nil {
		return nil, err
	}
	read, err := p.loadRead(ctx, t)
	if err != nil {
		return nil, err
	}
	// A column without files stays without.
	stored := &schema.Schema{Metadata: p.schema.Metadata, Fields: slices.DeleteFunc(slices.Clone(p.schema.Fields), func(column *schema.Field) bool {
		return !slices.ContainsFunc(fragments, func(id uint64) bool { return read.Fragment(id) != nil && manifest.Stores(read.Fragment(id), column) })
	})}
	if len(stored.Fields) == 0 {
		stored = p.schema
	}
	w, err := p.newWriter(ctx, prefix, stored, options)
	if err != nil {
		return nil, err
	}
	defer w.Abort()
	if err := w.Copy(read, scan.Options{Fragments: fragments, ReadAheadBytes: 16 << 20}); err != nil {
		return nil, err
	}
	files, err := w.Close()
	if err == nil && read.HasStableRowIDs() {
		if err = keepLineage(ctx, t, read, fragments, files); err != nil {
			p.Remove(ctx, files)
		}
	}
	return files, err
}

// keepLineage gives files the stable ids and the versions of the rows that they took.
func keepLineage(ctx context.Context, t *table.Table, read *manifest.Manifest, fragments []uint64, files []File) error {
	var ids, created, updated []uint64
	for _, id := range fragments {
		f, first := read.Fragment(id), len(ids)
		var err error
		if ids, err = t.AppendLiveOffsets(ctx, read, f, ids); err != nil {
			return err
		}
		created, updated = append(created, ids[first:]...), append(updated, ids[first:]...)
		rowIDs, err := t.RowIDs(ctx, f)
		if err != nil {
			return err
		}
		rowIDs.Lookup(ids[first:])
		if err := errors.Join(t.LookUpCreation(ctx, f, created[first:]), t.LookUpUpdate(ctx, f, updated[first:])); err != nil {
			return err
		}
	}
	for i := range files {
		file, rows := &files[i], files[i].Rows
		file.RowIDs, file.CreatedAt, file.UpdatedAt = manifest.EncodeRowIDs(ids[:rows]), manifest.EncodeVersions(created[:rows]), manifest.EncodeVersions(updated[:rows])
		ids, created, updated = ids[rows:], created[rows:], updated[rows:]
	}
	return nil
}
