package steps

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/job/steps/builtin"
)

// RunOptions describes one run over one shard.
type RunOptions struct {
	// Plan identifies the plan that the shard is part of. A job that runs again has a new one.
	Plan string
	// ShardID is what transforms see in __shard_id.
	ShardID int
	// RowIDs says that the input's last column is an ascending __source_row_id, which then ends the output too.
	RowIDs bool
	// FirstRow is the ID of the first row when the input has none, for a run that continues from a checkpoint.
	FirstRow int64
	// NoRepeats fails a transform that returns a row twice.
	NoRepeats bool
	Allocator memory.Allocator
	// File, if set, returns the file that a row of the input's current batch comes from, or "". It serves to name a bad row.
	// MixesFiles says that the rows of one batch may come from several.
	File       func(row int) string
	MixesFiles bool
	// Progress, if set, is called between emits whenever what has been emitted is exactly the whole output
	// of the first done.RowsIn input rows. Done covers those rows and no others. An error ends the run.
	Progress func(done Report) error
}

// chunk is what flows from step to step.
type chunk struct {
	rows arrow.RecordBatch // nil if there are none; the receiver retains what it keeps
	// through is the number of input rows of which nothing more will follow.
	through uint64
}

type receiver func(chunk) error

// run pushes chunks through the steps on the caller's goroutine. Only the calls to transforms happen on others.
type run struct {
	RunOptions
	ctx       context.Context
	cancel    context.CancelFunc
	callers   sync.WaitGroup
	hidden    []arrow.Field // follow every step's own columns
	mappers   []*mapper
	bytesRead atomic.Int64 // by read_blob
	tokens    atomic.Int64
	files     []fileStart

	output *arrow.Schema
	emit   func(arrow.RecordBatch) error
	report Report
}

// Run applies a program to the input, and emits the result in source order, in batches that are not empty.
// It reads, and calls emit and Progress, on the caller's goroutine. Emit must retain a batch to keep it.
func (rt *Runtime) Run(ctx context.Context, program *Program, in array.RecordReader, options RunOptions, emit func(arrow.RecordBatch) error) (Report, error) {
	r := &run{RunOptions: options, emit: emit, output: program.output}
	r.Allocator = arrowx.OrDefault(r.Allocator)
	r.ctx, r.cancel = context.WithCancel(context.WithValue(builtin.WithTokens(ctx, &r.tokens), bytesReadKey{}, &r.bytesRead))
	defer r.close(rt)
	if r.RowIDs {
		r.hidden = append(r.hidden, rowIDField)
		metadata := program.output.Metadata()
		r.output = arrow.NewSchema(append(program.output.Fields(), rowIDField), &metadata)
	}
	if program.HasMap() || r.MixesFiles {
		r.hidden = append(r.hidden, positionField)
	}
	first, err := r.connect(rt, program)
	if err != nil {
		return Report{}, err
	}

	err = r.read(first, in, r.schemaOf(program.source))
	// After a failure, the steps beyond it still finish what they hold, which the steps before it were paid for.
	for i, m := range r.mappers {
		if r.ctx.Err() == nil && !slices.ContainsFunc(r.mappers[i:], func(m *mapper) bool { return m.err != nil }) {
			err = cmp.Or(err, m.finish())
		}
	}
	return r.report, cmp.Or(context.Cause(r.ctx), err)
}

func (r *run) read(first receiver, in array.RecordReader, schema *arrow.Schema) error {
	var position uint64
	for r.ctx.Err() == nil && in.Next() {
		r.noteFiles(position, int(in.RecordBatch().NumRows()))
		if err := r.feed(first, in.RecordBatch(), schema, position); err != nil {
			return err
		}
		position += uint64(in.RecordBatch().NumRows())
	}
	return in.Err()
}

// connect returns the receiver of the first step.
func (r *run) connect(rt *Runtime, program *Program) (receiver, error) {
	next := receiver(r.deliver)
	for _, o := range slices.Backward(program.ops) {
		if o.chunking != nil {
			next = r.splitter(o, next)
			continue
		} else if o.call == nil {
			if next = r.evaluator(o, next); o.readsBlobs {
				next = r.paceBlobs(next)
			}
			continue
		}
		model, err := rt.model(o)
		if err != nil {
			return nil, err
		}
		model.refresh(r.Plan)
		m := newMapper(r, model.tune(o), model, next)
		r.mappers = slices.Insert(r.mappers, 0, m)
		r.report.Maps = slices.Insert(r.report.Maps, 0, MapReport{Transform: o.call.Transform})
		next = m.receive
	}
	return next, nil
}

