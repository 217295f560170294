package cli

import (
	"log/slog"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/lanceflow/lanceflow/internal/job/host"
	"github.com/lanceflow/lanceflow/pipeline"
	"github.com/lanceflow/lanceflow/worker"
	"github.com/lanceflow/lanceflow/workflows"
)

// serve holds the flags of the worker command.
type serve struct {
	connection
	worker                     worker.Options
	set                        settings
	transforms, metricsAddress string
	logJSON                    bool
}

func newWorkerCommand() *cobra.Command {
	var s serve
	command := &cobra.Command{
		Use:   "worker",
		Short: "Serve a task queue, until stopped",
		Args:  cobra.NoArgs,
		RunE:  func(command *cobra.Command, _ []string) error { return s.execute(command) },
	}
	s.register(command)
	s.set.register(command)
	flags := command.Flags()
	flags.StringVar(&s.worker.TaskQueue, "task-queue", workflows.DefaultTaskQueue, "the queue to serve")
	flags.StringVar(&s.transforms, "transforms", "", "a `FILE` with a transforms block, such as a pipeline file")
	flags.StringArrayVar(&s.worker.Allow, "allow", nil, "read and write only under this `PREFIX` (repeatable)")
	flags.IntVar(&s.worker.Slots, "slots", 0, "the most shards at once (default: the number of cores)")
	flags.DurationVar(&s.worker.DrainTimeout, "drain-timeout", 25*time.Second, "how long running shards may go on after SIGTERM")
	flags.StringVar(&s.metricsAddress, "metrics-address", "", "serve Prometheus metrics at http://`HOST:PORT`/metrics")
	flags.BoolVar(&s.logJSON, "log-json", false, "log JSON instead of text")
	return command
}

func (s *serve) execute(command *cobra.Command) error {
	if err := s.prepare(command); err != nil {
		return usageError{err}
	}
	options, err := s.options()
	if err != nil {
		return err
	}
	if s.metricsAddress != "" {
		handler, stop, err := serveMetrics(s.metricsAddress, s.worker.Logger)
		if err != nil {
			return err
		}
		defer stop()
		options.MetricsHandler = handler
	}
	if s.worker.Client, err = host.DialPatiently(command.Context(), options, s.worker.Logger); err != nil {
		return err
	}
	defer s.worker.Client.Close()
	return worker.Run(command.Context(), s.worker)
}

func (s *serve) prepare(command *cobra.Command) error {
	s.worker.Logger = slog.New(slog.NewTextHandler(command.ErrOrStderr(), nil))
	if s.logJSON {
		s.worker.Logger = slog.New(slog.NewJSONHandler(command.ErrOrStderr(), nil))
	}
	if s.worker.Slots < 0 || s.worker.DrainTimeout <= 0 {
		return usagef("--slots and --drain-timeout must be positive")
	}
	// An unset variable in a script must not pass for the working folder, or for the default queue.
	if s.worker.TaskQueue == "" || slices.Contains(s.worker.Allow, "") {
		return usagef("--task-queue and --allow cannot be empty")
	}
	for i, prefix := range s.worker.Allow {
		var err error
		if s.worker.Allow[i], err = absolute(prefix); err != nil {
			return usagef("--allow: %w", err)
		}
	}
	if s.transforms == "" {
		return refuseFlags(command, "needs --transforms", "set")
	}
	values, err := s.set.values()
	if err != nil {
		return err
	}
	file, err := pipeline.LoadTransforms(s.transforms, values)
	if err != nil {
		return err
	}
	warnUnused(command.ErrOrStderr(), s.transforms, file)
	s.worker.Transforms = declaredTransforms(file)
	return nil
}
