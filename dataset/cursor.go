package dataset

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/lanceflow/lanceflow/dataset/internal/format"
	"github.com/lanceflow/lanceflow/dataset/internal/hive"
	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/foundation/literal"
)

const (
	rowAddressColumn = "__source_row_id"
	// Formats size batches by what they decode, which leaves out the columns that are added here.
	maxConstantBytes = 16 << 20
)

// cursor reads spans of one opened input, as batches of the output's schema.
type cursor struct {
	output    *arrow.Schema
	batches   format.Batches // nil if no row can pass
	pending   arrow.RecordBatch
	batchRows int64
	mem       memory.Allocator
	constants constants
	// rounds says whether the user or the table has asked for a column's type.
	rounds func(column string) bool

	scanned    atomic.Int64 // rows before the filter
	isFiltered bool
}

// cursorOptions is what varies between reads of one query.
type cursorOptions struct {
	ReadOptions
	spans    []format.Span
	limit    int64
	declared bool
	warn     func(topic, message string)
}

func (q *query) outputSchema(rowAddress bool) *arrow.Schema {
	if !rowAddress {
		return q.output
	}
	metadata := q.output.Metadata()
	return arrow.NewSchema(append(q.output.Fields(), arrow.Field{Name: rowAddressColumn, Type: arrow.PrimitiveTypes.Uint64}), &metadata)
}

func (q *query) newCursor(ctx context.Context, file *opened, options cursorOptions) (_ *cursor, err error) {
	c := &cursor{output: q.outputSchema(options.RowAddress), batchRows: int64(q.BatchSize), mem: arrowx.OrDefault(options.Allocator)}
	c.constants = constants{partition: q.constantsOf(file.input), mem: c.mem}
	request := format.Request{
		Fields: stored(q.output, c.constants.partition), Spans: options.spans,
		IsKnown: q.schema.HasField, Exhaustive: q.Columns == nil, Declared: options.declared, Bases: q.bases, Warn: options.warn,
		BatchRows: q.BatchSize, Limit: options.limit, BatchBytes: options.BatchBytes, ReadAheadBytes: options.ReadAheadBytes, Allocator: c.mem,
		OpenBytes: 3 * options.ReadAheadBytes,
	}
	c.rounds = func(column string) bool { return options.declared || q.bases[column].IsFixed() }
	if options.RowAddress {
		request.RowAddress = rowAddressColumn
	}
	mightPass := true
	if q.program != nil {
		request.Filter, mightPass = c.filter(ctx, q)
		c.isFiltered = request.Filter != nil || !mightPass
	}
	if mightPass {
		if c.batches, err = file.Read(ctx, request); err != nil {
			c.close()
			return nil, err
		}
		if options.limit == 0 {
			c.batches = newAhead(c.batches)
		}
	}
	return c, nil
}

// stored returns the columns that do not come from the path.
func stored(schema *arrow.Schema, partition hive.Values) []arrow.Field {
	return slices.DeleteFunc(schema.Fields(), func(f arrow.Field) bool {
		_, isInPath := partition[f.Name]
		return isInPath
	})
}

// filter binds the query's filter to this input's partition. One that the partition decides is not evaluated for each row.
func (c *cursor) filter(ctx context.Context, q *query) (_ *format.Filter, mightPass bool) {
	eval := func(batch arrow.RecordBatch) (*array.Boolean, error) {
		inputs, err := c.conform(batch, q.filtered)
		if err != nil {
			return nil, err
		}
		defer inputs.Release()
		mask, err := q.program.Eval(ctx, c.mem, inputs)
		if err != nil {
			return nil, err
		}
		return mask.(*array.Boolean), nil
	}
	fields := stored(q.filtered, c.constants.partition)
	if len(fields) == 0 {
		oneRow := array.NewRecordBatch(arrow.NewSchema(nil, nil), nil, 1)
		defer oneRow.Release()
		// If this fails, so will the first real row.
		if mask, err := eval(oneRow); err == nil {
			defer mask.Release()
			return nil, mask.IsValid(0) && mask.Value(0)
		}
	}
	return &format.Filter{Fields: fields, Eval: func(batch arrow.RecordBatch) (*array.Boolean, error) {
		c.scanned.Add(batch.NumRows())
		return eval(batch)
	}}, true
}

