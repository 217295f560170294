package engine

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/lanceflow/lanceflow/dataset"
	"github.com/lanceflow/lanceflow/expr"
	"github.com/lanceflow/lanceflow/internal/arrowx"
	"github.com/lanceflow/lanceflow/internal/failure"
	"github.com/lanceflow/lanceflow/internal/protocol"
	"github.com/lanceflow/lanceflow/internal/steps"
	"github.com/lanceflow/lanceflow/internal/text"
	"github.com/lanceflow/lanceflow/lanceio"
	"github.com/lanceflow/lanceflow/pipeline"
)

// openSource opens a stage's source at the version that it is pinned to.
func openSource(ctx context.Context, request protocol.PlanRequest, previous *header) (*dataset.Dataset, error) {
	read := request.Stage.Read
	options, err := sourceOptions(read)
	if err != nil {
		return nil, err
	}
	next := header{Stage: request.Stage, Pin: request.Pin}
	number, numeric := read.Version.Number()
	switch {
	case request.Follow && next.addsColumns():
	case previous != nil && previous.Pin == request.Pin && previous.Stage.Read.Version == read.Version &&
		slices.Equal(previous.Stage.Read.URI, read.URI) && previous.Source.Version() != 0:
		options.Version = previous.Source.Version()
	case numeric:
		options.Version = number
	case read.Version != "":
		options.Tag = string(read.Version)
	default:
		options.Version = request.Pin
	}
	source, err := dataset.Open(ctx, read.URI, options)
	if errors.Is(err, lanceio.ErrNotFound) && options.Version != 0 && next.pinMayMove() {
		options.Version = 0
		return dataset.Open(ctx, read.URI, options)
	}
	return source, err
}

func sourceOptions(read pipeline.Read) (dataset.Options, error) {
	options := dataset.Options{
		Format:        dataset.Format(read.Format),
		Partitioning:  dataset.Partitioning{None: read.Partitioning.None},
		IncludeHidden: read.IgnoreHidden != nil && !*read.IgnoreHidden,
	}
	declared, err := arrowFields(read.Schema)
	if err != nil {
		return options, err
	}
	if len(declared) > 0 {
		options.Schema = arrow.NewSchema(declared, nil)
	}
	options.Partitioning.Fields, err = arrowFields(read.Partitioning.Hive)
	return options, err
}

func arrowFields(fields []pipeline.Field) ([]arrow.Field, error) {
	var parsed []arrow.Field
	for _, field := range fields {
		t, err := arrowx.ParseType(field.Type)
		if err != nil {
			return nil, failure.Invalid.Errorf("column %q: %w", field.Name, err)
		}
		parsed = append(parsed, arrow.Field{Name: field.Name, Type: t, Nullable: true})
	}
	return parsed, nil
}

// scanOptions turns a read block into a scan. The schema is only needed for only_missing.
func scanOptions(stage pipeline.Stage, schema *arrow.Schema) (dataset.ScanOptions, error) {
	read := stage.Read
	options := dataset.ScanOptions{Columns: read.Columns, BatchSize: read.BatchSize, MaxRows: read.MaxRows}
	if read.Filter != "" {
		var err error
		if options.Filter, err = expr.Parse(string(read.Filter)); err != nil {
			return options, err
		}
	}
	if mode := stage.Write.Mode.AddColumns; mode != nil && mode.OnlyMissing {
		for _, name := range stage.Write.Columns {
			switch missing := expr.IsNull(expr.Field(name)); {
			case !schema.HasField(name):
			case options.Filter.IsZero():
				options.Filter = missing
			default:
				options.Filter = expr.And(options.Filter, missing)
			}
		}
	}
	return options, nil
}

// compile ends a stage's steps with the choice of the columns to store.
func compile(stage pipeline.Stage, input *arrow.Schema) (*steps.Program, error) {
	program, err := steps.Compile(stage.Steps, input)
	if err != nil || stage.Write.Columns == nil {
		return program, err
	}
	if _, err := project(program.Schema(), stage.Write.Columns, "write.columns"); err != nil {
		return nil, err
	}
	return steps.Compile(append(slices.Clip(stage.Steps), pipeline.Step{Select: stage.Write.Columns}), input)
}

// project returns the named columns of a schema, or all of them for nil.
func project(schema *arrow.Schema, names []string, key string) (*arrow.Schema, error) {
	if names == nil {
		return schema, nil
	}
	var fields []arrow.Field
	for _, name := range names {
		found, ok := schema.FieldsByName(name)
		if !ok {
			known := arrowx.FieldNames(schema)
			return nil, failure.Invalid.Errorf("%s: there is no column %q%s; the columns are %s",
				key, name, arrowx.Suggest(name, known), text.Shorten(strings.Join(known, ", "), 1000))
		}
		fields = append(fields, found[0])
	}
	return arrow.NewSchema(fields, new(schema.Metadata())), nil
}
