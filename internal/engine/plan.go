package engine

import (
	"context"

	"github.com/lanceflow/lanceflow/internal/definition"
	"github.com/lanceflow/lanceflow/internal/ledger"
	"github.com/lanceflow/lanceflow/internal/protocol"
	"github.com/lanceflow/lanceflow/internal/sink"
	"github.com/lanceflow/lanceflow/internal/text"
)

const maxLabelBytes = 160

// PlanStage plans a stage, or plans it again, and stores the plan in the ledger.
func (e *Engine) PlanStage(ctx context.Context, request protocol.PlanRequest) (*protocol.Planned, error) {
	return e.planStage(ctx, request, nil)
}

// planStage stores ready, if the caller has just drafted the stage.
func (e *Engine) planStage(ctx context.Context, request protocol.PlanRequest, ready *draft) (*protocol.Planned, error) {
	job, err := openInstance(ctx, request.Job)
	if err != nil {
		return nil, err
	}
	look := func() (begun, error) {
		refs, err := job.Stages(ctx)
		if err != nil {
			return nil, err
		}
		return begunStages(ctx, refs, targets{request.Stage.Write.URI}, true)
	}
	begun, err := look()
	if err != nil {
		return nil, err
	}
	if planned, err := begun.committed(ctx, request); planned != nil || err != nil {
		return planned, err
	}
	if ready == nil {
		if ready, err = e.draftStage(ctx, request, begun); err != nil {
			// The obstacle may be the stage's own commit, which a twin has just landed.
			if begun, _ = look(); begun.done(request.Stage.Name) != nil {
				return begun.committed(ctx, request)
			}
			return nil, startOverIfReplaced(ctx, err)
		}
	}

	place, err := begun.place(ctx, request.Stage)
	if err != nil {
		return nil, err
	}
	var ref ledger.StageRef
	if place.current != nil && (!place.moved || ready.sink.IsPortable()) {
		ref, err = place.current.ref, job.Share(ctx, request.Stage.Write.URI)
	} else {
		ref, err = job.AddStage(ctx, request.Stage.Name, request.Stage.Write.URI, place.generation, place.moved)
	}
	if err != nil {
		return nil, err
	}
	// Checked after the pointer is stored: whoever abandons the job from now on sees the stage.
	if _, err := openInstance(ctx, request.Job); err != nil {
		return nil, err
	}
	return e.store(ctx, ref, ready)
}

func (e *Engine) store(ctx context.Context, ref ledger.StageRef, d *draft) (*protocol.Planned, error) {
	stage, err := ledger.OpenStage(ctx, ref)
	if err != nil {
		return nil, err
	}
	entries, err := d.entries(ctx, stage)
	if err != nil {
		return nil, err
	}
	if err := stage.AddPlaces(ctx, d.sink.Places()); err != nil {
		return nil, err
	}
	planned := &protocol.Planned{Plan: ledger.PlanRef{Stage: ref}, Shards: d.Shards, Assemblies: len(entries) - d.Shards}
	for _, entry := range entries[:d.Shards] {
		planned.Bytes += entry.bytes()
		if entry.reusedTally() != nil {
			d.Reused++
		}
	}
	if d.Shards <= protocol.InlineShards {
		planned.Inline = pending(entries[:d.Shards], 0)
	}
	planned.Plan.Number, err = ledger.SavePlan(ctx, stage, d.header, entries)
	return planned, err
}

// entries lists the shards and then the assemblies, each with the receipt that it has or must create.
func (d *draft) entries(ctx context.Context, stage *ledger.Stage) ([]entry, error) {
	generations, err := stage.Receipts(ctx)
	if err != nil {
		return nil, err
	}
	shared := d.sharedKey()
	entries := make([]entry, len(d.shards))
	for i := range d.shards {
		entries[i].Shard = &d.shards[i]
		if fragments := d.shards[i].Fragments(); d.addsColumns() && len(fragments) > 1 {
			for _, fragment := range fragments {
				entries[i].Members = append(entries[i].Members, entry{Shard: d.byFragment[fragment]})
			}
		}
	}
	units := unitsOf(entries)
	for _, unit := range units {
		var kept string
		if d.addsColumns() {
			if kept, err = d.sink.KeptValues(ctx, unit.fragment()); err != nil {
				return nil, err
			}
		}
		unit.Receipt.Key = ledger.Digest(shared, d.Source.Key(*unit.Shard), kept)
	}
	if err := d.adopt(ctx, stage, units, generations); err != nil {
		return nil, err
	}
	assemblies, err := d.assemblies(ctx, units, shared)
	if err == nil {
		err = d.adopt(ctx, stage, unitsOf(assemblies), generations)
	}
	return append(entries, assemblies...), err
}

