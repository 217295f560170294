package cli

import (
	"context"
	"fmt"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/lanceflow/lanceflow/workflows"
)

func newDemoCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "demo [DIR]",
		Short: "Build a table from sample files, edit one, and see how little is redone",
		Long: `Make sample CSV files and a pipeline in DIR (default lanceflow-demo), and run it on an embedded server.
Then add a line to one file, run it again, and show the new row.`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			dir := "lanceflow-demo"
			if len(args) > 0 {
				dir = args[0]
			}
			r := run{state: filepath.Join(dir, defaultState), taskQueue: workflows.DefaultTaskQueue, stdout: command.OutOrStdout(), console: newConsole()}
			return r.demo(command.Context(), dir)
		},
	}
}

func (r *run) demo(ctx context.Context, dir string) error {
	path, err := writeDemo(dir)
	if err != nil {
		return err
	}
	file, err := loadPipeline(path, nil, "", r.console)
	if err != nil {
		return err
	}
	fmt.Fprintf(r.stdout, "Running %s on %d CSV files.\n", path, demoFiles)
	// Temporal keeps a database open until its process ends, so the two runs cannot use one path.
	first := *r
	first.state = filepath.Join(r.state, "first-run")
	if err := first.locally(ctx, file); err != nil {
		return err
	}

	edited := demoFile(dir, demoFiles-1)
	id, err := addDemoRow(edited)
	if err != nil {
		return err
	}
	fmt.Fprintf(r.stdout, "\nAdded a line to %s. Running it again.\n", edited)
	if err := r.locally(ctx, file); err != nil {
		return err
	}

	fmt.Fprintln(r.stdout)
	cat := newCatCommand()
	cat.SetOut(r.stdout)
	cat.SetArgs([]string{"--columns", "id,caption,subject", "--filter", fmt.Sprint("id >= ", id-1), "--", filepath.Join(dir, "photos.lance")})
	cat.SilenceErrors, cat.SilenceUsage = true, true
	return cat.ExecuteContext(ctx)
}
