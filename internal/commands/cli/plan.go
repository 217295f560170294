package cli

import (
	"fmt"
	"io"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/text"
	"github.com/lanceflow/lanceflow/internal/job/catalog"
	"github.com/lanceflow/lanceflow/internal/job/definition"
	"github.com/lanceflow/lanceflow/internal/job/engine"
	"github.com/lanceflow/lanceflow/internal/job/kind"
	"github.com/lanceflow/lanceflow/pipeline"
)

// listedShards is the most shards that the text form shows of a stage.
const listedShards = 10

type plannedJob struct {
	Job    string         `json:"job"`
	Stages []plannedStage `json:"stages"`
}

type plannedStage struct {
	Name string            `json:"name"`
	URI  string            `json:"uri"`
	Mode pipeline.ModeKind `json:"mode"`
	// Committed is set when an unfinished job has this stage behind it.
	Committed *pipeline.StageResult `json:"committed,omitempty"`
	// AfterEarlierStage is set when the shards depend on what an earlier stage writes.
	AfterEarlierStage bool               `json:"after_earlier_stage"`
	SourceFormat      string             `json:"source_format,omitempty"`
	SourceVersion     *uint64            `json:"source_version"`
	InputSchema       []pipeline.Field   `json:"input_schema"`
	OutputSchema      []pipeline.Field   `json:"output_schema"`
	Shards            int                `json:"shards"`
	ShardInputs       []plannedShard     `json:"shard_inputs"`
	Scan              pipeline.ScanStats `json:"scan"`
	// Changes is there for sync, merge and delete.
	*kind.Changes
	// Refresh is there for a refresh that could be tried out. After an earlier stage, it is for the table as it is now.
	Refresh *kind.Staleness `json:"refresh,omitempty"`
	// Maintenance is there for a maintain stage, likewise.
	Maintenance *pipeline.Maintenance `json:"maintenance,omitempty"`
	Warnings    []string              `json:"warnings,omitempty"`
}

type plannedShard struct {
	Input string `json:"input"`
	// Rows is the count before the filter, and nil where the format does not tell it.
	Rows  *int64 `json:"rows"`
	Bytes int64  `json:"bytes"`
}

func newPlanCommand() *cobra.Command {
	var set settings
	var id string
	var asJSON bool
	command := &cobra.Command{
		Use:   "plan FILE",
		Short: "Check a pipeline and show its schemas and shards, writing nothing",
		Args:  cobra.ExactArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			file, err := loadPipeline(args[0], set, id, command.ErrOrStderr())
			if err != nil {
				return err
			}
			return printPlan(command, file, asJSON)
		},
	}
	set.register(command)
	command.Flags().StringVar(&id, "id", "", "the job's `ID`, as for run")
	command.Flags().BoolVar(&asJSON, "json", false, "print the plan as JSON, with every shard")
	return command
}

func printPlan(command *cobra.Command, file *pipeline.File, asJSON bool) error {
	prepared, err := definition.Prepare(file.Pipeline)
	if err != nil {
		return err
	}
	previews, err := engine.New(catalog.Kinds{}, nil, nil).Preview(command.Context(), prepared)
	if err != nil {
		return err
	}
	job := plannedJob{Job: prepared.Job()}
	for _, preview := range previews {
		job.Stages = append(job.Stages, describeStage(preview, file))
	}
	if asJSON {
		return printJSON(command.OutOrStdout(), job)
	}
	var out strings.Builder
	for _, stage := range job.Stages {
		stage.print(&out)
	}
	_, err = io.WriteString(command.OutOrStdout(), text.Terminal(out.String()))
	return err
}

func describeStage(of engine.StagePreview, file *pipeline.File) plannedStage {
	preview := of.Preview
	stage := plannedStage{
		Name: of.Stage.Name, URI: of.Stage.Write.URI, Mode: of.Stage.Write.Mode.Kind, Committed: of.Done,
		AfterEarlierStage: preview.Waits, SourceFormat: preview.Format, InputSchema: fieldsOf(preview.Input), OutputSchema: fieldsOf(preview.Output),
		Shards: len(preview.Shards), ShardInputs: []plannedShard{}, Scan: preview.Scan, Warnings: preview.Warnings,
		Changes: preview.Changes, Refresh: preview.Refresh, Maintenance: preview.Maintenance,
	}
	if preview.SourceVersion != 0 {
		stage.SourceVersion = &preview.SourceVersion
	}
	for _, shard := range preview.Shards {
		planned := plannedShard{Input: shard.Label, Bytes: shard.Bytes}
		if shard.Rows >= 0 {
			planned.Rows = &shard.Rows
		}
		stage.ShardInputs = append(stage.ShardInputs, planned)
	}
	for _, call := range definition.Maps(of.Stage) {
		if _, declared := file.Transforms[call.Transform]; !declared {
			stage.Warnings = append(stage.Warnings, fmt.Sprintf("the file does not declare the transform %q, so a worker must have it", call.Transform))
		}
	}
	return stage
}

