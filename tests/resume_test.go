package tests

import (
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/internal/testkit/arrowtest"
	"github.com/lanceflow/lanceflow/internal/testkit/oracle"
	"github.com/lanceflow/lanceflow/pipeline"
)

// probedIngest takes five files of ten rows through the probe, a shard at a time.
func probedIngest(w *workspace, mapKeys, mode string) string {
	if len(w.glob("in")) == 0 {
		w.writeParquet("in", 5, 10)
	}
	return probeTransform(w.t) + oneStage("read: {uri: in, target_shard_bytes: 1}, "+probeStep(mapKeys)+
		", write: {uri: out.lance, mode: "+mode+"}, max_in_flight: 1, max_attempts: 1")
}

// stopAfterThreeShards leaves a job with three receipts and its fourth shard under way.
func stopAfterThreeShards(w *workspace, job string, args ...string) *process {
	w.hold(30)
	run := w.startRun(job, args...)
	w.awaitHeld(run)
	require.Len(w.t, w.receipts("out.lance"), 3)
	return run
}

func TestInterruptedRunContinues(t *testing.T) {
	t.Parallel()
	for _, signal := range []syscall.Signal{syscall.SIGINT, syscall.SIGKILL} {
		w := newWorkspace(t)
		job := probedIngest(w, "", "create")
		run := stopAfterThreeShards(w, job)
		require.Contains(t, w.fails(job), "already running")
		require.Contains(t, w.lanceflow("status", "job"), "3/5")
		run.signal(signal)
		<-run.ended
		require.Contains(t, w.lanceflow("status", "job"), "interrupted")
		require.NoDirExists(t, w.path("out.lance", "_versions"))

		w.release()
		if signal == syscall.SIGKILL {
			w.remove(".lanceflow") // the ledger is enough
		}
		result := w.run(job)[0]
		require.Equal(t, []any{5, 3, int64(50), uint64(1)}, []any{result.Shards, result.ShardsReused, result.RowsWritten, result.Version})
		w.requireSeenOnce(50)
		requireColumn(t, official(t, w.path("out.lance")), "doubled", doubled)
		requireNoStrays(t, w.path("out.lance"))
		require.Contains(t, w.lanceflow("status", "job"), "completed")
	}
}

func TestCancelKeepsFinishedShards(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t)
	job := probedIngest(w, "", "create")
	run := stopAfterThreeShards(w, job)
	w.lanceflow("cancel", "job")
	require.Contains(t, run.exits(1).stderr.String(), "cancelled")
	require.NoDirExists(t, w.path("out.lance", "_versions"))
	w.release()
	require.Equal(t, 3, w.run(job)[0].ShardsReused)
}

func TestFreshStartsOver(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t)
	job := probedIngest(w, "", "create")
	stopAfterThreeShards(w, job).kill()
	w.release()
	require.Zero(t, w.run(job, "--fresh")[0].ShardsReused)
	require.EqualValues(t, 50, official(t, w.path("out.lance")).NumRows())
	requireNoStrays(t, w.path("out.lance"))
}

func TestEditsDecideWhatIsReused(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t)
	w.write("fail", "45")
	stderr := w.fails(probedIngest(w, "version: one", "create"))
	require.Contains(t, stderr, "shard 4 (part-0004.parquet")
	require.Contains(t, stderr, "cannot digest id 45")

	// Another model shares nothing with the first, and other tuning everything.
	w.fails(probedIngest(w, "version: two, params: {factor: 3}", "create"))
	w.remove("fail")
	arrowtest.WriteParquet(t, w.path("in", "part-0001.parquet"), rowsTable(110, 115), 0)
	result := w.run(probedIngest(w, "version: two, params: {factor: 3}, batch_size: 4, timeout: 5m", "create"))[0]
	require.Equal(t, []any{3, int64(45)}, []any{result.ShardsReused, result.RowsWritten})
	table := official(t, w.path("out.lance"))
	require.Equal(t, []string{"9", "110"}, column(t, table, "id")[9:11])
	requireColumn(t, table, "doubled", func(id int) any { return 3 * id })
	requireNoStrays(t, w.path("out.lance"))
}

func TestMissingCoveragePublishesNothing(t *testing.T) {
	t.Parallel()
	for _, lost := range []string{"out.lance/_jobs/*/stages/*/work/receipts/*.json", "out.lance/data/*.lance"} {
		w := newWorkspace(t)
		job := probedIngest(w, "", "create")
		run := stopAfterThreeShards(w, job)
		require.NoError(t, os.Remove(w.glob(lost)[0]))
		w.release()
		require.Regexp(t, `MissingCoverage: 1 of 5 shards(.|\n)*shard [012] \(part-`, run.exits(1).stderr.String())
		require.NoDirExists(t, w.path("out.lance", "_versions"))

		require.Equal(t, 4, w.run(job)[0].ShardsReused)
		require.Equal(t, column(t, rowsTable(0, 50), "id"), column(t, official(t, w.path("out.lance")), "id"))
		requireNoStrays(t, w.path("out.lance"))
	}
}

