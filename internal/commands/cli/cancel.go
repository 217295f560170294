package cli

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	"go.temporal.io/sdk/client"

	"github.com/lanceflow/lanceflow/internal/foundation/text"
	"github.com/lanceflow/lanceflow/starter"
)

func newCancelCommand() *cobra.Command {
	var locator jobLocator
	command := &cobra.Command{
		Use:   "cancel ID",
		Short: "Stop a job, keeping its finished shards",
		Args:  cobra.ExactArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			ctx := command.Context()
			c, status, err := locator.locate(ctx, args[0])
			id, running := status.Job, false
			if c != nil {
				defer c.Close()
				running, err = isRunning(ctx, c, id)
			}
			if err != nil {
				return err
			} else if !running {
				return fmt.Errorf("job %q is not running", id)
			}
			if err := starter.Attach(c, id).Cancel(ctx); err != nil {
				return err
			}
			state := "Cancelling"
			if stopsSoon(ctx, c, id) {
				state = "Stopped"
			}
			_, err = fmt.Fprintf(command.OutOrStdout(), "%s %s. Running it again keeps its finished shards.\n", state, text.Terminal(id))
			return err
		},
	}
	locator.register(command)
	return command
}

// stopsSoon waits a little for the job to end, and reports whether it has.
// Ending takes a worker, and a commit that has begun must finish first.
func stopsSoon(ctx context.Context, c client.Client, id string) bool {
	for deadline := time.Now().Add(5 * time.Second); time.Now().Before(deadline); time.Sleep(50 * time.Millisecond) {
		// The server of a local run ends with its job.
		brief, cancel := context.WithTimeout(ctx, time.Second)
		running, err := isRunning(brief, c, id)
		cancel()
		if !running {
			return err == nil
		}
	}
	return false
}
