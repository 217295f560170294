package protocol

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/lanceflow/lanceflow/internal/foundation/text"
	"github.com/lanceflow/lanceflow/internal/job/definition"
	"github.com/lanceflow/lanceflow/pipeline"
)

// The functions here write the Markdown that Temporal's Web UI shows for a job.

// JobSummary names a prepared pipeline's job and stages in one line.
func JobSummary(p pipeline.Pipeline) string {
	var names []string
	for _, stage := range p.Stages {
		names = append(names, stage.Name)
	}
	return text.Summary(p.Job() + ": " + strings.Join(names, " → "))
}

// StagesTable is a table of what each stage of a prepared pipeline reads and writes.
func StagesTable(p pipeline.Pipeline) string {
	// Temporal keeps 20 kB of details, and escaping can make a byte seven.
	cell := func(s string) string { return text.Markdown(text.Shorten(s, 800/len(p.Stages))) }
	var rows strings.Builder
	rows.WriteString("| Stage | Reads | Mode | Writes |\n|---|---|---|---|\n")
	for _, stage := range p.Stages {
		fmt.Fprintf(&rows, "| %s | %s | %s | %s |\n", cell(stage.Name), cell(strings.Join(stage.Read.URI, ", ")), definition.KindOf(stage.Write), cell(stage.Write.URI))
	}
	return rows.String()
}

// ProgressTable is a table of how far each stage has come.
func ProgressTable(progress pipeline.Progress) string {
	var rows strings.Builder
	rows.WriteString("| Stage | State | Shards | Rows read | Rows written | Version | Changes |\n|---|---|---|---|---|---|---|\n")
	for _, stage := range progress.Stages {
		version := ""
		if stage.Version > 0 {
			version = strconv.FormatUint(stage.Version, 10)
		}
		shards := fmt.Sprintf("%d of %d", stage.ShardsDone, stage.Shards)
		if stage.ShardsReused > 0 {
			shards += fmt.Sprintf(", %d reused", stage.ShardsReused)
		}
		if stage.ShardsFailed > 0 {
			shards += fmt.Sprintf(", %d failed", stage.ShardsFailed)
		}
		fmt.Fprintf(&rows, "| %s | %s | %s | %s | %s | %s | %s |\n",
			text.Markdown(stage.Name), StateWord(stage), shards, humanize.Comma(stage.RowsRead), humanize.Comma(stage.RowsWritten), version, stage.Changes)
	}
	return rows.String()
}

// DoneStage is the progress of a stage that has its result.
func DoneStage(result pipeline.StageResult) pipeline.StageProgress {
	return pipeline.StageProgress{
		Name: result.Name, State: pipeline.StageDone, Skipped: result.Skipped, Version: result.Version,
		Shards: result.Shards, ShardsDone: result.Shards, ShardsReused: result.ShardsReused,
		RowsRead: result.RowsRead, RowsWritten: result.RowsWritten, RowsFailed: result.RowsFailed, Changes: Changes(result),
	}
}

// Count is one of a result's numbers, with its name as a metric and the words that follow it.
type Count struct {
	Metric, Words string
	N             int64
}

// Counts returns what a stage has done beyond reading and writing rows.
func Counts(result pipeline.StageResult) []Count {
	var computed int64
	if result.Mode == definition.Refresh {
		computed = result.RowsRead
	}
	maintenance, indexed := cmp.Or(result.Maintenance, &pipeline.Maintenance{}), int64(0)
	for _, index := range maintenance.Indexes {
		indexed += index.RowsIndexed
	}
	return []Count{
		{"rows_inserted", "inserted", result.RowsInserted}, {"rows_updated", "updated", result.RowsUpdated}, {"rows_deleted", "deleted", result.RowsDeleted},
		{"rows_computed", "computed", computed}, {"rows_reused", "reused", result.RowsReused},
		{"rows_failed", "failed", result.RowsFailed}, {"rows_skipped", "skipped", result.RowsSkipped}, {"tokens", "tokens", result.Tokens},
		{"rows_indexed", "indexed", indexed}, {"fragments_compacted", "fragments compacted", int64(maintenance.FragmentsRemoved)},
		{"versions_removed", "versions removed", int64(maintenance.VersionsRemoved)},
	}
}

var singular = strings.NewReplacer("tokens", "token", "fragments", "fragment", "versions", "version")

// Changes spells the counts that are not 0.
func Changes(result pipeline.StageResult) string {
	var parts []string
	for _, count := range Counts(result) {
		if count.N == 1 {
			count.Words = singular.Replace(count.Words)
		}
		if count.N > 0 {
			parts = append(parts, humanize.Comma(count.N)+" "+count.Words)
		}
	}
	return strings.Join(parts, ", ")
}

// StateWord is the word for how a stage stands.
func StateWord(stage pipeline.StageProgress) string {
	if stage.Skipped {
		return "skipped"
	}
	return string(stage.State)
}
