package fileread

import (
	"cmp"
	"context"
	"fmt"
	"sort"
	"sync/atomic"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/lanceio/internal/fileread/builder"
	"github.com/lanceflow/lanceflow/lanceio/internal/fileread/fault"
	"github.com/lanceflow/lanceflow/lanceio/internal/fileread/fetch"
	"github.com/lanceflow/lanceflow/lanceio/internal/schema"
)

// The limits of a [Request] that sets none.
const (
	DefaultBatchRows      = 8192
	DefaultBatchBytes     = 16 << 20
	DefaultReadAheadBytes = 32 << 20
)

// Range is the rows from Start up to, but not including, End.
type Range = fetch.Range

// Request says what to read.
type Request struct {
	// Fields are top-level fields, whose children may be pruned or renamed. Without any, batches only count rows.
	// A classic blob is read as a reference, and Blob V2 as its descriptor.
	Fields []*schema.Field
	// Columns maps field ids to columns. A field or struct child without one, or with -1, reads as null.
	Columns map[int32]int32
	// Ranges must ascend and not overlap. Nil means all rows.
	Ranges []Range
	// BatchRows and BatchBytes bound each batch, which has at least one row however large that is.
	// A dictionary's entries are shared between batches, and are not counted.
	BatchRows  int
	BatchBytes int64
	// ReadAheadBytes bounds the stored bytes that wait to be decoded, though each column gets at least 16 KiB.
	ReadAheadBytes int64
	Allocator      memory.Allocator
}

// Read streams rows. Releasing the reader stops its requests and waits for those under way.
func (f *File) Read(ctx context.Context, request Request) (array.RecordReader, error) {
	r := &reader{file: f, ctx: ctx, source: f.source(ctx)}
	r.references.Store(1)
	if err := fault.Guard(func() error { return r.start(request) }); err != nil {
		r.Release()
		return nil, fmt.Errorf("%s: %w", f.name, err)
	}
	return r, nil
}

// reader lets each field decode up to a number of rows that should fill a batch, and then cuts the batch
// from the rows that all of them have. A field that meets larger rows than expected stops early.
type reader struct {
	references atomic.Int64
	file       *File
	ctx        context.Context
	source     *fetch.Source
	schema     *arrow.Schema
	vectors    []*builder.Vector
	streams    []fetch.Stream

	batchRows, batchBytes int64
	// rowBytes estimates the size of the next rows.
	rowBytes    float64
	done, total int64
	batch       arrow.RecordBatch
	err         error
}

func (r *reader) start(request Request) error {
	if request.BatchRows < 0 || request.BatchBytes < 0 || request.ReadAheadBytes < 0 {
		return failure.Invalid.Errorf("the limits on batches and read-ahead must not be negative")
	}
	r.batchRows = int64(cmp.Or(request.BatchRows, DefaultBatchRows))
	r.batchBytes = min(cmp.Or(request.BatchBytes, DefaultBatchBytes), 1<<40)
	readAhead := min(cmp.Or(request.ReadAheadBytes, DefaultReadAheadBytes), 1<<40)
	ranges, err := r.checkRanges(request.Ranges)
	if err != nil {
		return err
	}
	p := &planner{
		file: r.file, source: r.source, mem: arrowx.OrDefault(request.Allocator), columnOf: request.Columns,
		mostNulls: max(r.source.Ceiling, r.batchBytes),
		witnesses: map[*schema.Field]*schema.Field{}, columns: map[int32]*fetch.Column{},
	}
	request.Fields = (&schema.Schema{Fields: request.Fields}).Described().Fields
	for _, field := range request.Fields {
		if err := field.Check(); err != nil {
			return err
		}
	}
	r.schema = (&schema.Schema{Fields: request.Fields, Metadata: r.file.schema.Metadata}).Scanned()
	if r.total == 0 {
		return nil
	}
	for _, field := range request.Fields {
		if _, err := p.survey(field); err != nil {
			return inColumn(field.Name, err)
		}
	}
	if err := p.loadColumns(); err != nil {
		return err
	}
	starters := make([]starter, len(request.Fields))
	for i, field := range request.Fields {
		r.vectors = append(r.vectors, builder.New(p.mem, r.schema.Field(i).Type))
		if starters[i], err = p.plan(field, r.vectors[i]); err != nil {
			return inColumn(field.Name, err)
		}
	}
	r.rowBytes = p.divideBudget(readAhead) / float64(r.file.rows)
	if r.total == r.file.rows {
		p.shareSmallPages(readAhead / 4)
	}
	r.streams = startAll(starters, ranges)
	return nil
}

