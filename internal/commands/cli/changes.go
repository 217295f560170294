package cli

import (
	"fmt"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/lanceflow/lanceflow/internal/job/kind"
	"github.com/lanceflow/lanceflow/pipeline"
)

func describeFiles(files pipeline.FileCounts) string {
	return fmt.Sprintf("%s added, %s changed, %s removed, %s unchanged",
		humanize.Comma(files.Added), humanize.Comma(files.Changed), humanize.Comma(files.Removed), humanize.Comma(files.Unchanged))
}

// describeRows spells the counts that a mode has, and is "" for one that only writes.
func describeRows(mode pipeline.ModeKind, rows kind.Changes) string {
	var known, unknown []string
	note := func(rows *int64, word string) {
		if rows == nil {
			unknown = append(unknown, word)
		} else {
			known = append(known, humanize.Comma(*rows)+" "+word)
		}
	}
	switch mode {
	case pipeline.ModeSync, pipeline.ModeMerge:
		if note(rows.Inserted, "inserted"); mode == pipeline.ModeMerge {
			note(rows.Updated, "updated")
		}
		note(rows.Deleted, "deleted")
		note(rows.Unchanged, "unchanged")
	case pipeline.ModeDelete:
		note(rows.Deleted, "deleted")
	}
	if len(unknown) > 0 {
		known = append(known, "only a run can count those "+strings.Join(unknown, ", "))
	}
	return strings.Join(known, ", ")
}

// describeChanges sums up what a sync, a merge or a delete did, and is "" for other modes.
func describeChanges(mode pipeline.ModeKind, result pipeline.StageResult) string {
	rows := describeRows(mode, kind.Changes{Inserted: &result.RowsInserted, Updated: &result.RowsUpdated, Deleted: &result.RowsDeleted, Unchanged: &result.RowsUnchanged})
	if rows == "" {
		return ""
	} else if result.Files == nil {
		return "rows: " + rows
	}
	return "files: " + describeFiles(*result.Files) + "; rows: " + rows
}
