package transform

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/array/arreflect"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/job/steps/fatal"
	"github.com/lanceflow/lanceflow/internal/job/steps/memo"
)

// ErrDrop leaves a row out when a function given to [Rows] or [Expand] returns it. It is not a failure.
var ErrDrop = errors.New("drop this row")

// Rows makes a [Func] from a function of one row.
//
// In and Out are structs whose fields name columns with tags, as in `arrow:"caption"`, following [arreflect].
// Every field of In must be one of the step's inputs or a hidden column. A null arrives as the zero value,
// so use a pointer to tell the two apart, or to return a null. After an error, a worker's retry goes on from the row that failed.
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
	owner := new(memo.Owner)
	return func(ctx context.Context, batch arrow.RecordBatch) (arrow.RecordBatch, error) {
		rows, err := decodeRows[In](batch)
		if err != nil {
			return nil, err
		}
		earlier := memo.Open[Out](ctx, owner, batch)
		results, sources := make([]Out, 0, len(rows)), make([]int32, 0, len(rows))
		for i, row := range rows {
			extended := results
			if known, found := earlier.Results(i); found {
				extended, err = append(extended, known...), nil
			} else if err = context.Cause(ctx); err == nil {
				extended, err = appendResults(ctx, row, results)
			}
			if errors.Is(err, ErrDrop) {
				continue
			}
			if err != nil {
				earlier.Save(i, results, sources)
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
		return nil, fatal.Contractf("cannot read rows into %s: %w", reflect.TypeFor[In](), err)
	}
	if wanted.NumFields() == 0 {
		return make([]In, batch.NumRows()), nil
	}
	fields, columns := wanted.Fields(), make([]arrow.Array, wanted.NumFields())
	for i, field := range fields {
		found := batch.Schema().FieldIndices(field.Name)
		if len(found) == 0 {
			return nil, fatal.Contractf("%s wants the column %q, but the step's inputs are %s (a tag such as `arrow:\"name\"` names a field's column)",
				reflect.TypeFor[In](), field.Name, strings.Join(arrowx.FieldNames(batch.Schema()), ", "))
		}
		columns[i] = batch.Column(found[0])
		if path, found := missingField(field.Type, columns[i].DataType()); found {
			return nil, fatal.Contractf("%s wants the field %q, but the column is %s (nested fields need tags too)",
				reflect.TypeFor[In](), field.Name+path, arrowx.FormatType(columns[i].DataType()))
		}
		// A cast lets an int32 column fill a float64 field. Whatever cannot be cast is for arreflect to judge.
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
		return nil, fatal.Contractf("cannot read rows into %s: %w", reflect.TypeFor[In](), err)
	}
	return rows, nil
}

// missingField returns the path of a struct field that wanted has and actual lacks, which arreflect would leave zero.
func missingField(wanted, actual arrow.DataType) (path string, found bool) {
	switch wanted := wanted.(type) {
	case *arrow.MapType:
		if actual, ok := actual.(*arrow.MapType); ok {
			return missingField(wanted.ItemType(), actual.ItemType())
		}
	case arrow.ListLikeType:
		if actual, ok := actual.(arrow.ListLikeType); ok {
			return missingField(wanted.Elem(), actual.Elem())
		}
	case *arrow.StructType:
		actual, ok := actual.(*arrow.StructType)
		if !ok {
			break
		}
		for _, field := range wanted.Fields() {
			other, has := actual.FieldByName(field.Name)
			if !has {
				return "." + field.Name, true
			} else if path, found := missingField(field.Type, other.Type); found {
				return "." + field.Name + path, true
			}
		}
	}
	return "", false
}

// encodeRows returns the results, each with the ID of the input row at its place in sources.
func encodeRows[Out any](results []Out, input arrow.RecordBatch, sources []int32) (arrow.RecordBatch, error) {
	encoded, err := arreflect.RecordFromSlice(results, nil)
	if err != nil {
		return nil, fatal.Contractf("cannot make columns from %s: %w", reflect.TypeFor[Out](), err)
	}
	defer encoded.Release()
	fields, columns := encoded.Schema().Fields(), slices.Clone(encoded.Columns())
	for i, field := range fields {
		if index, found := timeField[Out](field); found {
			if columns[i], err = encodeTimes(results, index); err != nil {
				return nil, Permanent(fmt.Errorf("column %q: %w", field.Name, err))
			}
			defer columns[i].Release()
			fields[i].Type = columns[i].DataType()
		}
	}
	// A user's own test need not supply IDs.
	if found := input.Schema().FieldIndices(RowIDColumn); len(found) > 0 {
		ids, err := arrowx.Take(nil, input.Column(found[0]), sources)
		if err != nil {
			return nil, err
		}
		defer ids.Release()
		fields, columns = append(fields, input.Schema().Field(found[0])), append(columns, ids)
	}
	return array.NewRecordBatch(arrow.NewSchema(fields, nil), columns, int64(len(results))), nil
}
