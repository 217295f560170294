package flow

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/lanceflow/lanceflow/dataset"
	"github.com/lanceflow/lanceflow/expr"
	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/foundation/text"
	"github.com/lanceflow/lanceflow/pipeline"
)

func sourceOptions(read pipeline.Read) (dataset.Options, error) {
	options := dataset.Options{
		Format:        dataset.Format(read.Format),
		Partitioning:  dataset.Partitioning{None: read.Partitioning.None},
		IncludeHidden: read.IgnoreHidden != nil && !*read.IgnoreHidden,
		CSV:           dataset.CSVOptions(read.CSV),
		Encoding:      read.Encoding,
	}
	declared, err := arrowFields(read.Schema)
	if err != nil {
		return options, err
	}
	if len(declared) > 0 {
		options.Schema = arrow.NewSchema(declared, nil)
	}
	var typed []pipeline.Field
	for _, name := range slices.Sorted(maps.Keys(read.Types)) {
		typed = append(typed, pipeline.Field{Name: name, Type: read.Types[name]})
	}
	if options.Types, err = arrowFields(typed); err != nil {
		return options, err
	}
	options.Partitioning.Fields, err = arrowFields(read.Partitioning.Hive)
	return options, err
}

// ListFiles opens a read block's source, which may be empty. Earlier, if set, is as in [dataset.Options].
func ListFiles(ctx context.Context, read pipeline.Read, earlier *arrow.Schema) (*dataset.Dataset, error) {
	options, err := sourceOptions(read)
	if err != nil {
		return nil, err
	}
	options.AllowEmpty, options.Earlier = true, earlier
	return dataset.Open(ctx, read.URI, named(options, read))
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

// scanOptions turns a read block into a scan.
func scanOptions(read pipeline.Read) (options dataset.ScanOptions, err error) {
	options = dataset.ScanOptions{Columns: read.Columns, BatchSize: read.BatchSize, MaxRows: read.MaxRows}
	if read.Filter != "" {
		options.Filter, err = expr.Parse(string(read.Filter))
	}
	return options, err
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

// scanKnown says what to read of a source whose columns are known, and returns the input of the steps too.
// It reads only the columns that they use: the others cost nothing, and may be rewritten meanwhile.
func scanKnown(stage pipeline.Stage, schema *arrow.Schema, shape Shape) (options dataset.ScanOptions, input *arrow.Schema, err error) {
	if options, err = scanOptions(stage.Read); err != nil {
		return options, nil, err
	}
	if input, err = project(schema, stage.Read.Columns, "read.columns"); err != nil {
		return options, nil, err
	}
	program, err := compile(stage, input, shape)
	if err != nil {
		return options, nil, err
	}
	options.Columns = append([]string{}, program.Columns()...)
	return options, input, nil
}
