package maintain

import (
	"context"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/job/flow"
	"github.com/lanceflow/lanceflow/internal/job/kind"
	"github.com/lanceflow/lanceflow/internal/job/lancetarget"
	"github.com/lanceflow/lanceflow/internal/job/ledger"
	"github.com/lanceflow/lanceflow/internal/job/protocol"
	"github.com/lanceflow/lanceflow/lanceio"
	"github.com/lanceflow/lanceflow/pipeline"
)

// ExplainGap implements [kind.Plan]. A new plan cures the loss of files.
func (p *plan) ExplainGap(_ context.Context, _ []kind.Unit, onlyFiles bool, gap error) error {
	if onlyFiles {
		return protocol.PlanOutdated.Errorf("%w", gap)
	}
	return gap
}

// Sum implements [kind.Plan].
func (p *plan) Sum(claim *ledger.Claim, receipts []kind.Receipt) error {
	err := p.Plan.Sum(claim, receipts)
	claim.Result.Shards, claim.Result.ShardsReused = p.Tasks, p.TasksReused
	return err
}

// Commit implements [kind.Plan].
func (p *plan) Commit(ctx context.Context, stage *ledger.Stage, units []kind.Unit, receipts []kind.Receipt, properties map[string]string) (kind.Landed, error) {
	indexed, err := p.commitIndexes(ctx, stage, units, receipts, properties)
	if err != nil {
		return kind.Landed{}, explain(err)
	}
	done := &pipeline.Maintenance{Indexes: indexWork(indexed.Indexes)}
	landed := kind.Landed{Version: indexed.Version, Committed: indexed.Committed, Warnings: indexed.Warnings, Maintenance: done}
	var groups []lanceio.RewrittenGroup
	for i, stored := range receipts {
		r := stored.(*receipt)
		if addRemoved(done, r.Removed); units[i].(*shard).Fragments != nil {
			groups = append(groups, lanceio.RewrittenGroup{Fragments: units[i].(*shard).Fragments, Files: r.Output.Files})
		}
	}
	if p.Compaction != nil {
		result, err := p.Compaction.Commit(ctx, ledger.TransactionUUID(stage.ID()), groups, properties)
		if err != nil {
			return landed, explain(err)
		}
		if landed.Warnings = append(landed.Warnings, result.Warnings...); result.Committed || !landed.Committed {
			landed.Version, landed.Committed = result.Version, result.Committed
		}
		done.FragmentsRemoved, done.FragmentsAdded, done.RowsPurged, done.GroupsLeft = result.FragmentsRemoved, result.FragmentsAdded, result.RowsPurged, result.GroupsLeft
	}
	if p.Stage.Maintain.Cleanup == nil {
		return landed, nil
	}
	// The job's later stages read the version in the result.
	removed, warnings, err := p.cleanUp(ctx, lanceio.CleanupParams{KeepFrom: landed.Version})
	addRemoved(done, removed)
	landed.Warnings = append(landed.Warnings, warnings...)
	return landed, err
}

func addRemoved(to *pipeline.Maintenance, removed lanceio.CleanupResult) {
	to.VersionsRemoved += removed.Versions
	to.FilesRemoved += removed.Files
	to.BytesRemoved += removed.Bytes
}

// Find implements [kind.Kind]. It lets indexes catch up with a compaction that it finds, or the next plan would index those rows anew.
func (Kind) Find(ctx context.Context, stage *ledger.Stage, claim ledger.Claim) (*kind.Landed, error) {
	landed, err := lancetarget.Find(ctx, lanceio.FindCommit, stage, claim)
	if landed == nil {
		return nil, lancetarget.Excuse(err)
	}
	landed.Warnings = []string{"it was interrupted after its compaction, so its work was not counted; the next run sees to old versions"}
	caughtUp, err := catchUp(ctx, stage, claim)
	if _, isPermanent := failure.KindOf(err); isPermanent {
		caughtUp.Warnings = []string{"indexes have yet to catch up with the compaction: " + err.Error()}
	} else if err != nil {
		return nil, err
	} else if caughtUp.Committed {
		landed.Version = caughtUp.Version
	}
	landed.Warnings = append(landed.Warnings, caughtUp.Warnings...)
	return landed, nil
}

// catchUp commits a compaction without groups, which leaves only that to do.
func catchUp(ctx context.Context, stage *ledger.Stage, claim ledger.Claim) (lanceio.CompactResult, error) {
	table, err := lanceio.Open(ctx, stage.Target())
	if err != nil {
		return lanceio.CompactResult{}, err
	}
	compaction, err := table.PlanCompaction(ctx, lanceio.CompactParams{})
	if err != nil {
		return lanceio.CompactResult{}, err
	}
	return compaction.Commit(ctx, "", nil, map[string]string{"lanceflow.stage": claim.Result.Name})
}

// Properties implements [kind.Kind]. A claim whose outcome was in doubt may have landed too.
func (Kind) Properties(ctx context.Context, stage *ledger.Stage, first ledger.Claim, version uint64) (map[string]string, bool, error) {
	history, err := lancetarget.HistorySince(ctx, stage.Target(), min(first.ReadVersion, version-1))
	return history.Properties(stage), err == nil && !history.HasGaps(), err
}

// Review implements [kind.Kind].
func (Kind) Review(ctx context.Context, _ kind.Skipped, result *pipeline.StageResult) {
	if version, err := lancetarget.Version(ctx, result.URI); err == nil {
		flow.ReviewTarget(result, version)
	}
}
