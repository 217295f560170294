// Package starter starts, watches and cancels lanceflow jobs from Go.
package starter

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"go.temporal.io/api/enums/v1"
	"go.temporal.io/api/serviceerror"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/temporal"

	"github.com/lanceflow/lanceflow/internal/job/definition"
	"github.com/lanceflow/lanceflow/internal/job/protocol"
	"github.com/lanceflow/lanceflow/pipeline"
	"github.com/lanceflow/lanceflow/workflows"
)

// Options adjusts how a job starts.
type Options struct {
	// TaskQueue is the queue of the job's workflow. The default is [workflows.DefaultTaskQueue].
	TaskQueue string
	// Fresh abandons an unfinished job of the same name, running or not, and starts over.
	Fresh bool
	// RequestID is for a caller that may crash before it sees the result: starting again with
	// the same value returns the result of the job that it completed, instead of a new job.
	RequestID string
}

// Start checks a pipeline and runs it under the workflow ID [pipeline.Pipeline.Job].
// If the same pipeline is running on that task queue already, it returns that job. It takes over from one that is being cancelled.
// A mistake in the pipeline is a [*pipeline.Error], and nothing then reaches Temporal.
func Start(ctx context.Context, c client.Client, p pipeline.Pipeline, options Options) (*Job, error) {
	prepared, err := definition.Prepare(p)
	if err != nil {
		return nil, err
	}
	start := client.StartWorkflowOptions{
		ID:            p.Job(),
		TaskQueue:     options.TaskQueue,
		StaticSummary: protocol.JobSummary(prepared),
		StaticDetails: protocol.StagesTable(prepared),

		WorkflowExecutionErrorWhenAlreadyStarted: true,
	}
	if start.TaskQueue == "" {
		start.TaskQueue = workflows.DefaultTaskQueue
	}
	if options.Fresh {
		start.WorkflowIDConflictPolicy = enums.WORKFLOW_ID_CONFLICT_POLICY_TERMINATE_EXISTING
	}
	arguments := []any{p}
	if extra := (protocol.RunOptions{Fresh: options.Fresh, Request: options.RequestID}); extra != (protocol.RunOptions{}) {
		arguments = append(arguments, extra)
	}
	run, err := c.ExecuteWorkflow(ctx, start, workflows.Type, arguments...)
	if running, ok := errors.AsType[*serviceerror.WorkflowExecutionAlreadyStarted](err); ok {
		job := &Job{client: c, id: p.Job(), runID: running.RunId}
		if ended, err := job.endIfCancelled(ctx); err != nil {
			return nil, err
		} else if ended {
			return Start(ctx, c, p, options)
		}
		if err := job.requireSame(ctx, prepared, start.TaskQueue); err != nil {
			return nil, err
		}
		return job, nil
	}
	if err != nil {
		return nil, fmt.Errorf("starting job %q: %w", p.Job(), err)
	}
	return &Job{client: c, id: run.GetID(), runID: run.GetRunID()}, nil
}

// endIfCancelled ends a run whose cancellation still waits for a worker or a commit.
// That is as safe as a crash: the next run continues from the job's records.
func (j *Job) endIfCancelled(ctx context.Context) (bool, error) {
	description, err := j.client.DescribeWorkflowExecution(ctx, j.id, j.runID)
	if err != nil {
		return false, fmt.Errorf("reading the running job %q: %w", j.id, err)
	}
	if !description.GetWorkflowExtendedInfo().GetCancelRequested() {
		return false, nil
	}
	err = j.client.TerminateWorkflow(ctx, j.id, j.runID, "cancelled, and then started again")
	if _, endedByItself := errors.AsType[*serviceerror.NotFound](err); err != nil && !endedByItself {
		return false, fmt.Errorf("ending the cancelled job %q: %w", j.id, err)
	}
	return true, nil
}

// requireSame keeps an edit from being silently ignored because the job is still running.
func (j *Job) requireSame(ctx context.Context, wanted pipeline.Pipeline, queue string) error {
	first, err := j.client.GetWorkflowHistory(ctx, j.id, j.runID, false, enums.HISTORY_EVENT_FILTER_TYPE_ALL_EVENT).Next()
	if err != nil {
		return fmt.Errorf("reading the running job %q: %w", j.id, err)
	}
	const advice = "cancel it, which keeps its finished shards, and start again"
	started := first.GetWorkflowExecutionStartedEventAttributes()
	if theirs := started.GetTaskQueue().GetName(); theirs != queue {
		return fmt.Errorf("job %q is running on the task queue %q, not %q; name that queue to watch it, or %s", j.id, theirs, queue, advice)
	}
	if inputs := started.GetInput().GetPayloads(); len(inputs) > 0 {
		running, err := definition.Parse(inputs[0].GetData())
		theirs, _ := json.Marshal(running)
		ours, _ := json.Marshal(wanted)
		if err == nil && string(theirs) == string(ours) {
			return nil
		}
	}
	return fmt.Errorf("job %q is running with a different pipeline; %s", j.id, advice)
}

// Job is a handle on a job's workflow.
type Job struct {
	client    client.Client
	id, runID string
}

// Attach returns the latest run of the job with this ID. It makes no call.
func Attach(c client.Client, id string) *Job { return &Job{client: c, id: id} }

// AttachRun is [Attach] for one of the job's runs.
func AttachRun(c client.Client, id, runID string) *Job { return &Job{client: c, id: id, runID: runID} }

// ID returns the job's workflow ID.
func (j *Job) ID() string { return j.id }

// RunID returns the run that [Start] began or found. It is empty after [Attach].
func (j *Job) RunID() string { return j.runID }

// ErrCancelled is the error of a job that was cancelled.
var ErrCancelled = errors.New("the job was cancelled; running it again keeps its finished shards")

// Wait returns the job's result. The end of ctx stops the waiting, not the job.
// A job that failed gives a [*temporal.ApplicationError] in its error's chain, whose type classifies the cause.
func (j *Job) Wait(ctx context.Context) (pipeline.Result, error) {
	var result pipeline.Result
	err := j.client.GetWorkflow(ctx, j.id, j.runID).Get(ctx, &result)
	if application, ok := errors.AsType[*temporal.ApplicationError](err); ok {
		return result, jobError{application}
	}
	if temporal.IsCanceledError(err) {
		return result, ErrCancelled
	}
	if temporal.IsTerminatedError(err) {
		return result, fmt.Errorf("the job was terminated, or replaced by a fresh start: %w", errors.Unwrap(err))
	}
	return result, j.explain(err)
}

// jobError shows the job's own message, without the SDK's decoration.
type jobError struct{ cause *temporal.ApplicationError }

func (e jobError) Error() string { return e.cause.Message() }
func (e jobError) Unwrap() error { return e.cause }

// Progress asks a worker how far the job has come. It works on a finished job too.
func (j *Job) Progress(ctx context.Context) (pipeline.Progress, error) {
	var progress pipeline.Progress
	answer, err := j.client.QueryWorkflow(ctx, j.id, j.runID, workflows.ProgressQuery)
	if err != nil {
		return progress, j.explain(err)
	}
	return progress, answer.Get(&progress)
}

// Cancel asks the job to stop. The stage under way publishes nothing, unless its commit
// has begun, and keeps its finished shards for the next run.
func (j *Job) Cancel(ctx context.Context) error {
	return j.explain(j.client.CancelWorkflow(ctx, j.id, j.runID))
}

func (j *Job) explain(err error) error {
	if _, ok := errors.AsType[*serviceerror.NotFound](err); ok {
		return fmt.Errorf("there is no job %q on this Temporal server: %w", j.id, err)
	}
	return err
}
