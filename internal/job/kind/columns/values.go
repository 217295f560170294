package columns

import (
	"slices"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/blobs"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/pipeline"
)

func keepsValues(write pipeline.Write) bool {
	options := write.Mode.AddColumns
	return options != nil && (options.OnlyMissing || options.Replace)
}

// existingColumns returns the columns to write that the dataset has, if the mode allows any.
func existingColumns(write pipeline.Write, schema *arrow.Schema) ([]string, error) {
	existing := slices.DeleteFunc(slices.Clone(write.Columns), func(name string) bool { return !schema.HasField(name) })
	if len(existing) == 0 {
		return nil, nil
	}
	if !keepsValues(write) {
		return nil, failure.Conflict.Errorf("column %q already exists in %s; choose another name, or use mode: {add_columns: {only_missing: true}} or {replace: true}", existing[0], write.URI)
	}
	return existing, nil
}

// checkKeepable refuses a column that a scan gives in another form than it is written in.
func checkKeepable(scanned, stored *arrow.Schema) error {
	for _, field := range stored.Fields() {
		if found, ok := scanned.FieldsByName(field.Name); ok && !blobs.IsMarked(field) && !arrowx.SameType(found[0].Type, field.Type) {
			return failure.Unsupported.Errorf("column %q has Lance blobs inside it, which only_missing and replace cannot rewrite; write a new column instead", field.Name)
		}
	}
	return nil
}
