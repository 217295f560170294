package engine

import (
	"context"
	"slices"
	"time"

	"github.com/lanceflow/lanceflow/internal/failure"
	"github.com/lanceflow/lanceflow/internal/ledger"
	"github.com/lanceflow/lanceflow/internal/storage"
)

// Collection is what gc removed from a target, or would remove, and what it left.
type Collection struct {
	Removed []ledger.Leftover
	Kept    []Kept
}

// Kept is an unfinished stage that gc left alone.
type Kept struct{ URI, Reason string }

// Collect removes the files of stages that have been idle since before the cutoff, and the strays of
// stages that committed. It abandons an idle stage first, so that a job which wakes up cannot commit it.
func Collect(ctx context.Context, target string, cutoff time.Time, dryRun bool) (Collection, error) {
	var collection Collection
	stages, err := ledger.StagesIn(ctx, target)
	if err == nil && len(stages) == 0 {
		err = requireFolder(ctx, target)
	}
	if err != nil {
		return collection, err
	}
	for _, stage := range stages {
		leftovers, reason, err := collectable(ctx, stage, cutoff, dryRun)
		if err == nil && !dryRun {
			err = ledger.Remove(ctx, leftovers)
		}
		if err != nil {
			return collection, err
		}
		collection.Removed = append(collection.Removed, leftovers...)
		if reason != "" {
			collection.Kept = append(collection.Kept, Kept{stage.URI(), reason})
		}
	}
	temporaries, err := ledger.Temporaries(ctx, target)
	temporaries = slices.DeleteFunc(temporaries, func(leftover ledger.Leftover) bool { return leftover.Modified.After(cutoff) })
	if err == nil && !dryRun {
		err = ledger.Remove(ctx, temporaries)
	}
	collection.Removed = append(collection.Removed, temporaries...)
	return collection, err
}

// requireFolder keeps a mistyped target from passing for a clean one.
func requireFolder(ctx context.Context, target string) error {
	store, err := storage.Open(ctx, target)
	if err != nil {
		return err
	}
	infos, err := store.List(ctx, "")
	if err == nil && len(infos) == 0 {
		return failure.BadInput.Errorf("there is nothing at %s", target)
	}
	return err
}

func collectable(ctx context.Context, stage *ledger.Stage, cutoff time.Time, dryRun bool) (leftovers []ledger.Leftover, keptBecause string, err error) {
	const mayCommit = "its commit has begun and may still land; run the job again to finish it"
	recent := func(leftover ledger.Leftover) bool { return leftover.Modified.After(cutoff) }
	outcome, err := stage.Outcome(ctx)
	if err == nil && !dryRun {
		outcome, err = settle(ctx, stage)
	}
	if _, permanent := failure.KindOf(err); permanent {
		return nil, err.Error(), nil
	} else if err != nil {
		return nil, "", err
	}
	if !outcome.Closed() {
		if len(outcome.Live()) > 0 {
			return nil, mayCommit, nil
		}
		if leftovers, err = stage.Leftovers(ctx, nil); err != nil {
			return nil, "", err
		} else if slices.ContainsFunc(leftovers, recent) {
			return nil, "it was active too recently", nil
		} else if dryRun || len(leftovers) == 0 {
			return leftovers, "", nil
		}
		if outcome, err = stage.Abandon(ctx); err != nil {
			return nil, "", err
		} else if !outcome.Closed() {
			return nil, mayCommit, nil
		}
	}
	leftovers, err = stage.Leftovers(ctx, outcome.Keeps())
	return slices.DeleteFunc(leftovers, recent), "", err
}
