package engine

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/foundation/storage"
	"github.com/lanceflow/lanceflow/internal/job/ledger"
	"github.com/lanceflow/lanceflow/internal/job/protocol"
	"github.com/lanceflow/lanceflow/pipeline"
)

// OpenJob checks every stage of a pipeline, begins or continues its job, and plans the first stage
// that has not committed. A new job writes nothing until the checks have passed.
func (e *Engine) OpenJob(ctx context.Context, request protocol.OpenRequest) (*protocol.Opened, error) {
	s, err := e.findJob(ctx, request, searchTargets)
	if err != nil {
		return nil, err
	} else if s.completed != nil {
		if request.Pipeline.ID != "" {
			mirrorEarlyEnd(ctx, s.completed)
		}
		result := &pipeline.Result{Job: s.completed.End.Result.Job}
		for _, stage := range e.skippedResults(ctx, s, request.Pipeline) {
			result.Stages = append(result.Stages, *stage)
		}
		return &protocol.Opened{Completed: result}, nil
	}
	if err := refuseForgottenRun(ctx, request); err != nil {
		return nil, err
	}
	previews, err := e.preview(ctx, request.Pipeline, s)
	if err != nil && !s.mayPassOver(request.Pipeline, len(previews)) {
		// The obstacle may be a commit that another runner of this job has just made.
		if now, _ := e.findJob(ctx, request, searchTargets); now != nil && now.progress() > s.progress() {
			return e.OpenJob(ctx, request)
		}
		return nil, e.abandonIfObsolete(ctx, err)
	}

	instance, err := e.begin(ctx, s, request)
	if storage.IsFull(err) && s.resumed == nil {
		// The job that this one replaces may be what fills the disk.
		if err = e.sweepPrevious(ctx, s, targetsOf(request.Pipeline)); err == nil {
			instance, err = e.begin(ctx, s, request)
		}
	}
	if err != nil {
		return nil, err
	} else if instance == nil { // later jobs have come and gone since it looked
		return e.OpenJob(ctx, request)
	}
	opened := &protocol.Opened{Job: instance.JobRef, Done: e.skippedResults(ctx, s, request.Pipeline)}
	for position, round := range s.rounds {
		if round > 0 {
			opened.Rounds = s.rounds
		}
		if round > 0 && s.done[position] == nil { // what the later stages leave unread shows only once it has committed
			clear(opened.Done[position:])
		}
	}
	if position := slices.Index(s.done, nil); position >= 0 {
		first := previews[position].Work
		first.Common().Warnings = append(first.Common().Warnings, s.started.warnings()...)
		request := protocol.PlanRequest{Job: opened.Job, Position: position, Stage: previews[position].Stage, Round: s.rounds[position]}
		opened.First, err = e.planStage(ctx, request, first)
	}
	return opened, err
}

// mirrorEarlyEnd tries to tell a completed job's other targets of it, which the first release did not.
func mirrorEarlyEnd(ctx context.Context, job *ledger.Instance) {
	if job.End.Inputs != nil || job.Moved() {
		return
	}
	refs, _ := job.Stages(ctx)
	for _, ref := range refs {
		stage, err := ledger.OpenStage(ctx, ref)
		if err != nil || ref.Target == job.Home {
			continue
		}
		if outcome, _ := stage.Outcome(ctx); outcome != nil && outcome.Done != nil { // or else the target was deleted
			if mirror, err := job.Share(ctx, ref.Target); err == nil {
				_, _ = mirror.Finish(ctx, *job.End)
			}
		}
	}
}

// begin binds the run to its instance, and brings the job's targets up to what any of them knows.
func (e *Engine) begin(ctx context.Context, s *jobState, request protocol.OpenRequest) (*ledger.Instance, error) {
	if _, err := s.job.Bind(ctx, request.Request, s.instance); err != nil {
		return nil, err
	}
	if err := e.abandonPrevious(ctx, s, targetsOf(request.Pipeline)); err != nil {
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
			if _, err := s.resumed.Share(ctx, done.URI); err != nil {
				return nil, err
			}
		}
	}
	return s.resumed.Instance, nil
}

