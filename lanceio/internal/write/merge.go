package write

import (
	"context"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"
	"google.golang.org/protobuf/proto"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/lanceio/internal/manifest"
	"github.com/lanceflow/lanceflow/lanceio/internal/schema"
	"github.com/lanceflow/lanceflow/lanceio/internal/table"
	"github.com/lanceflow/lanceflow/lanceio/internal/tablepb"
)

// superseded stands in a data file's record for a field that a later file holds.
const superseded = -2

// columnCommit is one attempt to attach a file to each of some fragments.
type columnCommit struct {
	*commit
	byFragment map[uint64]File
	// addsColumns is set unless the columns stay the same.
	addsColumns bool
}

func (c *columnCommit) attach(latest, next *manifest.Manifest, since []*table.Change) (*tablepb.Transaction, error) {
	if conflict := c.rowConflict(latest, since); conflict != nil {
		return nil, conflict
	}

	if len(c.files) == 0 && !c.addsColumns { // only the metadata changes
		return &tablepb.Transaction{Operation: &tablepb.Transaction_Delete{Delete: &tablepb.Delete{}}}, nil
	}

	replaced, added := c.splitColumns()
	firstNewField := max(latest.NextFieldID(), c.FirstNewField)
	added = added.Shifted(c.FirstNewField, firstNewField-c.FirstNewField)
	c.dropped = nil
	if err := c.changeColumns(next, added); err != nil {
		return nil, err
	}
	var replacedIDs []int32
	for f := range replaced.All() {
		replacedIDs = append(replacedIDs, f.ID)
	}

	var updated []*tablepb.Fragment
	updatedIDs := roaring.New()
	for i, f := range next.Fragments {
		if file, ok := c.byFragment[f.Id]; ok {
			f = proto.CloneOf(f)
			f.Files = append(supersede(f.Files, replacedIDs, next.Schema), c.dataFile(renumber(file, firstNewField)))
			next.MarkUpdated(f)
			next.Fragments[i], updated = f, append(updated, f)
			updatedIDs.Add(uint32(f.Id))
		}
	}
	if len(replacedIDs) > 0 {
		dropped, err := next.Uncover(replacedIDs, updatedIDs)
		if err != nil {
			return nil, err
		}
		c.dropped = append(c.dropped, dropped...)
	}

	if c.addsColumns {
		merge := &tablepb.Merge{Fragments: next.Fragments, PreservesNullability: true}
		merge.Fields, merge.SchemaMetadata = next.Schema.Proto()
		return &tablepb.Transaction{Operation: &tablepb.Transaction_Merge{Merge: merge}}, nil
	}
	// This form tells a writer that started before us which fields and fragments its index must leave out.
	update := &tablepb.Update{UpdatedFragments: updated, Mode: tablepb.Update_REWRITE_COLUMNS}
	for _, id := range replacedIDs {
		update.RewrittenFields = append(update.RewrittenFields, uint32(id))
	}
	return &tablepb.Transaction{Operation: &tablepb.Transaction_Update{Update: update}}, nil
}

// load reads the version that the files were computed from, and checks that they line up with its fragments.
func (c *columnCommit) load(ctx context.Context, latest *manifest.Manifest) (err error) {
	if err := c.loadRead(ctx, latest); err != nil {
		return err
	}
	_, added := c.splitColumns()
	c.byFragment, c.addsColumns = map[uint64]File{}, len(added.Fields)+len(c.Dropped) > 0
	for _, file := range c.files {
		f := c.read.Fragment(file.Fragment)
		if f == nil || int64(f.PhysicalRows) != file.Rows {
			return failure.Invalid.Errorf("the data file %q has %d rows for fragment %d, which does not match version %d of %s",
				file.Name, file.Rows, file.Fragment, c.ReadVersion, c.URI)
		}
		c.byFragment[f.Id] = file
	}
	return nil
}

// reliesOn reports whether the write holds results for a fragment. In a new column, the nulls of one without a file count.
func (c *columnCommit) reliesOn(fragment uint64) bool {
	_, written := c.byFragment[fragment]
	return written || c.addsColumns && c.read.Fragment(fragment) != nil
}

// rowConflict finds a commit after which a computed value would land on the wrong row, on none, or on changed inputs.
func (c *columnCommit) rowConflict(latest *manifest.Manifest, since []*table.Change) *table.Conflict {
	if len(since) == 0 {
		return nil
	}
	emptied, toucher := map[uint64]bool{}, map[uint64]*table.Change{}
	for _, change := range since {
		for _, id := range change.Touched {
			switch {
			case !c.reliesOn(id):
			case change.Operation == table.Rewrite:
				return change.Retryable("it compacted fragment %d", id)
			case change.MovesRows:
				return change.Retryable("it updated rows of fragment %d", id)
			}
			toucher[id] = change
		}
		if change.Operation == table.Merge && change.MovesRows {
			return change.Retryable("it updated rows as it added columns")
		}
		for _, id := range change.Emptied {
			emptied[id] = true
		}
	}

	inputs := c.watched(latest, c.Inputs)
	replaced, _ := c.splitColumns()
	inputsAndOutputs := append(c.watched(latest, replaced.Names()), inputs...)
	for _, then := range c.read.Fragments {
		now := latest.Fragment(then.Id)
		if !c.reliesOn(then.Id) || now == nil && emptied[then.Id] || now != nil && sameFiles(then, now) {
			continue
		}
		culprit := toucher[then.Id]
		if culprit == nil {
			culprit = blame(since, table.Merge, table.Project)
		}
		if now == nil || now.PhysicalRows != then.PhysicalRows {
			return culprit.Retryable("fragment %d is gone, or has other rows", then.Id)
		}
		columns := inputs
		if _, written := c.byFragment[then.Id]; written {
			columns = inputsAndOutputs
		}
		for _, column := range columns {
			if c.read.Provenance(then, column.then) != latest.Provenance(now, column.now) {
				return culprit.Retryable("it rewrote column %q in fragment %d", column.then.Name, then.Id)
			}
		}
	}
	return nil
}

func sameFiles(a, b *tablepb.Fragment) bool {
	return a.PhysicalRows == b.PhysicalRows && slices.EqualFunc(a.Files, b.Files, func(a, b *tablepb.DataFile) bool {
		return a.Path == b.Path && slices.Equal(a.Fields, b.Fields)
	})
}

type columnPair struct{ then, now *schema.Field }

// watched pairs columns of the read version with what they have become, following renames.
// A column that was dropped has no values to disagree with, so it is left out.
func (c *columnCommit) watched(latest *manifest.Manifest, names []string) []columnPair {
	var pairs []columnPair
	for _, name := range names {
		then := c.read.Schema.Column(name)
		if i := slices.IndexFunc(latest.Schema.Fields, func(f *schema.Field) bool { return f.ID == then.ID }); i >= 0 {
			pairs = append(pairs, columnPair{then, latest.Schema.Fields[i]})
		} else if now := latest.Schema.Column(name); now != nil {
			pairs = append(pairs, columnPair{then, now})
		}
	}
	return pairs
}

// supersede strikes fields from the records of a fragment's files, and drops those that it leaves without a use.
func supersede(files []*tablepb.DataFile, ids []int32, columns *schema.Schema) []*tablepb.DataFile {
	return slices.DeleteFunc(files, func(file *tablepb.DataFile) bool {
		struck := false
		for i, id := range file.Fields {
			if slices.Contains(ids, id) {
				file.Fields[i], struck = superseded, true
			}
		}
		return struck && !slices.ContainsFunc(columns.Fields, func(f *schema.Field) bool { return manifest.Holds(file, f) })
	})
}
