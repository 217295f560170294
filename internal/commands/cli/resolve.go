package cli

import "github.com/spf13/cobra"

func newResolveCommand() *cobra.Command {
	var set settings
	var id string
	command := &cobra.Command{
		Use:     "resolve FILE",
		Short:   "Print a pipeline as the JSON that Temporal's CLI and SDKs take",
		Long:    "Print a pipeline as the workflow's input: JSON with absolute paths, with ${NAME} filled in, and without transforms.",
		Example: "  lanceflow resolve pipeline.yaml > input.json\n  temporal workflow execute --type LancePipeline --task-queue lanceflow --input-file input.json",
		Args:    cobra.ExactArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			file, err := loadPipeline(args[0], set, id, command.ErrOrStderr())
			if err != nil {
				return err
			}
			return printJSON(command.OutOrStdout(), file.Pipeline)
		},
	}
	set.register(command)
	command.Flags().StringVar(&id, "id", "", "the job's `ID`, which is an idempotency key")
	return command
}