func (r *run) close(rt *Runtime) {
	r.cancel()
	r.callers.Wait()
	var models []*model
	for _, m := range r.mappers {
		m.release()
		models = append(models, m.model)
	}
	rt.release(models)
}

func (r *run) schemaOf(fields []arrow.Field) *arrow.Schema {
	return arrow.NewSchema(slices.Concat(fields, r.hidden), nil)
}

func (r *run) feed(first receiver, batch arrow.RecordBatch, schema *arrow.Schema, position uint64) error {
	if batch.NumRows() == 0 {
		return nil
	}
	rows, err := arrowx.BuildBatch(schema, batch.NumRows(), func(i int) (arrow.Array, error) {
		field := schema.Field(i)
		if field.Name == positionField.Name {
			return sequence(r.Allocator, int(batch.NumRows()), position, 1), nil
		}
		values := column(batch, field.Name)
		if values == nil {
			return nil, fmt.Errorf("the input of the steps lacks column %q", field.Name)
		}
		if arrow.TypeEqual(values.DataType(), field.Type) {
			return retained(values), nil
		}
		values, err := arrowx.Cast(r.Allocator, values, field.Type)
		if err != nil {
			return nil, failure.BadInput.Errorf("column %q: %w", field.Name, err)
		}
		return values, nil
	})
	if err != nil {
		return err
	}
	return pass(first, rows, position+uint64(batch.NumRows()))
}

// pass hands rows on, and releases them.
func pass(next receiver, rows arrow.RecordBatch, through uint64) error {
	defer rows.Release()
	if rows.NumRows() == 0 {
		return next(chunk{through: through})
	}
	return next(chunk{rows, through})
}

// deliver is the last receiver. A chunk may end with some of the repeats of a row, and progress is reported before those.
func (r *run) deliver(c chunk) error {
	var whole, total int64
	if c.rows != nil {
		whole, total = c.rows.NumRows(), c.rows.NumRows()
		if len(r.mappers) > 0 {
			found, _ := slices.BinarySearch(positions(c.rows), c.through)
			whole = int64(found)
		}
	}
	if err := r.emitRows(c.rows, 0, whole); err != nil {
		return err
	}
	if int64(c.through) > r.report.RowsIn {
		r.settle(c.through)
		if r.Progress != nil {
			if err := r.Progress(Report{}.Plus(r.report)); err != nil {
				return err
			}
		}
	}
	return r.emitRows(c.rows, whole, total)
}

func (r *run) emitRows(rows arrow.RecordBatch, start, end int64) error {
	if start == end {
		return nil
	}
	batch := project(rows, r.output)
	defer batch.Release()
	if end-start < rows.NumRows() {
		batch = batch.NewSlice(start, end)
		defer batch.Release()
	}
	r.report.RowsOut += end - start
	return r.emit(batch)
}

// settle brings the report up to the first through input rows.
func (r *run) settle(through uint64) {
	r.report.RowsIn, r.report.Tokens = int64(through), r.tokens.Load()
	var bad []verdict
	for i, m := range r.mappers {
		for ; len(m.verdicts) > 0 && m.verdicts[0].position < through; m.verdicts = m.verdicts[1:] {
			switch {
			case m.verdicts[0].problem == "":
				r.report.Maps[i].Accepted++
				continue
			case m.call.SkipErrors:
				r.report.Maps[i].Skipped++
				r.report.RowsSkipped++
			default:
				r.report.Maps[i].Failed++
				r.report.RowsFailed++
			}
			bad = append(bad, m.verdicts[0])
		}
	}
	slices.SortStableFunc(bad, func(a, b verdict) int { return cmp.Compare(a.position, b.position) })
	for _, v := range bad[:min(len(bad), maxFirstErrors-len(r.report.FirstErrors))] {
		r.report.FirstErrors = append(r.report.FirstErrors, v.problem)
	}
}
