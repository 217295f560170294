package engine

import (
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
			}
		}
	}
	if err != nil {
		return nil, err
	}
	return resultOf(outcome, request.Position, request.Definition)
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
	claim.Position, claim.Definition = request.Position, request.Definition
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
	if refusal, ok := errors.AsType[*sink.Refusal](err); ok {
		return nil, p.refused(ctx, stage, number, refusal)
	} else if err != nil {
		return nil, err
	}
	return complete(ctx, stage, number, landed)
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
		// The rows that were computed are gone. The next run starts the stage over.
		if err := tidy(ctx, stage); err != nil {
			return err
		}
	}
	return failure.Conflict.Errorf("%w", refusal)
}

// coverage returns one receipt for each planned entry, in order, with all its files present.
func (e *Engine) coverage(ctx context.Context, stage *ledger.Stage, p *plan, seen protocol.Tally) ([]receipt, error) {
	entries, err := e.entries(ctx, stage, p.Pages, 0, p.Shards)
	if err != nil {
		return nil, err
	}
	receipts, missing := make([]receipt, len(entries)), make([]string, len(entries))
	err = each(ctx, len(entries), func(ctx context.Context, i int) (err error) {
		receipts[i], missing[i], err = verifiedReceipt(ctx, stage, p.sink, entries[i].Receipt)
		return err
	})
	if err != nil {
		return nil, err
	}
	var gaps []string
	var stored protocol.Tally
	for i, entry := range entries {
		if missing[i] != "" {
			gaps = append(gaps, fmt.Sprintf("shard %d (%s): %s", i, text.Shorten(entry.label(), maxLabelBytes), missing[i]))
		}
		stored.Add(receipts[i].tally(entry))
	}
	if len(gaps) > 0 {
		kind := failure.MissingCoverage
		if !slices.Contains(missing, noReceipt) && p.Header.Stage.Read.Version == "" && p.sink.MayHaveBeenCleaned(ctx) {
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
	if stored.Shards != seen.Shards || stored.Digest != seen.Digest {
		return nil, failure.MissingCoverage.Errorf("MissingCoverage: the receipts in %s are not the ones that the workflow collected, so nothing was published; run the job again", stage.URI())
	}
	return receipts, nil
}

// claim sums up the receipts, and refuses a stage whose totals rule out a commit.
func (p *plan) claim(receipts []receipt) (ledger.Claim, []sink.File, error) {
	h, write := &p.Header, p.Header.Stage.Write
	result := pipeline.StageResult{
		Name: h.Stage.Name, URI: write.URI, Shards: h.Shards, ShardsReused: h.Reused, Scan: pipeline.ScanStats(h.Scan), Warnings: h.Warnings,
	}
	if version := h.Source.Version(); version != 0 {
		result.SourceVersion = &version
	}
	claim := ledger.Claim{Format: write.Format, Mode: write.Mode.Kind, ReadVersion: p.sink.ReadVersion()}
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
