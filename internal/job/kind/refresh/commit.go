package refresh

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"

	"github.com/dustin/go-humanize/english"

	"github.com/lanceflow/lanceflow/internal/job/flow"
	"github.com/lanceflow/lanceflow/internal/job/kind"
	"github.com/lanceflow/lanceflow/internal/job/lancetarget"
	"github.com/lanceflow/lanceflow/internal/job/ledger"
	"github.com/lanceflow/lanceflow/internal/job/protocol"
	"github.com/lanceflow/lanceflow/internal/job/provenance"
	"github.com/lanceflow/lanceflow/internal/job/steps"
	"github.com/lanceflow/lanceflow/lanceio"
)

// Sum implements [kind.Plan].
func (p *plan) Sum(claim *ledger.Claim, receipts []kind.Receipt) error {
	flow.ClaimFiles(claim, receipts)
	var report steps.Report
	var recovered, retried int64
	result := &claim.Result
	result.Shards, result.ShardsReused = p.Computing, p.ComputingReused
	for _, stored := range receipts {
		r := stored.(*receipt)
		report, recovered, retried = report.Plus(r.Report), recovered+r.Recovered, retried+r.Verdicts[failedBefore]
		result.RowsRead += r.Written.Computed
		result.RowsWritten += r.Written.Computed - r.Written.Omitted
		result.RowsReused += r.Written.Reused
		result.RowsFailed += r.Written.Failed
		result.RowsPending += r.Written.Pending
	}
	result.Tokens = report.Tokens
	if result.RowsSkipped, result.FirstErrors = report.RowsSkipped, report.FirstErrors; result.RowsPending > 0 {
		result.Warnings = append(slices.Clip(result.Warnings),
			fmt.Sprintf("max_rows has left %s for the next run", english.Plural(int(result.RowsPending), "stale row", "")))
	}
	// A transform that has worked before is not called broken for the few rows that are new.
	for i := range report.Maps {
		m := &report.Maps[i]
		if m.Accepted += recovered; p.IsProven && m.Skipped <= retried+steps.FewFailures {
			m.Skipped = 0
		}
	}
	return report.Err(retried)
}

// BlobBytes implements [kind.Estimator].
func (p *plan) BlobBytes() int64 { return p.blobBytes }

// Estimate implements [kind.Estimator].
func (p *plan) Estimate(receipts []kind.Receipt) (e kind.Staleness) {
	var counted [verdicts]int64
	var unmatched, recovered int64
	for i, stored := range receipts {
		r := stored.(*receipt)
		for v, rows := range r.Verdicts {
			counted[v] += rows
		}
		if isMatch := i >= len(receipts)-len(p.phases[p.StepsPhase-1]); isMatch {
			unmatched, recovered = unmatched+r.Records.Count(0, 2*p.Computing), recovered+r.Recovered
		}
	}
	e.New, e.InputsChanged, e.StepsChanged = counted[neverComputed], counted[inputsChanged], counted[stepsChanged]
	e.OutputsChanged, e.Failed, e.Kept = counted[outputsChanged], counted[failedBefore], counted[kept]
	e.Reuse, e.Compute = e.New+e.InputsChanged+e.StepsChanged+e.OutputsChanged+e.Failed+e.Kept-unmatched, unmatched
	if limit := p.Stage.Read.MaxRows; limit > 0 {
		e.Compute = min(unmatched, max(limit-recovered, 0))
	}
	e.Pending = unmatched - e.Compute
	return e
}

// ExplainGap implements [kind.Plan]. Lost files are put down to Lance's clean-up if the table has moved on.
func (p *plan) ExplainGap(ctx context.Context, _ []kind.Unit, onlyFiles bool, gap error) error {
	if latest, _ := lancetarget.Version(ctx, p.Stage.Write.URI); onlyFiles && latest > p.Dataset.ReadVersion() {
		return protocol.PlanOutdated.Errorf("%w", gap)
	}
	return gap
}

