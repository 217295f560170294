package engine

import (
	"context"
	"slices"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/job/ledger"
)

// abandonAndSweep abandons a stage that cannot commit any more, and sweeps it if it is then closed.
func (e *Engine) abandonAndSweep(ctx context.Context, stage *ledger.Stage) error {
	if _, err := e.findCommit(ctx, stage); err != nil {
		if _, permanent := failure.KindOf(err); permanent {
			return nil // nobody can tell whether it committed, so its files stay
		}
		return err
	}
	outcome, err := stage.Abandon(ctx)
	if err != nil {
		return err
	}
	if work, err := stage.HasWork(ctx); !work && !outcome.Abandoned || err != nil {
		return err
	}
	return e.sweep(ctx, stage, outcome)
}

// sweep removes everything of a closed stage that no commit names. On an open stage it does nothing.
func (e *Engine) sweep(ctx context.Context, stage *ledger.Stage, outcome *ledger.Outcome) error {
	if !outcome.Closed() {
		return nil
	}
	leftovers, _, err := e.unpublished(ctx, stage, outcome)
	if err != nil {
		return err
	}
	return ledger.Remove(ctx, leftovers)
}

// unpublished lists a stage's leftovers. The target has the last word: if one of its versions names any of them,
// the records are not those of this dataset's commit, so all that attempts wrote is spared, and that version returned.
func (e *Engine) unpublished(ctx context.Context, stage *ledger.Stage, outcome *ledger.Outcome) (leftovers []ledger.Leftover, namedBy uint64, err error) {
	if leftovers, err = stage.Leftovers(ctx, outcome); err != nil {
		return nil, 0, err
	}
	attempts := map[string]bool{}
	for _, leftover := range leftovers {
		attempts[leftover.Attempt] = true
	}
	if delete(attempts, ""); len(attempts) == 0 {
		return leftovers, 0, nil
	}
	var after uint64
	if first, err := e.readPlan(ctx, stage, 1); err == nil {
		after = first.Describe().ReadVersion
	} else if len(outcome.Claims) > 0 {
		after = outcome.Claims[0].ReadVersion
	}
	if namedBy, err = e.kinds.FirstNaming(ctx, stage.Target(), after, func(name string) bool { return attempts[stage.AttemptOf(name)] }); err != nil {
		return nil, 0, err
	}
	return slices.DeleteFunc(leftovers, func(l ledger.Leftover) bool { return namedBy != 0 && l.Attempt != "" }), namedBy, nil
}
