package tests

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/internal/testkit/oracle"
	"github.com/lanceflow/lanceflow/internal/testkit/testenv"
)

func TestParquetExportIsReadAsItIs(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t)
	// Only the second file has a null vector, and so the two exported files declare different types.
	oracle.Python(t, `
import os, sys, pyarrow as pa
os.mkdir(sys.argv[1])
for first, vectors in {0: [[0, 1], [1, 1]], 2: [None, [3, 1]]}.items():
    table = pa.table({"id": [first, first + 1], "vector": pa.array(vectors, pa.list_(pa.float32(), 2)), "media": [b"a", b"b"]})
    with pa.ipc.new_file(f"{sys.argv[1]}/{first}.arrow", table.schema) as file:
        file.write_table(table)
`, w.path("in"))
	job := func(filter, mode string) string {
		return oneStage(`read: {uri: in, target_shard_bytes: 1}, steps: [{filter: "` + filter + `"}], ` +
			"write: {uri: out, format: parquet, mode: " + mode + ", assets: {columns: [media]}, params: {max_rows_per_group: 1}}")
	}
	requireRows := func(want string) {
		t.Helper()
		require.Equal(t, want+"\n", oracle.Python(t, `
import sys, pyarrow.parquet as pq
print(*(f"{row['id']}:{row['vector']}" for row in pq.read_table(sys.argv[1]).to_pylist()))`, w.path("out")))
		require.Equal(t, want+"\n", w.startProgram(testenv.LlamaTool(t, "python"), "-c", `
import duckdb
database = duckdb.connect(config={"autoinstall_known_extensions": False})
print(*(f"{id}:{vector}" for id, vector in database.sql("SELECT id, vector FROM 'out/**/*.parquet'").fetchall()))`).exits(0).stdout.String())
		require.Equal(t, strings.Count(want, ":"), strings.Count(w.lanceflow("cat", "out", "--format", "jsonl"), "\n"))
	}
	const all = "0:[0.0, 1.0] 1:[1.0, 1.0] 2:None 3:[3.0, 1.0]"
	w.run(job("id >= 0", "create"))
	requireRows(all)

	// One shard of this append finishes, and its file waits in the folder.
	require.Contains(t, w.fails(job("CAST(id * 100 AS int8) >= 0", "append")), "1 of 2 shards failed")
	require.Len(t, w.glob("out/_jobs/*/stages/*/work/*/*.staged"), 1)
	requireRows(all)

	w.run(job("id = 1", "append"))
	requireRows(all + " 1:[1.0, 1.0]")
	w.run(job("id >= 2", "overwrite"))
	requireRows("2:None 3:[3.0, 1.0]")
	require.Equal(t, []string{w.path("out/part-00003.parquet")}, w.glob("out/[^_]*"))
}
