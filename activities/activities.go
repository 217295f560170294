// Package activities is the engine as Temporal sees it: it adds heartbeats, confinement,
// metrics, and the difference between errors that are worth retrying and those that are not.
//
// Most programs use package worker, which registers them together with the workflows.
package activities

import (
	"cmp"
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/worker"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/foundation/location"
	"github.com/lanceflow/lanceflow/internal/foundation/storage"
	"github.com/lanceflow/lanceflow/internal/foundation/text"
	"github.com/lanceflow/lanceflow/internal/job/catalog"
	"github.com/lanceflow/lanceflow/internal/job/definition"
	"github.com/lanceflow/lanceflow/internal/job/engine"
	"github.com/lanceflow/lanceflow/internal/job/protocol"
	"github.com/lanceflow/lanceflow/internal/job/steps"
	"github.com/lanceflow/lanceflow/pipeline"
	"github.com/lanceflow/lanceflow/transform"
)

// maxErrorBytes keeps a failure far below Temporal's limit on payloads.
const maxErrorBytes = 16 << 10

// Options configures the activities. Every field is optional.
type Options struct {
	// Transforms are what pipelines may name in a map step.
	Transforms transform.Registry
	// TaskQueues are the queues that this process serves. A job fails at once if a stage
	// that runs on one of them, or on the job's own, names a transform that it lacks.
	TaskQueues []string
	// Allow confines reads and writes to these folders and bucket prefixes.
	Allow []string
	// Logger receives the transforms' stderr. The default is [slog.Default].
	Logger *slog.Logger
}

// Activities is the activities of one process, which share its transforms and caches.
type Activities struct {
	engine  *engine.Engine
	runtime *steps.Runtime
	allow   []string
	log     *slog.Logger
	running atomic.Int64
	// life ends when the worker can wait for its activities no longer.
	life      context.Context
	interrupt context.CancelFunc
}

// New starts nothing: a transform is loaded for its first shard.
func New(options Options) (*Activities, error) {
	if err := location.CheckPrefixes(options.Allow); err != nil {
		return nil, err
	}
	log := cmp.Or(options.Logger, slog.Default())
	runtime := steps.NewRuntime(options.Transforms, log)
	a := &Activities{engine: engine.New(catalog.Kinds{}, runtime, options.TaskQueues), runtime: runtime, allow: options.Allow, log: log}
	a.life, a.interrupt = context.WithCancel(context.Background())
	return a, nil
}

// Register adds the activities to a worker.
func (a *Activities) Register(registry worker.ActivityRegistry) {
	register(a, registry, protocol.OpenJob, a.openJob)
	register(a, registry, protocol.PlanStage, a.planStage)
	register(a, registry, protocol.ListShards, a.engine.ListShards)
	register(a, registry, protocol.RunShard, a.runShard)
	register(a, registry, protocol.CommitStage, a.commitStage)
	register(a, registry, protocol.CleanUp, a.cleanUp)
	register(a, registry, protocol.FinishJob, a.finishJob)
}

// Interrupt ends the running activities, with a failure that hands them to another worker at once.
func (a *Activities) Interrupt() { a.interrupt() }

// Close is for when the workers have stopped. It gives the last activities up to four seconds
// to remove their unfinished files, and ends the transforms' processes.
func (a *Activities) Close() {
	for deadline := time.Now().Add(4 * time.Second); a.running.Load() > 0 && time.Now().Before(deadline); {
		time.Sleep(5 * time.Millisecond)
	}
	a.runtime.Close()
}

