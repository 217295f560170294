package workflows

import (
	"go.temporal.io/sdk/workflow"

	"github.com/lanceflow/lanceflow/internal/job/definition"
	"github.com/lanceflow/lanceflow/internal/job/protocol"
	"github.com/lanceflow/lanceflow/pipeline"
)

// update changes what the progress query and the Web UI show of a stage.
func (j *job) update(ctx workflow.Context, position int, change func(*pipeline.StageProgress)) {
	change(&j.progress.Stages[position])
	workflow.SetCurrentDetails(ctx, protocol.ProgressTable(j.progress))
}

func (j *job) stageDone(ctx workflow.Context, result pipeline.StageResult) {
	result.Mode = definition.KindOf(j.pipeline.Stages[len(j.results)].Write)
	j.update(ctx, len(j.results), func(p *pipeline.StageProgress) {
		done := protocol.DoneStage(result)
		done.Name, done.Bytes, done.BytesDone = p.Name, p.Bytes, p.Bytes
		*p = done
	})
	j.results = append(j.results, result)
}

// stopped marks the stage that was under way.
func (j *job) stopped(ctx workflow.Context, state pipeline.StageState) {
	if position := len(j.results); position < len(j.progress.Stages) {
		j.update(ctx, position, func(p *pipeline.StageProgress) { p.State = state })
	}
}
