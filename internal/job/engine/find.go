package engine

import (
	"context"
	"slices"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/job/definition"
	"github.com/lanceflow/lanceflow/internal/job/ledger"
	"github.com/lanceflow/lanceflow/internal/job/protocol"
	"github.com/lanceflow/lanceflow/pipeline"
)

// jobState is what the ledger says of a job before a run begins.
type jobState struct {
	// job and instance say what to work on. It is new unless there is a completed or a resumed one.
	job       *ledger.Job
	instance  int
	completed *ledger.Instance
	resumed   *knownJob
	started   startedStages
	done      []*pipeline.StageResult
	rounds    []int
}

// progress rises with each stage that commits.
func (s *jobState) progress() (commits int) {
	for position, result := range s.done {
		if commits += s.rounds[position]; result != nil {
			commits++
		}
	}
	return commits
}

// targets are the distinct places that a pipeline writes, in order.
type targets []string

func targetsOf(p pipeline.Pipeline) (t targets) {
	for _, stage := range p.Stages {
		t = t.with(stage.Write.URI)
	}
	return t
}

func (t targets) with(uri string) targets {
	if slices.Contains(t, uri) {
		return t
	}
	return append(slices.Clip(t), uri)
}

// needed returns an error that concerns one of the targets. A place that the pipeline no longer names may be out of reach for good.
func (t targets) needed(ctx context.Context, uri string, err error) error {
	if slices.Contains(t, uri) || ctx.Err() != nil {
		return err
	}
	return nil
}

// knownJob is an instance, with what the job's other targets know of it.
type knownJob struct {
	*ledger.Instance
	mirrors []*ledger.Instance
	stages  []protocol.StageRef
}

// gatherMirrors looks for a job in its origin, in the targets of its stages and in the given ones. An end in any of them holds.
func gatherMirrors(ctx context.Context, instance *ledger.Instance, needed targets) (*knownJob, error) {
	k := &knownJob{Instance: instance}
	places := targets{instance.Home}.with(instance.Origin())
	for _, uri := range needed {
		places = places.with(uri)
	}
	for i := 0; i < len(places); i++ {
		var stages []protocol.StageRef
		known, err := instance.In(ctx, places[i])
		if known != nil {
			stages, err = known.Stages(ctx)
		}
		if err != nil || known == nil {
			if err = needed.with(instance.Home).needed(ctx, places[i], err); err != nil {
				return nil, err
			}
			continue
		}
		if known != instance {
			k.mirrors = append(k.mirrors, known)
		}
		if k.End == nil {
			k.End = known.End
		}
		for _, stage := range stages {
			if !slices.Contains(k.stages, stage) {
				k.stages, places = append(k.stages, stage), places.with(stage.Target)
			}
		}
	}
	return k, nil
}

// targetView is a job's newest instance in one target, and the instance that the run is bound to there.
type targetView struct {
	job    *ledger.Job
	latest *ledger.Instance
	bound  *int
}

// findHome picks the target to work from: the first with an unfinished job, since an edit may have added or
// removed stages in front. For a new job it is the first of all. It also returns the unfinished strays.
func findHome(ctx context.Context, request protocol.OpenRequest) (home targetView, strays []*ledger.Instance, err error) {
	all, settled := targetsOf(request.Pipeline), false
	for _, target := range all {
		s, err := viewTarget(ctx, target, request)
		if err != nil {
			return home, nil, err
		}
		unfinished := s.latest != nil && s.latest.End == nil
		switch {
		case unfinished && s.latest.IsStray():
			strays, unfinished = append(strays, s.latest), false
		case unfinished && !settled:
			known, err := gatherMirrors(ctx, s.latest, all)
			if err != nil {
				return home, nil, err
			}
			unfinished = known.End == nil
		}
		hasOnlyResult := request.Pipeline.ID != "" && home.latest == nil && s.latest != nil
		if !settled && (s.bound != nil || unfinished || home.job == nil || hasOnlyResult) {
			home, settled = s, s.bound != nil || unfinished
		}
	}
	return home, strays, nil
}

