package engine

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/testkit/oracle"
	"github.com/lanceflow/lanceflow/lanceio"
	"github.com/lanceflow/lanceflow/transform"
)

// shardings are a shard for each fragment, several for one, and one for several.
var shardings = []string{"", "'target_shard_rows': 25", "'num_shards': 1"}

func TestCompatibleCommitsCostNothing(t *testing.T) {
	t.Parallel()
	for i, read := range shardings {
		l := createLiveTable(t, map[string]any{"file_version": fmt.Sprint("2.", i), "stable_row_ids": i == 1}, 50, 50, 50)
		result := l.runner(backfill{read: read, mode: "strict"}).finish(1, func() {
			l.append(20)
			l.do("delete", "where", "id % 10 = 0 OR id < 50")
			l.do("scalar_index", "name", "id")
			l.do("add_column", "name", "other", "sql", "id + 1")
			ds, err := lanceio.Open(t.Context(), l.uri)
			require.NoError(t, err)
			_, err = ds.UpdateConfig(t.Context(), map[string]string{"owner": "search"})
			require.NoError(t, err)
		})
		require.Equal(t, []int64{150, 18}, []int64{result.RowsWritten, result.RowsPending})
		require.Equal(t, "0-149", l.takeComputed())
		l.requireTwiceBelow(150)
		l.requireValues("other", func(id, _ int) any { return id + 1 })
		require.Len(t, l.spelled()["id"], 108)
		require.Equal(t, []string{"id_idx"}, l.db.Indexes(t, l.uri))
	}
}

func TestCompactedFragmentsAreNotComputedAgain(t *testing.T) {
	t.Parallel()
	for _, read := range shardings {
		l := newLiveTable(t, 100, 100, 30, 30, 100)
		l.runner(backfill{read: read, mode: "strict"}).finish(2, func() {
			l.do("delete", "where", "id < 5 OR id >= 260")
			l.do("add_column", "name", "other", "sql", "id + 1") // the map has no inputs, so it would take this one too
			l.compactSmall()
		})
		require.Equal(t, "0-359", l.takeComputed(), read)
		l.requireTwiceBelow(l.end)
		l.requireNoWork()
	}
}

func TestOnlyUpdatedRowsAreComputedAgain(t *testing.T) {
	t.Parallel()
	for i, read := range shardings {
		l := createLiveTable(t, map[string]any{"stable_row_ids": i == 0}, 50, 50, 50)
		l.runner(backfill{read: read}).finish(2, func() { l.update("id BETWEEN 40 AND 99") })
		require.Equal(t, "0-39 40-99x2 100-149", l.takeComputed(), read)
		l.requireTwiceBelow(l.end)
	}
}

func TestInputRewrittenInPlace(t *testing.T) {
	t.Parallel()
	l := newLiveTable(t, 50, 50, 50)
	l.do("add_column", "name", "other", "sql", "id")
	l.runner(backfill{read: "'num_shards': 1"}).finish(2, func() {
		l.pylance("import pyarrow as pa\nschema = pa.schema([ds.schema.field('id'), ds.schema.field('n')])\n" +
			"ds.merge_insert('id').when_matched_update_all().execute(pa.table({'id': [60], 'n': [7]}, schema))")
	})
	require.Equal(t, "0-59 60-60x2 61-149", l.takeComputed())
	require.Equal(t, "14", l.spelled()["twice"][60])
	l.requireTwiceBelow(l.end)
}

func TestOutputRewrittenByAnotherJob(t *testing.T) {
	t.Parallel()
	l := newLiveTable(t, 50, 50)
	l.runner(backfill{read: "'max_rows': 10"}).finish(1, nil)
	l.runner(backfill{mode: "'only_missing': true"}).finish(2, func() {
		other := l.runnerOf("'read': {'uri': '~/data.lance', 'filter': 'id = 20'}, 'steps': [{'with_columns': ['-1 AS twice']}], " +
			"'write': {'uri': '~/data.lance', 'columns': ['twice'], 'mode': {'add_columns': {'replace': true}}}")
		other.request.Pipeline.Name = "other"
		other.run()
	})
	require.Equal(t, "0-99", l.takeComputed())
	l.requireValues("twice", func(id, n int) any {
		if id == 20 {
			return -1
		}
		return 2 * n
	})
}

