package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"go.temporal.io/api/enums/v1"
	"go.temporal.io/api/workflow/v1"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/converter"

	"github.com/lanceflow/lanceflow/internal/foundation/text"
	"github.com/lanceflow/lanceflow/internal/job/protocol"
	"github.com/lanceflow/lanceflow/pipeline"
)

const (
	// maxDescribed bounds the calls that one look at a job makes. It covers all its workflows at the default max_in_flight.
	maxDescribed  = 40
	listedRetries = 10
)

// retry is an activity that has failed, and has attempts left.
type retry struct {
	// Activity names the stage, and the shard or what else it does.
	Activity    string `json:"activity"`
	Attempt     int32  `json:"attempt"`
	MaxAttempts int32  `json:"max_attempts"`
	Error       string `json:"error"`
	isShard     bool
}

func (r retry) String() string {
	return text.Terminal(fmt.Sprintf("%s, attempt %d of %d, after: %s", r.Activity, r.Attempt, r.MaxAttempts, firstLine(r.Error)))
}

// firstLine leaves out a traceback.
func firstLine(message string) string {
	line, _, _ := strings.Cut(message, "\n")
	return text.Shorten(line, 500)
}

// pendingActivities returns those of a workflow and its descendants. A workflow that cannot be described has none.
func pendingActivities(ctx context.Context, c client.Client, id, runID string) (pending []*workflow.PendingActivityInfo) {
	workflows := []*workflow.PendingChildExecutionInfo{{WorkflowId: id, RunId: runID}}
	for i := 0; i < min(len(workflows), maxDescribed); i++ {
		description, _ := c.DescribeWorkflowExecution(ctx, workflows[i].GetWorkflowId(), workflows[i].GetRunId())
		pending, workflows = append(pending, description.GetPendingActivities()...), append(workflows, description.GetPendingChildren()...)
	}
	return pending
}

// retriesOf puts those first that have failed most often.
func retriesOf(pending []*workflow.PendingActivityInfo) (retries []retry) {
	for _, activity := range pending {
		if failure := activity.GetLastFailure(); failure != nil {
			retries = append(retries, retry{
				Activity: activity.GetActivityId(), Attempt: activity.GetAttempt(), MaxAttempts: activity.GetMaximumAttempts(),
				Error: failure.GetMessage(), isShard: activity.GetActivityType().GetName() == protocol.RunShard,
			})
		}
	}
	slices.SortFunc(retries, func(a, b retry) int {
		if a.Attempt != b.Attempt {
			return int(b.Attempt - a.Attempt)
		}
		return strings.Compare(a.Activity, b.Activity)
	})
	return retries
}

// withHeartbeats adds what the running shards have done so far.
func withHeartbeats(stage pipeline.StageProgress, pending []*workflow.PendingActivityInfo) pipeline.StageProgress {
	for _, activity := range pending {
		var beat protocol.Heartbeat
		if activity.GetState() == enums.PENDING_ACTIVITY_STATE_STARTED && converter.GetDefaultDataConverter().FromPayloads(activity.GetHeartbeatDetails(), &beat) == nil {
			stage.RowsWritten += beat.RowsWritten
			stage.RowsFailed += beat.RowsFailed
			stage.BytesDone = min(stage.BytesDone+beat.BytesDone, stage.Bytes)
		}
	}
	return stage
}