func fieldsOf(schema *arrow.Schema) (fields []pipeline.Field) {
	if schema != nil {
		for _, field := range schema.Fields() {
			fields = append(fields, pipeline.Field{Name: field.Name, Type: arrowx.FormatType(field.Type)})
		}
	}
	return fields
}

func (s plannedStage) print(out io.Writer) {
	fmt.Fprintf(out, "Stage %s: %s %s\n", s.Name, s.Mode, s.URI)
	if s.Committed != nil {
		fmt.Fprintf(out, "  Already committed, as version %d.\n", s.Committed.Version)
		printWarnings(out, s.Committed.Warnings)
		return
	}
	printFields(out, "Reads", s.InputSchema)
	printFields(out, "Writes", s.OutputSchema)
	if s.AfterEarlierStage {
		fmt.Fprintln(out, "  Its shards depend on what an earlier stage writes.")
	} else {
		s.printShards(out)
		s.printChanges(out)
	}
	when := ""
	if s.AfterEarlierStage {
		when = ", as the table is now"
	}
	if s.Refresh != nil {
		fmt.Fprintf(out, "  Rows%s: %s\n", when, describeStaleness(*s.Refresh))
	} else if s.Maintenance != nil {
		fmt.Fprintf(out, "  Maintenance%s: %s\n", when, describeMaintenance(*s.Maintenance, "to be "))
	}
	printWarnings(out, s.Warnings)
}

func printWarnings(out io.Writer, warnings []string) {
	for _, warning := range warnings {
		fmt.Fprintln(out, "  Warning:", warning)
	}
}

func printFields(out io.Writer, title string, fields []pipeline.Field) {
	for i, field := range fields {
		if i == 0 {
			fmt.Fprintf(out, "  %s:\n", title)
		}
		fmt.Fprintf(out, "    %s: %s\n", field.Name, field.Type)
	}
}

func (s plannedStage) printShards(out io.Writer) {
	switch {
	case s.Maintenance != nil:
	case s.SourceVersion != nil:
		fmt.Fprintf(out, "  Source: version %d, %s\n", *s.SourceVersion, count(s.Scan.FragmentsScanned, "fragment"))
	case s.InputSchema == nil && s.Shards == 0:
		fmt.Fprintln(out, "  There is nothing to read.")
		return
	default:
		fmt.Fprintf(out, "  Source: %s, %s scanned, %d pruned; %s selected, %d skipped\n", s.SourceFormat,
			count(s.Scan.FragmentsScanned, "file"), s.Scan.FragmentsPruned, count(s.Scan.RowGroupsSelected, "row group"), s.Scan.RowGroupsSkipped)
	}
	if s.Shards > 0 || s.Refresh == nil && s.Maintenance == nil {
		fmt.Fprintf(out, "  %s:\n", count(s.Shards, "shard"))
	}
	for _, shard := range s.ShardInputs[:min(s.Shards, listedShards)] {
		size := humanize.Bytes(uint64(shard.Bytes))
		if shard.Rows != nil {
			size = count(*shard.Rows, "row") + ", " + size
		}
		fmt.Fprintf(out, "    %s (%s)\n", shard.Input, size)
	}
	if s.Shards > listedShards {
		fmt.Fprintf(out, "    and %d more\n", s.Shards-listedShards)
	}
}

func (s plannedStage) printChanges(out io.Writer) {
	if s.Changes == nil {
		return
	} else if s.Files != nil {
		fmt.Fprintln(out, "  Files:", describeFiles(*s.Files))
	}
	fmt.Fprintln(out, "  Rows:", describeRows(s.Mode, *s.Changes))
}
