package engine

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"strconv"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/job/definition"
	"github.com/lanceflow/lanceflow/internal/job/kind"
	"github.com/lanceflow/lanceflow/internal/job/ledger"
	"github.com/lanceflow/lanceflow/internal/job/protocol"
)

// storedPlan is a plan from the ledger, ready to run.
type storedPlan struct {
	kind.Plan
	// shards counts those of all phases, and id names their pages.
	shards int
	id     string
}

func (e *Engine) readPlan(ctx context.Context, stage *ledger.Stage, number int) (*storedPlan, error) {
	stored, err := ledger.LoadPlan[json.RawMessage](ctx, stage, number)
	if err != nil {
		return nil, err
	}
	var header kind.Header
	if err := ledger.Decode(stored.Header, &header); err != nil {
		return nil, err
	}
	k, err := e.kindOf(header.Stage)
	if err != nil {
		return nil, err
	}
	plan, err := k.Load(stored.Header)
	return &storedPlan{plan, stored.Shards, stored.Pages}, err
}

func (e *Engine) loadPlan(ctx context.Context, stage *ledger.Stage, ref protocol.PlanRef) (*storedPlan, error) {
	plan, err := e.plans.get(ref, func() (*storedPlan, error) {
		plan, err := e.readPlan(ctx, stage, ref.Number)
		if err == nil && ref.ID != "" && plan.id != ref.ID {
			return nil, fs.ErrNotExist
		}
		return plan, err
	})
	return plan, explainLostPlan(stage, err)
}

// requireStored fails if a plan that was loaded is no longer in the ledger.
func requireStored(ctx context.Context, stage *ledger.Stage, plan *storedPlan, number int) error {
	stored, err := ledger.LoadPlan[struct{}](ctx, stage, number)
	if err == nil && stored.Pages != plan.id {
		err = fs.ErrNotExist
	}
	return explainLostPlan(stage, err)
}

// unlessForgotten returns an activity's error, or the truer one if its stage's records have been removed.
func unlessForgotten(ctx context.Context, stage *ledger.Stage, err error) error {
	if forgotten := stage.RefuseForgotten(ctx); errors.Is(forgotten, ledger.ErrForgotten) {
		return forgotten
	}
	return err
}

// loadShards returns the shards [first, end) of a plan.
func (e *Engine) loadShards(ctx context.Context, stage *ledger.Stage, plan *storedPlan, first, end int) ([]kind.Shard, error) {
	type pageKey struct {
		plan  string
		first int
	}
	shards := make([]kind.Shard, 0, end-first)
	for next := first; next < end; next = first + len(shards) {
		start := ledger.PageOf(next)
		page, err := e.pages.get(pageKey{plan.id, start}, func() ([]kind.Shard, error) { return ledger.LoadPage(ctx, stage, plan.id, next, plan.NewShard) })
		if err != nil {
			return nil, explainLostPlan(stage, err)
		}
		if next-start >= len(page) {
			return nil, failure.MissingCoverage.Errorf("the plan in %s has no shard %d", stage.URI(), next)
		}
		shards = append(shards, page[next-start:min(end-start, len(page))]...)
	}
	return shards, nil
}

func explainLostPlan(stage *ledger.Stage, err error) error {
	if ledger.Lost(err) {
		return failure.MissingCoverage.Errorf("the plan in %s is gone, or this worker does not share that storage: %w", stage.URI(), err)
	}
	return err
}

// tallyOf counts a unit's receipt as one shard.
func tallyOf(unit kind.Unit, receipt kind.Receipt) protocol.Tally {
	attempt, read, written := receipt.Summary()
	digest, _ := strconv.ParseUint(definition.Hash(unit.ReceiptSlot().Receipt, attempt)[:16], 16, 64)
	tally := protocol.Tally{Shards: 1, RowsRead: read, RowsWritten: written, Bytes: unit.Bytes(), Digest: digest}
	if ofSteps, ok := receipt.(interface{ FailedRows() int64 }); ok {
		tally.RowsFailed = ofSteps.FailedRows()
	}
	return tally
}

// reusedTally is nil unless all the shard's units were finished at planning.
func reusedTally(shard kind.Shard) *protocol.Tally {
	var sum protocol.Tally
	for _, unit := range shard.Units() {
		reused := unit.ReceiptSlot().Reused
		if reused == nil {
			return nil
		}
		sum.Add(*reused)
	}
	sum.Shards, sum.Reused = 1, 1
	return &sum
}
