package flow

import (
	"context"
	"fmt"
	"sync"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/lanceflow/lanceflow/dataset"
	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/foundation/storage"
	"github.com/lanceflow/lanceflow/internal/job/kind"
	"github.com/lanceflow/lanceflow/internal/job/protocol"
	"github.com/lanceflow/lanceflow/internal/job/steps"
)

// Writer stores one attempt's rows in the way of one kind of stage.
type Writer interface {
	// Write adds a batch, which the caller may release afterwards.
	Write(arrow.RecordBatch) error
	// Finish makes the rows durable and notes where they are.
	Finish(*Output) error
	// Abort removes what was written.
	Abort()
}

// countingWriter counts the rows that are stored, and passes on no empty batch.
type countingWriter struct {
	Writer
	rows *int64
}

func (w countingWriter) Write(batch arrow.RecordBatch) error {
	if *w.rows += batch.NumRows(); batch.NumRows() == 0 {
		return nil
	}
	return w.Writer.Write(batch)
}

// RunOptions is for a kind that attaches its output to the rows that it read.
type RunOptions struct {
	// Addresses ends each batch with its rows' addresses, and keeps a transform from repeating a row.
	Addresses bool
	// Saw gets each batch of the source before any output of it is written.
	Saw func(arrow.RecordBatch)
	// CheckpointKey replaces the shard's key. NeedsAllRows passes over the checkpoints that omit rows.
	CheckpointKey string
	NeedsAllRows  bool
	// Withheld, if set, keeps the rows at some addresses from the steps. The writer that Around returns must add their output.
	Withheld func(address uint64) bool
	Around   func(Writer) Writer
	// Journal, if set, is told of the rows of steps that call a transform.
	Journal Journal
}

// Journal follows a shard's rows through the steps and into storage, so that their output can be found again.
type Journal interface {
	// Fed gets the steps' input, and Emitted their output. Reached then says how many more rows have all their output.
	Fed(arrow.RecordBatch)
	Emitted(arrow.RecordBatch)
	Reached(gained steps.Report)
	// Saved names the file that holds the output which was reached since its last call. It may run beside Fed and Emitted.
	Saved(ctx context.Context, scratch storage.Store, file string) error
	// ReadBack names the finished shard's file, if that has the output as the steps gave it. Otherwise a last checkpoint must.
	ReadBack(Output) (file string, ok bool)
}

// run is one attempt at a shard.
type run struct {
	kind.Attempt
	RunOptions
	plan  *Plan
	shard *Shard
	// saver is set if the steps call a transform.
	saver *saver
	// isRefused is set if the writer cannot store some rows. They must not be saved: a repaired transform may give others.
	isRefused bool
	warnings  []dataset.Warning

	mu   sync.Mutex // the saver's timer reports too
	beat protocol.Heartbeat
}

func (r *run) report(change func(*protocol.Heartbeat)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change(&r.beat)
	r.Progress(r.beat)
}

// wrote takes note of the writer's error, and returns it.
func (r *run) wrote(err error) error {
	_, permanent := failure.KindOf(err)
	r.isRefused = r.isRefused || permanent
	return err
}

// RunShard reads a shard, and has the writer store what the steps make of it.
func (p *Plan) RunShard(ctx context.Context, shard *Shard, attempt kind.Attempt, writer Writer, options RunOptions) (_ *Receipt, err error) {
	receipt, r := &Receipt{Attempt: attempt.Name}, &run{Attempt: attempt, RunOptions: options, plan: p, shard: shard}
	writer, err = p.withAssets(ctx, p.withBlobPaths(p.withStorableFailures(countingWriter{writer, &receipt.Output.Rows})), attempt.Name, options.Addresses)
	if options.Around != nil {
		writer = options.Around(writer)
	}
	if err == nil {
		receipt.Report, err = r.transform(ctx, writer)
		receipt.Warnings = r.warnings
	}
	if err == nil {
		err = r.wrote(writer.Finish(&receipt.Output))
	}
	if r.saver != nil {
		// What was read of a file that has changed may be of either content.
		r.saver.stop(err != nil && !r.isRefused && !failure.InputChanged.Is(err) || err == nil && !r.saver.endJournal(receipt.Output))
	}
	if err != nil {
		writer.Abort()
	}
	return receipt, p.BlamePin(ctx, err)
}

func (r *run) transform(ctx context.Context, writer Writer) (steps.Report, error) {
	p := r.plan
	reader, err := p.Source.Read(ctx, *r.shard.Rows, dataset.ReadOptions{
		RowAddress: r.Addresses, Allocator: arrowx.Pool,
		BatchBytes: int64(p.Stage.Write.IO.TargetBatchBytes) / 4, ReadAheadBytes: int64(p.Stage.Write.IO.MaxBufferedBytes) / 8,
	})
	if err != nil {
		return steps.Report{}, err
	}
	defer reader.Close()
	defer func() { r.warnings = reader.Warnings() }()

	in := &input{Reader: reader, withheld: r.Withheld, saw: func(batch arrow.RecordBatch) {
		if r.Saw != nil {
			r.Saw(batch)
		}
		r.report(func(beat *protocol.Heartbeat) {
			if beat.RowsRead += batch.NumRows(); !p.HasMap() {
				beat.BytesDone = reader.BytesDone()
			}
		})
	}}
	defer in.releaseRest()
	write := func(batch arrow.RecordBatch) error {
		r.report(func(beat *protocol.Heartbeat) { beat.RowsWritten += batch.NumRows() })
		return r.wrote(writer.Write(batch))
	}
	options := steps.RunOptions{Plan: r.PlanID, ShardID: r.Index, RowIDs: r.Addresses, NoRepeats: r.Addresses, Allocator: arrowx.Pool}
	options.File, options.MixesFiles = in.fileOf, p.Source.Format() == dataset.Files
	if !p.HasMap() {
		// Without a map, each batch comes from the file that is being read.
		return r.Runtime.Run(ctx, p.program, in, options, func(batch arrow.RecordBatch) error {
			err := write(batch)
			if failure.BadInput.Is(err) && reader.File() != "" {
				err = fmt.Errorf("%s: %w", reader.File(), err)
			}
			return err
		})
	}

	saver, err := r.resume(ctx, in, write)
	if err != nil {
		return steps.Report{}, err
	}
	if r.saver = saver; r.Journal != nil {
		in.fed = r.Journal.Fed
	}
	// Reading runs far ahead of a model, so bytes count only as their rows come out.
	advance := func(done steps.Report) {
		r.report(func(beat *protocol.Heartbeat) {
			share := float64(saver.resumed.RowsIn+done.RowsIn) / float64(max(beat.RowsRead, 1))
			beat.BytesDone = max(beat.BytesDone, int64(share*float64(reader.BytesDone())))
			beat.RowsFailed = saver.resumed.RowsFailed + done.RowsFailed
		})
	}
	advance(steps.Report{})
	options.FirstRow, options.Progress = saver.resumed.RowsIn, func(done steps.Report) error {
		advance(done)
		return saver.reached(done)
	}
	report, err := r.Runtime.Run(ctx, p.program, in, options, func(batch arrow.RecordBatch) error {
		if err := saver.keep(batch); err != nil {
			return err
		}
		return write(batch)
	})
	return saver.resumed.Plus(report), err
}