func TestCreateFailsAgainAtCommit(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t)
	run := stopAfterThreeShards(w, probedIngest(w, "", "create"))
	oracle.LanceDB(t).Do(t, "create", w.path("out.lance"), rows(0, 3), nil)
	w.release()
	require.Contains(t, run.exits(1).stderr.String(), "already exists")
	arrowtest.RequireSame(t, rowsTable(0, 3), official(t, w.path("out.lance")))

	require.Equal(t, 5, w.run(probedIngest(w, "", "overwrite"))[0].ShardsReused)
	requireNoStrays(t, w.path("out.lance"))
}

func TestIDIsAnIdempotencyKeyAndANameIsNot(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t)
	w.writeParquet("in", 1, 10)
	uri := w.officialDataset("out.lance", "2.2", 1, 1)
	job := oneStage("name: daily, read: {uri: in}, write: {uri: out.lance, mode: append}")
	first := decode[pipeline.Result](w.startRun(job, "--id", "2026-01-01"))
	require.Equal(t, "2026-01-01", first.Job)
	w.remove(".lanceflow")
	first.Stages[0].Skipped = true
	require.Equal(t, first.Stages, w.run(job, "--id", "2026-01-01"))
	require.Contains(t, w.fails(strings.Replace(job, "uri: in", "uri: in, max_rows: 1", 1), "--id", "2026-01-01"), `"daily"`)
	require.EqualValues(t, 2, latestVersion(t, uri))

	require.EqualValues(t, 3, w.run(job)[0].Version)
	require.EqualValues(t, 4, w.run(job)[0].Version)
	require.EqualValues(t, 5, w.run(job, "--id", "2026-01-01", "--fresh")[0].Version)
}

func TestCommittedStageIsSkippedAndCannotBeEdited(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t)
	w.writeParquet("in", 1, 10)
	uri := w.officialDataset("out.lance", "2.2", 1, 1)
	job := func(first string) string {
		return probeTransform(t) + "name: job\nstages:\n" + first +
			"  - {name: model, read: {uri: out.lance}, " + probeStep("") + ", write: {uri: scored.lance}, max_attempts: 1}\n" +
			"  - {name: last, read: {uri: scored.lance}, write: {uri: last.lance}}\n"
	}
	const ingest = "  - {name: ingest, read: {uri: in}, write: {uri: out.lance, mode: append}}\n"
	w.write("fail", "all")
	require.Contains(t, w.fails(job(ingest)), `stage "model"`)
	require.NoDirExists(t, w.path("last.lance"), "a failed stage stops the later ones")
	w.remove("fail")

	require.Contains(t, w.fails(job(strings.Replace(ingest, "uri: in", "uri: in, max_rows: 5", 1))), `committed stage "ingest"`)
	require.Contains(t, w.fails(job("  - {name: new, read: {uri: in}, write: {uri: new.lance}}\n"+ingest)), `committed stage "ingest"`)

	// The second stage reads what the first committed, not what was appended since.
	oracle.LanceDB(t).Do(t, "append", uri, rows(100, 105), nil)
	results := w.run(job(strings.Replace(ingest, "uri: in", "uri: in, batch_size: 2", 1)))
	require.Equal(t, []any{uint64(2), uint64(2), int64(11)}, []any{results[0].Version, *results[1].SourceVersion, results[2].RowsWritten})
	require.EqualValues(t, 3, latestVersion(t, uri))
}

func TestShardTimeoutAndAttempts(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t)
	w.writeParquet("in", 1, 10)
	job := func(keys string) string {
		return probeTransform(t) + oneStage("read: {uri: in}, "+probeStep("")+", write: {uri: out.lance}, "+keys)
	}
	w.hold(0)
	require.Contains(t, w.fails(job("shard_timeout: 1s, max_attempts: 1")), "shard_timeout")
	w.release()

	w.write("fail", "3")
	run := w.startRun(job("max_attempts: 50"))
	w.await("a retry", func() bool { return strings.Contains(run.stderr.String(), "trying again") })
	w.remove("fail")
	require.EqualValues(t, 10, decode[pipeline.Result](run).Stages[0].RowsWritten)
}

func TestGCRemovesOnlyWhatIsAbandoned(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t)
	uri := w.officialDataset("out.lance", "2.2", 1, 5)
	job := probedIngest(w, "", "overwrite")
	stopAfterThreeShards(w, job).kill()
	w.release()
	before := filesBelow(t, uri)

	require.Contains(t, w.lanceflow("gc", "out.lance"), "too recently")
	require.Contains(t, w.lanceflow("gc", "out.lance", "--older-than", "0s", "--dry-run"), "would remove "+uri+"/data/")
	require.Equal(t, before, filesBelow(t, uri))
	w.lanceflow("gc", "out.lance", "--older-than", "0s")
	requireNoStrays(t, uri)
	arrowtest.RequireSame(t, rowsTable(0, 5), official(t, uri))

	require.Zero(t, w.run(job)[0].ShardsReused)
	require.Contains(t, w.lanceflow("gc", "out.lance", "--older-than", "0s"), "removed 0 files")
	require.EqualValues(t, 50, official(t, uri).NumRows())
	require.Contains(t, w.start("gc", "typo.lance").exits(1).stderr.String(), "nothing at")
}
