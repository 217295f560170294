package cli

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/lanceflow/lanceflow/internal/commands/render"
	"github.com/lanceflow/lanceflow/internal/foundation/text"
	"github.com/lanceflow/lanceflow/internal/job/definition"
	"github.com/lanceflow/lanceflow/internal/job/trial"
	"github.com/lanceflow/lanceflow/pipeline"
)

type try struct {
	set  settings
	id   string
	rows int64
	json bool
}

type triedJob struct {
	Job    string       `json:"job"`
	Stages []triedStage `json:"stages"`
}

type triedStage struct {
	Name          string            `json:"name"`
	URI           string            `json:"uri"`
	Mode          pipeline.ModeKind `json:"mode"`
	RowsRead      int64             `json:"rows_read"`
	SecondsPerRow float64           `json:"seconds_per_row"`
	WarmUpSeconds float64           `json:"warm_up_seconds"`
	Schema        []pipeline.Field  `json:"schema"`
	Rows          []json.RawMessage `json:"rows"`
	Warnings      []string          `json:"warnings,omitempty"`
}

func newTryCommand() *cobra.Command {
	var t try
	command := &cobra.Command{
		Use:   "try FILE",
		Short: "Run every stage on its first rows and print what comes out, changing no target",
		Args:  cobra.ExactArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			err := printSource(func() error { return t.execute(command, args[0]) })
			if err != nil && command.Context().Err() != nil {
				return errors.New("interrupted")
			}
			return err
		},
	}
	t.set.register(command)
	flags := command.Flags()
	flags.StringVar(&t.id, "id", "", "the job's `ID`, as for run")
	flags.Int64Var(&t.rows, "rows", 10, "read at most `N` rows in each stage")
	flags.BoolVar(&t.json, "json", false, "print JSON, with every row and whole values")
	return command
}

func (t *try) execute(command *cobra.Command, path string) error {
	if t.rows < 1 {
		return usagef("--rows must be at least 1")
	}
	file, err := loadPipeline(path, t.set, t.id, command.ErrOrStderr())
	if err != nil {
		return err
	}
	prepared, err := definition.Prepare(file.Pipeline)
	if err != nil {
		return err
	}
	out, job := command.OutOrStdout(), triedJob{Job: prepared.Job()}
	options := trial.Options{Rows: t.rows, Transforms: declaredTransforms(file), Log: newConsole().logger()}
	err = trial.Run(command.Context(), prepared, options, func(result trial.Result) error {
		if !t.json {
			return t.print(out, result, result.Stage.Name == prepared.Stages[0].Name)
		}
		stage, err := describeTrial(result)
		job.Stages = append(job.Stages, stage)
		return err
	})
	if err == nil && t.json {
		return printJSON(out, job)
	}
	if err == nil && !slices.ContainsFunc(prepared.Stages, func(stage pipeline.Stage) bool { return stage.Maintain == nil }) {
		_, err = fmt.Fprintln(out, "There is nothing to try, because a maintain stage changes no row. lanceflow plan checks it, and says what is due.")
	}
	return err
}

func describeTrial(result trial.Result) (triedStage, error) {
	stage := triedStage{
		Name: result.Stage.Name, URI: result.Stage.Write.URI, Mode: result.Stage.Write.Mode.Kind, RowsRead: result.RowsRead,
		SecondsPerRow: result.PerRow.Seconds(), WarmUpSeconds: result.WarmUp.Seconds(), Rows: []json.RawMessage{}, Warnings: result.Warnings,
	}
	if result.Rows == nil {
		return stage, nil
	}
	stage.Schema = fieldsOf(result.Rows.Schema())
	var lines bytes.Buffer
	rows, err := array.NewRecordReader(result.Rows.Schema(), []arrow.RecordBatch{result.Rows})
	if err == nil {
		err = render.JSONLines(&lines, rows)
	}
	for line := range bytes.Lines(lines.Bytes()) {
		stage.Rows = append(stage.Rows, line)
	}
	return stage, err
}

func (t *try) print(out io.Writer, result trial.Result, isFirst bool) error {
	var head strings.Builder
	if !isFirst {
		head.WriteString("\n")
	}
	var rows int64
	if result.Rows != nil {
		rows = result.Rows.NumRows()
	}
	write, fate := result.Stage.Write, "out"
	if write.Mode.Kind == pipeline.ModeDelete {
		fate = "to delete"
	}
	fmt.Fprintf(&head, "Stage %s: %s %s\n  %s in, %s %s", result.Stage.Name, write.Mode.Kind, write.URI, count(result.RowsRead, "row"), humanize.Comma(rows), fate)
	if result.RowsRead > 0 {
		fmt.Fprintf(&head, "; %s per row", roughly(result.PerRow))
	}
	if result.WarmUp > 0 {
		fmt.Fprintf(&head, ", after %s to warm up", roughly(result.WarmUp))
	}
	head.WriteString("\n")
	printWarnings(&head, result.Warnings)
	if _, err := io.WriteString(out, text.Terminal(head.String())); err != nil || rows == 0 {
		return err
	}
	err := render.Folded(out, result.Rows.NewSlice(0, min(rows, t.rows)), screenWidth())
	if err == nil && rows > t.rows {
		_, err = fmt.Fprintf(out, "and %s more, which --json prints\n", humanize.Comma(rows-t.rows))
	}
	return err
}

// roughly keeps two digits.
func roughly(d time.Duration) time.Duration {
	unit := time.Duration(1)
	for d/unit >= 100 {
		unit *= 10
	}
	return d.Round(unit)
}
