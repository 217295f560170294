package tests

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/temporal"

	"github.com/lanceflow/lanceflow/internal/testkit/arrowtest"
	"github.com/lanceflow/lanceflow/internal/testkit/oracle"
	"github.com/lanceflow/lanceflow/pipeline"
	"github.com/lanceflow/lanceflow/workflows"
)

func ingestAndEnrich(t *testing.T) string {
	return probeTransform(t) + "name: job\nstages:\n" +
		"  - {name: ingest, read: {uri: in}, write: {uri: out.lance, mode: append}}\n" +
		"  - {name: enrich, read: {uri: out.lance}, " + probeStep("") + ", write: {uri: out.lance, columns: [doubled], mode: " + onlyMissing + "}, max_attempts: 1}\n"
}

func TestSkippedStageSaysSoAndCountsUnreadFiles(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t)
	uri, job := w.officialDataset("out.lance", "2.2", 1, 1), ingestAndEnrich(t)
	arrowtest.WriteParquet(t, w.path("in", "monday.parquet"), rowsTable(1, 10), 0)
	w.write("fail", "all")
	w.fails(job)
	w.remove("fail")
	arrowtest.WriteParquet(t, w.path("in", "tuesday.parquet"), rowsTable(10, 20), 0)
	const warning = "1 file that the stage has not read"
	require.Contains(t, w.lanceflow("plan", "pipeline.yaml"), warning)

	run := w.start("run", "pipeline.yaml", "--state", "elsewhere").exits(0)
	require.Regexp(t, `^ingest: skipped, .*\nenrich: wrote 10 rows`, run.stdout.String())
	require.Regexp(t, "warning: ingest: .*"+warning+".*tuesday.parquet", run.stderr.String())
	require.Regexp(t, `ingest +skipped`, w.lanceflow("status", "job", "--state", "elsewhere"))

	// The first state folder has yet to see a result.
	results := w.run(job)
	require.Equal(t, []bool{true, true, true, false}, []bool{results[0].Skipped, results[0].SourceChanged, results[1].Skipped, results[1].SourceChanged})
	require.EqualValues(t, 10, official(t, uri).NumRows())
}

func TestSlowerOfTwoRunsIsSkipped(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t)
	job := probedIngest(w, "", "create")
	slower := stopAfterThreeShards(w, job)
	faster := newWorkspace(t) // whose probe is not held
	require.False(t, decode[pipeline.Result](faster.start("run", w.path("pipeline.yaml"), "--json")).Stages[0].Skipped)
	arrowtest.WriteParquet(t, w.path("in", "late.parquet"), rowsTable(50, 60), 0)
	w.release()
	result := decode[pipeline.Result](slower).Stages[0]
	require.Equal(t, []bool{true, true}, []bool{result.Skipped, result.SourceChanged})
}

func TestBackfillGoesOnOnceTheBadRowIsDeleted(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t)
	uri, job := w.officialDataset("out.lance", "2.2", 1, 10), ingestAndEnrich(t)
	arrowtest.WriteParquet(t, w.path("in", "a.parquet"), rowsTable(10, 20), 0)
	w.write("fail", "15")
	w.fails(job)
	oracle.LanceDB(t).Do(t, "delete", uri, nil, map[string]any{"where": "id = 15"})
	result := w.run(job)[1]
	require.Equal(t, []any{1, int64(19)}, []any{result.ShardsReused, result.RowsWritten})
	requireColumn(t, official(t, uri), "doubled", doubled)
}

func TestOverwriteOfItsSourceKeepsAnAppendMadeMeanwhile(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t)
	uri := w.officialDataset("data.lance", "2.2", 2, 10)
	job := probeTransform(t) + oneStage("read: {uri: data.lance}, "+probeStep("")+", write: {uri: data.lance, mode: overwrite}")
	w.hold(10)
	run := w.startRun(job)
	w.awaitHeld(run)
	oracle.LanceDB(t).Do(t, "append", uri, rows(20, 25), nil)
	w.release()
	require.Contains(t, run.exits(1).stderr.String(), "version 3 (Append)")
	w.run(job)
	w.requireSeenOnce(25)
	require.Equal(t, column(t, rowsTable(0, 25), "id"), column(t, official(t, uri), "id"))
}

// appendThenProbe appends ten rows, and then holds at a stage that the probe steers.
func (c *cluster) appendThenProbe() (uri, input string) {
	uri = c.officialDataset("out.lance", "2.2", 1, 1)
	c.writeParquet("in", 1, 10)
	c.probeWorker()
	return uri, fmt.Sprintf(`{"name": "job", "stages": [{"read": {"uri": %q}, "write": {"uri": %q, "mode": "append"}},
		{"read": {"uri": %[1]q}, "steps": [{"map": {"transform": "probe", "inputs": ["id"], "outputs": [{"name": "doubled", "type": "int64"}]}}],
		"write": {"uri": %[3]q, "mode": "overwrite"}}]}`, c.path("in"), uri, c.path("probed.lance"))
}

func TestEachCronTickIsAJob(t *testing.T) {
	t.Parallel()
	c := newCluster(newWorkspace(t))
	uri, input := c.appendThenProbe()
	c.temporal("workflow", "start", "--cron", "@every 1s", "--type", "LancePipeline", "--task-queue", "lanceflow", "--workflow-id", "job", "--input", input).exits(0)
	c.await("three ticks", func() bool { return latestVersion(t, uri) >= 4 })
}

func TestRetryAndResetOfAWorkflowAppendNothingMore(t *testing.T) {
	t.Parallel()
	c := newCluster(newWorkspace(t))
	uri, input := c.appendThenProbe()
	var p pipeline.Pipeline
	require.NoError(t, p.UnmarshalJSON([]byte(input)))
	c.hold(0)
	_, err := c.client.ExecuteWorkflow(t.Context(), client.StartWorkflowOptions{
		ID: "job", TaskQueue: workflows.DefaultTaskQueue, WorkflowRunTimeout: 10 * time.Second, RetryPolicy: &temporal.RetryPolicy{},
	}, workflows.Type, p, map[string]any{"fresh": true})
	require.NoError(t, err)
	c.await("a retry after the append", func() bool {
		first := c.histories("job")[0].GetEvents()[0]
		return first.GetWorkflowExecutionStartedEventAttributes().GetAttempt() > 1 && latestVersion(t, uri) == 2
	})
	c.release()
	finish := func() (result pipeline.Result) {
		require.NoError(t, c.client.GetWorkflow(t.Context(), "job", "").Get(t.Context(), &result))
		require.EqualValues(t, 2, latestVersion(t, uri))
		require.EqualValues(t, 1, latestVersion(t, c.path("probed.lance")))
		return result
	}
	finish()
	for _, point := range []string{"LastWorkflowTask", "FirstWorkflowTask"} {
		c.temporal("workflow", "reset", "--workflow-id", "job", "--type", point, "--reason", "again").exits(0)
		require.True(t, finish().Stages[0].Skipped || point == "LastWorkflowTask")
	}
}
