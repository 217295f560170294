package tests

import (
	"flag"
	"fmt"
	"runtime"
	"syscall"
	"testing"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/stretchr/testify/require"
	"go.temporal.io/api/common/v1"
	"go.temporal.io/api/proxy"
	"google.golang.org/protobuf/proto"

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
	select {
	case <-run.ended:
	case <-time.After(time.Duration(shards) * 100 * time.Millisecond):
	}
	result := decode[pipeline.Result](run).Stages[0]
	elapsed := time.Since(start)
	require.Equal(t, []any{shards, int64(shards * rowsPerShard), uint64(1)}, []any{result.Shards, result.RowsWritten, result.Version})

	var events, historyBytes, payloadBytes, allEvents int
	histories := c.histories("job")
	for _, history := range histories {
		allEvents += len(history.Events)
		events, historyBytes = max(events, len(history.Events)), max(historyBytes, proto.Size(history))
		require.NoError(t, proxy.VisitPayloads(t.Context(), history, proxy.VisitPayloadsOptions{
			Visitor: func(_ *proxy.VisitPayloadsContext, payloads []*common.Payload) ([]*common.Payload, error) {
				for _, payload := range payloads {
					payloadBytes = max(payloadBytes, proto.Size(payload))
				}
				return payloads, nil
			},
		}))
	}
	require.Less(t, events, 10_000)
	require.Less(t, payloadBytes, 256<<10)

	t.Logf("%d shards in %s, %.1f ms each", shards, elapsed.Round(100*time.Millisecond), elapsed.Seconds()*1000/float64(shards))
	t.Logf("worker: %s", cost(worker, shards))
	t.Logf("server: %s", cost(c.server, shards))
	t.Logf("%d workflows, %d events; largest history: %d events, %s; largest payload: %s",
		len(histories), allEvents, events, humanize.IBytes(uint64(historyBytes)), humanize.IBytes(uint64(payloadBytes)))

	table := official(t, c.path("out.lance"))
	require.Equal(t, shards*rowsPerShard, len(distinct(column(t, table, "id"))))
	require.EqualValues(t, shards*rowsPerShard, table.NumRows())
	requireNoStrays(t, c.path("out.lance"))
}

func distinct(values []string) map[string]bool {
	set := map[string]bool{}
	for _, value := range values {
		set[value] = true
	}
	return set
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
