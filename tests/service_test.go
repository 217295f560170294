package tests

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.temporal.io/sdk/converter"

	"github.com/lanceflow/lanceflow/internal/job/protocol"
	"github.com/lanceflow/lanceflow/internal/testkit/testenv"
	"github.com/lanceflow/lanceflow/pipeline"
)

func TestDetachStatusAttachAndCancel(t *testing.T) {
	t.Parallel()
	c := newCluster(newWorkspace(t))
	job := servedIngest(c.workspace, "")
	require.Contains(t, c.start("status", "job").exits(1).stderr.String(), `there is no job "job"`)

	c.hold(30)
	detached := c.startRun(job, "--detach", "--address", c.address)
	require.Equal(t, "job", decode[map[string]string](detached)["job"])
	require.Contains(t, detached.stderr.String(), `no worker polls the task queue "lanceflow"`)
	c.awaitHeld(c.probeWorker())
	status := c.status("job")
	require.Equal(t, "running", status.State)
	require.Equal(t, []any{pipeline.StageRunning, 3, 5, int64(30)},
		[]any{status.Stages[0].State, status.Stages[0].ShardsDone, status.Stages[0].Shards, status.Stages[0].RowsWritten})
	c.await("progress in a heartbeat", func() bool {
		var beat protocol.Heartbeat
		_ = converter.GetDefaultDataConverter().FromPayloads(c.pendingActivities("job")[0].GetHeartbeatDetails(), &beat)
		return beat.RowsRead == 10
	})

	// Whoever runs the same pipeline watches the same job, and may leave without stopping it.
	require.Contains(t, c.fails(servedIngest(c.workspace, "max_attempts: 2")), "is running with a different pipeline")
	leaver, watcher := c.startRun(job), c.startRun(job)
	c.awaitOutput(leaver, &leaver.stderr, "3/5 shards")
	c.awaitOutput(watcher, &watcher.stderr, "3/5 shards")
	require.NotContains(t, watcher.stderr.String(), "no worker")
	leaver.signal(syscall.SIGINT)
	require.Contains(t, leaver.exits(1).stderr.String(), "the job goes on")

	c.lanceflow("cancel", "job")
	require.Contains(t, watcher.exits(1).stderr.String(), "cancelled")
	status = c.status("job")
	require.Equal(t, []any{"cancelled", pipeline.StageCancelled}, []any{status.State, status.Stages[0].State})
	require.NoDirExists(t, c.path("out.lance", "_versions"))
	require.Contains(t, c.start("cancel", "job").exits(1).stderr.String(), "not running")

	c.release()
	require.GreaterOrEqual(t, c.run(job)[0].ShardsReused, 3)
	require.Equal(t, 1, c.seen()[29])
	require.EqualValues(t, 1, c.status("job").Result.Stages[0].Version)
	require.Equal(t, column(t, rowsTable(0, 50), "id"), column(t, official(t, c.path("out.lance")), "id"))
}

func TestRunTakesOverFromACancelledJobThatNoWorkerServes(t *testing.T) {
	t.Parallel()
	c := newCluster(newWorkspace(t))
	c.probeWorker()
	job := servedIngest(c.workspace, "")
	c.startRun(job, "--detach", "--task-queue", "typo").exits(0)
	require.Contains(t, c.fails(job), `is running on the task queue "typo", not "lanceflow"`)
	require.NoError(t, c.client.CancelWorkflow(t.Context(), "job", ""))
	c.run(job)
	c.requireIngested()
}

func TestFreshReplacesARunningJob(t *testing.T) {
	t.Parallel()
	c := newCluster(newWorkspace(t))
	worker := c.probeWorker()
	job := servedIngest(c.workspace, "")
	first := stopAfterThreeShards(c.workspace, job)
	second := c.startRun(job, "--fresh")
	require.Contains(t, first.exits(1).stderr.String(), "replaced by a fresh start")
	c.release()
	require.Zero(t, decode[pipeline.Result](second).Stages[0].ShardsReused)
	worker.signal(syscall.SIGTERM)
	worker.exits(0)
	c.requireIngested()
}

