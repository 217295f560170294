package engine

import (
	"context"
	"errors"
	"time"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/job/ledger"
	"github.com/lanceflow/lanceflow/internal/job/protocol"
)

// forgetOldJobs removes from a job's targets the records of those that are no longer recent.
func (e *Engine) forgetOldJobs(ctx context.Context, k *knownJob) (failed error) {
	for _, known := range append([]*ledger.Instance{k.Instance}, k.mirrors...) {
		_, err := (&ledger.Forgetting{Target: known.Home, Settle: e.settle}).Run(ctx)
		failed = errors.Join(failed, err)
	}
	return failed
}

// settle closes and sweeps a stage of a job that has ended, and reports whether its records can go.
func (e *Engine) settle(ctx context.Context, stage *ledger.Stage) (bool, error) {
	outcome, err := stage.Outcome(ctx)
	if err == nil && !outcome.Closed() {
		if err = e.abandonAndSweep(ctx, stage); err == nil {
			outcome, err = stage.Outcome(ctx)
		}
	}
	if err == nil {
		err = e.sweep(ctx, stage, outcome)
	}
	if _, permanent := failure.KindOf(err); permanent {
		return false, nil
	}
	return err == nil && outcome.Closed(), err
}

// refuseForgottenRun keeps a late repeat of a run's first activity from beginning, or abandoning, another job.
// It must follow the look at the run's binding.
func refuseForgottenRun(ctx context.Context, request protocol.OpenRequest) error {
	requests := []string{request.Request}
	if request.Retries != "" {
		requests = append(requests, request.Retries)
	}
	for _, target := range targetsOf(request.Pipeline) {
		if err := ledger.RefuseForgottenRun(ctx, target, request.Pipeline.Job(), requests...); err != nil {
			return err
		}
	}
	return nil
}

// collectRecords is gc's part of forgetting. It adds one leftover for all the records.
func (e *Engine) collectRecords(ctx context.Context, target string, cutoff time.Time, dryRun bool, collection *Collection) error {
	forgetting := &ledger.Forgetting{Target: target, Settle: e.settle, EndedBefore: cutoff, DryRun: dryRun}
	if dryRun {
		forgetting.Settle = mayClose
	}
	files, err := forgetting.Run(ctx)
	counted := map[string]bool{}
	for _, file := range files {
		if !counted[file.URI] && !collection.has(file.URI) {
			counted[file.URI] = true
			collection.Records.Files, collection.Records.Bytes = collection.Records.Files+1, collection.Records.Bytes+file.Bytes
		}
	}
	return err
}

func mayClose(ctx context.Context, stage *ledger.Stage) (bool, error) {
	outcome, err := stage.Outcome(ctx)
	return err == nil && (outcome.Closed() || len(outcome.Live()) == 0), err
}

// collectHusk removes a target in which nothing was ever published.
func collectHusk(ctx context.Context, target string, cutoff time.Time, dryRun bool, collection *Collection) error {
	husk, err := ledger.HuskOf(ctx, target, cutoff, collection.Removed)
	if husk == nil || err != nil {
		return err
	}
	stages, err := ledger.StagesIn(ctx, target)
	if err != nil {
		return err
	}
	for _, stage := range stages {
		outcome, err := stage.Outcome(ctx)
		if err == nil && !dryRun {
			outcome, err = stage.Abandon(ctx)
		}
		if err != nil || outcome.Done != nil || len(outcome.Live()) > 0 {
			return err
		}
	}
	if !dryRun {
		// A job may have come while the stages were abandoned.
		if husk, err = ledger.HuskOf(ctx, target, cutoff, nil); husk == nil || err != nil {
			return err
		}
		if err := husk.Remove(ctx); err != nil {
			return err
		}
	}
	collection.Husk = &husk.Leftover
	return nil
}
