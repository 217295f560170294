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
	// unreachable is why the outcome could not be read from a place that is no longer a target. It then looks open.
	unreachable error
}

// begunStages reads each stage's outcome. With look set, it first looks for commits that the outcome lacks.
func begunStages(ctx context.Context, refs []ledger.StageRef, needed targets, look bool) (begun, error) {
	stages := make(begun, len(refs))
	err := each(ctx, len(refs), func(ctx context.Context, i int) (err error) {
		s := begunStage{ref: refs[i]}
		if s.stage, err = ledger.OpenStage(ctx, s.ref); err == nil && look {
			s.outcome, err = settleUnrecorded(ctx, s.stage)
		} else if err == nil {
			s.outcome, err = s.stage.Outcome(ctx)
		}
		if err != nil {
			s.outcome, s.unreachable = &ledger.Outcome{}, err
		}
		stages[i] = s
		return needed.needed(ctx, s.ref.Target, err)
	})
	if err != nil {
		return nil, err
	}
	return stages, nil
}

func (b begun) warnings() (warnings []string) {
	for _, s := range b {
		if s.unreachable != nil {
			warnings = append(warnings, fmt.Sprintf("stage %q once wrote to %s, where it may have left files: %v", s.ref.Name, s.ref.Target, s.unreachable))
		}
	}
	return warnings
}

// uuids returns those of the job's own transactions.
func (b begun) uuids() (uuids []string) {
	for _, s := range b {
		uuids = append(uuids, s.ref.TransactionUUID())
	}
	return uuids
}

func (b begun) done(name string) *begunStage {
	for _, s := range b {
		if s.ref.Name == name && s.outcome.Done != nil {
			return &s
		}
	}
	return nil
}

// place is where a stage stands in its target.
type place struct {
	// current is its unfinished records, if it has any, and moved is set if they came from another folder.
	current *begunStage
	moved   bool
	// generation counts the times that it was abandoned.
	generation int
}

func (b begun) place(ctx context.Context, stage pipeline.Stage) (p place, err error) {
	anyMoved := false
	for _, s := range b {
		if s.ref.Name != stage.Name || s.ref.Target != stage.Write.URI {
			continue
		}
		moved, err := s.stage.Moved(ctx)
		switch anyMoved = anyMoved || moved; {
		case err != nil:
			return p, err
		case s.outcome.Abandoned:
			p.generation++
		case p.current == nil || !moved:
			p.current, p.moved = &s, moved
		}
	}
	p.moved = p.moved || p.current == nil && anyMoved
	return p, nil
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

// settleUnrecorded is [settle] for a target that may be a copy, or a restored backup, which took the
// stage's records before its claim and the dataset after its commit.
func settleUnrecorded(ctx context.Context, stage *ledger.Stage) (*ledger.Outcome, error) {
	outcome, err := settle(ctx, stage)
	if err != nil || outcome.Closed() {
		return outcome, err
	}
	first, err := ledger.LoadPlan[header](ctx, stage, 1)
	if ledger.Lost(err) {
		return outcome, nil
	} else if err != nil {
		return nil, err
	}
	h := &first.Header
	version, err := sink.FirstNaming(ctx, stage.Target(), h.Sink.ReadVersion(), func(name string) bool { return stage.AttemptOf(name) != "" })
	if version == 0 || err != nil {
		return outcome, err
	}
	// A twin may have claimed and committed since.
	if outcome, err = settle(ctx, stage); err != nil || outcome.Closed() {
		return outcome, err
	}
	claim := h.newClaim()
	claim.Position, claim.Definition = h.Position, definition.Digest(h.Stage)
	claim.Result.Warnings = []string{"its rows were not counted: the job's records here were copied before its commit"}
	number, _, err := stage.Claim(ctx, claim)
	if err != nil {
		return nil, err
	}
	claim.Result.Version, claim.Result.Committed = version, true
	return stage.Complete(ctx, ledger.Done{Claim: number, Unrecorded: true, Result: claim.Result})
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
	// It moves up when a stage before it, which the job no longer knows, is removed.
	if claim := outcome.Landed(); claim.Position < position || claim.Definition != definition {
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
