package tests

import (
	"fmt"
	"net/url"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestWebUI(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t)
	b := newBrowser(w)
	const name = "<img src=x> **b** _i_ `c` | [l](/l) &lt; \\"
	const link = "http://127.0.0.1/l www.lanceflow.test me@lanceflow.test mailto:a 2026/01 a--b... (c) $x$"
	w.writeParquet("in", 5, 10)
	require.NoError(t, os.Rename(w.path("in", "part-0003.parquet"), w.path("in", "part-0003 <b>_x_ ~~y~~.parquet")))
	job := probeTransform(t) + fmt.Sprintf("name: %q\nstages:\n  - {name: %q, read: {uri: in}, write: {uri: first.lance}}\n", "job "+name, link) +
		fmt.Sprintf("  - {name: %q, read: {uri: in, target_shard_bytes: 1}, %s, write: {uri: out.lance}, max_in_flight: 1}\n", name, probeStep(""))

	run := stopAfterThreeShards(w, job, "--ui")
	page := w.awaitOutput(run, &run.stderr, `Web UI: (http://127.0.0.1:\S+)\n`)[1]
	requirePlain := func() {
		t.Helper()
		markup := b.inEachFrame(`d => d === document ? "" : [...d.body.querySelectorAll("a, img, b, strong, em, del")].map(e => e.outerHTML).join()`)
		require.Empty(t, strings.TrimSpace(markup))
	}
	b.open(page+"/user-metadata", "job "+name+": "+link+" → "+name, "Stage Reads Mode Writes", link+" done 1 of 1 50 50 1", name+" running 3 of 5 30 30")
	requirePlain()
	b.open(page+"/pending-activities", "LanceRunShard", ": shard 3", `"rows_read": 10`)
	b.open(page+"/timeline", "LanceRunShard • <img src=x>", ": shard 3, part-0003 <b>_x_ ~~y~~")
	requirePlain()
	w.release()
	run.exits(0)

	c := newCluster(w)
	c.probeWorker()
	c.write("fail", "12")
	c.fails(strings.Replace(servedIngest(w, "max_attempts: 1"), "out.lance", "failing.lance", 1))
	description, err := c.client.DescribeWorkflowExecution(t.Context(), "job", "")
	require.NoError(t, err)
	page, err = url.JoinPath(c.uiURL, "namespaces/default/workflows/job", description.GetWorkflowExecutionInfo().GetExecution().GetRunId())
	require.NoError(t, err)
	b.open(page+"/history", "1 of 5 shards failed", "cannot digest id 12")
}
