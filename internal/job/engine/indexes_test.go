package engine

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/internal/job/protocol"
	"github.com/lanceflow/lanceflow/lanceio"
	"github.com/lanceflow/lanceflow/pipeline"
	"github.com/lanceflow/lanceflow/transform"
)

var indexSeeds = flag.Int("index-seeds", 6, "how many histories TestIndexesAgreeWithScans draws")

const (
	twoIndexes = "'indexes': [{'column': 'v', 'type': 'ivf_flat', 'partitions': 2}, {'column': 'n', 'type': 'btree'}]"
	indexStage = "'name': 'index', 'maintain': {'uri': '~/t.lance', " + twoIndexes + "}"
)

// vectorStage gives each row the vector v: its n, and the model's version.
func vectorStage(version int) string {
	return fmt.Sprintf("'name': 'embed', 'read': {'uri': '~/t.lance'}, 'steps': [{'map': {'transform': 'embed', 'version': '%d', 'inputs': ['n'], "+
		"'outputs': [{'name': 'v', 'type': 'fixed_size_list<float32, 2>'}]}}], 'write': {'uri': '~/t.lance', 'columns': ['v'], 'mode': {'add_columns': {'refresh': true, 'existing': 'recompute'}}}", version)
}

func embed(_ context.Context, config transform.Config) (transform.Func, error) {
	type output struct {
		V []float32 `arrow:"v"`
	}
	return transform.Rows(func(_ context.Context, row modelInput) (output, error) {
		return output{[]float32{float32(row.N), float32(config.Version[0] - '0')}}, nil
	}), nil
}

type indexing struct{ *refreshing }

func (f indexing) job(name string, stages ...string) *runner {
	return newRunner(f.t, f.pipeline(stages...), transform.Registry{"embed": transform.Setup(embed)}).named(name)
}

// requireExact requires that LanceDB finds the same rows, at the same distances, with the indexes as without.
func (f indexing) requireExact(limit int) {
	f.t.Helper()
	columns := []string{"id", "n"}
	require.Equal(f.t, spell(f.read(map[string]any{"columns": columns, "where": fmt.Sprint("abs(n) <= ", limit)})), spell(f.read(map[string]any{"columns": columns, "where": fmt.Sprint("n <= ", limit)})))
	search := func(bypass bool) []string {
		table, err := f.db.Read("search", f.uri, map[string]any{"name": "v", "vector": []int{limit, 0}, "limit": 1000, "columns": columns, "bypass_index": bypass})
		require.NoError(f.t, err)
		return spell(f.rowsOf(table))
	}
	require.Equal(f.t, search(true), search(false))
}

func (f indexing) requireCovered() {
	f.t.Helper()
	table, err := lanceio.Open(f.t.Context(), f.uri)
	require.NoError(f.t, err)
	indexes, err := table.Indexes(f.t.Context())
	require.NoError(f.t, err)
	require.Len(f.t, indexes, 2)
	require.Zero(f.t, indexes[0].RowsUncovered+indexes[1].RowsUncovered)
}

func TestIndexesAgreeWithScans(t *testing.T) {
	t.Parallel()
	for seed := range *indexSeeds {
		t.Run(fmt.Sprint("seed-", seed), func(t *testing.T) {
			rng, model := rand.New(rand.NewPCG(uint64(seed), 4)), 1
			f := indexing{newRefreshing(t, map[string]any{"stable_row_ids": seed%2 == 0, "file_version": fmt.Sprint("2.", seed%3)}, rng.Perm(20))}
			maintain := "'name': 'maintain', 'maintain': {'uri': '~/t.lance', " + twoIndexes + []string{"", ", 'compact': {}", ", 'compact': {}, 'cleanup': {'keep_versions': 1}"}[seed/2%3] + "}"
			some := func() string { return fmt.Sprint("id % 7 = ", rng.IntN(7)) }
			others := []func(){
				func() { f.add(rng.Perm(12)...) },
				func() { f.do("delete", "where", some()+" AND id > 3") },
				func() { f.set(some(), "n", fmt.Sprint(rng.IntN(20))) },
				func() { f.set(some(), "v", fmt.Sprintf("[%d.5, 9.0]", rng.IntN(20))) },
				func() { f.do("compact") },
				func() { f.job("embed", vectorStage(model)).run() },
				func() { model = model%9 + 1; f.job("embed", vectorStage(model)).run() },
				func() {
					f.put("new/a.jsonl", fmt.Sprintf("{'id': %d, 'n': %d}", rng.IntN(4), rng.IntN(20)))
					f.job("merge", mergeStage("")).run()
				},
				func() {
					f.job("replace", stageOf("'uri': '~/t.lance', 'filter': 'id < 4'", "{'add_columns': {'replace': true}}, 'columns': ['n']", "'steps': [{'with_columns': ['(n + 3) % 20 AS n']}]")).run()
				},
			}
			other := func() { action := rng.IntN(len(others)); t.Log("other", action); others[action]() }
			f.job("embed", vectorStage(model)).run()
			for range 10 {
				for range 1 + rng.IntN(2) {
					other()
					f.requireExact(rng.IntN(20))
				}
				switch job := f.job("maintain", maintain); rng.IntN(3) {
				case 0:
					t.Log("killed")
					_, _ = job.through(killedAfter(rng.Int64N(50))).try()
					other()
				case 1:
					t.Log("overtaken")
					job.beforeCommit(other).run()
				}
				f.requireExact(rng.IntN(20))
				f.job("maintain", maintain).run()
				f.requireExact(rng.IntN(20))
				f.requireCovered()
				require.Zero(t, f.job("maintain", maintain).run()[0].Shards)
			}
		})
	}
}

