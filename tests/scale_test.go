package tests

import (
	"database/sql"
	"errors"
	"flag"
	"fmt"
	"runtime"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/dustin/go-humanize"
	"github.com/stretchr/testify/require"
	"go.temporal.io/api/common/v1"
	"go.temporal.io/api/history/v1"
	"go.temporal.io/api/proxy"
	"google.golang.org/protobuf/proto"
	_ "modernc.org/sqlite"

	"github.com/lanceflow/lanceflow/internal/testkit/oracle"
	"github.com/lanceflow/lanceflow/pipeline"
)

var scaleShards = flag.Int("shards", 520, "the number of shards in TestScale")

// TestScale takes one small Parquet file per shard through a server and a worker, and logs what that cost.
func TestScale(t *testing.T) {
	t.Parallel()
	const rowsPerShard = 10
	shards := *scaleShards
	c := newCluster(newWorkspace(t))
	c.writeParquet("in", shards, rowsPerShard)
	worker := c.worker("--slots", "8")

	start := time.Now()
	run := c.startRun(oneStage("read: {uri: in, target_shard_bytes: 1}, write: {uri: out.lance}"))
	timerDelay := longestTimerDelay(t, c.path("server/server-v1.db"), run.ended, time.Duration(shards)*100*time.Millisecond)
	result := decode[pipeline.Result](run).Stages[0]
	elapsed := time.Since(start)
	require.Equal(t, []any{shards, int64(shards * rowsPerShard), uint64(1)}, []any{result.Shards, result.RowsWritten, result.Version})

	t.Logf("%d shards in %s, %.1f ms each", shards, elapsed.Round(100*time.Millisecond), elapsed.Seconds()*1000/float64(shards))
	t.Logf("worker: %s", cost(worker, shards))

	var workflows, events, historyBytes, payloadBytes, allEvents int
	c.eachHistory("job", func(history *history.History) {
		if workflows, allEvents = workflows+1, allEvents+len(history.Events); workflows == 1 {
			logActivities(t, history)
		}
		events, historyBytes = max(events, len(history.Events)), max(historyBytes, proto.Size(history))
		require.NoError(t, proxy.VisitPayloads(t.Context(), history, proxy.VisitPayloadsOptions{
			Visitor: func(_ *proxy.VisitPayloadsContext, payloads []*common.Payload) ([]*common.Payload, error) {
				for _, payload := range payloads {
					payloadBytes = max(payloadBytes, proto.Size(payload))
				}
				return payloads, nil
			},
		}))
	})
	require.Less(t, events, 10_000)
	require.Less(t, payloadBytes, 256<<10)

	t.Logf("server: %s, timers up to %s late", cost(c.server, shards), timerDelay.Round(time.Second))
	t.Logf("%d workflows, %d events; largest history: %d events, %s; largest payload: %s",
		workflows, allEvents, events, humanize.IBytes(uint64(historyBytes)), humanize.IBytes(uint64(payloadBytes)))

	// A million fragments are too many for one call to the oracle.
	const rowsPerCall = 500_000
	var ids []int64
	for offset := 0; offset <= shards*rowsPerShard; offset += rowsPerCall {
		table, err := oracle.LanceDB(t).Read("dump", c.path("out.lance"), map[string]any{"offset": offset, "limit": rowsPerCall})
		require.NoError(t, err)
		for _, chunk := range table.Column(0).Data().Chunks() {
			ids = append(ids, chunk.(*array.Int64).Int64Values()...)
		}
	}
	require.Equal(t, shards*rowsPerShard, len(ids))
	slices.Sort(ids)
	require.Equal(t, shards*rowsPerShard, len(slices.Compact(ids)), "distinct ids")
	requireNoStrays(t, c.path("out.lance"))
}

// longestTimerDelay waits for a run, and returns how far the server fell behind with its timers, which delays timeouts as much.
func longestTimerDelay(t *testing.T, database string, ended <-chan struct{}, patience time.Duration) (longest time.Duration) {
	db, err := sql.Open("sqlite", "file:"+database+"?mode=ro&_pragma=busy_timeout(10000)")
	require.NoError(t, err)
	defer db.Close()
	for timeout := time.After(patience); ; {
		select {
		case <-ended:
			return longest
		case <-timeout:
			return longest
		case <-time.After(time.Second):
		}
		var oldest time.Time
		err := db.QueryRowContext(t.Context(), "SELECT visibility_timestamp FROM timer_tasks WHERE shard_id = 1 ORDER BY 1 LIMIT 1").Scan(&oldest)
		if !errors.Is(err, sql.ErrNoRows) {
			require.NoError(t, err)
			longest = max(longest, time.Since(oldest))
		}
	}
}

// logActivities says how long those of the job's own workflow took: planning, committing and cleaning up.
func logActivities(t *testing.T, root *history.History) {
	for _, event := range root.Events {
		if completed := event.GetActivityTaskCompletedEventAttributes(); completed != nil {
			scheduled := root.Events[completed.GetScheduledEventId()-1]
			took := event.GetEventTime().AsTime().Sub(scheduled.GetEventTime().AsTime())
			t.Logf("%s: %s", scheduled.GetActivityTaskScheduledEventAttributes().GetActivityType().GetName(), took.Round(100*time.Millisecond))
		}
	}
}

// cost stops a process and describes what it has used.
func cost(p *process, shards int) string {
	p.signal(syscall.SIGTERM)
	state := p.exits(0).command.ProcessState
	cpu, peak := state.UserTime()+state.SystemTime(), state.SysUsage().(*syscall.Rusage).Maxrss
	if runtime.GOOS != "darwin" {
		peak <<= 10
	}
	return fmt.Sprintf("%.1f CPU seconds, %.2f ms a shard, peak memory %s", cpu.Seconds(), cpu.Seconds()*1000/float64(shards), humanize.IBytes(uint64(peak)))
}
