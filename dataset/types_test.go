package dataset_test

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/dataset"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/testkit/arrowtest"
)

// beyondSample repeats a line, in which @ stands for padding, until a sample cannot see past it.
func beyondSample(line string) string {
	return strings.Repeat(strings.Replace(line, "@", strings.Repeat("x", 10_000), 1)+"\n", 110)
}

func lastValue(table arrow.Table, column string) string {
	chunks := table.Column(table.Schema().FieldIndices(column)[0]).Data().Chunks()
	last := chunks[len(chunks)-1]
	return strings.Join(strings.Fields(last.ValueStr(last.Len()-1)), "")
}

func TestCheckedGuessesWiden(t *testing.T) {
	for _, c := range []struct{ file, early, late, want, value string }{
		{"a.jsonl", `"v":null`, `{"v":"late"}`, "string", "late"},
		{"a.jsonl", `"v":1`, `{"v":1.5}`, "float64", "1.5"},
		{"a.jsonl", `"v":1`, `{"v":"n/a"}`, "string", "n/a"},
		{"a.jsonl", `"v":-1`, `{"v":18446744073709551615}`, "string", "18446744073709551615"},
		{"a.jsonl", `"v":0.5`, `{"v":9007199254740993}`, "string", "9007199254740993"},
		{"a.jsonl", `"w":1`, `{"v":true}`, "bool", "true"},
		{"a.jsonl", `"v":[]`, `{"v":[2]}`, "list<int64>", "[2]"},
		{"a.jsonl", `"v":{}`, `{"v":{"k":2}}`, "struct<k: int64>", `{"k":2}`},
		{"a.jsonl", `"v":{"j":1}`, `{"v":{"k":2}}`, "struct<j: int64, k: int64>", `{"j":null,"k":2}`},
		{"a.jsonl", `"v":1`, "{\n\"v\":\n2}", "int64", "2"},
		{"a.csv", "1", ",1.5", "float64", "1.5"},
		{"a.csv", "1", ",007", "string", "007"},
		{"a.csv", "1", ",2.0", "int64", "2"}, // it fits, so the plan is the unchecked one
		{"a.csv", "", ",1", "string", "1"},
		{"a.csv", "2026-01-01", ",2026-01-01 10:00", "timestamp[us]", "2026-01-01T10:00:00"},
	} {
		t.Run(c.early+" then "+c.late, func(t *testing.T) {
			content := "pad,v\n" + beyondSample("@,"+c.early) + c.late
			if c.file == "a.jsonl" {
				content = beyondSample(`{"pad":"@",`+c.early+"}") + c.late
			}
			j := job{uri: writeFiles(t, c.file, content), scan: dataset.ScanOptions{CheckGuesses: true}, shard: dataset.ShardOptions{NumShards: 3}}
			for _, table := range []arrow.Table{j.stream(t), j.read(t, j.plan(t))} {
				require.True(t, strings.HasSuffix(spell(table.Schema()), "v: "+c.want), spell(table.Schema()))
				require.EqualValues(t, 111, table.NumRows())
				require.Equal(t, c.value, lastValue(table, "v"))
			}
		})
	}
}

func TestCheckedGuessesUnderASelection(t *testing.T) {
	dir := writeFiles(t, "a.jsonl", beyondSample(`{"pad":"@","v":1}`)+`{"v":1.5,"late":1}`)
	j := job{uri: dir, scan: dataset.ScanOptions{CheckGuesses: true, Columns: []string{"late"}, Filter: where(t, "late = 1")}}
	j.gives(t, tableOf(t, "late: int64", `[{"late":1}]`))
	j.scan = dataset.ScanOptions{CheckGuesses: true, Columns: []string{"v"}, Filter: where(t, "v > 1"), MaxRows: 1}
	j.gives(t, tableOf(t, "v: float64", `[{"v":1.5}]`))
	j.uri, j.scan.MaxRows = writeFiles(t, "a.jsonl", beyondSample(`{"pad":"@","v":1}`)+`{"v":{}}`), 0
	j.fails(t, failure.BadInput, "a.jsonl: line 111: ", "as string in types")
}

func TestKeptShardsAreNotCheckedAgain(t *testing.T) {
	j := job{uri: writeFiles(t, "a.jsonl", strings.Repeat(beyondSample(`{"pad":"@"}`), 10)), scan: dataset.ScanOptions{CheckGuesses: true}}
	first := j.plan(t)
	require.False(t, first.Source.MayGuessWrong())
	j.shard = dataset.ShardOptions{Keep: first.Shards, KeptFrom: first.Source}
	var watcher spy
	again, err := j.tryPlan(watcher.watch(t.Context()))
	require.NoError(t, err)
	require.Equal(t, keysOf(first), keysOf(again))
	require.Less(t, watcher.bytes, 3<<20)
}