// previous returns the job before the one to work on, unless there is none or it has completed.
func (s *jobState) previous(ctx context.Context, needed targets) (*knownJob, error) {
	instance, err := s.job.Instance(ctx, s.instance-1)
	if instance == nil || err != nil || instance.End != nil && !instance.End.Abandoned {
		return nil, err
	}
	return gatherMirrors(ctx, instance, needed)
}

// abandonPrevious gives up the instance before this one, if it is unfinished, and removes what it left.
func (e *Engine) abandonPrevious(ctx context.Context, s *jobState, needed targets) error {
	previous, err := s.previous(ctx, needed)
	if previous == nil || err != nil {
		return err
	}
	if err := previous.finish(ctx, *cmp.Or(previous.End, &ledger.End{Abandoned: true}), needed); err != nil {
		return err
	}
	// Listed again now that it has ended: a stage that is added later sees the end.
	if err := e.sweepPrevious(ctx, s, needed); err != nil {
		return err
	}
	_ = e.forgetOldJobs(ctx, previous) // the next job to end tries again
	return nil
}

func (e *Engine) sweepPrevious(ctx context.Context, s *jobState, needed targets) error {
	previous, err := s.previous(ctx, needed)
	if previous == nil || err != nil {
		return err
	}
	return e.sweepJob(ctx, previous, needed)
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

// sweepJob abandons a job's open stages, and sweeps all.
func (e *Engine) sweepJob(ctx context.Context, k *knownJob, needed targets) (failed error) {
	for _, ref := range k.stages {
		isMirrored := slices.ContainsFunc(k.mirrors, func(mirror *ledger.Instance) bool { return mirror.Home == ref.Target })
		if k.Moved() && ref.Target != k.Home && !isMirrored {
			continue // it is the original's, of which this job is a copy
		}
		stage, err := ledger.OpenStage(ctx, ref)
		if err == nil {
			err = e.abandonAndSweep(ctx, stage)
		}
		if !errors.Is(err, ledger.ErrForgotten) {
			failed = errors.Join(failed, needed.needed(ctx, ref.Target, err))
		}
	}
	return failed
}

// openInstance fails if the job has been abandoned, or its records removed.
func openInstance(ctx context.Context, ref protocol.JobRef) (*ledger.Instance, error) {
	instance, err := ledger.OpenInstance(ctx, ref)
	switch {
	case err != nil:
		return nil, err
	case instance == nil:
		return nil, failure.Conflict.Errorf("the job's records in %s were removed while it ran or after it had ended, or this worker does not share that storage", ref.Home)
	case instance.End != nil && instance.End.Abandoned:
		return nil, errAbandoned
	}
	return instance, nil
}

// FinishJob records a job as completed. It first removes what edits and crashes left of its stages,
// and then the records of old jobs, as far as it can: gc takes the rest.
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
	job, err := gatherMirrors(ctx, instance, needed)
	if err != nil {
		return nil, err
	}
	stages, err := e.readStages(ctx, inRounds(job.stages, nil), needed, recordedOnly)
	if err != nil {
		return nil, err
	}
	end := stages.asCommitted(request.End)
	tidying, end.Commits = e.sweepJob(ctx, job, needed), uuidsOf(job.stages)
	if err := job.finish(ctx, end, needed); err != nil {
		return tidying, err
	}
	return errors.Join(tidying, e.forgetOldJobs(ctx, job)), nil
}

// asCommitted replaces what one run saw of each stage with what its commit recorded.
func (started startedStages) asCommitted(seen protocol.End) ledger.End {
	results := slices.Clone(seen.Result.Stages)
	end := ledger.End{Definitions: seen.Definitions, Inputs: make([]*ledger.Input, len(results)), Result: &pipeline.Result{Job: seen.Result.Job, Stages: results}}
	for position, result := range results {
		if stage := started.done(result.Name); stage != nil {
			results[position], end.Inputs[position] = stage.outcome.Done.Result, stage.outcome.Landed().Input
		}
	}
	return end
}

// CleanUp removes the losing attempts' files of a stage that has committed, and then its receipts.
func (e *Engine) CleanUp(ctx context.Context, ref protocol.StageRef) error {
	stage, err := ledger.OpenStage(ctx, ref)
	if err != nil {
		return err
	}
	outcome, err := stage.Outcome(ctx)
	if err != nil {
		return err
	}
	return e.sweep(ctx, stage, outcome)
}
