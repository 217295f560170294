package engine

import (
	"context"
	"slices"

	"github.com/lanceflow/lanceflow/internal/definition"
	"github.com/lanceflow/lanceflow/internal/failure"
	"github.com/lanceflow/lanceflow/internal/ledger"
	"github.com/lanceflow/lanceflow/internal/protocol"
	"github.com/lanceflow/lanceflow/pipeline"
)

// standing is what the ledger says of a job before a run begins.
type standing struct {
	job *ledger.Job
	// completed is set when there is nothing to run.
	completed *pipeline.Result
	// instance is the one to work on. It exists, and is unfinished, if resumed is set.
	instance int
	resumed  *ledger.JobRef
	begun    begun
	done     []*pipeline.StageResult
}

// OpenJob checks every stage of a pipeline, begins or continues its job, and plans the first stage
// that has not committed. A new job writes nothing until the checks have passed.
func (e *Engine) OpenJob(ctx context.Context, request protocol.OpenRequest) (*protocol.Opened, error) {
	s, err := findStanding(ctx, request, true)
	if err != nil {
		return nil, err
	} else if s.completed != nil {
		return &protocol.Opened{Completed: s.completed}, nil
	}
	surveyed, err := e.survey(ctx, request.Pipeline, s)
	if err != nil {
		// The obstacle may be a commit that another runner of this job has just made.
		if now, _ := findStanding(ctx, request, true); now != nil && now.progress() > s.progress() {
			return e.OpenJob(ctx, request)
		}
		return nil, startOverIfReplaced(ctx, err)
	}

	if _, err := s.job.Bind(ctx, request.Request, s.instance); err != nil {
		return nil, err
	}
	if err := abandonBefore(ctx, s.job, s.instance); err != nil {
		return nil, err
	}
	opened := &protocol.Opened{Done: s.done}
	if opened.Job, err = s.job.Begin(ctx, s.instance); err != nil {
		return nil, err
	}
	if position := slices.Index(s.done, nil); position >= 0 {
		first := surveyed[position].draft
		opened.First, err = e.planStage(ctx, protocol.PlanRequest{Job: opened.Job, Position: position, Stage: first.Stage, Pin: first.Pin}, first)
	}
	return opened, err
}

// progress rises with each stage that commits.
func (s *standing) progress() int {
	if s.completed != nil {
		return len(s.done)
	}
	return len(slices.DeleteFunc(slices.Clone(s.done), func(result *pipeline.StageResult) bool { return result == nil }))
}

func findStanding(ctx context.Context, request protocol.OpenRequest, look bool) (*standing, error) {
	p := request.Pipeline
	job, latest, bound, err := findHome(ctx, request)
	if err != nil {
		return nil, err
	}
	s := &standing{job: job, instance: 1, done: make([]*pipeline.StageResult, len(p.Stages))}
	if latest != nil {
		s.instance = latest.Instance + 1
	}
	current, fresh := latest, request.Fresh
	if bound != nil {
		own, err := job.Instance(ctx, *bound)
		switch {
		case err != nil:
			return nil, err
		case own == nil: // the run was cut off just before it began that instance
			return s, nil
		case own.End != nil && !own.End.Abandoned && sameStages(p, own.End) == nil:
			s.completed = own.End.Result
			return s, nil
		}
		fresh = false
	}
	switch {
	case current == nil || fresh || current.End != nil && (current.End.Abandoned || p.ID == ""):
		return s, nil
	case current.End != nil:
		s.completed = current.End.Result
		return s, sameStages(p, current.End)
	}

	s.instance, s.resumed = current.Instance, &current.JobRef
	if s.begun, err = begunStages(ctx, job, current.JobRef, look); err != nil {
		return nil, err
	}
	for _, stage := range s.begun {
		if stage.outcome.Done == nil {
			continue
		}
		position := slices.IndexFunc(p.Stages, func(s pipeline.Stage) bool { return s.Name == stage.ref.Name })
		if position < 0 {
			return nil, editedStage(stage.outcome.Done.Result)
		}
		if s.done[position], err = resultOf(stage.outcome, position, definition.Digest(p.Stages[position])); err != nil {
			return nil, err
		}
	}
	return s, nil
}

