package steps

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/job/steps/spec"
)

// maxLinger keeps a few rows behind a selective step from holding up progress, and so checkpoints.
const maxLinger = 10 * time.Second

// mapper runs one map step: it cuts its input into calls, keeps some in flight, and passes on their results in order.
type mapper struct {
	*op
	run     *run
	model   *model
	next    receiver
	schema  *arrow.Schema
	carried *arrow.Schema // the columns that pass by the transform

	// The rows of the next call.
	pending      []arrow.RecordBatch
	pendingRows  int64
	pendingBytes int64
	pendingSince time.Time

	through  uint64 // of the last chunk received
	sent     uint64
	window   []*task // oldest first
	queue    chan *task
	callers  int
	verdicts []verdict

	// isDoomed is set once a task has failed, and err once this step or a later one has returned an error.
	isDoomed atomic.Bool
	err      error

	// For a step that tolerates bad rows.
	failedAlone atomic.Int64
	succeeded   atomic.Bool
}

// task is one batch on its way through the transform.
type task struct {
	input, carried arrow.RecordBatch
	through        uint64

	done     chan struct{} // closed once the fields below are set
	answer   answer
	problems map[int32]error // why rows failed
	failure  blame
}

func (t *task) Release() {
	t.input.Release()
	t.carried.Release()
	t.answer.Release()
}

func newMapper(r *run, o *op, model *model, next receiver) *mapper {
	carried := slices.DeleteFunc(slices.Clone(o.fields), func(field arrow.Field) bool { return slices.Contains(o.creates, field.Name) })
	// With as many batches queued as are in flight, the transform stays busy while we read and write.
	queue := make(chan *task, 2*o.call.Concurrency)
	return &mapper{op: o, run: r, model: model, next: next, schema: r.schemaOf(o.fields), carried: r.schemaOf(carried), queue: queue}
}

func (m *mapper) receive(c chunk) (err error) {
	defer func() { m.err = err }()
	m.through = c.through
	for start := int64(0); c.rows != nil && start < c.rows.NumRows(); {
		end := min(c.rows.NumRows(), start+int64(m.call.BatchRows)-m.pendingRows)
		if m.pendingRows > 0 && m.pendingBytes+arrowx.RowBytes(c.rows, int(start), int(end-start)) > m.call.BatchBytes {
			end = start
		} else {
			m.hold(c.rows.NewSlice(start, end))
		}
		if start = end; start < c.rows.NumRows() {
			if err := m.send(positions(c.rows)[start]); err != nil {
				return err
			}
		}
	}
	switch {
	case m.pendingRows == 0 && len(m.window) == 0:
		return m.next(chunk{through: c.through})
	case m.pendingRows == 0:
		m.window[len(m.window)-1].through = c.through
	case m.pendingRows == int64(m.call.BatchRows) || time.Since(m.pendingSince) > maxLinger:
		if err := m.send(c.through); err != nil {
			return err
		}
	}
	return m.collect(cap(m.queue))
}

func (m *mapper) hold(rows arrow.RecordBatch) {
	if m.pendingRows == 0 {
		m.pendingSince = time.Now()
	}
	m.pending = append(m.pending, rows)
	m.pendingRows += rows.NumRows()
	m.pendingBytes += arrowx.Bytes(rows)
}

// send turns the pending rows into a call, once there is room for one.
func (m *mapper) send(through uint64) error {
	if err := m.collect(cap(m.queue) - 1); err != nil {
		return err
	}
	rows, err := arrowx.ConcatBatches(m.run.Allocator, m.pending)
	if err != nil {
		return fmt.Errorf("%s: %w", m.label, err)
	}
	defer rows.Release()
	releaseAll(m.pending)
	m.pending, m.pendingRows, m.pendingBytes = nil, 0, 0

	t := &task{input: m.inputFor(rows), carried: project(rows, m.carried), through: through, done: make(chan struct{})}
	m.sent += uint64(rows.NumRows())
	m.window = append(m.window, t)
	m.queue <- t
	if m.callers < m.call.Concurrency {
		m.callers++
		m.run.callers.Go(m.serve)
	}
	return nil
}

// inputFor returns what the transform sees of rows.
func (m *mapper) inputFor(rows arrow.RecordBatch) arrow.RecordBatch {
	mem, n := m.run.Allocator, int(rows.NumRows())
	ids, shards := sequence(mem, n, m.sent, 1), sequence(mem, n, uint64(m.run.ShardID), 0)
	defer ids.Release()
	defer shards.Release()
	own, first := positions(rows), uint64(m.run.FirstRow)
	if m.run.RowIDs {
		own, first = rowIDs(rows), 0
	}
	// Rows that an earlier step repeated share an ID, so their batch keeps the fresh numbers.
	if strictlyAscending(own) {
		for i, id := range own {
			ids.Values()[i] = first + id
		}
	}
	return assemble(m.inputs, rows.NumRows(), func(name string) arrow.Array {
		switch name {
		case rowIDField.Name:
			return ids
		case shardIDField.Name:
			return shards
		}
		return column(rows, name)
	})
}

