package workflows

import (
	"fmt"
	"log/slog"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.temporal.io/sdk/converter"
	"go.temporal.io/sdk/interceptor"
	"go.temporal.io/sdk/log"
	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/testsuite"
	"go.temporal.io/sdk/worker"
	"go.temporal.io/sdk/workflow"

	"github.com/lanceflow/lanceflow/internal/job/protocol"
	"github.com/lanceflow/lanceflow/pipeline"
)

// simulation runs the real workflows on a job of one stage, with timers in place of activities.
type simulation struct {
	interceptor.WorkerInterceptorBase
	env *testsuite.TestWorkflowEnvironment

	shards, assemblies int
	laterPhases        []int
	stepsPhase         int
	// shardError and commitError decide how the nth call of a shard or of the commit ends.
	shardError  func(index, call int) error
	commitError func(call int) error

	calls                 map[int]int
	queues                map[int]string
	attempts              []int32 // that each call of a shard was allowed
	running, peak         int
	plans                 int
	commits               []protocol.Tally
	startedEarly, cleaned bool
}

func simulate(shards int) *simulation {
	var suite testsuite.WorkflowTestSuite
	suite.SetLogger(log.NewStructuredLogger(slog.New(slog.DiscardHandler)))
	s := &simulation{
		env: suite.NewTestWorkflowEnvironment(), shards: shards, calls: map[int]int{}, queues: map[int]string{},
		shardError: func(int, int) error { return nil }, commitError: func(int) error { return nil },
	}
	s.env.SetTestTimeout(time.Minute)
	s.env.SetWorkerOptions(worker.Options{Interceptors: []interceptor.WorkerInterceptor{s}, DeadlockDetectionTimeout: time.Minute})
	Register(s.env)
	return s
}

func (s *simulation) run(maxInFlight int) error {
	s.env.ExecuteWorkflow(Type, pipeline.Pipeline{Name: "job", Stages: []pipeline.Stage{{
		Name: "only", Read: pipeline.Read{URI: pipeline.URIs{"/in"}}, Write: pipeline.Write{URI: "/out"}, MaxInFlight: maxInFlight, TaskQueue: "gpu",
	}}})
	return s.env.GetWorkflowError()
}

func (s *simulation) progress(t *testing.T) pipeline.StageProgress {
	answer, err := s.env.QueryWorkflow(ProgressQuery)
	require.NoError(t, err)
	var progress pipeline.Progress
	require.NoError(t, answer.Get(&progress))
	return progress.Stages[0]
}

func failed(kind string) error { return temporal.NewApplicationError("it broke", kind) }

func (s *simulation) activity(ctx workflow.Context, name string, request any) (any, error) {
	switch name {
	case protocol.OpenJob:
		return protocol.Opened{Done: make([]*pipeline.StageResult, 1), First: s.plan()}, nil
	case protocol.PlanStage:
		return s.plan(), nil
	case protocol.ListShards:
		return listed(request.(protocol.Range).First, request.(protocol.Range).End), nil
	case protocol.RunShard:
		return s.shard(ctx, request.(protocol.ShardRequest).Index)
	case protocol.CommitStage:
		s.commits = append(s.commits, request.(protocol.CommitRequest).Tally)
		if err := workflow.Sleep(ctx, time.Hour); err != nil {
			return nil, err
		}
		return pipeline.StageResult{Version: 1, Shards: s.shards}, s.commitError(len(s.commits))
	case protocol.CleanUp:
		s.cleaned = true
	}
	return nil, ctx.Err()
}

func (s *simulation) plan() *protocol.Planned {
	s.plans++
	planned := &protocol.Planned{Plan: protocol.PlanRef{Number: s.plans}, Shards: s.shards, SecondPhase: s.assemblies, LaterPhases: s.laterPhases, StepsPhase: s.stepsPhase}
	if s.shards <= protocol.InlineShards {
		planned.Inline = listed(0, s.shards)
	}
	return planned
}

func listed(first, end int) *protocol.Pending {
	var pending protocol.Pending
	for i := first; i < end; i++ {
		pending.Shards = append(pending.Shards, protocol.PendingShard{Index: i, Label: fmt.Sprint("file-", i)})
	}
	return &pending
}

// shard fails in a second, or succeeds in one to three minutes.
func (s *simulation) shard(ctx workflow.Context, index int) (any, error) {
	s.startedEarly = s.startedEarly || (index == s.shards || index == s.shards+s.assemblies) && s.running > 0
	s.calls[index]++
	s.queues[index] = workflow.GetActivityOptions(ctx).TaskQueue
	s.attempts = append(s.attempts, workflow.GetActivityOptions(ctx).RetryPolicy.MaximumAttempts)
	s.running++
	s.peak = max(s.peak, s.running)
	defer func() { s.running-- }()
	if err := s.shardError(index, s.calls[index]); err != nil {
		_ = workflow.Sleep(ctx, time.Second)
		return nil, err
	}
	return protocol.Tally{Shards: 1, RowsWritten: 10, Digest: uint64(index)}, workflow.Sleep(ctx, time.Duration(1+index%3)*time.Minute)
}

func (s *simulation) InterceptWorkflow(_ workflow.Context, next interceptor.WorkflowInboundInterceptor) interceptor.WorkflowInboundInterceptor {
	return &inbound{interceptor.WorkflowInboundInterceptorBase{Next: next}, s}
}

type inbound struct {
	interceptor.WorkflowInboundInterceptorBase
	*simulation
}

func (i *inbound) Init(next interceptor.WorkflowOutboundInterceptor) error {
	return i.Next.Init(&outbound{interceptor.WorkflowOutboundInterceptorBase{Next: next}, i.simulation})
}

type outbound struct {
	interceptor.WorkflowOutboundInterceptorBase
	simulation *simulation
}

func (o *outbound) ExecuteActivity(ctx workflow.Context, name string, args ...any) workflow.Future {
	future, settle := workflow.NewFuture(ctx)
	workflow.Go(ctx, func(ctx workflow.Context) {
		result, err := o.simulation.activity(ctx, name, args[0])
		if err != nil {
			failures := temporal.GetDefaultFailureConverter()
			settle.SetError(failures.FailureToError(failures.ErrorToFailure(err)))
			return
		}
		settle.Set(converter.GetDefaultDataConverter().ToPayloads(result))
	})
	return future
}
