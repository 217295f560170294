package parquet

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
)

const (
	defaultBatchRows  = 64 << 10
	defaultBatchBytes = 8 << 20
	// leastColumnBytes raises the default for wide tables, whose batches would have few rows.
	leastColumnBytes = 32 << 10
	// roomyBatchBytes is the default for a caller who asks for a number of rows.
	roomyBatchBytes = 128 << 20
	// maxBatchBytes keeps 32-bit offsets from overflowing.
	maxBatchBytes = 1 << 30
)

// Request says what to read.
type Request struct {
	Columns   []string // top-level names, in the order wanted; none gives only row counts
	RowGroups []int    // nil means all
	// A batch has at most BatchRows rows and, unless it is a single row, about BatchBytes bytes.
	// It never spans row groups and is never empty. Zero chooses.
	BatchRows  int
	BatchBytes int64
	Filter     *Filter
	// Local says that reads are cheap, so that pages are read one by one instead of in large ranges ahead.
	Local bool
	// ReadAheadBytes is about how much is fetched ahead of what is being decoded, unless Local. Zero chooses.
	ReadAheadBytes int64
	Allocator      memory.Allocator
}

// reader streams the batches of a request.
type reader struct {
	references atomic.Int64
	ctx        context.Context
	file       *File
	schema     *arrow.Schema
	batchRows  int

	main    *projection // the filter's columns, or all if there is none
	sieve   *sieve      // nil without a filter
	columns []*column   // of both
	fetcher *fetcher    // nil for a local file

	groups []plannedGroup // still to come
	group  int

	batch arrow.RecordBatch
	done  bool
	err   error
}

type plannedGroup struct {
	index   int
	sources []chunkSource // by column
}

// Read streams the requested rows. It reads nothing before the first call of Next.
// Release the result before closing the file's io.ReaderAt.
func (f *File) Read(ctx context.Context, req Request) (array.RecordReader, error) {
	r, err := f.newReader(ctx, req)
	if err != nil {
		return nil, f.blame(err)
	}
	return r, nil
}

func (f *File) newReader(ctx context.Context, req Request) (*reader, error) {
	if req.BatchRows < 0 || req.BatchBytes < 0 {
		return nil, failure.Invalid.Errorf("a batch size cannot be negative")
	}
	output, err := f.fieldsNamed(req.Columns)
	if err != nil {
		return nil, err
	}
	metadata := f.schema.Metadata()
	r := &reader{ctx: ctx, file: f, schema: arrow.NewSchema(fieldsOf(output), &metadata), batchRows: cmp.Or(req.BatchRows, defaultBatchRows)}
	r.references.Store(1)

	leaves := len(parentOf(output, place{}, nil).leaves)
	budget := min(max(defaultBatchBytes, leaves*leastColumnBytes), roomyBatchBytes)
	if req.BatchRows > 0 || req.BatchBytes > 0 {
		budget = int(min(cmp.Or(req.BatchBytes, roomyBatchBytes), maxBatchBytes))
	} else if req.Filter != nil {
		budget /= 2 // for each of two projections
	}
	mem := arrowx.OrDefault(req.Allocator)
	if req.Filter == nil {
		r.main = newProjection(output, budget, mem)
		r.main.schema, r.main.anyRows, r.columns = r.schema, req.BatchRows == 0, r.main.columns
	} else {
		early, err := f.fieldsNamed(req.Filter.Columns)
		if err != nil {
			return nil, err
		}
		late := slices.DeleteFunc(slices.Clone(output), func(n *node) bool { return slices.Contains(early, n) })
		r.main = newProjection(early, budget, mem)
		r.sieve = newSieve(req.Filter, early, newProjection(late, budget, mem), output, mem)
		r.columns = slices.Concat(r.main.columns, r.sieve.late.columns)
	}

	groups := req.RowGroups
	if groups == nil {
		for i := range f.footer.RowGroups {
			groups = append(groups, i)
		}
	}
	if !req.Local {
		r.fetcher = newFetcher(ctx, f.source, cmp.Or(req.ReadAheadBytes, defaultReadAheadBytes), mem)
	}
	if err := r.plan(groups); err != nil {
		r.finish()
		return nil, err
	}
	return r, nil
}

