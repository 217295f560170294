package tests

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"go.temporal.io/api/enums/v1"

	"github.com/lanceflow/lanceflow/pipeline"
)

type listedJob struct {
	Job, State, Error string
	Schedule          *struct {
		Every  string
		Paused bool
	}
	Result *pipeline.Result
}

func (w *workspace) list(args ...string) []listedJob {
	w.t.Helper()
	return decode[[]listedJob](w.start(append([]string{"list", "--json"}, args...)...))
}

// awaitListed waits until there is one job and it is as wanted, since Temporal's search lags.
func (w *workspace) awaitListed(what string, wanted func(listedJob) bool, args ...string) (job listedJob) {
	w.t.Helper()
	w.await(what, func() bool {
		jobs := w.list(args...)
		if len(jobs) == 1 {
			job = jobs[0]
		}
		return len(jobs) == 1 && wanted(job)
	})
	return job
}

func TestScheduleCommand(t *testing.T) {
	t.Parallel()
	c := newCluster(newWorkspace(t))
	c.probeWorker("--task-queue", "mine")
	c.writeParquet("in", 2, 10)
	job := oneStage("name: ingest, read: {uri: in}, " + probeStep("retry: {attempts: 1}") + `, write: {uri: "${OUT}", mode: sync}, max_attempts: 1`)
	file, set := c.write("job.yaml", job), "--set=OUT=out.lance"
	handle := c.client.ScheduleClient().GetHandle(t.Context(), "job")

	require.Contains(t, c.start("schedule", "job", "--pause").exits(1).stderr.String(), `there is no schedule "job"`)
	require.Contains(t, c.start("schedule", file, set, "--cron", "often").exits(2).stderr.String(), `schedule "job"`)
	require.Equal(t, "job: every 1s, paused\n", c.lanceflow("schedule", file, set, "--every", "1s", "--pause", "--task-queue", "mine"))
	c.awaitListed("the schedule", func(j listedJob) bool { return j.State == "scheduled" && j.Schedule.Paused }, "--target", "out.lance")
	require.Empty(t, c.list("--target", "other.lance"))

	c.hold(0)
	require.Contains(t, c.lanceflow("schedule", "job", "--resume"), "job: every 1s, next at ")
	c.awaitHeld(c.server)
	c.await("ticks to be skipped", func() bool {
		description, err := handle.Describe(t.Context())
		require.NoError(t, err)
		require.LessOrEqual(t, description.Info.NumActions, 1)
		return description.Info.NumActionsSkippedOverlap > 0
	})
	require.Equal(t, "running", c.status("job").State)

	// An update keeps the pause and the queue.
	c.lanceflow("schedule", file, set, "--pause")
	require.Equal(t, "job: by calendar, paused\n", c.lanceflow("schedule", file, set, "--cron", "CRON_TZ=UTC 0 3 * * *"))
	c.release()
	listed := c.awaitListed("the first result", func(j listedJob) bool { return j.State == "completed" })
	require.EqualValues(t, 20, listed.Result.Stages[0].RowsInserted)
	require.Regexp(t, `\njob +completed +.* by calendar, paused +ingest: 20 inserted\n$`, c.lanceflow("list"))

	c.write("job.yaml", strings.Replace(job, "retry:", "params: {factor: 3}, retry:", 1))
	c.write("fail", "15")
	require.Equal(t, "job: every 1d, paused\n", c.lanceflow("schedule", file, set, "--every", "1d", "--now"))
	c.awaitListed("a failure", func(j listedJob) bool { return j.State == "failed" })
	require.Regexp(t, `1 of 1 shards failed; shard 0 .*cannot digest id 15`, c.lanceflow("list"))
	c.remove("fail")
	c.hold(0)
	c.lanceflow("schedule", "job", "--now")
	c.awaitHeld(c.server)
	require.Contains(t, c.awaitListed("the next run", func(j listedJob) bool { return j.State == "running" }).Error, "cannot digest")
	c.release()
	c.awaitListed("the edit", func(j listedJob) bool { return j.State == "completed" })
	require.Contains(t, column(t, official(t, c.path("out.lance")), "doubled"), "57")

	c.lanceflow("schedule", "job", "--remove")
	c.await("the schedule to go", func() bool { return len(c.list()) == 0 })
}

func TestScheduleLeavesOthersAlone(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t)
	job := oneStage("read: {uri: in}, write: {uri: out.lance}")
	file := w.write("job.yaml", job)
	for want, args := range map[string][]string{
		"needs a Temporal server": {file, "--every", "1h"},
		"at least one of":         {file},
		"at least 1s":             {file, "--every", "10ms"},
		"would run only once":     {w.write("once.yaml", "id: once\n"+job), "--every", "1h"},
		"none of the others":      {file, "--every", "1h", "--remove"},
	} {
		require.Contains(t, w.start(append([]string{"schedule"}, args...)...).exits(2).stderr.String(), want)
	}
	c := newCluster(w)
	c.temporal("schedule", "create", "--schedule-id", "job", "--interval", "1h", "--type", "Payroll", "--task-queue", "other", "--paused").exits(0)
	for _, flag := range []string{"--every=1h", "--remove"} {
		require.Contains(t, c.start("schedule", file, flag).exits(1).stderr.String(), "does not run a pipeline")
	}
	require.Empty(t, c.list())
}

