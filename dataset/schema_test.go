package dataset_test

import (
	"path/filepath"
	"slices"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/dataset"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/testkit/arrowtest"
	"github.com/lanceflow/lanceflow/internal/testkit/oracle"
)

// parquetFiles makes a folder from triples of a name, fields and rows.
func parquetFiles(t *testing.T, triples ...string) string {
	dir := t.TempDir()
	for file := range slices.Chunk(triples, 3) {
		arrowtest.WriteParquet(t, filepath.Join(dir, file[0]), tableOf(t, file[1], file[2]), 0)
	}
	return dir
}

func columns(names ...string) dataset.ScanOptions { return dataset.ScanOptions{Columns: names} }

func TestSchemasUnify(t *testing.T) {
	dir := parquetFiles(t,
		"a.parquet", "id: int32, old: string, s: struct<x: float32>", `[{"id":1,"old":"o","s":{"x":0.5}}]`,
		"b.parquet", "new: bool, s: struct<y: string, x: float64>, id: int64", `[{"id":3000000000,"new":true,"s":{"x":0.1,"y":"y"}}]`)
	job{uri: dir}.gives(t, tableOf(t, "id: int64, old: string, s: struct<x: float64, y: string>, new: bool",
		`[{"id":1,"old":"o","s":{"x":0.5}},{"id":3000000000,"new":true,"s":{"x":0.1,"y":"y"}}]`))
	job{uri: dir, scan: dataset.ScanOptions{Columns: []string{"new"}, Filter: where(t, "new IS NULL AND s.y IS NULL")}}.gives(t, tableOf(t, "new: bool", `[{}]`))

	// A plain reader has only the first file's schema, and must not lose what does not fit it.
	_, _, err := job{uri: dir}.tryStream(t.Context(), t)
	requireFailure(t, err, failure.BadInput, "b.parquet", `"new"`)
	_, _, err = job{uri: dir, scan: columns("id")}.tryStream(t.Context(), t)
	requireFailure(t, err, failure.BadInput, "b.parquet", `"id"`, "3000000000")
}

func TestRequiredColumnThatAFileLacksBecomesNullable(t *testing.T) {
	dir := parquetFiles(t, "b.parquet", "x: int64", `[{"x":1}]`)
	required := arrow.NewSchema([]arrow.Field{{Name: "id", Type: arrow.PrimitiveTypes.Int64}}, nil)
	arrowtest.WriteParquet(t, filepath.Join(dir, "a.parquet"), arrowtest.Table(required, array.NewRecordBatch(required, idBatch(0, 1).Columns(), 1)), 0)
	job{uri: dir}.gives(t, tableOf(t, "id: int64, x: int64", `[{"id":0},{"x":1}]`))
	job{uri: dir, open: dataset.Options{Schema: required}, scan: columns("id")}.fails(t, failure.BadInput, "b.parquet", "not nullable")
}

func TestClashNamesBothFiles(t *testing.T) {
	dir := parquetFiles(t,
		"k=1/a.parquet", "id: int64", `[{"id":0}]`,
		"k=1/b.parquet", "id: int64, v: int64", `[{"id":1,"v":1}]`,
		"k=2/c.parquet", "id: int64, v: string", `[{"id":2,"v":"x"}]`)
	job{uri: dir}.fails(t, failure.BadInput, `"v"`, "int64 in "+dir+"/k=1/b.parquet", "string in "+dir+"/k=2/c.parquet")
	job{uri: dir, scan: columns("id")}.gives(t, tableOf(t, "id: int64", `[{"id":0},{"id":1},{"id":2}]`))

	// The schema is that of the survivors, or of the first file if there is none.
	job{uri: dir, scan: dataset.ScanOptions{Filter: where(t, "k = 2 AND v = 'x'")}}.gives(t, tableOf(t, "id: int64, v: string, k: int32", `[{"id":2,"v":"x","k":2}]`))
	job{uri: dir, scan: dataset.ScanOptions{Filter: where(t, "k = 3")}}.gives(t, tableOf(t, "id: int64, k: int32", `[]`))
}

