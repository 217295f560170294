package flow

import (
	"slices"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/lanceflow/lanceflow/internal/foundation/blobs"
	"github.com/lanceflow/lanceflow/internal/job/kind"
	"github.com/lanceflow/lanceflow/internal/job/steps/spec"
	"github.com/lanceflow/lanceflow/lanceio"
	"github.com/lanceflow/lanceflow/pipeline"
)

// TypesIn returns the columns of a table, which may be nil, that the stage would store as it reads them, by their names in the source.
// One day's text tells less of their types than the table does.
func TypesIn(request kind.Request, table *lanceio.Dataset, except []string) (fields []arrow.Field) {
	var stored []arrow.Field
	if forecast := request.Awaited[request.Stage.Write.URI]; forecast != nil && forecast.Schema != nil {
		stored = forecast.Schema.Fields()
	} else if table != nil {
		stored = StoredSchema(table).Fields()
	}
	nameOf := SourceNames(request.Stage)
	for _, field := range stored {
		if name := nameOf(field.Name); name != "" && !blobs.IsMarked(field) && !slices.Contains(except, field.Name) {
			field.Name = name
			fields = append(fields, field)
		}
	}
	return fields
}

// SourceNames tells which column of the source, if any, a stage stores unchanged under a name.
func SourceNames(stage pipeline.Stage) func(stored string) string {
	steps, _ := spec.Parse(stage.Steps) // the pipeline has been checked
	write := stage.Write
	return func(name string) string {
		isAsset := write.Assets != nil && slices.Contains(write.Assets.Columns, name) || slices.Contains(write.Blobs, name)
		if isAsset || write.Columns != nil && !slices.Contains(write.Columns, name) {
			return ""
		}
		for _, step := range slices.Backward(steps) {
			if use := spec.UseOf([]spec.Step{step}, name); use.Creates || use.Removes {
				if name = renamedTo(step.Rename, name); name == "" {
					break
				}
			}
		}
		return name
	}
}

func renamedTo(renames map[string]string, name string) string {
	for from, to := range renames {
		if to == name {
			return from
		}
	}
	return ""
}

// WithTypesOf returns a table's columns once rows have given a type to those that had only nulls. That is stored itself if they give none.
func WithTypesOf(incoming, stored *arrow.Schema) *arrow.Schema {
	fields, isChanged := stored.Fields(), false
	for i, field := range fields {
		if given, ok := incoming.FieldsByName(field.Name); ok && field.Type.ID() == arrow.NULL && given[0].Type.ID() != arrow.NULL {
			fields[i].Type, isChanged = given[0].Type, true
		}
	}
	if !isChanged {
		return stored
	}
	return arrow.NewSchema(fields, new(stored.Metadata()))
}

// withoutFormulas makes plain columns of LanceDB's computed ones. A copy holds values, and LanceDB would refuse
// to write a column that is still declared as computed, from inputs that the copy may lack.
func withoutFormulas(rows *arrow.Schema) *arrow.Schema {
	if rows == nil {
		return nil
	}
	isPlain := true
	strip := func(metadata arrow.Metadata) arrow.Metadata {
		var keys, values []string
		for i, key := range metadata.Keys() {
			if name, _, _ := strings.Cut(key, "."); name == "computed_column" || name == "computed_refresh" || key == "lancedb::function_bindings" {
				isPlain = false
			} else {
				keys, values = append(keys, key), append(values, metadata.Values()[i])
			}
		}
		return arrow.NewMetadata(keys, values)
	}
	fields, metadata := rows.Fields(), strip(rows.Metadata())
	for i := range fields {
		fields[i].Metadata = strip(fields[i].Metadata)
	}
	if isPlain {
		return rows
	}
	return arrow.NewSchema(fields, &metadata)
}
