package workflows

import (
	"fmt"

	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/foundation/text"
	"github.com/lanceflow/lanceflow/internal/job/definition"
	"github.com/lanceflow/lanceflow/internal/job/protocol"
	"github.com/lanceflow/lanceflow/pipeline"
)

const (
	// maxPlans bounds how often a stage plans again to follow a dataset that others keep rewriting.
	maxPlans = 6
	// roomyHistory is the length up to which a job's own history takes in shards and fine progress.
	roomyHistory = 1000
	// rootReports is how many progress reports such a history takes from one stage.
	rootReports = 100
)

type stageRun struct {
	job      *job
	position int
	stage    pipeline.Stage
	round    int
}

// run takes a stage from its plan, which opening the job may have made already, to its clean-up.
func (s *stageRun) run(ctx workflow.Context, planned *protocol.Planned) (*pipeline.StageResult, error) {
	for plans := 1; ; plans++ {
		if planned == nil {
			s.enter(ctx, pipeline.StagePlanning)
			request := protocol.PlanRequest{
				Job: s.job.ref, Position: s.position, Stage: s.stage, Round: s.round,
				Pin: definition.Pin(s.job.pipeline.Stages, s.job.results, s.stage), Follow: plans > 1,
			}
			if err := s.call(ctx, "plan", protocol.PlanStage, request, &planned); err != nil {
				return nil, err
			}
		}
		result, err := s.execute(ctx, planned)
		if err == nil {
			s.cleanUp(ctx, planned, result)
			return result, nil
		}
		kind, message := cause(err)
		if kind != string(protocol.PlanOutdated) {
			return nil, err
		}
		if plans == maxPlans {
			message = fmt.Sprintf("the dataset changed under %d plans in a row; finished shards are kept, so run the job again: %s", plans, message)
			return nil, temporal.NewNonRetryableApplicationError(message, string(failure.Conflict), nil)
		}
		workflow.GetLogger(ctx).Info("Planning again", "stage", s.stage.Name, "reason", message)
		planned = nil
	}
}

func (s *stageRun) execute(ctx workflow.Context, planned *protocol.Planned) (*pipeline.StageResult, error) {
	if planned.Done != nil {
		return planned.Done, nil
	}
	tally, err := s.collect(ctx, planned)
	if err != nil {
		return nil, err
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	// A commit that has begun runs to its end, so that a cancelled stage has published nothing.
	ctx, _ = workflow.NewDisconnectedContext(ctx)
	s.enter(ctx, pipeline.StageCommitting)
	var result pipeline.StageResult
	request := protocol.CommitRequest{Plan: planned.Plan, Position: s.position, Definition: definition.Digest(s.stage), Tally: tally, Job: s.job.ref, Stage: &s.stage}
	return &result, s.call(ctx, "commit", protocol.CommitStage, request, &result)
}

// collect runs the shards, phase by phase.
func (s *stageRun) collect(ctx workflow.Context, planned *protocol.Planned) (protocol.Tally, error) {
	total := planned.Total()
	var finished protocol.Tally
	show := func(current groupResult) {
		current.Tally.Add(finished)
		soFar := pipeline.StageResult{Mode: definition.KindOf(s.stage.Write), RowsRead: current.Tally.RowsRead, RowsFailed: current.Tally.RowsFailed}
		s.job.update(ctx, s.position, func(p *pipeline.StageProgress) {
			*p = pipeline.StageProgress{
				Name: p.Name, State: pipeline.StageRunning, Shards: total, Bytes: planned.Bytes,
				ShardsDone: current.Tally.Shards, ShardsReused: current.Tally.Reused, ShardsFailed: current.Failed,
				RowsRead: current.Tally.RowsRead, RowsWritten: current.Tally.RowsWritten, BytesDone: current.Tally.Bytes,
				RowsFailed: current.Tally.RowsFailed, Changes: protocol.Changes(soFar),
			}
		})
	}
	show(groupResult{})

	g := group{
		Range: protocol.Range{Plan: planned.Plan}, Slots: s.stage.MaxInFlight,
		MaxAttempts: s.stage.MaxAttempts, ShardTimeout: s.stage.ShardTimeout, HeartbeatTimeout: s.stage.HeartbeatTimeout,
	}
	for phase, shards := range planned.Phases() {
		g.First, g.End, g.Reports = g.End, g.End+shards, 0
		if g.TaskQueue = ""; phase == planned.StepsPhase {
			g.TaskQueue = s.stage.TaskQueue // only this one runs transforms, and may need a GPU
		}
		var result groupResult
		var err error
		roomy := workflow.GetInfo(ctx).GetCurrentHistoryLength() < roomyHistory
		switch {
		case g.size() == 0:
			continue
		case roomy && g.First == 0 && planned.Inline != nil:
			result, err = g.runShards(ctx, *planned.Inline, show)
		case roomy && g.size() <= protocol.InlineShards:
			result, err = g.run(ctx, show)
		default:
			g.Reports = reportsAllowed(ctx)
			result, err = g.runChildren(ctx, []group{g}, 1, show)
		}
		if err != nil {
			return finished, err
		}
		if result.Failed > 0 {
			return finished, result.failure(g.size())
		}
		finished.Add(result.Tally)
	}
	return finished, nil
}

// reportsAllowed spends what the history has room for on a child's progress reports.
func reportsAllowed(ctx workflow.Context) int {
	switch length := workflow.GetInfo(ctx).GetCurrentHistoryLength(); {
	case length < roomyHistory:
		return rootReports
	case length < 2*roomyHistory:
		return rootReports / 10
	}
	return 0
}

// cleanUp cannot fail a stage that has committed.
func (s *stageRun) cleanUp(ctx workflow.Context, planned *protocol.Planned, result *pipeline.StageResult) {
	ctx, _ = workflow.NewDisconnectedContext(ctx)
	if err := s.call(ctx, "clean up", protocol.CleanUp, planned.Plan.Stage, nil); err != nil {
		_, message := cause(err)
		result.Warnings = append(result.Warnings, "clean-up failed, so run lanceflow gc on the target: "+text.Shorten(message, 500))
	}
}

func (s *stageRun) enter(ctx workflow.Context, state pipeline.StageState) {
	s.job.update(ctx, s.position, func(p *pipeline.StageProgress) { p.State = state })
}

func (s *stageRun) call(ctx workflow.Context, what, activity string, request, result any) error {
	return call(ctx, s.stage, s.stage.Name+": "+what, activity, request, result)
}
