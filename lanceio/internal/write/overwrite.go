package write

import (
	"context"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/lanceio/internal/manifest"
	"github.com/lanceflow/lanceflow/lanceio/internal/table"
	"github.com/lanceflow/lanceflow/lanceio/internal/tablepb"
)

// overwrite gives a dataset new rows and columns in place of all that it has, or creates it.
type overwrite struct{ *Plan }

func (o overwrite) planSchema(source *arrow.Schema, _ *manifest.Manifest, _ Params) (err error) {
	if o.schema, err = NewColumns(source, 0, o.version); err == nil && len(o.schema.Fields) > 1 {
		o.warnOfNewColumns(o.schema.Fields)
	}
	return err
}

func (o overwrite) checkFiles(files []File) (bool, error) {
	if len(files) == 0 {
		return false, failure.BadInput.Errorf("there are no rows to write: mode %s refuses to leave %s empty", o.Mode, o.URI)
	}
	return true, o.checkRecords(files)
}

func (overwrite) identify(id *table.Identity) { id.AddsRows = true }

func (o overwrite) finalConflict(_ *manifest.Manifest, since []*table.Change) *table.Conflict {
	return firstConflict(since, func(change *table.Change) *table.Conflict {
		conflict := change.Opaque()
		if conflict == nil && o.RequireUnchanged && change.Operation.ChangesData() {
			return change.Final("it changed the rows that this overwrite was computed from, and would be undone")
		}
		return conflict
	})
}

func (o overwrite) conflict(latest *manifest.Manifest, since []*table.Change) *table.Conflict {
	return o.layoutConflict(latest, since)
}

func (o overwrite) apply(_ context.Context, c *commit, latest, next *manifest.Manifest, _ []*table.Change) (*tablepb.Transaction, error) {
	stored := &tablepb.Overwrite{Fragments: c.fragments(c.files)}
	stored.Fields, stored.SchemaMetadata = o.schema.Proto()
	if latest.Version == 0 {
		next.Config, stored.Config = o.Config, o.Config
	}
	next.Bases, stored.Bases = o.registerBases(latest.Bases)
	next.Schema, next.Fragments, next.Indexes = o.schema, nil, nil
	return &tablepb.Transaction{Operation: &tablepb.Transaction_Overwrite{Overwrite: stored}},
		next.AddFragments(stored.Fragments, latest.NextFragmentID())
}