// Commit implements [kind.Plan].
func (p *plan) Commit(ctx context.Context, stage *ledger.Stage, units []kind.Unit, receipts []kind.Receipt, properties map[string]string) (landed kind.Landed, err error) {
	uuid, change, read := ledger.TransactionUUID(stage.ID()), lanceio.Change{Files: flow.Files(receipts)}, p.Dataset.ReadVersion()
	addsColumns := len(p.Existing) < p.Dataset.Schema().NumFields()
	landed.Version = read
	if len(units) > 0 || addsColumns {
		change.Metadata, err = p.metadata(ctx, uuid, units, receipts, addsColumns || len(change.Files) > 0)
	}
	if errors.Is(err, lanceio.ErrNotFound) {
		return landed, protocol.PlanOutdated.Errorf("%v", err)
	} else if err == nil && change.Metadata != nil {
		var result lanceio.ChangeResult
		result, err = p.Dataset.CommitChange(ctx, uuid, change, properties)
		landed = kind.Landed{Version: result.Version, Committed: result.Committed, Warnings: result.Warnings}
	}
	if err != nil {
		return landed, lancetarget.ExplainRepeatable(err)
	}
	if landed.Committed {
		landed.RowsPending, err = lancetarget.RowsAppended(ctx, stage.Target(), read, landed.Version)
	}
	return landed, err
}

// metadata returns the table's new entries, or nil if a commit that writes nothing would leave them as they are.
func (p *plan) metadata(ctx context.Context, uuid string, units []kind.Unit, receipts []kind.Receipt, writes bool) (map[string]string, error) {
	table, err := p.table(ctx)
	if err != nil {
		return nil, err
	}
	records, err := recordsOf(table)
	if err != nil {
		return nil, err
	}
	last := records[p.State]
	own := selection{
		Filter: filterDigest(p.Stage), Stage: p.Stage.Name, Definition: definitionOf(p.Stage), Fill: p.fillHash,
		Transaction: uuid, After: table.Version(), Marks: p.marks(table, last, units, receipts),
	}
	if before := last.of(p.Stage); before != nil && !writes {
		own.Transaction, own.After = before.Transaction, before.After
	}
	next := record{Format: format, Columns: p.Stage.Write.Columns, Inputs: p.Inputs, HasUnknown: p.LeavesUnknown, Selections: []selection{own}}
	if last != nil {
		others := slices.DeleteFunc(slices.Clone(last.Selections), func(s selection) bool { return s.Filter == own.Filter })
		next.Selections = append(next.Selections, others[:min(len(others), maxSelections-1)]...)
	}
	if !writes && reflect.DeepEqual(&own, last.of(p.Stage)) {
		return nil, nil
	}
	extent, isComplete := provenance.Some, !slices.ContainsFunc(receipts, func(r kind.Receipt) bool { return r.(*receipt).Written.Pending > 0 })
	if isComplete && p.Stage.Read.Filter == "" {
		extent = provenance.All
	}
	entries := provenance.Entries(table, p.Stage, p.Dataset, extent)
	text, err := json.Marshal(next)
	entries[recordPrefix+p.State] = string(text)
	return entries, err
}

// marks returns those of the fragments that the commit leaves settled.
func (p *plan) marks(table *lanceio.Dataset, last *record, units []kind.Unit, receipts []kind.Receipt) (marks []byte) {
	standings, written := map[uint64]standing{}, map[uint64]string{}
	maps.Copy(standings, p.Probed)
	for i, stored := range receipts {
		if r := stored.(*receipt); units[i].(*shard).Task == writing {
			maps.Copy(standings, r.Standings)
			for _, file := range r.Output.Files {
				written[file.Fragment] = file.Name
			}
		}
	}
	marker := p.newMarker(table, last)
	for _, fragment := range table.Fragments() {
		s, wasRead := standings[fragment.ID]
		if !wasRead {
			s = marker.recall(fragment)
		}
		if s != unsettled {
			marks = append(marks, marker.mark(fragment, written[fragment.ID], s)...)
		}
	}
	return marks
}

// Find implements [kind.Kind].
func (Kind) Find(ctx context.Context, stage *ledger.Stage, claim ledger.Claim) (*kind.Landed, error) {
	landed, err := lancetarget.Find(ctx, lanceio.FindCommit, stage, claim)
	if landed != nil {
		landed.RowsPending, err = lancetarget.RowsAppended(ctx, stage.Target(), claim.ReadVersion, landed.Version)
	}
	return landed, lancetarget.Excuse(err)
}

// Properties implements [kind.Kind]. A claim whose outcome was in doubt may have landed too.
func (Kind) Properties(ctx context.Context, stage *ledger.Stage, first ledger.Claim, version uint64) (map[string]string, bool, error) {
	history, err := lancetarget.HistorySince(ctx, stage.Target(), min(first.ReadVersion, version-1))
	return history.Properties(stage), err == nil && !history.HasGaps(), err
}
