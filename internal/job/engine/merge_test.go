package engine

import (
	"fmt"
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
)

// newMerged is a table of LanceDB's with the ids 1 to 3, in two fragments, and n = 10 id.
func newMerged(t *testing.T) *changing {
	t.Parallel()
	c := newChanging(t)
	c.official("create", map[string]any{"stable_row_ids": true}, "{'id': 1, 'n': 10}", "{'id': 2, 'n': 20}")
	c.official("append", nil, "{'id': 3, 'n': 30}")
	return c
}

func TestMergeCreatesATableWithoutDuplicates(t *testing.T) {
	t.Parallel()
	c := newChanging(t)
	c.put("new/a.jsonl", "{'id': 1, 'n': 1}", "{'id': 2, 'n': 2}", "{'id': 1, 'n': 3}")
	c.put("new/b.jsonl", "{'id': 2, 'n': 4}")
	c.run(mergeStage(""), "rows +2 ~0 -0 =0")
	c.requireRows("id=1 n=3", "id=2 n=4")
	require.False(t, c.run(mergeStage(""), "rows +0 ~0 -0 =2").Committed)
}

func TestMergeKeepsColumnsAndLineage(t *testing.T) {
	c := newMerged(t)
	c.put("new/a.jsonl", "{'id': 3, 'tag': 'c'}", "{'id': 4, 'tag': 'd'}", "{'id': 2, 'tag': null}", "{'id': 1, 'tag': 'a'}")
	c.run(mergeStage(""), "rows +1 ~2 -0 =1")
	c.put("new/a.jsonl", "{'id': 3, 'tag': null}", "{'id': 1, 'tag': 'a'}")
	c.run(mergeStage(""), "rows +0 ~1 -0 =1")
	c.requireRows("id=1 n=10 tag=a", "id=2 n=20", "id=3 n=30", "id=4 tag=d")
	lineage := c.read(map[string]any{"columns": []string{"id", "_row_created_at_version", "_row_last_updated_at_version"}, "row_ids": true})
	for i, want := range []string{"1 0 1 3", "2 1 1 1", "3 2 2 4", "4 3 3 3"} {
		for _, r := range lineage {
			if r["id"] == fmt.Sprint(i+1) {
				require.Equal(t, want, r["id"]+" "+r["_rowid"]+" "+r["_row_created_at_version"]+" "+r["_row_last_updated_at_version"])
			}
		}
	}
}

func TestMergeLeavesEachKeyOnce(t *testing.T) {
	c := newMerged(t)
	c.official("append", nil, "{'id': 1, 'n': 11}", "{'id': 2, 'n': 21}", "{'n': 0}")
	c.put("new/a.jsonl", "{'id': 1, 'n': 11}")
	c.run(mergeStage(""), "rows +0 ~0 -1 =1")
	c.requireRows("id=1 n=11", "id=2 n=20", "id=2 n=21", "id=3 n=30", "n=0")
	c.run(stageOf("'uri': '~/t.lance', 'filter': 'id IS NOT NULL'", "{'merge': {'key': ['id']}}"), "rows +0 ~0 -1 =3")
	c.requireRows("id=1 n=11", "id=2 n=21", "id=3 n=30", "n=0")
}

func TestMergeOnSeveralColumnsOfOtherTypes(t *testing.T) {
	c := newMerged(t)
	c.put("new/a.csv", "id,n,tag", "1,10,x", "1,11,y")
	c.run(stageOf("'uri': '~/new', 'schema': [{'name': 'id', 'type': 'int8'}, {'name': 'n', 'type': 'uint16'}, {'name': 'tag', 'type': 'string'}]",
		"{'merge': {'key': ['n', 'id']}}"), "rows +1 ~1 -0 =0")
	c.requireRows("id=1 n=10 tag=x", "id=1 n=11 tag=y", "id=2 n=20", "id=3 n=30")
}

