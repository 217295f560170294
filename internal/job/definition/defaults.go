// Package definition checks a pipeline, fills in its defaults, and says which parts of it
// decide a stage's rows. It does no I/O, so workflows can call it.
package definition

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/lanceflow/lanceflow/internal/foundation/location"
	"github.com/lanceflow/lanceflow/pipeline"
)

// withDefaults spells out a stage, so that two spellings of one stage compare equal.
func withDefaults(stage pipeline.Stage, position int) pipeline.Stage {
	stage = withMaintainedTarget(stage)
	stage.Name = cmp.Or(stage.Name, fmt.Sprintf("stage-%d", position+1))
	stage.MaxInFlight = cmp.Or(stage.MaxInFlight, 256)
	stage.MaxAttempts = cmp.Or(stage.MaxAttempts, 5)
	stage.ShardTimeout = cmp.Or(stage.ShardTimeout, pipeline.Duration(24*time.Hour))
	stage.HeartbeatTimeout = cmp.Or(stage.HeartbeatTimeout, pipeline.Duration(30*time.Second))
	stage.CheckpointInterval = cmp.Or(stage.CheckpointInterval, pipeline.Duration(time.Minute))

	stage.Read.URI = slices.Clone(stage.Read.URI)
	for i, uri := range stage.Read.URI {
		stage.Read.URI[i] = normalized(uri)
	}
	if hidden := stage.Read.IgnoreHidden; hidden != nil && *hidden {
		stage.Read.IgnoreHidden = nil
	}

	write := &stage.Write
	write.URI = normalized(write.URI)
	write.Format = cmp.Or(write.Format, pipeline.FormatLance)
	write.Mode.Kind = cmp.Or(write.Mode.Kind, pipeline.ModeCreate)
	if write.Mode.Kind == pipeline.ModeSync {
		write.Mode.Sync = cmp.Or(write.Mode.Sync, &pipeline.Sync{})
	}
	write.IO.UploadConcurrency = cmp.Or(write.IO.UploadConcurrency, 32)
	write.IO.MultipartPartBytes = cmp.Or(write.IO.MultipartPartBytes, 5<<20)
	write.IO.TargetBatchBytes = cmp.Or(write.IO.TargetBatchBytes, 256<<20)
	write.IO.MaxBufferedBytes = cmp.Or(write.IO.MaxBufferedBytes, 1<<30)
	if write.Assets != nil {
		assets := *write.Assets
		assets.Layout = cmp.Or(assets.Layout, "files")
		if write.Format == pipeline.FormatParquet { // its readers pass over names that begin with "_"
			assets.Subdir = cmp.Or(assets.Subdir, "_assets")
		}
		assets.Subdir = cmp.Or(assets.Subdir, "assets")
		assets.Missing = cmp.Or(assets.Missing, "error")
		assets.MaxInFlight = cmp.Or(assets.MaxInFlight, 16)
		if assets.Layout == "blobs" {
			assets.TargetBytes = cmp.Or(assets.TargetBytes, 1<<30)
		}
		write.Assets = &assets
	}
	addErrorColumns(write, ErrorColumns(stage))
	return stage
}

// addErrorColumns makes error columns ordinary members of write.columns, apart from a fill for all columns, which spares them.
func addErrorColumns(write *pipeline.Write, names []string) {
	if len(write.Columns) == 0 || len(names) == 0 {
		return
	}
	for _, name := range names {
		if !slices.Contains(write.Columns, name) {
			write.Columns = append(slices.Clip(write.Columns), name)
		}
	}
	options := write.Mode.AddColumns
	if options == nil || options.Fill == nil {
		return
	}
	if _, isByColumn := options.Fill.(map[string]any); !isByColumn {
		fills := map[string]any{}
		for _, name := range write.Columns {
			if !slices.Contains(names, name) {
				fills[name] = options.Fill
			}
		}
		options.Fill = fills
	}
}

// normalized leaves an invalid URI as it is, for the checks to report.
func normalized(uri string) string {
	if clean, err := location.Normalize(uri); err == nil && uri != "" {
		return clean
	}
	return uri
}