func TestFailedJobResumesWithoutItsHistory(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t)
	w.writeParquet("in", 5, 10)
	job := "name: job\nstages:\n  - {name: ingest, read: {uri: in, target_shard_bytes: 1}, write: {uri: out.lance}}\n" +
		"  - {name: model, read: {uri: out.lance, target_shard_rows: 10}, " + probeStep("") +
		", write: {uri: out.lance, columns: [doubled], mode: add_columns}, max_attempts: 2}\n"
	c := newCluster(w)
	worker := c.probeWorker()
	c.write("fail", "15 35")
	stderr := c.fails(job)
	require.Regexp(t, `(?s)stage "model": 2 of 5 shards failed.*shard 1 \(.*cannot digest id 15.*shard 3 \(.*cannot digest id 35`, stderr)
	status := c.status("job")
	require.Equal(t, []any{"failed", pipeline.StageDone, 2}, []any{status.State, status.Stages[0].State, status.Stages[1].ShardsFailed})
	require.Contains(t, status.Error, "cannot digest id 15")

	worker.kill()
	c.server.kill()
	c.remove("server")
	c.remove("fail")
	c = newCluster(w)
	c.probeWorker()
	results := c.run(job)
	require.Equal(t, []any{uint64(1), uint64(2), 3}, []any{results[0].Version, results[1].Version, results[1].ShardsReused})
	c.requireSeenOnce(50)
	requireColumn(t, official(t, c.path("out.lance")), "doubled", doubled)
	requireNoStrays(t, c.path("out.lance"))
}

func TestAWorkerRunsAnEditedScriptInTheNextJob(t *testing.T) {
	t.Parallel()
	c := newCluster(newWorkspace(t))
	c.worker("--transforms", c.write("transforms.yaml", fmt.Sprintf("transforms: {probe: {command: [%q, -B, model.py]}}", testenv.Tool(t, "python"))))
	c.writeParquet("in", 2, 10)
	for _, factor := range []int{2, 30} {
		c.write("model.py", fmt.Sprintf("import sys\nsys.path.append(%q)\nfrom lanceflow_transform import serve\n"+
			"serve(lambda batch: {'doubled': [%d * id for id in batch['id'].to_pylist()]})", filepath.Join(testenv.Root(), "python"), factor))
		c.run("name: job\nstages: [{read: {uri: in}, " + probeStep("") + ", write: {uri: out.lance, mode: overwrite}}]")
		requireColumn(t, official(t, c.path("out.lance")), "doubled", func(id int) any { return factor * id })
	}
}

func TestTaskQueueRoutesShards(t *testing.T) {
	t.Parallel()
	c := newCluster(newWorkspace(t))
	plain := c.worker()
	require.Contains(t, c.fails(servedIngest(c.workspace, "")), `"probe"`)

	run := c.startRun(servedIngest(c.workspace, "task_queue: gpu"))
	c.awaitOutput(run, &run.stderr, `no worker polls the task queue "gpu"`)
	gpu := c.probeWorker("--task-queue", "gpu")
	run.exits(0)
	require.Equal(t, []int{0, 5}, []int{finishedShards(plain), finishedShards(gpu)})
	require.Contains(t, plain.stderr.String(), "Stage committed")
	c.requireIngested()
}

func TestAllowConfinesAWorker(t *testing.T) {
	t.Parallel()
	c := newCluster(newWorkspace(t))
	require.Contains(t, c.start("worker", "--allow", "").exits(2).stderr.String(), "--allow")
	c.worker("--allow", "lake")
	c.writeParquet("lake/in", 1, 10)
	c.writeParquet("lake-private", 1, 10)
	require.NoError(t, os.Symlink(c.path("lake-private"), c.path("lake", "link")))
	c.write("lake/assets.jsonl", fmt.Sprintf("{\"file\": %q}\n", c.write("private.txt", "not for pipelines")))

	for _, keys := range []string{
		"read: {uri: lake-private}, write: {uri: lake/out.lance}",
		"read: {uri: lake/../lake-private}, write: {uri: lake/out.lance}",
		"read: {uri: lake/link}, write: {uri: lake/out.lance}",
		"read: {uri: lake/in}, write: {uri: out.lance}",
		"read: {uri: lake/assets.jsonl}, write: {uri: lake/out.lance, assets: {columns: [file], missing: set_null}}",
		`read: {uri: lake/assets.jsonl}, steps: [{with_columns: ["read_blob(file) AS bytes"]}], write: {uri: lake/out.lance}`,
	} {
		stderr := c.fails(oneStage(keys))
		require.Contains(t, stderr, "--allow", keys)
		require.NotContains(t, stderr, "trying again", keys)
		require.NoDirExists(t, c.path("lake", "out.lance", "_versions"))
		require.NoDirExists(t, c.path("out.lance"))
	}
	require.EqualValues(t, 10, c.run(oneStage("read: {uri: lake/in}, write: {uri: lake/out.lance}"))[0].RowsWritten)
}