func TestMergeReadsTextInTheTablesTypes(t *testing.T) {
	t.Parallel()
	c := newChanging(t)
	c.put("new/a.csv", "id,zip,price,day,note", "A1,007,1.5,2026-01-01,")
	require.Contains(t, c.run(mergeStage(""), "rows +1 ~0 -0 =0").Warnings[0], `no cell shows the type of "note",`)
	c.put("new/a.csv", "id,zip,price,day", "12,123,,")
	require.Empty(t, c.run(mergeStage(""), "rows +1 ~0 -0 =0").Warnings)
	c.put("new/a.csv", "id,zip,price,day")
	c.run(mergeStage(""), "rows +0 ~0 -0 =0")
	require.NoError(t, os.Truncate(c.path("new/a.csv"), 0))
	c.run(mergeStage("", "'steps': [{'filter': 'price > 0'}]"), "rows +0 ~0 -0 =0")
	_ = c.job(mergeStage(", 'delete_missing': true")).fails("allow_mass_delete")
	c.put("new/a.csv", "id,price", "12,free")
	requireKind(t, failure.BadInput, c.job(mergeStage("")).fails(c.path("new/a.csv")+`: line 2: "price": "free"`))

	// A step that makes the column gets what the file has.
	c.put("new/a.csv", "id,zip", "12,123")
	c.run(mergeStage("", "'steps': [{'with_columns': ['CAST(zip + 1 AS string) AS zip']}]"), "rows +0 ~1 -0 =0")
	c.remove("new")
	c.put("new/zip=5/a.jsonl", "{'id': 'B', 'day': '2026-01-02'}")
	c.run(mergeStage(""), "rows +1 ~0 -0 =0")
	c.requireRows("day=2026-01-01 id=A1 note= price=1.5 zip=007", "id=12 zip=124", "day=2026-01-02 id=B zip=5")
}

func TestMergeRefusesBadKeys(t *testing.T) {
	c := newMerged(t)
	c.put("new/a.jsonl", "{'id': 1, 'tag': 'x'}", "{'id': null, 'tag': 'y'}")
	requireKind(t, failure.BadInput, c.job(mergeStage("")).fails(c.path("new/a.jsonl")+`: the key column "id" is null in row 2`))
	_ = c.job(stageOf("'uri': '~/new'", "{'merge': {'key': ['idd']}}")).fails(`"idd" is not in the source (did you mean "id"?)`)
	_ = c.job(stageOf("'uri': '~/new'", "{'merge': {'key': ['tag']}}")).fails(`"tag" is not in ` + c.uri)
	require.EqualValues(t, 2, c.version())
}

func TestMergeRefusesABlankKeyInCSV(t *testing.T) {
	t.Parallel()
	c := newChanging(t)
	c.put("new/a.csv", "id,tag", "A,x", ",y", ",z")
	requireKind(t, failure.BadInput, c.job(mergeStage("")).fails(c.path("new/a.csv")+": the key, id, is blank in row 2"))
	c.run(stageOf("'uri': '~/new'", "{'merge': {'key': ['id', 'tag']}}"), "rows +3 ~0 -0 =0")
}

func TestMergeDeletesMissingKeys(t *testing.T) {
	c := newMerged(t)
	const missing, allowed = ", 'delete_missing': true", ", 'delete_missing': true, 'allow_mass_delete': true"
	var lines []string
	for id := 2; id < 22; id++ {
		lines = append(lines, fmt.Sprintf("{'id': %d}", id))
	}
	c.put("new/a.jsonl", lines...)
	c.run(mergeStage(missing), "rows +18 ~0 -1 =2")
	c.put("new/a.jsonl", lines[:9]...)
	_ = c.job(mergeStage(missing, "'steps': ["+countingStep+"]")).fails("lacks 11 of the table's 20 rows")
	c.run(mergeStage(allowed, "'steps': ["+countingStep+"]"), "rows +0 ~9 -11 =0")
	require.EqualValues(t, 9, c.calls.Load())

	_ = c.job(mergeStage(missing, "'steps': [{'filter': 'id < 0'}]")).fails("allow_mass_delete")
	_ = c.job(stageOf("'uri': ['~/new', '~/mount']", "{'merge': {'key': ['id']"+missing+"}}")).fails(c.path("mount") + ", is empty")
	c.remove("new")
	_ = c.job(mergeStage(missing)).fails("allow_mass_delete")
	c.run(mergeStage(allowed), "rows +0 ~0 -9 =0")
	c.requireRows()
}

