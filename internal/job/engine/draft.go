package engine

import (
	"context"

	"github.com/lanceflow/lanceflow/internal/job/kind"
	"github.com/lanceflow/lanceflow/internal/job/ledger"
)

// draft has a stage's kind check it, with what the job has done so far.
func (e *Engine) draft(ctx context.Context, request kind.Request, started startedStages) (*kind.Draft, error) {
	k, err := e.kindOf(request.Stage)
	if err == nil {
		err = e.checkTransforms(request.Stage)
	}
	if err != nil {
		return nil, err
	}
	if request.Round > 0 {
		request.Pin = 0 // it runs again to take in what has changed
	}
	place, err := started.place(ctx, request.Stage)
	if err != nil {
		return nil, err
	}
	if place.current != nil {
		if request.Last, err = e.lastPlan(ctx, place.current.stage); err != nil {
			return nil, err
		}
	}
	for _, s := range started {
		if request.OwnCommits = append(request.OwnCommits, ledger.TransactionUUID(s.ref.ID)); s.outcome.Done != nil {
			request.Committed = append(request.Committed, s.outcome.Landed())
		}
	}
	d, err := k.Draft(ctx, request)
	if err != nil && place.current != nil {
		return nil, &stageError{err, place.current.stage}
	}
	return d, err
}

// stageError says which stage's records an error from drafting concerns.
type stageError struct {
	error
	stage *ledger.Stage
}

func (e *stageError) Unwrap() error { return e.error }

// lastPlan returns nil if there is none. Without it, receipts are still found by their keys.
func (e *Engine) lastPlan(ctx context.Context, stage *ledger.Stage) (*kind.LastPlan, error) {
	number, err := stage.LatestPlan(ctx)
	if number == 0 || err != nil {
		return nil, err
	}
	plan, err := e.readPlan(ctx, stage, number)
	if ledger.Lost(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	last := &kind.LastPlan{Plan: plan.Plan, Stalled: number > 1, Scratch: stage.ScratchURI()}
	if last.Shards, err = e.loadShards(ctx, stage, plan, plan.Common().First, plan.Common().First+plan.Common().Shards); err != nil && !ledger.Lost(err) {
		return nil, err
	}
	if last.Failed, err = stage.HasFailed(ctx, number); err != nil {
		return nil, err
	}
	generations, err := stage.Receipts(ctx)
	for _, unit := range kind.UnitsOf(last.Shards) {
		slot := unit.ReceiptSlot()
		if generation, found := generations[slot.Receipt.Key]; found {
			isOlderThanPlan := slot.Reused != nil || generation < slot.Receipt.Generation
			last.Finished, last.Stalled = append(last.Finished, unit), last.Stalled && isOlderThanPlan
		}
	}
	return last, err
}
