package columns

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/job/definition"
	"github.com/lanceflow/lanceflow/internal/job/flow"
	"github.com/lanceflow/lanceflow/internal/job/kind"
	"github.com/lanceflow/lanceflow/internal/job/lancetarget"
	"github.com/lanceflow/lanceflow/internal/job/ledger"
	"github.com/lanceflow/lanceflow/internal/job/protocol"
	"github.com/lanceflow/lanceflow/internal/job/provenance"
	"github.com/lanceflow/lanceflow/lanceio"
)

// ExplainGap asks for a new plan if units may have been passed over because their fragments are gone,
// or if someone's clean-up may have taken their files.
func (p *plan) ExplainGap(ctx context.Context, units []kind.Unit, onlyFiles bool, gap error) error {
	var fragments []uint64
	for _, unit := range units {
		if s := unit.(*shard); s.Task == nil {
			fragments = append(fragments, s.fragment())
		}
	}
	switch superseded, err := p.superseded(ctx, fragments, 0); {
	case superseded:
		return protocol.PlanOutdated.Errorf("fragments of %s were rewritten after version %d", p.Stage.Write.URI, p.Source.Version())
	case err != nil:
		return p.BlamePin(ctx, err)
	case onlyFiles && p.Stage.Read.Version == "":
		return protocol.PlanOutdated.Errorf("%w", gap)
	}
	return gap
}

func (p *plan) Sum(claim *ledger.Claim, receipts []kind.Receipt) error {
	var read int64
	for _, r := range receipts {
		read, claim.Result.RowsReused = read+r.(*receipt).SourceRows, claim.Result.RowsReused+r.(*receipt).Carried
	}
	if err := p.Plan.Sum(claim, receipts); err != nil || !p.needsAllRows() {
		return err
	}
	return refuseOmitted(read - claim.Result.RowsWritten)
}

func refuseOmitted(rows int64) error {
	if rows == 0 {
		return nil
	}
	return failure.Invalid.Errorf("%d rows are omitted by max_rows, a filter or a transform, and the mode add_columns needs a value for every row; "+
		"write mode: {add_columns: {fill: VALUE}} to fill them, or mode: {add_columns: {}} to leave them null", rows)
}

func (p *plan) Commit(ctx context.Context, stage *ledger.Stage, _ []kind.Unit, receipts []kind.Receipt, properties map[string]string) (landed kind.Landed, err error) {
	uri, readVersion := p.Stage.Write.URI, p.Sink.Dataset.ReadVersion()
	change := lanceio.Change{Files: flow.Files(receipts)}
	if len(change.Files) > 0 {
		if change.Metadata, err = lancetarget.Provenance(ctx, p.Sink.Dataset, p.Stage, p.extent()); err != nil {
			return landed, err
		}
	}
	landed, err = lancetarget.Commit(ctx, p.Sink.Dataset, stage, change, properties)
	doubt, inDoubt := errors.AsType[*kind.Doubt](err)
	switch {
	case inDoubt:
		err = p.judge(ctx, doubt)
	case err != nil:
		err = obsoleteIfReplaced(err, p.Stage.Read)
	case !landed.Committed:
		landed.RowsPending, err = lancetarget.RowsAppended(ctx, uri, readVersion, 0)
	case landed.RowsPending > 0 && len(p.Sink.Existing) > 0:
		// Lance counts all new fragments, and a compaction of those that we left alone is no conflict.
		landed.RowsPending, err = lancetarget.RowsAppended(ctx, uri, readVersion, landed.Version)
	}
	return landed, err
}

func (p *plan) extent() provenance.Extent {
	if read := p.Stage.Read; len(p.Sink.Existing) == 0 || p.Stage.Write.Mode.AddColumns.Replace && read.Filter == "" && read.MaxRows == 0 {
		return provenance.All
	}
	return provenance.Some
}

// judge returns a doubt that says whether the plan's stage does no harm if it has committed already.
func (p *plan) judge(ctx context.Context, doubt *kind.Doubt) error {
	write := p.Stage.Write
	if keepsValues(write) {
		doubt.Harmless = write.Mode.AddColumns.OnlyMissing || !slices.ContainsFunc(write.Columns, p.Source.Schema().HasField)
		return doubt
	}
	latest, err := lanceio.Open(ctx, write.URI)
	if err != nil {
		return err
	}
	doubt.Harmless = slices.ContainsFunc(write.Columns, func(name string) bool { return !latest.Schema().HasField(name) })
	return doubt
}

// Find implements [kind.Kind].
func (Kind) Find(ctx context.Context, stage *ledger.Stage, claim ledger.Claim) (*kind.Landed, error) {
	landed, err := lancetarget.Find(ctx, lanceio.FindCommit, stage, claim)
	if landed != nil {
		landed.RowsPending, err = lancetarget.RowsAppended(ctx, stage.Target(), claim.ReadVersion, landed.Version)
	}
	doubt, inDoubt := errors.AsType[*kind.Doubt](err)
	if !inDoubt {
		return landed, err
	}
	number, err := stage.LatestPlan(ctx)
	for ; number > 0 && err == nil; number-- {
		var stored ledger.Plan[*plan]
		if stored, err = ledger.LoadPlan[*plan](ctx, stage, number); err == nil && definition.Digest(stored.Header.Stage) == claim.Definition {
			return nil, stored.Header.judge(ctx, doubt)
		}
	}
	return nil, cmp.Or[error](err, doubt)
}

// Properties implements [kind.Kind]. A claim whose outcome was in doubt may have landed too, and rows may name its assets.
func (Kind) Properties(ctx context.Context, stage *ledger.Stage, first ledger.Claim, version uint64) (map[string]string, bool, error) {
	history, err := lancetarget.HistorySince(ctx, stage.Target(), min(first.ReadVersion, version-1))
	return history.Properties(stage), err == nil && !history.HasGaps(), err
}