// findHome opens the job in the first stage's target. If an edit has put a new stage in front,
// the unfinished job lies in a later stage's target, and must be found there.
func findHome(ctx context.Context, request protocol.OpenRequest) (job *ledger.Job, latest *ledger.Instance, bound *int, err error) {
	var targets []string
	for _, stage := range request.Pipeline.Stages {
		if slices.Contains(targets, stage.Write.URI) {
			continue
		}
		targets = append(targets, stage.Write.URI)
		candidate, err := ledger.OpenJob(ctx, stage.Write.URI, request.Pipeline.Job())
		if err != nil {
			return nil, nil, nil, err
		}
		newest, err := candidate.Latest(ctx)
		if err != nil {
			return nil, nil, nil, err
		}
		instance, err := candidate.Bound(ctx, request.Request)
		if err != nil {
			return nil, nil, nil, err
		}
		if instance != nil || newest != nil && newest.End == nil {
			return candidate, newest, instance, nil
		}
		if job == nil || latest == nil && request.Pipeline.ID != "" && newest != nil {
			job, latest = candidate, newest
		}
	}
	return job, latest, nil, nil
}

// sameStages refuses to pass off a completed job's result as that of another pipeline.
func sameStages(p pipeline.Pipeline, end *ledger.End) error {
	for position, digest := range end.Definitions {
		if position >= len(p.Stages) || definition.Digest(p.Stages[position]) != digest {
			return failure.Conflict.Errorf("job %q has completed, and its stage %q has since been edited; use another id, or pass --fresh to run it anew",
				p.Job(), end.Result.Stages[position].Name)
		}
	}
	if len(p.Stages) > len(end.Definitions) {
		return failure.Conflict.Errorf("job %q has completed without the stage %q; use another id, or pass --fresh to run it anew",
			p.Job(), p.Stages[len(end.Definitions)].Name)
	}
	return nil
}

// abandonBefore gives up the instance before this one, if it is unfinished, and removes what it left.
func abandonBefore(ctx context.Context, job *ledger.Job, instance int) error {
	previous, err := job.Instance(ctx, instance-1)
	if previous == nil || err != nil || previous.End != nil && !previous.End.Abandoned {
		return err
	}
	if _, err := job.Finish(ctx, previous.Instance, ledger.End{Abandoned: true}); err != nil {
		return err
	}
	return tidyAll(ctx, job, previous.JobRef)
}

func tidyAll(ctx context.Context, job *ledger.Job, ref ledger.JobRef) error {
	stages, err := begunStages(ctx, job, ref, false)
	for _, s := range stages {
		if err == nil {
			err = tidy(ctx, s.stage)
		}
	}
	return err
}

func requireNotAbandoned(ctx context.Context, job *ledger.Job, ref ledger.JobRef) error {
	instance, err := job.Instance(ctx, ref.Instance)
	switch {
	case err != nil:
		return err
	case instance == nil || instance.Nonce != ref.Nonce:
		return failure.Conflict.Errorf("the job's records in %s were removed while it ran, or this worker does not share that storage", ref.Home)
	case instance.End != nil && instance.End.Abandoned:
		return errAbandoned
	}
	return nil
}

// FinishJob records a job as completed. It first removes what edits and crashes left of its stages,
// as far as it can: gc takes the rest.
func (e *Engine) FinishJob(ctx context.Context, request protocol.FinishRequest) (tidying, err error) {
	job, err := ledger.OpenJob(ctx, request.Job.Home, request.Job.Name)
	if err != nil {
		return nil, err
	}
	tidying = tidyAll(ctx, job, request.Job)
	// A job whose home was deleted meanwhile must not leave an end for its successor to find.
	if instance, err := job.Instance(ctx, request.Job.Instance); err != nil || instance == nil || instance.Nonce != request.Job.Nonce {
		return tidying, err
	}
	_, err = job.Finish(ctx, request.Job.Instance, request.End)
	return tidying, err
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
	return stage.Sweep(ctx, outcome)
}
