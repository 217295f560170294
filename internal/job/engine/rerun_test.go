package engine

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/foundation/storage"
	"github.com/lanceflow/lanceflow/lanceio"
	"github.com/lanceflow/lanceflow/pipeline"
	"github.com/lanceflow/lanceflow/transform"
)

const twiceStep = "'steps': [{'map': {'transform': 'twice', 'inputs': ['id', 'n'], 'outputs': [{'name': 'twice', 'type': 'int64'}]}}]"

// The stages that the tests below combine, on a liveTable.
const (
	rewriteStage = "'name': 'rewrite', 'read': {'uri': '~/data.lance', 'columns': ['id', 'n']}, " + twiceStep + ", 'write': {'uri': '~/data.lance', 'mode': 'overwrite'}"
	copyStage    = "'name': 'copy', 'read': {'uri': '~/data.lance'}, " + twiceStep + ", 'write': {'uri': '~/copy.lance'}"
	stagingStage = "'name': 'staging', 'read': {'uri': '~/in'}, 'steps': [{'with_columns': ['id AS n']}, {'drop': ['image']}], 'write': {'uri': '~/tmp.lance', 'mode': 'overwrite'}"
	loadStage    = "'name': 'load', 'read': {'uri': '~/tmp.lance'}, 'write': {'uri': '~/data.lance', 'mode': 'append'}"
	ingestInto   = "'name': 'ingest', 'read': {'uri': '~/in'}, 'steps': [{'with_columns': ['id AS n']}, {'drop': ['image']}], 'write': {'uri': '~/data.lance', 'mode': 'append'}"
	embedStage   = "'name': 'embed', 'read': {'uri': '~/data.lance'}, " + twiceStep +
		", 'write': {'uri': '~/data.lance', 'columns': ['twice'], 'mode': {'add_columns': {'only_missing': true}}}"
)

func (l *liveTable) job(stages ...string) *runner {
	return newRunner(l.t, l.pipeline(stages...), transform.Registry{"twice": transform.Rows(l.twice)})
}

func (r *runner) withID() *runner {
	r.request.Pipeline.ID = "once"
	return r
}

func (r *runner) fresh() *runner {
	r.request.Fresh = true
	return r
}

func (l *liveTable) failOn(bad int64) {
	l.hook = func(_ context.Context, id int64) error {
		if id == bad {
			return errors.New("a bad row")
		}
		return nil
	}
}

// fails requires an error with this text.
func (r *runner) fails(text string) error {
	r.t.Helper()
	_, err := r.try()
	require.ErrorContains(r.t, err, text)
	return err
}

// failOnce runs a job whose transform fails on a row, and repairs the transform.
func (l *liveTable) failOnce(r *runner, id int64) {
	l.t.Helper()
	l.failOn(id)
	_ = r.fails("a bad row")
	l.hook = nil
}

func (l *liveTable) requireIDs(ranges ...int64) {
	l.t.Helper()
	var want []string
	for pair := range slices.Chunk(ranges, 2) {
		for _, id := range idRange(pair[0], pair[1]) {
			want = append(want, fmt.Sprint(id))
		}
	}
	require.ElementsMatch(l.t, want, l.spelled()["id"])
}

// withInbox has the ids 0 to 9 in the table, and 100 to 109 in the folder in.
func withInbox(t *testing.T) *liveTable {
	l := newLiveTable(t, 10)
	l.writeIDs("in/a.parquet", 100, 110)
	return l
}

func requireSkipped(t *testing.T, result pipeline.StageResult, warning string) {
	t.Helper()
	require.True(t, result.Skipped, result.Name)
	require.Equal(t, warning != "", result.SourceChanged, "%s: %v", result.Name, result.Warnings)
	if warning == "" {
		require.Empty(t, result.Warnings)
	}
	require.Contains(t, strings.Join(result.Warnings, "\n"), warning)
}

func TestOverwriteOfItsSourceStartsFromTheLatestVersion(t *testing.T) {
	t.Parallel()
	l := newLiveTable(t, 10, 10, 10)
	l.failOnce(l.job(rewriteStage), 25)
	l.append(5)
	l.do("delete", "where", "id = 0")
	require.Equal(t, 1, l.job(rewriteStage).run()[0].ShardsReused)
	l.requireIDs(1, 35)
}

