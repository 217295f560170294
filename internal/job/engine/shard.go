package engine

import (
	"context"
	"errors"
	"io/fs"
	"sync"
	"time"

	"github.com/lanceflow/lanceflow/internal/job/kind"
	"github.com/lanceflow/lanceflow/internal/job/ledger"
	"github.com/lanceflow/lanceflow/internal/job/protocol"
)

// RunShard makes sure that each unit of a shard has a receipt, and returns its tally.
// It calls progress as rows go by and as output is saved, never twice at once.
func (e *Engine) RunShard(ctx context.Context, request protocol.ShardRequest, progress func(protocol.Heartbeat)) (protocol.Tally, error) {
	stage, err := ledger.OpenStage(ctx, request.Plan.Stage)
	if err != nil {
		return protocol.Tally{}, err
	}
	outcome, err := stage.Outcome(ctx)
	if err != nil {
		return protocol.Tally{}, err
	}
	if outcome.Closed() {
		return protocol.Tally{Shards: 1}, refuseAbandoned(outcome)
	}
	tally, failed := e.runShard(ctx, stage, request, progress)
	if failed != nil && !errors.Is(ctx.Err(), context.Canceled) {
		markFailed(ctx, stage, request.Plan)
	}

	// If the stage closed meanwhile, its clean-up may have passed before this attempt wrote, as it does even when cancelled.
	if ctx.Err() != nil {
		var cancel func()
		ctx, cancel = context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
		defer cancel()
	}
	if outcome, err = stage.Outcome(ctx); err != nil || !outcome.Closed() {
		if failed != nil {
			failed = unlessForgotten(ctx, stage, failed)
		}
		return tally, failed
	}
	if err := e.sweep(ctx, stage, outcome); err != nil {
		return tally, err
	}
	tally.Shards = 1
	return tally, refuseAbandoned(outcome)
}

// markFailed tries to tell the next run that this one did not merely stop. It works past an attempt's timeout.
func markFailed(ctx context.Context, stage *ledger.Stage, plan protocol.PlanRef) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
	defer cancel()
	_ = stage.MarkFailed(ctx, plan.Number) // without it, one more run keeps the pin
}

func (e *Engine) runShard(ctx context.Context, stage *ledger.Stage, request protocol.ShardRequest, progress func(protocol.Heartbeat)) (protocol.Tally, error) {
	p, err := e.loadPlan(ctx, stage, request.Plan)
	if err != nil {
		return protocol.Tally{}, err
	}
	shards, err := e.loadShards(ctx, stage, p, request.Index, request.Index+1)
	if err != nil {
		return protocol.Tally{}, err
	}
	units := func(ctx context.Context) ([]kind.Unit, error) {
		all, err := e.loadShards(ctx, stage, p, 0, p.shards)
		return kind.UnitsOf(all), err
	}
	var total protocol.Tally
	var saved bool
	var mu sync.Mutex // checkpoints are saved by a timer
	report := func(beat protocol.Heartbeat) {
		mu.Lock()
		defer mu.Unlock()
		saved = saved || beat.Saved
		progress(protocol.Heartbeat{
			RowsRead: total.RowsRead + beat.RowsRead, RowsWritten: total.RowsWritten + beat.RowsWritten,
			RowsFailed: total.RowsFailed + beat.RowsFailed, BytesDone: total.Bytes + beat.BytesDone, Saved: saved,
		})
	}
	for _, unit := range shards[0].Units() {
		tally, isNew, err := secureReceipt(ctx, p, request.Plan.Number, unit, kind.Attempt{
			Name: stage.NewAttempt(), Stage: stage, PlanID: p.id, Index: request.Index, Units: units, Runtime: e.runtime, Progress: report,
		})
		if err != nil {
			return protocol.Tally{}, err
		}
		total.Add(tally)
		report(protocol.Heartbeat{Saved: isNew})
	}
	total.Shards = 1
	return total, nil
}

// secureReceipt runs the attempt unless its unit has a receipt, and returns the winner's tally, and whether the receipt is new.
func secureReceipt(ctx context.Context, plan kind.Plan, number int, unit kind.Unit, attempt kind.Attempt) (_ protocol.Tally, isNew bool, _ error) {
	stage, name, winner := attempt.Stage, unit.ReceiptSlot().Receipt, plan.NewReceipt()
	if err := ledger.GetReceipt(ctx, stage, name, winner); !ledger.Lost(err) {
		return tallyOf(unit, winner), false, err
	}
	discard := func() { _ = stage.Discard(ctx, attempt.Name, plan.Describe().Places) } // clean-up takes what this leaves
	own, err := plan.Run(ctx, unit, attempt)
	if errors.Is(err, kind.ErrSuperseded) {
		return protocol.Tally{}, false, nil
	} else if err != nil {
		if isOrphan, _ := hasLostItsRecords(ctx, stage, number); isOrphan {
			discard()
		}
		return protocol.Tally{}, false, err
	}
	// After an error the receipt may be stored all the same, so the files must stay.
	won, err := ledger.PutReceipt(ctx, stage, name, own)
	if err != nil {
		return protocol.Tally{}, false, err
	}
	isOrphan, err := hasLostItsRecords(ctx, stage, number)
	if err != nil || won && !isOrphan {
		return tallyOf(unit, own), true, err
	}
	// "It exists" may be the reply to our own write. And a receipt that has outlasted the stage's records came too late for any commit.
	winner = plan.NewReceipt()
	if err := ledger.GetReceipt(ctx, stage, name, winner); err != nil {
		return protocol.Tally{}, false, err
	}
	if first, _, _ := winner.Summary(); (first == attempt.Name) == isOrphan {
		discard()
	}
	if isOrphan {
		return protocol.Tally{}, false, explainLostPlan(stage, fs.ErrNotExist)
	}
	return tallyOf(unit, winner), true, nil
}

// hasLostItsRecords reports whether a stage's plan and its outcome are both gone, so that no sweep will come.
func hasLostItsRecords(ctx context.Context, stage *ledger.Stage, plan int) (bool, error) {
	if err := stage.RequirePlan(ctx, plan); !ledger.Lost(err) {
		return false, err
	}
	outcome, err := stage.Outcome(ctx)
	return err == nil && !outcome.Closed() && len(outcome.Live()) == 0, err
}
