package sink

import (
	"cmp"
	"context"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/lanceflow/lanceflow/internal/arrowx"
	"github.com/lanceflow/lanceflow/internal/failure"
	"github.com/lanceflow/lanceflow/lanceio"
	"github.com/lanceflow/lanceflow/pipeline"
)

// Forecast is what a target will hold once a stage has committed.
type Forecast struct {
	Format      string
	Schema      *arrow.Schema
	FileVersion string
}

// Forecast returns what the target will hold after this sink's commit.
func (s *Sink) Forecast(ctx context.Context) (*Forecast, error) {
	forecast := &Forecast{Format: s.write.Format, Schema: s.stored, FileVersion: s.fileVersion()}
	if s.layout.Files != nil {
		return forecast, nil
	}
	if mode := s.write.Mode.Kind; mode == pipeline.ModeAppend || mode == pipeline.ModeAddColumns {
		base, err := lanceio.Open(ctx, s.write.URI, lanceio.AtVersion(s.ReadVersion()))
		if err != nil {
			return nil, err
		}
		forecast.Schema = extend(base.Schema(), s.stored)
	}
	return forecast, nil
}

// Foresee checks a write whose rows or target do not exist yet. Before is what earlier stages
// will have left in the target, or nil if they leave it alone. It returns the stored columns too.
func Foresee(ctx context.Context, write pipeline.Write, rows *arrow.Schema, before *Forecast) (*arrow.Schema, *Forecast, error) {
	if before == nil {
		s, err := Plan(ctx, write, rows, Basis{})
		if err != nil {
			return nil, nil, err
		}
		after, err := s.Forecast(ctx)
		return s.stored, after, err
	}
	incoming, err := afterAssets(write, rows)
	if err != nil {
		return nil, nil, err
	}
	if before.Format != write.Format {
		return nil, nil, failure.Invalid.Errorf("an earlier stage writes %s with format: %s", write.URI, before.Format)
	}
	if write.Mode.Kind == pipeline.ModeCreate {
		return nil, nil, failure.Invalid.Errorf("%s already exists once an earlier stage has written it; use mode: overwrite, append or add_columns", write.URI)
	}
	if write.Mode.Kind == pipeline.ModeAppend {
		return before.Schema, before, checkAppend(write, incoming, before)
	}
	after := *before
	if write.Format == pipeline.FormatLanceFiles {
		after.FileVersion = fileVersion(write.Params.DataStorageVersion)
	}
	if err := checkFileVersion(write, &after); err != nil {
		return nil, nil, err
	}
	layout, err := newFilesLayout(incoming, after.FileVersion)
	if err != nil {
		return nil, nil, err
	}
	stored, err := arrowx.UnmarshalSchema(layout.Schema)
	if after.Schema = stored; err == nil && write.Mode.Kind == pipeline.ModeAddColumns {
		if _, err = existingColumns(write, before.Schema); err == nil {
			_, err = fillValues(write, stored)
		}
		after.Schema = extend(before.Schema, stored)
	}
	return stored, &after, err
}

// extend adds to a schema the columns that it lacks.
func extend(schema, more *arrow.Schema) *arrow.Schema {
	added := slices.DeleteFunc(more.Fields(), func(field arrow.Field) bool { return schema.HasField(field.Name) })
	return arrow.NewSchema(append(schema.Fields(), added...), nil)
}

func fileVersion(requested string) string {
	if requested == "stable" {
		requested = ""
	}
	return cmp.Or(requested, "2.2")
}

func checkFileVersion(write pipeline.Write, target *Forecast) error {
	if requested := write.Params.DataStorageVersion; requested == fileVersion(requested) && requested != target.FileVersion {
		return failure.Invalid.Errorf("data_storage_version is %s, but %s keeps its own, %s", requested, write.URI, target.FileVersion)
	}
	return nil
}

// checkMode is for sets of files. A dataset checks its own modes.
func checkMode(write pipeline.Write, exists bool) error {
	switch {
	case write.Mode.Kind == pipeline.ModeCreate && exists:
		return failure.Conflict.Errorf("a set of Lance files already exists at %s; write with mode: overwrite or mode: append, or to another place", write.URI)
	case write.Mode.Kind == pipeline.ModeAppend && !exists:
		return failure.Conflict.Errorf("there is no set of Lance files at %s to append to; use mode: create", write.URI)
	}
	return nil
}

// checkAppend matches columns by name, as the writers will.
func checkAppend(write pipeline.Write, incoming *arrow.Schema, target *Forecast) error {
	for _, field := range incoming.Fields() {
		found, ok := target.Schema.FieldsByName(field.Name)
		if !ok {
			return failure.Invalid.Errorf("%s has no column %q%s", write.URI, field.Name, arrowx.Suggest(field.Name, arrowx.FieldNames(target.Schema)))
		}
		if !arrowx.Castable(field.Type, found[0].Type) {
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
	return checkFileVersion(write, target)
}
