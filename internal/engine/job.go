package engine

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/lanceflow/lanceflow/internal/failure"
	"github.com/lanceflow/lanceflow/internal/ledger"
	"github.com/lanceflow/lanceflow/internal/protocol"
	"github.com/lanceflow/lanceflow/internal/storage"
	"github.com/lanceflow/lanceflow/pipeline"
)

// OpenJob checks every stage of a pipeline, begins or continues its job, and plans the first stage
// that has not committed. A new job writes nothing until the checks have passed.
func (e *Engine) OpenJob(ctx context.Context, request protocol.OpenRequest) (*protocol.Opened, error) {
	s, err := findStanding(ctx, request, true)
	if err != nil {
		return nil, err
	} else if s.completed != nil {
		result := &pipeline.Result{Job: s.completed.End.Result.Job}
		for _, stage := range s.skipped(ctx, request.Pipeline) {
			result.Stages = append(result.Stages, *stage)
		}
		return &protocol.Opened{Completed: result}, nil
	}
	surveyed, err := e.survey(ctx, request.Pipeline, s)
	if err != nil {
		// The obstacle may be a commit that another runner of this job has just made.
		if now, _ := findStanding(ctx, request, true); now != nil && now.progress() > s.progress() {
			return e.OpenJob(ctx, request)
		}
		return nil, startOverIfReplaced(ctx, err)
	}

	instance, err := s.begin(ctx, request)
	if storage.IsFull(err) && s.resumed == nil {
		// The job that this one replaces may be what fills the disk.
		if err = tidyBefore(ctx, s, targetsOf(request.Pipeline)); err == nil {
			instance, err = s.begin(ctx, request)
		}
	}
	if err != nil {
		return nil, err
	}
	opened := &protocol.Opened{Job: instance.JobRef, Done: s.skipped(ctx, request.Pipeline)}
	if position := slices.Index(s.done, nil); position >= 0 {
		first := surveyed[position].draft
		first.Warnings = append(first.Warnings, s.begun.warnings()...)
		opened.First, err = e.planStage(ctx, protocol.PlanRequest{Job: opened.Job, Position: position, Stage: first.Stage, Pin: first.Pin}, first)
	}
	return opened, err
}

// begin binds the run to its instance, and brings the job's targets up to what any of them knows.
func (s *standing) begin(ctx context.Context, request protocol.OpenRequest) (*ledger.Instance, error) {
	if _, err := s.job.Bind(ctx, request.Request, s.instance); err != nil {
		return nil, err
	}
	if err := abandonBefore(ctx, s, targetsOf(request.Pipeline)); err != nil {
		return nil, err
	}
	if s.resumed == nil {
		return s.job.Begin(ctx, s.instance)
	}
	for _, mirror := range s.resumed.mirrors {
		if err := s.resumed.Learn(ctx, mirror); err != nil {
			return nil, err
		}
	}
	for _, done := range s.done {
		if done != nil {
			if err := s.resumed.Share(ctx, done.URI); err != nil {
				return nil, err
			}
		}
	}
	return s.resumed.Instance, nil
}

// previous returns the job before the one to work on, unless there is none or it has completed.
func (s *standing) previous(ctx context.Context, needed targets) (*knownJob, error) {
	instance, err := s.job.Instance(ctx, s.instance-1)
	if instance == nil || err != nil || instance.End != nil && !instance.End.Abandoned {
		return nil, err
	}
	return gather(ctx, instance, needed)
}

// abandonBefore gives up the instance before this one, if it is unfinished, and removes what it left.
func abandonBefore(ctx context.Context, s *standing, needed targets) error {
	previous, err := s.previous(ctx, needed)
	if previous == nil || err != nil {
		return err
	}
	if err := previous.finish(ctx, *cmp.Or(previous.End, &ledger.End{Abandoned: true}), needed); err != nil {
		return err
	}
	// Listed again now that it has ended: a stage that is added later sees the end.
	return tidyBefore(ctx, s, needed)
}

