package tests

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/lanceflow/lanceflow/internal/testkit/testenv"
)

// longIngest has more shards than the pages that SQLite has already taken can record.
func longIngest(w *workspace) string {
	w.writeParquet("in", 100, 10)
	return probedIngest(w, "", "create")
}

func requireIngestGoesOn(w *workspace, job string, args ...string) {
	w.t.Helper()
	finished := len(w.receipts("out.lance"))
	require.GreaterOrEqual(w.t, finished, 3)
	w.release()
	require.Equal(w.t, finished, w.run(job, args...)[0].ShardsReused)
	requireDoubled(w.t, w.path("out.lance"), idRange(0, 1000))
}

// limit lowers one of a running process's limits, and returns a function that puts it back.
func (p *process) limit(resource int, value uint64) (restore func()) {
	var before unix.Rlimit
	require.NoError(p.t, unix.Prlimit(p.command.Process.Pid, resource, nil, &before))
	require.NoError(p.t, unix.Prlimit(p.command.Process.Pid, resource, &unix.Rlimit{Cur: value, Max: before.Max}, nil))
	return func() { require.NoError(p.t, unix.Prlimit(p.command.Process.Pid, resource, &before, nil)) }
}

func TestRunEndsWhenTheStateDiskFills(t *testing.T) {
	t.Parallel()
	disk := testenv.SmallDisk(t, 64<<20)
	w := newWorkspace(t)
	job := longIngest(w)
	run := stopAfterThreeShards(w, job, "--state", disk.Dir)
	disk.Fill()
	w.release()
	require.Regexp(t, "state folder.*"+disk.Dir+".*disk is full", run.exits(1).stderr.String())
	disk.Free()
	requireIngestGoesOn(w, job, "--state", disk.Dir)
}

func TestRunEndsAtTheLimitOnFileSize(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t)
	job := longIngest(w)
	run := stopAfterThreeShards(w, job)
	run.limit(unix.RLIMIT_FSIZE, 100<<10)
	w.release()
	require.Regexp(t, `state folder.*\.lanceflow/.*disk I/O error.*100 KiB \(ulimit -f\)`, run.exits(1).stderr.String())
	require.Contains(t, w.lanceflow("status", "job"), "ulimit -f")
	requireIngestGoesOn(w, job)
}

func TestRunEndsWhenDescriptorsRunOut(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t)
	job := longIngest(w)
	run := stopAfterThreeShards(w, job)
	run.limit(unix.RLIMIT_NOFILE, 3)
	require.Contains(t, run.exits(1).stderr.String(), "the limit on open files is 3 (ulimit -n)")
	requireIngestGoesOn(w, job)
}

// The sizes and limits run out at different steps: the schema, the services, their connections, and the job's start.
func TestRunThatCannotStartSaysWhy(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t)
	w.writeParquet("in", 1, 10)
	job := oneStage("read: {uri: in}, write: {uri: out.lance}")
	binary, err := builtBinary()
	require.NoError(t, err)
	for _, limit := range []int{10, 18, 25} {
		run := w.startProgram("sh", "-c", fmt.Sprintf(`ulimit -n %d && exec "$@"`, limit), "sh", binary, "run", w.write("pipeline.yaml", job))
		require.Contains(t, run.exits(1).stderr.String(), fmt.Sprintf("the limit on open files is %d (ulimit -n)", limit))
	}
	for _, size := range []int{200 << 10, 400 << 10, 550 << 10, 700 << 10} {
		disk := testenv.SmallDisk(t, size)
		require.Regexp(t, "state folder.*"+disk.Dir+".*(disk is full|no space left|I/O error)", w.fails(job, "--state", disk.Dir))
	}
	require.EqualValues(t, 10, w.run(job)[0].RowsWritten)
}

func TestServerWarnsAndGoesOn(t *testing.T) {
	t.Parallel()
	disk := testenv.SmallDisk(t, 64<<20)
	w := newWorkspace(t)
	server := w.start("server", "--port", "0", "--ui-port", "0", "--state", disk.Dir)
	w.await("the server", func() bool { return strings.Contains(server.stdout.String(), "Web UI") || !server.running() })
	require.True(t, server.running(), server.stderr.String())
	w.env = []string{"TEMPORAL_ADDRESS=" + strings.Fields(server.stdout.String())[1]}
	warns := func(cause string) {
		w.await("a warning: "+cause, func() bool { return strings.Contains(server.stderr.String(), cause) })
	}

	w.writeParquet("in", 100, 10)
	job := probeTransform(t) + oneStage("read: {uri: in, target_shard_bytes: 1}, "+probeStep("")+", write: {uri: out.lance}, max_in_flight: 1")
	w.start("worker", "--transforms", w.write("transforms.yaml", job))
	run := stopAfterThreeShards(w, job)
	disk.Fill()
	w.release()
	warns(disk.Dir + "/server-v1.db: database or disk is full")
	disk.Free()
	run.exits(0)
	requireDoubled(t, w.path("out.lance"), idRange(0, 1000))

	restore := server.limit(unix.RLIMIT_NOFILE, 3)
	warns("the limit on open files is 3 (ulimit -n)")
	restore()
	require.Contains(t, w.lanceflow("status", "job"), "completed")
	server.signal(syscall.SIGTERM)
	server.exits(0)
}
