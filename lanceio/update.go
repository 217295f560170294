package lanceio

import (
	"context"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/foundation/rowset"
	"github.com/lanceflow/lanceflow/lanceio/internal/manifest"
	"github.com/lanceflow/lanceflow/lanceio/internal/table"
	"github.com/lanceflow/lanceflow/lanceio/internal/write"
)

// This file has the parts of a distributed [Update]. [Delete] and [Merge] put them together in one process.

// RowSet is a set of row addresses, with the methods Add(address), AddAll(other), Without(other) and Len().
// The zero value is empty. It travels as JSON.
type RowSet = rowset.Set

// Change is all that an [Update] commits.
type Change struct {
	Files []WrittenFile
	// Delete holds rows of the read version.
	Delete RowSet
	// Metadata sets entries of [Dataset.Metadata], and removes those whose value is "".
	Metadata map[string]string
	// Rebase is called, perhaps several times, if others have committed since the read version. It returns the rows
	// to delete in latest, or a [ConflictError]. Without it, a commit that may have moved any of Delete is a conflict.
	Rebase func(ctx context.Context, read, latest *Dataset) (RowSet, error)
}

// ChangeResult describes the commit of a [Change].
type ChangeResult struct {
	// Version is the new version or, unless Committed, the latest, which already was as the change would leave it.
	Version   uint64
	Committed bool
	// RowsDeleted is 0 if an earlier call had committed the change.
	RowsDeleted int64
	// RowsPending is as in [CommitResult].
	RowsPending int64
	Warnings    []string
}

// CommitChange is [WritePlan.Commit] for an [Update]. In the other modes, the change has only files and metadata,
// and an [Append] without files commits neither.
func (p *WritePlan) CommitChange(ctx context.Context, uuid string, change Change, properties map[string]string) (ChangeResult, error) {
	if p.plan.Mode != write.Update && (!change.Delete.IsZero() || change.Rebase != nil) {
		return ChangeResult{}, failure.Invalid.Errorf("only an %s plan can delete rows, and this one is for %s", Update, p.plan.Mode)
	}
	rest := write.Change{Delete: change.Delete, Metadata: change.Metadata}
	if change.Rebase != nil {
		rest.Rebase = func(ctx context.Context, t *table.Table, read, latest *manifest.Manifest) (RowSet, error) {
			return change.Rebase(ctx, &Dataset{table: t, manifest: read}, &Dataset{table: t, manifest: latest})
		}
	}
	result, err := p.plan.CommitChange(ctx, uuid, storedFiles(change.Files), rest, properties)
	return ChangeResult{
		Version: result.Version, Committed: result.Manifest != nil,
		RowsDeleted: result.RowsDeleted, RowsPending: result.RowsPending, Warnings: result.Warnings,
	}, exported(err)
}

// Lost returns those of some rows of an earlier version that d has deleted or moved, or in which it may have changed these columns.
func (d *Dataset) Lost(ctx context.Context, earlier *Dataset, rows RowSet, columns []string) (RowSet, error) {
	return d.table.Lost(ctx, earlier.manifest, d.manifest, rows, columns)
}

// FragmentsSince lists the fragments that an earlier version lacks, or in which it may have other values in these columns.
// The list is never nil, so it can restrict a scan.
func (d *Dataset) FragmentsSince(earlier *Dataset, columns []string) []uint64 {
	fragments := []uint64{}
	for _, f := range d.manifest.Fragments {
		if !table.SameValues(earlier.manifest, d.manifest, f.Id, columns) {
			fragments = append(fragments, f.Id)
		}
	}
	return fragments
}

// The addresses that tell a [Merger] to insert a row, and to leave one out.
const (
	NewRow  uint64 = write.NewRow
	SkipRow uint64 = write.SkipRow
)

// Merger is a [Writer] of rows that may stand for rows of the read version. Such a row is written only if it differs,
// and then keeps the columns that the plan lacks, and its stable id.
type Merger struct{ merger *write.Merger }

// Merged is what a [Merger] has done. The commit must delete the Updated rows, and must not pass over a change to them or to the Unchanged ones.
type Merged struct {
	Files              []WrittenFile
	Inserted           int64
	Updated, Unchanged RowSet
}

// NewMerger is [WritePlan.NewWriter] for an [Update] whose rows were matched on the columns of key.
func (p *WritePlan) NewMerger(ctx context.Context, namePrefix string, key []string, options WriterOptions) (*Merger, error) {
	m, err := p.plan.NewMerger(ctx, namePrefix, key, write.WriterOptions(options))
	if err != nil {
		return nil, err
	}
	return &Merger{m}, nil
}

// Write adds a batch. Each row has the address of the row that it stands for, which no other may have, [NewRow] or [SkipRow].
func (m *Merger) Write(batch arrow.RecordBatch, addresses []uint64) error {
	return m.merger.Write(batch, addresses)
}

// Close stores the last files durably. If it fails, it removes them all.
func (m *Merger) Close() (Merged, error) {
	merged, err := m.merger.Close()
	return Merged{writtenFiles(merged.Files), merged.Inserted, merged.Updated, merged.Unchanged}, err
}

// Abort removes the merger's files. It does nothing after Close, so it can be deferred.
func (m *Merger) Abort() { m.merger.Abort() }
