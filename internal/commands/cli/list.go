package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"
	"go.temporal.io/api/common/v1"
	"go.temporal.io/api/enums/v1"
	"go.temporal.io/api/serviceerror"
	"go.temporal.io/api/workflowservice/v1"
	"go.temporal.io/sdk/client"
	"golang.org/x/sync/errgroup"

	"github.com/lanceflow/lanceflow/internal/foundation/location"
	"github.com/lanceflow/lanceflow/internal/foundation/text"
	"github.com/lanceflow/lanceflow/internal/job/definition"
	"github.com/lanceflow/lanceflow/internal/job/protocol"
	"github.com/lanceflow/lanceflow/pipeline"
	"github.com/lanceflow/lanceflow/starter"
	"github.com/lanceflow/lanceflow/workflows"
)

const (
	// jobScheduled is the state of a schedule of which Temporal has no run.
	jobScheduled = "scheduled"
	// maxListedRuns bounds the search for --limit different jobs.
	maxListedRuns = 10_000
)

// listedJob is a line of lanceflow list.
type listedJob struct {
	Job string `json:"job"`
	// State and Started are those of the latest run.
	State    string    `json:"state"`
	Started  time.Time `json:"started,omitzero"`
	Schedule *timing   `json:"schedule,omitempty"`
	// Result or Error is that of the latest run that has ended.
	Result *pipeline.Result `json:"result,omitempty"`
	Error  string           `json:"error,omitempty"`

	runs []pastRun
}

type pastRun struct {
	id, runID string
	started   time.Time
}

// list holds the flags of the list command.
type list struct {
	jobLocator
	target string
	limit  int
	json   bool
}

func newListCommand() *cobra.Command {
	var l list
	command := &cobra.Command{
		Use:   "list",
		Short: "Show jobs and schedules, with their last result",
		Args:  cobra.NoArgs,
		RunE:  func(command *cobra.Command, _ []string) error { return l.execute(command) },
	}
	l.register(command)
	command.Flags().StringVar(&l.target, "target", "", "show only those that write this `URI`")
	command.Flags().IntVar(&l.limit, "limit", 50, "the most jobs to show, beside the schedules")
	command.Flags().BoolVar(&l.json, "json", false, "print them as JSON, with whole results")
	return command
}

func (l *list) execute(command *cobra.Command) error {
	options, err := l.options()
	if err != nil {
		return err
	} else if l.limit <= 0 {
		return usagef("--limit must be positive")
	}
	if command.Flags().Changed("target") {
		if l.target, err = absolute(l.target); err == nil {
			l.target, err = location.Normalize(l.target)
		}
		if err != nil {
			return usagef("--target: %w", err)
		}
	}
	var jobs []*listedJob
	var more bool
	if options.HostPort != "" {
		jobs, more, err = l.onServer(command.Context(), options)
	} else if err = refuseFlags(command, "needs a Temporal server: pass --address", "namespace"); err == nil {
		jobs, more, err = l.locally()
	}
	if err != nil {
		return err
	}
	if more {
		defer fmt.Fprintln(command.ErrOrStderr(), "note: older jobs are not shown; see --limit and --target")
	}
	if l.json {
		return printJSON(command.OutOrStdout(), append([]*listedJob{}, jobs...))
	} else if len(jobs) == 0 {
		fmt.Fprintf(command.ErrOrStderr(), "There are no such jobs in %s.\n", cmp.Or(options.HostPort, l.state))
		return nil
	}
	return printJobs(command.OutOrStdout(), jobs)
}

func latestFirst(jobs []*listedJob) {
	slices.SortFunc(jobs, func(a, b *listedJob) int { return cmp.Or(b.Started.Compare(a.Started), cmp.Compare(a.Job, b.Job)) })
}

func (l *list) locally() (jobs []*listedJob, more bool, _ error) {
	entries, err := os.ReadDir(l.state)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, false, err
	}
	for _, entry := range entries {
		if !entry.IsDir() {
			continue
		}
		state := stateIn(filepath.Join(l.state, entry.Name()))
		status, err := state.status()
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return nil, false, err
		}
		if l.target == "" || slices.Contains(state.record.Targets, l.target) {
			jobs = append(jobs, &listedJob{Job: status.Job, State: status.State, Started: state.record.Started, Result: status.Result, Error: status.Error})
		}
	}
	latestFirst(jobs)
	return jobs[:min(len(jobs), l.limit)], len(jobs) > l.limit, nil
}