func viewTarget(ctx context.Context, target string, request protocol.OpenRequest) (s targetView, err error) {
	if s.job, err = ledger.OpenJob(ctx, target, request.Pipeline.Job()); err != nil {
		return s, err
	}
	if s.latest, err = s.job.Latest(ctx); err != nil {
		return s, err
	}
	if s.bound, err = s.job.Bound(ctx, request.Request); s.bound == nil && err == nil && request.Retries != "" {
		s.bound, err = s.job.Bound(ctx, request.Retries)
	}
	return s, err
}

// findJob writes nothing, unless a search finds a commit that its stage has not recorded.
func (e *Engine) findJob(ctx context.Context, request protocol.OpenRequest, how search) (*jobState, error) {
	p := request.Pipeline
	home, strays, err := findHome(ctx, request)
	if err != nil {
		return nil, err
	}
	s := &jobState{job: home.job, instance: 1, done: make([]*pipeline.StageResult, len(p.Stages)), rounds: make([]int, len(p.Stages))}
	current, fresh := home.latest, request.Fresh
	if current != nil {
		s.instance = current.Instance + 1
	}
	if home.bound != nil {
		own, err := home.job.Instance(ctx, *home.bound)
		if own == nil || err != nil { // the run was cut off just before it began that instance
			return s, err
		}
		if _, err := gatherMirrors(ctx, own, targetsOf(p)); err != nil {
			return nil, err
		}
		if own.End != nil && !own.End.Abandoned && sameStages(p, own.End) == nil {
			return s.complete(own), nil
		}
		fresh = false
	}
	switch {
	case fresh:
		return s, nil
	case current == nil || current.End == nil && current.IsStray() || current.End != nil && (current.End.Abandoned || p.ID == ""):
		return s, e.refuseStrays(ctx, strays, how)
	case current.End != nil:
		if err := sameStages(p, current.End); err != nil {
			return nil, err
		}
		return s.complete(current), nil
	}

	s.instance = current.Instance
	if s.resumed, err = gatherMirrors(ctx, current, targetsOf(p)); err != nil {
		return nil, err
	}
	if err := e.refuseStrays(ctx, slices.DeleteFunc(strays, func(stray *ledger.Instance) bool { return stray.Nonce != current.Nonce }), how); err != nil {
		return nil, err
	}
	if s.started, err = e.readStages(ctx, inRounds(s.resumed.stages, nil), targetsOf(p), how); err != nil {
		return nil, err
	}
	s.chooseRounds(p)
	return s, s.placeCommitted(p)
}

func (s *jobState) complete(instance *ledger.Instance) *jobState {
	s.completed, s.instance = instance, instance.Instance
	for position := range s.done {
		s.done[position] = &instance.End.Result.Stages[position]
	}
	return s
}

// placeCommitted finds each stage that has committed in the pipeline, unchanged.
func (s *jobState) placeCommitted(p pipeline.Pipeline) (err error) {
	for _, stage := range s.started {
		if stage.outcome.Done == nil {
			continue
		}
		position := slices.IndexFunc(p.Stages, func(s pipeline.Stage) bool { return s.Name == stage.ref.Name })
		if position < 0 {
			return editedStage(stage.outcome.Done.Result)
		}
		if s.done[position], err = resultOf(stage.outcome, position, definition.Digest(p.Stages[position])); err != nil {
			return err
		}
		claim := stage.outcome.Landed()
		claim.Input = inputOf(claim.Input, p.Stages[position], claim.Result)
	}
	return nil
}

// refuseStrays keeps a stage from running again on a target that was moved or copied after it had committed there.
func (e *Engine) refuseStrays(ctx context.Context, strays []*ledger.Instance, how search) error {
	for _, stray := range strays {
		refs, err := stray.Stages(ctx)
		if err != nil {
			return err
		}
		stages, err := e.readStages(ctx, refs, targets{stray.Home}, how)
		if err != nil {
			return err
		}
		for _, stage := range stages {
			if stage.outcome.Done != nil && !stage.outcome.Landed().Repeatable {
				return editedStage(stage.outcome.Done.Result)
			}
		}
	}
	return nil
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

// inputOf makes up for an input that an early commit did not record, as far as its result tells of a Lance source.
func inputOf(recorded *ledger.Input, stage pipeline.Stage, result pipeline.StageResult) *ledger.Input {
	if recorded != nil || result.SourceVersion == nil {
		return recorded
	}
	return &ledger.Input{Table: stage.Read.URI[0], Version: *result.SourceVersion, Explicit: stage.Read.Version != ""}
}
