package cli

import (
	"fmt"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/lanceflow/lanceflow/internal/foundation/location"
	"github.com/lanceflow/lanceflow/internal/foundation/text"
	"github.com/lanceflow/lanceflow/internal/job/catalog"
	"github.com/lanceflow/lanceflow/internal/job/definition"
	"github.com/lanceflow/lanceflow/internal/job/engine"
	"github.com/lanceflow/lanceflow/pipeline"
)

func newGCCommand() *cobra.Command {
	var olderThan pipeline.Duration
	var dryRun bool
	command := &cobra.Command{
		Use:   "gc URI",
		Short: "Remove what abandoned jobs left in a target",
		Long: `Remove what abandoned jobs left in a target.

A stage that has been idle for --older-than is abandoned, and its files are removed. Running
its job again starts that stage over. Committed files and recent ones are never removed.
If nothing was ever published in the target, its folder goes too.`,
		Args: cobra.ExactArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			target, err := absolute(args[0])
			if err != nil {
				return usageError{err}
			} else if olderThan < 0 {
				return usagef("--older-than cannot be negative")
			}
			collection, err := engine.New(catalog.Kinds{}, nil, nil).Collect(command.Context(), target, time.Now().Add(-time.Duration(olderThan)), dryRun)
			verb, out := "removed", command.OutOrStdout()
			if dryRun {
				verb = "would remove"
			}
			var files int
			var bytes int64
			for _, leftover := range collection.Removed {
				fmt.Fprintln(out, verb, text.Terminal(leftover.URI))
				files, bytes = files+leftover.Files, bytes+leftover.Bytes
			}
			if records := collection.Records; records.Files > 0 {
				fmt.Fprintln(out, verb, count(records.Files, "record"), "of old jobs")
				files, bytes = files+records.Files, bytes+records.Bytes
			}
			if husk := collection.Husk; husk != nil {
				fmt.Fprintln(out, verb, text.Terminal(husk.URI)+", where nothing was ever published")
				files, bytes = files+husk.Files, bytes+husk.Bytes
			}
			for _, kept := range collection.Kept {
				fmt.Fprintln(out, text.Terminal(fmt.Sprintf("kept the stage in %s: %s", kept.URI, kept.Reason)))
			}
			if err == nil {
				fmt.Fprintf(out, "%s %s, %s\n", verb, count(files, "file"), humanize.Bytes(uint64(bytes)))
			}
			if err == nil && dryRun {
				printOldVersions(command, target, olderThan)
			}
			return err
		},
	}
	command.Flags().TextVar(&olderThan, "older-than", pipeline.Duration(7*24*time.Hour), "the `DURATION` for which a stage must have been idle, such as 12h or 3d")
	command.Flags().BoolVar(&dryRun, "dry-run", false, "list what would be removed, and change nothing")
	return command
}

// printOldVersions says what a clean-up with the same age would free, if the target is a dataset that has such versions.
func printOldVersions(command *cobra.Command, target string, olderThan pipeline.Duration) {
	p, err := definition.Prepare(pipeline.Pipeline{Name: "gc", Stages: []pipeline.Stage{{Maintain: &pipeline.Maintain{URI: target, Cleanup: &pipeline.Cleanup{OlderThan: &olderThan}}}}})
	if err != nil {
		return
	}
	previews, err := engine.New(catalog.Kinds{}, nil, nil).Preview(command.Context(), p)
	if err != nil || previews[0].Preview.Maintenance == nil {
		return
	}
	if m := previews[0].Preview.Maintenance; m.FilesRemoved > 0 {
		fmt.Fprintf(command.ErrOrStderr(), "note: lanceflow optimize with the same --older-than would also remove %s (%s, %s)\n",
			count(m.VersionsRemoved, "version"), count(m.FilesRemoved, "file"), humanize.Bytes(uint64(m.BytesRemoved)))
	}
}

// absolute returns the one spelling of a location that was given on the command line.
func absolute(uri string) (string, error) { return location.Absolute(uri) }
