package engine

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/job/catalog"
)

var errLost = errors.New("the connection broke")

func loseReply(do func() error) error { return errors.Join(do(), errLost) }

func requireKind(t *testing.T, kind failure.Kind, err error) {
	t.Helper()
	found, _ := failure.KindOf(err)
	require.Equal(t, kind, found, "%v", err)
}

// appendSite has a dataset with the ids 0 to 29 at version 1, and returns a runner that appends them again.
func appendSite(t *testing.T) (site, func() *runner) {
	s := newSite(t)
	newRunner(t, s.pipeline(ingestStage("create")), nil).run()
	return s, func() *runner { return newRunner(t, s.pipeline(ingestStage("append")), nil) }
}

var appendedOnce = append(idRange(0, 30), idRange(0, 30)...)

func TestCommitWhoseReplyWasLostIsFoundByTheNextRun(t *testing.T) {
	s, appender := appendSite(t)
	// The process dies between the manifest and the record of it.
	var dead atomic.Bool
	_, err := appender().through(func(op, uri string, do func() error) error {
		if dead.Load() {
			return errLost
		}
		dead.CompareAndSwap(false, op == "put" && strings.HasSuffix(uri, ".manifest"))
		return do()
	}).try()
	require.ErrorIs(t, err, errLost)

	s.writeIDs("in/3.parquet", 30, 40) // a new plan would differ
	require.EqualValues(t, 2, appender().run()[0].Version)
	s.requireDataset(2, appendedOnce)
}

func TestFrozenCommitCannotLandAfterAnotherPlansCommit(t *testing.T) {
	s, appender := appendSite(t)
	frozen := appender()
	request := frozen.upToCommit()
	result, err := frozen.through(before("put", ".manifest", func() {
		s.writeIDs("in/2.parquet", 20, 25)
		appender().run()
	})).commit(request)
	require.NoError(t, err)
	require.EqualValues(t, 25, result.RowsWritten, "it reports the commit that landed")
	s.requireDataset(2, append(idRange(0, 30), idRange(0, 25)...))
}

func TestCleanUpKeepsTheClaimThatLanded(t *testing.T) {
	s, appender := appendSite(t)
	first := appender()
	firstCommit := first.upToCommit()
	// The first claim is made and stalls. It lands just ahead of a second one, which has other files.
	_, err := first.through(func(_, uri string, do func() error) error {
		if strings.HasSuffix(uri, ".txn") {
			return errLost
		}
		return do()
	}).commit(firstCommit)
	require.ErrorIs(t, err, errLost)
	s.writeIDs("in/2.parquet", 20, 25)
	results := appender().through(before("put", ".manifest", func() {
		_, err := first.through(once("put", "outcome/000003", func(func() error) error { return errLost })).commit(firstCommit)
		require.ErrorIs(t, err, errLost)
	})).run()
	require.EqualValues(t, 30, results[0].RowsWritten)
	s.requireDataset(2, appendedOnce)
}

func TestRunnerNeverTakesAnotherDefinitionsCommitForItsOwn(t *testing.T) {
	s, appender := appendSite(t)
	other := newRunner(t, s.pipeline(strings.Replace(ingestStage("append"), "'target", "'max_rows': 5, 'target", 1)), nil)
	request := other.upToCommit()
	appender().run()
	_, err := other.commit(request)
	requireKind(t, failure.Conflict, err)
	require.ErrorContains(t, err, `stage "ingest"`)
	s.requireDataset(2, appendedOnce)
}

func TestSecondRunnerOfTheSameJobIsHarmless(t *testing.T) {
	s, appender := appendSite(t)
	for _, at := range [][2]string{{"put", "job.json"}, {"put", "/plans/0"}, {"create", "/data/"}, {"put", "/receipts/"}, {"put", "/outcome/"}, {"put", ".manifest"}} {
		var twin uint64
		results := appender().through(before(at[0], at[1], func() { twin = appender().run()[0].Version })).run()
		require.Equal(t, twin, results[0].Version, at)
	}
	ids := idRange(0, 30)
	for range 6 {
		ids = append(ids, idRange(0, 30)...)
	}
	s.requireDataset(7, ids)
}

