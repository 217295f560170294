package write

import (
	"cmp"
	"context"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/lanceio/internal/manifest"
	"github.com/lanceflow/lanceflow/lanceio/internal/schema"
	"github.com/lanceflow/lanceflow/lanceio/internal/table"
	"github.com/lanceflow/lanceflow/lanceio/internal/tablepb"
)

// addColumns gives existing fragments one more file each, with new columns or new values for some that exist.
type addColumns struct{ *Plan }

// planSchema decides the fields: new ones from FirstNewField on, and those that it replaces.
func (a addColumns) planSchema(source *arrow.Schema, read *manifest.Manifest, params Params) error {
	if read.LiveRows() == 0 {
		return failure.Invalid.Errorf("%s has no rows to add columns to", a.URI)
	}
	a.Replace, a.FirstNewField, a.schema = params.ReplaceColumns, read.NextFieldID(), &schema.Schema{}
	for _, f := range read.Fragments {
		a.LastFragment = max(a.LastFragment, f.Id)
	}
	for _, name := range params.DropColumns {
		if read.Schema.Column(name) == nil {
			return failure.Invalid.Errorf("there is no column %q to drop in %s", name, a.URI)
		}
		a.Dropped = append(a.Dropped, fieldIDs(read.Schema.Column(name))...)
	}
	nextID := a.FirstNewField
	for _, given := range source.Fields() {
		stored := read.Schema.Column(given.Name)
		if slices.Contains(params.DropColumns, given.Name) {
			stored = nil
		}
		if stored != nil && !a.Replace {
			return failure.Conflict.Errorf("column %q already exists in %s", given.Name, a.URI)
		} else if stored != nil {
			if err := checkFits(given, stored); err != nil {
				return err
			}
			a.schema.Fields = append(a.schema.Fields, stored)
			continue
		}
		// Rows that others append, even with an earlier schema in hand, have no value in a new column.
		given.Nullable = true
		added, err := NewColumns(arrow.NewSchema([]arrow.Field{given}, nil), nextID, a.version)
		if err != nil {
			return err
		}
		a.schema.Fields, nextID = append(a.schema.Fields, added.Fields...), added.MaxID()+1
	}

	if a.Inputs = params.InputColumns; a.Inputs == nil {
		a.Inputs = read.Schema.Names()
	}
	for _, name := range a.Inputs {
		if read.Schema.Column(name) == nil {
			return failure.Invalid.Errorf("input column %q is not in version %d of %s%s", name, read.Version, a.URI, arrowx.Suggest(name, read.Schema.Names()))
		}
	}
	a.warnOfNewColumns(a.schema.Fields)
	return nil
}

// splitColumns separates an add-columns write's fields into those that exist already and those that it adds.
func (p *Plan) splitColumns() (replaced, added *schema.Schema) {
	replaced, added = &schema.Schema{}, &schema.Schema{}
	for _, f := range p.schema.Fields {
		if f.ID < p.FirstNewField {
			replaced.Fields = append(replaced.Fields, f)
		} else {
			added.Fields = append(added.Fields, f)
		}
	}
	return replaced, added
}

// renumber returns a file with its new fields numbered from firstNewField.
func renumber(file File, firstNewField int32) File {
	file.FieldIDs = slices.Clone(file.FieldIDs)
	for i, id := range file.FieldIDs {
		if id >= file.FirstNewField {
			file.FieldIDs[i] += firstNewField - file.FirstNewField
		}
	}
	return file
}

func (a addColumns) checkFiles(files []File) (bool, error) {
	renumbered, fragments := make([]File, len(files)), map[uint64]bool{}
	for i, file := range files {
		renumbered[i] = renumber(file, a.FirstNewField)
	}
	if err := a.checkRecords(renumbered); err != nil {
		return false, err
	}
	for _, file := range files {
		if fragments[file.Fragment] {
			return false, failure.Invalid.Errorf("fragment %d is given two data files", file.Fragment)
		}
		fragments[file.Fragment] = true
	}
	_, added := a.splitColumns()
	return len(files) > 0 || len(added.Fields)+len(a.Dropped) > 0, nil
}

func (a addColumns) identify(id *table.Identity) {
	if replaced, added := a.splitColumns(); len(replaced.Fields)+len(a.Dropped) == 0 {
		id.Columns = added.Names()
	}
}

func (a addColumns) finalConflict(latest *manifest.Manifest, since []*table.Change) *table.Conflict {
	if conflict := firstConflict(since, (*table.Change).Replaced); conflict != nil || a.Replace {
		return conflict
	}
	return a.nameClash(latest, since)
}

func (a addColumns) conflict(latest *manifest.Manifest, since []*table.Change) *table.Conflict {
	// A dropped column's id can go to a new one.
	if change := blame(since, table.Merge, table.Project); len(a.Dropped) > 0 && (change.Operation == table.Merge || change.Operation == table.Project) {
		return change.Retryable("it changed the columns, of which this write drops some")
	}
	replaced, _ := a.splitColumns()
	return cmp.Or(a.layoutConflict(latest, since), schemaConflict(replaced, latest, since), a.nameClash(latest, since))
}

func (a addColumns) nameClash(latest *manifest.Manifest, since []*table.Change) *table.Conflict {
	_, added := a.splitColumns()
	for _, name := range added.Names() {
		if other := latest.Schema.Column(name); other == nil || slices.Contains(a.Dropped, other.ID) {
			continue
		}
		// The culprit is the earliest of the last run of schemas with that name.
		culprit := since[0]
		for _, change := range slices.Backward(since) {
			if slices.Contains(change.Columns, name) {
				culprit = change
			} else if change.Columns != nil {
				break
			}
		}
		conflict := culprit.Final("it made a column named %q, which this write also adds", name)
		conflict.Retryable = a.Replace
		return conflict
	}
	return nil
}

func (addColumns) apply(ctx context.Context, c *commit, latest, next *manifest.Manifest, since []*table.Change) (*tablepb.Transaction, error) {
	attempt := &columnCommit{commit: c}
	if err := attempt.load(ctx, latest); err != nil {
		return nil, err
	}
	return attempt.attach(latest, next, since)
}