func TestCompactedFragmentsAreNotComputedInVain(t *testing.T) {
	t.Parallel()
	for _, read := range []string{"'version': 3", "'version': 3, 'target_shard_rows': 25", "'version': 3, 'num_shards': 1"} {
		l := newLiveTable(t, 50, 50, 50)
		l.update("id = 3")
		compacted := l.do("compact")
		require.Equal(t, compacted, *l.runner(backfill{read: read}).finish(2, nil).SourceVersion)
		require.Equal(t, "0-149", l.takeComputed())
		l.requireTwiceBelow(l.end)
	}
}

func TestDeletedFragmentDoesNotMoveThePin(t *testing.T) {
	t.Parallel()
	l := newLiveTable(t, 50, 50)
	l.append(10)
	l.do("delete", "where", "id < 50")
	result := l.runner(backfill{read: "'version': 2"}).finish(1, nil)
	require.EqualValues(t, []int64{2, 10}, []int64{int64(*result.SourceVersion), result.RowsPending})
	l.requireTwiceBelow(100)
}

func TestCommitThatEndsTheStageIsNamed(t *testing.T) {
	t.Parallel()
	for operation, commit := range map[string]func(*liveTable){
		"Overwrite": func(l *liveTable) { l.db.Do(t, "overwrite", l.uri, l.next(50), nil) },
		"Restore":   func(l *liveTable) { l.do("restore", "version", 1) },
		"Merge":     func(l *liveTable) { l.do("add_column", "name", "twice", "sql", "id") },
	} {
		for _, when := range []string{"before the commit", "before a resume", "behind a clean-up"} {
			l := newLiveTable(t, 50, 50)
			meanwhile := func() { commit(l) }
			if when != "before the commit" {
				l.runner(backfill{}).upToCommit()
				meanwhile()
				meanwhile = nil
			}
			if when == "behind a clean-up" {
				l.do("tag", "name", "kept")
				l.forget()
			}
			_, _, err := l.runner(backfill{}).follow(meanwhile)
			requireKind(t, failure.Conflict, err)
			require.ErrorContains(t, err, "version 3 ("+operation+")", when)

			// No obstacle outlasts its cause.
			if l.takeComputed(); operation == "Merge" {
				l.do("drop_column", "name", "twice")
			}
			_, _, err = l.runner(backfill{}).follow(nil)
			require.NoError(t, err)
			require.Equal(t, operation == "Merge", l.takeComputed() == "", "finished shards are kept unless their rows were replaced")
			l.requireTwiceBelow(l.end)
			l.requireNoWork()
		}
	}
}

func TestUnknownCommitFailsOneRun(t *testing.T) {
	t.Parallel()
	l := newLiveTable(t, 50)
	_, _, err := l.runner(backfill{}).follow(func() {
		oracle.Pylance(t).Do(t, "append", l.uri, l.next(10), nil)
		require.NoError(t, os.RemoveAll(l.path("data.lance/_transactions")))
	})
	require.ErrorContains(t, err, "version 2 (Unknown)")
	l.runner(backfill{}).finish(1, nil)
	require.Equal(t, "0-59", l.takeComputed())
	l.requireTwiceBelow(l.end)
}

func TestPinnedVersionVanishes(t *testing.T) {
	t.Parallel()
	for when, rounds := range map[string]int{"before the shards": 2, "before the commit": 2, "before a resume": 1} {
		l := newLiveTable(t, 50, 50)
		r := l.runner(backfill{read: "'target_shard_rows': 25"})
		var meanwhile func()
		switch when {
		case "before the shards":
			r = r.through(once("list", "/outcome", func(do func() error) error {
				l.forget()
				return do()
			}))
		case "before the commit":
			meanwhile = l.forget
		default:
			r.upToCommit()
			l.forget()
		}
		r.finish(rounds, meanwhile)
		require.Equal(t, "0-99", l.takeComputed(), when)
		l.requireTwiceBelow(l.end)
	}
}

