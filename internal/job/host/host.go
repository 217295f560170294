// Package host runs Temporal workers with lanceflow's workflows and activities.
package host

import (
	"cmp"
	"fmt"
	"log/slog"
	"runtime"
	"runtime/debug"
	"sync"
	"time"

	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/worker"

	"github.com/lanceflow/lanceflow/activities"
	"github.com/lanceflow/lanceflow/transform"
	"github.com/lanceflow/lanceflow/workflows"
)

// windDown is how long interrupted shards get to remove their unfinished files.
const windDown = 4 * time.Second

// Config describes the workers of one process.
type Config struct {
	Queues     []string
	Transforms transform.Registry
	// Allow lists the prefixes that activities may touch. Empty means any.
	Allow []string
	// Slots is the most activities at once on each queue. The default is the number of cores.
	Slots int
	// Drain is how long Stop lets running activities go on.
	Drain  time.Duration
	Logger *slog.Logger
	// Register adds the caller's own workflows and activities.
	Register func(worker.Registry)
}

// Host is a set of running workers.
type Host struct {
	workers    []worker.Worker
	activities *activities.Activities
	failed     chan error
	drain      time.Duration
}

// release is set when scripts/release links the binary.
var release string

// Version is the module version that this binary was built from.
func Version() string {
	if release != "" {
		return release
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}

// Start begins to poll every queue.
func Start(c client.Client, config Config) (*Host, error) {
	served, err := activities.New(activities.Options{Transforms: config.Transforms, TaskQueues: config.Queues, Allow: config.Allow, Logger: config.Logger})
	if err != nil {
		return nil, err
	}
	h := &Host{activities: served, failed: make(chan error, len(config.Queues)), drain: config.Drain}
	stopTimeout := time.Duration(0)
	if config.Drain > 0 {
		stopTimeout = config.Drain + windDown // the SDK then sends the interrupted activities' failures too
	}
	for _, queue := range config.Queues {
		w := worker.New(c, queue, worker.Options{
			MaxConcurrentActivityExecutionSize: cmp.Or(config.Slots, runtime.GOMAXPROCS(0)),
			WorkerStopTimeout:                  stopTimeout,
			// A workflow shares its cores with shards, and may be kept waiting for one.
			DeadlockDetectionTimeout: 8 * time.Second,
			// Histories then say which release ran each step.
			BuildID:      "lanceflow-" + Version(), //nolint:staticcheck // its successor would opt in to versioning
			OnFatalError: func(err error) { h.failed <- err },

			MaxEagerActivityReservationsPerWorkflowTask: new(16),
		})
		workflows.Register(w)
		h.activities.Register(w)
		if config.Register != nil {
			config.Register(w)
		}
		if err := w.Start(); err != nil {
			h.Stop()
			return nil, fmt.Errorf("serving task queue %q: %w", queue, err)
		}
		h.workers = append(h.workers, w)
	}
	return h, nil
}

// Failed delivers an error that has stopped a worker.
func (h *Host) Failed() <-chan error { return h.failed }

// Stop takes no more work, lets activities finish for the drain period, and then cancels the rest.
func (h *Host) Stop() {
	defer time.AfterFunc(h.drain, h.activities.Interrupt).Stop()
	var stopping sync.WaitGroup
	for _, w := range h.workers {
		stopping.Go(w.Stop)
	}
	stopping.Wait()
	h.activities.Close()
}
