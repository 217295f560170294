package cli

import (
	"errors"
	"math"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/lanceflow/lanceflow/internal/job/definition"
	"github.com/lanceflow/lanceflow/pipeline"
)

type optimize struct {
	run
	compact                      pipeline.Compact
	indexes                      []pipeline.Index
	olderThan                    pipeline.Duration
	keepVersions                 int
	noCompact, noCleanup, dryRun bool
}

func newOptimizeCommand() *cobra.Command {
	var o optimize
	command := &cobra.Command{
		Use:   "optimize URI",
		Short: "Compact and index a dataset and remove its old versions, as far as that is due",
		Args:  cobra.ExactArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			file, err := o.pipeline(command, args[0])
			if err != nil {
				return usageError{err}
			} else if o.dryRun {
				return printPlan(command, file, o.json)
			}
			return o.execute(command, func() (*pipeline.File, error) { return file, nil })
		},
	}
	o.registerFlags(command)
	flags := command.Flags()
	flags.Int64Var(&o.compact.TargetRows, "target-rows", 0, "the most rows in a joined fragment (default 1048576)")
	flags.Func("target-bytes", "the largest `SIZE` of a joined fragment (default 2GiB)", func(text string) error {
		bytes, err := humanize.ParseBytes(text)
		o.compact.TargetBytes = pipeline.Size(min(bytes, math.MaxInt64))
		return err
	})
	flags.Func("index", "build an index, or bring it up to date: `COLUMN=TYPE[,METRIC]`; may be repeated", o.addIndex)
	flags.Func("older-than", "remove only versions older than this `DURATION` (default 7d, or 0s with --keep-versions)", func(text string) error { return o.olderThan.UnmarshalText([]byte(text)) })
	flags.IntVar(&o.keepVersions, "keep-versions", 0, "spare the latest `N` versions")
	flags.BoolVar(&o.noCompact, "no-compact", false, "do not compact")
	flags.BoolVar(&o.noCleanup, "no-cleanup", false, "remove no old versions")
	flags.BoolVar(&o.dryRun, "dry-run", false, "say what is due, and change nothing")
	for flag, others := range map[string][]string{
		"no-compact": {"target-rows", "target-bytes"}, "no-cleanup": {"older-than", "keep-versions"}, "dry-run": {"fresh", "detach", "ui"},
	} {
		for _, other := range others {
			command.MarkFlagsMutuallyExclusive(flag, other)
		}
	}
	return command
}

func (o *optimize) addIndex(text string) error {
	at := strings.LastIndex(text, "=")
	if at < 0 {
		return errors.New("give a column and a type, as in vector=ivf_pq,cosine or path=btree")
	}
	index := pipeline.Index{Column: text[:at]}
	index.Type, index.Metric, _ = strings.Cut(text[at+1:], ",")
	o.indexes = append(o.indexes, index)
	return nil
}

func (o *optimize) pipeline(command *cobra.Command, uri string) (_ *pipeline.File, err error) {
	maintain := &pipeline.Maintain{Indexes: o.indexes}
	if maintain.URI, err = absolute(uri); err != nil {
		return nil, err
	}
	if !o.noCompact {
		maintain.Compact = &o.compact
	}
	if !o.noCleanup {
		maintain.Cleanup = &pipeline.Cleanup{KeepVersions: o.keepVersions}
	}
	if command.Flags().Changed("older-than") {
		maintain.Cleanup.OlderThan = &o.olderThan
	}
	// Each table has a job of its own, so that several can be optimized at once.
	p := pipeline.Pipeline{Name: "optimize-" + definition.Hash(maintain.URI)[:12], Stages: []pipeline.Stage{{Name: "optimize", Maintain: maintain}}}
	_, err = definition.Prepare(p)
	return &pipeline.File{Pipeline: p}, err
}