func register[In, Out any](a *Activities, registry worker.ActivityRegistry, name string, do func(context.Context, In) (Out, error)) {
	registry.RegisterActivityWithOptions(func(ctx context.Context, request In) (Out, error) {
		a.running.Add(1)
		defer a.running.Add(-1)
		var latest progress
		ctx, stop := context.WithCancel(context.WithValue(storage.Confine(ctx, a.allow), progressKey{}, &latest))
		var beating sync.WaitGroup
		beating.Go(func() { heartbeat(ctx, &latest) })
		defer beating.Wait()
		defer stop()
		defer context.AfterFunc(a.life, stop)()

		result, err := do(ctx, request)
		if err != nil && a.life.Err() != nil {
			return result, temporal.NewApplicationErrorWithOptions("the worker was stopped before the attempt could finish", protocol.WorkerStopped,
				temporal.ApplicationErrorOptions{NextRetryDelay: time.Millisecond})
		}
		return result, forTemporal(ctx, err)
	}, activity.RegisterOptions{Name: name})
}

func forTemporal(ctx context.Context, err error) error {
	if err == nil {
		return nil
	}
	if ctx.Err() != nil { // whatever broke then says nothing about the job
		return ctx.Err()
	}
	message := text.Shorten(err.Error(), maxErrorBytes)
	if kind, permanent := failure.KindOf(err); permanent {
		return temporal.NewNonRetryableApplicationError(message, string(kind), nil)
	}
	if beat := ctx.Value(progressKey{}).(*progress).Load(); beat != nil && beat.Refund() > 0 {
		return temporal.NewApplicationError(message, "Error", beat) // as a timeout has its last heartbeat
	}
	return temporal.NewApplicationError(message, "Error")
}

// abridge bounds the free text in results, so that those of all a job's stages fit in one payload.
func abridge(results ...*pipeline.StageResult) {
	const maxBytes = 3000
	for _, result := range results {
		if result == nil {
			continue
		}
		for _, lines := range [][]string{result.FirstErrors, result.Warnings} {
			for i, line := range lines {
				lines[i] = text.Shorten(line, maxBytes/(len(result.FirstErrors)+len(result.Warnings)))
			}
		}
	}
}

func (a *Activities) openJob(ctx context.Context, request protocol.OpenRequest) (*protocol.Opened, error) {
	opened, err := a.engine.OpenJob(ctx, request)
	if err == nil {
		abridge(opened.Done...)
		for i := 0; opened.Completed != nil && i < len(opened.Completed.Stages); i++ {
			abridge(&opened.Completed.Stages[i])
		}
	}
	return opened, err
}

func (a *Activities) planStage(ctx context.Context, request protocol.PlanRequest) (*protocol.Planned, error) {
	request.Run = activity.GetInfo(ctx).WorkflowExecution.RunID
	planned, err := a.engine.PlanStage(ctx, request)
	if err == nil {
		abridge(planned.Done)
	}
	return planned, err
}

func (a *Activities) commitStage(ctx context.Context, request protocol.CommitRequest) (*pipeline.StageResult, error) {
	request.Run = activity.GetInfo(ctx).WorkflowExecution.RunID
	result, err := a.engine.CommitStage(ctx, request)
	abridge(result)
	if err == nil && !result.Skipped {
		metrics, counted := activity.GetMetricsHandler(ctx), *result
		metrics.Counter("lanceflow_commits").Inc(1)
		if request.Stage != nil {
			counted.Mode = definition.KindOf(request.Stage.Write)
		}
		for _, count := range protocol.Counts(counted) {
			metrics.Counter("lanceflow_" + count.Metric).Inc(count.N)
		}
		activity.GetLogger(ctx).Info("Stage committed", "stage", result.Name, "uri", result.URI, "version", result.Version)
	}
	return result, err
}

func (a *Activities) cleanUp(ctx context.Context, ref protocol.StageRef) (struct{}, error) {
	return struct{}{}, a.engine.CleanUp(ctx, ref)
}

func (a *Activities) finishJob(ctx context.Context, request protocol.FinishRequest) (struct{}, error) {
	tidying, err := a.engine.FinishJob(ctx, request)
	if tidying != nil {
		activity.GetLogger(ctx).Warn("Some of the job's leftovers stay until lanceflow gc", "error", tidying)
	}
	return struct{}{}, err
}
