package tests

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/internal/testkit/testenv"
)

// faultyModel declares the probe as a script of its own, which runs a statement before each batch, with ids and calls set.
func faultyModel(w *workspace, statement string) string {
	w.write("model.py", fmt.Sprintf(`
import sys, time
sys.path.append(%q)
from lanceflow_transform import RetryLater, serve
calls = 0
def double(batch):
    global calls
    calls += 1
    ids = batch["id"].to_pylist()
    %s
    with open("seen", "a") as seen:
        print(*ids, file=seen)
    return {"doubled": [2 * i for i in ids]}
serve(double)
`, filepath.Join(testenv.Root(), "python"), strings.ReplaceAll(statement, "\n", "\n    ")))
	return fmt.Sprintf("transforms: {probe: {command: [%q, model.py]}}\n", testenv.Tool(w.t, "python"))
}

func TestCallsThatFailArePaidForOnce(t *testing.T) {
	t.Parallel()
	const everyFourth = `if calls % 4 == 0: raise ConnectionError("reset")`
	for name, c := range map[string]struct{ fault, keys string }{
		"retried in place":         {everyFourth, "batch_size: 1"},
		"saved by a failing shard": {everyFourth, "batch_size: 1, retry: {attempts: 1}"},
		"throttled":                {"if calls % 4: raise RetryLater(0.01)", "batch_size: 2, retry: {attempts: 1}, on_error: skip"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := newWorkspace(t)
			w.writeParquet("in", 1, 10)
			w.run(faultyModel(w, c.fault) + oneStage("read: {uri: in}, "+probeStep(c.keys)+", write: {uri: out.lance}, max_attempts: 1"))
			w.requireSeenOnce(10)
			table := official(t, w.path("out.lance"))
			require.EqualValues(t, 10, table.NumRows())
			requireColumn(t, table, "doubled", doubled)
			requireNoStrays(t, w.path("out.lance"))
		})
	}
}

func TestAttemptsThatTimeOutWithProgressDoNotCount(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t)
	w.writeParquet("in", 1, 10)
	const hangsOnce = `
import os
if ids == [5] and not os.path.exists("hung"):
    open("hung", "w").close()
    time.sleep(600)`
	w.run(faultyModel(w, hangsOnce) + oneStage("read: {uri: in}, "+probeStep("batch_size: 1")+
		", write: {uri: out.lance}, max_attempts: 1, shard_timeout: 10s, heartbeat_timeout: 4s"))
	w.requireSeenOnce(10)
}

func TestABadRowIsNamedOnceAndThenKept(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t)
	w.writeParquet("in", 2, 10)
	model := faultyModel(w, `if 3 in ids or 17 in ids: raise ValueError("cannot digest")`)
	job := func(keys string) string {
		return model + oneStage("read: {uri: in, target_shard_bytes: 1}, "+probeStep("retry: {backoff: 1ms}"+keys)+", write: {uri: out.lance}, max_attempts: 2")
	}
	stderr := w.fails(job(""))
	require.Equal(t, 1, strings.Count(stderr, "Traceback"), stderr)
	require.Contains(t, stderr, "row 7 (in "+w.glob("in/*")[1]+"; id=17")

	run := w.start("run", w.write("pipeline.yaml", job(", error_column: why"))).exits(0)
	require.Contains(t, run.stdout.String(), "; 2 rows failed\n")
	require.Contains(t, run.stderr.String(), "kept 2 failed rows")
	require.Equal(t, 1, strings.Count(run.stderr.String(), "Traceback"))
	requireColumn(t, official(t, w.path("out.lance")), "why", func(id int) any {
		if id == 3 || id == 17 {
			return "ValueError: cannot digest"
		}
		return nil
	})

	strict := model + strings.ReplaceAll(addColumns("", probeStep("on_error: skip"), "doubled", "add_columns"), "data.lance", "out.lance")
	require.Contains(t, w.start("plan", w.write("pipeline.yaml", strict)).exits(1).stderr.String(), "on_error: skip omits rows")
}
