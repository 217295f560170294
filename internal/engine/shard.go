package engine

import (
	"context"
	"errors"
	"time"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/lanceflow/lanceflow/dataset"
	"github.com/lanceflow/lanceflow/internal/arrowx"
	"github.com/lanceflow/lanceflow/internal/failure"
	"github.com/lanceflow/lanceflow/internal/ledger"
	"github.com/lanceflow/lanceflow/internal/protocol"
	"github.com/lanceflow/lanceflow/internal/sink"
	"github.com/lanceflow/lanceflow/internal/steps"
	"github.com/lanceflow/lanceflow/lanceio"
)

// RunShard makes sure that one entry of a plan has a receipt, and returns its tally.
// It calls progress, from the caller's goroutine, as rows go by.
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

	// If the stage closed meanwhile, its clean-up may have passed before this attempt wrote.
	if outcome, err = stage.Outcome(ctx); err != nil || !outcome.Closed() {
		return tally, failed
	}
	if err := sweep(ctx, stage, outcome); err != nil {
		return tally, err
	}
	tally.Shards = 1
	return tally, refuseAbandoned(outcome)
}

// markFailed tries to tell the next run that this one did not merely stop. It works past an attempt's timeout.
func markFailed(ctx context.Context, stage *ledger.Stage, plan ledger.PlanRef) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
	defer cancel()
	_ = stage.MarkFailed(ctx, plan.Number) // without it, one more run keeps the pin
}

func (e *Engine) runShard(ctx context.Context, stage *ledger.Stage, request protocol.ShardRequest, progress func(protocol.Heartbeat)) (protocol.Tally, error) {
	p, err := e.loadPlan(ctx, stage, request.Plan)
	if err != nil {
		return protocol.Tally{}, err
	}
	entries, err := e.entries(ctx, stage, p.Pages, request.Index, request.Index+1)
	if err != nil {
		return protocol.Tally{}, err
	}
	var total protocol.Tally
	for _, unit := range entries[0].units() {
		a := attempt{
			plan: p, entry: *unit, stage: stage, runtime: e.runtime,
			Attempt: sink.Attempt{Name: stage.NewAttempt(), Scratch: stage.ScratchURI(), Index: request.Index, InputBytes: unit.bytes()},
			progress: func(beat protocol.Heartbeat) {
				progress(protocol.Heartbeat{
					RowsRead: total.RowsRead + beat.RowsRead, RowsWritten: total.RowsWritten + beat.RowsWritten, BytesDone: total.Bytes + beat.BytesDone,
				})
			},
		}
		tally, err := a.secureReceipt(ctx)
		if err != nil {
			return protocol.Tally{}, err
		}
		total.Add(tally)
	}
	total.Shards = 1
	return total, nil
}

// secureReceipt runs the attempt unless its entry has a receipt, and returns the winner's tally.
func (a *attempt) secureReceipt(ctx context.Context) (protocol.Tally, error) {
	if done, err := ledger.GetReceipt[receipt](ctx, a.stage, a.entry.Receipt); !ledger.Lost(err) {
		return done.tally(a.entry), err
	}
	own, err := a.run(ctx)
	if errors.Is(err, errSuperseded) {
		return protocol.Tally{}, nil // the other shards go on, and the commit asks for a new plan
	} else if err != nil {
		if a.plan.Header.SourceRepaired && ctx.Err() == nil {
			return protocol.Tally{}, protocol.PlanOutdated.Errorf("rows that have since been changed may be at fault: %w", err)
		}
		return protocol.Tally{}, a.plan.blameVanishedVersion(ctx, err)
	}
	// After an error the receipt may be stored all the same, so the files must stay.
	winner, err := ledger.PutReceipt(ctx, a.stage, a.entry.Receipt, own)
	if err != nil {
		return protocol.Tally{}, err
	}
	if winner.Attempt != own.Attempt {
		_ = a.plan.sink.Discard(ctx, a.Attempt, own.Output) // clean-up takes what this leaves
	}
	return winner.tally(a.entry), nil
}

var errSuperseded = errors.New("the fragment is no longer in the dataset")

// lookInterval is how often a worker looks whether the fragments that it is about to compute are still wanted.
const lookInterval = 10 * time.Second

// requireFragment spares a transform the rows that a compaction has moved.
func (a *attempt) requireFragment(ctx context.Context, maxAge time.Duration) error {
	superseded, err := a.plan.sink.Superseded(ctx, []uint64{a.entry.fragment()}, maxAge)
	if superseded {
		return errSuperseded
	}
	return err
}

