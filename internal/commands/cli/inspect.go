package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/lanceflow/lanceflow/internal/commands/inspect"
	"github.com/lanceflow/lanceflow/internal/foundation/text"
)

func newInspectCommand() *cobra.Command {
	var source inspect.Source
	var asJSON bool
	command := &cobra.Command{
		Use:   "inspect URI",
		Short: "Show a source's schema, fragments and partitions, and a Lance dataset's versions and tags",
		Args:  cobra.ExactArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			source.URI = args[0]
			return printSource(func() error {
				report, err := inspect.Describe(command.Context(), source)
				if err != nil {
					return err
				}
				for _, warning := range report.Warnings {
					fmt.Fprintln(command.ErrOrStderr(), "warning:", text.Terminal(warning))
				}
				if asJSON {
					return printJSON(command.OutOrStdout(), report)
				}
				_, err = fmt.Fprint(command.OutOrStdout(), report)
				return err
			})
		},
	}
	registerSource(command, &source)
	command.Flags().BoolVar(&asJSON, "json", false, "print everything, as JSON")
	return command
}
