package workflows

import (
	"go.temporal.io/sdk/workflow"

	"github.com/lanceflow/lanceflow/internal/job/protocol"
	"github.com/lanceflow/lanceflow/pipeline"
)

// update changes what the progress query and the Web UI show of a stage.
func (j *job) update(ctx workflow.Context, position int, change func(*pipeline.StageProgress)) {
	change(&j.progress.Stages[position])
	workflow.SetCurrentDetails(ctx, protocol.ProgressTable(j.progress))
}

func (j *job) stageDone(ctx workflow.Context, result pipeline.StageResult) {
	j.update(ctx, len(j.results), func(p *pipeline.StageProgress) {
		*p = pipeline.StageProgress{
			Name: p.Name, State: pipeline.StageDone, Skipped: result.Skipped, Version: result.Version, Bytes: p.Bytes, BytesDone: p.Bytes,
			Shards: result.Shards, ShardsDone: result.Shards, ShardsReused: result.ShardsReused,
			RowsRead: result.RowsRead, RowsWritten: result.RowsWritten,
		}
	})
	j.results = append(j.results, result)
}

// stopped marks the stage that was under way.
func (j *job) stopped(ctx workflow.Context, state pipeline.StageState) {
	if position := len(j.results); position < len(j.progress.Stages) {
		j.update(ctx, position, func(p *pipeline.StageProgress) { p.State = state })
	}
}
