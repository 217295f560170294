package dataset

import (
	"fmt"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/lanceflow/lanceflow/dataset/internal/format"
	"github.com/lanceflow/lanceflow/expr"
	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
)

// selection is what a scan takes from each input.
type selection struct {
	Columns   []string  `json:"columns"` // nil for all
	Filter    expr.Expr `json:"filter"`
	BatchSize int       `json:"batch_size,omitempty"`
	// NamesFile makes [SourceFileColumn] a constant of each file, which HidesFile leaves to the filter alone.
	NamesFile bool `json:"names_file,omitempty"`
	HidesFile bool `json:"hides_file,omitempty"`
}

// needs returns whether a column is selected or filtered on.
func (s selection) needs() func(column string) bool {
	if s.Columns == nil {
		return func(string) bool { return true }
	}
	isNeeded := map[string]bool{}
	for _, name := range append(s.filterColumns(), s.Columns...) {
		isNeeded[name] = true
	}
	return func(column string) bool { return isNeeded[column] }
}

func (s selection) filterColumns() []string {
	if s.Filter.IsZero() {
		return nil
	}
	return expr.Columns(s.Filter)
}

// query is a selection that has been checked against the dataset's schema.
type query struct {
	selection
	schema   *arrow.Schema // every column
	output   *arrow.Schema
	filtered *arrow.Schema // the filter's columns
	program  *expr.Program // nil without a filter
	// bases has the columns whose types were not simply found in the files.
	bases    map[string]format.Basis
	warnings []string
}

func newQuery(s selection, schema *arrow.Schema) (*query, error) {
	q := &query{selection: s, schema: schema, output: schema}
	var err error
	if s.HidesFile {
		q.output = withoutSourceFile(schema)
	}
	if s.Columns != nil {
		if q.output, err = pick(schema, s.Columns); err != nil {
			return nil, err
		}
	}
	if !s.Filter.IsZero() {
		if q.program, err = expr.BindFilter(s.Filter, schema); err != nil {
			return nil, fmt.Errorf("filter: %w", err)
		}
	}
	q.filtered, err = pick(schema, s.filterColumns())
	return q, err
}

func pick(schema *arrow.Schema, names []string) (*arrow.Schema, error) {
	fields := make([]arrow.Field, len(names))
	for i, name := range names {
		if !schema.HasField(name) {
			const shown = 30
			known := arrowx.FieldNames(schema)
			hint := arrowx.Suggest(name, known)
			if len(known) > shown {
				known = append(known[:shown], "...")
			}
			return nil, failure.Invalid.Errorf("there is no column %q%s; the source has: %s", name, hint, strings.Join(known, ", "))
		}
		fields[i] = schema.Field(schema.FieldIndices(name)[0])
	}
	metadata := schema.Metadata()
	return arrow.NewSchema(fields, &metadata), nil
}

// neededColumns lists the selected columns, then the filter's other ones.
func (q *query) neededColumns() []string {
	names := arrowx.FieldNames(q.output)
	for _, name := range arrowx.FieldNames(q.filtered) {
		if !q.output.HasField(name) {
			names = append(names, name)
		}
	}
	return names
}

// checkFile refuses a file whose stored columns the query would drop or cannot convert.
func (q *query) checkFile(in input, stored *arrow.Schema, declared bool) error {
	constants := q.constantsOf(in)
	for _, field := range stored.Fields() {
		var err error
		switch _, isInPath := constants[field.Name]; {
		case !q.schema.HasField(field.Name) && q.Columns == nil:
			err = format.Extra("column", field.Name, declared)
		case isInPath || !q.output.HasField(field.Name) && !q.filtered.HasField(field.Name):
		case len(stored.FieldIndices(field.Name)) > 1:
			err = format.Duplicate(field.Name)
		default:
			want := q.schema.Field(q.schema.FieldIndices(field.Name)[0])
			if !arrowx.Castable(field.Type, want.Type) {
				err = fmt.Errorf("column %q is %s, which does not convert to the schema's %s", field.Name, arrowx.FormatType(field.Type), arrowx.FormatType(want.Type))
			} else if found, wanted, clash := arrowx.TensorClash(field, want); clash {
				err = fmt.Errorf("column %q has %s, but the schema's has %s", field.Name, found, wanted)
			}
		}
		if err != nil {
			return failure.BadInput.Errorf("%s: %w", in.URI, err)
		}
	}
	return nil
}
