package format

import (
	"fmt"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
)

// Needed returns the requested fields, then the filter's other ones.
func (r Request) Needed() []arrow.Field {
	fields := slices.Clone(r.Fields)
	if r.Filter != nil {
		for _, field := range r.Filter.Fields {
			if !slices.ContainsFunc(r.Fields, func(f arrow.Field) bool { return f.Name == field.Name }) {
				fields = append(fields, field)
			}
		}
	}
	return fields
}

// RowsPerBatch returns how many rows to decode at a time, for a format that has no better idea than fallback.
func (r Request) RowsPerBatch(fallback int) int {
	rows := fallback
	if r.BatchRows > 0 {
		rows = r.BatchRows
	}
	const fewRows = 8192
	if r.Filter == nil && r.Limit > 0 && (r.Limit < int64(rows) || rows == 0 && r.Limit < fewRows) {
		return int(r.Limit)
	}
	return rows
}

// Lower applies one of a request's ceilings to a format's own choice.
func Lower(own, ceiling int64) int64 {
	if ceiling > 0 {
		return min(own, ceiling)
	}
	return own
}

// CheckExtra refuses a column or key of the file that reading would drop unasked.
func (r Request) CheckExtra(what, name string) error {
	if !r.Exhaustive || r.IsKnown(name) {
		return nil
	}
	return Extra(what, name, r.Declared)
}

// Extra reports a column or key that the schema lacks.
func Extra(what, name string, declared bool) error {
	if declared {
		return fmt.Errorf("%s %q is not in the declared schema: add it there, or list the columns to read", what, name)
	}
	return &WrongGuess{Err: fmt.Errorf("%s %q is not in the schema that was taken from the start of the data: name it in types, declare a schema with it, or list the columns to read", what, name)}
}

// BasisOf says where a column's type comes from.
func (r Request) BasisOf(column string) Basis {
	if r.Declared {
		return Declared
	}
	return r.Bases[column]
}

// check refuses a file's schema from which the request would lose a column, or not know which to take.
func (r Request) check(schema *arrow.Schema) error {
	for i := range schema.NumFields() {
		if err := r.CheckExtra("column", schema.Field(i).Name); err != nil {
			return err
		}
	}
	for _, field := range r.Needed() {
		if len(schema.FieldIndices(field.Name)) > 1 {
			return Duplicate(field.Name)
		}
	}
	return nil
}

// Duplicate reports a name that two columns of one file share.
func Duplicate(name string) error {
	return fmt.Errorf("more than one column is named %q: rename one, or list the other columns to read", name)
}

// present returns the names of those fields that schema has. It is never nil.
func present(schema *arrow.Schema, fields []arrow.Field) []string {
	names := make([]string, 0, len(fields))
	for _, field := range fields {
		if schema.HasField(field.Name) {
			names = append(names, field.Name)
		}
	}
	return names
}

// project returns a new batch of the named columns.
func project(batch arrow.RecordBatch, names []string) arrow.RecordBatch {
	fields, columns := make([]arrow.Field, len(names)), make([]arrow.Array, len(names))
	for i, name := range names {
		index := batch.Schema().FieldIndices(name)[0]
		fields[i], columns[i] = batch.Schema().Field(index), batch.Column(index)
	}
	return array.NewRecordBatch(arrow.NewSchema(fields, nil), columns, batch.NumRows())
}

// Filtered applies the request's filter to batches of its needed fields, copying only the requested ones.
func Filtered(batches Batches, request Request) Batches {
	if request.Filter == nil {
		return batches
	}
	return &filtered{batches, request}
}

type filtered struct {
	Batches
	request Request
}

func (f *filtered) Next() (arrow.RecordBatch, error) {
	batch, err := f.Batches.Next()
	if batch == nil {
		return nil, err
	}
	defer batch.Release()
	mask, err := f.request.Filter.Eval(batch)
	if err != nil {
		return nil, err
	}
	defer mask.Release()
	names := present(batch.Schema(), f.request.Fields)
	if f.request.RowAddress != "" {
		names = append(names, f.request.RowAddress)
	}
	selected := project(batch, names)
	defer selected.Release()
	return arrowx.FilterBatch(f.request.Allocator, selected, mask)
}

type recordReader struct{ array.RecordReader }

func (r recordReader) Next() (arrow.RecordBatch, error) {
	if !r.RecordReader.Next() {
		return nil, r.Err()
	}
	batch := r.RecordBatch()
	batch.Retain()
	return batch, nil
}

func (r recordReader) Close() { r.Release() }