func TestSourceFilesVanishUnderAShard(t *testing.T) {
	t.Parallel()
	l := newLiveTable(t, 100, 30, 30)
	l.hook = func(_ context.Context, id int64) error {
		if id == 50 {
			l.compactSmall()
			l.pylance("ds.cleanup_old_versions(datetime.timedelta(0))")
		}
		return nil
	}
	l.runner(backfill{}).finish(2, nil)
	require.Equal(t, "0-159", l.takeComputed())
	l.requireTwiceBelow(l.end)
}

func TestResumeReadsNoManifestFromBeforeItsPin(t *testing.T) {
	t.Parallel()
	l := createLiveTable(t, map[string]any{"v2_manifest_names": false}, 10, 10)
	l.runner(backfill{}).open()
	l.append(10)
	l.runner(backfill{}).through(func(_, uri string, do func() error) error {
		if strings.HasSuffix(uri, "/1.manifest") {
			return errLost
		}
		return do()
	}).finish(2, func() { l.update("id = 1") })
	l.requireTwiceBelow(l.end)
}

func TestExplicitVersionVanishes(t *testing.T) {
	t.Parallel()
	l := newLiveTable(t, 50, 50)
	_, _, err := l.runner(backfill{read: "'version': 2"}).follow(l.forget)
	require.ErrorIs(t, err, lanceio.ErrNotFound)
	require.ErrorContains(t, err, "remove read.version")
	require.Equal(t, 2, l.runner(backfill{}).finish(1, nil).ShardsReused)
	require.Equal(t, "0-99", l.takeComputed())

	// A tag survives, although the history that leads on from it does not.
	l = newLiveTable(t, 50)
	l.do("tag", "name", "start")
	l.append(10)
	l.runner(backfill{read: "'version': 'start'"}).finish(2, l.forget)
	l.requireTwiceBelow(l.end)
}

func TestOfficialCleanUpTakesUncommittedFiles(t *testing.T) {
	t.Parallel()
	// The parts of a split fragment lie out of its reach.
	for read, computed := range map[string]string{"": "0-99x2 100-109", "'target_shard_rows': 25": "0-109"} {
		l := newLiveTable(t, 50, 50)
		l.runner(backfill{read: read}).finish(2, func() {
			l.append(10)
			l.pylance("ds.cleanup_old_versions(datetime.timedelta(0), delete_unverified=True)")
			require.Len(t, l.files("data.lance/data"), 3)
		})
		require.Equal(t, computed, l.takeComputed())
		l.requireTwiceBelow(l.end)
	}
}

func TestLostFileIsWrittenAgainUnlessTheVersionIsExplicit(t *testing.T) {
	t.Parallel()
	for _, read := range []string{"", "'version': 1"} {
		l := newLiveTable(t, 50)
		own := l.files("data.lance/data")
		_, _, err := l.runner(backfill{read: read}).follow(func() {
			for _, path := range l.files("data.lance/data") {
				if !slices.Contains(own, path) {
					require.NoError(t, os.Remove(path))
				}
			}
		})
		if read != "" {
			requireKind(t, failure.MissingCoverage, err)
			_, _, err = l.runner(backfill{read: read}).follow(nil)
		}
		require.NoError(t, err)
		l.requireTwiceBelow(l.end)
	}
}

// dieAt cuts a runner off from storage at its first call for a URI that ends like this, before or after the call.
func dieAt(suffix string, after bool) interceptor {
	dead := make(chan struct{})
	return func(op, uri string, do func() error) error {
		select {
		case <-dead:
			return errLost
		default:
		}
		if op != "put" || !strings.HasSuffix(uri, suffix) {
			return do()
		}
		if close(dead); after {
			return loseReply(do)
		}
		return errLost
	}
}

