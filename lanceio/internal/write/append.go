package write

import (
	"cmp"
	"context"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/lanceio/internal/manifest"
	"github.com/lanceflow/lanceflow/lanceio/internal/schema"
	"github.com/lanceflow/lanceflow/lanceio/internal/table"
	"github.com/lanceflow/lanceflow/lanceio/internal/tablepb"
)

// appendRows adds fragments to a dataset.
type appendRows struct{ *Plan }

// planSchema takes the dataset's columns that source has. The others get no file, and so read as null.
func (a appendRows) planSchema(source *arrow.Schema, read *manifest.Manifest, _ Params) error {
	for _, f := range source.Fields() {
		if read.Schema.Column(f.Name) == nil {
			return failure.Invalid.Errorf("column %q is not in the dataset%s", f.Name, arrowx.Suggest(f.Name, read.Schema.Names()))
		}
	}
	a.schema = &schema.Schema{Metadata: read.Schema.Metadata}
	for _, stored := range read.Schema.Fields {
		if given, ok := source.FieldsByName(stored.Name); ok {
			if err := checkFits(given[0], stored); err != nil {
				return err
			}
			a.schema.Fields = append(a.schema.Fields, stored)
		} else if !stored.Nullable {
			return failure.Invalid.Errorf("column %q is missing, and the dataset does not allow nulls in it", stored.Name)
		}
	}
	return nil
}

func (a appendRows) checkFiles(files []File) (bool, error) {
	return len(files) > 0, a.checkRecords(files)
}

func (appendRows) identify(id *table.Identity) { id.AddsRows = true }

func (appendRows) finalConflict(_ *manifest.Manifest, since []*table.Change) *table.Conflict {
	return firstConflict(since, (*table.Change).Replaced)
}

func (a appendRows) conflict(latest *manifest.Manifest, since []*table.Change) *table.Conflict {
	if conflict := cmp.Or(a.layoutConflict(latest, since), schemaConflict(a.schema, latest, since)); conflict != nil {
		return conflict
	}
	for _, column := range latest.Schema.Fields {
		if !column.Nullable && a.schema.Column(column.Name) == nil {
			return blame(since, table.Merge, table.Project).Retryable("column %q does not allow nulls, and this write lacks it", column.Name)
		}
	}
	return nil
}

func (appendRows) apply(_ context.Context, c *commit, latest, next *manifest.Manifest, _ []*table.Change) (*tablepb.Transaction, error) {
	stored := &tablepb.Append{Fragments: c.fragments(c.files)}
	return &tablepb.Transaction{Operation: &tablepb.Transaction_Append{Append: stored}},
		next.AddFragments(stored.Fragments, latest.NextFragmentID())
}
