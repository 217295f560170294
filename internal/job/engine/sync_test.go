package engine

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/job/filelist"
)

// newSynced has taken in a.jsonl, with the ids 1 and 2, and b.jsonl, with 3.
func newSynced(t *testing.T, keys ...string) *changing {
	t.Parallel()
	c := newChanging(t)
	c.put("in/a.jsonl", "{'id': 1}", "{'id': 2}")
	c.put("in/b.jsonl", "{'id': 3}")
	c.run(syncStage(keys...), "files +2 ~0 -0 =0, rows +3 ~0 -0 =0")
	return c
}

var syncedRows = []string{"file=in/a.jsonl id=1", "file=in/a.jsonl id=2", "file=in/b.jsonl id=3"}

func TestSyncFollowsFiles(t *testing.T) {
	c := newSynced(t)
	c.requireRows(syncedRows...)
	idle := c.job(syncStage()).neverOpening("/in/", "/data/").run()[0]
	require.Equal(t, []any{false, 0, uint64(1), "files +0 ~0 -0 =2, rows +0 ~0 -0 =3"}, []any{idle.Committed, idle.Shards, idle.Version, countsOf(idle)})

	// Neither the old files nor the fragments that cannot hold its rows are read for a new one.
	c.put("in/c.jsonl", "{'id': 4}")
	c.job(syncStage()).neverOpening("a.jsonl", "b.jsonl", "/data/").run()

	c.official("append", nil, "{'id': 100}")
	c.put("in/a.jsonl", "{'id': 5}")
	c.put("in/empty.jsonl")
	c.remove("in/b.jsonl")
	c.run(syncStage(), "files +1 ~1 -1 =1, rows +1 ~0 -3 =1")
	c.requireRows("id=100", "file=in/a.jsonl id=5", "file=in/c.jsonl id=4")
	c.run(syncStage(), "files +0 ~0 -0 =3, rows +0 ~0 -0 =2")

	c.put("in/empty.jsonl", "")
	require.True(t, c.run(syncStage(), "files +0 ~1 -0 =2, rows +0 ~0 -0 =2").Committed)
	c.remove("in/c.jsonl")
	c.run(syncStage(), "files +0 ~0 -1 =2, rows +0 ~0 -1 =1")
	c.requireRows("id=100", "file=in/a.jsonl id=5")
}

func TestSyncOverManyRuns(t *testing.T) {
	c := newSynced(t)
	want := syncedRows
	for i := range 40 { // the chain of lists starts anew twice
		c.put(fmt.Sprintf("in/%d.jsonl", i), fmt.Sprintf("{'id': %d}", i))
		c.put("in/b.jsonl", "{'id': 3}")
		c.run(syncStage(), fmt.Sprintf("files +1 ~1 -0 =%d, rows +2 ~0 -1 =%d", i+1, i+2))
		want = append(want[:len(want):len(want)], fmt.Sprintf("file=in/%d.jsonl id=%[1]d", i))
	}
	c.requireRows(want...)
	require.Len(t, c.files("t.lance/"+filelist.Folder), 41)
}

func TestSyncAndColumns(t *testing.T) {
	c := newSynced(t)
	c.put("in/c.jsonl", "{'id': 4, 'tag': 'x', 'later': null}")
	c.run(syncStage(), "files +1 ~0 -0 =2, rows +1 ~0 -0 =3")
	c.put("in/d.jsonl", "{'later': 1.5}")
	c.run(syncStage(), "files +1 ~0 -0 =3, rows +1 ~0 -0 =4")
	require.Equal(t, "id:int64 _source_file:utf8 tag:utf8 later:float64", c.columns())
	c.requireRows(append([]string{"file=in/c.jsonl id=4 tag=x", "file=in/d.jsonl later=1.5"}, syncedRows...)...)

	c.put("in/e.jsonl", "{'id': 'five'}")
	requireKind(t, failure.BadInput, c.job(syncStage()).fails(c.path("in/e.jsonl")+`: line 1: "id": the string "five" does not fit the type int64`))
	c.do("add_column", "name", "theirs", "sql", "id + 1")
	c.put("in/e.jsonl", "{'id': 5, 'theirs': [1]}")
	requireKind(t, failure.BadInput, c.job(syncStage()).fails(`column "theirs" is list<int64> in the rows of `+c.path("in/e.jsonl")))
}

