package transform

import (
	"context"
	"errors"
	"reflect"
	"slices"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/array/arreflect"

	"github.com/lanceflow/lanceflow/internal/arrowx"
	"github.com/lanceflow/lanceflow/internal/steps/fault"
)

// ErrDrop leaves a row out when a function given to [Rows] or [Expand] returns it. It is not a failure.
var ErrDrop = errors.New("drop this row")

// Rows makes a [Func] from a function of one row.
//
// In and Out are structs whose fields name columns with tags, as in `arrow:"caption"`, following [arreflect].
// Every field of In must be one of the step's inputs or a hidden column. A null arrives as the zero value,
// so use a pointer to tell the two apart, or to return a null.
func Rows[In, Out any](fn func(ctx context.Context, row In) (Out, error)) Func {
	return overRows(func(ctx context.Context, row In, results []Out) ([]Out, error) {
		result, err := fn(ctx, row)
		return append(results, result), err
	})
}

// Expand is like [Rows], for a function that turns one row into any number, such as a text into its chunks.
func Expand[In, Out any](fn func(ctx context.Context, row In) ([]Out, error)) Func {
	return overRows(func(ctx context.Context, row In, results []Out) ([]Out, error) {
		more, err := fn(ctx, row)
		return append(results, more...), err
	})
}

func overRows[In, Out any](appendResults func(context.Context, In, []Out) ([]Out, error)) Func {
	return func(ctx context.Context, batch arrow.RecordBatch) (arrow.RecordBatch, error) {
		rows, err := decodeRows[In](batch)
		if err != nil {
			return nil, err
		}
		results, sources := make([]Out, 0, len(rows)), make([]int32, 0, len(rows))
		for i, row := range rows {
			if ctx.Err() != nil {
				return nil, context.Cause(ctx)
			}
			extended, err := appendResults(ctx, row, results)
			if errors.Is(err, ErrDrop) {
				continue
			}
			if err != nil {
				return nil, err
			}
			for results = extended; len(sources) < len(results); {
				sources = append(sources, int32(i))
			}
		}
		return encodeRows(results, batch, sources)
	}
}

func decodeRows[In any](batch arrow.RecordBatch) ([]In, error) {
	wanted, err := arreflect.InferSchema[In]()
	if err != nil {
		return nil, fault.Contractf("cannot read rows into %s: %w", reflect.TypeFor[In](), err)
	}
	if wanted.NumFields() == 0 {
		return make([]In, batch.NumRows()), nil
	}
	fields, columns := wanted.Fields(), make([]arrow.Array, wanted.NumFields())
	for i, field := range fields {
		found := batch.Schema().FieldIndices(field.Name)
		if len(found) == 0 {
			return nil, fault.Contractf("%s wants the column %q, but the step's inputs are %s (a tag such as `arrow:\"name\"` names a field's column)",
				reflect.TypeFor[In](), field.Name, strings.Join(arrowx.FieldNames(batch.Schema()), ", "))
		}
		// A cast lets an int32 column fill a float64 field. Whatever cannot be cast is for arreflect to judge.
		columns[i] = batch.Column(found[0])
		if converted, err := arrowx.Cast(nil, columns[i], field.Type); err == nil {
			defer converted.Release()
			columns[i] = converted
		}
		fields[i].Type, fields[i].Nullable = columns[i].DataType(), true
	}
	selected := array.NewRecordBatch(arrow.NewSchema(fields, nil), columns, batch.NumRows())
	defer selected.Release()
	rows, err := arreflect.RecordToSlice[In](selected)
	if err != nil {
		return nil, fault.Contractf("cannot read rows into %s: %w", reflect.TypeFor[In](), err)
	}
	return rows, nil
}

// encodeRows returns the results, each with the ID of the input row at its place in sources.
func encodeRows[Out any](results []Out, input arrow.RecordBatch, sources []int32) (arrow.RecordBatch, error) {
	encoded, err := arreflect.RecordFromSlice(results, nil)
	if err != nil {
		return nil, fault.Contractf("cannot make columns from %s: %w", reflect.TypeFor[Out](), err)
	}
	found := input.Schema().FieldIndices(RowIDColumn)
	if len(found) == 0 {
		return encoded, nil // A user's own test need not supply IDs.
	}
	defer encoded.Release()
	ids, err := arrowx.Take(nil, input.Column(found[0]), sources)
	if err != nil {
		return nil, err
	}
	defer ids.Release()
	schema := arrow.NewSchema(append(encoded.Schema().Fields(), input.Schema().Field(found[0])), nil)
	return array.NewRecordBatch(schema, append(slices.Clone(encoded.Columns()), ids), int64(len(results))), nil
}