func tidyBefore(ctx context.Context, s *standing, needed targets) error {
	previous, err := s.previous(ctx, needed)
	if previous == nil || err != nil {
		return err
	}
	return previous.tidy(ctx, needed)
}

// finish ends the job in each target that knows it.
func (k *knownJob) finish(ctx context.Context, end ledger.End, needed targets) error {
	end, err := k.Finish(ctx, end)
	for _, mirror := range k.mirrors {
		if err != nil {
			break
		}
		if err = mirror.Learn(ctx, k.Instance); err == nil {
			_, err = mirror.Finish(ctx, end)
		}
		err = needed.needed(ctx, mirror.Home, err)
	}
	return err
}

// tidy abandons the job's open stages, and sweeps all.
func (k *knownJob) tidy(ctx context.Context, needed targets) (failed error) {
	for _, ref := range k.stages {
		isMirrored := slices.ContainsFunc(k.mirrors, func(mirror *ledger.Instance) bool { return mirror.Home == ref.Target })
		if k.Moved() && ref.Target != k.Home && !isMirrored {
			continue // it is the original's, of which this job is a copy
		}
		stage, err := ledger.OpenStage(ctx, ref)
		if err == nil {
			err = tidy(ctx, stage)
		}
		failed = errors.Join(failed, needed.needed(ctx, ref.Target, err))
	}
	return failed
}

// openInstance fails if the job has been abandoned, or its records removed.
func openInstance(ctx context.Context, ref ledger.JobRef) (*ledger.Instance, error) {
	instance, err := ledger.OpenInstance(ctx, ref)
	switch {
	case err != nil:
		return nil, err
	case instance == nil:
		return nil, failure.Conflict.Errorf("the job's records in %s were removed while it ran, or this worker does not share that storage", ref.Home)
	case instance.End != nil && instance.End.Abandoned:
		return nil, errAbandoned
	}
	return instance, nil
}

// FinishJob records a job as completed. It first removes what edits and crashes left of its stages,
// as far as it can: gc takes the rest.
func (e *Engine) FinishJob(ctx context.Context, request protocol.FinishRequest) (tidying, err error) {
	var needed targets
	for _, stage := range request.End.Result.Stages {
		needed = needed.with(stage.URI)
	}
	instance, err := ledger.OpenInstance(ctx, request.Job)
	// A job whose home was deleted meanwhile must not leave an end there, for its successor to find.
	for i := 0; instance == nil && err == nil && i < len(needed); i++ {
		instance, err = ledger.FindMirror(ctx, needed[i], request.Job)
	}
	if instance == nil || err != nil {
		return nil, err
	}
	job, err := gather(ctx, instance, needed)
	if err != nil {
		return nil, err
	}
	stages, err := begunStages(ctx, job.stages, needed, false)
	if err != nil {
		return nil, err
	}
	return job.tidy(ctx, needed), job.finish(ctx, stages.asCommitted(request.End), needed)
}

// asCommitted replaces what one run saw of each stage with what its commit recorded.
func (b begun) asCommitted(end ledger.End) ledger.End {
	results := slices.Clone(end.Result.Stages)
	end.Result, end.Inputs = &pipeline.Result{Job: end.Result.Job, Stages: results}, make([]*ledger.Input, len(results))
	for position, result := range results {
		if stage := b.done(result.Name); stage != nil {
			results[position], end.Inputs[position] = stage.outcome.Done.Result, stage.outcome.Landed().Input
		}
	}
	return end
}

// CleanUp removes the losing attempts' files of a stage that has committed, and then its receipts.
func (e *Engine) CleanUp(ctx context.Context, ref ledger.StageRef) error {
	stage, err := ledger.OpenStage(ctx, ref)
	if err != nil {
		return err
	}
	outcome, err := stage.Outcome(ctx)
	if err != nil {
		return err
	}
	return sweep(ctx, stage, outcome)
}