func TestSyncReadsLaterTextInTheTypesOfEarlierText(t *testing.T) {
	t.Parallel()
	c := newChanging(t)
	stage := syncStage("'steps': [{'with_columns': ['upper(note) AS loud']}]")
	c.put("in/day=x/a.csv", "code,note", "A1,hi")
	c.run(stage, "files +1 ~0 -0 =0, rows +1 ~0 -0 =0")
	c.put("in/day=7/b.csv", "code", "12")
	c.run(stage, "files +1 ~0 -0 =1, rows +1 ~0 -0 =1")
	c.requireRows("code=A1 day=x file=in/day=x/a.csv loud=HI note=hi", "code=12 day=7 file=in/day=7/b.csv")
}

func TestSyncAfterAnEdit(t *testing.T) {
	c := newSynced(t, "'steps': [{'with_columns': ['id AS x', 'id AS y']}]")
	c.do("scalar_index", "name", "x")
	edited := syncStage("'steps': [{'with_columns': ['CAST(id AS string) AS x']}, {'select': ['x', 'id']}]")
	result := c.run(edited, "files +0 ~2 -0 =0, rows +3 ~0 -3 =0")
	require.Equal(t, "id:int64 _source_file:utf8 x:utf8", c.columns())
	require.Contains(t, result.Warnings[0], `index "x_idx"`)
	c.run(edited+", 'max_attempts': 2", "files +0 ~0 -0 =2, rows +0 ~0 -0 =3")

	// Another writer's rows keep the column.
	c.official("append", nil, "{'id': 100, 'x': 'theirs'}")
	c.run(syncStage(), "files +0 ~2 -0 =0, rows +3 ~0 -3 =0")
	c.requireRows(append([]string{"id=100 x=theirs"}, syncedRows...)...)
}

func TestSyncKnowsItsListAfterARenameOrANewSource(t *testing.T) {
	c := newSynced(t)
	c.remove("in/b.jsonl")
	renamed := c.job(syncStage("'name': 'other'"))
	renamed.request.Pipeline.Name = "elsewhere"
	require.Equal(t, "files +0 ~0 -1 =1, rows +0 ~0 -1 =2", countsOf(renamed.run()[0]))
	c.put("in/c.jsonl", "{'id': 4}")
	c.run(syncStage(), "files +1 ~0 -0 =1, rows +1 ~0 -0 =2")
	c.run(stageOf("'uri': '~/in/c*'", "'sync'"), "files +0 ~0 -1 =1, rows +0 ~0 -2 =1")

	c.put("second/a.jsonl", "{'id': 9}")
	both := c.job(stageOf("'uri': '~/in/c*'", "'sync'"), stageOf("'uri': '~/second'", "'sync'")).run()
	require.Equal(t, []bool{false, true}, []bool{both[0].Committed, both[1].Committed})
	c.requireRows("file=in/c.jsonl id=4", "file=second/a.jsonl id=9")
}

func TestSyncStagesAreReorderedAndSplit(t *testing.T) {
	t.Parallel()
	c := newChanging(t)
	var want []string
	for _, folder := range []string{"a", "b", "c", "d"} {
		c.put(folder+"/1.jsonl", "{'id': 1}")
		want = append(want, "file="+folder+"/1.jsonl id=1")
	}
	sync := func(uris string) string { return stageOf("'uri': ["+uris+"]", "'sync'") }
	a, bc := sync("'~/a'"), sync("'~/b', '~/c'")
	c.job(a, bc).run()
	for _, result := range c.job(bc, a).run() {
		require.False(t, result.Committed)
	}

	split := c.job(sync("'~/c'")+", 'name': 'new'", sync("'~/b'"), a).run()[1]
	require.Equal(t, "files +0 ~0 -0 =1, rows +0 ~0 -0 =1", countsOf(split))
	require.Contains(t, split.Warnings[0], `stage "new" of job "job" syncs them`)
	c.requireRows(want[:3]...)

	// A stage at the front takes the name of the one that was there.
	all := []string{sync("'~/d'"), a, sync("'~/b'"), sync("'~/c'")}
	c.job(all...).run()
	c.requireRows(want...)
	for _, result := range c.job(all...).run() {
		require.False(t, result.Committed)
	}
}

