package workflows

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"

	"github.com/lanceflow/lanceflow/internal/job/protocol"
	"github.com/lanceflow/lanceflow/internal/testkit/testenv"
	"github.com/lanceflow/lanceflow/pipeline"
)

func TestMaxInFlightHoldsAcrossGroups(t *testing.T) {
	testenv.Slow(t)
	for _, c := range []struct{ shards, slots int }{{1, 1}, {150, 7}, {201, 3}, {1100, 1}, {1100, 65}, {1100, 256}} {
		t.Run(fmt.Sprint(c), func(t *testing.T) {
			s := simulate(c.shards)
			require.NoError(t, s.run(c.slots))
			require.Equal(t, c.slots, s.peak)
			require.Equal(t, []protocol.Tally{{Shards: c.shards, RowsWritten: int64(10 * c.shards), Digest: uint64(c.shards * (c.shards - 1) / 2)}}, s.commits)
			for index := range c.shards {
				require.Equal(t, 1, s.calls[index])
			}
		})
	}
}

func TestLaterPhasesFollowInTurnOnTheWorkflowsQueue(t *testing.T) {
	s := simulate(10)
	s.assemblies, s.laterPhases = 3, []int{2}
	require.NoError(t, s.run(100))
	require.Equal(t, 15, s.commits[0].Shards)
	require.False(t, s.startedEarly)
	require.Equal(t, "gpu", s.queues[9])
	require.NotEqual(t, "gpu", s.queues[10])
}

func TestOnlyThePhaseWithTheStepsUsesTheStagesQueue(t *testing.T) {
	s := simulate(1)
	s.assemblies, s.laterPhases, s.stepsPhase = 1, []int{1, 1}, 2
	require.NoError(t, s.run(100))
	for index, queue := range s.queues {
		require.Equal(t, index == 2, queue == "gpu", index)
	}
}

func TestProgressOfALargeStage(t *testing.T) {
	testenv.Slow(t)
	s := simulate(1000)
	var halfway pipeline.StageProgress
	s.env.RegisterDelayedCallback(func() { halfway = s.progress(t) }, 10*time.Minute+time.Second)
	require.NoError(t, s.run(100))
	require.Equal(t, pipeline.StageRunning, halfway.State)
	require.InDelta(t, 450, halfway.ShardsDone, 60)
	require.EqualValues(t, 10*halfway.ShardsDone, halfway.RowsWritten)
	require.Equal(t, pipeline.StageDone, s.progress(t).State)
}

func TestOtherShardsFinishWhenSomeFail(t *testing.T) {
	testenv.Slow(t)
	for _, c := range []struct{ shards, slots, first, end int }{
		{100, 256, 3, 5},
		{200, 1, 0, 40},      // the first partition is bad
		{2000, 1, 500, 1000}, // and here all of one child's shards
		{2000, 64, 0, 100},
	} {
		t.Run(fmt.Sprint(c), func(t *testing.T) {
			s := simulate(c.shards)
			s.shardError = func(index, _ int) error {
				if index >= c.first && index < c.end {
					return failed("BadInput")
				}
				return nil
			}
			var failure *temporal.ApplicationError
			require.ErrorAs(t, s.run(c.slots), &failure)
			require.Equal(t, "BadInput", failure.Type())
			require.Contains(t, failure.Message(), fmt.Sprintf(`stage "only": %d of %d shards failed;`, c.end-c.first, c.shards))
			require.Contains(t, failure.Message(), fmt.Sprintf("shard %d (file-%[1]d): it broke\n  shard %d (file-%[2]d): the same", c.first, c.first+1))
			require.Len(t, s.calls, c.shards)
			require.Empty(t, s.commits)
			require.Equal(t, c.end-c.first, s.progress(t).ShardsFailed)
		})
	}
}

func TestStageStopsWhenNearlyAllFail(t *testing.T) {
	for _, c := range []struct{ shards, slots, most int }{{150, 1, 40}, {5000, 4, 40}, {1_000_000, 256, 1000}} {
		t.Run(fmt.Sprint(c), func(t *testing.T) {
			s := simulate(c.shards)
			s.shardError = func(index, _ int) error {
				if index%100 == 7 {
					return nil
				}
				return failed("TransformFailed")
			}
			err := s.run(c.slots)
			require.ErrorContains(t, err, fmt.Sprintf("so %d were not started", c.shards-len(s.calls)))
			require.LessOrEqual(t, len(s.calls), c.most)
			require.Empty(t, s.commits)
		})
	}
}