func TestPlaceholders(t *testing.T) {
	for line, c := range map[string][3]string{
		`{"v":{}}`:         {"v: string", `[{"v":"{}"}]`, "always an empty object"},
		`{"v":[{ }]}`:      {"v: list<string>", `[{"v":["{ }"]}]`, `"v[]" is always an empty object`},
		`{"v":[]}`:         {"v: list<string>", `[{"v":[]}]`, `no value shows the type of "v[]"`},
		`{"v":{"k":null}}`: {"v: struct<k: string>", `[{"v":{}}]`, `no value shows the type of "v.k"`},
		`{"v":1}{"v":"x"}`: {"v: string", `[{"v":"1"},{"v":"x"}]`, `no other type holds all the values of "v"`},
	} {
		j := job{uri: writeFiles(t, "a.jsonl", line)}
		j.gives(t, tableOf(t, c[0], c[1]))
		j.warns(t, c[2])
	}
}

func TestTypesDeclareSomeColumns(t *testing.T) {
	typed := func(uri, fields string) job {
		return job{uri: uri, open: dataset.Options{Types: schemaOf(t, fields).Fields()}}
	}
	dir := writeFiles(t, "hour=09/a.csv", "zip,n\n94107,1\nTotal,2\n")
	typed(dir, "zip: string, hour: int8").gives(t, tableOf(t, "zip: string, n: int64, hour: int8", `[{"zip":"94107","n":1,"hour":9},{"zip":"Total","n":2,"hour":9}]`))
	typed(dir, "zip: int32").fails(t, failure.BadInput, `line 3: "zip"`)
	typed(dir, "zip: string, zpi: string").fails(t, failure.Invalid, `types names "zpi"`)

	j := typed(writeFiles(t, "a.jsonl", `{"id":1}`), "late: date32")
	j.gives(t, tableOf(t, "id: int64, late: date32", `[{"id":1}]`))
	j.warns(t, `types names "late"`)

	dir = t.TempDir()
	arrowtest.WriteParquet(t, filepath.Join(dir, "a.parquet"), tableOf(t, "x: float64, v: list<float64>", `[{"x":0.1,"v":[0.1,0.2]}]`), 0)
	const narrow = "x: float32, v: fixed_size_list<float32, 2>"
	for _, j := range []job{typed(dir, narrow), {uri: dir, open: dataset.Options{Schema: schemaOf(t, narrow)}}} {
		j.scan.Filter = where(t, "CAST(x AS DOUBLE) > 0.1") // true only once it is rounded, whatever the stored bounds say
		j.gives(t, tableOf(t, narrow, `[{"x":0.1,"v":[0.1,0.2]}]`))
	}
	arrowtest.WriteParquet(t, filepath.Join(dir, "b.parquet"), tableOf(t, "x: float64", `[{"x":1e300}]`), 0)
	typed(dir, narrow).fails(t, failure.BadInput, "b.parquet", "does not fit float32")
}

func TestIntegersAndFloatsUnifyWhenExact(t *testing.T) {
	dir := t.TempDir()
	const floats = "x: float64, l: list<float64>"
	arrowtest.WriteParquet(t, filepath.Join(dir, "a.parquet"), tableOf(t, "x: int64, l: list<int64>", `[{"x":9007199254740992,"l":[1]}]`), 0)
	arrowtest.WriteParquet(t, filepath.Join(dir, "b.parquet"), tableOf(t, floats, `[{"x":0.5,"l":[0.5]}]`), 0)
	job{uri: dir}.gives(t, tableOf(t, floats, `[{"x":9007199254740992,"l":[1]},{"x":0.5,"l":[0.5]}]`))
	job{uri: dir, scan: dataset.ScanOptions{Filter: where(t, "x < 1")}}.gives(t, tableOf(t, floats, `[{"x":0.5,"l":[0.5]}]`))
	arrowtest.WriteParquet(t, filepath.Join(dir, "c.parquet"), tableOf(t, "x: int64", `[{"x":"9007199254740993"}]`), 0)
	job{uri: dir}.fails(t, failure.BadInput, "c.parquet", "9007199254740993 does not fit float64")
}

func TestKeyKeepsTheTypeThatFilesGiveIt(t *testing.T) {
	const fields = "day: date32, x: float64, zip: string"
	dir := t.TempDir()
	for folder, row := range map[string]string{
		"day=2026-01-01/x=9.5/zip=1":  `[{"day":"2026-01-01","x":9.5,"zip":"1"}]`,
		"day=2026-01-02/x=10.5/zip=2": `[{"day":"2026-01-02","x":10.5,"zip":"2"}]`,
	} {
		arrowtest.WriteParquet(t, filepath.Join(dir, folder, "a.parquet"), tableOf(t, fields, row), 0)
	}
	for _, filter := range []string{"day > DATE '2026-01-01'", "day = '2026-01-02'", "x > 10", "zip = '2'", "date_part('day', day) = 2"} {
		j := job{uri: dir, scan: dataset.ScanOptions{Filter: where(t, filter)}}
		j.gives(t, tableOf(t, fields, `[{"day":"2026-01-02","x":10.5,"zip":"2"}]`))
		require.EqualValues(t, 1, j.plan(t).Stats.FragmentsPruned, filter)
	}
	job{uri: writeFiles(t, "day=2026-01-01/n=1/a.csv", "day,n\n2026-01-01,1\n")}.gives(t, tableOf(t, "day: date32, n: int32", `[{"day":"2026-01-01","n":1}]`))
}
