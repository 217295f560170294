package engine

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/dataset"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/foundation/storage"
	"github.com/lanceflow/lanceflow/internal/job/definition"
	"github.com/lanceflow/lanceflow/internal/job/protocol"
	"github.com/lanceflow/lanceflow/internal/job/steps"
	"github.com/lanceflow/lanceflow/internal/testkit/arrowtest"
	"github.com/lanceflow/lanceflow/lanceio"
	"github.com/lanceflow/lanceflow/pipeline"
	"github.com/lanceflow/lanceflow/transform"
)

// site is a folder with three Parquet files in "in", holding the ids 0 to 29.
type site struct {
	t   *testing.T
	dir string
}

func newSite(t *testing.T) site {
	s := site{t, t.TempDir()}
	for file := range 3 {
		s.writeIDs(fmt.Sprintf("in/%d.parquet", file), file*10, file*10+10)
	}
	return s
}

func (s site) path(name string) string { return filepath.Join(s.dir, name) }

func (s site) writeIDs(name string, first, end int) {
	schema := arrow.NewSchema([]arrow.Field{{Name: "id", Type: arrow.PrimitiveTypes.Int64}, {Name: "image", Type: arrow.BinaryTypes.Binary}}, nil)
	builder := array.NewRecordBuilder(memory.DefaultAllocator, schema)
	for id := first; id < end; id++ {
		builder.Field(0).(*array.Int64Builder).Append(int64(id))
		builder.Field(1).(*array.BinaryBuilder).Append(fmt.Append(nil, "image ", id))
	}
	arrowtest.WriteParquet(s.t, s.path(name), arrowtest.Table(schema, builder.NewRecordBatch()), 0)
}

// pipeline parses the stages of a job, in JSON with single quotes, where ~ stands for the site.
func (s site) pipeline(stages ...string) pipeline.Pipeline {
	text := strings.NewReplacer("'", `"`, "~", s.dir).Replace("{'name': 'job', 'stages': [{" + strings.Join(stages, "}, {") + "}]}")
	p, err := definition.Parse([]byte(text))
	require.NoError(s.t, err)
	return p
}

// ingestStage has a shard for each file.
func ingestStage(mode string) string {
	return "'name': 'ingest', 'read': {'uri': '~/in', 'target_shard_bytes': 1}, 'write': {'uri': '~/out.lance', 'mode': '" + mode + "'}"
}

func (s site) column(name, column string) (values []int64) {
	s.t.Helper()
	source, err := dataset.Open(s.t.Context(), []string{s.path(name)}, dataset.Options{})
	require.NoError(s.t, err)
	scanner, err := source.Scanner(dataset.ScanOptions{Columns: []string{column}})
	require.NoError(s.t, err)
	reader := scanner.Reader(s.t.Context())
	defer reader.Close()
	for reader.Next() {
		values = append(values, reader.RecordBatch().Column(0).(*array.Int64).Int64Values()...)
	}
	require.NoError(s.t, reader.Err())
	return values
}

func idRange(first, end int64) (ids []int64) {
	for id := first; id < end; id++ {
		ids = append(ids, id)
	}
	return ids
}

func (s site) files(folder string) (paths []string) {
	_ = filepath.WalkDir(s.path(folder), func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			paths = append(paths, path)
		}
		return nil
	})
	return paths
}

// requireDataset checks out.lance's version and ids, and that it holds no file beyond those of its versions.
func (s site) requireDataset(version uint64, ids []int64) {
	s.t.Helper()
	var named []string
	for v := uint64(1); ; v++ {
		ds, err := lanceio.Open(s.t.Context(), s.path("out.lance"), lanceio.AtVersion(v))
		if errors.Is(err, lanceio.ErrNotFound) {
			require.Equal(s.t, version, v-1)
			break
		}
		require.NoError(s.t, err)
		for _, fragment := range ds.Fragments() {
			for _, file := range fragment.Files {
				named = append(named, file.URI)
			}
		}
	}
	require.Equal(s.t, ids, s.column("out.lance", "id"))
	require.Equal(s.t, slices.Compact(slices.Sorted(slices.Values(named))), s.files("out.lance/data"))
	for _, path := range s.files("out.lance/_jobs") {
		require.NotContains(s.t, strings.TrimPrefix(path, s.dir), "/work/")
	}
}