func (f *File) fieldsNamed(names []string) ([]*node, error) {
	fields := make([]*node, len(names))
	for i, name := range names {
		switch found := f.schema.FieldIndices(name); len(found) {
		case 0:
			return nil, failure.Invalid.Errorf("there is no column %q", name)
		case 1:
			fields[i] = f.columns[found[0]]
		default:
			return nil, fmt.Errorf("%d columns are named %q", len(found), name)
		}
	}
	return fields, nil
}

// plan locates the chunks to read.
func (r *reader) plan(groups []int) error {
	all := r.file.footer.RowGroups
	for _, index := range groups {
		if index < 0 || index >= len(all) {
			return failure.Invalid.Errorf("there is no row group %d among %d", index, len(all))
		}
		if all[index].Rows == 0 {
			continue
		}
		ranges := make([]byteRange, len(r.columns))
		for i, c := range r.columns {
			start, end, err := r.file.chunkRange(&all[index].Chunks[c.index])
			if err != nil {
				return fmt.Errorf("row group %d: %w", index, c.blame(err))
			}
			ranges[i] = byteRange{start, end}
		}
		group := plannedGroup{index: index}
		if r.fetcher != nil {
			group.sources = r.fetcher.plan(ranges)
		} else {
			for _, chunk := range ranges {
				group.sources = append(group.sources, &directSource{chunk, r.file.source})
			}
		}
		r.groups = append(r.groups, group)
	}
	return nil
}

func (r *reader) openGroup() {
	planned := r.groups[0]
	group := &r.file.footer.RowGroups[planned.index]
	r.groups, r.group = r.groups[1:], planned.index
	for i, c := range r.columns {
		c.close()
		c.open(&group.Chunks[c.index], planned.sources[i], r.file.writer)
	}
	for _, source := range planned.sources[:len(r.main.columns)] {
		source.prefetch()
	}
	r.main.open(group.Rows)
	if r.sieve != nil {
		r.sieve.openGroup(group.Rows)
	}
}

// advance returns the next batch, or nil at the end.
func (r *reader) advance() (arrow.RecordBatch, error) {
	for {
		if err := r.ctx.Err(); err != nil {
			return nil, outsideError{err}
		}
		if r.sieve != nil && r.sieve.pending() {
			return r.sieve.next(r.schema)
		}
		if r.main.rowsLeft == 0 {
			if len(r.groups) == 0 {
				return nil, nil
			}
			r.openGroup()
		}
		rows, err := r.main.stage(int(min(r.main.rowsLeft, int64(r.batchRows))))
		if err != nil {
			return nil, err
		}
		batch, err := r.main.take(rows, nil)
		if err != nil {
			return nil, err
		}
		if r.sieve == nil {
			return batch, nil
		}
		if err := r.sieve.judge(batch); err != nil {
			return nil, err
		}
	}
}

func (r *reader) Next() (more bool) {
	r.dropBatch()
	if r.done {
		return false
	}
	defer func() {
		// The decoders check their input. Should damage get past them, it must not end the worker.
		if problem := recover(); problem != nil {
			r.err = fmt.Errorf("cannot be decoded: %v", problem)
		}
		if r.err != nil {
			r.err = r.file.blame(fmt.Errorf("row group %d: %w", r.group, r.err))
		}
		if !more {
			r.finish()
		}
	}()
	r.batch, r.err = r.advance()
	return r.batch != nil
}

func (r *reader) dropBatch() {
	if r.batch != nil {
		r.batch.Release()
		r.batch = nil
	}
}

func (r *reader) finish() {
	if r.done {
		return
	}
	r.done = true
	if r.fetcher != nil {
		r.fetcher.close()
	}
	for _, c := range r.columns {
		c.close()
	}
	if r.sieve != nil {
		r.sieve.drop()
	}
}

func (r *reader) Schema() *arrow.Schema          { return r.schema }
func (r *reader) RecordBatch() arrow.RecordBatch { return r.batch }
func (r *reader) Record() arrow.RecordBatch      { return r.batch }
func (r *reader) Err() error                     { return r.err }
func (r *reader) Retain()                        { r.references.Add(1) }

func (r *reader) Release() {
	if r.references.Add(-1) == 0 {
		r.dropBatch()
		r.finish()
	}
}
