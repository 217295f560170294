package cli

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/lanceflow/lanceflow/internal/job/definition"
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

// describeStaleness says what a refresh would do, and why.
func describeStaleness(rows kind.Staleness) string {
	var causes []string
	note := func(rows int64, cause string) {
		if rows > 0 {
			causes = append(causes, humanize.Comma(rows)+" "+cause)
		}
	}
	note(rows.New, "new")
	note(rows.InputsChanged, "with changed inputs")
	note(rows.StepsChanged, "from other steps")
	note(rows.OutputsChanged, "with overwritten outputs")
	note(rows.Failed, "that failed")
	note(rows.Kept, "kept as they are")
	if causes == nil {
		return "all are current"
	}
	line := fmt.Sprintf("%s to compute, %s to reuse", humanize.Comma(rows.Compute), humanize.Comma(rows.Reuse))
	if rows.Pending > 0 {
		line += fmt.Sprintf(", %s beyond max_rows", humanize.Comma(rows.Pending))
	}
	return line + " (" + strings.Join(causes, ", ") + ")"
}

// describeMaintenance takes "to be " for work that is due.
func describeMaintenance(m pipeline.Maintenance, tense string) string {
	var parts []string
	for _, index := range m.Indexes {
		part := fmt.Sprintf("index %s %s%s", index.Name, tense, index.Action)
		if index.RowsIndexed+index.RowsLeftOut > 0 {
			part += " with " + count(index.RowsIndexed, "row")
		}
		if index.RowsLeftOut > 0 {
			part += fmt.Sprintf(", leaving out %s without a usable vector", humanize.Comma(index.RowsLeftOut))
		}
		parts = append(parts, part)
	}
	if m.FragmentsRemoved > 0 {
		part := count(m.FragmentsRemoved, "fragment") + " into " + humanize.Comma(int64(m.FragmentsAdded))
		if m.RowsPurged > 0 {
			part += ", without " + count(m.RowsPurged, "deleted row")
		}
		parts = append(parts, part)
	}
	if m.GroupsLeft > 0 {
		parts = append(parts, count(m.GroupsLeft, "group")+" left for next time, having been changed meanwhile")
	}
	if m.FilesRemoved > 0 {
		parts = append(parts, fmt.Sprintf("%s %sremoved (%s, %s)", count(m.VersionsRemoved, "version"), tense, count(m.FilesRemoved, "file"), humanize.Bytes(uint64(m.BytesRemoved))))
	}
	return cmp.Or(strings.Join(parts, "; "), "nothing is due")
}

// describeChanges sums up what a sync, a merge, a delete, a refresh or a maintain stage did, and is "" for other modes.
func describeChanges(mode pipeline.ModeKind, result pipeline.StageResult) string {
	if result.Maintenance != nil {
		return describeMaintenance(*result.Maintenance, "")
	} else if mode == definition.Refresh {
		line := fmt.Sprintf("rows: %s computed, %s reused", humanize.Comma(result.RowsRead), humanize.Comma(result.RowsReused))
		if result.RowsPending > 0 {
			line += fmt.Sprintf(", %s pending", humanize.Comma(result.RowsPending))
		}
		return line
	}
	rows := describeRows(mode, kind.Changes{Inserted: &result.RowsInserted, Updated: &result.RowsUpdated, Deleted: &result.RowsDeleted, Unchanged: &result.RowsUnchanged})
	if rows == "" {
		return ""
	} else if result.Files == nil {
		return "rows: " + rows
	}
	return "files: " + describeFiles(*result.Files) + "; rows: " + rows
}
