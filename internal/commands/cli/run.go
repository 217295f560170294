package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"
	"go.temporal.io/sdk/client"

	"github.com/lanceflow/lanceflow/internal/foundation/text"
	"github.com/lanceflow/lanceflow/internal/job/definition"
	"github.com/lanceflow/lanceflow/pipeline"
	"github.com/lanceflow/lanceflow/starter"
	"github.com/lanceflow/lanceflow/workflows"
)

const (
	defaultState   = ".lanceflow"
	transformsNote = "note: the file's transforms are not sent; workers take them from lanceflow worker --transforms FILE"
)

// run holds the flags of the run command.
type run struct {
	connection
	set                              settings
	id, state, taskQueue             string
	slots                            int
	fresh, detach, ui, json, verbose bool

	stdout  io.Writer
	console *console
}

func newRunCommand() *cobra.Command {
	var r run
	command := &cobra.Command{
		Use:   "run FILE",
		Short: "Run a pipeline, or continue it where it stopped",
		Long: `Run a pipeline, or continue it where it stopped.

With no Temporal server configured, the command embeds one, and a worker.
With a server, it submits the job to the workers there and watches it.`,
		Args: cobra.ExactArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			return r.execute(command, func() (*pipeline.File, error) { return loadPipeline(args[0], r.set, r.id, r.console) })
		},
	}
	r.registerFlags(command)
	r.set.register(command)
	command.Flags().StringVar(&r.id, "id", "", "the job's `ID`, which is an idempotency key")
	return command
}

// registerFlags adds those of every command that runs a job.
func (r *run) registerFlags(command *cobra.Command) {
	r.register(command)
	flags := command.Flags()
	flags.BoolVar(&r.fresh, "fresh", false, "abandon an unfinished job and start over")
	flags.BoolVar(&r.json, "json", false, "print the result as JSON")
	flags.StringVar(&r.taskQueue, "task-queue", workflows.DefaultTaskQueue, "the workflow's task queue")
	flags.BoolVar(&r.detach, "detach", false, "with a server: return once the job has started")
	flags.StringVar(&r.state, "state", defaultState, "locally: the `DIR` for the embedded server's files")
	flags.BoolVar(&r.ui, "ui", false, "locally: serve Temporal's Web UI while the job runs")
	flags.IntVar(&r.slots, "slots", 0, "locally: the most shards at once on each task queue (default: the number of cores)")
	flags.BoolVar(&r.verbose, "verbose", false, "locally: show the worker's whole log")
}

func (r *run) execute(command *cobra.Command, load func() (*pipeline.File, error)) error {
	r.stdout, r.console = command.OutOrStdout(), newConsole()
	if r.slots < 0 || r.taskQueue == "" || command.Flags().Changed("id") && r.id == "" {
		return usagef("--slots must be positive, and --id and --task-queue cannot be empty")
	}
	file, err := load()
	if err != nil {
		return err
	}
	options, err := r.options()
	if err != nil {
		return err
	}
	if options.HostPort == "" {
		if err := refuseFlags(command, "needs a Temporal server: pass --address, or start one with lanceflow server", "detach", "namespace"); err != nil {
			return err
		}
		return r.locally(command.Context(), file)
	}
	if err := refuseFlags(command, "applies to local runs, and a Temporal server is configured: "+options.HostPort, "ui", "slots", "verbose"); err != nil {
		return err
	}
	if command.Flags().Changed("state") {
		fmt.Fprintln(r.console, "warning: --state has no effect with a Temporal server")
	}
	return r.remotely(command.Context(), options, file)
}