func TestMergeOfAChangeLog(t *testing.T) {
	c, log := newMerged(t), mergeStage(", 'only_new_files': true")
	c.put("new/1.jsonl", "{'id': 1, 'n': 11}", "{'id': 4, 'n': 40}")
	c.run(log, "files +1 ~0 -0 =0, rows +1 ~1 -0 =0")
	c.do("delete", "where", "id = 4")
	c.do("purge")
	c.put("new/2.jsonl", "{'id': 1, 'n': 12}")
	require.Equal(t, "files +1 ~0 -0 =1, rows +0 ~1 -0 =0", countsOf(c.job(log).neverOpening("1.jsonl").run()[0]))
	c.put("new/3.jsonl", "{'id': 1, 'n': 12}")
	c.run(log, "files +1 ~0 -0 =2, rows +0 ~0 -0 =1")
	require.False(t, c.run(log, "files +0 ~0 -0 =3, rows +0 ~0 -0 =0").Committed)
	c.requireRows("id=1 n=12", "id=2 n=20", "id=3 n=30")

	c.put("new/1.jsonl", "{'id': 1, 'n': 11}", "{'id': 4, 'n': 40}")
	require.Contains(t, c.run(log, "files +0 ~1 -0 =2, rows +1 ~1 -0 =0").Warnings[0], "1.jsonl has changed and is merged again")

	c.official("overwrite", nil, "{'id': 9}")
	c.run(log, "files +0 ~3 -0 =0, rows +2 ~0 -0 =0")
	c.requireRows("id=1 n=12", "id=4 n=40", "id=9")
	c.remove("new")
	c.run(log, "files +0 ~0 -0 =0, rows +0 ~0 -0 =0")
}

func TestMergeRebasesWithoutItsTransform(t *testing.T) {
	for name, test := range map[string]struct {
		meanwhile func(*changing)
		others    []string
	}{
		"our keys appended": {func(c *changing) { c.official("append", nil, "{'id': 1}", "{'id': 2}", "{'id': 4}", "{'id': 5}") }, []string{"id=3 n=30", "id=5"}},
		"matches deleted":   {func(c *changing) { c.do("delete", "where", "id < 3") }, []string{"id=3 n=30"}},
		"all updated":       {func(c *changing) { c.update("true") }, []string{"id=3 n=1030"}},
		"another deleted":   {func(c *changing) { c.do("delete", "where", "id = 3") }, nil},
		"compaction":        {func(c *changing) { c.do("compact") }, []string{"id=3 n=30"}},
		"clean-up":          {func(c *changing) { c.do("compact"); c.forget() }, []string{"id=3 n=30"}},
		"overwrite":         {func(c *changing) { c.official("overwrite", nil, "{'id': 4}") }, nil},
	} {
		t.Run(name, func(t *testing.T) {
			c := newMerged(t)
			c.put("new/a.jsonl", "{'id': 1, 'n': 10}", "{'id': 2, 'n': 21}", "{'id': 4, 'n': 40}")
			c.job(mergeStage("", "'steps': ["+countingStep+", {'filter': 'twice > 0'}, {'drop': ['twice']}]")).beforeCommit(func() { test.meanwhile(c) }).run()
			c.requireRows(append(test.others, "id=1 n=10", "id=2 n=21", "id=4 n=40")...)
			require.EqualValues(t, 3, c.calls.Load())
		})
	}
}

