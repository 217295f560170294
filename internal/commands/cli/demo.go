package cli

import (
	"fmt"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/lanceflow/lanceflow/workflows"
)

func newDemoCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "demo [DIR]",
		Short: "Make sample Parquet files and a pipeline, run it, and show the result",
		Long:  "Make sample Parquet files and a pipeline in DIR (default lanceflow-demo), run it on an embedded server, and show the result.",
		Args:  cobra.MaximumNArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			dir := "lanceflow-demo"
			if len(args) > 0 {
				dir = args[0]
			}
			path, err := writeDemo(dir)
			if err != nil {
				return err
			}
			r := run{state: filepath.Join(dir, defaultState), taskQueue: workflows.DefaultTaskQueue, stdout: command.OutOrStdout(), console: newConsole()}
			fmt.Fprintf(r.console, "Running %s on sample Parquet files.\n", path)
			file, err := loadPipeline(path, nil, "", r.console)
			if err != nil {
				return err
			}
			if err := r.locally(command.Context(), file); err != nil {
				return err
			}
			dataset := filepath.Join(dir, "photos.lance")
			fmt.Fprintf(r.stdout, "\n$ lanceflow cat %s --limit 5\n", dataset)
			cat := newCatCommand()
			cat.SetOut(r.stdout)
			cat.SetArgs([]string{"--limit", "5", "--format", "table", "--", dataset})
			cat.SilenceErrors, cat.SilenceUsage = true, true
			return cat.ExecuteContext(command.Context())
		},
	}
}
