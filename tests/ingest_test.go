package tests

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/internal/testkit/arrowtest"
	"github.com/lanceflow/lanceflow/internal/testkit/oracle"
	"github.com/lanceflow/lanceflow/internal/testkit/testenv"
	"github.com/lanceflow/lanceflow/pipeline"
)

func TestDemoRunsTwice(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t)
	const afterEdit = `again.\ningest: files: 0 added, 1 changed, 0 removed, 49 unchanged;.*\nlabel: rows: 1 computed, .*\nmaintain: index subject_idx extended`
	require.Regexp(t, `(?s)50,000 computed, 0 reused.*`+afterEdit, w.lanceflow("demo"))
	w.write("lanceflow-demo/photos/00.csv", "id,caption\n0,a user made edit")
	require.Regexp(t, `(?s)1,000 deleted.*`+afterEdit, w.lanceflow("demo"))

	table := official(t, w.path("lanceflow-demo", "photos.lance"))
	require.EqualValues(t, 49_003, table.NumRows())
	subjects := column(t, table, "subject")
	for i, caption := range column(t, table, "caption") {
		require.Equal(t, strings.Fields(caption)[3], subjects[i])
	}

	w.write("mine/pipeline.yaml", "name: mine")
	require.Contains(t, w.start("demo", "mine").exits(1).stderr.String(), "not the demo's")
}

func TestShardingNeverChangesTheRows(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t)
	arrowtest.WriteParquet(t, w.path("in", "a.parquet"), rowsTable(0, 4000), 500)
	arrowtest.WriteParquet(t, w.path("in", "b.parquet"), rowsTable(4000, 4000), 0)
	for file := range 6 {
		arrowtest.WriteParquet(t, w.path("in", fmt.Sprintf("c%d.parquet", file)), rowsTable(4000+file*10, 4010+file*10), 0)
	}
	for i, c := range []struct {
		read        string
		least, most int
	}{
		{"uri: in", 1, 1},
		{"uri: 'in/*.parquet', num_shards: 4", 4, 4},
		{"uri: [in/a.parquet, 'in/c*'], target_shard_bytes: 1, batch_size: 7", 14, 14},
		{"uri: in, target_shard_bytes: 20KiB", 3, 9},
	} {
		out := fmt.Sprintf("out%d.lance", i)
		result := w.run(oneStage("read: {" + c.read + "}, write: {uri: " + out + "}, max_in_flight: 3"))[0]
		require.True(t, c.least <= result.Shards && result.Shards <= c.most, "%d shards for %s", result.Shards, c.read)
		require.Equal(t, []int64{4060, 4060}, []int64{result.RowsRead, result.RowsWritten})
		require.Nil(t, result.SourceVersion)
		arrowtest.RequireSame(t, rowsTable(0, 4060), official(t, w.path(out)))
		requireNoStrays(t, w.path(out))
	}
}

func TestManyShardsRunInChildWorkflows(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t)
	arrowtest.WriteParquet(t, w.path("in.parquet"), rowsTable(0, 1040), 2)
	result := w.run(oneStage("read: {uri: in.parquet, target_shard_bytes: 1}, write: {uri: out.lance}"))[0]
	require.Equal(t, 520, result.Shards)
	arrowtest.RequireSame(t, rowsTable(0, 1040), official(t, w.path("out.lance")))
}

