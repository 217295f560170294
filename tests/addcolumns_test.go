package tests

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/internal/testkit/oracle"
	"github.com/lanceflow/lanceflow/internal/testkit/testenv"
	"github.com/lanceflow/lanceflow/pipeline"
)

func addColumns(read, steps, columns, mode string) string {
	return oneStage(fmt.Sprintf("read: {uri: data.lance, %s}, %s, write: {uri: data.lance, columns: [%s], mode: %s}, max_attempts: 1", read, steps, columns, mode))
}

const doubleInSQL = `steps: [{with_columns: ["id * 2 AS doubled"]}]`

func TestShuffledDroppedAndDelayedRowsLandOnTheirOwnRows(t *testing.T) {
	t.Parallel()
	for _, version := range []string{"2.0", "2.1", "2.2"} {
		w := newWorkspace(t)
		db, uri := oracle.LanceDB(t), w.officialDataset("data.lance", version, 3, 700)
		db.Do(t, "delete", uri, nil, map[string]any{"where": "id % 5 = 0 OR id < 150 OR id > 2000"})
		before := db.Do(t, "scalar_index", uri, nil, map[string]any{"name": "id"})
		files := w.glob("data.lance/data/*")

		steps := probeStep("params: {shuffle: true, drop_every: 3, delay: 0.005}, batch_size: 37, concurrency: 2")
		result := w.run(probeTransform(t) + addColumns("batch_size: 100", steps, "doubled", "{add_columns: {fill: -1}}"))[0]
		require.Equal(t, []uint64{before, before + 1}, []uint64{*result.SourceVersion, result.Version})
		want := func(id int) any {
			if id%3 == 1 {
				return -1
			}
			return 2 * id
		}
		table := official(t, uri)
		require.Equal(t, []int64{1480, 1480, 3}, []int64{table.NumRows(), result.RowsRead, table.NumCols()})
		requireColumn(t, table, "doubled", want)
		require.Len(t, w.seen(), 1480, "the transform sees no deleted row")
		require.Subset(t, w.glob("data.lance/data/*"), files)
		require.Len(t, w.glob("data.lance/data/*"), len(files)+3)

		found, err := db.Read("dump", uri, map[string]any{"where": "id BETWEEN 698 AND 703"})
		require.NoError(t, err)
		require.Equal(t, []string{"698", "699", "701", "702", "703"}, column(t, found, "id"))
		requireColumn(t, found, "doubled", want)
		db.Do(t, "indexes", uri, nil, map[string]any{"out": w.path("indexes")})
		indexes, err := os.ReadFile(w.path("indexes"))
		require.NoError(t, err)
		require.JSONEq(t, `["id_idx"]`, string(indexes))
	}
}

func TestSmallFragmentsShareAShardUnlessATransformIsCalled(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t)
	uri := w.officialDataset("data.lance", "2.1", 4, 10)
	overflowing := addColumns("", `steps: [{with_columns: ["CAST(id * 5 AS int8) AS doubled"]}]`, "doubled", "add_columns")
	require.Contains(t, w.fails(overflowing), "1 of 1 shards failed")
	require.Len(t, w.receipts("data.lance"), 2, "the fragments before the one with id 26 are finished")

	require.Equal(t, 4, w.run(probeTransform(t) + addColumns("", probeStep(""), "doubled", "add_columns"))[0].Shards)
	const replacing = "{add_columns: {replace: true}}"
	require.Equal(t, 4, w.run(addColumns("target_shard_bytes: 1", doubleInSQL, "doubled", replacing))[0].Shards)
	require.Equal(t, 1, w.run(addColumns("", `steps: [{with_columns: ["id * 3 AS doubled"]}]`, "doubled", replacing))[0].Shards)
	require.Equal(t, 1, w.run(oneStage(`read: {uri: data.lance, filter: "id % 4 = 0"}, write: {uri: data.lance, mode: delete}`))[0].Shards)
	table := official(t, uri)
	require.EqualValues(t, 30, table.NumRows())
	requireColumn(t, table, "doubled", func(id int) any { return 3 * id })
}

func TestFragmentThatBeginsWithManyDeletedRows(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t)
	uri := w.officialDataset("data.lance", "2.2", 1, 50_000)
	oracle.LanceDB(t).Do(t, "delete", uri, nil, map[string]any{"where": "id < 40000"})
	require.EqualValues(t, 10_000, w.run(addColumns("", doubleInSQL, "doubled", "add_columns"))[0].RowsWritten)
	requireColumn(t, official(t, uri), "doubled", doubled)
}

func TestOmittedRowsAreFilled(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t)
	uri := w.officialDataset("data.lance", "2.2", 4, 10)
	firstFifteen := func(then, otherwise any) func(int) any {
		return func(id int) any {
			if id < 15 {
				return then
			}
			return otherwise
		}
	}
	files := len(w.glob("data.lance/data/*"))
	w.run(addColumns("max_rows: 15", `steps: [{with_columns: ["true AS tried"]}]`, "tried", "{add_columns: {}}"))
	require.Len(t, w.glob("data.lance/data/*"), files+2, "null needs no file")

	steps := `steps: [{with_columns: ["'done' AS status", "1.5 AS score", "7 AS unfilled"]}]`
	result := w.run(addColumns("max_rows: 15", steps, "status, score, unfilled", "{add_columns: {fill: {status: not_processed, score: -1}}}"))[0]
	require.Equal(t, []any{1, int64(15)}, []any{result.Shards, result.RowsWritten})
	table := official(t, uri)
	requireColumn(t, table, "tried", firstFifteen(true, nil))
	requireColumn(t, table, "status", firstFifteen("done", "not_processed"))
	requireColumn(t, table, "score", firstFifteen(1.5, -1))
	requireColumn(t, table, "unfilled", firstFifteen(7, nil))

	// A stage that computes no row still has its columns.
	require.True(t, w.run(addColumns("filter: id < 0", doubleInSQL, "doubled", "{add_columns: {}}"))[0].Committed)
	requireColumn(t, official(t, uri), "doubled", func(int) any { return nil })
	requireNoStrays(t, uri)
}