// blameVanishedVersion asks for a new plan if someone's clean-up has removed the version being read.
func (p *plan) blameVanishedVersion(ctx context.Context, err error) error {
	version := p.Header.Source.Version()
	if version == 0 || ctx.Err() != nil {
		return err
	}
	uri := p.Header.Source.TableURI()
	if _, openErr := lanceio.Open(ctx, uri, lanceio.AtVersion(version)); !errors.Is(openErr, lanceio.ErrNotFound) {
		return err
	}
	kind := failure.InputChanged
	if p.Header.pinMayMove() {
		kind = protocol.PlanOutdated
	}
	return kind.Errorf("version %d of %s, which this stage reads, has been removed, probably by a clean-up", version, uri)
}

// attempt is one try at an entry.
type attempt struct {
	sink.Attempt
	plan     *plan
	entry    entry
	stage    *ledger.Stage
	runtime  *steps.Runtime
	progress func(protocol.Heartbeat)
}

func (a *attempt) run(ctx context.Context) (r receipt, err error) {
	r.Attempt = a.Name
	if a.entry.Assembly != nil {
		r.Output, err = a.assemble(ctx)
		return r, err
	}
	var coverage sink.Coverage
	if a.plan.Header.addsColumns() {
		r.SourceVersion, r.SourceRows, r.Fill = a.plan.Header.Source.Version(), a.entry.Shard.Rows(), a.plan.sink.FillKey()
		coverage = sink.Coverage{Fragment: a.entry.fragment(), Partial: a.entry.Shard.Partial()}
		if a.plan.program.HasMap() {
			if err := a.requireFragment(ctx, lookInterval); err != nil {
				return r, err
			}
		}
	}
	writer, err := a.plan.sink.NewWriter(ctx, a.Attempt, coverage)
	if err != nil {
		return r, err
	}
	defer writer.Abort()
	if r.Report, err = a.transform(ctx, writer); err != nil {
		return r, err
	}
	r.Output, err = writer.Close()
	return r, err
}

// transform reads the shard and writes what the steps make of it.
func (a *attempt) transform(ctx context.Context, writer *sink.Writer) (steps.Report, error) {
	h := &a.plan.Header
	reader, err := h.Source.Read(ctx, *a.entry.Shard, dataset.ReadOptions{
		RowAddress: h.addsColumns(), Allocator: arrowx.Pool,
		BatchBytes: int64(h.Stage.Write.IO.TargetBatchBytes) / 4, ReadAheadBytes: int64(h.Stage.Write.IO.MaxBufferedBytes) / 8,
	})
	if err != nil {
		return steps.Report{}, err
	}
	defer reader.Close()

	var beat protocol.Heartbeat
	in := &input{Reader: reader, saw: func(batch arrow.RecordBatch) {
		writer.Saw(batch)
		beat.RowsRead, beat.BytesDone = beat.RowsRead+batch.NumRows(), reader.BytesDone()
		a.progress(beat)
	}}
	defer in.releaseRest()
	write := func(batch arrow.RecordBatch) error {
		beat.RowsWritten += batch.NumRows()
		a.progress(beat)
		return writer.Write(batch)
	}
	options := steps.RunOptions{Plan: a.plan.Pages, ShardID: a.Index, RowIDs: h.addsColumns(), NoRepeats: h.addsColumns(), Allocator: arrowx.Pool}
	if !a.plan.program.HasMap() {
		return a.runtime.Run(ctx, a.plan.program, in, options, write)
	}

	saver, err := a.resume(ctx, in, write)
	if err != nil {
		return steps.Report{}, err
	}
	defer saver.stop()
	options.FirstRow, options.Progress = saver.resumed.RowsIn, saver.reached
	report, err := a.runtime.Run(ctx, a.plan.program, in, options, func(batch arrow.RecordBatch) error {
		if err := saver.keep(batch); err != nil {
			return err
		}
		return write(batch)
	})
	return saver.resumed.Plus(report), err
}

func (a *attempt) assemble(ctx context.Context) (sink.Output, error) {
	var parts []sink.Output
	for _, name := range a.entry.Assembly.Parts {
		r, missing, err := verifiedReceipt(ctx, a.stage, a.plan.sink, name)
		if err != nil {
			return sink.Output{}, err
		} else if missing != "" {
			if err := a.requireFragment(ctx, 0); err != nil {
				return sink.Output{}, err
			}
			return sink.Output{}, failure.MissingCoverage.Errorf("MissingCoverage: a shard of fragment %d is not accounted for: %s", a.entry.Assembly.Fragment, missing)
		}
		parts = append(parts, r.Output)
	}
	return a.plan.sink.Assemble(ctx, a.Attempt, a.entry.Assembly.Fragment, parts)
}
