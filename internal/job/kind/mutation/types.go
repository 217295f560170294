package mutation

import (
	"fmt"
	"slices"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/lanceflow/lanceflow/dataset"
	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/foundation/text"
	"github.com/lanceflow/lanceflow/internal/job/flow"
	"github.com/lanceflow/lanceflow/lanceio"
)

// warnOfUntyped names the new columns that are text only because no cell has shown another type.
func warnOfUntyped(d *flow.Draft, incoming *arrow.Schema, table *lanceio.Dataset) []string {
	if d.Source == nil || incoming == nil || d.Dataset.Format() != dataset.CSV || d.Stage.Read.Schema != nil {
		return nil
	}
	var names []string
	nameOf, partitions := flow.SourceNames(d.Stage), arrow.NewSchema(d.Dataset.Partitions(), nil)
	for _, name := range arrowx.FieldNames(incoming) {
		isNew := table == nil || !table.Schema().HasField(name)
		if isNew && nameOf(name) == name && d.Stage.Read.Types[name] == "" && d.Source.Columns().HasField(name) && !partitions.HasField(name) && d.FileWith(name) == "" {
			names = append(names, fmt.Sprintf("%q", name))
		}
	}
	if names == nil {
		return nil
	}
	return []string{"no cell shows the type of " + text.Shorten(strings.Join(names, ", "), 500) + ", so later values are stored as text: name another type in read.types"}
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
