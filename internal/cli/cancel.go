package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/lanceflow/lanceflow/starter"
)

func newCancelCommand() *cobra.Command {
	var locator jobLocator
	command := &cobra.Command{
		Use:   "cancel ID",
		Short: "Stop a job, keeping its finished shards",
		Args:  cobra.ExactArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			ctx, id := command.Context(), args[0]
			c, _, err := locator.locate(ctx, id)
			running := false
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
			_, err = fmt.Fprintf(command.OutOrStdout(), "Cancelling %s. Running it again keeps its finished shards.\n", id)
			return err
		},
	}
	locator.register(command)
	return command
}