func TestOverwriteOfItsSourceUndoesNoCommit(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		commit    func(*liveTable)
		conflicts bool
		ids       []int64
	}{
		"append":     {func(l *liveTable) { l.append(5) }, true, []int64{0, 25}},
		"delete":     {func(l *liveTable) { l.do("delete", "where", "id < 3") }, true, []int64{3, 20}},
		"update":     {func(l *liveTable) { l.update("id = 3") }, true, []int64{0, 20}},
		"restore":    {func(l *liveTable) { l.do("restore", "version", 1) }, true, []int64{0, 10}},
		"compaction": {func(l *liveTable) { l.do("compact") }, false, []int64{0, 20}},
		"index":      {func(l *liveTable) { l.do("scalar_index", "name", "id") }, false, []int64{0, 20}},
		"append behind a clean-up": {func(l *liveTable) {
			l.append(5)
			l.forget()
		}, false, []int64{0, 25}},
	} {
		l := newLiveTable(t, 10, 10)
		require.NoError(t, os.Symlink(l.uri, l.path("link.lance")))
		stage := strings.Replace(rewriteStage, "data.lance", "link.lance", len(name)%2)
		_, err := l.job(stage).through(before("put", "/outcome/", func() { c.commit(l) })).try()
		if c.conflicts {
			requireKind(t, failure.Conflict, err)
			require.ErrorContains(t, err, "the next run starts from the latest version", name)
			_, err = l.job(stage).try()
		}
		require.NoError(t, err, name)
		l.requireIDs(c.ids...)
		l.requireTwiceBelow(l.end)
	}
}

func TestOverwriteFromAnExplicitVersionRollsBack(t *testing.T) {
	t.Parallel()
	l := newLiveTable(t, 10, 10)
	stage := strings.Replace(rewriteStage, "'columns'", "'version': 1, 'columns'", 1)
	_ = l.job(stage).through(before("put", "/outcome/", func() { l.append(5) })).fails("would be undone")
	require.Contains(t, l.job(stage).run()[0].Warnings[0], "read.version is not the latest")
	l.requireIDs(0, 10)
}

func TestOverwriteThroughAnotherTableUndoesNoCommit(t *testing.T) {
	t.Parallel()
	stages := []string{
		"'name': 'out', 'read': {'uri': '~/data.lance', 'columns': ['id', 'n']}, 'write': {'uri': '~/tmp.lance', 'mode': 'overwrite'}",
		"'name': 'back', 'read': {'uri': '~/tmp.lance'}, " + twiceStep + ", 'write': {'uri': '~/data.lance', 'mode': 'overwrite'}",
	}
	for _, early := range []bool{false, true} {
		l := newLiveTable(t, 10)
		_ = l.job(stages...).through(before("put", "data.lance/_versions", func() { l.append(5) })).fails("would be undone")
		if early {
			l.asFirstRelease("tmp.lance")
		}
		_ = l.job(stages...).fails(`through stage "out"`)
		l.job(stages...).fresh().run()
		l.requireIDs(0, 15)
	}

	l := newLiveTable(t, 10)
	l.failOnce(l.job(stages...), 5)
	require.NoError(t, os.RemoveAll(l.uri))
	l.db.Do(t, "create", l.uri, l.next(3), nil)
	_ = l.job(stages...).fails(`through stage "out"`)
}

func TestCompletedJobOfTheFirstReleaseIsMirroredWhenItIsRunAgain(t *testing.T) {
	t.Parallel()
	l := withInbox(t)
	job := func() *runner { return l.job(stagingStage, loadStage).withID() }
	job().run()
	l.asFirstRelease("tmp.lance")
	l.asFirstRelease("data.lance")
	results := job().run()
	require.Contains(t, results[0].Warnings[0], "kept no list of its files")
	requireSkipped(t, results[1], "")
	l.writeIDs("in/b.parquet", 110, 120)
	require.NoError(t, os.RemoveAll(l.path("tmp.lance")))
	requireSkipped(t, job().run()[0], "at least 1 file")
	l.requireIDs(0, 10, 100, 110)
}

func TestOverwriteOfASetFromItselfUndoesNoCommit(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	into := func(name, source, mode string) *runner {
		r := newRunner(t, s.pipeline("'read': {'uri': '~/"+source+"'}, 'write': {'uri': '~/set', 'format': 'lance_files', 'mode': '"+mode+"'}"), nil)
		r.request.Pipeline.Name = name
		return r
	}
	into("other", "in", "create").run()
	_ = into("job", "set", "overwrite").through(before("put", "/outcome/", func() { into("other", "in", "append").run() })).fails("would be undone")
	into("job", "set", "overwrite").withID().run()
	require.Equal(t, appendedOnce, s.column("set", "id"))
	requireSkipped(t, into("job", "set", "overwrite").withID().run()[0], "")
}