func TestSyncReadsTextInTheTablesTypes(t *testing.T) {
	c := newMerged(t)
	c.do("add_column", "name", "day", "sql", "CAST(NULL AS date)")
	for i, n := range []string{"null", "7.0"} {
		c.put(fmt.Sprintf("in/%d.jsonl", i), fmt.Sprintf("{'n': %s, 'day': '2026-01-0%d'}", n, i+1))
		c.job(syncStage()).run()
	}
	c.requireRows("id=1 n=10", "id=2 n=20", "id=3 n=30", "day=2026-01-01 file=in/0.jsonl", "day=2026-01-02 file=in/1.jsonl n=7")
	c.put("in/2.jsonl", "{'n': 7.5}")
	requireKind(t, failure.BadInput, c.job(syncStage()).fails(c.path("in/2.jsonl")+`: line 1: "n"`))
}

func TestSyncedPathsFollowAWiderSource(t *testing.T) {
	t.Parallel()
	c := newChanging(t)
	c.put("in/x/a.md", "a")
	c.put("in/y/a.md", "a")
	for _, uri := range []string{"~/in/x", "~/in"} {
		c.job(stageOf("'uri': '"+uri+"', 'format': 'files', 'columns': ['path']", "'sync'")).run()
	}
	c.requireRows("file=in/x/a.md path=x/a.md", "file=in/y/a.md path=y/a.md")
}

func TestSyncGuardsAgainstMassDeletes(t *testing.T) {
	t.Parallel()
	c := newChanging(t)
	requireKind(t, failure.BadInput, c.job(syncStage()).fails("allow_mass_delete"))
	for i := range 20 {
		c.put(fmt.Sprintf("in/%d.jsonl", i), fmt.Sprintf("{'id': %d}", i))
	}
	c.run(syncStage(), "files +20 ~0 -0 =0, rows +20 ~0 -0 =0")
	for i := range 11 {
		c.remove(fmt.Sprintf("in/%d.jsonl", i))
	}
	_ = c.job(syncStage()).fails("lacks 11 of the table's 20 files")
	c.put("in/0.jsonl", "{'id': 0}")
	c.run(syncStage(), "files +0 ~1 -10 =9, rows +1 ~0 -11 =9")
	c.remove("in")
	_ = c.job(syncStage()).fails("allow_mass_delete")
	c.run(stageOf("'uri': '~/in'", "{'sync': {'allow_mass_delete': true}}"), "files +0 ~0 -10 =0, rows +0 ~0 -10 =0")
	c.requireRows()
}

func TestSyncGuardsEachURI(t *testing.T) {
	c, both := newSynced(t), stageOf("'uri': ['~/in', '~/mount/*']", "'sync'")
	require.Equal(t, []string{"no files match " + c.path("mount/*")}, c.run(both, "files +0 ~0 -0 =2, rows +0 ~0 -0 =3").Warnings)
	c.put("mount/a.jsonl", "{'id': 4}")
	c.run(both, "files +1 ~0 -0 =2, rows +1 ~0 -0 =3")
	c.remove("mount")
	requireKind(t, failure.BadInput, c.job(both).fails(c.path("mount/*")+", is empty"))
	c.run(syncStage(), "files +0 ~0 -1 =2, rows +0 ~0 -1 =3")
}

func TestSyncBeginsWithAnEmptyFile(t *testing.T) {
	t.Parallel()
	c := newChanging(t)
	c.put("in/a.csv")
	require.NoError(t, os.Truncate(c.path("in/a.csv"), 0))
	c.run(syncStage(), "files +1 ~0 -0 =0, rows +0 ~0 -0 =0")
	c.put("in/b.csv", "id", "1")
	c.run(syncStage(), "files +1 ~0 -0 =1, rows +1 ~0 -0 =0")
	c.requireRows("file=in/b.csv id=1")
}

