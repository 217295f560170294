// Package cli holds the commands of the lanceflow binary.
// Results go to stdout, and progress and errors to stderr.
package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"
	"go.temporal.io/sdk/worker"

	"github.com/lanceflow/lanceflow/internal/foundation/text"
	"github.com/lanceflow/lanceflow/internal/job/host"
)

// usageError is a bad command line or pipeline file.
type usageError struct{ err error }

func (e usageError) Error() string { return e.err.Error() }
func (e usageError) Unwrap() error { return e.err }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// Main runs a command and returns the exit status: 0, 1 for a failure, or 2 for a usage error.
func Main(args []string) int {
	paceCollector()
	// Otherwise each worker hashes the whole executable as it starts, build ID or not.
	worker.SetBinaryChecksum("lanceflow-" + host.Version())
	accepted := false
	root := &cobra.Command{
		Use:           "lanceflow",
		Short:         "Build and enrich Lance datasets with durable Temporal workflows",
		Version:       host.Version(),
		SilenceErrors: true,
		SilenceUsage:  true,
		// Cobra gets here only with a known command, valid flags and the right number of arguments.
		PersistentPreRunE: func(command *cobra.Command, _ []string) error {
			err := command.ValidateFlagGroups()
			accepted = err == nil
			return err
		},
	}
	root.AddCommand(
		newDemoCommand(), newRunCommand(), newPlanCommand(), newTryCommand(), newWorkerCommand(), newServerCommand(),
		newScheduleCommand(), newResolveCommand(), newListCommand(),
		newStatusCommand(), newCancelCommand(), newCatCommand(), newInspectCommand(), newOptimizeCommand(), newGCCommand(),
	)
	root.SetArgs(args)

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
	command, err := root.ExecuteContextC(ctx)
	if err == nil {
		return 0
	}
	fmt.Fprintln(os.Stderr, "lanceflow:", text.Terminal(err.Error()))
	if !accepted {
		fmt.Fprintf(os.Stderr, "Run '%s --help' for usage.\n", command.CommandPath())
	}
	if _, usage := errors.AsType[usageError](err); usage || !accepted {
		return 2
	}
	return 1
}

func printJSON(out io.Writer, value any) error {
	encoder := json.NewEncoder(out)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}