// The corpus holds every type. pyarrow writes each case to Parquet, and what it reads back must come out of Lance.
func TestEveryTypeArrivesFromParquet(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t)
	cases := strings.Fields(oracle.Python(t, `
import pathlib, sys, pyarrow as pa, pyarrow.parquet as pq
from lanceconf.arrowio import read_arrow, write_arrow
from lanceconf.column_cases import GROUPS
corpus, out = map(pathlib.Path, sys.argv[1:])
columns = dropped = 0
for name in GROUPS:
    table = read_arrow(corpus / f"{name}-lancedb-2.2" / "expected.arrow")
    columns += table.num_columns
    for field in table.schema:
        try:  # pyarrow cannot take null fixed-size lists through Parquet
            sink = pa.BufferOutputStream()
            pq.write_table(table.select([field.name]), sink)
            pq.read_table(pa.BufferReader(sink.getvalue()))
        except pa.ArrowException as error:
            assert "non-zero length null" in str(error) or "Expected all lists to be of size" in str(error), error
            dropped += 1
            table = table.drop_columns(field.name)
    if table.num_columns and name != "vectors_of_structs":
        pq.write_table(table, out / f"{name}.parquet", row_group_size=max(len(table) // 3, 1))
        write_arrow(out / f"{name}.arrow", pq.read_table(out / f"{name}.parquet"))
        print(name)
assert dropped <= columns // 10, (dropped, columns)
`, testenv.Shared(t, "conformance", "corpus"), w.dir))
	require.Greater(t, len(cases), 35)
	for first := 0; first < len(cases); first += 25 {
		text := "name: types\nstages:\n"
		for _, name := range cases[first:min(first+25, len(cases))] {
			text += fmt.Sprintf("  - {name: %s, read: {uri: %[1]s.parquet, num_shards: 2}, write: {uri: %[1]s.lance}}\n", name)
		}
		w.run(text)
	}
	for _, name := range cases {
		require.Empty(t, arrowtest.Diff(arrowtest.ReadIPC(t, w.path(name+".arrow")), official(t, w.path(name+".lance"))), name)
	}
}

func TestModes(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t)
	w.writeParquet("in", 2, 50)
	stage := func(read, mode string) string {
		return oneStage("read: {uri: in, " + read + "}, write: {uri: out.lance, mode: " + mode + "}")
	}
	require.Contains(t, w.fails(stage("", "append")), "out.lance")
	require.Contains(t, w.fails(stage("filter: id < 0", "create")), "no rows to write")
	require.NoDirExists(t, w.path("out.lance"), "a job that fails its checks leaves nothing")

	require.EqualValues(t, 1, w.run(stage("filter: id < 50", "create"))[0].Version)
	require.Contains(t, w.fails(stage("", "create")), "already exists")
	require.EqualValues(t, 2, w.run(stage("filter: id >= 50, columns: [text, id]", "append"))[0].Version)
	arrowtest.RequireSame(t, rowsTable(0, 100), official(t, w.path("out.lance")))

	// Statistics cannot rule this filter out, so the shards run and come back empty.
	const nothing = "filter: id % 2 = 7"
	empty := w.run(stage(nothing, "append"))[0]
	require.Equal(t, []any{uint64(2), false, 1}, []any{empty.Version, empty.Committed, empty.Shards})
	require.Contains(t, w.fails(stage(nothing, "overwrite")), "no rows to write")
	require.EqualValues(t, 2, latestVersion(t, w.path("out.lance")))

	require.EqualValues(t, 3, w.run(stage("max_rows: 7", "overwrite"))[0].Version)
	arrowtest.RequireSame(t, rowsTable(0, 7), official(t, w.path("out.lance")))
	requireNoStrays(t, w.path("out.lance"))
}

func TestAppendCastsOnlyWithoutLoss(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t)
	w.writeParquet("in", 1, 10)
	for _, version := range []string{"2.0", "2.1", "2.2"} {
		uri := w.officialDataset("v"+version+".lance", version, 1, 10)
		appendAs := func(columns string) string {
			return oneStage("read: {uri: in}, steps: [{with_columns: [" + columns + "]}], write: {uri: " + uri + ", mode: append}")
		}
		require.Contains(t, w.fails(appendAs(`"id + 0.5 AS id"`)), `"id"`)
		if version == "2.2" {
			require.Contains(t, w.fails(appendAs(`"1 AS extra"`)), `"extra"`)
			require.Contains(t, w.fails(appendAs(`"id AS text"`)), `"text"`)
		}
		w.run(appendAs(`"concat('row ', CAST(id + 10 AS string)) AS text", "CAST(id + 10 AS int32) AS id"`))
		arrowtest.RequireSame(t, rowsTable(0, 20), official(t, uri))
		requireNoStrays(t, uri)
	}
}