func TestTagOnABranch(t *testing.T) {
	t.Parallel()
	l := newLiveTable(t, 10)
	l.pylance("import pyarrow as pa\nbranch = ds.create_branch('trial')\n" +
		"branch = lance.write_dataset(pa.table({'id': [900], 'n': [900]}, ds.schema), branch, mode='append')\n" +
		"ds.tags.create('tried', branch.version, 'trial')")
	l.append(10) // the main line has a version of that number too
	tagged := func(stage string) *runner {
		return l.job(strings.Replace(stage, "'~/data.lance'}", "'~/data.lance', 'version': 'tried'}", 1))
	}
	requireKind(t, failure.Invalid, tagged(embedStage).fails("is on a branch"))

	l.failOnce(tagged(copyStage), 900)
	result := tagged(copyStage).run()[0]
	require.Equal(t, []any{1, false}, []any{result.ShardsReused, result.SourceChanged})
	require.Equal(t, append(idRange(0, 10), 900), l.column("copy.lance", "id"))

	ontoBranch := tagged(strings.Replace(copyStage, "'~/copy.lance'", "'~/data.lance/tree/trial', 'mode': 'overwrite'", 1))
	_ = ontoBranch.through(before("put", "/outcome/", func() { l.pylance("lance.dataset(ds.uri + '/tree/trial').delete('id = 900')") })).fails("would be undone")
}

func TestEveryTargetKnowsTheJob(t *testing.T) {
	t.Parallel()
	for _, id := range []string{"", "once"} {
		for _, deleted := range []bool{false, true} {
			l := withInbox(t)
			job := func(stages ...string) *runner {
				r := l.job(stages...)
				r.request.Pipeline.ID = id
				return r
			}
			l.failOnce(job(stagingStage, loadStage, embedStage), 105)
			if deleted {
				require.NoError(t, os.RemoveAll(l.path("tmp.lance")))
				require.True(t, job(loadStage, embedStage).run()[0].Skipped)
			} else {
				_ = job(loadStage, embedStage).fails(`committed stage "staging"`)
				require.True(t, job(stagingStage, loadStage, embedStage).run()[1].Skipped)
			}
			l.requireIDs(0, 10, 100, 110)
			l.requireTwiceBelow(1000)
		}
	}
}

func TestDeletedFirstTargetIsWrittenAgainAndNothingElse(t *testing.T) {
	t.Parallel()
	l := withInbox(t)
	job := func() *runner { return l.job(stagingStage, loadStage, embedStage).withID() }
	l.failOnce(job(), 105)
	require.NoError(t, os.RemoveAll(l.path("tmp.lance")))
	results := job().run()
	require.Equal(t, []bool{false, true, false}, []bool{results[0].Skipped, results[1].Skipped, results[2].Skipped})
	requireSkipped(t, results[1], "tmp.lance again")

	require.NoError(t, os.RemoveAll(l.path("tmp.lance")))
	l.writeIDs("in/b.parquet", 110, 120)
	results = job().run()
	requireSkipped(t, results[0], "1 file that the stage has not read")
	require.Contains(t, results[0].Warnings[0], "no longer has version 1")
	require.NoDirExists(t, l.path("tmp.lance"))
	l.requireIDs(0, 10, 100, 110)
}

func TestMovedTargetStillKnowsWhatWasCommitted(t *testing.T) {
	t.Parallel()
	l := withInbox(t)
	l.failOnce(l.job(stagingStage, loadStage, embedStage), 105)
	require.NoError(t, os.CopyFS(l.path("moved.lance"), os.DirFS(l.uri)))
	require.NoError(t, os.CopyFS(l.path("tmp2.lance"), os.DirFS(l.path("tmp.lance"))))
	elsewhere := strings.NewReplacer("data.lance", "moved.lance", "tmp.lance", "tmp2.lance").Replace
	_ = l.job(elsewhere(loadStage), elsewhere(embedStage)).fails(`committed stage "load"`)

	// Starting over on the copies leaves the original's job alone.
	l.job(elsewhere(stagingStage), elsewhere(loadStage), elsewhere(embedStage)).fresh().run()
	results := l.job(stagingStage, loadStage, embedStage).run()
	require.Equal(t, []any{true, 1}, []any{results[1].Skipped, results[2].ShardsReused})
	l.requireIDs(0, 10, 100, 110)
}

