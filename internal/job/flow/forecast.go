package flow

import (
	"cmp"
	"context"
	"io"
	"slices"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/lanceflow/lanceflow/dataset"
	"github.com/lanceflow/lanceflow/expr"
	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/foundation/glob"
	"github.com/lanceflow/lanceflow/internal/job/kind"
	"github.com/lanceflow/lanceflow/internal/job/parquetfile"
	"github.com/lanceflow/lanceflow/lanceio"
	"github.com/lanceflow/lanceflow/pipeline"
)

// This file checks a stage against what earlier stages will have written.

func waits(request kind.Request) bool {
	for target, forecast := range request.Awaited {
		format := cmp.Or(forecast, &kind.Forecast{}).Format
		if slices.ContainsFunc(request.Stage.Read.URI, func(uri string) bool { return Reaches(uri, target, format) }) {
			return true
		}
	}
	return false
}

// Reaches reports whether a source, which may be a glob or a folder above the target, can take in what a stage writes there.
// An empty format stands for any.
func Reaches(uri, target, format string) bool {
	patterns, names := strings.Split(uri, "/"), strings.Split(target, "/")
	matches := func(pattern, name string) bool { return pattern == name || glob.Matcher(pattern)(name) }
	for i, pattern := range patterns[:min(len(patterns), len(names))] {
		if pattern == "**" {
			last := patterns[len(patterns)-1]
			return matches(last, names[len(names)-1]) || format != pipeline.FormatParquet && matches(last, "part-00000.lance") ||
				cmp.Or(format, pipeline.FormatParquet) == pipeline.FormatParquet && matches(last, "part-00000.parquet")
		} else if !matches(pattern, names[i]) {
			return false
		}
	}
	return true
}

// forecastRows checks a read block and its steps against a source that does not exist yet, and returns what they give, if that can be known.
func forecastRows(request kind.Request, preview *kind.Preview) (*arrow.Schema, error) {
	read := request.Stage.Read
	source := request.Awaited[read.URI[0]]
	if source == nil || len(read.URI) > 1 || read.Version != "" || read.Schema != nil || read.Types != nil {
		return nil, nil
	}
	if source.Format != pipeline.FormatLance && !source.Schema.HasField(dataset.SourceFileColumn) && namesSourceFile(request.Stage) {
		return nil, nil
	}
	schema := scannedSchema(source.Schema)
	options, input, err := scanKnown(request.Stage, schema, "")
	if err == nil && !options.Filter.IsZero() {
		_, err = expr.BindFilter(options.Filter, schema)
	}
	if err != nil {
		return nil, err
	}
	preview.Format, preview.Input = string(ReadAs(source.Format)), input
	program, err := compile(request.Stage, input, "")
	if err != nil {
		return nil, err
	}
	return program.Schema(), nil
}

// ReadAs returns the format of the source that a format of target is.
func ReadAs(writeFormat string) dataset.Format {
	if writeFormat == pipeline.FormatParquet {
		return dataset.Parquet
	}
	return dataset.Lance
}

func namesSourceFile(stage pipeline.Stage) bool {
	reads, stores := sourceFileUse(stage)
	return reads || stores || strings.Contains(string(stage.Read.Filter), dataset.SourceFileColumn)
}

// forecast returns what the target will hold after the plan's commit.
func (p *Plan) forecast(ctx context.Context, stored *arrow.Schema) (*kind.Forecast, error) {
	write := p.Stage.Write
	if write.Format == pipeline.FormatLance && !startsAnew(write) && p.target.ReadVersion != 0 {
		base, err := lanceio.Open(ctx, write.URI, lanceio.AtVersion(p.target.ReadVersion))
		if err != nil {
			return nil, err
		}
		remaining := slices.DeleteFunc(StoredSchema(base).Fields(), func(field arrow.Field) bool {
			written, isWritten := stored.FieldsByName(field.Name)
			return slices.Contains(p.target.Dropped, field.Name) || isWritten && field.Type.ID() == arrow.NULL && written[0].Type.ID() != arrow.NULL
		})
		stored = Extend(arrow.NewSchema(remaining, nil), stored)
	}
	if stored.NumFields() == 0 { // there is no table, and nothing to make one from
		return nil, nil
	}
	return &kind.Forecast{Format: write.Format, Schema: stored, FileVersion: p.target.FileVersion}, nil
}

