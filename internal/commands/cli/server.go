package cli

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	"github.com/gofrs/flock"
	"github.com/spf13/cobra"

	"github.com/lanceflow/lanceflow/internal/commands/embedded"
	"github.com/lanceflow/lanceflow/internal/foundation/text"
)

func newServerCommand() *cobra.Command {
	options := embedded.Options{UI: true}
	var state string
	command := &cobra.Command{
		Use:   "server",
		Short: "Run Temporal and its Web UI on loopback, until stopped",
		Args:  cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			if min(options.Port, options.UIPort) < 0 || max(options.Port, options.UIPort) > 65535 {
				return usagef("a port is a number from 0 to 65535")
			}
			if err := os.MkdirAll(state, 0o777); err != nil {
				return err
			}
			// SQLite itself would let two servers share the file.
			lock := flock.New(filepath.Join(state, "server.lock"))
			if locked, err := lock.TryLock(); err != nil {
				return err
			} else if !locked {
				return fmt.Errorf("another server is already running on %s", state)
			}
			defer lock.Close()
			options.Database = filepath.Join(state, "server-v1.db")
			serving, giveUp := context.WithCancelCause(command.Context())
			defer giveUp(nil)
			options.OnFault = func(err error, fatal bool) {
				if fatal {
					giveUp(err)
				} else {
					fmt.Fprintln(command.ErrOrStderr(), "warning: jobs may stand still:", text.Terminal(err.Error()))
				}
			}
			server, err := embedded.Start(options)
			if err != nil {
				return err
			}
			defer server.Stop()
			fmt.Fprintf(command.OutOrStdout(), "Temporal: %s\nWeb UI:   %s\n", server.Address, server.UIURL)
			<-serving.Done()
			if command.Context().Err() != nil {
				return nil
			}
			return context.Cause(serving)
		},
	}
	command.Flags().IntVar(&options.Port, "port", 7233, "Temporal's port; 0 picks a free one")
	command.Flags().IntVar(&options.UIPort, "ui-port", 8233, "the Web UI's port; 0 picks a free one")
	command.Flags().StringVar(&state, "state", defaultState, "the `DIR` for the server's database")
	return command
}