func TestRunsAreFoundByTarget(t *testing.T) {
	t.Parallel()
	c := newCluster(newWorkspace(t))
	c.worker()
	c.writeParquet("in", 1, 10)
	odd := "it's " + strings.Repeat("long", 50) + ".lance"
	c.run(oneStage(`read: {uri: in}, write: {uri: first.lance}`) + `  - {read: {uri: in}, write: {uri: "` + odd + `"}}` + "\n")
	file := c.write("other.yaml", "name: other\ntransforms: {t: {command: [t]}}\nstages: [{read: {uri: in}, write: {uri: '${OUT}'}}]")
	c.write("input.json", c.lanceflow("resolve", file, "--set", "OUT=second.lance"))
	c.temporal("workflow", "execute", "--type", "LancePipeline", "--task-queue", "lanceflow", "--workflow-id", "other", "--input-file", "input.json").exits(0)

	for target, name := range map[string]string{"first.lance/": "job", odd: "job", "second.lance": "other"} {
		c.awaitListed(target, func(j listedJob) bool { return j.Job == name && j.State == "completed" }, "--target", target)
	}
	require.Len(t, c.list(), 2)
	require.Contains(t, c.start("list", "--limit", "1").exits(0).stderr.String(), "older jobs are not shown")
	found := c.temporal("workflow", "list", "--query", "TemporalChangeVersion = 'writes:"+c.path("second.lance")+"-1'").exits(0).stdout.String()
	require.Equal(t, []string{"other"}, regexp.MustCompile(`\b(job|other)\b`).FindAllString(found, -1))
}

func TestListShowsLocalJobs(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t)
	require.Empty(t, w.list())
	job := probedIngest(w, "", "create")
	run := stopAfterThreeShards(w, job)
	require.Equal(t, "running", w.list()[0].State)
	run.kill()
	require.Equal(t, "interrupted", w.list()[0].State)
	w.release()
	w.run("name: copy\nstages: [{name: all, read: {uri: in}, write: {uri: copy.lance}}]")
	require.NoError(t, os.Mkdir(w.path(".lanceflow", "stray"), 0o777))
	require.Regexp(t, `^JOB .*\ncopy +completed .* all: \d+ rows written\njob +interrupted .*\n$`, w.lanceflow("list"))
	require.Len(t, w.list("--target", "out.lance"), 1)
}

func TestStatusShowsRetriesAndWhatAModelHasFinished(t *testing.T) {
	t.Parallel()
	c := newCluster(newWorkspace(t))
	worker := c.probeWorker("--metrics-address", "127.0.0.1:0", "--log-json")
	c.writeParquet("in", 1, 40)
	c.write("fail", "0")
	c.hold(20)
	run := c.startRun(oneStage("name: ingest, read: {uri: in}, "+probeStep("batch_size: 10, retry: {attempts: 1}")+", write: {uri: out.lance, mode: sync}, max_attempts: 50") +
		"  - {name: again, read: {uri: out.lance}, steps: [{with_columns: [id % 4 AS id]}, {map: {transform: probe, inputs: [id], outputs: [{name: doubled, type: int64}]}}, {rename: {doubled: d}}]," +
		" write: {uri: out.lance, columns: [d], mode: {add_columns: {refresh: true}}}}\n")
	retrying := regexp.MustCompile(`\ningest +running +0/\d+ +0 +0 +1 (?s:.*)\ningest: shard 0, attempt \d+ of 50, after: .*cannot digest id 0\n`)
	c.awaitOutput(run, &run.stderr, "trying again after")
	c.await("the retry in the status", func() bool { return retrying.MatchString(c.lanceflow("status", "job")) })

	c.remove("fail")
	c.awaitHeld(run)
	line := c.awaitOutput(run, &run.stderr, `20 rows, (.*)/(.*)\n`)
	require.NotContains(t, []string{"0 B", line[2]}, line[1], "half of the input is done, although all of it has been read")
	require.Equal(t, enums.PENDING_ACTIVITY_STATE_STARTED, c.pendingActivities("job")[0].GetState())
	c.release()
	run.exits(0)
	require.Regexp(t, `\ningest .* 40 inserted\nagain .* 40 computed\n`, c.lanceflow("status", "job"))
	url := c.awaitOutput(worker, &worker.stderr, `"url":"(.*?)"`)[1]
	for _, name := range []string{"inserted", "computed"} {
		metric := regexp.MustCompile(`\nlanceflow_rows_` + name + `_total\{.*\} 40\n`)
		c.await(name, func() bool { return metric.MatchString(get(t, url)) })
	}
}
