package columns

import (
	"context"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/lanceflow/lanceflow/expr"
	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/job/flow"
	"github.com/lanceflow/lanceflow/lanceio"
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
		if found, ok := scanned.FieldsByName(field.Name); ok && !arrowx.SameType(found[0].Type, field.Type) {
			return failure.Unsupported.Errorf("column %q holds Lance blobs, which only_missing and replace cannot rewrite; write a new column instead", field.Name)
		}
	}
	return nil
}

// missingRows returns the conditions that only_missing puts on the rows of a version, which has this schema.
func missingRows(ctx context.Context, write pipeline.Write, version uint64, schema *arrow.Schema) ([]expr.Expr, error) {
	if options := write.Mode.AddColumns; options == nil || !options.OnlyMissing {
		return nil, nil
	}
	var conditions []expr.Expr
	for _, field := range schema.Fields() {
		if !slices.Contains(write.Columns, field.Name) {
			continue
		}
		missing := expr.IsNull(expr.Field(field.Name))
		if field.Type.ID() == arrow.STRUCT {
			base, err := lanceio.Open(ctx, write.URI, lanceio.AtVersion(version))
			if err != nil {
				return nil, err
			}
			if flow.LacksNullStructs(base.StorageVersion()) {
				missing = expr.And(nullLeaves(field.Type, field.Name)...)
			}
		}
		conditions = append(conditions, missing)
	}
	return conditions, nil
}

func nullLeaves(t arrow.DataType, path ...string) (conditions []expr.Expr) {
	parent, ok := t.(*arrow.StructType)
	if !ok {
		return []expr.Expr{expr.IsNull(expr.Field(path[0], path[1:]...))}
	}
	for _, field := range parent.Fields() {
		conditions = append(conditions, nullLeaves(field.Type, append(slices.Clip(path), field.Name)...)...)
	}
	return conditions
}
