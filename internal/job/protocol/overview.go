package protocol

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/lanceflow/lanceflow/internal/foundation/text"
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
		fmt.Fprintf(&rows, "| %s | %s | %s | %s |\n", cell(stage.Name), cell(strings.Join(stage.Read.URI, ", ")), stage.Write.Mode.Kind, cell(stage.Write.URI))
	}
	return rows.String()
}

// ProgressTable is a table of how far each stage has come.
func ProgressTable(progress pipeline.Progress) string {
	var rows strings.Builder
	rows.WriteString("| Stage | State | Shards | Rows read | Rows written | Version |\n|---|---|---|---|---|---|\n")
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
		fmt.Fprintf(&rows, "| %s | %s | %s | %s | %s | %s |\n",
			text.Markdown(stage.Name), StateWord(stage), shards, humanize.Comma(stage.RowsRead), humanize.Comma(stage.RowsWritten), version)
	}
	return rows.String()
}

// StateWord is the word for how a stage stands.
func StateWord(stage pipeline.StageProgress) string {
	if stage.Skipped {
		return "skipped"
	}
	return string(stage.State)
}
