package dataset_test

import (
	"fmt"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/dataset"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/testkit/arrowtest"
	"github.com/lanceflow/lanceflow/internal/testkit/oracle"
)

// peakAllocator notes the most that was allocated at once.
type peakAllocator struct {
	memory.GoAllocator
	mu         sync.Mutex
	live, peak int
}

func (a *peakAllocator) count(change int) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.live += change
	a.peak = max(a.peak, a.live)
}

func (a *peakAllocator) Allocate(size int) []byte {
	a.count(size)
	return a.GoAllocator.Allocate(size)
}

func (a *peakAllocator) Reallocate(size int, b []byte) []byte {
	a.count(size - len(b))
	return a.GoAllocator.Reallocate(size, b)
}

func (a *peakAllocator) Free(b []byte) { a.count(-len(b)) }

func TestWideParquetStaysWithinItsMemory(t *testing.T) {
	path := filepath.Join(t.TempDir(), "a.parquet")
	oracle.Python(t, `
import random, sys, pyarrow as pa, pyarrow.parquet as pq
random.seed(1)
n = 9000
floats = pa.array([random.random() for _ in range(n)])
columns = {"id": range(n), "tag": pa.array([str(i % 7) for i in range(n)]).dictionary_encode(), "none": pa.nulls(n),
           "text": ["x" * (20000 if i % 1000 == 0 else 0) for i in range(n)], "l": [[{"a": i}] * (i % 3) or None for i in range(n)]}
pq.write_table(pa.table(columns | {f"c{i}": floats for i in range(200)}), sys.argv[1], row_group_size=6000)
`, path)
	for _, filter := range []string{"", "c7 > 0.5 AND id % 2 = 0"} {
		j := job{uri: path, scan: dataset.ScanOptions{Filter: where(t, filter)}}
		plan := j.plan(t)
		read := func(mem memory.Allocator) *dataset.Reader {
			reader, err := plan.Source.Read(t.Context(), plan.Shards[0], dataset.ReadOptions{Allocator: mem, BatchBytes: 512 << 10, ReadAheadBytes: 1 << 20})
			require.NoError(t, err)
			return reader
		}
		batches, err := drain(read(nil))
		require.NoError(t, err)
		arrowtest.RequireSame(t, j.stream(t), arrowtest.Table(plan.Source.Schema(), batches...))

		mem := &peakAllocator{}
		reader := read(mem)
		for reader.Next() { //nolint:revive // only the memory matters
		}
		require.NoError(t, reader.Err())
		reader.Release()
		require.Less(t, mem.peak, 3<<20, "one page of each column takes 12 MiB")
		require.Zero(t, mem.live)
	}
}

func TestShardsOfOneFileShareItsFooter(t *testing.T) {
	dir := t.TempDir()
	writeIDs(t, filepath.Join(dir, "a.parquet"), 0, 2000, 1)
	j := job{uri: dir, shard: dataset.ShardOptions{NumShards: 1}}
	bytesRead := func(plan *dataset.Plan) int {
		var watcher spy
		table, err := j.tryRead(watcher.watch(t.Context()), t, plan)
		require.NoError(t, err)
		require.Equal(t, sequence(0, 2000), idsOf(table))
		return watcher.bytes
	}
	whole := bytesRead(j.plan(t))
	j.shard.NumShards = 50
	plan := j.plan(t)
	require.Equal(t, whole, bytesRead(plan))

	writeIDs(t, filepath.Join(dir, "a.parquet"), 1, 2001, 1)
	_, err := j.tryRead(t.Context(), t, plan)
	requireFailure(t, err, failure.InputChanged)
}

func TestSmallBatchesDoNotCarryALargeDictionary(t *testing.T) {
	path := filepath.Join(t.TempDir(), "a.arrow")
	oracle.Python(t, `
import sys, pyarrow as pa
n = 5000
k = pa.DictionaryArray.from_arrays(pa.array([None if i % 9 == 0 or i < 100 else i * 7 % n for i in range(n)], "int16"), [f"{i:04}" for i in range(n)], ordered=True)
table = pa.table({"k": k, "s": pa.StructArray.from_arrays([k], ["k"])})
with pa.ipc.new_file(sys.argv[1], table.schema) as writer:
    writer.write_table(table, max_chunksize=100)
`, path)
	j := job{uri: path}
	j.gives(t, arrowtest.ReadIPC(t, path))
	table := j.stream(t)
	for i, chunk := range table.Column(0).Data().Chunks() {
		for _, values := range []arrow.Array{chunk, table.Column(1).Data().Chunk(i).(*array.Struct).Field(0)} {
			entries := values.(*array.Dictionary).Dictionary()
			require.LessOrEqual(t, entries.Len(), 100)
			require.IsIncreasing(t, strings.Fields(strings.Trim(fmt.Sprint(entries), "[]")))
		}
	}
}
