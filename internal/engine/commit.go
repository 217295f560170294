package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/lanceflow/lanceflow/internal/failure"
	"github.com/lanceflow/lanceflow/internal/ledger"
	"github.com/lanceflow/lanceflow/internal/protocol"
	"github.com/lanceflow/lanceflow/internal/sink"
	"github.com/lanceflow/lanceflow/internal/steps"
	"github.com/lanceflow/lanceflow/internal/text"
	"github.com/lanceflow/lanceflow/pipeline"
)

// maxClaimedFiles bounds the file names that a claim keeps to recognise its commit by.
const maxClaimedFiles = 1000

// CommitStage publishes a stage, if every planned shard is accounted for, or finds that it has been published.
func (e *Engine) CommitStage(ctx context.Context, request protocol.CommitRequest) (*pipeline.StageResult, error) {
	stage, err := ledger.OpenStage(ctx, request.Plan.Stage)
	if err != nil {
		return nil, err
	}
	outcome, err := settle(ctx, stage)
	if err == nil && !outcome.Closed() {
		if outcome, err = e.commit(ctx, stage, request); err != nil {
			// A twin may have committed, and cleaned the receipts away under us.
			if now, _ := stage.Outcome(ctx); now != nil && now.Done != nil {
				outcome, err = now, nil
			} else if _, permanent := failure.KindOf(err); permanent && now != nil && !now.Closed() && !isKind(err, protocol.PlanOutdated) {
				markFailed(ctx, stage, request.Plan)
			}
		}
	}
	if err != nil {
		return nil, err
	}
	result, err := resultOf(outcome, request.Position, request.Definition)
	if err != nil {
		return nil, err
	}
	if claim := outcome.Landed(); claim.Run != "" && claim.Run != request.Run && request.Stage != nil {
		result = skipped(ctx, *request.Stage, *result, claim.Input, ownUUIDs(ctx, request.Job))
	}
	return result, nil
}

func (e *Engine) commit(ctx context.Context, stage *ledger.Stage, request protocol.CommitRequest) (*ledger.Outcome, error) {
	p, err := e.loadPlan(ctx, stage, request.Plan)
	if err != nil {
		return nil, err
	}
	receipts, err := e.coverage(ctx, stage, p, request.Tally)
	if err != nil {
		return nil, err
	}
	claim, files, err := p.claim(receipts)
	if err != nil {
		return nil, err
	}
	claim.Position, claim.Definition, claim.Run = request.Position, request.Definition, request.Run
	number, outcome, err := stage.Claim(ctx, claim)
	if err == nil && len(outcome.Claims) > 1 {
		// An earlier claim may have landed at or below the version that this plan searches from.
		outcome, err = settle(ctx, stage)
	}
	if err != nil || outcome.Closed() {
		return outcome, err
	}

	properties := map[string]string{"lanceflow.job": request.Plan.Stage.Job, "lanceflow.stage": p.Header.Stage.Name, claimProperty: strconv.Itoa(number)}
	maps.Copy(properties, p.Header.Stage.Write.Params.TransactionProperties)
	landed, err := p.sink.Commit(ctx, sink.Commit{UUID: stage.TransactionUUID(), Files: files, Properties: properties, Scratch: stage.ScratchURI()})
	switch refusal, refused := errors.AsType[*sink.Refusal](err); {
	case refused:
		return nil, p.refused(ctx, stage, number, refusal)
	case isKind(err, failure.MissingCoverage) && p.mayRewriteLostFiles(ctx):
		return nil, protocol.PlanOutdated.Errorf("%w", err)
	case err != nil:
		if err = excuseDoubt(ctx, stage, claim, err); err == nil {
			err = protocol.PlanOutdated.Errorf("clean-up has removed the versions of %s that would show whether the stage has committed", stage.Target())
		}
		return nil, err
	}
	return complete(ctx, stage, number, landed)
}

func isKind(err error, kind failure.Kind) bool {
	found, _ := failure.KindOf(err)
	return found == kind
}

// mayRewriteLostFiles reports whether files that have vanished are put down to someone's clean-up, and written again.
func (p *plan) mayRewriteLostFiles(ctx context.Context) bool {
	return p.Header.Stage.Read.Version == "" && (p.Header.addsColumns() || p.sink.MayHaveBeenCleaned(ctx))
}

// refused records that a claim can never land, and says what to do about it.
func (p *plan) refused(ctx context.Context, stage *ledger.Stage, claim int, refusal *sink.Refusal) error {
	if err := stage.MarkDead(ctx, claim); err != nil {
		return err
	}
	if refusal.Retryable {
		return protocol.PlanOutdated.Errorf("%w", refusal)
	}
	if refusal.RowsReplaced && p.Header.addsColumns() {
		return startOverIfReplaced(ctx, &replacedError{refusal, stage, p.Header.Stage.Read.Version != ""})
	}
	if p.Header.Sink.FromTarget && (p.Header.readsTarget() && p.Header.Stage.Read.Version == "" || p.Header.Source.Version() == 0) {
		return failure.Conflict.Errorf("%w; nothing was published, and the next run starts from the latest version", refusal)
	}
	return failure.Conflict.Errorf("%w", refusal)
}