func TestSyncOfAnInbox(t *testing.T) {
	t.Parallel()
	c, inbox := newChanging(t), stageOf("'uri': '~/in'", "{'sync': {'keep_removed': true}}")
	c.run(inbox, "files +0 ~0 -0 =0, rows +0 ~0 -0 =0")
	for _, name := range []string{"a", "b"} {
		c.put("in/"+name+".jsonl", "{'id': 1}")
		c.run(inbox, "files +1 ~0 -0 =0, rows +1 ~0 -0 =0")
		c.remove("in/" + name + ".jsonl")
		c.put("in/README.md", "Drop files here.")
		require.False(t, c.run(inbox, "files +0 ~0 -0 =0, rows +0 ~0 -0 =0").Committed)
	}
	c.requireRows("file=in/a.jsonl id=1", "file=in/b.jsonl id=1")
	c.put("in/c.jsonl", "{'id': 1}")
	c.run(syncStage(), "files +1 ~0 -2 =0, rows +1 ~0 -2 =0")
}

func TestSyncAfterOfficialCommits(t *testing.T) {
	const redone, idle = "files +0 ~2 -0 =0", "files +0 ~0 -0 =2"
	overwrite := func(c *changing) { c.official("overwrite", nil, "{'id': 1, '_source_file': '~/in/a.jsonl'}") }
	for name, test := range map[string]struct {
		meanwhile func(*changing)
		files     string
		rows      []string
	}{
		"overwrite":           {overwrite, redone, syncedRows},
		"overwrite, clean-up": {func(c *changing) { c.official("overwrite", nil, "{'id': 8}"); c.forget() }, redone, append([]string{"id=8"}, syncedRows...)},
		"overwrite, compaction, clean-up": {func(c *changing) {
			c.official("overwrite", nil, "{'id': 8}")
			c.official("append", nil, "{'id': 9}")
			c.do("purge")
		}, redone, append([]string{"id=8", "id=9"}, syncedRows...)},
		"delete, compaction, clean-up": {func(c *changing) { c.do("delete", "where", "id > 1"); c.do("purge") }, idle, syncedRows[:1]},
		"overwrite, restore":           {func(c *changing) { overwrite(c); c.do("restore", "version", 1) }, idle, syncedRows},
		"restore": {func(c *changing) {
			c.put("in/b.jsonl", "{'id': 3}")
			c.job(syncStage()).run()
			c.do("restore", "version", 1)
		}, "files +0 ~1 -0 =1", syncedRows},
		"records deleted": {func(c *changing) { c.remove("t.lance/_jobs") }, idle, syncedRows},
		"lists deleted":   {func(c *changing) { c.remove("t.lance/" + filelist.Folder); c.remove("in/b.jsonl") }, "files +0 ~1 -1 =0", syncedRows[:2]},
		"list damaged":    {func(c *changing) { require.NoError(c.t, os.Truncate(c.files("t.lance/" + filelist.Folder)[0], 40)) }, redone, syncedRows},
	} {
		t.Run(name, func(t *testing.T) {
			c := newSynced(t)
			test.meanwhile(c)
			require.Contains(t, countsOf(c.job(syncStage()).run()[0]), test.files)
			c.requireRows(test.rows...)
			require.False(t, c.job(syncStage()).run()[0].Committed)
		})
	}
}

func TestSyncNeedsItsColumn(t *testing.T) {
	c := newSynced(t)
	c.do("drop_column", "name", "_source_file")
	_ = c.job(syncStage()).fails("has lost its column _source_file")
}

