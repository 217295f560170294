package mutation

import (
	"fmt"
	"slices"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/lanceflow/lanceflow/dataset"
	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/blobs"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/foundation/text"
	"github.com/lanceflow/lanceflow/internal/job/flow"
	"github.com/lanceflow/lanceflow/internal/job/kind"
	"github.com/lanceflow/lanceflow/internal/job/steps/spec"
	"github.com/lanceflow/lanceflow/lanceio"
	"github.com/lanceflow/lanceflow/pipeline"
)

// TypesIn returns the columns of a table, which may be nil, that the stage would store as it reads them.
// One day's text tells less of their types than the table does.
func TypesIn(request kind.Request, table *lanceio.Dataset, except []string) (fields []arrow.Field) {
	stage := request.Stage
	if forecast := request.Awaited[stage.Write.URI]; forecast != nil && forecast.Schema != nil {
		fields = forecast.Schema.Fields()
	} else if table != nil {
		fields = flow.StoredSchema(table).Fields()
	}
	passes := passesThrough(stage)
	return slices.DeleteFunc(fields, func(field arrow.Field) bool {
		isDeclared := slices.ContainsFunc(stage.Read.Partitioning.Hive, func(key pipeline.Field) bool { return key.Name == field.Name })
		return isDeclared || blobs.IsMarked(field) || !passes(field.Name) || slices.Contains(except, field.Name)
	})
}

func passesThrough(stage pipeline.Stage) func(column string) bool {
	steps, _ := spec.Parse(stage.Steps) // the pipeline has been checked
	return func(column string) bool {
		use, write := spec.UseOf(steps, column), stage.Write
		isAsset := write.Assets != nil && slices.Contains(write.Assets.Columns, column) || slices.Contains(write.Blobs, column)
		return !use.Removes && !use.Creates && !isAsset && (write.Columns == nil || slices.Contains(write.Columns, column))
	}
}

// warnOfUntyped names the new columns that are text only because no cell has shown another type.
func warnOfUntyped(d *flow.Draft, incoming *arrow.Schema, table *lanceio.Dataset) []string {
	if d.Source == nil || incoming == nil || d.Dataset.Format() != dataset.CSV || d.Stage.Read.Schema != nil {
		return nil
	}
	var names []string
	passes, partitions := passesThrough(d.Stage), arrow.NewSchema(d.Dataset.Partitions(), nil)
	for _, name := range arrowx.FieldNames(incoming) {
		isNew := table == nil || !table.Schema().HasField(name)
		if isNew && passes(name) && d.Source.Columns().HasField(name) && !partitions.HasField(name) && d.FileWith(name) == "" {
			names = append(names, fmt.Sprintf("%q", name))
		}
	}
	if names == nil {
		return nil
	}
	return []string{"no cell shows the type of " + text.Shorten(strings.Join(names, ", "), 500) + ", so later values are stored as text: declare read.schema for another type"}
}

// checkTypes refuses a column that cannot join the table's of its name, and says which file has it.
func checkTypes(d *flow.Draft, incoming, table *arrow.Schema, drop []string) error {
	for i := 0; incoming != nil && i < incoming.NumFields(); i++ {
		field := incoming.Field(i)
		stored, exists := table.FieldsByName(field.Name)
		if !exists || slices.Contains(drop, field.Name) || stored[0].Type.ID() == arrow.NULL || flow.Fits(field.Type, stored[0]) {
			continue
		}
		if d.FileWith != nil && d.FileWith(field.Name) != "" {
			return failure.BadInput.Errorf("column %q is %s in the rows of %s, which cannot become the table's %s without loss",
				field.Name, arrowx.FormatType(field.Type), d.FileWith(field.Name), arrowx.FormatType(stored[0].Type))
		}
	}
	return nil
}