// startsAnew reports whether the target will hold nothing but what the stage writes.
func startsAnew(write pipeline.Write) bool {
	return write.Mode.Kind == pipeline.ModeCreate || write.Mode.Kind == pipeline.ModeOverwrite
}

// ForecastRows is [Writes.Forecast] for new rows.
func ForecastRows(write pipeline.Write, incoming *arrow.Schema, target kind.Forecast) (_ *arrow.Schema, _ *kind.Forecast, err error) {
	switch write.Mode.Kind {
	case pipeline.ModeAppend:
		target.Schema = WithTypesOf(incoming, target.Schema)
		err = CheckAppend(write, incoming, target)
	case pipeline.ModeOverwrite:
		target.Schema, err = Storable(write, incoming, target.FileVersion)
	default:
		err = failure.Invalid.Errorf("%s already exists once an earlier stage has written it; use mode: overwrite, append or add_columns", write.URI)
	}
	return target.Schema, &target, err
}

// Storable returns columns as a target's file version stores them, and refuses what it cannot.
func Storable(write pipeline.Write, incoming *arrow.Schema, version string) (*arrow.Schema, error) {
	if write.Format == pipeline.FormatParquet {
		return parquetfile.Storable(incoming)
	}
	if err := checkFileVersion(write, version); err != nil {
		return nil, err
	}
	trial, err := lanceio.NewFileWriter(io.Discard, incoming, version)
	if err != nil {
		return nil, err
	}
	defer trial.Abort()
	return trial.Schema(), nil
}

// Extend adds to a schema the columns that it lacks.
func Extend(schema, more *arrow.Schema) *arrow.Schema {
	added := slices.DeleteFunc(more.Fields(), func(field arrow.Field) bool { return schema.HasField(field.Name) })
	return arrow.NewSchema(append(schema.Fields(), added...), nil)
}

// FileVersion returns the one that a new target gets.
func FileVersion(requested string) string {
	if requested == "stable" {
		requested = ""
	}
	return cmp.Or(requested, "2.2")
}

func checkFileVersion(write pipeline.Write, version string) error {
	if requested := write.Params.DataStorageVersion; requested == FileVersion(requested) && requested != version {
		return failure.Invalid.Errorf("data_storage_version is %s, but %s keeps its own, %s", requested, write.URI, version)
	}
	return nil
}

// CheckAppend matches columns by name, as the writers will.
func CheckAppend(write pipeline.Write, incoming *arrow.Schema, target kind.Forecast) error {
	for _, field := range incoming.Fields() {
		found, ok := target.Schema.FieldsByName(field.Name)
		if !ok {
			return failure.Invalid.Errorf("%s has no column %q%s", write.URI, field.Name, arrowx.Suggest(field.Name, arrowx.FieldNames(target.Schema)))
		}
		if found[0].Type.ID() != arrow.NULL && !Fits(field.Type, found[0]) {
			return failure.Invalid.Errorf("column %q is %s, which cannot be stored as %s, its type in %s",
				field.Name, arrowx.FormatType(field.Type), arrowx.FormatType(found[0].Type), write.URI)
		}
		if ours, theirs, clash := arrowx.TensorClash(field, found[0]); clash {
			return failure.Invalid.Errorf("column %q has %s, but that of %s has %s", field.Name, ours, write.URI, theirs)
		}
	}
	for _, field := range target.Schema.Fields() {
		if !field.Nullable && !incoming.HasField(field.Name) {
			return failure.Invalid.Errorf("column %q of %s cannot be null, and the rows lack it", field.Name, write.URI)
		}
	}
	return checkFileVersion(write, target.FileVersion)
}
