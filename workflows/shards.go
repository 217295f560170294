package workflows

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"

	"github.com/lanceflow/lanceflow/internal/foundation/text"
	"github.com/lanceflow/lanceflow/internal/job/protocol"
	"github.com/lanceflow/lanceflow/pipeline"
)

const (
	maxListedFailures = 10
	maxCauseBytes     = 4000
	// A stage gives up at hopelessFailures, if they are nine in ten. From half as many, it samples the other shards.
	hopelessFailures = 20
	// requeueHistory is the length up to which a history has room for shards that a shutdown or a refund sent back.
	requeueHistory = 2500
)

// group is a range of a plan's shards, with all that is needed to run it in any workflow.
type group struct {
	protocol.Range
	Slots            int               `json:"slots"`
	TaskQueue        string            `json:"task_queue,omitempty"`
	MaxAttempts      int               `json:"max_attempts"`
	ShardTimeout     pipeline.Duration `json:"shard_timeout"`
	HeartbeatTimeout pipeline.Duration `json:"heartbeat_timeout"`
	// Reports is how many progress signals the parent's history has room for.
	Reports int `json:"reports,omitempty"`
	// Before is how the rest of the stage had fared when the group began.
	Before score `json:"before,omitzero"`
}

func (g group) size() int { return g.End - g.First }

// groupResult has the same size however many shards it covers.
type groupResult struct {
	Tally    protocol.Tally `json:"tally"`
	Failed   int            `json:"failed,omitempty"`
	Failures []shardFailure `json:"failures,omitempty"`
	// Outdated is the cause of a failure that calls for a new plan.
	Outdated string `json:"outdated,omitempty"`
}

type shardFailure struct {
	protocol.PendingShard
	Kind  string `json:"kind"`
	Cause string `json:"cause"`
}

func (r *groupResult) add(other groupResult) {
	r.Tally.Add(other.Tally)
	r.Failed += other.Failed
	r.Failures = slices.Concat(r.Failures, other.Failures)
	slices.SortFunc(r.Failures, func(a, b shardFailure) int { return a.Index - b.Index })
	r.Failures = r.Failures[:min(len(r.Failures), maxListedFailures)]
	if other.Outdated != "" {
		r.Outdated = other.Outdated
	}
}

// score counts the shards that this run has tried.
type score struct {
	Succeeded int `json:"succeeded"`
	Failed    int `json:"failed"`
}

// score is all that the group knows of the stage, given its own result so far.
func (g group) score(r groupResult) score {
	return score{g.Before.Succeeded + r.Tally.Shards - r.Tally.Reused, g.Before.Failed + r.Failed}
}

// hopeless reports whether starting more shards would be a waste: the plan is outdated, or nearly all fail.
func (g group) hopeless(r groupResult) bool {
	s := g.score(r)
	return r.Outdated != "" || s.Failed >= max(hopelessFailures, 9*s.Succeeded)
}

func (r *groupResult) failure(shards int) error {
	if r.Outdated != "" {
		return temporal.NewNonRetryableApplicationError(r.Outdated, string(protocol.PlanOutdated), nil)
	}
	var message strings.Builder
	fmt.Fprintf(&message, "%d of %d shards failed", r.Failed, shards)
	if untried := shards - r.Failed - r.Tally.Shards; untried > 0 {
		fmt.Fprintf(&message, ", so %d were not started", untried)
	}
	message.WriteString("; nothing was published, and running the job again keeps the finished shards")
	hasDetails := false
	for i, failed := range r.Failures {
		line, _, isLong := strings.Cut(failed.Cause, "\n")
		if i > 0 && failed.Cause == r.Failures[i-1].Cause {
			failed.Cause = "the same"
		} else if hasDetails { // one traceback is enough
			failed.Cause = line
		}
		hasDetails = hasDetails || isLong
		fmt.Fprintf(&message, "\n  shard %d (%s): %s", failed.Index, failed.Label, strings.ReplaceAll(failed.Cause, "\n", "\n    "))
	}
	if more := r.Failed - len(r.Failures); more > 0 {
		fmt.Fprintf(&message, "\n  and %d more", more)
	}
	return temporal.NewNonRetryableApplicationError(message.String(), r.Failures[0].Kind, nil)
}

