package definition

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/lanceflow/lanceflow/internal/job/steps/spec"
	"github.com/lanceflow/lanceflow/pipeline"
)

// Digest stands for what a stage does, leaving out tuning. A committed stage must keep it.
// Digests are stored, so a new key must stay out of the JSON while it is unset.
func Digest(stage pipeline.Stage) string {
	if stage.Maintain != nil {
		return Hash(stage.Name, stage.Maintain)
	}
	read := stage.Read
	read.BatchSize, read.NumShards, read.TargetShardBytes, read.TargetShardRows = 0, 0, 0, 0
	write := stage.Write
	write.IO, write.Assets = pipeline.IO{}, UntunedAssets(write.Assets)
	return Hash(stage.Name, read, UntunedSteps(stage.Steps), write)
}

// UntunedSteps returns steps without what cannot change a row that succeeded.
func UntunedSteps(steps []pipeline.Step) []pipeline.Step {
	untuned := make([]pipeline.Step, len(steps))
	for i, step := range steps {
		if step.Map != nil {
			call := *step.Map
			call.BatchSize, call.Concurrency, call.Timeout, call.OnError, call.Retry = 0, 0, 0, "", pipeline.Retry{}
			step.Map = &call
		}
		untuned[i] = step
	}
	return untuned
}

// UntunedAssets returns the asset options that decide what is stored.
func UntunedAssets(assets *pipeline.Assets) *pipeline.Assets {
	if assets == nil {
		return nil
	}
	untuned := *assets
	untuned.MaxInFlight = 0
	return &untuned
}

// WithBlobs adds a write block's blob columns to a hash, which stays as it is if there are none.
func WithBlobs(hash string, write pipeline.Write) string {
	if len(write.Blobs) == 0 {
		return hash
	}
	return Hash(hash, slices.Sorted(slices.Values(write.Blobs)))
}

// Maps returns a stage's map steps.
func Maps(stage pipeline.Stage) []*pipeline.Map {
	var maps []*pipeline.Map
	for _, step := range stage.Steps {
		if step.Map != nil {
			maps = append(maps, step.Map)
		}
	}
	return maps
}

// ErrorColumns returns the error columns that leave a stage's steps, by the names that they then have.
func ErrorColumns(stage pipeline.Stage) []string {
	parsed, _ := spec.Parse(stage.Steps) // the checks report it
	return spec.ErrorColumns(parsed)
}

// Hash returns 32 hexadecimal digits that stand for the JSON form of values.
func Hash(values ...any) string {
	data, err := json.Marshal(values)
	if err != nil {
		panic(fmt.Sprintf("digest of a value that is not data: %v", err))
	}
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:16])
}

// Pin returns the version that the last of the earlier stages left a stage's source at, or 0. Results are theirs, in order.
func Pin(stages []pipeline.Stage, results []pipeline.StageResult, stage pipeline.Stage) uint64 {
	for position, result := range slices.Backward(results) {
		write := stages[position].Write
		if write.Format == pipeline.FormatLance && slices.Equal(stage.Read.URI, []string{write.URI}) {
			return result.Version
		}
	}
	return 0
}

// IsRepeatable reports whether running a stage again only takes in what has changed. With max_rows, a delete,
// only_missing or a refresh would go on to further rows.
func IsRepeatable(stage pipeline.Stage) bool {
	switch mode := stage.Write.Mode; mode.Kind {
	case pipeline.ModeSync, Maintain:
		return true
	case pipeline.ModeMerge: // steps would apply to their own output
		return len(stage.Steps) == 0 || !slices.Contains(stage.Read.URI, stage.Write.URI)
	case pipeline.ModeDelete:
		return stage.Read.MaxRows == 0
	default:
		return mode.AddColumns != nil && (mode.AddColumns.OnlyMissing || mode.AddColumns.Refresh) && stage.Read.MaxRows == 0
	}
}