// checkRanges counts the rows, and returns ranges that are neither empty nor adjacent.
func (r *reader) checkRanges(ranges []Range) ([]Range, error) {
	if ranges == nil {
		ranges = []Range{{End: r.file.rows}}
	}
	var joined []Range
	end := int64(0)
	for _, rows := range ranges {
		switch {
		case rows.Start < end || rows.End < rows.Start || rows.End > r.file.rows:
			return nil, failure.Invalid.Errorf("rows %d to %d are out of order or outside its %d rows", rows.Start, rows.End, r.file.rows)
		case len(joined) > 0 && joined[len(joined)-1].End == rows.Start:
			joined[len(joined)-1].End = rows.End
		case rows.End > rows.Start:
			joined = append(joined, rows)
		}
		end, r.total = rows.End, r.total+rows.End-rows.Start
	}
	return joined, nil
}

func inColumn(name string, err error) error { return fmt.Errorf("column %q: %w", name, err) }

func (r *reader) Next() bool {
	if r.batch != nil {
		r.batch.Release()
		r.batch = nil
	}
	if r.err != nil || r.done == r.total {
		return false
	}
	if err := fault.Guard(r.readBatch); err != nil {
		r.err = fmt.Errorf("%s: %w", r.file.name, err)
	}
	return r.err == nil
}

func (r *reader) readBatch() error {
	if err := r.ctx.Err(); err != nil {
		return err
	}
	want := min(r.batchRows, r.total-r.done)
	if fit := float64(r.batchBytes) / r.rowBytes; fit < float64(want) {
		// Aiming a little low spares the copying of rows that do not fit.
		want = max(int64(0.95*fit), 1)
	}
	rows, err := r.fill(want, r.batchBytes)
	if err == nil && rows == 0 {
		if rows, err = r.fill(1, max(r.source.RowCeiling, r.batchBytes)*int64(len(r.streams))); err == nil && rows == 0 {
			err = fault.RowTooLarge(r.source.RowCeiling)
		}
	}
	if err != nil {
		return err
	}
	if r.bytes(rows) > r.batchBytes {
		rows = max(sort.Search(rows, func(n int) bool { return r.bytes(n+1) > r.batchBytes }), 1)
	}

	r.rowBytes = float64(r.bytes(rows)) / float64(rows)
	return r.cut(rows)
}

// fill decodes up to want rows past the last batch within about limit bytes, and counts those that all fields have.
func (r *reader) fill(want, limit int64) (int, error) {
	left := limit
	for i, stream := range r.streams {
		decoded, err := stream.Fill(r.done+want, max(left, limit/int64(len(r.streams)), 1))
		if err != nil {
			return 0, inColumn(r.schema.Field(i).Name, err)
		}
		if want = min(want, decoded-r.done); !r.vectors[i].Holds(int(want)) {
			return 0, inColumn(r.schema.Field(i).Name, errUneven)
		}
		left -= r.vectors[i].Bytes(int(want))
	}
	return int(want), nil
}

func (r *reader) bytes(rows int) (size int64) {
	for _, v := range r.vectors {
		size += v.Bytes(rows)
	}
	return size
}

var errUneven = fault.Damaged("the parts of a column disagree on the lengths of its lists")

func (r *reader) cut(rows int) error {
	batch, err := arrowx.BuildBatch(r.schema, int64(rows), func(i int) (arrow.Array, error) {
		data, err := r.vectors[i].Cut(rows)
		if err != nil {
			return nil, inColumn(r.schema.Field(i).Name, err)
		}
		defer data.Release()
		return array.MakeFromData(data), nil
	})
	if err != nil {
		return err
	}
	r.done += int64(rows)
	for i, v := range r.vectors {
		if r.done == r.total && !v.Empty() {
			batch.Release()
			return inColumn(r.schema.Field(i).Name, errUneven)
		}
	}
	r.batch = batch
	return nil
}

func (r *reader) Schema() *arrow.Schema          { return r.schema }
func (r *reader) RecordBatch() arrow.RecordBatch { return r.batch }
func (r *reader) Record() arrow.RecordBatch      { return r.batch }
func (r *reader) Err() error                     { return r.err }
func (r *reader) Retain()                        { r.references.Add(1) }

func (r *reader) Release() {
	if r.references.Add(-1) != 0 {
		return
	}
	r.source.Close()
	if r.batch != nil {
		r.batch.Release()
		r.batch = nil
	}
	for _, v := range r.vectors {
		v.Release()
	}
}
