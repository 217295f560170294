package steps

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
)

// evaluator returns the receiver for any step but a map or a chunk.
func (r *run) evaluator(o *op, next receiver) receiver {
	schema, apply := r.schemaOf(o.fields), r.compute
	if o.filter != nil {
		apply = r.filter
	}
	return func(c chunk) error {
		if c.rows == nil {
			return next(c)
		}
		rows, err := apply(o, c.rows, schema)
		if err != nil {
			err = r.blameFile(err, c.rows, func(start, end int64) error {
				part := c.rows.NewSlice(start, end)
				defer part.Release()
				rows, err := apply(o, part, schema)
				if err == nil {
					rows.Release()
				}
				return err
			})
			return cmp.Or(context.Cause(r.ctx), fmt.Errorf("%s: %w", o.label, err))
		}
		return pass(next, rows, c.through)
	}
}

func (r *run) filter(o *op, in arrow.RecordBatch, schema *arrow.Schema) (arrow.RecordBatch, error) {
	mask, err := o.filter.Eval(r.ctx, r.Allocator, in)
	if err != nil {
		return nil, err
	}
	defer mask.Release()
	needed := project(in, schema)
	defer needed.Release()
	return arrowx.FilterBatch(r.Allocator, needed, mask.(*array.Boolean))
}

// compute serves with_columns, and select, drop and rename, which compute nothing.
func (r *run) compute(o *op, in arrow.RecordBatch, schema *arrow.Schema) (arrow.RecordBatch, error) {
	computed, scope := map[string]arrow.Array{}, in
	for i, c := range o.computed {
		values, err := c.value.Eval(r.ctx, r.Allocator, scope)
		if err != nil {
			return nil, fmt.Errorf("column %q: %w", c.field.Name, err)
		}
		defer values.Release()
		computed[c.field.Name] = values
		if i+1 < len(o.computed) && !scope.Schema().HasField(c.field.Name) {
			wider := arrow.NewSchema(append(scope.Schema().Fields(), c.field), nil)
			scope = array.NewRecordBatch(wider, append(slices.Clone(scope.Columns()), values), in.NumRows())
			defer scope.Release()
		}
	}
	return assemble(schema, in.NumRows(), func(name string) arrow.Array {
		if values, ok := computed[name]; ok {
			return values
		}
		return column(in, o.oldName(name))
	}), nil
}