func (r *run) remotely(ctx context.Context, options client.Options, file *pipeline.File) error {
	if len(file.Transforms) > 0 {
		fmt.Fprintln(r.console, transformsNote)
	}
	c, err := dialQuietly(ctx, options)
	if err != nil {
		return err
	}
	defer c.Close()
	job, err := starter.Start(ctx, c, file.Pipeline, starter.Options{TaskQueue: r.taskQueue, Fresh: r.fresh})
	if err != nil {
		return err
	}
	queues := &queueWatch{client: c, out: r.console, own: r.taskQueue, stages: file.Pipeline.Stages}
	queues.check(ctx, 0)
	if r.detach && r.json {
		return printJSON(r.stdout, map[string]string{"job": job.ID(), "run_id": job.RunID()})
	} else if r.detach {
		_, err := fmt.Fprintln(r.stdout, job.ID())
		return err
	}
	result, err := watch(ctx, c, job, r.console, nil, queues)
	if ctx.Err() != nil {
		return errors.New("stopped watching; the job goes on, and lanceflow status and lanceflow cancel take its ID: " + job.ID())
	} else if err != nil {
		return err
	}
	return r.printResult(file.Pipeline, result)
}

func (r *run) printResult(p pipeline.Pipeline, result pipeline.Result) error {
	for _, stage := range result.Stages {
		for _, warning := range stage.Warnings {
			fmt.Fprintf(r.console, "warning: %s: %s\n", stage.Name, text.Terminal(warning))
		}
		if bad := describeBadRows(stage); bad != "" {
			fmt.Fprintf(r.console, "warning: %s: %s, the first being:\n  %s\n", stage.Name, bad, text.Terminal(strings.Join(stage.FirstErrors, "\n  ")))
		}
	}
	if r.json {
		return printJSON(r.stdout, result)
	}
	for i, stage := range result.Stages {
		line := describeResult(definition.KindOf(p.Stages[i].Write), stage)
		if stage.RowsFailed > 0 {
			line += "; " + count(stage.RowsFailed, "row") + " failed"
		}
		if stage.Tokens > 0 && !stage.Skipped {
			line += "; " + count(stage.Tokens, "token")
		}
		if _, err := fmt.Fprintln(r.stdout, line); err != nil {
			return err
		}
	}
	return nil
}

func describeBadRows(stage pipeline.StageResult) string {
	var parts []string
	if stage.RowsSkipped > 0 {
		parts = append(parts, "skipped "+count(stage.RowsSkipped, "row")+" after errors")
	}
	if stage.RowsFailed > 0 {
		parts = append(parts, "kept "+count(stage.RowsFailed, "failed row")+" with null outputs")
	}
	return strings.Join(parts, ", and ")
}

func describeResult(mode pipeline.ModeKind, stage pipeline.StageResult) string {
	if stage.Skipped {
		return text.Terminal(fmt.Sprintf("%s: skipped, because another run had finished it (%s, version %d of %s)",
			stage.Name, count(stage.RowsWritten, "row"), stage.Version, stage.URI))
	}
	switch changes := describeChanges(mode, stage); {
	case changes != "" && stage.Committed:
		return text.Terminal(fmt.Sprintf("%s: %s; %s is at version %d", stage.Name, changes, stage.URI, stage.Version))
	case changes != "" && stage.Version == 0:
		return text.Terminal(fmt.Sprintf("%s: there are no files, so %s has yet to be created", stage.Name, stage.URI))
	case changes != "":
		return text.Terminal(fmt.Sprintf("%s: %s; %s stays at version %d", stage.Name, changes, stage.URI, stage.Version))
	case !stage.Committed:
		return text.Terminal(fmt.Sprintf("%s: nothing to write; %s stays at version %d", stage.Name, stage.URI, stage.Version))
	}
	line := fmt.Sprintf("%s: wrote %s (%s) in %s", stage.Name, count(stage.RowsWritten, "row"), humanize.Bytes(uint64(stage.BytesWritten)), count(stage.Shards, "shard"))
	if stage.ShardsReused > 0 {
		line += fmt.Sprintf(", %d reused,", stage.ShardsReused)
	}
	line += fmt.Sprintf(" to %s, version %d", stage.URI, stage.Version)
	if stage.RowsReused > 0 {
		line += fmt.Sprintf("; %s took an earlier result", count(stage.RowsReused, "row"))
	}
	if stage.RowsPending > 0 {
		line += fmt.Sprintf("; %s appended meanwhile read null", count(stage.RowsPending, "row"))
	}
	return text.Terminal(line)
}

func count[N int | int64](n N, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return humanize.Comma(int64(n)) + " " + noun
}
