package tests

import (
	"context"
	"fmt"
	"path/filepath"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/interceptor"
	"go.temporal.io/sdk/temporal"
	sdkworker "go.temporal.io/sdk/worker"

	"github.com/lanceflow/lanceflow/internal/testkit/arrowtest"
	"github.com/lanceflow/lanceflow/internal/testkit/testenv"
	"github.com/lanceflow/lanceflow/pipeline"
	"github.com/lanceflow/lanceflow/starter"
	"github.com/lanceflow/lanceflow/transform"
	"github.com/lanceflow/lanceflow/worker"
)

// startBuilt builds a main package of this module and starts it.
func (w *workspace) startBuilt(path string, args ...string) *process {
	w.t.Helper()
	program, err := build(filepath.Base(path), path)
	require.NoError(w.t, err)
	return w.startProgram(program, args...)
}

func TestGoWorkerAndStarterExamples(t *testing.T) {
	t.Parallel()
	c := newCluster(newWorkspace(t))
	worker := c.startBuilt("./examples/go-worker")
	c.lanceflow("run", filepath.Join(testenv.Root(), "examples", "go-worker", "pipeline.yaml"), "--set", "OUT="+c.path("words.lance"))
	require.Equal(t, []string{"6", "3", "6", "1", "9"}, column(t, official(t, c.path("words.lance")), "words"))

	c.writeParquet("in", 2, 10)
	require.Contains(t, c.startBuilt("./examples/starter", c.path("in"), c.path("out.lance")).exits(0).stdout.String(), "20 rows, version 1")
	arrowtest.RequireSame(t, rowsTable(0, 20), official(t, c.path("out.lance")))
	worker.signal(syscall.SIGTERM)
	worker.exits(0)
}

func TestChildWorkflowExample(t *testing.T) {
	t.Parallel()
	c := newCluster(newWorkspace(t))
	c.worker()
	c.startBuilt("./examples/child-workflow")
	c.writeParquet("in", 2, 10)
	release := func(source string) (advice string, err error) {
		run, err := c.client.ExecuteWorkflow(t.Context(), client.StartWorkflowOptions{TaskQueue: "releases"}, "Release", source, c.path("out.lance"))
		require.NoError(t, err)
		err = run.Get(t.Context(), &advice)
		return advice, err
	}
	for version := 1; version <= 2; version++ {
		advice, err := release(c.path("in"))
		require.NoError(t, err)
		require.Equal(t, fmt.Sprintf("train on version %d of %s", version, c.path("out.lance")), advice)
	}
	arrowtest.RequireSame(t, rowsTable(0, 20), official(t, c.path("out.lance")))
	_, err := release(c.path("absent"))
	require.ErrorContains(t, err, c.path("absent"))
	_, err = release("in")
	require.ErrorContains(t, err, "relative path")
}

// activityCounter is an interceptor of the user's own.
type activityCounter struct {
	interceptor.WorkerInterceptorBase
	started atomic.Int64
}

func (c *activityCounter) InterceptActivity(_ context.Context, next interceptor.ActivityInboundInterceptor) interceptor.ActivityInboundInterceptor {
	c.started.Add(1)
	return next
}

func TestRegisterOnTheUsersOwnWorker(t *testing.T) {
	t.Parallel()
	c := newCluster(newWorkspace(t))
	var counter activityCounter
	own := sdkworker.New(c.client, "own", sdkworker.Options{Interceptors: []interceptor.WorkerInterceptor{&counter}})
	_, err := worker.Register(own, worker.Options{Slots: 2})
	require.ErrorContains(t, err, "Slots")
	type in struct {
		ID int64 `arrow:"id"`
	}
	type out struct {
		Doubled int64 `arrow:"doubled"`
	}
	release, err := worker.Register(own, worker.Options{TaskQueue: "own", Allow: []string{c.dir}, Transforms: transform.Registry{
		"probe": transform.Rows(func(_ context.Context, row in) (out, error) { return out{2 * row.ID}, nil }),
	}})
	require.NoError(t, err)
	defer release()
	require.NoError(t, own.Start())
	defer own.Stop()

	c.run(servedIngest(c.workspace, ""), "--task-queue", "own")
	c.requireIngested()
	require.GreaterOrEqual(t, counter.started.Load(), int64(5))
	require.Contains(t, c.fails(oneStage("read: {uri: in}, write: {uri: "+t.TempDir()+"}"), "--task-queue", "own"), "outside the prefixes")
}

func TestStarter(t *testing.T) {
	t.Parallel()
	c := newCluster(newWorkspace(t))
	ctx := t.Context()
	c.officialDataset("out.lance", "2.2", 1, 1)
	ingest := func(source string) pipeline.Pipeline {
		return pipeline.Pipeline{Name: "job", Stages: []pipeline.Stage{{
			Read: pipeline.Read{URI: pipeline.URIs{source}}, Write: pipeline.Write{URI: c.path("out.lance"), Mode: pipeline.Mode{Kind: pipeline.ModeAppend}},
		}}}
	}
	start := func(request string) *starter.Job {
		job, err := starter.Start(ctx, c.client, ingest(c.path("in")), starter.Options{TaskQueue: "own", RequestID: request})
		require.NoError(t, err)
		return job
	}
	_, err := starter.Start(ctx, c.client, ingest("in"), starter.Options{})
	require.ErrorAs(t, err, new(*pipeline.Error))
	_, err = starter.Attach(c.client, "job").Wait(ctx)
	require.ErrorContains(t, err, "there is no job")

	job := start("")
	require.Equal(t, job.RunID(), start("").RunID())
	require.NoError(t, job.Cancel(ctx))
	c.worker("--task-queue", "own")
	_, err = job.Wait(ctx)
	require.ErrorIs(t, err, starter.ErrCancelled)

	var failure *temporal.ApplicationError
	_, err = start("").Wait(ctx)
	require.ErrorAs(t, err, &failure)
	require.Equal(t, "BadInput", failure.Type())

	c.writeParquet("in", 1, 10)
	for _, want := range []struct {
		request string
		version uint64
	}{{"monday", 2}, {"monday", 2}, {"tuesday", 3}} {
		result, err := start(want.request).Wait(ctx)
		require.NoError(t, err)
		require.Equal(t, want.version, result.Stages[0].Version)
	}
	progress, err := starter.Attach(c.client, "job").Progress(ctx)
	require.NoError(t, err)
	require.Equal(t, []any{pipeline.StageDone, uint64(3)}, []any{progress.Stages[0].State, progress.Stages[0].Version})
}

func TestBuildWithoutServer(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	small, err := build("lanceflow-noserver", "-tags=noserver", "./cmd/lanceflow")
	require.NoError(t, err)
	w := newWorkspace(t)
	w.writeParquet("in", 1, 10)
	job := w.write("job.yaml", oneStage("read: {uri: in}, write: {uri: out.lance}"))
	require.Contains(t, w.startProgram(small, "run", job).exits(1).stderr.String(), "no embedded Temporal server")
	require.NotContains(t, w.startProgram("go", "version", "-m", small).exits(0).stdout.String(), "go.temporal.io/server")

	c := newCluster(w)
	c.startProgram(small, "worker")
	c.startProgram(small, "run", job).exits(0)
	arrowtest.RequireSame(t, rowsTable(0, 10), official(t, c.path("out.lance")))
}