func TestLateActivitiesLeaveTomorrowsJobAlone(t *testing.T) {
	s, appender := appendSite(t)
	today := appender()
	planned := today.open().First
	commit := today.upToCommit()
	today.run()

	tomorrow := appender()
	tomorrowsCommit := tomorrow.upToCommit()
	require.NotNil(t, today.open().Completed)
	_, err := today.shard(planned, 1)
	require.NoError(t, err)
	result, err := today.commit(commit)
	require.NoError(t, err)
	require.EqualValues(t, 2, result.Version)
	require.NoError(t, today.engine.CleanUp(t.Context(), planned.Plan.Stage))

	result, err = tomorrow.commit(tomorrowsCommit)
	require.NoError(t, err)
	require.EqualValues(t, 3, result.Version)
	tomorrow.run()
	s.requireDataset(3, append(idRange(0, 30), appendedOnce...))
}

func TestRepeatedFreshStartAbandonsOnlyOnce(t *testing.T) {
	s, appender := appendSite(t)
	stale := appender()
	staleCommit := stale.upToCommit()
	fresh := appender()
	fresh.request.Fresh = true
	commit := fresh.upToCommit()
	require.Equal(t, commit.Plan.Stage, fresh.open().First.Plan.Stage)

	_, err := stale.commit(staleCommit)
	require.ErrorContains(t, err, "abandoned")
	require.Equal(t, 3, fresh.run()[0].ShardsReused)
	s.requireDataset(2, appendedOnce)
}

func TestWinnerToldThatItsReceiptExistsKeepsItsFiles(t *testing.T) {
	s, appender := appendSite(t)
	appender().through(func(op, _ string, do func() error) error {
		if err := do(); op != "put" || err != nil {
			return err
		}
		return fs.ErrExist
	}).run()
	s.requireDataset(2, appendedOnce)
}

func TestLoserDeletesOnlyItsOwnFiles(t *testing.T) {
	s, appender := appendSite(t)
	r := appender()
	planned := r.open().First
	var winner uint64
	loser, err := r.through(before("put", "/receipts/", func() {
		tally, err := r.shard(planned, 0)
		require.NoError(t, err)
		winner = tally.Digest
	})).shard(planned, 0)
	require.NoError(t, err)
	require.Equal(t, winner, loser.Digest)
	require.Len(t, s.files("out.lance/data"), 4)
	r.run()
	s.requireDataset(2, appendedOnce)
}

func TestRetriedCleanUpStillKnowsTheWinners(t *testing.T) {
	s, appender := appendSite(t)
	r := appender()
	_, err := r.through(once("commit", "/data/", loseReply)).shard(r.open().First, 0)
	require.ErrorIs(t, err, errLost)
	request := r.upToCommit()
	_, err = r.commit(request)
	require.NoError(t, err)
	for range 2 {
		require.NoError(t, r.engine.CleanUp(t.Context(), request.Plan.Stage))
		s.requireDataset(2, appendedOnce)
	}
}

func TestGCAndACommitExcludeEachOther(t *testing.T) {
	s, appender := appendSite(t)
	collect := func() Collection {
		collection, err := New(catalog.Kinds{}, nil, nil).Collect(t.Context(), s.path("out.lance"), time.Now().Add(time.Hour), false)
		require.NoError(t, err)
		return collection
	}
	// gc comes after the files were checked, and before the claim.
	_, err := appender().through(before("put", "/outcome/", func() { require.NotEmpty(t, collect().Removed) })).try()
	require.ErrorContains(t, err, "abandoned")
	s.requireDataset(1, idRange(0, 30))

	appender().through(before("put", ".manifest", func() {
		collection := collect()
		require.Empty(t, collection.Removed)
		require.Len(t, collection.Kept, 1)
	})).run()
	s.requireDataset(2, appendedOnce)
}

func TestGCCollectsACommitThatWasRefused(t *testing.T) {
	s := newSite(t)
	loser := newRunner(t, s.pipeline(ingestStage("create")), nil)
	loser.request.Pipeline.Name = "loser"
	request := loser.upToCommit()
	newRunner(t, s.pipeline(ingestStage("create")), nil).run()
	_, err := loser.commit(request)
	require.ErrorContains(t, err, "already exists")
	_, err = New(catalog.Kinds{}, nil, nil).Collect(t.Context(), s.path("out.lance"), time.Now().Add(time.Hour), false)
	require.NoError(t, err)
	s.requireDataset(1, idRange(0, 30))
}