func TestCommitInDoubtAfterACleanUpDoesNotBlockTheJob(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		mode, call string
		landed     bool
	}{
		{mode: "strict"}, {mode: "'only_missing': true"}, {mode: "'only_missing': true", landed: true},
		{mode: "'replace': true", call: "'inputs': ['id', 'n']", landed: true},
	} {
		l := newLiveTable(t, 50, 50)
		if c.mode != "strict" {
			l.runner(backfill{read: "'max_rows': 10"}).run()
		}
		job := backfill{mode: c.mode, call: c.call}
		_, err := l.runner(job).through(dieAt(".manifest", c.landed)).try()
		require.ErrorIs(t, err, errLost)
		l.append(10)
		l.do("compact")
		l.forget()
		_, _, err = l.runner(job).follow(nil)
		require.NoError(t, err, c)
		l.requireTwiceBelow(l.end)
	}
}

func TestCommitInDoubtIsNotRepeatedOnItsOwnOutput(t *testing.T) {
	t.Parallel()
	l := newLiveTable(t, 50, 50)
	const increment = "'read': {'uri': '~/data.lance'}, 'steps': [{'with_columns': ['n + 1 AS n']}], " +
		"'write': {'uri': '~/data.lance', 'columns': ['n'], 'mode': {'add_columns': {'replace': true}}}"
	_, err := l.runnerOf(increment).through(dieAt(".manifest", true)).try()
	require.ErrorIs(t, err, errLost)
	l.do("compact")
	l.forget()
	_, err = l.runnerOf(increment).try()
	require.ErrorIs(t, err, lanceio.ErrOutcomeUnknown)
	require.ErrorContains(t, err, "--fresh")
	l.requireValues("n", func(id, _ int) any { return id + 1 })
}

func TestKillBetweenAssemblyAndCommit(t *testing.T) {
	t.Parallel()
	l := newLiveTable(t, 100)
	l.do("delete", "where", "id BETWEEN 20 AND 59")
	job := backfill{read: "'target_shard_rows': 10"}
	planned := l.runner(job).open().First
	require.Equal(t, []int{10, 1}, []int{planned.Shards, planned.SecondPhase})
	l.runner(job).upToCommit()
	files := l.files("data.lance/data")
	require.Len(t, files, 2)

	require.Equal(t, 10, l.runner(job).finish(1, nil).ShardsReused)
	require.Equal(t, files, l.files("data.lance/data"))
	require.Equal(t, "0-19 60-99", l.takeComputed())
	l.requireTwiceBelow(l.end)
	l.requireNoWork()
}

func TestLostPartIsComputedAgain(t *testing.T) {
	t.Parallel()
	l := newLiveTable(t, 100)
	r := l.runner(backfill{read: "'target_shard_rows': 50"})
	planned := r.open().First
	_, err := r.shard(planned, 0)
	require.NoError(t, err)
	parts, _ := filepath.Glob(l.path("data.lance/_jobs/*/stages/*/work/files/*.arrow"))
	require.NoError(t, os.Remove(parts[0]))
	_, err = r.collect(planned, 0)
	requireKind(t, failure.MissingCoverage, err)
	r.finish(1, nil)
	require.Equal(t, "0-49x2 50-99", l.takeComputed())
	l.requireTwiceBelow(l.end)
}

func TestNewShardSizeAppliesToWhatIsUnfinished(t *testing.T) {
	t.Parallel()
	l := newLiveTable(t, 50, 50)
	r := l.runner(backfill{})
	_, err := r.shard(r.open().First, 0)
	require.NoError(t, err)
	result := l.runner(backfill{read: "'target_shard_rows': 10"}).finish(1, nil)
	require.Equal(t, []int{6, 1}, []int{result.Shards, result.ShardsReused})
	require.Equal(t, "0-99", l.takeComputed())
	l.requireTwiceBelow(l.end)
}

func TestAddingAFillKeepsTheShardsThatOmitNothing(t *testing.T) {
	t.Parallel()
	l := newLiveTable(t, 50, 50)
	l.hook = func(_ context.Context, id int64) error {
		if id == 99 {
			return transform.ErrDrop
		}
		return nil
	}
	_, err := l.runner(backfill{mode: "strict"}).try()
	require.ErrorContains(t, err, "1 rows are omitted")
	l.runner(backfill{mode: "'fill': -1"}).finish(1, nil)
	require.Equal(t, "0-49 50-98x2", l.takeComputed())
	require.Equal(t, []string{"196", "-1"}, l.spelled()["twice"][98:])
}