func TestOfficialLanceWorksOnOurDataset(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t)
	w.writeParquet("in", 3, 100)
	w.run(oneStage("read: {uri: in, num_shards: 3}, write: {uri: out.lance}"))
	db, uri := oracle.LanceDB(t), w.path("out.lance")
	db.Do(t, "append", uri, rows(300, 400), nil)
	db.Do(t, "scalar_index", uri, nil, map[string]any{"name": "id"})
	db.Do(t, "compact", uri, nil, nil)
	found, err := db.Read("dump", uri, map[string]any{"where": "id >= 290 AND id < 310"})
	require.NoError(t, err)
	arrowtest.RequireSame(t, rowsTable(290, 310), found)
}

func TestEightProcessesAppendAtOnce(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t)
	uri := w.officialDataset("out.lance", "2.1", 1, 10)
	var ours []*process
	for i := 1; i <= 6; i++ {
		arrowtest.WriteParquet(t, w.path(fmt.Sprint(i, ".parquet")), rowsTable(i*10, i*10+10), 0)
		file := w.write(fmt.Sprint(i, ".yaml"), oneStage(fmt.Sprintf("read: {uri: %d.parquet}, write: {uri: out.lance, mode: append}", i)))
		ours = append(ours, w.start("run", file, "--id", fmt.Sprint("writer-", i)))
	}
	// The official writers keep appending for as long as any of ours runs.
	appended := make(chan int)
	for i, writer := range []*oracle.Oracle{oracle.LanceDB(t).Separate(t), oracle.LanceDB(t).Separate(t)} {
		go func() {
			n := 0
			for _, p := range ours {
				for ; n == 0 || p.running() && n < 40; n++ {
					if _, err := writer.Call("append", uri, rows(1000*(i+1)+n, 1000*(i+1)+n+1), nil); err != nil {
						t.Error(err)
					}
				}
			}
			appended <- n
		}()
	}
	theirs := <-appended + <-appended
	for _, p := range ours {
		p.exits(0)
	}
	ids := map[string]bool{}
	table := official(t, uri)
	for _, id := range column(t, table, "id") {
		ids[id] = true
	}
	require.Equal(t, []int{70 + theirs, 70 + theirs, 7 + theirs}, []int{len(ids), int(table.NumRows()), int(latestVersion(t, uri))})
}

func TestCorruptInputFailsByName(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t)
	w.writeParquet("in", 3, 2000)
	path := w.path("in", "part-0001.parquet")
	sound, err := os.ReadFile(path)
	require.NoError(t, err)
	job := oneStage("read: {uri: in, target_shard_bytes: 1}, write: {uri: out.lance}, max_attempts: 1000")

	w.write("in/part-0001.parquet", string(sound[:len(sound)/2]))
	require.Contains(t, w.fails(job), filepath.Base(path))
	w.write("in/part-0001.parquet", string(sound[:4])+strings.Repeat("\xff", 300)+string(sound[304:]))
	require.Contains(t, w.fails(job), filepath.Base(path))
	require.NoDirExists(t, w.path("out.lance", "_versions"))

	w.write("in/part-0001.parquet", string(sound))
	require.Equal(t, 2, w.run(job)[0].ShardsReused)
	arrowtest.RequireSame(t, rowsTable(0, 6000), official(t, w.path("out.lance")))
	requireNoStrays(t, w.path("out.lance"))
}

func TestTypeThatAVersionCannotStoreIsRefusedAtPlanning(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t)
	schema := arrow.NewSchema([]arrow.Field{{Name: "labels", Type: arrow.MapOf(arrow.BinaryTypes.String, arrow.PrimitiveTypes.Int32), Nullable: true}}, nil)
	arrowtest.WriteParquet(t, w.path("in.parquet"), arrowtest.Table(schema, arrowtest.ShapedBatch(rand.New(rand.NewPCG(1, 2)), schema, 5, arrowtest.Shape{})), 0)
	require.Contains(t, w.fails(oneStage("read: {uri: in.parquet}, write: {uri: out.lance, params: {data_storage_version: 2.1}}")), "labels")
	require.NoDirExists(t, w.path("out.lance"))
}