func TestAKilledBuildRedoesNothing(t *testing.T) {
	f := indexing{newRefreshing(t, nil, []int{1, 2})}
	values, _, err := array.FromJSON(memory.DefaultAllocator, arrow.PrimitiveTypes.Int64, strings.NewReader("["+strings.Repeat("5, ", 99)+"6]"))
	require.NoError(t, err)
	batch := array.NewRecordBatch(arrow.NewSchema([]arrow.Field{{Name: "id", Type: values.DataType()}, {Name: "n", Type: values.DataType()}}, nil), []arrow.Array{values, values}, 100)
	rows, err := array.NewRecordReader(batch.Schema(), []arrow.RecordBatch{batch})
	require.NoError(t, err)
	_, err = lanceio.Write(t.Context(), f.uri, rows, lanceio.Append, lanceio.WriteParams{MaxRowsPerFile: 1})
	require.NoError(t, err)
	f.job("embed", vectorStage(1)).run()

	// Each file of codes is a model's, a shard's or a segment's.
	var written int
	dying := func(at int) *runner {
		return f.job("index", indexStage).through(func(op, uri string, do func() error) error {
			if op == "create" && strings.HasSuffix(uri, "auxiliary.idx") {
				if written == at {
					return errors.New("killed")
				}
				written++
			}
			return do()
		})
	}
	_, err = dying(3).try()
	require.ErrorContains(t, err, "killed")
	f.add(7)
	result := dying(-1).run()[0]
	require.Equal(t, 1+4+1, written)
	require.Equal(t, []int{11, 1 + 2 + 3}, []int{result.Shards, result.ShardsReused})
	require.ElementsMatch(t, []pipeline.IndexWork{
		{Name: "v_idx", Action: "built", RowsIndexed: 102, RowsLeftOut: 1, Segments: 1}, {Name: "n_idx", Action: "built", RowsIndexed: 103, Segments: 1},
	}, result.Maintenance.Indexes)
	f.requireExact(5)
	require.Len(t, f.files("t.lance/_indices"), 4)
	require.False(t, slices.ContainsFunc(f.files("t.lance/_jobs"), func(path string) bool { return strings.Contains(path, "/work/") }))
}

func TestProgressCountsEveryPhaseOfABuild(t *testing.T) {
	f := indexing{newRefreshing(t, nil, []int{1, 2})}
	f.job("embed", vectorStage(1)).run()
	job := f.job("index", indexStage)
	planned := job.open().First
	var rowsWhileRunning int64
	for index := range planned.Total() {
		var rows int64
		_, err := job.engine.RunShard(job.ctx, protocol.ShardRequest{Plan: planned.Plan, Index: index}, func(beat protocol.Heartbeat) {
			if !beat.Saved {
				rows = beat.RowsWritten
			}
		})
		require.NoError(t, err)
		rowsWhileRunning += rows
	}
	request, err := job.collect(planned, 0)
	require.NoError(t, err)
	require.Equal(t, request.Tally.Bytes, planned.Bytes)
	// Each of two indexes takes in two rows, and the training counts for none.
	require.Equal(t, []int64{4, 4}, []int64{rowsWhileRunning, request.Tally.RowsWritten})
}

func TestWrongIndexesStopAJobBeforeItWrites(t *testing.T) {
	f := indexing{newRefreshing(t, nil, []int{1, 2})}
	for wrong, want := range map[[2]string]string{{"ivf_flat", "hnsw"}: "only official Lance builds hnsw", {"'column': 'v'", "'column': 'w'"}: `no top-level column "w"`} {
		_, err := f.job("job", vectorStage(1), strings.Replace(indexStage, wrong[0], wrong[1], 1)).try()
		require.ErrorContains(t, err, want)
		require.EqualValues(t, 1, f.version())
	}
}