func TestTensorsOfDifferentLayoutsClash(t *testing.T) {
	dir := t.TempDir()
	oracle.Python(t, `
import sys, pyarrow as pa, pyarrow.parquet as pq
for name, shape in ("a", [2, 3]), ("b", [2, 3]), ("c", [3, 2]):
    tensors = pa.ExtensionArray.from_storage(pa.fixed_shape_tensor(pa.int8(), shape), pa.array([range(6)], pa.list_(pa.int8(), 6)))
    pq.write_table(pa.table({"id": [1], "t": tensors}), f"{sys.argv[1]}/{name}.parquet")
`, dir)
	job{uri: dir}.fails(t, failure.BadInput, `"t"`, "[2 3] in "+dir+"/a.parquet", "[3 2] in "+dir+"/c.parquet")
	_, _, err := job{uri: dir}.tryStream(t.Context(), t)
	requireFailure(t, err, failure.BadInput, "c.parquet", `"t"`, "[2 3]", "[3 2]")
	require.EqualValues(t, 2, job{uri: dir + "/[ab].parquet"}.stream(t).NumRows())
	require.EqualValues(t, 3, job{uri: dir, scan: columns("id")}.stream(t).NumRows())
}

func TestDeclaredSchema(t *testing.T) {
	dir := parquetFiles(t, "a.parquet", "id: int64, v: list<float32>", `[{"id":300,"v":[1,2]}]`)
	declared := func(fields string) job { return job{uri: dir, open: dataset.Options{Schema: schemaOf(t, fields)}} }
	const fields = "v: fixed_size_list<float32, 2>, id: int16, later: string"
	declared(fields).gives(t, tableOf(t, fields, `[{"id":300,"v":[1,2]}]`))
	declared("id: int8, v: list<float32>").fails(t, failure.BadInput, "a.parquet", `"id"`, "300")
	declared("id: string, v: list<float32>").fails(t, failure.BadInput, "a.parquet", "does not convert")

	narrow := declared("id: int64")
	narrow.fails(t, failure.BadInput, "a.parquet", `"v" is not in the declared schema`)
	narrow.scan = columns("id")
	narrow.gives(t, tableOf(t, "id: int64", `[{"id":300}]`))
}

func TestDuplicateColumnNames(t *testing.T) {
	dir, ids := t.TempDir(), idBatch(0, 1)
	field := ids.Schema().Field(0)
	twice := arrow.Field{Name: "x", Type: field.Type}
	schema := arrow.NewSchema([]arrow.Field{twice, field, twice}, nil)
	arrowtest.WriteParquet(t, filepath.Join(dir, "a.parquet"), arrowtest.Table(schema, array.NewRecordBatch(schema, slices.Repeat(ids.Columns(), 3), 1)), 0)
	job{uri: dir}.fails(t, failure.BadInput, "/a.", `"x"`)
	job{uri: dir, scan: columns("id")}.gives(t, tableOf(t, "id: int64", `[{"id":0}]`))
}

func TestMistakesInAScan(t *testing.T) {
	dir := parquetFiles(t, "k=1/a.parquet", "amount: int64", `[{"amount":1}]`)
	job{uri: dir, scan: columns("amout")}.fails(t, failure.Invalid, `did you mean "amount"`)
	job{uri: dir, scan: columns("amount", "amount")}.fails(t, failure.Invalid, "twice")
	job{uri: dir, scan: dataset.ScanOptions{MaxRows: -1}}.fails(t, failure.Invalid, "negative")
	for _, filter := range []string{"amout > 1", "amount + 1", "k = 2 AND amout > 1", "k = 'x'"} {
		job{uri: dir, scan: dataset.ScanOptions{Filter: where(t, filter)}}.fails(t, failure.Invalid, "filter")
	}
	_, err := job{uri: dir, open: dataset.Options{Schema: schemaOf(t, "amount: int64")}, scan: columns("x")}.scanner(t.Context())
	require.ErrorContains(t, err, `no column "x"`)
}
