package write

import (
	"slices"

	"github.com/lanceflow/lanceflow/lanceio/internal/manifest"
	"github.com/lanceflow/lanceflow/lanceio/internal/table"
)

// check judges the commits since the read version by what needs no look at fragments.
func (c *commit) check(latest *manifest.Manifest, since []*table.Change) error {
	if c.Mode == Create {
		return c.exists()
	}
	if len(since) == 0 {
		return nil
	}
	conflict := c.finalConflict(latest, since)
	if conflict == nil {
		conflict = c.layoutConflict(latest, since)
	}
	if conflict == nil && c.Mode != Overwrite {
		conflict = c.schemaConflict(latest, since)
	}
	if conflict != nil {
		return conflict
	}
	return nil
}

// finalConflict finds a commit that planning again would not get past.
func (p *Plan) finalConflict(latest *manifest.Manifest, since []*table.Change) *table.Conflict {
	for _, change := range since {
		conflict := change.Replaced()
		if p.Mode == Overwrite {
			conflict = change.Opaque()
		}
		if conflict == nil && p.RequireUnchanged && change.Operation.ChangesData() {
			conflict = change.Final("it changed the rows that this overwrite was computed from, and would be undone")
		}
		if conflict != nil {
			return conflict
		}
	}
	if p.Mode == AddColumns && !p.Replace {
		return p.nameClash(latest, since)
	}
	return nil
}

func (p *Plan) nameClash(latest *manifest.Manifest, since []*table.Change) *table.Conflict {
	_, added := p.splitColumns()
	for _, name := range added.Names() {
		if latest.Schema.Column(name) == nil {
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
		conflict.Retryable = p.Replace
		return conflict
	}
	return nil
}

// layoutConflict finds a change to the kind of files that the dataset takes, or to where they lie.
func (p *Plan) layoutConflict(latest *manifest.Manifest, since []*table.Change) *table.Conflict {
	if version, err := latest.StorageVersion(); err == nil && version != p.version {
		return blame(since, table.Overwrite).Retryable("the dataset now has file version %s, and this write has %s", version, p.version)
	}
	for _, target := range p.Targets {
		registers := p.Mode == Overwrite && findBase(p.InitialBases, target.ID) != nil
		if stored := latest.Base(target.ID); !registers && (stored == nil || !target.samePlace(BaseOf(stored))) {
			return blame(since, table.Overwrite, table.Restore, table.UpdateBases).Retryable("base %d is no longer %s", target.ID, target.Path)
		}
	}
	return nil
}

// schemaConflict finds a change to the existing columns that the files hold. Ids alone do not show it,
// because a dropped column's id can go to a new one.
func (p *Plan) schemaConflict(latest *manifest.Manifest, since []*table.Change) *table.Conflict {
	culprit := blame(since, table.Merge, table.Project)
	existing := p.schema
	if p.Mode == AddColumns {
		existing, _ = p.splitColumns()
	}
	for _, written := range existing.Fields {
		if !stillFits(written, latest.Schema.Column(written.Name)) {
			return culprit.Retryable("column %q was dropped, renamed or altered", written.Name)
		}
	}
	if p.Mode == AddColumns {
		return p.nameClash(latest, since)
	}
	for _, column := range latest.Schema.Fields {
		if !column.Nullable && existing.Column(column.Name) == nil {
			return culprit.Retryable("column %q does not allow nulls, and this write lacks it", column.Name)
		}
	}
	return nil
}

// blame returns the last commit of one of these kinds, or else the last of all.
func blame(since []*table.Change, operations ...table.Operation) *table.Change {
	for _, change := range slices.Backward(since) {
		if slices.Contains(operations, change.Operation) {
			return change
		}
	}
	return since[len(since)-1]
}