func strictlyAscending(ids []uint64) bool {
	for i := 1; i < len(ids); i++ {
		if ids[i] <= ids[i-1] {
			return false
		}
	}
	return true
}

// serve makes calls until the run ends or a task fails. The tasks before that one still finish, so that their output is saved.
func (m *mapper) serve() {
	for m.run.ctx.Err() == nil && !m.isDoomed.Load() {
		select {
		case t := <-m.queue:
			if m.call.ToleratesBadRows() {
				t.answer, t.problems, t.failure.err = m.askSkipping(t.input)
			} else {
				t.answer, t.failure = m.askOrBlame(t.input)
			}
			if t.failure.err == nil && m.call.ErrorColumn != "" {
				t.answer, t.failure.err = m.withFailedRows(t.answer, t.problems)
			}
			if t.failure.err != nil {
				m.isDoomed.Store(true)
			}
			close(t.done)
		case <-m.run.ctx.Done():
		}
	}
}

// collect passes on the results that are ready, and waits for more until at most limit tasks remain.
func (m *mapper) collect(limit int) error {
	for len(m.window) > 0 {
		t := m.window[0]
		select {
		case <-t.done:
		default:
			if len(m.window) <= limit {
				return nil
			}
			select {
			case <-t.done:
			case <-m.run.ctx.Done():
				return context.Cause(m.run.ctx)
			}
		}
		m.window = slices.Delete(m.window, 0, 1)
		err := m.forward(t)
		if err == nil && t.failure.err != nil {
			err = m.explain(t)
		}
		if t.Release(); err != nil {
			return err
		}
	}
	return nil
}

// forward joins a task's outputs to the rows that they came from. A task that failed has those of the rows before the blamed ones.
func (m *mapper) forward(t *task) error {
	places, sources := positions(t.carried), t.answer.sources
	if first := t.failure.first; t.failure.err != nil && first < len(places) {
		places, t.through = places[:first], places[first]
	}
	for i, position := range places {
		if m.model.isBlank(t.input, i) {
			continue
		}
		v := verdict{position: position}
		if err := t.problems[int32(i)]; err != nil {
			v.problem = fmt.Sprintf("transform %q, shard %d, %s: %s", m.call.Transform, m.run.ShardID, m.nameRow(t, i), causeOf(err))
		}
		m.verdicts = append(m.verdicts, v)
	}
	if len(sources) == 0 {
		return m.next(chunk{through: t.through})
	}
	for start, end := 0, 0; start < len(sources); start = end {
		end = start + fitting(t.carried, sources[start:])
		through := t.through
		if end < len(sources) {
			through = places[sources[end]]
		}
		carried, err := arrowx.TakeBatch(m.run.Allocator, t.carried, sources[start:end])
		if err != nil {
			return fmt.Errorf("%s: %w", m.label, err)
		}
		joined, _ := arrowx.BuildBatch(m.schema, carried.NumRows(), func(i int) (arrow.Array, error) {
			name := m.schema.Field(i).Name
			if output := column(t.answer.outputs, name); output != nil {
				return array.NewSlice(output, int64(start), int64(end)), nil
			}
			return retained(column(carried, name)), nil
		})
		carried.Release()
		if err := pass(m.next, joined, through); err != nil {
			return err
		}
	}
	return nil
}

// fitting returns how many of these rows to copy at once, so that repeats add at most spec.ChunkBytes.
func fitting(carried arrow.RecordBatch, sources []int32) int {
	var added, size int64
	for i := 1; i < len(sources); i++ {
		if sources[i] != sources[i-1] {
			size = 0
			continue
		}
		if size == 0 {
			size = arrowx.RowBytes(carried, int(sources[i]), 1)
		}
		if added += size; added > spec.ChunkBytes {
			return i
		}
	}
	return len(sources)
}

// finish passes on everything that is left, after the last chunk.
func (m *mapper) finish() (err error) {
	defer func() { m.err = err }()
	if m.pendingRows > 0 {
		if err := m.send(m.through); err != nil {
			return err
		}
	}
	return m.collect(0)
}

// release frees what a failed run left behind, once no call is in flight.
func (m *mapper) release() {
	releaseAll(m.pending)
	releaseAll(m.window)
	// The user is about to repair the program, and warm processes would go on running the old one.
	_, permanent := failure.KindOf(m.err)
	if permanent || m.failedAlone.Load() > 0 && m.model.health.goodRow() == nil {
		m.model.retire()
	}
}
