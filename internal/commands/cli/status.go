package cli

import (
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
}

func (s *jobStatus) complete(result pipeline.Result) {
	s.State, s.Result, s.Stages = jobCompleted, &result, nil
	for _, stage := range result.Stages {
		s.Stages = append(s.Stages, pipeline.StageProgress{
			Name: stage.Name, State: pipeline.StageDone, Skipped: stage.Skipped, Version: stage.Version,
			Shards: stage.Shards, ShardsDone: stage.Shards, ShardsReused: stage.ShardsReused,
			RowsRead: stage.RowsRead, RowsWritten: stage.RowsWritten,
		})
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
		if err := state.load(); errors.Is(err, fs.ErrNotExist) {
			return nil, jobStatus{}, fmt.Errorf("there is no job %q in %s; for one on a server, pass --address", id, l.state)
		} else if err != nil {
			return nil, jobStatus{}, err
		}
		status := state.record.Status
		if status.State != jobRunning {
			return nil, status, nil
		}
		if free, err := state.lock.TryRLock(); free || err != nil {
			state.unlock()
			status.State = jobInterrupted
			return nil, status, err
		}
		options = client.Options{HostPort: state.record.Address}
	}
	c, err := dialQuietly(ctx, options)
	return c, jobStatus{Job: id}, err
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
		switch result, err := job.Wait(ctx); {
		case err == nil:
			s.complete(result)
			return nil
		case errors.Is(err, starter.ErrCancelled):
			s.State = jobCancelled
		default:
			s.State, s.Error = jobFailed, err.Error()
		}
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
			fmt.Fprintln(table, "STAGE\tSTATE\tSHARDS\tREUSED\tFAILED\tROWS READ\tROWS WRITTEN\tVERSION")
		}
		version := "-"
		if stage.Version > 0 {
			version = fmt.Sprint(stage.Version)
		}
		fmt.Fprintf(table, "%s\t%s\t%d/%d\t%d\t%d\t%s\t%s\t%s\n", stage.Name, protocol.StateWord(stage), stage.ShardsDone, stage.Shards,
			stage.ShardsReused, stage.ShardsFailed, humanize.Comma(stage.RowsRead), humanize.Comma(stage.RowsWritten), version)
	}
	err := table.Flush()
	if s.Error != "" {
		fmt.Fprintln(out, text.Terminal(s.Error))
	}
	return err
}