// next returns a batch with at least one row, or nil at the end.
func (c *cursor) next() (batch arrow.RecordBatch, err error) {
	for c.pending == nil {
		if c.batches == nil {
			return nil, nil
		}
		if batch, err = c.batches.Next(); batch == nil {
			return nil, err
		}
		if !c.isFiltered {
			c.scanned.Add(batch.NumRows())
		}
		if batch.NumRows() > 0 {
			c.pending = batch
		} else {
			batch.Release()
		}
	}
	batch, c.pending = c.pending, nil
	defer batch.Release()
	rows, err := c.constants.maxRows(c.output, batch.Schema())
	if err != nil {
		return nil, err
	} else if c.batchRows > 0 {
		rows = min(rows, c.batchRows)
	}
	if batch.NumRows() > rows {
		c.pending = batch.NewSlice(rows, batch.NumRows())
		batch = batch.NewSlice(0, rows)
		defer batch.Release()
	}
	return c.conform(batch, c.output)
}

// conform gives a batch of stored columns the dataset's types, and the columns that the file lacks.
func (c *cursor) conform(batch arrow.RecordBatch, schema *arrow.Schema) (arrow.RecordBatch, error) {
	return arrowx.BuildBatch(schema, batch.NumRows(), func(i int) (column arrow.Array, err error) {
		field := schema.Field(i)
		if at := batch.Schema().FieldIndices(field.Name); len(at) > 0 && c.rounds(field.Name) {
			column, err = arrowx.CastRounding(c.mem, batch.Column(at[0]), field.Type)
		} else if len(at) > 0 {
			column, err = arrowx.Cast(c.mem, batch.Column(at[0]), field.Type)
		} else {
			column, err = c.constants.column(field, int(batch.NumRows()))
		}
		if err != nil {
			return nil, failure.BadInput.Errorf("column %q: %w", field.Name, err)
		}
		if !field.Nullable && column.NullN() > 0 {
			column.Release()
			return nil, failure.BadInput.Errorf("column %q is missing or has nulls, but the schema says that it is not nullable", field.Name)
		}
		return column, nil
	})
}

func (c *cursor) close() {
	if c.batches != nil {
		c.batches.Close()
	}
	if c.pending != nil {
		c.pending.Release()
	}
	for _, values := range c.constants.built {
		values.Release()
	}
}

// constants makes the columns that have one value throughout a file: partition keys, and nulls for those it lacks.
// Each is built once and then sliced.
type constants struct {
	partition hive.Values
	mem       memory.Allocator
	rowLimit  int64

	mu    sync.Mutex // a format may evaluate the filter on a goroutine of its own
	built map[string]arrow.Array
}

func (c *constants) column(field arrow.Field, rows int) (arrow.Array, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	values := c.built[field.Name]
	if values == nil || values.Len() < rows {
		longer, err := c.build(field, rows)
		if err != nil {
			return nil, err
		}
		if values != nil {
			values.Release()
		} else if c.built == nil {
			c.built = map[string]arrow.Array{}
		}
		values, c.built[field.Name] = longer, longer
	}
	return array.NewSlice(values, 0, int64(rows)), nil
}

func (c *constants) build(field arrow.Field, rows int) (arrow.Array, error) {
	text := c.partition[field.Name]
	if text == nil {
		return arrowx.Nulls(c.mem, field.Type, rows), nil
	}
	value, err := literal.Array(field.Type, text)
	if err != nil {
		return nil, err
	}
	defer value.Release()
	return arrowx.Repeat(c.mem, value, rows)
}

// maxRows returns how many rows a batch may have, given the size of the columns that must be added to it.
func (c *constants) maxRows(output, present *arrow.Schema) (int64, error) {
	if c.rowLimit > 0 {
		return c.rowLimit, nil
	}
	rowBytes := int64(1)
	for _, field := range output.Fields() {
		if !present.HasField(field.Name) {
			value, err := c.build(field, 1)
			if err != nil {
				return 0, err
			}
			rowBytes += arrowx.ArrayBytes(value)
			value.Release()
		}
	}
	c.rowLimit = max(1, maxConstantBytes/rowBytes)
	return c.rowLimit, nil
}
