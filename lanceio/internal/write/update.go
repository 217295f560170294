package write

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"google.golang.org/protobuf/proto"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/foundation/rowset"
	"github.com/lanceflow/lanceflow/lanceio/internal/manifest"
	"github.com/lanceflow/lanceflow/lanceio/internal/schema"
	"github.com/lanceflow/lanceflow/lanceio/internal/table"
	"github.com/lanceflow/lanceflow/lanceio/internal/tablepb"
)

// Change is lanceio.Change without its files.
type Change struct {
	Delete   rowset.Set
	Metadata map[string]string
	Rebase   func(ctx context.Context, t *table.Table, read, latest *manifest.Manifest) (rowset.Set, error)
}

// nothingToCommit ends a commit that would leave this version as it is.
type nothingToCommit uint64

func (n nothingToCommit) Error() string { return fmt.Sprintf("nothing to change in version %d", n) }

// update deletes rows, adds others and adds their new columns, all at once. It creates the dataset if need be.
type update struct{ *Plan }

// planSchema takes the dataset's columns that source has, and then its new ones.
func (u update) planSchema(source *arrow.Schema, read *manifest.Manifest, params Params) (err error) {
	var existing, added []arrow.Field
	remaining := &schema.Schema{}
	if u.ReadVersion != 0 {
		u.FirstNewField, remaining.Metadata = read.NextFieldID(), read.Schema.Metadata
		for _, stored := range read.Schema.Fields {
			// A column that has had only nulls has yet to get a type.
			given, _ := source.FieldsByName(stored.Name)
			getsType := stored.Type.ID() == arrow.NULL && len(given) > 0 && given[0].Type.ID() != arrow.NULL
			if getsType || slices.Contains(params.DropColumns, stored.Name) {
				u.Dropped = append(u.Dropped, fieldIDs(stored)...)
			} else {
				remaining.Fields = append(remaining.Fields, stored)
			}
		}
	}
	for _, name := range params.DropColumns {
		if u.ReadVersion == 0 || read.Schema.Column(name) == nil {
			return failure.Invalid.Errorf("there is no column %q to drop in %s", name, u.URI)
		}
	}
	for _, given := range source.Fields() {
		if remaining.Column(given.Name) != nil {
			existing = append(existing, given)
		} else {
			given.Nullable = true // later rows may lack it
			added = append(added, given)
		}
	}
	u.schema = &schema.Schema{Metadata: remaining.Metadata}
	for _, stored := range remaining.Fields {
		if i := slices.IndexFunc(existing, func(f arrow.Field) bool { return f.Name == stored.Name }); i >= 0 {
			if err := checkFits(existing[i], stored); err != nil {
				return err
			}
			u.schema.Fields = append(u.schema.Fields, stored)
		}
	}
	if len(added) == 0 {
		return nil
	}
	columns, err := NewColumns(arrow.NewSchema(added, new(source.Metadata())), u.FirstNewField, u.version)
	if err != nil {
		return err
	}
	if u.schema.Fields = append(u.schema.Fields, columns.Fields...); u.ReadVersion == 0 {
		u.schema.Metadata = columns.Metadata
	}
	u.warnOfNewColumns(columns.Fields)
	return nil
}

func fieldIDs(columns ...*schema.Field) (ids []int32) {
	for f := range (&schema.Schema{Fields: columns}).All() {
		ids = append(ids, f.ID)
	}
	return ids
}

// renumbered gives files' new fields the ids from firstNewField on. Those of a dataset's first columns never change.
func renumbered(files []File, firstNewField int32) []File {
	files = slices.Clone(files)
	for i, file := range files {
		if file.FirstNewField > 0 {
			files[i] = renumber(file, firstNewField)
		}
	}
	return files
}

// checkFiles leaves the question of a new version to apply, because others' commits may call for one.
func (u update) checkFiles(files []File) (bool, error) {
	return u.ReadVersion != 0 || len(u.schema.Fields) > 0, u.checkRecords(renumbered(files, u.FirstNewField))
}

func (update) identify(id *table.Identity) { id.AddsRows = true }

// finalConflict finds none: an update says what the rows are to be, so it can be planned again on any version.
func (update) finalConflict(*manifest.Manifest, []*table.Change) *table.Conflict { return nil }

func (u update) conflict(latest *manifest.Manifest, since []*table.Change) *table.Conflict {
	if conflict := firstConflict(since, (*table.Change).Replaced); conflict != nil {
		conflict.Retryable = true
		return conflict
	}
	existing, added := u.splitColumns()
	for _, name := range added.Names() {
		if other := latest.Schema.Column(name); other != nil && !slices.Contains(u.Dropped, other.ID) {
			return blame(since, table.Merge, table.Project).Retryable("it made a column named %q, which this write also adds", name)
		}
	}
	if len(u.Dropped) > 0 {
		if i := slices.IndexFunc(since, func(change *table.Change) bool { return change.Operation.ChangesData() }); i >= 0 {
			return since[i].Retryable("it may have written to a column that this write drops")
		}
	}
	if conflict := u.layoutConflict(latest, since); conflict != nil {
		return conflict
	}
	return schemaConflict(existing, latest, since)
}

