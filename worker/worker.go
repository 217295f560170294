// Package worker serves lanceflow pipelines, with transforms of your own, on a Temporal task queue.
// [Run] does all of that, and [Register] adds them to a worker of yours.
package worker

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"os"
	"os/signal"
	"syscall"
	"time"
	_ "time/tzdata" // expressions name time zones, and a worker's image may have none

	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/worker"

	"github.com/lanceflow/lanceflow/activities"
	"github.com/lanceflow/lanceflow/internal/foundation/location"
	"github.com/lanceflow/lanceflow/internal/job/host"
	"github.com/lanceflow/lanceflow/transform"
	"github.com/lanceflow/lanceflow/workflows"
)

// Options configures a worker. Every field is optional.
type Options struct {
	// Client connects to Temporal. The default follows temporal.toml and the TEMPORAL_* variables.
	Client client.Client
	// TaskQueue is the queue to serve. The default is [workflows.DefaultTaskQueue].
	TaskQueue string
	// Transforms are what pipelines may name in a map step.
	Transforms transform.Registry
	// Allow confines reads and writes to these folders and bucket prefixes, paths found in data included.
	Allow []string
	// Slots is the most shards that run at once. The default is the number of cores.
	Slots int
	// DrainTimeout is how long running shards may go on once the worker is told to stop. The default is 25 seconds.
	DrainTimeout time.Duration
	// Logger receives the worker's log and its transforms' stderr. The default is [slog.Default].
	Logger *slog.Logger
	// Register adds your own workflows and activities to the same queue.
	Register func(worker.Registry)
}

// Register adds the workflows and activities to a worker that you build, start and stop yourself, so that your own
// interceptors, options and signal handling apply. Set options.TaskQueue to its queue. Client, Slots and DrainTimeout
// are then settings of that worker, and must be unset. Call release once it has stopped, to end the transforms' processes.
func Register(w worker.Registry, options Options) (release func(), err error) {
	if options.Client != nil || options.Slots != 0 || options.DrainTimeout != 0 {
		return nil, errors.New("worker.Register takes no Client, Slots or DrainTimeout: set them on your own worker")
	}
	served, err := activities.New(activities.Options{
		Transforms: options.Transforms, TaskQueues: []string{cmp.Or(options.TaskQueue, workflows.DefaultTaskQueue)}, Allow: options.Allow, Logger: options.Logger,
	})
	if err != nil {
		return nil, err
	}
	workflows.Register(w)
	served.Register(w)
	if options.Register != nil {
		options.Register(w)
	}
	return served.Close, nil
}

// Run serves the queue until ctx ends or the process gets SIGINT or SIGTERM.
// It then drains: it takes no more work and lets running shards finish. A second signal ends the process.
func Run(ctx context.Context, options Options) error {
	if options.Slots < 0 || options.DrainTimeout < 0 {
		return errors.New("a worker's Slots and DrainTimeout cannot be negative")
	}
	if err := location.CheckPrefixes(options.Allow); err != nil { // before any wait for the server
		return err
	}
	ctx, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
	defer stop()
	logger := cmp.Or(options.Logger, slog.Default())
	if options.Client == nil {
		clientOptions, err := host.ClientOptions("")
		if err != nil {
			return err
		}
		if options.Client, err = host.DialPatiently(ctx, clientOptions, logger); err != nil {
			return err
		}
		defer options.Client.Close()
	}
	h, err := host.Start(options.Client, host.Config{
		Queues:     []string{cmp.Or(options.TaskQueue, workflows.DefaultTaskQueue)},
		Transforms: options.Transforms,
		Allow:      options.Allow,
		Slots:      options.Slots,
		Drain:      cmp.Or(options.DrainTimeout, 25*time.Second),
		Logger:     logger,
		Register:   options.Register,
	})
	if err != nil {
		return err
	}
	select {
	case <-ctx.Done():
		logger.Info("Draining: running shards may finish, and no more are taken")
	case err = <-h.Failed():
	}
	stop()
	h.Stop()
	return err
}
