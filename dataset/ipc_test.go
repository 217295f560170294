package dataset_test

import (
	"bytes"
	"math/rand/v2"
	"path/filepath"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/ipc"
	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/dataset"
	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/testkit/arrowtest"
	"github.com/lanceflow/lanceflow/internal/testkit/oracle"
)

func encodeIPC(t testing.TB, isFile bool, batches ...arrow.RecordBatch) string {
	t.Helper()
	var buffer bytes.Buffer
	var writer interface {
		Write(arrow.RecordBatch) error
		Close() error
	} = ipc.NewWriter(&buffer, ipc.WithSchema(batches[0].Schema()))
	if isFile {
		file, err := ipc.NewFileWriter(&buffer, ipc.WithSchema(batches[0].Schema()), ipc.WithZstd())
		require.NoError(t, err)
		writer = file
	}
	for _, batch := range batches {
		require.NoError(t, writer.Write(batch))
	}
	require.NoError(t, writer.Close())
	return buffer.String()
}

func TestIPCFromPyarrow(t *testing.T) {
	dir := t.TempDir()
	oracle.Python(t, `
import sys, pyarrow as pa, pyarrow.feather as feather
table = pa.table({"id": range(6), "tag": pa.array(["a", "b", None] * 2).dictionary_encode(), "v": [[1.5], None, []] * 2})
feather.write_feather(table, sys.argv[1] + "/lz4.feather", chunksize=2)
feather.write_feather(table, sys.argv[1] + "/zstd.arrow", compression="zstd", chunksize=4)
with pa.ipc.new_stream(sys.argv[1] + "/stream.arrow", table.schema) as writer:
    writer.write_table(table, max_chunksize=5)
`, dir)
	want := tableOf(t, "v: list<float64>, tag: dictionary<int32, string>", `[{"tag":"b"},{"v":[]},{"tag":"a","v":[1.5]},{"tag":"b"}]`)
	for name, shards := range map[string]int{"lz4.feather": 3, "zstd.arrow": 2, "stream.arrow": 1} {
		j := job{uri: filepath.Join(dir, name), shard: dataset.ShardOptions{TargetRows: 2}}
		require.Len(t, j.plan(t).Shards, shards, name)
		j.scan = dataset.ScanOptions{Columns: []string{"v", "tag"}, Filter: where(t, "id > 0"), MaxRows: 4, BatchSize: 3}
		j.gives(t, want)
	}
}

func TestIPCWithTheNullType(t *testing.T) {
	dir := t.TempDir()
	oracle.Python(t, `
import sys, pyarrow as pa
batch = pa.record_batch({"n": [None, None], "l": [[], [None]], "s": [{"n": None}, None]})
for name, start in ("file.arrow", pa.ipc.new_file), ("stream.arrow", pa.ipc.new_stream):
    with start(sys.argv[1] + "/" + name, batch.schema) as writer:
        writer.write_batch(batch[:0])
        writer.write_batch(batch)
`, dir)
	for _, name := range []string{"file.arrow", "stream.arrow"} {
		job{uri: filepath.Join(dir, name)}.gives(t, tableOf(t, "n: null, l: list<null>, s: struct<n: null>", `[{"l":[],"s":{}},{"l":[null]}]`))
	}
}

func TestViewsAndExtensionTypesSurviveThePlan(t *testing.T) {
	dir := t.TempDir()
	oracle.Python(t, `
import sys, pyarrow as pa, pyarrow.feather as feather, pyarrow.parquet as pq
table = pa.table({"id": [0, 1, 2], "s": pa.array(["a", "a string of more than twelve bytes", None], pa.string_view()),
                  "u": pa.array([b"0" * 16, b"1" * 16, None], pa.uuid()), "j": pa.array(["1", "{}", None], pa.json_())})
feather.write_feather(table, sys.argv[1] + "/a.arrow")
pq.write_table(table, sys.argv[1] + "/a.parquet")
`, dir)
	want := tableOf(t, "s: string, u: fixed_size_binary[16], j: string", `[{"s":"a string of more than twelve bytes","u":"MTExMTExMTExMTExMTExMQ==","j":"{}"}]`)
	for _, name := range []string{"a.arrow", "a.parquet"} {
		j := job{uri: filepath.Join(dir, name), scan: dataset.ScanOptions{Columns: []string{"s", "u", "j"}, Filter: where(t, "length(s) > 1")}}
		for _, table := range []arrow.Table{j.stream(t), j.read(t, j.plan(t))} {
			batch := arrowtest.Batches(table)[0]
			plain, err := arrowx.Conform(nil, batch, want.Schema())
			require.NoError(t, err)
			got := arrowtest.Table(want.Schema(), plain)
			arrowtest.RequireSame(t, want, got)
			got.Release()
			plain.Release()
			batch.Release()
		}
	}
}

// Views in a dictionary are counted in its own batch, and not in the record batch.
func TestIPCWithNestedViews(t *testing.T) {
	dir := t.TempDir()
	oracle.Python(t, `
import sys, pyarrow as pa
views = pa.array(["a string of more than twelve bytes", None], pa.string_view())
batch = pa.record_batch({"id": [0, 1], "s": views, "r": pa.StructArray.from_arrays([views, views], "ab"), "d": pa.DictionaryArray.from_arrays([0, 0], views)})
for name, start in ("file.arrow", pa.ipc.new_file), ("stream.arrow", pa.ipc.new_stream):
    with start(sys.argv[1] + "/" + name, batch.schema) as writer:
        writer.write_batch(batch)
`, dir)
	for _, name := range []string{"file.arrow", "stream.arrow"} {
		j := job{uri: filepath.Join(dir, name), scan: dataset.ScanOptions{Columns: []string{"id"}}}
		require.Equal(t, []int64{0, 1}, idsOf(j.stream(t)))
	}
}

func TestIPCOfEveryType(t *testing.T) {
	for seed := range uint64(30) {
		rng := rand.New(rand.NewPCG(seed, 1))
		schema := arrowtest.RandomSchema(rng, "2.2")
		path := filepath.Join(writeFiles(t, "a.arrow", encodeIPC(t, seed%2 == 0, arrowtest.RandomBatch(rng, schema, 50))), "a.arrow")
		job{uri: path, scan: dataset.ScanOptions{BatchSize: 16}}.gives(t, arrowtest.ReadIPC(t, path))
	}
}

func TestJoinedIPCStreamsAreRefused(t *testing.T) {
	stream := encodeIPC(t, false, idBatch(0, 3))
	job{uri: writeFiles(t, "a.arrows", stream+stream)}.fails(t, failure.BadInput, "a.arrows", "more bytes follow")
}

func TestDamagedIPCNeverPanics(t *testing.T) {
	batch := batchOf(t, "s: string, l: list<int32>", `[{"s":"abc","l":[1,2]},{"s":"de"}]`)
	path, failures := filepath.Join(t.TempDir(), "a.arrow"), 0
	for _, isFile := range []bool{true, false} {
		content := encodeIPC(t, isFile, batch)
		for i := range len(content) {
			damaged := []byte(content)
			damaged[i] ^= 0x55
			writeFile(t, path, string(damaged))
			scanner, err := job{uri: path}.scanner(t.Context())
			require.NoError(t, err)
			batches, err := drain(scanner.Reader(t.Context()))
			if err != nil {
				requireFailure(t, err, failure.BadInput, path)
				failures++
			}
			for _, batch := range batches {
				for _, column := range batch.Columns() {
					require.NotEmpty(t, column.String(), "byte %d", i)
				}
			}
		}
	}
	require.Greater(t, failures, 100)
}
