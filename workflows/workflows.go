// Package workflows holds lanceflow's Temporal workflows. They are deterministic and do no I/O.
//
// Use [ExecuteChild] to run a pipeline from a workflow of your own. To serve pipelines, use package worker.
package workflows

import (
	"cmp"
	"errors"

	"go.temporal.io/api/enums/v1"
	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/job/definition"
	"github.com/lanceflow/lanceflow/internal/job/protocol"
	"github.com/lanceflow/lanceflow/pipeline"
)

const (
	// Type is the workflow type. Its argument is a [pipeline.Pipeline], and it returns a [pipeline.Result].
	// Package starter passes a second one, which callers leave out. To mock the workflow in Temporal's test suite, register
	// a function of your own under this name or, after [Register], give OnWorkflow one more mock.Anything for that argument.
	Type = "LancePipeline"
	// ProgressQuery is the query that returns a [pipeline.Progress].
	ProgressQuery = "progress"
	// DefaultTaskQueue is the queue that workers serve and jobs start on unless told otherwise.
	DefaultTaskQueue = "lanceflow"

	groupType = "LanceShardGroup"
)

// Register adds the workflows to a worker, or to a replayer. Package worker calls it for you.
func Register(registry interface {
	RegisterWorkflowWithOptions(any, workflow.RegisterOptions)
}) {
	registry.RegisterWorkflowWithOptions(runPipeline, workflow.RegisterOptions{Name: Type})
	registry.RegisterWorkflowWithOptions(runGroup, workflow.RegisterOptions{Name: groupType})
}

// ExecuteChild runs a pipeline as a child workflow and waits for its result, which has each
// stage's committed version. It uses ctx's child options: set their TaskQueue to one that
// a lanceflow worker serves, unless the calling workflow runs on such a worker.
func ExecuteChild(ctx workflow.Context, p pipeline.Pipeline) (pipeline.Result, error) {
	var result pipeline.Result
	// Checked here as well, so that a URI with a secret never enters the history.
	prepared, err := definition.Prepare(p)
	if err != nil {
		return result, invalid(err)
	}
	options := workflow.GetChildWorkflowOptions(ctx)
	options.StaticSummary = cmp.Or(options.StaticSummary, protocol.JobSummary(prepared))
	options.StaticDetails = cmp.Or(options.StaticDetails, protocol.StagesTable(prepared))
	err = workflow.ExecuteChildWorkflow(workflow.WithChildOptions(ctx, options), Type, p).Get(ctx, &result)
	return result, err
}

func invalid(err error) error {
	return temporal.NewNonRetryableApplicationError(err.Error(), string(failure.Invalid), nil)
}

// cause returns the type and message of what went wrong, without Temporal's wrapping.
func cause(err error) (kind, message string) {
	if timeout, ok := errors.AsType[*temporal.TimeoutError](err); ok {
		return "Timeout", describeTimeout(timeout)
	}
	if application, ok := errors.AsType[*temporal.ApplicationError](err); ok {
		return application.Type(), application.Message()
	}
	return "Error", err.Error()
}

func describeTimeout(timeout *temporal.TimeoutError) string {
	message := "the attempt took longer than shard_timeout"
	if timeout.TimeoutType() == enums.TIMEOUT_TYPE_HEARTBEAT {
		message = "the worker was silent for heartbeat_timeout: it may have been killed, for instance for lack of memory"
	}
	if earlier, ok := errors.AsType[*temporal.ApplicationError](timeout); ok {
		message += "; an earlier attempt failed with: " + earlier.Message()
	}
	return message
}
