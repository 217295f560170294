package tests

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/internal/testkit/oracle"
	"github.com/lanceflow/lanceflow/pipeline"
)

// changeCounts spells each stage's counts, as in "files +1 ~0 -0 =2, rows +3 ~0 -0 =5".
func changeCounts(results []pipeline.StageResult) (counts []string) {
	for _, r := range results {
		text := fmt.Sprintf("rows +%d ~%d -%d =%d", r.RowsInserted, r.RowsUpdated, r.RowsDeleted, r.RowsUnchanged)
		if f := r.Files; f != nil {
			text = fmt.Sprintf("files +%d ~%d -%d =%d, %s", f.Added, f.Changed, f.Removed, f.Unchanged, text)
		}
		counts = append(counts, text)
	}
	return counts
}

// change runs a pipeline of one stage, whose plan must foretell these counts and write nothing.
func (w *workspace) change(job, counts string) pipeline.StageResult {
	w.t.Helper()
	before := w.glob("out.lance/*/*")
	planned := decode[struct{ Stages []pipeline.StageResult }](w.start("plan", w.write("pipeline.yaml", job), "--json"))
	require.Equal(w.t, []string{counts}, changeCounts(planned.Stages))
	require.Equal(w.t, before, w.glob("out.lance/*/*"))
	results := w.run(job)
	require.Equal(w.t, []string{counts}, changeCounts(results))
	require.Equal(w.t, latestVersion(w.t, w.path("out.lance")), results[0].Version)
	return results[0]
}

// requireRows checks some columns of out.lance as LanceDB reads it. A row is its values, joined by spaces.
func (w *workspace) requireRows(columns string, want ...string) {
	w.t.Helper()
	table := official(w.t, w.path("out.lance"))
	got := make([]string, table.NumRows())
	for name := range strings.FieldsSeq(columns) {
		for i, value := range column(w.t, table, name) {
			got[i] = strings.TrimSpace(got[i] + " " + strings.TrimPrefix(value, w.dir+"/"))
		}
	}
	require.ElementsMatch(w.t, want, got)
}

func TestSyncRunAfterRun(t *testing.T) {
	t.Parallel()
	w, job := newWorkspace(t), oneStage("name: load, read: {uri: in}, write: {uri: out.lance, mode: sync}")
	w.write("in/a.csv", "id,text\n1,one\n2,tow\n")
	w.write("in/b.csv", "id,text\n3,three\n")
	w.write("in/c.csv", "id,text\n4,four\n")
	w.change(job, "files +3 ~0 -0 =0, rows +4 ~0 -0 =0")
	require.False(t, w.change(job, "files +0 ~0 -0 =3, rows +0 ~0 -0 =4").Committed)

	db := oracle.LanceDB(t)
	db.Do(t, "append", w.path("out.lance"), rows(9, 10), nil)
	db.Do(t, "compact", w.path("out.lance"), nil, nil)
	w.write("in/a.csv", "id,text\n2,two\n")
	w.remove("in/b.csv")
	w.write("in/d.csv", "id,tag\n5,new\n")
	const files, counts = "1 added, 1 changed, 1 removed, 1 unchanged", "2 inserted, 3 deleted, 1 unchanged"
	require.Contains(t, w.lanceflow("plan", "pipeline.yaml"), "Files: "+files+"\n  Rows: "+counts)
	require.Contains(t, w.lanceflow("run", "pipeline.yaml"), "files: "+files+"; rows: "+counts)
	want := []string{"2 two (null) in/a.csv", "4 four (null) in/c.csv", "5 (null) new in/d.csv", "9 row 9 (null) (null)"}
	w.requireRows("id text tag _source_file", want...)

	w.remove("in")
	require.Contains(t, w.fails(job), "allow_mass_delete")
	w.requireRows("id text tag _source_file", want...)
}

func TestMergeAndDeleteRunAfterRun(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t)
	uri := w.officialDataset("out.lance", "2.2", 2, 2)
	merge := oneStage("read: {uri: edits.jsonl}, write: {uri: out.lance, mode: {merge: {key: [id]}}}")
	w.write("edits.jsonl", `{"id": 1, "score": 1}`+"\n"+`{"score": 2}`)
	require.Contains(t, w.fails(merge), `edits.jsonl: the key column "id" is null in row 2`)

	w.write("edits.jsonl", `{"id": 1, "score": 1}`+"\n"+`{"id": 2}`+"\n"+`{"id": 7, "score": 70}`+"\n"+`{"id": 1, "score": 10}`)
	w.change(merge, "rows +1 ~1 -0 =1")
	require.False(t, w.change(merge, "rows +0 ~0 -0 =3").Committed)
	w.requireRows("id text score", "0 row 0 (null)", "1 row 1 10", "2 row 2 (null)", "3 row 3 (null)", "7 (null) 70")

	oracle.LanceDB(t).Do(t, "compact", uri, nil, nil)
	deletion := oneStage(`read: {uri: out.lance, filter: "score > 5"}, steps: [{filter: text IS NOT NULL}], write: {uri: out.lance, mode: delete}`)
	w.change(deletion, "rows +0 ~0 -1 =0")
	w.change(strings.Replace(merge, "[id]", "[id], delete_missing: true", 1), "rows +1 ~0 -2 =2")
	w.requireRows("id text score", "1 (null) 10", "2 row 2 (null)", "7 (null) 70")

	document := decode[struct{ Stages []map[string]any }](w.startRun(deletion)).Stages[0]
	require.Subset(t, document, map[string]any{"committed": false, "rows_inserted": 0.0, "rows_updated": 0.0, "rows_deleted": 0.0, "rows_unchanged": 0.0})
	require.NotContains(t, document, "files")
}

func TestIngestGoesOnBeforeABrokenStage(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t)
	job := probeTransform(t) + "name: job\nstages:\n" +
		"  - {name: ingest, read: {uri: in}, write: {uri: out.lance, mode: {merge: {key: [id], only_new_files: true}}}}\n" +
		"  - {name: enrich, read: {uri: out.lance}, " + probeStep("") + ", write: {uri: out.lance, columns: [doubled], mode: " + onlyMissing + "}, max_attempts: 1}\n"
	w.write("fail", "all")
	w.write("in/monday.csv", "id,text\n1,old\n")
	w.fails(job)
	w.write("in/tuesday.csv", "id,text\n1,new\n2,two\n")
	w.fails(job)
	w.requireRows("id text", "1 new", "2 two")

	w.remove("fail")
	w.write("in/wednesday.csv", "id,text\n3,three\n")
	document := decode[struct{ Stages []map[string]any }](w.startRun(job)).Stages[0]
	require.Subset(t, document, map[string]any{
		"skipped": false, "rows_inserted": 1.0, "files": map[string]any{"added": 1.0, "changed": 0.0, "removed": 0.0, "unchanged": 2.0},
	})
	w.requireRows("id text doubled", "1 new 2", "2 two 4", "3 three 6")
	requireNoStrays(t, w.path("out.lance"))
}