func TestSkippedStageSaysWhatItHasNotRead(t *testing.T) {
	t.Parallel()
	for warning, change := range map[string]func(l *liveTable){
		"": func(*liveTable) {},
		"2 files that the stage has not read": func(l *liveTable) {
			l.writeIDs("in/a.parquet", 100, 105)
			l.writeIDs("in/c.parquet", 120, 130)
		},
		"lost 1 file":    func(l *liveTable) { require.NoError(t, os.Remove(l.path("in/b.parquet"))) },
		"no files match": func(l *liveTable) { require.NoError(t, os.RemoveAll(l.path("in"))) },
	} {
		l := withInbox(t)
		l.writeIDs("in/b.parquet", 110, 120)
		failed := l.job(ingestInto, embedStage).withID()
		l.failOnce(failed, 105)
		change(l)
		results := l.job(ingestInto, embedStage).withID().run()
		requireSkipped(t, results[0], warning)
		require.Equal(t, []bool{false, false}, []bool{results[1].Skipped, results[1].SourceChanged})

		// So do the completed id, and the run that had failed. A compaction changes no input.
		l.do("compact")
		for _, r := range []*runner{l.job(ingestInto, embedStage).withID(), failed} {
			results = r.run()
			requireSkipped(t, results[0], warning)
			require.LessOrEqual(t, len(results[0].Warnings), 1)
			requireSkipped(t, results[1], "")
		}
		l.append(1)
		requireSkipped(t, failed.run()[1], "the stage read version 2")
	}
}

func TestFilesThatTheFilterRulesOutAreNotUnread(t *testing.T) {
	t.Parallel()
	s := site{t, t.TempDir()}
	job := func() *runner {
		return newRunner(t, s.pipeline("'read': {'uri': '~/in', 'filter': 'day = 1'}, 'write': {'uri': '~/out.lance'}"), nil).withID()
	}
	s.writeIDs("in/day=1/a.parquet", 0, 10)
	job().run()
	s.writeIDs("in/day=2/a.parquet", 10, 20)
	requireSkipped(t, job().run()[0], "")
	s.writeIDs("in/day=1/b.parquet", 20, 30)
	requireSkipped(t, job().run()[0], "day=1/b.parquet")
}

func TestSlowerOfTwoRunsSaysThatItCommittedNothing(t *testing.T) {
	t.Parallel()
	s, appender := appendSite(t)
	faster := appender()
	commit := faster.upToCommit()
	s.writeIDs("in/3.parquet", 30, 40)
	results := appender().through(before("put", "/receipts/", func() {
		result, err := faster.commit(commit)
		require.NoError(t, err)
		require.False(t, result.Skipped)
	})).run()
	requireSkipped(t, results[0], "1 file that the stage has not read")
	s.requireDataset(2, appendedOnce)
}

func TestRetryOfACronTickGoesOnFromIt(t *testing.T) {
	t.Parallel()
	s, appender := appendSite(t)
	tick, retry := appender(), appender()
	tick.run()
	retry.request.Retries = tick.request.Request
	requireSkipped(t, retry.run()[0], "")
	s.requireDataset(2, appendedOnce)
}

func TestCopyFromAnOldPinSaysSo(t *testing.T) {
	t.Parallel()
	l := newLiveTable(t, 10)
	l.failOnce(l.job(copyStage), 5)
	l.append(10)
	result := l.job(copyStage).run()[0]
	require.Equal(t, []any{int64(10), false, true}, []any{result.RowsWritten, result.Skipped, result.SourceChanged})
	require.Contains(t, result.Warnings[0], "read version 1")
}

func TestReplaceInDoubtIsNotAppliedTwiceAfterARivalsRewrite(t *testing.T) {
	t.Parallel()
	replace := func(columns, values string) string {
		return "'read': {'uri': '~/data.lance'}, 'steps': [{'with_columns': [" + values + "]}], " +
			"'write': {'uri': '~/data.lance', 'columns': [" + columns + "], 'mode': {'add_columns': {'replace': true}}}"
	}
	for _, increment := range []string{replace("'n'", "'n + 1 AS n'"), replace("'n', 'note'", "'n + 1 AS n', '1 AS note'")} {
		l := newLiveTable(t, 50, 50)
		_, err := l.job(increment).through(dieAt(".manifest", true)).try()
		require.ErrorIs(t, err, errLost)
		if strings.Contains(increment, "note") {
			l.do("drop_column", "name", "note")
		}
		l.job(replace("'n'", "'n * 10 AS n'")).withID().run()
		l.forget()
		_, err = l.job(increment).try()
		require.ErrorIs(t, err, lanceio.ErrOutcomeUnknown)
		l.requireValues("n", func(id, _ int) any { return (id + 1) * 10 })
	}
}