func TestMergeKeepsWhatOthersAddMeanwhile(t *testing.T) {
	c := newMerged(t)
	c.put("new/a.jsonl", "{'id': 1, 'n': 11}")
	c.job(mergeStage("")).beforeCommit(func() { c.do("add_column", "name", "theirs", "sql", "id * 100") }).run()
	c.put("new/a.jsonl", "{'id': 4, 'n': 40}")
	c.job(mergeStage("")).beforeCommit(func() { c.official("append", nil, "{'id': 4, 'theirs': 7}") }).run()
	c.requireRows("id=1 n=11 theirs=100", "id=2 n=20 theirs=200", "id=3 n=30 theirs=300", "id=4 n=40 theirs=7")
}

func TestMergeWithNothingToWriteStillRemovesARival(t *testing.T) {
	c := newMerged(t)
	c.put("new/a.jsonl", "{'id': 1, 'n': 10}")
	result := c.job(mergeStage("")).beforeCommit(func() { c.official("append", nil, "{'id': 1}") }).run()[0]
	require.Equal(t, "rows +0 ~0 -1 =1", countsOf(result))
	c.requireRows("id=1 n=10", "id=2 n=20", "id=3 n=30")
}

func TestDelete(t *testing.T) {
	c := newMerged(t)
	c.run(stageOf("'uri': '~/t.lance', 'filter': 'n >= 30'", "'delete'"), "rows +0 ~0 -1 =0")
	byModel := deleteStage(countingStep + ", {'filter': 'twice = 2'}")
	c.run(byModel, "rows +0 ~0 -1 =0")
	require.False(t, c.run(byModel, "rows +0 ~0 -0 =0").Committed)
	c.requireRows("id=2 n=20")
}

func TestDeleteRebasesWithoutItsTransform(t *testing.T) {
	for name, test := range map[string]struct {
		meanwhile func(*changing)
		rows      []string
		calls     int
	}{
		"compaction":     {func(c *changing) { c.do("compact") }, []string{"id=2 n=20"}, 3},
		"delete":         {func(c *changing) { c.do("delete", "where", "id < 3") }, nil, 3},
		"append":         {func(c *changing) { c.official("append", nil, "{'id': 5}") }, []string{"id=2 n=20", "id=5"}, 3},
		"other column":   {func(c *changing) { c.update("true") }, []string{"id=2 n=1020"}, 3},
		"input, to keep": {func(c *changing) { c.do("update", "where", "id = 1", "values", map[string]string{"id": "4"}) }, []string{"id=2 n=20", "id=4 n=10"}, 4},
	} {
		t.Run(name, func(t *testing.T) {
			c := newMerged(t)
			c.job(deleteStage(countingStep + ", {'filter': 'twice % 4 = 2'}")).beforeCommit(func() { test.meanwhile(c) }).run()
			c.requireRows(test.rows...)
			require.EqualValues(t, test.calls, c.calls.Load())
		})
	}
}

func TestPlanCountsChanges(t *testing.T) {
	c := newMerged(t)
	c.put("new/a.jsonl", "{'id': 1, 'n': 10}", "{'id': 2, 'n': 21}", "{'id': 4, 'n': 40}", "{'id': 5, 'n': 50}")
	c.put("in/a.jsonl", "{'id': 7}")
	before := c.files("")
	for stage, want := range map[string]string{
		mergeStage(", 'delete_missing': true"):        "2 1 1 1",
		mergeStage("", "'steps': ["+countingStep+"]"): "? ? ? ?",
		deleteStage("{'filter': 'id > 1'}"):           "0 0 2 0",
		syncStage():                                   "1 0 0 0",
	} {
		previews, err := New(testKinds{}, nil, nil).Preview(t.Context(), c.pipeline(stage))
		require.NoError(t, err)
		changes, got := previews[0].Preview.Changes, []any{}
		for _, rows := range []*int64{changes.Inserted, changes.Updated, changes.Deleted, changes.Unchanged} {
			if got = append(got, "?"); rows != nil {
				got[len(got)-1] = *rows
			}
		}
		require.Equal(t, want, fmt.Sprintf("%v %v %v %v", got...))
	}
	require.Equal(t, before, c.files(""))
}