func TestPushdownReachesThePlanAndTheResult(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t)
	arrowtest.WriteParquet(t, w.path("in", "year=2026", "a.parquet"), rowsTable(0, 400), 100)
	w.write("in/year=2025/never-opened.parquet", "not Parquet")
	w.write("in/_SUCCESS", "")
	job := oneStage(`read: {uri: in, columns: [text, year], filter: [and, [[ge, year, 2026], [ge, id, 250]]]}, write: {uri: out.lance}`)
	want := pipeline.ScanStats{FragmentsScanned: 1, FragmentsPruned: 1, RowGroupsSelected: 2, RowGroupsSkipped: 2}

	planned := decode[struct {
		Stages []struct {
			Shards       int
			Scan         pipeline.ScanStats
			OutputSchema []pipeline.Field `json:"output_schema"`
		}
	}](w.start("plan", w.write("pipeline.yaml", job), "--json")).Stages[0]
	require.Equal(t, want, planned.Scan)
	require.Equal(t, []pipeline.Field{{Name: "text", Type: "string"}, {Name: "year", Type: "int32"}}, planned.OutputSchema)
	require.Contains(t, w.lanceflow("plan", "pipeline.yaml"), "1 pruned")
	require.Len(t, w.glob("*"), 2, "plan writes nothing")

	result := w.run(job)[0]
	require.Equal(t, []any{want, planned.Shards, int64(150)}, []any{result.Scan, result.Shards, result.RowsWritten})
	require.Equal(t, column(t, rowsTable(250, 400), "text"), column(t, official(t, w.path("out.lance")), "text"))
}

func TestLanceAsASource(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t)
	db, uri := oracle.LanceDB(t), w.officialDataset("in.lance", "2.2", 4, 25)
	db.Do(t, "tag", uri, nil, map[string]any{"name": "whole"})
	db.Do(t, "delete", uri, nil, map[string]any{"where": "id < 30"})
	for i, c := range []struct {
		read               string
		first, end, shards int
		version            uint64
	}{
		{"", 30, 100, 3, 5},
		{"version: 2, batch_size: 3", 0, 50, 2, 2},
		{"version: whole, num_shards: 2", 0, 100, 2, 4},
		{"max_rows: 25", 30, 55, 2, 5},
		{"filter: id >= 60, max_rows: 20, columns: [id, text]", 60, 80, 0, 5},
	} {
		out := fmt.Sprintf("out%d.lance", i)
		result := w.run(oneStage("read: {uri: in.lance, " + c.read + "}, write: {uri: " + out + "}"))[0]
		require.Equal(t, c.version, *result.SourceVersion, c.read)
		require.True(t, c.shards == 0 || c.shards == result.Shards, "%d shards for %s", result.Shards, c.read)
		arrowtest.RequireSame(t, rowsTable(c.first, c.end), official(t, w.path(out)))
	}
}

func TestUsageErrorsExitWithTwo(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t)
	w.write("typo.yaml", "name: job\nstages:\n  - read: {uri: in}\n    write:\n      uri: out\n      mdoe: append\n")
	w.write("secret.yaml", oneStage("read: {uri: 's3://key:hunter2@bucket/in'}, write: {uri: out}"))
	w.write("fine.yaml", oneStage("read: {uri: ${IN}}, write: {uri: out}"))
	for args, want := range map[string]string{
		"frobnicate":                        "unknown command",
		"run":                               "1 arg",
		"run absent.yaml":                   "absent.yaml",
		"run typo.yaml":                     `line 6: stages[0].write: unknown key "mdoe"; did you mean "mode"?`,
		"plan typo.yaml":                    "line 6",
		"run secret.yaml":                   "stages[0].read.uri",
		"run fine.yaml":                     "--set IN=VALUE",
		"run fine.yaml --set IN":            "NAME=VALUE",
		"run fine.yaml --set IN=a --bogus":  "unknown flag",
		"run fine.yaml --set IN=a --detach": "needs a Temporal server",
		"gc out --older-than soon":          "older-than",
	} {
		p := w.start(strings.Fields(args)...).exits(2)
		require.Contains(t, p.stderr.String(), want)
		require.NotContains(t, p.stderr.String(), "hunter2")
		require.Empty(t, p.stdout.String())
	}
}