// runner calls the engine as the workflow does, so that tests can stop, repeat and interleave the calls.
type runner struct {
	t       *testing.T
	ctx     context.Context
	engine  *Engine
	request protocol.OpenRequest
	// attempts is how often an error that is not permanent is tried.
	attempts int
	// id is the workflow's run ID, and job what it has opened.
	id  string
	job *protocol.JobRef
}

func newRunner(t *testing.T, p pipeline.Pipeline, transforms transform.Registry) *runner {
	runtime := steps.NewRuntime(transforms, nil)
	t.Cleanup(runtime.Close)
	return &runner{t, t.Context(), New(testKinds{}, runtime, nil), protocol.OpenRequest{Pipeline: p, Request: rand.Text()}, 1, rand.Text(), &protocol.JobRef{}}
}

func retried[T any](r *runner, call func() (T, error)) (result T, err error) {
	for range r.attempts {
		result, err = call()
		if _, permanent := failure.KindOf(err); permanent || err == nil {
			break
		}
	}
	return result, err
}

func (r *runner) open() *protocol.Opened {
	r.t.Helper()
	opened, err := r.engine.OpenJob(r.ctx, r.request)
	require.NoError(r.t, err)
	*r.job = opened.Job
	return opened
}

func (r *runner) shard(planned *protocol.Planned, index int) (protocol.Tally, error) {
	return retried(r, func() (protocol.Tally, error) {
		return r.engine.RunShard(r.ctx, protocol.ShardRequest{Plan: planned.Plan, Index: index}, func(protocol.Heartbeat) {})
	})
}

// collect runs what a plan lacks, and returns the request for its commit.
func (r *runner) collect(planned *protocol.Planned, position int) (protocol.CommitRequest, error) {
	request := protocol.CommitRequest{Plan: planned.Plan, Position: position, Definition: definition.Digest(r.request.Pipeline.Stages[position])}
	request.Job, request.Stage, request.Run = *r.job, &r.request.Pipeline.Stages[position], r.id
	pending, err := retried(r, func() (*protocol.Pending, error) {
		return r.engine.ListShards(r.ctx, protocol.Range{Plan: planned.Plan, End: planned.Total()})
	})
	if err != nil {
		return request, err
	}
	request.Tally = pending.Reused
	for _, shard := range pending.Shards {
		tally, err := r.shard(planned, shard.Index)
		if err != nil {
			return request, err
		}
		request.Tally.Add(tally)
	}
	return request, nil
}

// upToCommit runs the first stage's shards.
func (r *runner) upToCommit() protocol.CommitRequest {
	r.t.Helper()
	request, err := r.collect(r.open().First, 0)
	require.NoError(r.t, err)
	return request
}

func (r *runner) commit(request protocol.CommitRequest) (*pipeline.StageResult, error) {
	return retried(r, func() (*pipeline.StageResult, error) { return r.engine.CommitStage(r.ctx, request) })
}

// stage plans again when it is told to, as the workflow does.
func (r *runner) stage(opened *protocol.Opened, position int, before []pipeline.StageResult) (result *pipeline.StageResult, err error) {
	stages := r.request.Pipeline.Stages
	request := protocol.PlanRequest{Job: opened.Job, Position: position, Stage: stages[position], Round: opened.Round(position), Run: r.id}
	request.Pin = definition.Pin(stages, before, request.Stage)
	for range 6 {
		planned := opened.First
		if opened.First = nil; planned == nil {
			if planned, err = retried(r, func() (*protocol.Planned, error) { return r.engine.PlanStage(r.ctx, request) }); err != nil {
				return nil, err
			}
		}
		if result, err = r.execute(planned, position); !protocol.PlanOutdated.Is(err) {
			break
		}
		request.Follow = true
	}
	return result, err
}

func (r *runner) execute(planned *protocol.Planned, position int) (*pipeline.StageResult, error) {
	result := planned.Done
	if result == nil {
		request, err := r.collect(planned, position)
		if err != nil {
			return nil, err
		}
		if result, err = r.commit(request); err != nil {
			return nil, err
		}
	}
	_, _ = retried(r, func() (any, error) { return nil, r.engine.CleanUp(r.ctx, planned.Plan.Stage) })
	return result, nil
}

