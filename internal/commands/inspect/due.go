package inspect

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/dustin/go-humanize/english"

	"github.com/lanceflow/lanceflow/internal/job/kind/maintain"
	"github.com/lanceflow/lanceflow/lanceio"
)

// Due is what lanceflow optimize would do by default, as far as the manifests tell.
type Due struct {
	FragmentsToRewrite int   `json:"fragments_to_rewrite"`
	RowsToPurge        int64 `json:"rows_to_purge"`
	OldVersions        int   `json:"old_versions"`
}

func (r *Report) findDue(table *lanceio.Dataset) {
	groups, err := table.DueGroups(lanceio.CompactParams{})
	if err != nil {
		r.warn("whether a compaction is due is not known: %v", err)
	}
	isDue := map[uint64]bool{}
	for _, id := range slices.Concat(groups...) {
		isDue[id] = true
	}
	for _, fragment := range r.Fragments {
		if isDue[*fragment.ID] {
			r.Due.FragmentsToRewrite, r.Due.RowsToPurge = r.Due.FragmentsToRewrite+1, r.Due.RowsToPurge+*fragment.DeletedRows
		}
	}
	tagged := slices.Collect(maps.Values(r.Tags))
	for _, v := range r.Versions[:max(len(r.Versions)-1, 0)] {
		if time.Since(v.Time) >= maintain.DefaultAge && !slices.Contains(tagged, v.Version) {
			r.Due.OldVersions++
		}
	}
}

func (d Due) print(p page) {
	if d != (Due{}) {
		p.section("Due for lanceflow optimize")
	}
	if d.FragmentsToRewrite > 0 {
		p.line(fmt.Sprintf("%s to rewrite, with %s", english.Plural(d.FragmentsToRewrite, "fragment", ""), english.Plural(int(d.RowsToPurge), "deleted row", "")))
	}
	if d.OldVersions > 0 {
		p.line(english.Plural(d.OldVersions, "version", "") + " older than 7 days")
	}
}
