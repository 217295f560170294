package workflows

import (
	"go.temporal.io/sdk/workflow"

	"github.com/lanceflow/lanceflow/internal/job/protocol"
	"github.com/lanceflow/lanceflow/pipeline"
)

// announceTargets lets Temporal's search find the run by what it writes: see [protocol.TargetMark].
func announceTargets(ctx workflow.Context, p pipeline.Pipeline) {
	for _, stage := range p.Stages {
		workflow.GetVersion(ctx, protocol.TargetMark(stage.Write.URI), workflow.DefaultVersion, 1)
	}
}

// activityID is what names an activity while it is pending. Runs that began with numbers keep them, as replay requires.
func activityID(ctx workflow.Context, name string) string {
	if workflow.GetVersion(ctx, "named-activities", workflow.DefaultVersion, 1) == workflow.DefaultVersion {
		return ""
	}
	return name
}
