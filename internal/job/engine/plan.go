package engine

import (
	"context"
	"slices"

	"github.com/lanceflow/lanceflow/internal/foundation/text"
	"github.com/lanceflow/lanceflow/internal/job/kind"
	"github.com/lanceflow/lanceflow/internal/job/ledger"
	"github.com/lanceflow/lanceflow/internal/job/protocol"
)

const maxLabelBytes = 160

// PlanStage plans a stage, or plans it again, and stores the plan in the ledger.
func (e *Engine) PlanStage(ctx context.Context, request protocol.PlanRequest) (*protocol.Planned, error) {
	return e.planStage(ctx, request, nil)
}

// planStage stores ready, if the caller has just drafted the stage.
func (e *Engine) planStage(ctx context.Context, request protocol.PlanRequest, ready kind.Work) (*protocol.Planned, error) {
	job, err := openInstance(ctx, request.Job)
	if err != nil {
		return nil, err
	}
	look := func() (startedStages, error) {
		refs, err := job.Stages(ctx)
		if err != nil {
			return nil, err
		}
		return e.readStages(ctx, inRounds(refs, map[string]int{request.Stage.Name: request.Round}), targets{request.Stage.Write.URI}, searchTargets)
	}
	started, err := look()
	if err != nil {
		return nil, err
	}
	if planned, err := e.committed(ctx, started, request); planned != nil || err != nil {
		return planned, err
	}
	if ready == nil {
		d, err := e.draft(ctx, kind.Request{PlanRequest: request}, started)
		if err != nil {
			// The obstacle may be the stage's own commit, which a twin has just landed.
			if started, _ = look(); started.done(request.Stage.Name) != nil {
				return e.committed(ctx, started, request)
			}
			return nil, e.abandonIfObsolete(ctx, err)
		}
		ready = d.Work
	}
	ready.Common().Position = request.Position

	place, err := started.place(ctx, request.Stage)
	if err != nil {
		return nil, err
	}
	var ref protocol.StageRef
	if place.current != nil && (!place.moved || ready.Describe().Portable) {
		ref = place.current.ref
		_, err = job.Share(ctx, ref.Target)
	} else {
		ref, err = job.AddStage(ctx, request.Stage.Name, request.Stage.Write.URI, request.Round, place.generation, place.moved)
	}
	if err != nil {
		return nil, err
	}
	// Checked after the pointer is stored: whoever abandons the job from now on sees the stage.
	if _, err := openInstance(ctx, request.Job); err != nil {
		return nil, err
	}
	return store(ctx, ref, ready)
}

func store(ctx context.Context, ref protocol.StageRef, work kind.Work) (*protocol.Planned, error) {
	stage, err := ledger.OpenStage(ctx, ref)
	if err != nil {
		return nil, err
	}
	phases, err := planPhases(ctx, stage, work)
	if err != nil {
		return nil, err
	}
	if err := stage.AddPlaces(ctx, work.Describe().Places); err != nil {
		return nil, err
	}
	planned := &protocol.Planned{Plan: protocol.PlanRef{Stage: ref}, Shards: len(phases[0]), StepsPhase: work.Describe().StepsPhase}
	for i, shards := range phases[1:] {
		if i == 0 {
			planned.SecondPhase = len(shards)
		} else {
			planned.LaterPhases = append(planned.LaterPhases, len(shards))
		}
	}
	for _, unit := range kind.UnitsOf(slices.Concat(phases...)) {
		planned.Bytes += unit.Bytes()
	}
	if planned.Shards <= protocol.InlineShards {
		planned.Inline = pending(phases[0], 0)
	}
	header, source := work.Common(), work.Describe().SourcePhase
	header.First, header.Shards, header.Reused = len(slices.Concat(phases[:source]...)), len(phases[source]), pending(phases[source], 0).Reused.Reused
	header.Needs = ledger.Needs{From: work.Describe().ReadVersion, Also: work.Describe().EarlierVersion}
	if planned.Plan.Number, planned.Plan.ID, err = ledger.SavePlan(ctx, stage, work, slices.Concat(phases...)); err != nil {
		return nil, err
	}
	return planned, stage.RefuseForgotten(ctx)
}

// planPhases lists the shards, each unit with the receipt that it has or must create. Only the first phase may be empty.
func planPhases(ctx context.Context, stage *ledger.Stage, work kind.Work) (phases [][]kind.Shard, _ error) {
	generations, err := stage.Receipts(ctx)
	for err == nil {
		var shards []kind.Shard
		if shards, err = work.Phase(ctx, phases); err != nil || len(shards) == 0 && len(phases) > 0 {
			break
		}
		phases = append(phases, shards)
		units := kind.UnitsOf(shards)
		err = each(ctx, len(units), func(ctx context.Context, i int) error { return adopt(ctx, stage, work, units[i], generations) })
	}
	return phases, err
}

// adopt marks a unit whose receipt still holds, and supersedes any other receipt.
func adopt(ctx context.Context, stage *ledger.Stage, work kind.Work, unit kind.Unit, generations map[string]int) error {
	slot := unit.ReceiptSlot()
	generation, found := generations[slot.Receipt.Key]
	if !found {
		return nil
	}
	slot.Receipt.Generation = generation
	receipt, missing, err := kind.ReadReceipt(ctx, stage, work, slot.Receipt)
	if err == nil && missing == "" && work.Holds(unit, receipt) {
		slot.Reused = new(tallyOf(unit, receipt))
	} else {
		slot.Receipt.Generation++
	}
	return err
}

// ListShards says which shards of a range must run.
func (e *Engine) ListShards(ctx context.Context, r protocol.Range) (*protocol.Pending, error) {
	stage, err := ledger.OpenStage(ctx, r.Plan.Stage)
	if err != nil {
		return nil, err
	}
	p, err := e.loadPlan(ctx, stage, r.Plan)
	var shards []kind.Shard
	if err == nil {
		shards, err = e.loadShards(ctx, stage, p, r.First, r.End)
	}
	if err != nil {
		if closed, _ := stage.Outcome(ctx); closed != nil && closed.Closed() {
			return &protocol.Pending{Reused: protocol.Tally{Shards: r.End - r.First}}, refuseAbandoned(closed)
		}
		return nil, err
	}
	return pending(shards, r.First), nil
}

func pending(shards []kind.Shard, first int) *protocol.Pending {
	var p protocol.Pending
	for i, shard := range shards {
		if reused := reusedTally(shard); reused != nil {
			p.Reused.Add(*reused)
		} else {
			p.Shards = append(p.Shards, protocol.PendingShard{Index: first + i, Label: text.Shorten(shard.Label(), maxLabelBytes)})
		}
	}
	return &p
}
