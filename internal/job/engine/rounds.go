package engine

import (
	"slices"

	"github.com/lanceflow/lanceflow/internal/job/definition"
	"github.com/lanceflow/lanceflow/internal/job/protocol"
	"github.com/lanceflow/lanceflow/pipeline"
)

// When a job resumes, a committed stage that is safe to repeat begins another round, with records and a transaction
// of its own. Otherwise one broken stage would keep a schedule's earlier stages from taking anything in.

func lastRounds(refs []protocol.StageRef) map[string]int {
	rounds := map[string]int{}
	for _, ref := range refs {
		rounds[ref.Name] = max(rounds[ref.Name], ref.Round)
	}
	return rounds
}

// inRounds leaves each stage's records of one round. The default is its last.
func inRounds(refs []protocol.StageRef, chosen map[string]int) []protocol.StageRef {
	rounds := lastRounds(refs)
	for name, round := range chosen {
		rounds[name] = round
	}
	return slices.DeleteFunc(slices.Clone(refs), func(ref protocol.StageRef) bool { return ref.Round != rounds[ref.Name] })
}

// chooseRounds sets each stage's round, and forgets the commits that do not bind the job: those of the
// stages that repeat, and of repeatable ones that the pipeline no longer has.
func (s *jobState) chooseRounds(p pipeline.Pipeline) {
	last, repeats := lastRounds(s.resumed.stages), map[string]bool{}
	for position, stage := range p.Stages {
		s.rounds[position] = last[stage.Name]
		if repeats[stage.Name] = s.started.isRepeatable(stage) && !s.started.bindTogether(p, position); repeats[stage.Name] {
			s.rounds[position]++
		}
	}
	s.started = slices.DeleteFunc(s.started, func(started startedStage) bool {
		doesRepeat, isKnown := repeats[started.ref.Name]
		return doesRepeat || !isKnown && started.outcome.Done != nil && started.outcome.Landed().Repeatable
	})
}

// isRepeatable reports whether a stage has committed, and is safe to repeat both as it was then and as it is now.
func (started startedStages) isRepeatable(stage pipeline.Stage) bool {
	done := started.done(stage.Name)
	if done == nil || !definition.IsRepeatable(stage) {
		return false
	}
	claim := done.outcome.Landed()
	return claim.Repeatable || claim.Definition == definition.Digest(stage)
}

// bindTogether reports whether a stage's commit forms a pair with one that cannot be repeated. To delete a day and
// then append it, or to archive rows and then delete them, is right only once.
func (started startedStages) bindTogether(p pipeline.Pipeline, position int) bool {
	write := p.Stages[position].Write
	for i, other := range p.Stages {
		addsRowsAtRisk := other.Write.Mode.Kind == pipeline.ModeAppend && (write.Mode.Kind == pipeline.ModeDelete || write.Mode.Kind == pipeline.ModeMerge)
		writesAfter := i > position && other.Write.URI == write.URI && (addsRowsAtRisk || other.Write.Mode.Kind == pipeline.ModeOverwrite)
		readsBeforeDelete := i < position && write.Mode.Kind == pipeline.ModeDelete && other.Write.URI != write.URI && slices.Contains(other.Read.URI, write.URI)
		if (writesAfter || readsBeforeDelete) && started.done(other.Name) != nil && !started.isRepeatable(other) {
			return true
		}
	}
	return false
}

// mayPassOver reports whether a job that has run before can start although the stage at a position fails its checks.
// It then fails there, after the stages that can safely run again and again.
func (s *jobState) mayPassOver(p pipeline.Pipeline, position int) bool {
	first := slices.Index(s.done, nil)
	for i := first; i < position; i++ {
		if s.done[i] == nil && !definition.IsRepeatable(p.Stages[i]) {
			return false
		}
	}
	return first < position && (s.resumed != nil || s.instance > 1)
}
