package ledger

import (
	"cmp"
	"context"
	"slices"

	"golang.org/x/sync/errgroup"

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
	unfinished, err := UnfinishedIn(ctx, target)
	for i := 0; i < len(unfinished) && err == nil; i++ {
		var needs []JobNeeds
		needs, err = unfinished[i].needs(ctx, unfinished[i].Name == ownJob, ownStage)
		all = append(all, needs...)
	}
	return all, err
}

// UnfinishedIn lists the jobs that have begun a stage in a target, and have not ended.
func UnfinishedIn(ctx context.Context, target string) ([]*Instance, error) {
	store, err := storage.Open(ctx, location.Join(target, Folder))
	if err != nil {
		return nil, err
	}
	folders, err := jobFolders(ctx, store)
	if err != nil {
		return nil, err
	}
	latest := make([]*Instance, len(folders))
	var group errgroup.Group
	group.SetLimit(requestConcurrency)
	for i, folder := range folders {
		group.Go(func() error {
			// A target may have thousands of ids, whose stages are forgotten.
			stages, err := store.List(ctx, folder+"/stages")
			if len(stages) > 0 {
				latest[i], err = (&Job{home: target, store: storage.Sub(store, folder)}).Latest(ctx)
			}
			if latest[i] != nil {
				latest[i].Name = latest[i].record.Name
			}
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	return slices.DeleteFunc(latest, func(i *Instance) bool { return i == nil || i.End != nil }), nil
}

// HasWork reports whether any of the job's stages in this target has yet to be swept.
func (i *Instance) HasWork(ctx context.Context) (bool, error) {
	refs, err := i.Stages(ctx)
	for _, ref := range refs {
		if !storage.SamePlace(ref.Target, i.Home) {
			continue
		}
		stage, err := OpenStage(ctx, ref)
		if err != nil {
			return false, err
		}
		if hasWork, err := stage.HasWork(ctx); hasWork || err != nil {
			return hasWork, err
		}
	}
	return false, err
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
