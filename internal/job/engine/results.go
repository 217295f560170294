package engine

import (
	"context"
	"slices"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/job/definition"
	"github.com/lanceflow/lanceflow/internal/job/kind"
	"github.com/lanceflow/lanceflow/internal/job/ledger"
	"github.com/lanceflow/lanceflow/internal/job/protocol"
	"github.com/lanceflow/lanceflow/pipeline"
)

// resultOf returns a closed stage's result, unless it was abandoned or committed with another definition.
func resultOf(outcome *ledger.Outcome, position int, definition string) (*pipeline.StageResult, error) {
	if err := refuseAbandoned(outcome); err != nil {
		return nil, err
	}
	// It moves up when a stage before it, which the job no longer knows, is removed.
	if claim := outcome.Landed(); claim.Position < position || claim.Definition != definition {
		return nil, editedStage(outcome.Done.Result)
	}
	return &outcome.Done.Result, nil
}

func editedStage(result pipeline.StageResult) error {
	return failure.Conflict.Errorf("this job has already committed stage %q, as version %d of %s, and the stage has since been edited, moved or removed; "+
		"undo that, or pass --fresh to abandon the job and start over", result.Name, result.Version, result.URI)
}

var errAbandoned = failure.Conflict.Errorf("the job was abandoned, by lanceflow gc or by a run with --fresh")

func refuseAbandoned(outcome *ledger.Outcome) error {
	if outcome.Abandoned {
		return errAbandoned
	}
	return nil
}

// committed returns the result of the requested stage if it has committed, with this definition.
func (e *Engine) committed(ctx context.Context, started startedStages, request protocol.PlanRequest) (*protocol.Planned, error) {
	stage := started.done(request.Stage.Name)
	if stage == nil {
		return nil, nil
	}
	result, err := resultOf(stage.outcome, request.Position, definition.Digest(request.Stage))
	if claim := stage.outcome.Landed(); err == nil && (request.Run == "" || claim.Run != request.Run) {
		result = e.skippedResult(ctx, kind.Skipped{Job: request.Job.Name, Stage: request.Stage, Input: claim.Input, OwnCommits: ownCommits(ctx, request.Job)}, *result)
	}
	return &protocol.Planned{Plan: protocol.PlanRef{Stage: stage.ref}, Done: result}, err
}

// skippedResult returns the result of a stage that another run has committed, with what this run therefore leaves unread.
func (e *Engine) skippedResult(ctx context.Context, skipped kind.Skipped, result pipeline.StageResult) *pipeline.StageResult {
	result.Skipped, result.Warnings = true, slices.Clone(result.Warnings)
	skipped.Input = inputOf(skipped.Input, skipped.Stage, result)
	if k, err := e.kindOf(skipped.Stage); err == nil {
		k.Review(ctx, skipped, &result)
	}
	return &result
}

// skippedResults returns the results of the stages that have committed, by position.
func (e *Engine) skippedResults(ctx context.Context, s *jobState, p pipeline.Pipeline) []*pipeline.StageResult {
	var own []string
	inputs, results := make([]*ledger.Input, len(s.done)), make([]*pipeline.StageResult, len(s.done))
	if s.completed != nil {
		own = ownCommits(ctx, s.completed.JobRef)
		copy(inputs, s.completed.End.Inputs)
	} else if s.resumed != nil {
		own = uuidsOf(s.resumed.stages)
	}
	// rewritten has the targets of the stages that run again.
	var rewritten []string
	for position, done := range s.done {
		stage := p.Stages[position]
		if done == nil {
			rewritten = append(rewritten, stage.Write.URI)
			continue
		}
		if i := slices.IndexFunc(stage.Read.URI, func(uri string) bool { return slices.Contains(rewritten, uri) }); i >= 0 {
			result := *done
			result.Skipped, result.SourceChanged = true, true
			result.Warnings = append(slices.Clip(result.Warnings), "the source has changed: this run writes "+stage.Read.URI[i]+" again, and the stage reads none of that")
			results[position] = &result
			continue
		}
		if started := s.started.done(done.Name); started != nil {
			inputs[position] = started.outcome.Landed().Input
		}
		results[position] = e.skippedResult(ctx, kind.Skipped{Job: p.Job(), Stage: stage, Input: inputs[position], OwnCommits: own}, *done)
	}
	return results
}

// ownCommits returns the UUIDs of a job's transactions. Without them, its own commits merely count as changes.
func ownCommits(ctx context.Context, ref protocol.JobRef) []string {
	instance, _ := ledger.OpenInstance(ctx, ref)
	if instance == nil {
		return nil
	} else if instance.End != nil && instance.End.Commits != nil {
		return instance.End.Commits
	}
	stages, _ := instance.Stages(ctx)
	return uuidsOf(stages)
}

func uuidsOf(stages []protocol.StageRef) (uuids []string) {
	for _, stage := range stages {
		if stage.Round == 0 { // a later round may have changed what the other stages read
			uuids = append(uuids, ledger.TransactionUUID(stage.ID))
		}
	}
	return uuids
}
