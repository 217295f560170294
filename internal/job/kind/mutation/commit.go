package mutation

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"

	"github.com/dustin/go-humanize/english"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/foundation/text"
	"github.com/lanceflow/lanceflow/internal/job/definition"
	"github.com/lanceflow/lanceflow/internal/job/filelist"
	"github.com/lanceflow/lanceflow/internal/job/flow"
	"github.com/lanceflow/lanceflow/internal/job/kind"
	"github.com/lanceflow/lanceflow/internal/job/lancetarget"
	"github.com/lanceflow/lanceflow/internal/job/ledger"
	"github.com/lanceflow/lanceflow/internal/job/provenance"
	"github.com/lanceflow/lanceflow/lanceio"
	"github.com/lanceflow/lanceflow/pipeline"
)

// Commits implements the methods of [kind.Kind] that concern a commit which may have landed.
type Commits struct{}

// Find implements [kind.Kind].
func (Commits) Find(ctx context.Context, stage *ledger.Stage, claim ledger.Claim) (*kind.Landed, error) {
	landed, err := lancetarget.Find(ctx, lanceio.FindRowsCommit, stage, claim)
	return landed, excuse(err, claim.Repeatable)
}

// excuse marks a doubt about a commit that can safely be made again.
func excuse(err error, isRepeatable bool) error {
	if doubt, ok := errors.AsType[*kind.Doubt](err); ok {
		doubt.Harmless = isRepeatable
	}
	return err
}

// Properties implements [kind.Kind].
func (Commits) Properties(ctx context.Context, stage *ledger.Stage, _ ledger.Claim, version uint64) (map[string]string, bool, error) {
	history, err := lancetarget.HistorySince(ctx, stage.Target(), version-1)
	return history.Properties(stage), true, err
}

// Review implements [kind.Kind].
func (Commits) Review(ctx context.Context, skipped kind.Skipped, result *pipeline.StageResult) {
	if result.Files == nil {
		flow.ReviewDataset(ctx, skipped, result)
		return
	}
	table, err := Latest(ctx, result.URI)
	var c *filelist.Comparison
	if sync := skipped.Stage.Write.Mode.Sync; err == nil {
		c, err = filelist.Compare(ctx, skipped.Job, skipped.Stage, table, sync != nil && !sync.KeepRemoved)
	}
	if err != nil {
		result.Warnings = append(result.Warnings, "the source may have changed: "+err.Error())
	} else if !c.IsEmpty() {
		result.SourceChanged, result.Warnings = true, append(result.Warnings, fmt.Sprintf("the source has changed: the table has yet to take in %s, and to remove %d",
			english.Plural(len(c.Read), "new or changed file", ""), len(c.Removed)))
	}
}

// massDeleteFrom is the number of files or rows from which losing over half is taken for an accident.
const massDeleteFrom = 20

// RefuseMassDelete fails if a source is empty, or has lost most of the files or rows that the table has.
func RefuseMassDelete(stage pipeline.Stage, isEmpty bool, lost, had int64, things string) error {
	cause := fmt.Sprintf("lacks %d of the table's %d %s", lost, had, things)
	if isEmpty {
		cause = "is empty"
	} else if had < massDeleteFrom || 2*lost <= had {
		return nil
	}
	return failure.BadInput.Errorf("the source, %s, %s, so nothing was changed; check the path, and if that is intended, set allow_mass_delete",
		text.Shorten(strings.Join(stage.Read.URI, ", "), 500), cause)
}

// Sum implements [kind.Plan].
func (p *Plan) Sum(claim *ledger.Claim, receipts []kind.Receipt) error {
	err, result := p.Plan.Sum(claim, receipts), &claim.Result
	result.RowsWritten = 0
	for _, receipt := range receipts {
		r := receipt.(*Receipt)
		_, _, written := r.Summary()
		result.RowsWritten, result.RowsUpdated, result.RowsUnchanged = result.RowsWritten+written, result.RowsUpdated+r.Updated, result.RowsUnchanged+r.Unchanged.Len()
		if result.RowsDeleted += r.Deleted.Len() - r.Updated; r.List.Name != "" {
			claim.Attempts = append(claim.Attempts, r.Attempt)
		}
	}
	result.RowsInserted = result.RowsWritten - result.RowsUpdated
	return err
}

// Rebase is [lanceio.Change.Rebase], given the rows that the receipts delete.
type Rebase func(ctx context.Context, read, latest *lanceio.Dataset, deleted lanceio.RowSet) (lanceio.RowSet, error)

// Conflict is the error of a [Rebase] that needs a new plan.
func Conflict(latest *lanceio.Dataset, reason string) error {
	return &lanceio.ConflictError{URI: latest.URI(), Version: latest.Version(), Operation: "or an earlier one", Reason: reason, Retryable: true}
}

// Publish is [kind.Plan.Commit], with a kind's way past the commits of others.
func (p *Plan) Publish(ctx context.Context, stage *ledger.Stage, units []kind.Unit, receipts []kind.Receipt, properties map[string]string, rebase Rebase) (kind.Landed, error) {
	uuid, change := ledger.TransactionUUID(stage.ID()), lanceio.Change{Files: flow.Files(receipts), Metadata: map[string]string{}}
	if len(change.Files) > 0 {
		extent := provenance.Some
		if sync := p.Stage.Write.Mode.Sync; sync != nil && !sync.KeepRemoved {
			extent = provenance.Own
		}
		table, err := p.Table(ctx)
		if err != nil {
			return kind.Landed{}, BlameVersion(err)
		}
		change.Metadata = provenance.Entries(table, p.Stage, p.Dataset, extent)
	}
	var update *filelist.Update
	var updated int64
	for i, receipt := range receipts {
		r := receipt.(*Receipt)
		change.Delete.AddAll(r.Deleted)
		if updated += r.Updated; r.List.Name != "" {
			update = units[i].(*Shard).Update
			maps.Copy(change.Metadata, update.Metadata(r.List.Name, uuid, p.Dataset.ReadVersion()))
		}
	}
	change.Rebase = func(ctx context.Context, read, latest *lanceio.Dataset) (lanceio.RowSet, error) {
		if update != nil && update.IsOvertaken(read, latest) {
			return lanceio.RowSet{}, Conflict(latest, "another run has taken in files of this source")
		}
		deleted, err := rebase(ctx, read, latest, change.Delete)
		if errors.Is(err, lanceio.ErrNotFound) {
			err = Conflict(latest, "clean-up has removed a version that the commit had to compare")
		}
		return deleted, err
	}
	result, err := p.Dataset.CommitChange(ctx, uuid, change, properties)
	landed := kind.Landed{Version: result.Version, Committed: result.Committed, Warnings: result.Warnings}
	if result.RowsDeleted > 0 || !result.Committed {
		landed.RowsDeleted = new(result.RowsDeleted - updated)
	}
	return landed, excuse(lancetarget.Explain(err), definition.IsRepeatable(p.Stage))
}
