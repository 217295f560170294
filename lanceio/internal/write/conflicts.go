package write

import (
	"cmp"
	"slices"

	"github.com/lanceflow/lanceflow/lanceio/internal/manifest"
	"github.com/lanceflow/lanceflow/lanceio/internal/schema"
	"github.com/lanceflow/lanceflow/lanceio/internal/table"
)

// check judges the commits since the read version by what needs no look at fragments.
func (c *commit) check(latest *manifest.Manifest, since []*table.Change) error {
	if c.mustCreate {
		return c.exists()
	}
	if len(since) == 0 {
		return nil
	}
	if conflict := cmp.Or(c.op.finalConflict(latest, since), c.op.conflict(latest, since)); conflict != nil {
		return conflict
	}
	return nil
}

func firstConflict(since []*table.Change, judge func(*table.Change) *table.Conflict) *table.Conflict {
	for _, change := range since {
		if conflict := judge(change); conflict != nil {
			return conflict
		}
	}
	return nil
}

// layoutConflict finds a change to the kind of files that the dataset takes, or to where they lie.
func (p *Plan) layoutConflict(latest *manifest.Manifest, since []*table.Change) *table.Conflict {
	if version, err := latest.StorageVersion(); err == nil && version != p.version {
		return blame(since, table.Overwrite).Retryable("the dataset now has file version %s, and this write has %s", version, p.version)
	}
	for _, target := range p.Targets {
		registers := p.registersBases() && findBase(p.InitialBases, target.ID) != nil
		if stored := latest.Base(target.ID); !registers && (stored == nil || !target.samePlace(BaseOf(stored))) {
			return blame(since, table.Overwrite, table.Restore, table.UpdateBases).Retryable("base %d is no longer %s", target.ID, target.Path)
		}
	}
	return nil
}

// schemaConflict finds a change to the existing columns that the files hold. Ids alone do not show it,
// because a dropped column's id can go to a new one.
func schemaConflict(existing *schema.Schema, latest *manifest.Manifest, since []*table.Change) *table.Conflict {
	for _, written := range existing.Fields {
		if !stillFits(written, latest.Schema.Column(written.Name)) {
			return blame(since, table.Merge, table.Project).Retryable("column %q was dropped, renamed or altered", written.Name)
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
