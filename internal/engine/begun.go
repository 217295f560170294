package engine

import (
	"context"
	"errors"
	"fmt"
	"strconv"

	"github.com/lanceflow/lanceflow/internal/definition"
	"github.com/lanceflow/lanceflow/internal/failure"
	"github.com/lanceflow/lanceflow/internal/ledger"
	"github.com/lanceflow/lanceflow/internal/sink"
	"github.com/lanceflow/lanceflow/lanceio"
	"github.com/lanceflow/lanceflow/pipeline"
)

// claimProperty, in a transaction, says which of a stage's claims made it.
const claimProperty = "lanceflow.claim"

// begun is the stages that a job has written for, under any of its definitions.
type begun []begunStage

type begunStage struct {
	ref     ledger.StageRef
	stage   *ledger.Stage
	outcome *ledger.Outcome
}

// begunStages reads each stage's outcome. With look set, it first looks for commits that were claimed.
func begunStages(ctx context.Context, job *ledger.Job, ref ledger.JobRef, look bool) (begun, error) {
	refs, err := job.Stages(ctx, ref)
	if err != nil {
		return nil, err
	}
	stages := make(begun, len(refs))
	err = each(ctx, len(refs), func(ctx context.Context, i int) (err error) {
		s := begunStage{ref: refs[i]}
		if s.stage, err = ledger.OpenStage(ctx, s.ref); err != nil {
			return err
		}
		if look {
			s.outcome, err = settle(ctx, s.stage)
		} else {
			s.outcome, err = s.stage.Outcome(ctx)
		}
		stages[i] = s
		return err
	})
	if err != nil {
		return nil, err
	}
	return stages, nil
}

func (b begun) done(name string) *begunStage {
	for _, s := range b {
		if s.ref.Name == name && s.outcome.Done != nil {
			return &s
		}
	}
	return nil
}

// open returns a stage's unfinished records, if it has any, and the generation that it works in.
func (b begun) open(stage pipeline.Stage) (current *ledger.Stage, generation int) {
	for _, s := range b {
		switch {
		case s.ref.Name != stage.Name || s.ref.Target != stage.Write.URI:
		case s.outcome.Abandoned:
			generation++
		default:
			current = s.stage
		}
	}
	return current, generation
}

// settle returns a stage's outcome, having closed it if one of its claims has landed.
func settle(ctx context.Context, stage *ledger.Stage) (*ledger.Outcome, error) {
	outcome, err := stage.Outcome(ctx)
	if err != nil || outcome.Closed() || len(outcome.Live()) == 0 {
		return outcome, err
	}
	for _, claim := range outcome.Live() {
		landed, err := sink.Find(ctx, search(stage, claim))
		if err := excuseDoubt(ctx, stage, claim, err); err != nil {
			return nil, err
		}
		if landed != nil {
			return complete(ctx, stage, claim.Number, *landed)
		}
	}
	return outcome, nil
}

// excuseDoubt returns err, unless that says that clean-up has left a claim's outcome unknown for good,
// and doing the stage again is harmless either way.
func excuseDoubt(ctx context.Context, stage *ledger.Stage, claim ledger.Claim, err error) error {
	if !errors.Is(err, lanceio.ErrOutcomeUnknown) || !isKind(err, failure.Conflict) {
		return err
	}
	if repeatable, readErr := isRepeatable(ctx, stage, claim); repeatable || readErr != nil {
		return readErr
	}
	return fmt.Errorf("%w; look at the dataset and, if it lacks the stage's rows, pass --fresh to start over", err)
}

func isRepeatable(ctx context.Context, stage *ledger.Stage, claim ledger.Claim) (bool, error) {
	if claim.Mode != pipeline.ModeAddColumns {
		return false, nil
	}
	number, err := stage.LatestPlan(ctx)
	for ; number > 0 && err == nil; number-- {
		var stored ledger.Plan[header]
		if stored, err = ledger.LoadPlan[header](ctx, stage, number); err == nil && definition.Digest(stored.Header.Stage) == claim.Definition {
			return sink.IsRepeatable(ctx, stored.Header.Stage.Write, stored.Header.Source.Schema())
		}
	}
	return false, err
}

func search(stage *ledger.Stage, claim ledger.Claim) sink.Search {
	return sink.Search{
		URI: stage.Target(), Format: claim.Format, Mode: claim.Mode, UUID: stage.TransactionUUID(), ReadVersion: claim.ReadVersion, Files: claim.Files,
	}
}

// complete closes a stage whose transaction has landed. All its claims share the transaction's UUID,
// so the one that landed may be another than the likely one.
func complete(ctx context.Context, stage *ledger.Stage, likely int, landed sink.Landed) (*ledger.Outcome, error) {
	outcome, err := stage.Outcome(ctx)
	if err != nil {
		return nil, err
	}
	done := ledger.Done{Claim: likely}
	if live := outcome.Live(); len(live) > 1 && landed.Committed {
		properties, err := sink.Properties(ctx, search(stage, live[0]), landed.Version)
		if err != nil {
			return nil, err
		}
		number, _ := strconv.Atoi(properties[claimProperty])
		if done.Unsure = outcome.Claim(number) == nil; !done.Unsure {
			done.Claim = number
		}
		if live[0].Mode == pipeline.ModeAddColumns {
			// A claim whose outcome was in doubt may have landed too, and rows may name its assets.
			history, err := sink.HistorySince(ctx, stage.Target(), live[0].ReadVersion)
			if err != nil {
				return nil, err
			}
			done.Unsure = done.Unsure || history.HasGaps()
		}
	}
	claim := outcome.Claim(done.Claim)
	if claim == nil {
		return nil, failure.MissingCoverage.Errorf("the job's records in %s were removed while it committed version %d", stage.URI(), landed.Version)
	}
	done.Result = claim.Result
	done.Result.Version, done.Result.Committed, done.Result.RowsPending = landed.Version, landed.Committed, landed.RowsPending
	done.Result.Warnings = append(done.Result.Warnings, landed.Warnings...)
	return stage.Complete(ctx, done)
}

// resultOf returns a closed stage's result, unless it was abandoned or committed with another definition.
func resultOf(outcome *ledger.Outcome, position int, definition string) (*pipeline.StageResult, error) {
	if err := refuseAbandoned(outcome); err != nil {
		return nil, err
	}
	if claim := outcome.Claim(outcome.Done.Claim); claim.Position != position || claim.Definition != definition {
		return nil, editedStage(outcome.Done.Result)
	}
	return &outcome.Done.Result, nil
}

func editedStage(result pipeline.StageResult) error {
	return failure.Conflict.Errorf("this job has already committed stage %q, as version %d of %s, and the stage has since been edited, moved or removed; "+
		"undo that, or pass --fresh to abandon the job and start over", result.Name, result.Version, result.URI)
}

var errAbandoned = failure.Conflict.Errorf("the job was abandoned, by lanceflow gc or by a run with --fresh")

func refuseAbandoned(outcome *ledger.Outcome) error {
	if outcome.Abandoned {
		return errAbandoned
	}
	return nil
}

// tidy abandons a stage that cannot commit any more, and sweeps it if it is then closed.
func tidy(ctx context.Context, stage *ledger.Stage) error {
	if _, err := settle(ctx, stage); err != nil {
		if _, permanent := failure.KindOf(err); permanent {
			return nil // nobody can tell whether it committed, so its files stay
		}
		return err
	}
	outcome, err := stage.Abandon(ctx)
	if err != nil {
		return err
	}
	if work, err := stage.HasWork(ctx); !work || err != nil {
		return err
	}
	return stage.Sweep(ctx, outcome)
}