// assemblies covers the fragments that shards only have parts of, and those that only the fill reaches.
func (d *draft) assemblies(ctx context.Context, units []*entry, shared string) ([]entry, error) {
	if !d.addsColumns() {
		return nil, nil
	}
	whole, parts := map[uint64]bool{}, map[uint64][]ledger.ReceiptName{}
	for _, unit := range units {
		fragment := unit.fragment()
		if whole[fragment] = !unit.Shard.Partial(); unit.Shard.Partial() {
			parts[fragment] = append(parts[fragment], unit.Receipt)
		}
	}
	var entries []entry
	for _, fragment := range d.source.Fragments() {
		if whole[fragment.ID] || parts[fragment.ID] == nil && !d.sink.FillsUnreadRows() {
			continue
		}
		kept, err := d.sink.KeptValues(ctx, fragment.ID)
		if err != nil {
			return nil, err
		}
		work := &assembly{fragment.ID, parts[fragment.ID]}
		entries = append(entries, entry{Assembly: work, Receipt: ledger.ReceiptName{Key: ledger.Digest(shared, work, kept, d.sink.FillKey())}})
	}
	return entries, nil
}

// adopt marks the entries whose receipt is sound, and supersedes the other receipts.
func (d *draft) adopt(ctx context.Context, stage *ledger.Stage, entries []*entry, generations map[string]int) error {
	return each(ctx, len(entries), func(ctx context.Context, i int) error {
		entry := entries[i]
		generation, found := generations[entry.Receipt.Key]
		if !found {
			return nil
		}
		entry.Receipt.Generation = generation
		r, missing, err := verifiedReceipt(ctx, stage, d.sink, entry.Receipt)
		if err != nil {
			return err
		}
		if missing != "" || !d.reusable(r, *entry) {
			entry.Receipt.Generation++
			return nil
		}
		entry.Reused = new(r.tally(*entry))
		return nil
	})
}

// reusable covers what a receipt's key cannot.
func (d *draft) reusable(r receipt, e entry) bool {
	if e.Shard == nil || !d.addsColumns() {
		return skipsStand(r.Report, d.Stage)
	}
	// The key ignores deletions, so the receipt must have seen every row that is live now.
	sawAll := r.SourceVersion <= d.Source.Version() && r.SourceRows >= e.Shard.Rows()
	// An assembly fills the rows that a part omits.
	omissionsStand := r.Output.Rows == r.SourceRows || !strict(d.Stage) && (e.Shard.Partial() || r.Fill == d.sink.FillKey())
	return sawAll && omissionsStand && skipsStand(r.Report, d.Stage)
}

// verifiedReceipt reads a receipt and checks its files. If something is gone, missing says what.
func verifiedReceipt(ctx context.Context, stage *ledger.Stage, s *sink.Sink, name ledger.ReceiptName) (r receipt, missing string, err error) {
	r, err = ledger.GetReceipt[receipt](ctx, stage, name)
	if ledger.Lost(err) {
		return r, noReceipt, nil
	} else if err != nil {
		return r, "", err
	}
	missing, err = s.Verify(ctx, sink.Attempt{Name: r.Attempt, Scratch: stage.ScratchURI()}, r.Output)
	return r, missing, err
}

const noReceipt = "it has no receipt"

// ListShards says which entries of a range must run.
func (e *Engine) ListShards(ctx context.Context, r protocol.Range) (*protocol.Pending, error) {
	stage, err := ledger.OpenStage(ctx, r.Plan.Stage)
	if err != nil {
		return nil, err
	}
	p, err := e.loadPlan(ctx, stage, r.Plan)
	var entries []entry
	if err == nil {
		entries, err = e.entries(ctx, stage, p.Pages, r.First, r.End)
	}
	if err != nil {
		if closed, _ := stage.Outcome(ctx); closed != nil && closed.Closed() {
			return &protocol.Pending{Reused: protocol.Tally{Shards: r.End - r.First}}, refuseAbandoned(closed)
		}
		return nil, err
	}
	return pending(entries, r.First), nil
}

func pending(entries []entry, first int) *protocol.Pending {
	var p protocol.Pending
	for i, entry := range entries {
		if reused := entry.reusedTally(); reused != nil {
			p.Reused.Add(*reused)
		} else {
			p.Shards = append(p.Shards, protocol.PendingShard{Index: first + i, Label: text.Shorten(entry.label(), maxLabelBytes)})
		}
	}
	return &p
}

// committed returns the result of the requested stage if it has committed, with this definition.
func (b begun) committed(ctx context.Context, request protocol.PlanRequest) (*protocol.Planned, error) {
	stage := b.done(request.Stage.Name)
	if stage == nil {
		return nil, nil
	}
	result, err := resultOf(stage.outcome, request.Position, definition.Digest(request.Stage))
	if claim := stage.outcome.Landed(); err == nil && (request.Run == "" || claim.Run != request.Run) {
		result = skipped(ctx, request.Stage, *result, claim.Input, b.uuids())
	}
	return &protocol.Planned{Plan: ledger.PlanRef{Stage: stage.ref}, Done: result}, err
}
