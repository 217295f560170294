package flow

import (
	"context"
	"fmt"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/lanceflow/lanceflow/dataset"
	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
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
}

// run is one attempt at a shard.
type run struct {
	kind.Attempt
	RunOptions
	plan  *Plan
	shard *Shard
}

// RunShard reads a shard, and has the writer store what the steps make of it.
func (p *Plan) RunShard(ctx context.Context, shard *Shard, attempt kind.Attempt, writer Writer, options RunOptions) (_ *Receipt, err error) {
	receipt := &Receipt{Attempt: attempt.Name}
	writer, err = p.withAssets(ctx, p.withStorableFailures(countingWriter{writer, &receipt.Output.Rows}), attempt.Name, options.Addresses)
	if err == nil {
		receipt.Report, err = (&run{attempt, options, p, shard}).transform(ctx, writer)
	}
	if err == nil {
		err = writer.Finish(&receipt.Output)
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

	var beat protocol.Heartbeat
	in := &input{Reader: reader, saw: func(batch arrow.RecordBatch) {
		if r.Saw != nil {
			r.Saw(batch)
		}
		beat.RowsRead, beat.BytesDone = beat.RowsRead+batch.NumRows(), reader.BytesDone()
		r.Progress(beat)
	}}
	defer in.releaseRest()
	write := func(batch arrow.RecordBatch) error {
		beat.RowsWritten += batch.NumRows()
		r.Progress(beat)
		return writer.Write(batch)
	}
	options := steps.RunOptions{Plan: r.PlanID, ShardID: r.Index, RowIDs: r.Addresses, NoRepeats: r.Addresses, Allocator: arrowx.Pool}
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
	defer saver.stop()
	options.FirstRow, options.Progress = saver.resumed.RowsIn, saver.reached
	report, err := r.Runtime.Run(ctx, p.program, in, options, func(batch arrow.RecordBatch) error {
		if err := saver.keep(batch); err != nil {
			return err
		}
		return write(batch)
	})
	return saver.resumed.Plus(report), err
}