func TestGCRemovesTheUnfinishedWritesOfAKilledProcess(t *testing.T) {
	s, _ := appendSite(t)
	require.NoError(t, os.WriteFile(s.path("out.lance/.tmp-notes"), nil, 0o666))
	sound := s.files("out.lance")
	requests, _ := filepath.Glob(s.path("out.lance/_jobs/*/requests"))
	for _, dir := range []string{requests[0], s.path("out.lance/_versions"), s.path("out.lance/_transactions")} {
		require.NoError(t, os.WriteFile(filepath.Join(dir, ".tmp-record-0123"), nil, 0o666))
	}
	collection, err := New(catalog.Kinds{}, nil, nil).Collect(t.Context(), s.path("out.lance"), time.Now().Add(-time.Hour), false)
	require.NoError(t, err)
	require.Empty(t, collection.Removed)
	_, err = New(catalog.Kinds{}, nil, nil).Collect(t.Context(), s.path("out.lance"), time.Now().Add(time.Hour), false)
	require.NoError(t, err)
	require.Equal(t, sound, s.files("out.lance"))
}

func TestGCOfACopyLeavesTheOriginalAlone(t *testing.T) {
	s, appender := appendSite(t)
	appender().upToCommit()
	require.NoError(t, os.CopyFS(s.path("copy.lance"), os.DirFS(s.path("out.lance"))))
	_, err := New(catalog.Kinds{}, nil, nil).Collect(t.Context(), s.path("copy.lance"), time.Now().Add(time.Hour), false)
	require.NoError(t, err)
	require.Len(t, s.files("copy.lance/data"), 3)
	require.Equal(t, 3, appender().run()[0].ShardsReused)
}

func TestFileReplacedAfterPlanningIsNotRead(t *testing.T) {
	s := newSite(t)
	r := newRunner(t, s.pipeline(ingestStage("create")), nil)
	planned := r.open().First
	_, err := r.shard(planned, 0)
	require.NoError(t, err)
	s.writeIDs("in/1.parquet", 10, 12)
	_, err = r.shard(planned, 1)
	requireKind(t, failure.InputChanged, err)
	require.ErrorContains(t, err, "1.parquet")

	require.Equal(t, 1, r.run()[0].ShardsReused)
	s.requireDataset(1, append(idRange(0, 12), idRange(20, 30)...))
}

func TestCommitRefusesReceiptsThatTheWorkflowDidNotSee(t *testing.T) {
	s := newSite(t)
	r := newRunner(t, s.pipeline(ingestStage("create")), nil)
	request := r.upToCommit()
	request.Tally.Digest++
	_, err := r.commit(request)
	requireKind(t, failure.MissingCoverage, err)
	require.NoDirExists(t, s.path("out.lance/_versions"))
}

func TestDamagedReceiptAndTruncatedFileAreSuperseded(t *testing.T) {
	for _, pattern := range []string{"out.lance/_jobs/*/stages/*/work/receipts/*.json", "out.lance/data/*"} {
		s := newSite(t)
		r := newRunner(t, s.pipeline(ingestStage("create")), nil)
		request := r.upToCommit()
		paths, _ := filepath.Glob(s.path(pattern))
		require.NoError(t, os.Truncate(paths[0], 9))
		_, err := r.commit(request)
		requireKind(t, failure.MissingCoverage, err)
		require.Equal(t, 2, r.run()[0].ShardsReused)
		s.requireDataset(1, idRange(0, 30))
	}
}

func TestPinSurvivesAResume(t *testing.T) {
	s, appender := appendSite(t)
	copier := func() *runner {
		return newRunner(t, s.pipeline("'read': {'uri': '~/out.lance'}, 'write': {'uri': '~/copy.lance'}"), nil)
	}
	copier().open()
	appender().run()
	require.EqualValues(t, 1, *copier().run()[0].SourceVersion)
	require.Equal(t, idRange(0, 30), s.column("copy.lance", "id"))
}

func TestNewerJobFormatIsRefused(t *testing.T) {
	s := newSite(t)
	r := newRunner(t, s.pipeline(ingestStage("create")), nil)
	r.open()
	paths, _ := filepath.Glob(s.path("out.lance/_jobs/*/instances/*/job.json"))
	require.NoError(t, os.WriteFile(paths[0], []byte(`{"format": 2, "record": []}`), 0o666))
	_, err := r.try()
	requireKind(t, failure.Unsupported, err)
}
