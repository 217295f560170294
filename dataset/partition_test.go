package dataset_test

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/dataset"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/testkit/arrowtest"
)

// partitioned writes a file with one row into each folder, with ids from 0.
func partitioned(t *testing.T, folders ...string) string {
	dir := t.TempDir()
	for i, folder := range folders {
		writeIDs(t, filepath.Join(dir, folder, "p.parquet"), int64(i), int64(i)+1, 0)
	}
	return dir
}

func declare(t *testing.T, fields string) dataset.Options {
	return dataset.Options{Partitioning: dataset.Partitioning{Fields: schemaOf(t, fields).Fields()}}
}

func TestPartitionValues(t *testing.T) {
	for name, c := range map[string]struct {
		folders      []string
		uri          string
		options      dataset.Options
		fields, rows string
	}{
		"int32":         {folders: []string{"k=-1", "k=2"}, fields: "k: int32", rows: `{"id":0,"k":-1},{"id":1,"k":2}`},
		"int64":         {folders: []string{"k=1", "k=3000000000"}, fields: "k: int64", rows: `{"id":0,"k":1},{"id":1,"k":3000000000}`},
		"leading zeros": {folders: []string{"k=007", "k=8"}, fields: "k: string", rows: `{"id":0,"k":"007"},{"id":1,"k":"8"}`},
		"null":          {folders: []string{"k=1", "k=__HIVE_DEFAULT_PARTITION__"}, fields: "k: int32", rows: `{"id":0,"k":1},{"id":1}`},
		"escapes": {folders: []string{"k=", "k=100%", "k=a%2Fb+c%3D%C3%A9=d"}, fields: "k: string",
			rows: `{"id":0,"k":""},{"id":1,"k":"100%"},{"id":2,"k":"a/b+c=é=d"}`},
		"keys missing or in another order": {folders: []string{"a=1/b=2", "b=3/x/a=4", "c"}, fields: "a: int32, b: int32",
			rows: `{"id":0,"a":1,"b":2},{"id":1,"a":4,"b":3},{"id":2}`},
		"declared": {folders: []string{"m=01/day=2025-01-31/x=1"}, options: declare(t, "day: date32, m: int8"),
			fields: "day: date32, m: int8, x: int32", rows: `{"id":0,"day":"2025-01-31","m":1,"x":1}`},
		"typed by the schema": {folders: []string{"k=1"}, options: dataset.Options{Schema: schemaOf(t, "id: int64, k: string")}, fields: "k: string", rows: `{"id":0,"k":"1"}`},
		"within a glob":       {folders: []string{"y=1/m=2"}, uri: "y=*/*/*.parquet", fields: "y: int32, m: int32", rows: `{"id":0,"y":1,"m":2}`},
		"above a glob":        {folders: []string{"y=1/m=2"}, uri: "y=1/*/*.parquet", fields: "y: int32, m: int32", rows: `{"id":0,"y":1,"m":2}`},
		"above a named file":  {folders: []string{"y=1/m=2"}, uri: "y=1/m=2/p.parquet", fields: "y: int32, m: int32", rows: `{"id":0,"y":1,"m":2}`},
		"far above":           {folders: []string{"run=1/data/m=2"}, uri: "run=1/data", fields: "m: int32", rows: `{"id":0,"m":2}`},
		"far above, declared": {folders: []string{"run=1/data"}, uri: "run=1/data", options: declare(t, "run: int64"), fields: "run: int64", rows: `{"id":0,"run":1}`},
	} {
		t.Run(name, func(t *testing.T) {
			job{uri: filepath.Join(partitioned(t, c.folders...), c.uri), open: c.options}.gives(t, tableOf(t, "id: int64, "+c.fields, "["+c.rows+"]"))
		})
	}
}

func TestPartitioningNone(t *testing.T) {
	job{uri: partitioned(t, "k=1"), open: dataset.Options{Partitioning: dataset.Partitioning{None: true}}}.gives(t, tableOf(t, "id: int64", `[{"id":0}]`))
}

func TestFragmentsHaveTheirPartitions(t *testing.T) {
	source, err := dataset.Open(t.Context(), []string{partitioned(t, "a=x%20y/b=__HIVE_DEFAULT_PARTITION__")}, dataset.Options{})
	require.NoError(t, err)
	require.Equal(t, map[string]string{"a": "x y"}, source.Fragments()[0].Partition)
	schema, err := source.Schema(t.Context())
	require.NoError(t, err)
	require.Equal(t, "id: int64, a: string, b: string", spell(schema))
	require.Len(t, source.Partitions(), 2)
}

func TestBadPartitions(t *testing.T) {
	job{uri: partitioned(t, "k=x"), open: declare(t, "k: int32")}.fails(t, failure.BadInput, "k=x/p.parquet", `"x" does not fit the type int32`)
	job{uri: partitioned(t, "k=300"), open: declare(t, "k: int8")}.fails(t, failure.BadInput, "k=300")
	job{uri: partitioned(t, "k=1"), open: declare(t, "kk: int32")}.fails(t, failure.Invalid, `"kk" is declared`)
	job{uri: partitioned(t, "k=1"), open: declare(t, "k: list<int32>")}.fails(t, failure.Invalid, "cannot have the type")
	job{uri: partitioned(t, "k=1/k=2")}.fails(t, failure.BadInput, "two values")
	job{uri: partitioned(t, "k=%FF")}.fails(t, failure.BadInput, "UTF-8")
}

func TestKeyThatIsAlsoAColumn(t *testing.T) {
	dir := t.TempDir()
	arrowtest.WriteParquet(t, filepath.Join(dir, "k=1", "a.parquet"), tableOf(t, "k: int64, id: int64", `[{"k":99,"id":0}]`), 0)
	arrowtest.WriteParquet(t, filepath.Join(dir, "loose.parquet"), tableOf(t, "k: int64, id: int64", `[{"k":5,"id":1}]`), 0)
	const fields = "k: int64, id: int64"
	job{uri: dir}.gives(t, tableOf(t, fields, `[{"k":1,"id":0},{"k":5,"id":1}]`))
	// Neither the column's statistics nor the absence of the key may prune.
	job{uri: dir, scan: dataset.ScanOptions{Filter: where(t, "k = 1")}}.gives(t, tableOf(t, fields, `[{"k":1,"id":0}]`))
	job{uri: dir, scan: dataset.ScanOptions{Filter: where(t, "k = 5")}}.gives(t, tableOf(t, fields, `[{"k":5,"id":1}]`))
	job{uri: dir, scan: dataset.ScanOptions{Filter: where(t, "k = 99")}}.gives(t, tableOf(t, fields, `[]`))
}

func TestTextWithAKeyThatIsAlsoAColumn(t *testing.T) {
	want := tableOf(t, "k: int32, id: int64", `[{"k":1,"id":0}]`)
	job{uri: writeFiles(t, "k=1/a.csv", "k,id\nx,0\n")}.gives(t, want)
	job{uri: writeFiles(t, "k=1/a.jsonl", `{"k":7,"id":0}`)}.gives(t, want)
	job{uri: writeFiles(t, "k=1/a.jsonl", `{"k":"x","id":0}`)}.gives(t, tableOf(t, "k: string, id: int64", `[{"k":"1","id":0}]`))
}