func (r *runner) try() ([]pipeline.StageResult, error) {
	opened, err := retried(r, func() (*protocol.Opened, error) { return r.engine.OpenJob(r.ctx, r.request) })
	if err != nil {
		return nil, err
	} else if opened.Completed != nil {
		return opened.Completed.Stages, nil
	}
	*r.job = opened.Job
	end := protocol.End{Result: &pipeline.Result{}}
	for position, stage := range r.request.Pipeline.Stages {
		result := opened.Done[position]
		if result == nil {
			if result, err = r.stage(opened, position, end.Result.Stages); err != nil {
				return nil, err
			}
		}
		end.Definitions, end.Result.Stages = append(end.Definitions, definition.Digest(stage)), append(end.Result.Stages, *result)
	}
	_, err = retried(r, func() (error, error) {
		return r.engine.FinishJob(r.ctx, protocol.FinishRequest{Job: opened.Job, End: end})
	})
	return end.Result.Stages, err
}

func (r *runner) run() []pipeline.StageResult {
	r.t.Helper()
	results, err := r.try()
	require.NoError(r.t, err)
	return results
}

// interceptor stands around each storage call, which it makes by calling do.
type interceptor func(operation, uri string, do func() error) error

// through returns a copy of the runner whose storage calls pass the interceptor.
func (r *runner) through(around interceptor) *runner {
	intercepted := *r
	intercepted.ctx = storage.WithWrapper(r.ctx, func(store storage.Store) storage.Store { return interceptedStore{store, around} })
	return &intercepted
}

// once intercepts the first call of an operation on a URI that contains part.
func once(operation, part string, around func(do func() error) error) interceptor {
	first := make(chan bool, 1)
	first <- true
	return func(op, uri string, do func() error) error {
		if op == operation && strings.Contains(uri, part) {
			select {
			case <-first:
				return around(do)
			default:
			}
		}
		return do()
	}
}

// before lets something else happen just ahead of a call, as if the caller had been frozen there.
func before(operation, part string, meanwhile func()) interceptor {
	return once(operation, part, func(do func() error) error {
		meanwhile()
		return do()
	})
}

type interceptedStore struct {
	storage.Store
	around interceptor
}

func intercept[T any](s interceptedStore, operation, key string, call func() (T, error)) (result T, err error) {
	err = s.around(operation, s.URI(key), func() (err error) {
		result, err = call()
		return err
	})
	if err != nil {
		var none T
		return none, err
	}
	return result, nil
}

func (s interceptedStore) Stat(ctx context.Context, key string) (storage.Info, error) {
	return intercept(s, "stat", key, func() (storage.Info, error) { return s.Store.Stat(ctx, key) })
}

func (s interceptedStore) List(ctx context.Context, dir string) ([]storage.Info, error) {
	return intercept(s, "list", dir, func() ([]storage.Info, error) { return s.Store.List(ctx, dir) })
}

func (s interceptedStore) Open(ctx context.Context, key string, size int64) (storage.Reader, error) {
	return intercept(s, "open", key, func() (storage.Reader, error) {
		reader, err := s.Store.Open(ctx, key, size)
		return interceptedReader{reader, s, key}, err
	})
}

func (s interceptedStore) Create(ctx context.Context, key string, options storage.WriteOptions) (storage.Writer, error) {
	return intercept(s, "create", key, func() (storage.Writer, error) {
		writer, err := s.Store.Create(ctx, key, options)
		return interceptedWriter{writer, s, key}, err
	})
}

func (s interceptedStore) PutIfAbsent(ctx context.Context, key string, data []byte) error {
	return s.around("put", s.URI(key), func() error { return s.Store.PutIfAbsent(ctx, key, data) })
}

func (s interceptedStore) Copy(ctx context.Context, dst, src string) error {
	return s.around("copy", s.URI(dst), func() error { return s.Store.Copy(ctx, dst, src) })
}

func (s interceptedStore) Delete(ctx context.Context, key string) error {
	return s.around("delete", s.URI(key), func() error { return s.Store.Delete(ctx, key) })
}

type interceptedReader struct {
	storage.Reader
	store interceptedStore
	key   string
}

func (r interceptedReader) ReadAt(data []byte, offset int64) (int, error) {
	return intercept(r.store, "read", r.key, func() (int, error) { return r.Reader.ReadAt(data, offset) })
}

type interceptedWriter struct {
	storage.Writer
	store interceptedStore
	key   string
}

func (w interceptedWriter) Commit() error {
	return w.store.around("commit", w.store.URI(w.key), w.Writer.Commit)
}
