package inspect

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/dustin/go-humanize/english"

	"github.com/lanceflow/lanceflow/internal/foundation/location"
	"github.com/lanceflow/lanceflow/internal/job/kind/maintain"
	"github.com/lanceflow/lanceflow/internal/job/ledger"
	"github.com/lanceflow/lanceflow/lanceio"
)

// Due is what lanceflow optimize would do by default.
type Due struct {
	FragmentsToRewrite int   `json:"fragments_to_rewrite"`
	RowsToPurge        int64 `json:"rows_to_purge"`
	OldVersions        int   `json:"old_versions"`
	// UnfinishedJobs have files in the table that no version names, and hold its versions back.
	UnfinishedJobs []string `json:"unfinished_jobs,omitempty"`
}

func (r *Report) findDue(ctx context.Context, table *lanceio.Dataset) {
	var err error
	if r.Due.UnfinishedJobs, err = unfinishedJobs(ctx, table.URI()); err != nil {
		r.warn("whether it has unfinished jobs is not known: %v", err)
	}
	groups, err := table.DueGroups(ctx, lanceio.CompactParams{})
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

func unfinishedJobs(ctx context.Context, uri string) (names []string, _ error) {
	jobs, err := ledger.UnfinishedIn(ctx, uri)
	for _, job := range jobs {
		if hasWork, err := job.HasWork(ctx); err != nil {
			return nil, err
		} else if hasWork {
			names = append(names, job.Name)
		}
	}
	return names, err
}

// explainUnpublished adds to the error for a folder without data that a job has yet to publish any there.
func explainUnpublished(ctx context.Context, uri string, err error) error {
	target, _ := location.Absolute(uri)
	if _, missing := lanceio.Open(ctx, target); errors.Is(missing, lanceio.ErrNotFound) {
		if jobs, _ := ledger.UnfinishedIn(ctx, target); len(jobs) > 0 {
			return fmt.Errorf("%w; the job %q is unfinished there: run it again, or give it up with lanceflow gc", err, jobs[0].Name)
		}
	}
	return err
}

func (d Due) print(p page) {
	if len(d.UnfinishedJobs) > 0 {
		p.section("Unfinished jobs, to run again or to give up with lanceflow gc")
	}
	for _, name := range d.UnfinishedJobs {
		p.line(name)
	}
	if d.FragmentsToRewrite+d.OldVersions > 0 {
		p.section("Due for lanceflow optimize")
	}
	if d.FragmentsToRewrite > 0 {
		line := english.Plural(d.FragmentsToRewrite, "fragment", "") + " to rewrite"
		if d.RowsToPurge > 0 {
			line += ", with " + english.Plural(int(d.RowsToPurge), "deleted row", "")
		}
		p.line(line)
	}
	if d.OldVersions > 0 {
		p.line(english.Plural(d.OldVersions, "version", "") + " older than 7 days")
	}
}
