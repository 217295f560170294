package tests

import (
	"fmt"
	"log/slog"
	"net"
	"regexp"
	"strings"

	"github.com/stretchr/testify/require"
	"go.temporal.io/api/enums/v1"
	"go.temporal.io/api/history/v1"
	"go.temporal.io/api/workflow/v1"
	"go.temporal.io/sdk/client"

	"github.com/lanceflow/lanceflow/internal/job/host"
	"github.com/lanceflow/lanceflow/internal/testkit/s3test"
	"github.com/lanceflow/lanceflow/internal/testkit/testenv"
	"github.com/lanceflow/lanceflow/pipeline"
)

// cluster is a workspace with a Temporal server of its own, to which its commands connect.
type cluster struct {
	*workspace
	server         *process
	address, uiURL string
	client         client.Client
}

func newCluster(w *workspace) *cluster {
	c := &cluster{workspace: w}
	c.startServer("0")
	c.connect()
	return c
}

func (c *cluster) connect() {
	var err error
	c.env = append(c.env, "TEMPORAL_ADDRESS="+c.address)
	c.client, err = host.DialPatiently(c.t.Context(), client.Options{HostPort: c.address}, slog.New(slog.DiscardHandler))
	require.NoError(c.t, err)
	c.t.Cleanup(c.client.Close)
}

func (c *cluster) startServer(port string) {
	c.server = c.start("server", "--port", port, "--ui-port", "0", "--state", "server")
	found := c.awaitOutput(c.server, &c.server.stdout, `Temporal: (\S+)\nWeb UI: +(\S+)\n`)
	c.address, c.uiURL = found[1], found[2]
}

// restartServer brings back a server that has ended, at the same address.
func (c *cluster) restartServer() {
	_, port, err := net.SplitHostPort(c.address)
	require.NoError(c.t, err)
	c.startServer(port)
}

// awaitOutput waits until a process has printed the pattern, and returns the submatches.
func (w *workspace) awaitOutput(p *process, stream *output, pattern string) (found []string) {
	w.t.Helper()
	expression := regexp.MustCompile(pattern)
	w.await(pattern, func() bool {
		running := p.running()
		found = expression.FindStringSubmatch(stream.String())
		return found != nil || !running
	})
	require.NotNil(w.t, found, "%v ended without printing %s:\n%s", p.command.Args[1:], pattern, p.stderr.String())
	return found
}

// worker starts a worker and waits until it polls.
func (w *workspace) worker(args ...string) *process {
	w.t.Helper()
	p := w.start(append([]string{"worker"}, args...)...)
	w.awaitOutput(p, &p.stderr, "Started Worker")
	return p
}

// probeWorker starts a worker that has the probe transform.
func (w *workspace) probeWorker(args ...string) *process {
	w.t.Helper()
	return w.worker(append(args, "--transforms", w.write("transforms.yaml", probeTransform(w.t)))...)
}

// temporal starts Temporal's own CLI.
func (w *workspace) temporal(args ...string) *process {
	w.t.Helper()
	return w.startProgram(testenv.Tool(w.t, "temporal"), args...)
}

type jobStatus struct {
	State  string
	Stages []pipeline.StageProgress
	Result *pipeline.Result
	Error  string
}

func (w *workspace) status(id string) jobStatus {
	w.t.Helper()
	return decode[jobStatus](w.start("status", id, "--json"))
}

func (c *cluster) pendingActivities(id string) []*workflow.PendingActivityInfo {
	description, err := c.client.DescribeWorkflowExecution(c.t.Context(), id, "")
	require.NoError(c.t, err)
	return description.GetPendingActivities()
}

// histories returns the history of a workflow's latest run, followed by those of all its descendants.
func (c *cluster) histories(id string) (all []*history.History) {
	c.eachHistory(id, func(h *history.History) { all = append(all, h) })
	return all
}

// eachHistory visits them in that order, without keeping them.
func (c *cluster) eachHistory(id string, visit func(*history.History)) {
	own := &history.History{}
	for events := c.client.GetWorkflowHistory(c.t.Context(), id, "", false, enums.HISTORY_EVENT_FILTER_TYPE_ALL_EVENT); events.HasNext(); {
		event, err := events.Next()
		require.NoError(c.t, err)
		own.Events = append(own.Events, event)
	}
	visit(own)
	for _, event := range own.Events {
		if child := event.GetChildWorkflowExecutionStartedEventAttributes(); child != nil {
			c.eachHistory(child.GetWorkflowExecution().GetWorkflowId(), visit)
		}
	}
}

// servedIngest takes five files of ten rows through a worker's probe, a shard at a time.
func servedIngest(w *workspace, stageKeys string) string {
	if len(w.glob("in")) == 0 {
		w.writeParquet("in", 5, 10)
	}
	return oneStage("name: ingest, read: {uri: in, target_shard_bytes: 1}, " + probeStep("") + ", write: {uri: out.lance}, max_in_flight: 1, " + stageKeys)
}

// requireIngested checks the dataset of servedIngest.
func (w *workspace) requireIngested() {
	w.t.Helper()
	table := official(w.t, w.path("out.lance"))
	require.Equal(w.t, column(w.t, rowsTable(0, 50), "id"), column(w.t, table, "id"))
	requireColumn(w.t, table, "doubled", doubled)
	require.EqualValues(w.t, 1, latestVersion(w.t, w.path("out.lance")))
	requireNoStrays(w.t, w.path("out.lance"))
}

func finishedShards(worker *process) int {
	return strings.Count(worker.stderr.String(), "Shard finished")
}

// freeAddress has a port that the kernel will not give to another test meanwhile.
func freeAddress() string { return fmt.Sprint("127.0.0.1:", s3test.FreePorts(1)[0]) }
