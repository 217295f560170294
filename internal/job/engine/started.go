package engine

import (
	"context"
	"fmt"

	"github.com/lanceflow/lanceflow/internal/job/ledger"
	"github.com/lanceflow/lanceflow/internal/job/protocol"
	"github.com/lanceflow/lanceflow/pipeline"
)

// startedStages are the stages that a job has written for, under any of its definitions.
type startedStages []startedStage

type startedStage struct {
	ref     protocol.StageRef
	stage   *ledger.Stage
	outcome *ledger.Outcome
	// unreachable is why the outcome could not be read from a place that is no longer a target. It then looks open.
	unreachable error
}

// search says how hard to look for commits.
type search bool

const (
	recordedOnly search = false
	// searchTargets also finds the commits that a stage's outcome lacks, and records them.
	searchTargets search = true
)

// readStages reads each stage's outcome.
func (e *Engine) readStages(ctx context.Context, refs []protocol.StageRef, needed targets, how search) (startedStages, error) {
	stages := make(startedStages, len(refs))
	err := each(ctx, len(refs), func(ctx context.Context, i int) (err error) {
		s := startedStage{ref: refs[i]}
		if s.stage, err = ledger.OpenStage(ctx, s.ref); err == nil && how == searchTargets {
			s.outcome, err = e.findCommit(ctx, s.stage)
		} else if err == nil {
			s.outcome, err = s.stage.Outcome(ctx)
		}
		if err != nil {
			s.outcome, s.unreachable = &ledger.Outcome{}, err
		}
		stages[i] = s
		return needed.needed(ctx, s.ref.Target, err)
	})
	if err != nil {
		return nil, err
	}
	return stages, nil
}

func (started startedStages) warnings() (warnings []string) {
	for _, s := range started {
		if s.unreachable != nil {
			warnings = append(warnings, fmt.Sprintf("stage %q once wrote to %s, where it may have left files: %v", s.ref.Name, s.ref.Target, s.unreachable))
		}
	}
	return warnings
}

func (started startedStages) done(name string) *startedStage {
	for _, s := range started {
		if s.ref.Name == name && s.outcome.Done != nil {
			return &s
		}
	}
	return nil
}

// place is where a stage stands in its target.
type place struct {
	// current is its unfinished records, if it has any, and moved is set if they came from another folder.
	current *startedStage
	moved   bool
	// generation counts the times that it was abandoned.
	generation int
}

func (started startedStages) place(ctx context.Context, stage pipeline.Stage) (p place, err error) {
	anyMoved := false
	for _, s := range started {
		if s.ref.Name != stage.Name || s.ref.Target != stage.Write.URI {
			continue
		}
		moved, err := s.stage.Moved(ctx)
		switch anyMoved = anyMoved || moved; {
		case err != nil:
			return p, err
		case s.outcome.Abandoned:
			p.generation++
		case p.current == nil || !moved:
			p.current, p.moved = &s, moved
		}
	}
	p.moved = p.moved || p.current == nil && anyMoved
	return p, nil
}
