package tests

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/internal/testkit/oracle"
	"github.com/lanceflow/lanceflow/pipeline"
)

const onlyMissing = "{add_columns: {only_missing: true}}"

// backfill computes doubled in calls of ten rows, and saves its output almost at once.
func backfill(read, mapKeys, mode string) string {
	return oneStage(fmt.Sprintf("read: {uri: data.lance, %s}, %s, write: {uri: data.lance, columns: [doubled], mode: %s}, checkpoint_interval: 50ms",
		read, probeStep("batch_size: 10, "+mapKeys), mode))
}

func (w *workspace) awaitCheckpoint(rows int) {
	w.t.Helper()
	w.await("a checkpoint", func() bool {
		return len(w.glob(fmt.Sprintf("data.lance/_jobs/*/stages/*/work/checkpoints/*/*-%d.json", rows))) > 0
	})
}

func TestKillAndAppendCostABackfillNothing(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t)
	db, uri := oracle.LanceDB(t), w.officialDataset("data.lance", "2.2", 1, 1000)
	job := probeTransform(t) + backfill("", "", onlyMissing)
	w.hold(600)
	run := w.startRun(job)
	w.awaitHeld(run)
	db.Do(t, "append", uri, rows(1000, 1100), nil)
	w.awaitCheckpoint(600)
	run.kill()
	w.release()

	result := w.run(job)[0]
	require.Equal(t, []int64{1000, 100}, []int64{result.RowsWritten, result.RowsPending})
	w.requireSeenOnce(1000)
	require.EqualValues(t, 100, w.run(job)[0].RowsWritten)
	w.requireSeenOnce(1100)
	requireColumn(t, official(t, uri), "doubled", doubled)
	requireNoStrays(t, uri)
}

func TestAnotherWorkerContinuesARangeOfAFragment(t *testing.T) {
	t.Parallel()
	c := newCluster(newWorkspace(t))
	uri := c.officialDataset("data.lance", "2.1", 1, 2000)
	c.worker()
	gpu := c.probeWorker("--task-queue", "gpu")
	job := oneStage("read: {uri: data.lance, target_shard_rows: 500}, " + probeStep("batch_size: 100") +
		", write: {uri: data.lance, columns: [doubled], mode: add_columns}, task_queue: gpu, max_in_flight: 1, checkpoint_interval: 50ms, heartbeat_timeout: 5s")
	c.hold(300)
	run := c.startRun(job)
	c.awaitHeld(run)
	c.awaitCheckpoint(300)
	gpu.kill()
	c.release()
	c.probeWorker("--task-queue", "gpu")

	require.Equal(t, 4, decode[pipeline.Result](run).Stages[0].Shards)
	c.requireSeenOnce(2000)
	requireColumn(t, official(t, uri), "doubled", doubled)
	require.Len(t, c.glob("data.lance/data/*"), 2)
	requireNoStrays(t, uri)
}

func TestOverwriteFailsOneRunOfABackfill(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t)
	uri := w.officialDataset("data.lance", "2.2", 2, 20)
	job := probeTransform(t) + backfill("", "", "add_columns")
	w.hold(30)
	run := w.startRun(job)
	w.awaitHeld(run)
	oracle.LanceDB(t).Do(t, "overwrite", uri, rows(100, 120), nil)
	w.release()
	require.Contains(t, run.exits(1).stderr.String(), "version 3 (Overwrite)")
	require.EqualValues(t, 4, w.run(job)[0].Version)
	requireColumn(t, official(t, uri), "doubled", doubled)
}

func TestScheduleKeepsAColumnCurrent(t *testing.T) {
	t.Parallel()
	c := newCluster(newWorkspace(t))
	uri := c.officialDataset("data.lance", "2.2", 2, 20)
	c.probeWorker()
	c.write("embed.json", fmt.Sprintf(`{"name": "embed", "stages": [{"read": {"uri": %q},
		"steps": [{"map": {"transform": "probe", "inputs": ["id"], "outputs": [{"name": "doubled", "type": "int64"}]}}],
		"write": {"uri": %[1]q, "columns": ["doubled"], "mode": {"add_columns": {"only_missing": true}}}}]}`, uri))
	c.temporal("schedule", "create", "--schedule-id", "embed", "--interval", "2s",
		"--type", "LancePipeline", "--task-queue", "lanceflow", "--workflow-id", "embed", "--input-file", "embed.json").exits(0)
	c.await("the first run", func() bool { return latestVersion(t, uri) == 3 })
	oracle.LanceDB(t).Do(t, "append", uri, rows(40, 60), nil)
	c.await("a later run", func() bool { return latestVersion(t, uri) == 5 })

	const ends = "data.lance/_jobs/*/instances/*/end.json"
	runs := len(c.glob(ends))
	c.await("a run with nothing to do", func() bool { return len(c.glob(ends)) >= runs+2 })
	require.EqualValues(t, 5, latestVersion(t, uri))
	c.requireSeenOnce(60)
	requireColumn(t, official(t, uri), "doubled", doubled)
}