func (l *list) onServer(ctx context.Context, options client.Options) (jobs []*listedJob, more bool, _ error) {
	c, err := dialQuietly(ctx, options)
	if err != nil {
		return nil, false, err
	}
	defer c.Close()
	byName, err := l.schedules(ctx, c)
	if err == nil {
		more, err = l.addRuns(ctx, c, byName)
	}
	if err != nil {
		return nil, false, err
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(8)
	for _, job := range byName {
		jobs = append(jobs, job)
		group.Go(func() error { return job.fetch(ctx, c) })
	}
	err = group.Wait()
	latestFirst(jobs)
	return jobs, more, err
}

func (l *list) schedules(ctx context.Context, c client.Client) (map[string]*listedJob, error) {
	jobs := map[string]*listedJob{}
	entries, err := c.ScheduleClient().List(ctx, client.ScheduleListOptions{PageSize: 1000})
	if err != nil {
		return nil, err
	}
	for entries.HasNext() {
		entry, err := entries.Next()
		if err != nil {
			return nil, fmt.Errorf("listing schedules: %w", err)
		} else if kind := entry.WorkflowType.Name; kind != workflows.Type && kind != "" { // a new entry has none yet
			continue
		}
		schedule, err := findSchedule(ctx, c, entry.ID)
		if err != nil {
			return nil, err
		} else if schedule != nil && pipelineAction(schedule) != nil && l.wants(pipelineAction(schedule)) {
			jobs[entry.ID] = &listedJob{Job: entry.ID, State: jobScheduled, Schedule: timingOf(schedule), runs: runsOf(schedule)}
		}
	}
	return jobs, nil
}

func (l *list) wants(action *client.ScheduleWorkflowAction) bool {
	if l.target == "" || len(action.Args) == 0 {
		return l.target == ""
	}
	input, _ := action.Args[0].(*common.Payload)
	p, err := definition.Parse(input.GetData())
	return err == nil && slices.Contains(targetsOf(p), l.target)
}

// targetsOf takes a prepared pipeline.
func targetsOf(p pipeline.Pipeline) (targets []string) {
	for _, stage := range p.Stages {
		targets = append(targets, stage.Write.URI)
	}
	return slices.Compact(targets)
}

// runsOf returns the last few that a schedule has started, in order.
func runsOf(schedule *client.ScheduleDescription) (runs []pastRun) {
	for _, action := range schedule.Info.RecentActions {
		if started := action.StartWorkflowResult; started != nil {
			runs = append(runs, pastRun{started.WorkflowID, started.FirstExecutionRunID, action.ActualTime})
		}
	}
	return runs
}

// addRuns adds the runs that no schedule has started, and those of a removed one that still go on.
func (l *list) addRuns(ctx context.Context, c client.Client, jobs map[string]*listedJob) (more bool, _ error) {
	request := &workflowservice.ListWorkflowExecutionsRequest{
		PageSize: 1000, Query: "WorkflowType = '" + workflows.Type + "' AND (TemporalScheduledById IS NULL OR ExecutionStatus = 'Running')",
	}
	if l.target != "" {
		request.Query += " AND " + protocol.TargetQuery(l.target)
	}
	ticks := map[string]bool{}
	for _, job := range jobs {
		for _, run := range job.runs {
			ticks[run.id] = true
		}
	}
	for room, seen := len(jobs)+l.limit, 0; seen < maxListedRuns; {
		page, err := c.ListWorkflow(ctx, request)
		if err != nil {
			return false, fmt.Errorf("listing jobs: %w", err)
		}
		for _, info := range page.GetExecutions() {
			run := pastRun{info.GetExecution().GetWorkflowId(), info.GetExecution().GetRunId(), info.GetStartTime().AsTime()}
			if seen++; ticks[run.id] {
				continue
			} else if jobs[run.id] == nil && len(jobs) == room {
				return true, nil
			} else if jobs[run.id] == nil {
				jobs[run.id] = &listedJob{Job: run.id}
			}
			jobs[run.id].runs = append(jobs[run.id].runs, run)
		}
		if request.NextPageToken = page.GetNextPageToken(); len(request.NextPageToken) == 0 {
			return false, nil
		}
	}
	return true, nil
}

// fetch goes back through the runs until one has ended.
func (j *listedJob) fetch(ctx context.Context, c client.Client) error {
	slices.SortFunc(j.runs, func(a, b pastRun) int { return b.started.Compare(a.started) })
	for _, run := range j.runs {
		description, err := c.DescribeWorkflowExecution(ctx, run.id, run.runID)
		if _, expired := errors.AsType[*serviceerror.NotFound](err); expired {
			continue
		} else if err != nil {
			return fmt.Errorf("job %q: %w", j.Job, err)
		}
		status := jobStatus{State: jobRunning}
		if description.GetWorkflowExecutionInfo().GetStatus() != enums.WORKFLOW_EXECUTION_STATUS_RUNNING {
			status.end(starter.AttachRun(c, run.id, run.runID).Wait(ctx))
		}
		if j.Started.IsZero() {
			j.State, j.Started = status.State, run.started
		}
		if j.Result, j.Error = status.Result, status.Error; status.State != jobRunning {
			break
		}
	}
	return nil
}

func printJobs(out io.Writer, jobs []*listedJob) error {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "JOB\tSTATE\tSTARTED\tSCHEDULE\tLAST RESULT")
	for _, job := range jobs {
		started, schedule := "-", "-"
		if !job.Started.IsZero() {
			started = humanize.Time(job.Started)
		}
		if job.Schedule != nil {
			schedule = job.Schedule.String()
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\n", oneLine(job.Job), job.State, started, schedule, cmp.Or(oneLine(job.outcome()), "-"))
	}
	return table.Flush()
}

func oneLine(s string) string { return text.Terminal(strings.Join(strings.Fields(s), " ")) }

func (j *listedJob) outcome() string {
	if j.Result == nil {
		// After a count of the shards that failed comes the first one's cause.
		lines := strings.SplitN(j.Error, "\n", 3)
		if head, _, isOfShards := strings.Cut(lines[0], "; nothing was published"); isOfShards && len(lines) > 1 {
			lines[0] = head + ";" + lines[1]
		}
		return text.Shorten(lines[0], 200)
	}
	var changes []string
	for _, stage := range j.Result.Stages {
		var parts []string
		if stage.RowsWritten > 0 && stage.RowsInserted+stage.RowsUpdated+stage.RowsDeleted == 0 && stage.Mode != definition.Refresh && stage.Maintenance == nil {
			parts = append(parts, count(stage.RowsWritten, "row")+" written")
		}
		if others := protocol.Changes(stage); others != "" {
			parts = append(parts, others)
		} else if stage.Committed && parts == nil {
			parts = append(parts, fmt.Sprint("version ", stage.Version))
		}
		if parts != nil && !stage.Skipped {
			changes = append(changes, stage.Name+": "+strings.Join(parts, ", "))
		}
	}
	return cmp.Or(strings.Join(changes, "; "), "no change")
}
