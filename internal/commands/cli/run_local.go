package cli

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"slices"
	"time"

	"go.temporal.io/sdk/client"

	"github.com/lanceflow/lanceflow/internal/commands/embedded"
	"github.com/lanceflow/lanceflow/internal/foundation/location"
	"github.com/lanceflow/lanceflow/internal/foundation/text"
	"github.com/lanceflow/lanceflow/internal/job/host"
	"github.com/lanceflow/lanceflow/internal/job/ledger"
	"github.com/lanceflow/lanceflow/pipeline"
	"github.com/lanceflow/lanceflow/starter"
)

var errInterrupted = errors.New("interrupted; the same command continues the job and keeps its finished shards")

// locally runs a job on an embedded server and worker. Each run is a new workflow, which
// learns from the ledger what is left, so a restart waits for no timeout and uses up no attempt.
func (r *run) locally(ctx context.Context, file *pipeline.File) (err error) {
	defer func() { err = embedded.ExplainLimit(err) }()
	state, err := lockState(r.state, file.Pipeline.Job())
	if err != nil {
		return err
	}
	defer state.unlock()
	// Temporal would wait for ever for its disk or for descriptors, and the next run loses nothing.
	serving, giveUp := context.WithCancelCause(ctx)
	defer giveUp(nil)
	server, err := embedded.Start(embedded.Options{Database: state.database(), UI: r.ui, Disposable: true, OnFault: func(err error, _ bool) { giveUp(err) }})
	if err != nil {
		return err
	}
	defer server.Stop()
	dropStartupPages()
	continues, began := state.record.Request != "", time.Now()
	if err := state.begin(file.Pipeline, server.Address, r.fresh || continues && isForgotten(ctx, file.Pipeline, state.record.Request)); err != nil {
		return err
	}

	result, err := r.serveAndWatch(serving, giveUp, server, file, state)
	switch {
	case err == nil:
	case ctx.Err() != nil:
		err = errInterrupted
	case serving.Err() != nil:
		err = fmt.Errorf("%w\nonce that is put right, running the job again keeps its finished shards", context.Cause(serving))
	default:
		err = errors.Join(err, server.Fault())
	}
	if err == nil && continues {
		r.removeTemporaries(ctx, result, began)
	}
	if err == nil {
		err = r.printResult(file.Pipeline, result)
	}
	return errors.Join(err, state.end(result, err))
}

// isForgotten reports whether others have ended the job that this folder's last run left, so long ago that it can only be a new one.
func isForgotten(ctx context.Context, p pipeline.Pipeline, request string) bool {
	return slices.ContainsFunc(p.Stages, func(stage pipeline.Stage) bool {
		return errors.Is(ledger.RefuseForgottenRun(ctx, stage.Write.URI, p.Job(), request), ledger.ErrForgotten)
	})
}

// removeTemporaries takes the half-written records and manifests that a killed run left in local targets.
// Those of other jobs that are under way are younger than this run, and a writer that loses one tries again.
func (r *run) removeTemporaries(ctx context.Context, result pipeline.Result, began time.Time) {
	for _, stage := range result.Stages {
		if !location.IsLocal(stage.URI) {
			continue
		}
		leftovers, err := ledger.Temporaries(ctx, stage.URI)
		if err == nil {
			err = ledger.Remove(ctx, slices.DeleteFunc(leftovers, func(l ledger.Leftover) bool { return l.Modified.After(began) }))
		}
		if err != nil {
			fmt.Fprintln(r.console, "warning: clean-up failed, so run lanceflow gc on the target:", text.Terminal(err.Error()))
		}
	}
}

func (r *run) serveAndWatch(ctx context.Context, giveUp func(error), server *embedded.Server, file *pipeline.File, state *localState) (pipeline.Result, error) {
	var none pipeline.Result
	logger, sdkLogger := r.console.logger(), slog.New(slog.DiscardHandler)
	if r.verbose {
		logger = slog.New(slog.NewTextHandler(r.console, nil))
		sdkLogger = logger
	}
	// A negative interval turns off the worker's reports about itself, which nobody reads here.
	c, err := host.DialPatiently(ctx, client.Options{HostPort: server.Address, Namespace: embedded.Namespace, WorkerHeartbeatInterval: -1}, sdkLogger)
	if err != nil {
		return none, err
	}
	defer c.Close()
	workers, err := host.Start(c, host.Config{Queues: neededQueues(r.taskQueue, file.Pipeline.Stages), Transforms: declaredTransforms(file), Slots: r.slots, Logger: logger})
	if err != nil {
		return none, err
	}
	defer workers.Stop()
	go func() {
		select {
		case err := <-workers.Failed():
			giveUp(fmt.Errorf("the embedded worker has stopped: %w", err))
		case <-ctx.Done():
		}
	}()

	job, err := starter.Start(ctx, c, file.Pipeline, starter.Options{TaskQueue: r.taskQueue, Fresh: r.fresh, RequestID: state.record.Request})
	if err != nil {
		return none, err
	}
	if r.ui {
		fmt.Fprintf(r.console, "Web UI: %s/namespaces/%s/workflows/%s/%s\n", server.UIURL, embedded.Namespace, url.PathEscape(job.ID()), job.RunID())
	}
	return watch(ctx, c, job, r.console, state.note, nil)
}