func TestSyncRebasesWithoutItsTransform(t *testing.T) {
	stage := syncStage("'steps': [" + countingStep + "]")
	for name, meanwhile := range map[string]func(*changing){
		"compaction": func(c *changing) { c.do("delete", "where", "id = 2"); c.do("compact") },
		"clean-up":   func(c *changing) { c.do("delete", "where", "id = 2"); c.do("compact"); c.forget() },
		"update":     func(c *changing) { c.do("update", "where", "id = 1", "values", map[string]string{"id": "77"}) },
		"append":     func(c *changing) { c.official("append", nil, "{'id': 7, '_source_file': '~/in/a.jsonl'}") },
		"new column": func(c *changing) { c.do("add_column", "name", "theirs", "sql", "CAST(NULL AS string)") },
		"restore":    func(c *changing) { c.do("delete", "where", "id = 3"); c.do("restore", "version", 1) },
	} {
		t.Run(name, func(t *testing.T) {
			c := newSynced(t, "'steps': ["+countingStep+"]")
			c.put("in/a.jsonl", "{'id': 5, 'tag': 'x'}")
			c.calls.Store(0)
			c.job(stage).beforeCommit(func() { meanwhile(c) }).run()
			c.requireRows("file=in/a.jsonl id=5 tag=x twice=10", "file=in/b.jsonl id=3 twice=6")
			require.EqualValues(t, 1, c.calls.Load())
		})
	}
}

func TestTwoJobsSyncOneSource(t *testing.T) {
	c := newSynced(t)
	c.put("in/c.jsonl", "{'id': 4}")
	rival := c.job(syncStage())
	rival.request.Pipeline.Name = "rival"
	require.False(t, c.job(syncStage()).beforeCommit(func() { rival.run() }).run()[0].Committed)
	c.requireRows(append([]string{"file=in/c.jsonl id=4"}, syncedRows...)...)
}

func TestCompletedSyncTellsWhatItHasNotRead(t *testing.T) {
	c := newSynced(t)
	c.job(syncStage()).withID().run()
	require.False(t, c.job(syncStage()).withID().run()[0].SourceChanged)
	c.put("in/c.jsonl", "{'id': 4}")
	result := c.job(syncStage()).withID().run()[0]
	require.Equal(t, []bool{true, true}, []bool{result.Skipped, result.SourceChanged})
}

func TestSourceFileInAnyMode(t *testing.T) {
	for keys, want := range map[string]string{
		"":                               "id=1",
		"|, 'columns': ['_source_file']": "file=in/a.jsonl",
		"|, 'filter': 'length(_source_file) > 0'":                                     "id=1",
		"{'with_columns': ['length(_source_file) > 0 AS named']}":                     "id=1 named=true",
		"{'with_columns': ['length(_source_file) > 0 AS named']}|, 'columns': ['id']": "id=1 named=true",
		"{'select': ['_source_file', 'id']}":                                          "file=in/a.jsonl id=1",
		"{'rename': {'_source_file': 'from'}}":                                        "from=in/a.jsonl id=1",
		"{'with_columns': ['2 AS _source_file']}, {'filter': '_source_file = 2'}":     "file=2 id=1",
	} {
		c := newChanging(t)
		steps, read, _ := strings.Cut(keys, "|")
		c.put("in/a.jsonl", "{'id': 1}")
		c.job(stageOf("'uri': '~/in'"+read, "'create'", "'steps': ["+steps+"]")).run()
		c.requireRows(want)
	}

	c := newChanging(t)
	c.put("in/a.jsonl", "{'id': 1, '_source_file': 'stored'}")
	c.job(stageOf("'uri': '~/in', 'columns': ['_source_file']", "'create'")).run()
	c.requireRows("file=stored")
	c.job(syncStage()).run()
	c.requireRows("file=stored", "file=in/a.jsonl id=1")
}

func TestSyncSeesAnOlderWritersOverwriteAfterCleanUp(t *testing.T) {
	t.Parallel()
	c := newChanging(t)
	c.put("in/a.jsonl", "{'id': 1}", "{'id': 2}")
	stage := strings.Replace(syncStage(), "'mode'", "'params': {'data_storage_version': '2.0'}, 'mode'", 1)
	c.job(stage).run()
	c.pylance("lance.write_dataset(ds.to_table(limit=1), ds.uri, mode='overwrite')")
	c.forget()
	c.run(stage, "files +0 ~1 -0 =0, rows +2 ~0 -1 =0")
}
