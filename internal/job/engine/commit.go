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

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/foundation/text"
	"github.com/lanceflow/lanceflow/internal/job/definition"
	"github.com/lanceflow/lanceflow/internal/job/kind"
	"github.com/lanceflow/lanceflow/internal/job/ledger"
	"github.com/lanceflow/lanceflow/internal/job/protocol"
	"github.com/lanceflow/lanceflow/pipeline"
)

// CommitStage publishes a stage, if every planned shard is accounted for, or finds that it has been published.
func (e *Engine) CommitStage(ctx context.Context, request protocol.CommitRequest) (*pipeline.StageResult, error) {
	stage, err := ledger.OpenStage(ctx, request.Plan.Stage)
	if err != nil {
		return nil, err
	}
	outcome, err := e.resolveClaims(ctx, stage)
	if err == nil && !outcome.Closed() {
		if outcome, err = e.commit(ctx, stage, request); err != nil {
			// A twin may have committed, and cleaned the receipts away under us.
			if now, _ := stage.Outcome(ctx); now != nil && now.Done != nil {
				outcome, err = now, nil
			} else if _, permanent := failure.KindOf(err); permanent && now != nil && !now.Closed() && !protocol.PlanOutdated.Is(err) {
				markFailed(ctx, stage, request.Plan)
			}
			if err != nil {
				err = unlessForgotten(ctx, stage, err)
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
		result = e.skippedResult(ctx, kind.Skipped{Job: request.Job.Name, Stage: *request.Stage, Input: claim.Input, OwnCommits: ownCommits(ctx, request.Job)}, *result)
	}
	return result, nil
}

func (e *Engine) commit(ctx context.Context, stage *ledger.Stage, request protocol.CommitRequest) (*ledger.Outcome, error) {
	p, err := e.loadPlan(ctx, stage, request.Plan)
	if err != nil {
		return nil, err
	}
	units, receipts, err := e.coverage(ctx, stage, p, request.Tally)
	if err != nil {
		return nil, err
	}
	claim := newClaim(p)
	if err := p.Sum(&claim, receipts); err != nil {
		return nil, err
	}
	claim.Position, claim.Definition, claim.Run = request.Position, request.Definition, request.Run
	number, outcome, err := stage.Claim(ctx, claim)
	if err == nil && len(outcome.Claims) > 1 {
		// An earlier claim may have landed at or below the version that this plan searches from.
		outcome, err = e.resolveClaims(ctx, stage)
	}
	if err != nil || outcome.Closed() {
		return outcome, err
	}
	// If the records were removed, the claim is in a new log, which does not say that the stage was abandoned and its files deleted.
	if err := requireStored(ctx, stage, p, request.Plan.Number); ledger.Lost(err) {
		if outcome, _ := stage.Outcome(ctx); outcome != nil && !outcome.Closed() {
			return nil, cmp.Or(stage.MarkDead(ctx, number), err)
		}
		return nil, err
	} else if err != nil {
		return nil, err
	}

	defined := p.Common().Stage
	properties := map[string]string{"lanceflow.job": request.Plan.Stage.Job, "lanceflow.stage": defined.Name, claimProperty: strconv.Itoa(number)}
	maps.Copy(properties, defined.Write.Params.TransactionProperties)
	landed, err := p.Commit(ctx, stage, units, receipts, properties)
	_, refused := errors.AsType[*kind.Refusal](err)
	switch {
	case err == nil:
		return e.complete(ctx, stage, number, landed)
	case refused:
		if err := stage.MarkDead(ctx, number); err != nil {
			return nil, err
		}
		return nil, e.abandonIfObsolete(ctx, &stageError{err, stage})
	case failure.MissingCoverage.Is(err):
		return nil, p.ExplainGap(ctx, units, true, err)
	case isHarmlessDoubt(err):
		return nil, protocol.PlanOutdated.Errorf("clean-up has removed the versions of %s that would show whether the stage has committed", stage.Target())
	}
	return nil, err
}

// newClaim fills in what the plan alone decides.
func newClaim(plan kind.Plan) ledger.Claim {
	h, description := plan.Common(), plan.Describe()
	write, result := h.Stage.Write, description.Result
	result.Name, result.URI, result.Shards, result.ShardsReused, result.Warnings = h.Stage.Name, write.URI, h.Shards, h.Reused, h.Warnings
	return ledger.Claim{
		Format: write.Format, Mode: definition.KindOf(write), Repeatable: definition.IsRepeatable(h.Stage),
		ReadVersion: description.ReadVersion, Input: description.Input, Result: result,
	}
}

// coverage returns the plan's units and one receipt for each, with all its files present.
func (e *Engine) coverage(ctx context.Context, stage *ledger.Stage, p *storedPlan, seen protocol.Tally) ([]kind.Unit, []kind.Receipt, error) {
	shards, err := e.loadShards(ctx, stage, p, 0, p.shards)
	if err != nil {
		return nil, nil, err
	}
	units := kind.UnitsOf(shards)
	receipts, missing := make([]kind.Receipt, len(units)), make([]string, len(units))
	err = each(ctx, len(units), func(ctx context.Context, i int) (err error) {
		receipts[i], missing[i], err = kind.ReadReceipt(ctx, stage, p, units[i].ReceiptSlot().Receipt)
		return err
	})
	if err != nil {
		return nil, nil, err
	}
	var gaps []string
	var stored protocol.Tally
	for i, shard := range shards {
		var gap string
		for _, unit := range shard.Units() {
			gap = cmp.Or(gap, missing[stored.Shards])
			stored.Add(tallyOf(unit, receipts[stored.Shards]))
		}
		if gap != "" {
			gaps = append(gaps, fmt.Sprintf("shard %d (%s): %s", i, text.Shorten(shard.Label(), maxLabelBytes), gap))
		}
	}
	if len(gaps) == 0 && len(shards) == seen.Shards && stored.Digest == seen.Digest {
		return units, receipts, nil
	}
	onlyFiles := len(gaps) > 0 && !slices.Contains(missing, kind.NoReceipt)
	return nil, nil, p.ExplainGap(ctx, units, onlyFiles, gapError(stage, gaps, len(shards)))
}

func gapError(stage *ledger.Stage, gaps []string, shards int) error {
	if len(gaps) == 0 {
		return failure.MissingCoverage.Errorf("MissingCoverage: the receipts in %s are not the ones that the workflow collected, so nothing was published; run the job again", stage.URI())
	}
	const listed = 10
	message := strings.Join(gaps[:min(len(gaps), listed)], "\n  ")
	if len(gaps) > listed {
		message += fmt.Sprintf("\n  and %d more", len(gaps)-listed)
	}
	return failure.MissingCoverage.Errorf("MissingCoverage: %d of %d shards are not accounted for, so nothing was published; running the job again redoes only those\n  %s",
		len(gaps), shards, message)
}