func TestDeletingTheBadRowLetsTheNextRunFinish(t *testing.T) {
	t.Parallel()
	for name, stages := range map[string][]string{
		"backfill": {embedStage}, "backfill after an ingest": {ingestInto, embedStage},
		"copy": {copyStage}, "copy after an ingest": {ingestInto, copyStage},
	} {
		l := newLiveTable(t, 10, 10, 10)
		l.writeIDs("in/a.parquet", 100, 110)
		l.failOn(25)
		_ = l.job(stages...).fails("a bad row")
		l.do("delete", "where", "id = 25")
		l.append(5)
		result := l.job(stages...).run()[len(stages)-1]
		require.Equal(t, []any{2, int64(24 + 10*len(stages)), false}, []any{result.ShardsReused, result.RowsWritten, result.SourceChanged}, name)
		require.Equal(t, 1, l.computed[0], name)
	}
}

func TestOverwritingTheBadRowAwayLetsACopyFinish(t *testing.T) {
	t.Parallel()
	l := withInbox(t)
	l.failOn(5)
	_ = l.job(ingestInto, copyStage).fails("a bad row")
	l.db.Do(t, "overwrite", l.uri, l.next(3), nil)
	require.Contains(t, l.job(ingestInto, copyStage).run()[1].Warnings[0], "having failed on version 2")
	require.Equal(t, idRange(10, 13), l.column("copy.lance", "id"))
}

func TestBackfillThatStallsTwiceMovesOn(t *testing.T) {
	t.Parallel()
	l := newLiveTable(t, 10)
	l.job(embedStage).open() // as if the row made the transform hang, until Ctrl-C
	l.do("delete", "where", "id = 5")
	l.job(embedStage).open()
	l.failOn(5)
	require.EqualValues(t, 9, l.job(embedStage).run()[0].RowsWritten)
}

func TestBackfillAfterAnIngestStartsOverOnAnOverwrittenTable(t *testing.T) {
	t.Parallel()
	l := withInbox(t)
	l.failOnce(l.job(ingestInto, embedStage), 105)
	l.db.Do(t, "overwrite", l.uri, l.next(5), nil)
	_ = l.job(ingestInto, embedStage).fails("the next run starts the stage over")
	require.True(t, l.job(ingestInto, embedStage).run()[0].Skipped)
	l.requireIDs(10, 15)
	l.requireTwiceBelow(l.end)
}

func TestCorrectedTargetLeavesTheOldOneBehind(t *testing.T) {
	t.Parallel()
	for _, fresh := range []bool{false, true} {
		for _, refused := range [][]string{{"put", "create"}, {"put", "create", "list", "open"}} {
			l := withInbox(t)
			denied := func(op, uri string, do func() error) error {
				if strings.Contains(uri, "/locked.lance") && slices.Contains(refused, op) {
					return storage.Denied.Errorf("%s: permission denied", uri)
				}
				return do()
			}
			wrong := l.job(stagingStage, strings.Replace(copyStage, "copy.lance", "locked.lance", 1))
			if len(refused) == 2 {
				_ = wrong.through(denied).fails("permission denied")
			} else { // it is locked only after the stage has begun there
				l.failOnce(wrong, 5)
			}
			r := l.job(stagingStage, copyStage)
			r.request.Fresh = fresh
			results := r.through(denied).run()
			require.Equal(t, !fresh, results[0].Skipped)
			require.Equal(t, !fresh && len(refused) > 2, len(results[1].Warnings) > 0)
			require.Equal(t, idRange(0, 10), l.column("copy.lance", "id"))
			l.job(stagingStage, strings.Replace(copyStage, "'~/copy.lance'", "'~/copy.lance', 'mode': 'append'", 1)).through(denied).run()
		}
	}
}

func TestTargetNamedLikeParquetGetsAWarning(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	result := newRunner(t, s.pipeline("'read': {'uri': '~/in'}, 'write': {'uri': '~/out.parquet'}"), nil).run()[0]
	require.Contains(t, result.Warnings[0], "ends in .parquet")
	require.DirExists(t, filepath.Join(s.path("out.parquet"), "_versions"))
}