// coverage returns one receipt for each unit of the plan, in order, with all its files present.
func (e *Engine) coverage(ctx context.Context, stage *ledger.Stage, p *plan, seen protocol.Tally) ([]receipt, error) {
	entries, err := e.entries(ctx, stage, p.Pages, 0, p.Shards)
	if err != nil {
		return nil, err
	}
	units := unitsOf(entries)
	receipts, missing := make([]receipt, len(units)), make([]string, len(units))
	err = each(ctx, len(units), func(ctx context.Context, i int) (err error) {
		receipts[i], missing[i], err = verifiedReceipt(ctx, stage, p.sink, units[i].Receipt)
		return err
	})
	if err != nil {
		return nil, err
	}
	var gaps []string
	var stored protocol.Tally
	for i := range entries {
		var gap string
		for _, unit := range entries[i].units() {
			gap = cmp.Or(gap, missing[stored.Shards])
			stored.Add(receipts[stored.Shards].tally(*unit))
		}
		if gap != "" {
			gaps = append(gaps, fmt.Sprintf("shard %d (%s): %s", i, text.Shorten(entries[i].label(), maxLabelBytes), gap))
		}
	}
	if len(gaps) == 0 && len(entries) == seen.Shards && stored.Digest == seen.Digest {
		return receipts, nil
	}

	if err := p.requireFragments(ctx, units); err != nil {
		return nil, err
	}
	if len(gaps) == 0 {
		return nil, failure.MissingCoverage.Errorf("MissingCoverage: the receipts in %s are not the ones that the workflow collected, so nothing was published; run the job again", stage.URI())
	}
	kind := failure.MissingCoverage
	if !slices.Contains(missing, noReceipt) && p.mayRewriteLostFiles(ctx) {
		kind = protocol.PlanOutdated
	}
	const listed = 10
	message := strings.Join(gaps[:min(len(gaps), listed)], "\n  ")
	if len(gaps) > listed {
		message += fmt.Sprintf("\n  and %d more", len(gaps)-listed)
	}
	return nil, kind.Errorf("MissingCoverage: %d of %d shards are not accounted for, so nothing was published; running the job again redoes only those\n  %s",
		len(gaps), len(entries), message)
}

// requireFragments asks for a new plan if shards may have been passed over because their fragments are gone.
func (p *plan) requireFragments(ctx context.Context, units []*entry) error {
	if !p.Header.addsColumns() {
		return nil
	}
	var fragments []uint64
	for _, unit := range units {
		fragments = append(fragments, unit.fragment())
	}
	superseded, err := p.sink.Superseded(ctx, fragments, 0)
	if superseded {
		return protocol.PlanOutdated.Errorf("fragments of %s were rewritten after version %d", p.Header.Stage.Write.URI, p.Header.Source.Version())
	} else if err != nil {
		return p.blameVanishedVersion(ctx, err)
	}
	return nil
}

// newClaim fills in what the plan alone decides.
func (h *header) newClaim() ledger.Claim {
	write := h.Stage.Write
	result := pipeline.StageResult{
		Name: h.Stage.Name, URI: write.URI, Shards: h.Shards, ShardsReused: h.Reused, Scan: pipeline.ScanStats(h.Scan),
		SourceChanged: h.SourceChanged, Warnings: h.Warnings,
	}
	if version := h.Source.Version(); version != 0 {
		result.SourceVersion = &version
	}
	return ledger.Claim{Format: write.Format, Mode: write.Mode.Kind, ReadVersion: h.Sink.ReadVersion(), Input: h.Read, Result: result}
}

// claim sums up the receipts, and refuses a stage whose totals rule out a commit.
func (p *plan) claim(receipts []receipt) (ledger.Claim, []sink.File, error) {
	h := &p.Header
	claim := h.newClaim()
	result := claim.Result
	var files []sink.File
	var total steps.Report
	var omitted int64
	for _, r := range receipts {
		total = total.Plus(r.Report)
		result.RowsWritten += r.Output.Rows
		omitted += r.SourceRows - r.Output.Rows
		files = append(files, r.Output.Files...)
		if len(r.Output.Files) > 0 || r.Output.Assets != nil {
			claim.Attempts = append(claim.Attempts, r.Attempt)
		}
	}
	for i, file := range files {
		result.BytesWritten += file.Size
		if i%(len(files)/maxClaimedFiles+1) == 0 {
			claim.Files = append(claim.Files, file.Name)
		}
	}
	result.RowsRead, result.RowsSkipped, result.FirstErrors = total.RowsIn, total.RowsSkipped, total.FirstErrors
	claim.Result = result

	if err := total.Err(); err != nil {
		return claim, nil, err
	}
	if strict(h.Stage) {
		return claim, files, refuseOmitted(omitted)
	}
	return claim, files, refuseEmpty(h.Stage, result.RowsRead, result.RowsWritten)
}

func strict(stage pipeline.Stage) bool {
	return stage.Write.Mode.Kind == pipeline.ModeAddColumns && stage.Write.Mode.AddColumns == nil
}

func refuseOmitted(rows int64) error {
	if rows == 0 {
		return nil
	}
	return failure.Invalid.Errorf("%d rows are omitted by max_rows, a filter or a transform, and the mode add_columns needs a value for every row; "+
		"write mode: {add_columns: {fill: VALUE}} to fill them, or mode: {add_columns: {}} to leave them null", rows)
}

func refuseEmpty(stage pipeline.Stage, read, written int64) error {
	mode := stage.Write.Mode.Kind
	if written > 0 || mode != pipeline.ModeCreate && mode != pipeline.ModeOverwrite {
		return nil
	}
	why := "the source is empty"
	if read > 0 {
		why = fmt.Sprintf("all %d rows that were read were dropped", read)
	} else if stage.Read.Filter != "" {
		why = "the source is empty or read.filter matches nothing"
	}
	return failure.BadInput.Errorf("there are no rows to write, because %s; %s would leave %s empty, so nothing was published", why, mode, stage.Write.URI)
}
