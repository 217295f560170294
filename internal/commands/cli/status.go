package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"text/tabwriter"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"
	"go.temporal.io/api/enums/v1"
	"go.temporal.io/api/serviceerror"
	"go.temporal.io/sdk/client"

	"github.com/lanceflow/lanceflow/internal/foundation/text"
	"github.com/lanceflow/lanceflow/internal/job/protocol"
	"github.com/lanceflow/lanceflow/pipeline"
	"github.com/lanceflow/lanceflow/starter"
)

const (
	jobRunning     = "running"
	jobCompleted   = "completed"
	jobFailed      = "failed"
	jobCancelled   = "cancelled"
	jobInterrupted = "interrupted"
)

// jobStatus is what lanceflow status prints.
type jobStatus struct {
	Job    string                   `json:"job"`
	State  string                   `json:"state"`
	Stages []pipeline.StageProgress `json:"stages"`
	Result *pipeline.Result         `json:"result,omitempty"`
	Error  string                   `json:"error,omitempty"`
	// Retrying is what has failed so far in a job that is running.
	Retrying []retry `json:"retrying,omitempty"`
}

// end takes what a run has returned.
func (s *jobStatus) end(result pipeline.Result, err error) {
	switch {
	case err == nil:
		s.State, s.Result, s.Stages = jobCompleted, &result, nil
		for _, stage := range result.Stages {
			s.Stages = append(s.Stages, protocol.DoneStage(stage))
		}
	case errors.Is(err, errInterrupted):
		s.State = jobInterrupted
	case errors.Is(err, starter.ErrCancelled):
		s.State = jobCancelled
	default:
		s.State, s.Error = jobFailed, err.Error()
	}
}

// jobLocator finds a job on the configured server or, without one, in the local state.
type jobLocator struct {
	connection
	state string
}

func (l *jobLocator) register(command *cobra.Command) {
	l.connection.register(command)
	command.Flags().StringVar(&l.state, "state", defaultState, "without a server: the `DIR` that lanceflow run used")
}

// locate returns a client if the job has a server now, and otherwise the status that its last local run left.
func (l *jobLocator) locate(ctx context.Context, id string) (client.Client, jobStatus, error) {
	options, err := l.options()
	if err != nil {
		return nil, jobStatus{}, err
	}
	if options.HostPort == "" {
		if l.namespace != "" {
			return nil, jobStatus{}, usagef("--namespace needs a Temporal server: pass --address")
		}
		state := stateOf(l.state, id)
		if status, err := state.status(); errors.Is(err, fs.ErrNotExist) {
			return nil, jobStatus{}, fmt.Errorf("there is no job %q in %s; for one on a server, pass --address", id, l.state)
		} else if err != nil || status.State != jobRunning {
			return nil, status, err
		}
		c, err := dialQuietly(ctx, client.Options{HostPort: state.record.Address})
		return c, jobStatus{Job: id}, err
	}
	c, err := dialQuietly(ctx, options)
	if err != nil {
		return nil, jobStatus{}, err
	}
	return c, jobStatus{Job: latestWorkflow(ctx, c, id)}, nil
}

// latestWorkflow returns a job's ID, or that of the last run of its schedule if that is later. The job's own comes first while it runs.
func latestWorkflow(ctx context.Context, c client.Client, id string) string {
	description, _ := c.DescribeWorkflowExecution(ctx, id, "")
	own := description.GetWorkflowExecutionInfo()
	if own.GetStatus() == enums.WORKFLOW_EXECUTION_STATUS_RUNNING {
		return id
	}
	// Not everyone who may see a job may see schedules.
	brief, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	schedule, _ := findSchedule(brief, c, id)
	if schedule == nil || pipelineAction(schedule) == nil {
		return id
	} else if running := schedule.Info.RunningWorkflows; len(running) > 0 {
		return running[0].WorkflowID
	} else if runs := runsOf(schedule); len(runs) > 0 && runs[len(runs)-1].started.After(own.GetStartTime().AsTime()) {
		return runs[len(runs)-1].id
	}
	return id
}

func newStatusCommand() *cobra.Command {
	var locator jobLocator
	var asJSON bool
	command := &cobra.Command{
		Use:   "status ID",
		Short: "Show a job's progress",
		Args:  cobra.ExactArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			c, status, err := locator.locate(command.Context(), args[0])
			if c != nil {
				defer c.Close()
				err = status.fetch(command.Context(), c, command.ErrOrStderr())
			}
			if err != nil {
				return err
			} else if asJSON {
				return printJSON(command.OutOrStdout(), status)
			}
			return status.print(command.OutOrStdout())
		},
	}
	locator.register(command)
	command.Flags().BoolVar(&asJSON, "json", false, "print the status as JSON")
	return command
}

func isRunning(ctx context.Context, c client.Client, id string) (bool, error) {
	description, err := c.DescribeWorkflowExecution(ctx, id, "")
	if _, absent := errors.AsType[*serviceerror.NotFound](err); absent {
		return false, fmt.Errorf("there is no job %q on this Temporal server", id)
	}
	return description.GetWorkflowExecutionInfo().GetStatus() == enums.WORKFLOW_EXECUTION_STATUS_RUNNING, err
}

func (s *jobStatus) fetch(ctx context.Context, c client.Client, warnings io.Writer) error {
	running, err := isRunning(ctx, c, s.Job)
	if err != nil {
		return err
	}
	job := starter.Attach(c, s.Job)
	s.State = jobRunning
	if !running {
		if s.end(job.Wait(ctx)); s.State == jobCompleted {
			return nil
		}
	} else {
		s.Retrying = retriesOf(pendingActivities(ctx, c, s.Job, ""))
	}
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	progress, err := job.Progress(ctx)
	if err != nil {
		fmt.Fprintln(warnings, "warning: no worker answered, so the stages are not shown")
	}
	s.Stages = progress.Stages
	return nil
}

func (s *jobStatus) print(out io.Writer) error {
	fmt.Fprintf(out, "%s: %s\n", text.Terminal(s.Job), s.State)
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	for i, stage := range s.Stages {
		if i == 0 {
			fmt.Fprintln(table, "STAGE\tSTATE\tSHARDS\tREUSED\tFAILED\tRETRYING\tROWS READ\tROWS WRITTEN\tVERSION\tCHANGES")
		}
		version, retrying := "-", 0
		if stage.Version > 0 {
			version = fmt.Sprint(stage.Version)
		}
		for _, r := range s.Retrying {
			if r.isShard && stage.State == pipeline.StageRunning {
				retrying++
			}
		}
		fmt.Fprintf(table, "%s\t%s\t%d/%d\t%d\t%d\t%d\t%s\t%s\t%s\t%s\n", stage.Name, protocol.StateWord(stage), stage.ShardsDone, stage.Shards,
			stage.ShardsReused, stage.ShardsFailed, retrying, humanize.Comma(stage.RowsRead), humanize.Comma(stage.RowsWritten), version, cmp.Or(stage.Changes, "-"))
	}
	err := table.Flush()
	for _, r := range s.Retrying[:min(len(s.Retrying), listedRetries)] {
		fmt.Fprintln(out, r)
	}
	if more := len(s.Retrying) - listedRetries; more > 0 {
		fmt.Fprintf(out, "and %d more, which --json lists\n", more)
	}
	if s.Error != "" {
		fmt.Fprintln(out, text.Terminal(s.Error))
	}
	return err
}