func TestShutdownOfAWorkerDoesNotFailAShard(t *testing.T) {
	stoppedTwice := func(_, call int) error {
		if call <= 2 {
			return failed(protocol.WorkerStopped)
		}
		return nil
	}
	s := simulate(30)
	s.shardError = stoppedTwice
	require.NoError(t, s.run(8))
	require.Equal(t, 30, s.commits[0].Shards)

	s = simulate(3)
	s.shardError = stoppedTwice
	s.env.RegisterDelayedCallback(func() { s.env.SetCurrentHistoryLength(requeueHistory) }, time.Millisecond)
	require.ErrorContains(t, s.run(8), "3 of 3 shards failed")
}

func TestAttemptsThatSavedOutputAreRefunded(t *testing.T) {
	endings := []error{
		temporal.NewHeartbeatTimeoutError(protocol.Heartbeat{Saved: true, SavedBefore: 2}),
		temporal.NewApplicationError("it broke", "Error", protocol.Heartbeat{SavedBefore: 1}),
		temporal.NewHeartbeatTimeoutError(protocol.Heartbeat{RowsRead: 9}),
	}
	s := simulate(1)
	s.shardError = func(_, call int) error { return endings[call-1] }
	require.ErrorContains(t, s.run(1), "the worker was silent")
	require.Equal(t, []int32{5, 3, 1}, s.attempts)
}

func TestFailedShardsShowOneTraceback(t *testing.T) {
	s := simulate(3)
	s.shardError = func(index, _ int) error {
		return temporal.NewApplicationError(fmt.Sprintf("bad row %d\nTraceback", index), "Error")
	}
	require.ErrorContains(t, s.run(3), "bad row 0\n    Traceback\n  shard 1 (file-1): bad row 1\n  shard 2 (file-2): bad row 2")
}

func TestCancelStopsShardsButNotACommit(t *testing.T) {
	for _, shards := range []int{100, 1200} {
		s := simulate(shards)
		s.env.RegisterDelayedCallback(s.env.CancelWorkflow, 90*time.Second)
		require.True(t, temporal.IsCanceledError(s.run(10)))
		require.Less(t, len(s.calls), 20)
		require.Empty(t, s.commits)
		require.Equal(t, pipeline.StageCancelled, s.progress(t).State)
	}

	s := simulate(1)
	s.env.RegisterDelayedCallback(s.env.CancelWorkflow, 30*time.Minute)
	require.NoError(t, s.run(1))
	require.True(t, s.cleaned)
}

func TestOutdatedPlanIsMadeAgain(t *testing.T) {
	s := simulate(600)
	s.shardError = func(index, _ int) error {
		if index == 5 && s.plans == 1 {
			return failed(string(protocol.PlanOutdated))
		}
		return nil
	}
	require.NoError(t, s.run(10))
	require.Equal(t, []int{2, 1, 1}, []int{s.plans, len(s.commits), s.calls[599]})

	s = simulate(1)
	s.commitError = func(int) error { return failed(string(protocol.PlanOutdated)) }
	require.ErrorContains(t, s.run(1), "changed under 6 plans in a row")
	require.Equal(t, maxPlans, s.plans)
}

func TestCronTicksAreRequestsOfTheirOwn(t *testing.T) {
	for _, c := range []struct {
		cron                    string
		attempt                 int32
		given, request, retries string
	}{
		{"", 1, "", "first", ""}, {"", 2, "", "first", ""}, {"", 1, "given", "given", ""},
		{"@hourly", 1, "given", "original", ""}, {"@hourly", 2, "", "original", "previous"},
	} {
		info := &workflow.Info{CronSchedule: c.cron, Attempt: c.attempt, FirstRunID: "first", OriginalRunID: "original", ContinuedExecutionRunID: "previous"}
		request, retries := requestOf(info, protocol.RunOptions{Request: c.given})
		require.Equal(t, []string{c.request, c.retries}, []string{request, retries})
	}
}