func (u update) apply(ctx context.Context, c *commit, latest, next *manifest.Manifest, since []*table.Change) (*tablepb.Transaction, error) {
	if latest.Version == 0 {
		return overwrite(u).apply(ctx, c, latest, next, since)
	}
	doomed, err := c.rebase(ctx, latest, since)
	if err != nil {
		return nil, err
	}
	deletion, err := c.deleteRows(ctx, latest, next, doomed)
	if err != nil {
		return nil, err
	}
	_, added := u.splitColumns()
	firstNewField, changesColumns := u.FirstNewField, len(added.Fields)+len(u.Dropped) > 0
	if changesColumns {
		firstNewField = max(latest.NextFieldID(), u.FirstNewField)
		if err := c.changeColumns(next, added.Shifted(u.FirstNewField, firstNewField-u.FirstNewField)); err != nil {
			return nil, err
		}
	}
	fragments := u.fragments(renumbered(c.files, firstNewField))
	if err := u.checkRequired(next.Schema, fragments); err != nil {
		return nil, err
	}
	if err := next.AddFragments(fragments, latest.NextFragmentID()); err != nil {
		return nil, err
	}

	// Late writers judge by the transaction, so it names every fragment that has changed.
	switch {
	case changesColumns:
		// Only a Merge may change the schema. Late deletes, updates and compactions start again after one.
		merge := &tablepb.Merge{Fragments: next.Fragments, PreservesNullability: true}
		merge.Fields, merge.SchemaMetadata = next.Schema.Proto()
		txn := &tablepb.Transaction{Operation: &tablepb.Transaction_Merge{Merge: merge}}
		if c.deleted > 0 && len(fragments) > 0 {
			txn.Properties = map[string]string{table.MovesRowsProperty: "true"}
		}
		return txn, nil
	case len(fragments) > 0:
		// Not an Append, even if it only adds rows: a late merge on a primary key then matches again.
		stored := &tablepb.Update{RemovedFragments: deletion.RemovedFragments, UpdatedFragments: deletion.UpdatedFragments, NewFragments: fragments}
		for f := range next.Schema.All() {
			stored.ChangedFields = append(stored.ChangedFields, uint32(f.ID))
		}
		return &tablepb.Transaction{Operation: &tablepb.Transaction_Update{Update: stored}}, nil
	case c.deleted > 0 || !maps.Equal(next.TableMetadata, latest.TableMetadata):
		return &tablepb.Transaction{Operation: &tablepb.Transaction_Delete{Delete: deletion}}, nil
	}
	return nil, nothingToCommit(latest.Version)
}

func withEntries(metadata, entries map[string]string) map[string]string {
	merged := map[string]string{}
	maps.Copy(merged, metadata)
	for key, value := range entries {
		if merged[key] = value; value == "" {
			delete(merged, key)
		}
	}
	return merged
}

func (c *commit) changeColumns(next *manifest.Manifest, added *schema.Schema) (err error) {
	var columns []*schema.Field
	for _, f := range next.Schema.Fields {
		if !slices.Contains(c.Dropped, f.ID) {
			columns = append(columns, f)
		} else if typed := added.Column(f.Name); typed != nil && f.Type.ID() == arrow.NULL { // it keeps its place
			columns = append(columns, typed)
		}
	}
	rest := slices.DeleteFunc(slices.Clone(added.Fields), func(f *schema.Field) bool { return slices.Contains(columns, f) })
	next.Schema = &schema.Schema{Fields: append(columns, rest...), Metadata: next.Schema.Metadata}
	if len(c.Dropped) == 0 {
		return nil
	}
	for i, f := range next.Fragments {
		f = proto.CloneOf(f)
		if next.Fragments[i], f.Files = f, supersede(f.Files, c.Dropped, next.Schema); len(f.Files) == 0 {
			return failure.Invalid.Errorf("fragment %d of %s would be left without a column", f.Id, c.URI)
		}
	}
	c.dropped, err = next.DropIndexes(c.Dropped)
	return err
}

// checkRequired refuses new rows that lack a column which cannot be null. Updated rows bring theirs along.
func (u update) checkRequired(columns *schema.Schema, fragments []*tablepb.Fragment) error {
	for _, column := range columns.Fields {
		if !column.Nullable && slices.ContainsFunc(fragments, func(f *tablepb.Fragment) bool { return !manifest.Holds(f.Files[0], column) }) {
			return failure.Invalid.Errorf("new rows lack column %q, and %s does not allow nulls in it", column.Name, u.URI)
		}
	}
	return nil
}

// Adds reports whether a column of the plan is new to the dataset.
func (p *Plan) Adds(name string) bool { return p.schema.Column(name).ID >= p.FirstNewField }
