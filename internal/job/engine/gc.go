package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/foundation/storage"
	"github.com/lanceflow/lanceflow/internal/job/ledger"
)

// Collection is what gc removed from a target, or would remove, and what it left.
type Collection struct {
	Removed []ledger.Leftover
	Kept    []Kept
	// Records counts those of old jobs. Husk is the target's own folder, if nothing was ever published there.
	Records struct {
		Files int
		Bytes int64
	}
	Husk *ledger.Leftover
}

func (c *Collection) has(uri string) bool {
	return slices.ContainsFunc(c.Removed, func(leftover ledger.Leftover) bool { return leftover.Holds(uri) })
}

// Kept is an unfinished stage that gc left alone.
type Kept struct{ URI, Reason string }

// Collect removes the files of stages that have been idle since before the cutoff, and the strays of
// stages that committed. It abandons an idle stage first, so that a job which wakes up cannot commit it.
func (e *Engine) Collect(ctx context.Context, target string, cutoff time.Time, dryRun bool) (Collection, error) {
	var collection Collection
	stages, err := ledger.StagesIn(ctx, target)
	if err == nil && len(stages) == 0 {
		err = requireFolder(ctx, target)
	}
	if err != nil {
		return collection, err
	}
	temporaries, err := ledger.Temporaries(ctx, target)
	if err != nil {
		return collection, err
	}
	remove := func(leftovers []ledger.Leftover) (err error) {
		leftovers = slices.DeleteFunc(leftovers, func(leftover ledger.Leftover) bool { return leftover.Modified.After(cutoff) })
		if !dryRun {
			err = ledger.Remove(ctx, leftovers)
		}
		if err == nil {
			collection.Removed = append(collection.Removed, leftovers...)
		}
		return err
	}
	if err := remove(temporaries); err != nil {
		return collection, err
	}
	for i, count := 0, len(stages); i < len(stages); i++ {
		leftovers, reason, err := e.collectable(ctx, stages[i], cutoff, dryRun)
		if err != nil && errors.Is(unlessForgotten(ctx, stages[i], err), ledger.ErrForgotten) {
			continue
		} else if _, permanent := failure.KindOf(err); permanent && !storage.Denied.Is(err) {
			reason, err = err.Error(), nil
		} else if storage.IsFull(err) && i < count {
			stages = append(stages, stages[i]) // the others may make room for its records
			continue
		}
		if err == nil {
			err = remove(leftovers)
		}
		if err != nil {
			return collection, err
		}
		if reason != "" {
			collection.Kept = append(collection.Kept, Kept{stages[i].URI(), reason})
		}
	}
	if len(collection.Kept) == 0 {
		err = collectHusk(ctx, target, cutoff, dryRun, &collection)
	}
	if err == nil && collection.Husk == nil {
		err = e.collectRecords(ctx, target, cutoff, dryRun, &collection)
	}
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

func (e *Engine) collectable(ctx context.Context, stage *ledger.Stage, cutoff time.Time, dryRun bool) (leftovers []ledger.Leftover, keptBecause string, err error) {
	const mayCommit = "its commit has begun and may still land; run the job again to finish it"
	recent := func(leftover ledger.Leftover) bool { return leftover.Modified.After(cutoff) }
	outcome, err := stage.Outcome(ctx)
	if err == nil && !dryRun {
		outcome, err = e.findCommit(ctx, stage)
	}
	if err != nil {
		return nil, "", err
	}
	if !outcome.Closed() && len(outcome.Live()) > 0 {
		return nil, mayCommit, nil
	}
	leftovers, namedBy, err := e.unpublished(ctx, stage, outcome)
	switch {
	case err != nil:
		return nil, "", err
	case namedBy != 0:
		return nil, fmt.Sprintf("version %d names its files, although its records lack that commit", namedBy), nil
	case outcome.Closed():
		return leftovers, "", nil
	case slices.ContainsFunc(leftovers, recent):
		return nil, "it was active too recently", nil
	case dryRun || len(leftovers) == 0:
		return leftovers, "", nil
	}
	if outcome, err = stage.Abandon(ctx); err != nil || !outcome.Closed() {
		return nil, mayCommit, err
	}
	leftovers, _, err = e.unpublished(ctx, stage, outcome)
	return leftovers, "", err
}