func TestStrictModeCountsOmittedRows(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t)
	uri := w.officialDataset("data.lance", "2.2", 3, 10)
	require.Regexp(t, "18 rows .*fill", w.fails(addColumns("max_rows: 12", doubleInSQL, "doubled", "add_columns")))
	dropping := probeStep("params: {drop_every: 5}")
	require.Regexp(t, "6 rows .*fill", w.fails(probeTransform(t)+addColumns("", dropping, "doubled", "add_columns")))
	require.EqualValues(t, 3, latestVersion(t, uri))
	require.Equal(t, 3, w.run(probeTransform(t) + addColumns("", dropping, "doubled", "{add_columns: {}}"))[0].ShardsReused)
}

func TestAddColumnsRefusesBeforeAnyWork(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t)
	uri := w.officialDataset("data.lance", "2.2", 1, 10)
	require.Contains(t, w.fails(addColumns("", doubleInSQL, "doubled, text", "add_columns")), `"text" already exists`)
	require.Contains(t, w.fails(addColumns("", doubleInSQL, "dubled", "add_columns")), `did you mean "doubled"`)
	require.Contains(t, w.fails(addColumns("", doubleInSQL, "doubled", "{add_columns: {fill: 1.5}}")), `fill for column "doubled"`)
	other := oneStage("read: {uri: other.lance}, write: {uri: data.lance, columns: [a], mode: add_columns}")
	require.Contains(t, w.startRun(other).exits(2).stderr.String(), "must read the dataset that it writes")
	oracle.LanceDB(t).Do(t, "delete", uri, nil, map[string]any{"where": "true"})
	require.Regexp(t, "empty|no rows", w.fails(addColumns("", doubleInSQL, "doubled", "add_columns")))
	require.NoDirExists(t, filepath.Join(uri, "_jobs"))
}

func TestMistakeInALaterStageComesFirst(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t)
	w.writeParquet("in", 1, 10)
	for second, want := range map[string]string{
		`read: {uri: data.lance, filter: "txt = 'a'"}, write: {uri: b.lance}`:                                                 "txt",
		`read: {uri: data.lance, columns: [idd]}, write: {uri: b.lance}`:                                                      "idd",
		`read: {uri: data.lance}, write: {uri: data.lance, columns: [text], mode: add_columns}`:                               "already exists",
		`read: {uri: in}, write: {uri: data.lance}`:                                                                           "already exists",
		`read: {uri: in}, steps: [{rename: {text: words}}], write: {uri: data.lance, mode: append}`:                           "words",
		`read: {uri: absent}, write: {uri: b.lance}`:                                                                          "absent",
		`read: {uri: data.lance}, write: {uri: b.lance, mode: append}`:                                                        "b.lance",
		`read: {uri: data.lance}, steps: [{map: {transform: nope, outputs: [{name: a, type: int8}]}}], write: {uri: b.lance}`: "nope",
	} {
		stderr := w.fails(oneStage("read: {uri: in}, write: {uri: data.lance}") + "  - {name: second, " + second + "}\n")
		require.Contains(t, stderr, `stage "second"`)
		require.Contains(t, stderr, want)
		require.Empty(t, w.glob("*.lance"))
	}
}

func TestSkippedRowsAreReported(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t)
	uri := w.officialDataset("data.lance", "2.2", 2, 10)
	job := probeTransform(t) + addColumns("", probeStep("on_error: skip"), "doubled", "{add_columns: {}}")
	w.write("fail", "all")
	require.Contains(t, w.fails(job), "cannot digest")
	require.EqualValues(t, 2, latestVersion(t, uri))

	w.write("fail", "3 17")
	result := w.run(job)[0]
	require.Equal(t, []int64{2, 18}, []int64{result.RowsSkipped, result.RowsWritten})
	require.Contains(t, result.FirstErrors[0], "cannot digest id 3")
	requireColumn(t, official(t, uri), "doubled", func(id int) any {
		if id == 3 || id == 17 {
			return nil
		}
		return 2 * id
	})
}

func TestSlowCallKeepsHeartbeating(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t)
	w.writeParquet("in", 1, 10)
	// The probe's delay is seeded by the first id: twice 4 s times 0.84.
	job := oneStage("read: {uri: in}, " + probeStep("params: {delay: 4}") + ", write: {uri: out.lance}, heartbeat_timeout: 4s, max_attempts: 1")
	require.EqualValues(t, 10, w.run(probeTransform(t) + job)[0].RowsWritten)
}

func TestPythonExample(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t)
	w.env = []string{"PATH=" + filepath.Dir(testenv.Tool(t, "python3")) + string(os.PathListSeparator) + os.Getenv("PATH")}
	example := filepath.Join(testenv.Root(), "examples", "python", "pipeline.yaml")
	result := decode[pipeline.Result](w.start("run", example, "--json", "--set", "OUT="+w.path("out.lance")))
	require.EqualValues(t, 2, result.Stages[1].Version)
	embeddings := column(t, official(t, w.path("out.lance")), "embedding")
	require.Len(t, embeddings, 5)
	require.Regexp(t, `^\[([-0-9.e]+,){7}[-0-9.e]+\]$`, embeddings[0])
	require.NotEqual(t, embeddings[0], embeddings[1])
}