// runShards runs one activity per pending shard, at most Slots at once. A shard's failure is part of the result.
func (g group) runShards(ctx workflow.Context, pending protocol.Pending, changed func(groupResult)) (groupResult, error) {
	result := groupResult{Tally: pending.Reused}
	selector := workflow.NewSelector(ctx)
	queue, running := slices.Clone(pending.Shards), 0
	refunded := map[int]int{} // the attempts that a shard has left, if it was sent back with some
	for {
		changed(result)
		for running < g.Slots && len(queue) > 0 && !g.hopeless(result) {
			next := 0
			if s := g.score(result); s.Failed >= max(hopelessFailures/2, s.Succeeded) {
				// Neighbours often fail together, as the files of one partition do. Steps of 0.618 spread evenly.
				next = len(queue) * 618 % 1000 * len(queue) / 1000
			}
			shard := queue[next]
			queue = slices.Delete(queue, next, next+1)
			running++
			selector.AddFuture(g.start(ctx, shard, cmp.Or(refunded[shard.Index], g.MaxAttempts)), func(future workflow.Future) {
				running--
				outcome, refund := outcomeOf(ctx, shard, future)
				// A deployment is not the shard's fault.
				wasStopped := outcome.Failed > 0 && outcome.Failures[0].Kind == protocol.WorkerStopped
				if (wasStopped || refund > 0) && workflow.GetInfo(ctx).GetCurrentHistoryLength() < requeueHistory {
					queue, refunded[shard.Index] = append(queue, shard), refund
				} else {
					result.add(outcome)
				}
			})
		}
		if running == 0 {
			return result, nil
		}
		selector.Select(ctx)
		if err := ctx.Err(); err != nil {
			return result, err
		}
	}
}

func (g group) start(ctx workflow.Context, shard protocol.PendingShard, attempts int) workflow.Future {
	name := fmt.Sprintf("%s: shard %d", text.Shorten(g.Plan.Stage.Name, 40), shard.Index)
	ctx = workflow.WithActivityOptions(ctx, workflow.ActivityOptions{
		ActivityID:          activityID(ctx, name),
		Summary:             text.Summary(name + ", " + shard.Label),
		TaskQueue:           g.TaskQueue,
		StartToCloseTimeout: time.Duration(g.ShardTimeout),
		HeartbeatTimeout:    time.Duration(g.HeartbeatTimeout),
		RetryPolicy:         retries(attempts),
	})
	return workflow.ExecuteActivity(ctx, protocol.RunShard, protocol.ShardRequest{Plan: g.Plan, Index: shard.Index})
}

func outcomeOf(ctx workflow.Context, shard protocol.PendingShard, future workflow.Future) (result groupResult, refund int) {
	if err := future.Get(ctx, &result.Tally); err != nil {
		kind, message := cause(err)
		message = text.Shorten(message, maxCauseBytes)
		result.Failed, result.Failures = 1, []shardFailure{{shard, kind, message}}
		if kind == string(protocol.PlanOutdated) {
			result.Outdated = message
		}
		refund = refundOf(err)
	}
	return result, refund
}

// refundOf counts a failed shard's attempts that saved output before they were killed or timed out.
// Histories from before that was recorded have none, so they replay as they ran.
func refundOf(err error) int {
	var beat protocol.Heartbeat
	if timeout, ok := errors.AsType[*temporal.TimeoutError](err); ok {
		_ = timeout.LastHeartbeatDetails(&beat)
	} else if application, ok := errors.AsType[*temporal.ApplicationError](err); ok {
		_ = application.Details(&beat)
	}
	return beat.Refund()
}