func TestSIGTERMDrainsAWorker(t *testing.T) {
	t.Parallel()
	c := newCluster(newWorkspace(t))
	patient := c.probeWorker("--drain-timeout", "1h")
	// Neither a retry nor a timeout can rescue this job.
	run := stopAfterThreeShards(c.workspace, servedIngest(c.workspace, "max_attempts: 1, heartbeat_timeout: 1h"))
	patient.signal(syscall.SIGTERM)
	c.awaitOutput(patient, &patient.stderr, "Draining")
	c.hold(40)
	require.Equal(t, 4, finishedShards(patient.exits(0)), "the running shard finishes, and no other starts")

	c.hold(40)
	hasty := c.probeWorker("--drain-timeout", "100ms")
	c.awaitHeld(hasty)
	hasty.signal(syscall.SIGTERM)
	require.Zero(t, finishedShards(hasty.exits(0)))

	c.release()
	c.probeWorker()
	run.exits(0)
	c.requireSeenOnce(50)
	c.requireIngested()
}

func TestHeartbeatTimeoutMovesAShard(t *testing.T) {
	t.Parallel()
	c := newCluster(newWorkspace(t))
	c.worker()
	worker := c.probeWorker("--task-queue", "gpu")
	run := stopAfterThreeShards(c.workspace, servedIngest(c.workspace, "task_queue: gpu, heartbeat_timeout: 3s, max_attempts: 1"))
	time.Sleep(4 * time.Second)
	require.Zero(t, c.status("job").Stages[0].ShardsFailed, "a slow transform is not a silent worker")
	worker.kill()
	c.release()
	worker = c.probeWorker("--task-queue", "gpu")
	require.Regexp(t, `shard 3 \(part-0003.parquet.*silent for heartbeat_timeout`, run.exits(1).stderr.String())

	c.hold(30)
	run = c.startRun(servedIngest(c.workspace, "task_queue: gpu, heartbeat_timeout: 3s"))
	c.awaitHeld(run)
	worker.kill()
	c.release()
	c.probeWorker("--task-queue", "gpu")
	require.Equal(t, 4, decode[pipeline.Result](run).Stages[0].ShardsReused)
	c.requireIngested()
}

func TestShardOutlivesAServerRestart(t *testing.T) {
	t.Parallel()
	c := newCluster(newWorkspace(t))
	require.Contains(t, c.start("server", "--state", "server", "--port", "0", "--ui-port", "0").exits(1).stderr.String(), "already running")
	_, port, _ := strings.Cut(c.address, ":")
	require.Contains(t, c.start("server", "--port", port, "--ui-port", "0").exits(1).stderr.String(), "not available")

	c.probeWorker()
	run := stopAfterThreeShards(c.workspace, servedIngest(c.workspace, "max_attempts: 1, heartbeat_timeout: 2m"))
	c.server.kill()
	time.Sleep(6 * time.Second) // several heartbeats go unanswered
	c.restartServer()
	c.release()
	run.exits(0)
	c.requireSeenOnce(50)
	c.requireIngested()
}

func TestWorkerMetricsAndJSONLog(t *testing.T) {
	t.Parallel()
	c := newCluster(newWorkspace(t))
	worker := c.probeWorker("--metrics-address", "127.0.0.1:0", "--log-json")
	url := c.awaitOutput(worker, &worker.stderr, `"url":"(.*?)"`)[1]
	c.write("fail", "45")
	c.fails(servedIngest(c.workspace, "max_attempts: 1"))
	c.remove("fail")
	c.run(servedIngest(c.workspace, ""))

	// Counters are published at intervals, and not all at one instant.
	for name, value := range map[string]string{
		"lanceflow_shards_total": "5", "lanceflow_shard_failures_total": "1", "lanceflow_rows_read_total": "50", "lanceflow_rows_written_total": "50",
		"lanceflow_commits_total": "1", "lanceflow_shard_duration_seconds_count": "5", "lanceflow_input_bytes_total": `[1-9]\d*`,
		"temporal_worker_task_slots_available": `\d+`, "temporal_activity_schedule_to_start_latency_seconds_count": `\d+`,
	} {
		line := regexp.MustCompile(`\n` + name + `\{.*task_queue="lanceflow".*\} ` + value + `\n`)
		c.await(name+" to be "+value, func() bool { return line.MatchString(get(t, url)) })
	}
	require.Contains(t, get(t, url), "\nprocess_resident_memory_bytes")
	require.Regexp(t, `\{"time":.*"msg":"Shard finished".*"stage":"ingest","shard":4,"rows":10`, worker.stderr.String())
	require.NotContains(t, worker.stderr.String(), "Dropping a metric")
}

func get(t *testing.T, url string) string {
	response, err := http.Get(url)
	require.NoError(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	require.Equal(t, http.StatusOK, response.StatusCode)
	return string(body)
}
