package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/job/definition"
	"github.com/lanceflow/lanceflow/internal/job/kind"
	"github.com/lanceflow/lanceflow/internal/job/ledger"
)

// claimProperty, in a transaction, says which of a stage's claims made it.
const claimProperty = "lanceflow.claim"

func (e *Engine) find(ctx context.Context, stage *ledger.Stage, claim ledger.Claim) (*kind.Landed, error) {
	k, err := e.kinds.For(claim.Format, claim.Mode)
	if err != nil {
		return nil, err
	}
	return k.Find(ctx, stage, claim)
}

func isHarmlessDoubt(err error) bool {
	doubt, ok := errors.AsType[*kind.Doubt](err)
	return ok && doubt.Harmless
}

// resolveClaims returns a stage's outcome, having closed it if one of its claims has landed.
func (e *Engine) resolveClaims(ctx context.Context, stage *ledger.Stage) (*ledger.Outcome, error) {
	outcome, err := stage.Outcome(ctx)
	if err != nil || outcome.Closed() {
		return outcome, err
	}
	for _, claim := range outcome.Live() {
		landed, err := e.find(ctx, stage, claim)
		if err != nil && !isHarmlessDoubt(err) {
			return nil, err
		} else if landed != nil {
			return e.complete(ctx, stage, claim.Number, *landed)
		}
	}
	return outcome, nil
}

// findCommit is [Engine.resolveClaims] for a target that may be a copy, or a restored backup, which took the
// stage's records before its claim and the dataset after its commit.
func (e *Engine) findCommit(ctx context.Context, stage *ledger.Stage) (*ledger.Outcome, error) {
	outcome, err := e.resolveClaims(ctx, stage)
	if err != nil || outcome.Closed() {
		return outcome, err
	}
	first, err := e.readPlan(ctx, stage, 1)
	if ledger.Lost(err) {
		return outcome, nil
	} else if err != nil {
		return nil, err
	}
	claim := newClaim(first)
	version, err := e.kinds.FirstNaming(ctx, stage.Target(), claim.ReadVersion, func(name string) bool { return stage.AttemptOf(name) != "" })
	if version == 0 || err != nil {
		return outcome, err
	}
	// A twin may have claimed and committed since.
	if outcome, err = e.resolveClaims(ctx, stage); err != nil || outcome.Closed() {
		return outcome, err
	}
	claim.Position, claim.Definition = first.Common().Position, definition.Digest(first.Common().Stage)
	claim.Result.Warnings = []string{"its rows were not counted: the job's records here were copied before its commit"}
	number, _, err := stage.Claim(ctx, claim)
	if err != nil {
		return nil, err
	}
	claim.Result.Version, claim.Result.Committed = version, true
	return stage.Complete(ctx, ledger.Done{Claim: number, Unrecorded: true, Result: claim.Result})
}

// complete closes a stage whose transaction has landed. All its claims share the transaction's UUID,
// so the one that landed may be another than the likely one.
func (e *Engine) complete(ctx context.Context, stage *ledger.Stage, likely int, landed kind.Landed) (*ledger.Outcome, error) {
	outcome, err := stage.Outcome(ctx)
	if err != nil {
		return nil, err
	}
	done := ledger.Done{Claim: likely}
	if live := outcome.Live(); len(live) > 1 && landed.Committed {
		k, err := e.kinds.For(live[0].Format, live[0].Mode)
		if err != nil {
			return nil, err
		}
		properties, alone, err := k.Properties(ctx, stage, live[0], landed.Version)
		if err != nil {
			return nil, err
		}
		number, _ := strconv.Atoi(properties[claimProperty])
		isKnown := outcome.Claim(number) != nil
		if done.Unsure = !isKnown || !alone; isKnown {
			done.Claim = number
		}
	}
	claim := outcome.Claim(done.Claim)
	if claim == nil {
		return nil, failure.MissingCoverage.Errorf("the job's records in %s were removed while it committed version %d", stage.URI(), landed.Version)
	}
	done.Result = claim.Result
	done.Result.Version, done.Result.Committed = landed.Version, landed.Committed
	done.Result.RowsPending += landed.RowsPending
	if landed.RowsDeleted != nil {
		done.Result.RowsDeleted = *landed.RowsDeleted
	}
	done.Result.Maintenance = cmp.Or(landed.Maintenance, done.Result.Maintenance)
	done.Result.Warnings = append(done.Result.Warnings, landed.Warnings...)
	return stage.Complete(ctx, done)
}

// abandonIfObsolete returns err. For a [kind.Obsolete] it first abandons the stage, which would fail every later run too.
func (e *Engine) abandonIfObsolete(ctx context.Context, err error) error {
	obsolete, isObsolete := errors.AsType[*kind.Obsolete](err)
	about, hasStage := errors.AsType[*stageError](err)
	if !isObsolete || !hasStage {
		return err
	}
	outcome, err := about.stage.Outcome(ctx)
	if err != nil {
		return err
	}
	// A claim that has not landed cannot land any more.
	for _, claim := range outcome.Live() {
		landed, err := e.find(ctx, about.stage, claim)
		if _, inDoubt := errors.AsType[*kind.Doubt](err); inDoubt {
			return fmt.Errorf("%w; pass --fresh to start over", obsolete.Err)
		} else if landed == nil && err == nil {
			err = about.stage.MarkDead(ctx, claim.Number)
		}
		if err != nil {
			return err
		}
	}
	if err := e.abandonAndSweep(ctx, about.stage); err != nil {
		return err
	}
	if obsolete.Remedy != "" {
		return fmt.Errorf("%w; nothing was published: %s, and the next run starts the stage over", obsolete.Err, obsolete.Remedy)
	}
	return fmt.Errorf("%w; nothing was published, and the next run starts the stage over", obsolete.Err)
}
