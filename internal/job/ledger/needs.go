package ledger

import (
	"cmp"
	"context"

	"github.com/lanceflow/lanceflow/internal/foundation/location"
	"github.com/lanceflow/lanceflow/internal/foundation/storage"
)

// Needs is the part of a plan's header that says which versions of the target it reads: all From one on, and Also another.
type Needs struct {
	From uint64 `json:"needs_from,omitempty"`
	Also uint64 `json:"needs_also,omitempty"`
}

// JobNeeds is what one stage of an unfinished job needs.
type JobNeeds struct {
	Job string
	Needs
}

// NeedsIn lists the versions of a target that unfinished jobs need, as seen by a stage of one of them. That stage needs
// none, and what its job has committed is behind it.
func NeedsIn(ctx context.Context, target, ownJob, ownStage string) (all []JobNeeds, _ error) {
	store, err := storage.Open(ctx, location.Join(target, Folder))
	if err != nil {
		return nil, err
	}
	folders, err := store.List(ctx, "")
	if err != nil {
		return nil, err
	}
	for _, folder := range folders {
		if !folder.IsDir {
			continue
		}
		job := &Job{home: target, store: storage.Sub(store, folder.Key)}
		instance, err := job.Latest(ctx)
		if err != nil {
			return nil, err
		} else if instance == nil || instance.End != nil {
			continue
		}
		instance.Name = instance.record.Name
		needs, err := instance.needs(ctx, instance.Name == ownJob, ownStage)
		if err != nil {
			return nil, err
		}
		all = append(all, needs...)
	}
	return all, nil
}

func (i *Instance) needs(ctx context.Context, isOwn bool, ownStage string) (all []JobNeeds, _ error) {
	refs, err := i.Stages(ctx)
	if err != nil {
		return nil, err
	}
	lastRounds := map[string]int{}
	for _, ref := range refs {
		lastRounds[ref.Name] = max(lastRounds[ref.Name], ref.Round)
	}
	for _, ref := range refs {
		if ref.Round < lastRounds[ref.Name] || isOwn && ref.Name == ownStage || !storage.SamePlace(ref.Target, i.Home) {
			continue
		}
		stage, err := OpenStage(ctx, ref)
		if err != nil {
			return nil, err
		}
		needs, err := stage.needs(ctx, isOwn)
		if err != nil {
			return nil, err
		} else if needs != (Needs{}) {
			all = append(all, JobNeeds{i.Name, needs})
		}
	}
	return all, nil
}

func (s *Stage) needs(ctx context.Context, isOwn bool) (Needs, error) {
	outcome, err := s.Outcome(ctx)
	switch {
	case err != nil || outcome.Abandoned || outcome.Done != nil && isOwn:
		return Needs{}, err
	case outcome.Done != nil: // a later stage may be pinned to it
		return Needs{Also: outcome.Done.Result.Version}, nil
	}
	number, err := s.LatestPlan(ctx)
	if number == 0 || err != nil {
		return Needs{}, err
	}
	plan, err := LoadPlan[struct {
		Needs
		// The first release's plans have only this.
		Sink struct {
			Dataset struct {
				ReadVersion uint64 `json:"read_version"`
			} `json:"dataset"`
		} `json:"sink"`
	}](ctx, s, number)
	if Lost(err) { // it has just been swept
		return Needs{}, nil
	}
	needs := Needs{cmp.Or(plan.Header.From, plan.Header.Sink.Dataset.ReadVersion), plan.Header.Also}
	for _, claim := range outcome.Live() { // its commit is sought from there on
		needs.From = min(needs.From, cmp.Or(claim.ReadVersion, needs.From))
	}
	return needs, err
}
