package dataset_test

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/dataset"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/testkit/arrowtest"
)

func TestSourceFileColumn(t *testing.T) {
	dir := writeFiles(t, "a.jsonl", `{"id": 1}`, "b.jsonl", `{"id": 2}`)
	a, b := filepath.Join(dir, "a.jsonl"), filepath.Join(dir, "b.jsonl")
	named := tableOf(t, "id: int64, _source_file: string", fmt.Sprintf(`[{"id": 1, "_source_file": %q}, {"id": 2, "_source_file": %q}]`, a, b))
	for _, scan := range []dataset.ScanOptions{
		{Columns: []string{"id", dataset.SourceFileColumn}},
		{SourceFile: dataset.SourceFileAdded},
		{SourceFile: dataset.SourceFileForced, Columns: []string{"id"}},
	} {
		job{uri: dir, scan: scan}.gives(t, named)
	}
	onlyB := where(t, "_source_file LIKE '%/b.jsonl'")
	job{uri: dir, scan: dataset.ScanOptions{Filter: onlyB}}.gives(t, tableOf(t, "id: int64", `[{"id": 2}]`))
	job{uri: dir, scan: dataset.ScanOptions{Filter: onlyB, MaxRows: 1}}.gives(t, tableOf(t, "id: int64", `[{"id": 2}]`))

	writeFile(t, a, `{"id": 1, "_source_file": "stored"}`)
	job{uri: dir, scan: dataset.ScanOptions{SourceFile: dataset.SourceFileForced}}.gives(t, named)
	job{uri: dir, scan: dataset.ScanOptions{SourceFile: dataset.SourceFileAdded}}.gives(t,
		tableOf(t, "id: int64, _source_file: string", `[{"id": 1, "_source_file": "stored"}, {"id": 2}]`))
}

func TestEarlierColumnsKeepTheirTypes(t *testing.T) {
	earlier := dataset.Options{Earlier: schemaOf(t, "code: string, price: float64, gone: bool, untyped: null, day: string")}
	dir := writeFiles(t, "day=7/a.csv", "price,code,untyped,extra\n3,12,4,x\n")
	job{uri: dir, open: earlier}.gives(t, tableOf(t, "code: string, price: float64, gone: bool, untyped: int64, day: string, extra: string",
		`[{"code": "12", "price": 3, "untyped": 4, "day": "7", "extra": "x"}]`))

	writeFile(t, filepath.Join(dir, "day=7", "b.csv"), "price\nfree\n")
	job{uri: dir, open: earlier}.fails(t, failure.BadInput, filepath.Join(dir, "day=7", "b.csv")+`: line 2: "price": "free"`)
	dir = writeFiles(t, "a.jsonl", `{"price": true}`)
	job{uri: dir, open: earlier}.fails(t, failure.BadInput, `column "price" is bool in `+filepath.Join(dir, "a.jsonl"), "was float64")
}

func TestPreferredTypes(t *testing.T) {
	const fields = "code: large_string, n: int16, at: timestamp[ms, UTC], vector: fixed_size_list<float32, 2>, flag: bool, day: date32"
	preferred := schemaOf(t, fields+", absent: int8").Fields()
	for name, text := range map[string]string{
		"a.csv":   "code,n,at,vector,flag\n12,,2026-01-01T00:00:00Z,\"[0.1, 2]\",\n",
		"a.jsonl": `{"code": "12", "n": null, "at": "2026-01-01T00:00:00Z", "vector": [0.1, 2], "flag": null}`,
	} {
		source, err := dataset.Open(t.Context(), []string{writeFiles(t, "day=2026-01-02/"+name, text)}, dataset.Options{})
		require.NoError(t, err)
		scanner, err := source.Preferring(preferred).Scanner(dataset.ScanOptions{})
		require.NoError(t, err)
		plan, err := scanner.Plan(t.Context(), dataset.ShardOptions{})
		require.NoError(t, err)
		got, err := job{}.tryRead(t.Context(), t, plan)
		require.NoError(t, err)
		arrowtest.RequireSame(t, tableOf(t, fields, `[{"code": "12", "at": "2026-01-01T00:00:00Z", "vector": [0.1, 2], "day": "2026-01-02"}]`), got)
	}
}

func TestAllowEmpty(t *testing.T) {
	inbox := writeFiles(t, "README.md", "Drop files here.", "a.csv.part", "id\n")
	for _, uri := range []string{inbox, filepath.Join(inbox, "absent"), filepath.Join(inbox, "*.csv")} {
		_, err := dataset.Open(t.Context(), []string{uri}, dataset.Options{})
		require.Error(t, err)
		source, err := dataset.Open(t.Context(), []string{uri}, dataset.Options{AllowEmpty: true})
		require.NoError(t, err)
		require.Equal(t, []any{true, []string{uri}}, []any{source.IsEmpty(), source.EmptyURIs()})
		_, err = source.Scanner(dataset.ScanOptions{})
		requireFailure(t, err, failure.BadInput, "no files")
	}
}

func TestOnlyOpensTheFilesThatItKeeps(t *testing.T) {
	dir, watcher := writeFiles(t, "year=x/a.jsonl", `{"id": 1}`, "year=2026/b.jsonl", `{"id": 2}`), &spy{}
	ctx := watcher.watch(t.Context())
	source, err := dataset.Open(ctx, []string{dir}, dataset.Options{})
	require.NoError(t, err)
	scanner, err := source.Only(func(file dataset.Stamp) bool { return strings.HasSuffix(file.Name, "b.jsonl") }).Scanner(dataset.ScanOptions{})
	require.NoError(t, err)
	plan, err := scanner.Plan(ctx, dataset.ShardOptions{})
	require.NoError(t, err)
	got, err := job{}.tryRead(ctx, t, plan)
	require.NoError(t, err)
	arrowtest.RequireSame(t, tableOf(t, "id: int64, year: string", `[{"id": 2, "year": "2026"}]`), got)
	require.Equal(t, []string{"b.jsonl"}, watcher.names())
	require.Equal(t, filepath.Join(dir, "year=2026", "b.jsonl"), plan.FileWith("id"))
	require.Len(t, source.Fragments(), 2)
}
