package workflows

import (
	"cmp"
	"encoding/json"
	"fmt"
	"time"

	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"

	"github.com/lanceflow/lanceflow/internal/foundation/text"
	"github.com/lanceflow/lanceflow/internal/job/definition"
	"github.com/lanceflow/lanceflow/internal/job/protocol"
	"github.com/lanceflow/lanceflow/pipeline"
)

// job is one run of a pipeline.
type job struct {
	pipeline pipeline.Pipeline
	ref      protocol.JobRef
	results  []pipeline.StageResult
	progress pipeline.Progress
}

// runPipeline takes raw JSON so that bad input fails with our message, not the SDK's.
func runPipeline(ctx workflow.Context, input json.RawMessage, options protocol.RunOptions) (*pipeline.Result, error) {
	p, err := definition.Parse(input)
	if err != nil {
		return nil, invalid(err)
	}
	j := &job{pipeline: p, progress: pipeline.Progress{Job: p.Job()}}
	for _, stage := range p.Stages {
		j.progress.Stages = append(j.progress.Stages, pipeline.StageProgress{Name: stage.Name, State: pipeline.StageWaiting})
	}
	if err := workflow.SetQueryHandler(ctx, ProgressQuery, func() (pipeline.Progress, error) { return j.progress, nil }); err != nil {
		return nil, err
	}

	announceTargets(ctx, p)
	result, err := j.run(ctx, options)
	switch {
	case err == nil:
		return result, nil
	case temporal.IsCanceledError(err):
		j.stopped(ctx, pipeline.StageCancelled)
		return nil, temporal.NewCanceledError()
	}
	j.stopped(ctx, pipeline.StageFailed)
	kind, message := cause(err)
	return nil, temporal.NewNonRetryableApplicationError(message, kind, nil)
}

func (j *job) run(ctx workflow.Context, options protocol.RunOptions) (*pipeline.Result, error) {
	request := protocol.OpenRequest{Pipeline: j.pipeline, Fresh: options.Fresh}
	request.Request, request.Retries = requestOf(workflow.GetInfo(ctx), options)
	j.update(ctx, 0, func(p *pipeline.StageProgress) { p.State = pipeline.StagePlanning })
	var opened protocol.Opened
	if err := call(ctx, j.pipeline.Stages[0], "check the pipeline and plan", protocol.OpenJob, request, &opened); err != nil {
		return nil, err
	}
	if opened.Completed != nil {
		for _, result := range opened.Completed.Stages {
			j.stageDone(ctx, result)
		}
		opened.Completed.Stages = j.results
		return opened.Completed, nil
	}
	j.ref = opened.Job

	end := protocol.End{Result: &pipeline.Result{Job: j.pipeline.Job()}}
	for position, stage := range j.pipeline.Stages {
		result := opened.Done[position]
		if result == nil {
			run := stageRun{job: j, position: position, stage: stage, round: opened.Round(position)}
			var err error
			if result, err = run.run(ctx, opened.First); temporal.IsCanceledError(err) {
				return nil, err
			} else if err != nil {
				kind, message := cause(err)
				return nil, temporal.NewNonRetryableApplicationError(fmt.Sprintf("stage %q: %s", stage.Name, message), kind, nil)
			}
			opened.First = nil
		}
		j.stageDone(ctx, *result)
		end.Definitions = append(end.Definitions, definition.Digest(stage))
	}
	end.Result.Stages = j.results

	// Everything is published, so it is too late to cancel.
	ctx, _ = workflow.NewDisconnectedContext(ctx)
	err := call(ctx, j.pipeline.Stages[0], "record the job as completed", protocol.FinishJob, protocol.FinishRequest{Job: j.ref, End: end}, nil)
	return end.Result, err
}

// requestOf names what a run is asked to do. A retry or a reset must not begin a second job, and each tick of
// a cron schedule must, although they all share their first run ID and their arguments.
func requestOf(info *workflow.Info, options protocol.RunOptions) (request, retries string) {
	if info.CronSchedule == "" {
		return cmp.Or(options.Request, info.FirstRunID), ""
	}
	if info.Attempt > 1 {
		retries = info.ContinuedExecutionRunID
	}
	return info.OriginalRunID, retries
}

// call runs one of the activities that keep a job's books, on the workflow's own queue.
func call(ctx workflow.Context, stage pipeline.Stage, summary, activity string, request, result any) error {
	ctx = workflow.WithActivityOptions(ctx, workflow.ActivityOptions{
		ActivityID:          activityID(ctx, summary),
		Summary:             text.Summary(summary),
		StartToCloseTimeout: 7 * 24 * time.Hour,
		HeartbeatTimeout:    time.Duration(stage.HeartbeatTimeout),
		RetryPolicy:         retries(max(stage.MaxAttempts, 5)),
		// Other jobs may have hundreds of shards waiting in the same queue.
		Priority: temporal.Priority{PriorityKey: 1},
	})
	return workflow.ExecuteActivity(ctx, activity, request).Get(ctx, result)
}

func retries(attempts int) *temporal.RetryPolicy {
	return &temporal.RetryPolicy{InitialInterval: time.Second, MaximumInterval: time.Minute, MaximumAttempts: int32(attempts)}
}
