package tests

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/internal/testkit/oracle"
)

func TestRefreshKeepsASyncedTableCurrent(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t)
	job := func(factor string) string {
		return probeTransform(t) + "name: job\nstages:\n" +
			"  - {name: ingest, read: {uri: in}, write: {uri: data.lance, mode: sync, params: {max_rows_per_file: 20}}}\n" +
			"  - {name: embed, read: {uri: data.lance}, " + probeStep("version: v1, batch_size: 5, params: {factor: "+factor+"}") +
			", write: {uri: data.lance, columns: [doubled], mode: {add_columns: {refresh: true}}}, max_in_flight: 1, checkpoint_interval: 20ms}\n"
	}
	w.writeParquet("in", 3, 20)

	// A kill loses only the call that is out, although the table has moved on since.
	w.hold(30)
	run := w.startRun(job("2"))
	w.awaitHeld(run)
	w.await("a checkpoint", func() bool { return len(w.glob("data.lance/_jobs/*/stages/*/work/files/results/*/*/1/*.lance")) > 0 })
	run.kill()
	w.release()
	oracle.LanceDB(t).Do(t, "compact", w.path("data.lance"), nil, nil)
	require.EqualValues(t, 60, w.run(job("2"))[1].RowsWritten)
	requireColumn(t, official(t, w.path("data.lance")), "doubled", doubled)
	for id, calls := range w.seen() {
		require.True(t, calls == 1 || id >= 25 && id < 30, "id %d was computed %d times", id, calls)
	}

	w.remove("seen")
	w.writeParquet("in", 4, 20)
	require.Contains(t, w.lanceflow("run", w.write("job.yaml", job("2"))), "embed: rows: 20 computed, 60 reused; ")
	require.Len(t, w.seen(), 20)
	requireColumn(t, official(t, w.path("data.lance")), "doubled", doubled)
	idle := w.run(job("2"))[1]
	require.Equal(t, []any{false, 0}, []any{idle.Committed, idle.Shards})

	require.Contains(t, w.lanceflow("plan", w.write("job.yaml", job("3"))), "Rows, as the table is now: 80 to compute, 0 to reuse (80 from other steps)")
	w.run(job("3"))
	requireColumn(t, official(t, w.path("data.lance")), "doubled", func(id int) any { return 3 * id })
	require.Regexp(t, `doubled +int64 +made by probe version "v1" \(params \w{8}\)\n`, w.lanceflow("inspect", "data.lance"))
	requireNoStrays(t, w.path("data.lance"))
}
