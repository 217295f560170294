package engine

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/internal/job/ledger"
	"github.com/lanceflow/lanceflow/internal/job/protocol"
	"github.com/lanceflow/lanceflow/internal/testkit/testenv"
	"github.com/lanceflow/lanceflow/lanceio"
)

const idleStage = "'name': 'idle', 'maintain': {'uri': '~/out.lance', 'cleanup': {}}"

// passTime ends so many more jobs of a name in out.lance that it forgets all the earlier ones. They change nothing.
func (s site) passTime(name string) {
	for range ledger.RecentJobs {
		newRunner(s.t, s.pipeline(idleStage), nil).named(name).run()
	}
}

// forgetAfter is a quicker passTime, with one job and then gc.
func (s site) forgetAfter(name string) {
	newRunner(s.t, s.pipeline(idleStage), nil).named(name).run()
	require.NoError(s.t, os.RemoveAll(s.path("out.lance/_jobs/recent")))
	s.gc("out.lance", false)
}

func (s site) glob(pattern string) []string {
	paths, err := filepath.Glob(s.path(pattern))
	require.NoError(s.t, err)
	return paths
}

func (s site) gc(target string, dryRun bool) Collection {
	s.t.Helper()
	collection, err := New(testKinds{}, nil, nil).Collect(s.t.Context(), s.path(target), time.Now().Add(time.Hour), dryRun)
	require.NoError(s.t, err)
	return collection
}

func TestAWeekOfHourlyRunsStaysBounded(t *testing.T) {
	testenv.Slow(t)
	f := newRefreshing(t, nil)
	job := []any{syncStage(), modelA, strings.Replace(maintainStage, "'keep_versions': 1", "'keep_versions': 24", 1)}
	var most [2]struct{ fragments, versions, records, files int }
	for hour := range 168 {
		f.put(fmt.Sprintf("in/%d.jsonl", hour), f.newRows(2*hour, 2*hour+1)...)
		f.job(job...).run()
		require.Equal(t, fmt.Sprintf("a%d a%d", 2*hour, 2*hour+1), f.takeAsked())
		table, err := lanceio.Open(t.Context(), f.uri)
		require.NoError(t, err)
		m := &most[hour/84]
		m.fragments, m.versions = max(m.fragments, len(table.Fragments())), max(m.versions, len(f.files("t.lance/_versions")))
		m.records, m.files = max(m.records, len(f.files("t.lance/_jobs"))), max(m.files, len(f.files("t.lance")))
		if hour == 167 {
			t.Logf("%d fragments, %d versions, %d files, %d of them under _jobs; the most in each half: %+v",
				len(table.Fragments()), len(f.files("t.lance/_versions")), len(f.files("t.lance")), len(f.files("t.lance/_jobs")), most)
		}
	}
	require.LessOrEqual(t, most[1].fragments, 8)
	require.LessOrEqual(t, most[1].versions, 25)
	require.LessOrEqual(t, most[1].records, most[0].records+2)
	require.LessOrEqual(t, most[1].files, 300)
	require.Len(t, f.read(map[string]any{"where": "out = concat('a', n)"}), 336)
}

func TestAnIDOutlivesItsJobsRecords(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	job := func() *runner {
		return newRunner(t, s.pipeline(ingestStage("overwrite"),
			"'name': 'copy', 'read': {'uri': '~/out.lance'}, 'write': {'uri': '~/copy.lance'}",
			"'name': 'add', 'read': {'uri': '~/out.lance'}, 'steps': [{'with_columns': ['id AS b']}], 'write': {'uri': '~/out.lance', 'columns': ['b'], 'mode': 'add_columns'}"), nil).withID()
	}
	first := job()
	first.run()
	before := job().run()
	s.passTime("other")
	require.Len(t, s.files("out.lance/_jobs/"+ledger.FileName(first.job.Name)), 2)
	require.Equal(t, before, job().run())
	require.Equal(t, before, first.run())
	s.requireDataset(2, idRange(0, 30))

	// A late repeat of the run that began it with --fresh must not begin it again.
	first.request.Fresh = true
	_, err := first.try()
	require.ErrorIs(t, err, ledger.ErrForgotten)
}

// Each activity of a job freezes at each of its storage calls in turn, until a twin has ended the job and the target has forgotten it.
func TestLateActivitiesOfAForgottenJobAreHarmless(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	const stage = "'read': {'uri': '~/in'}, 'write': {'uri': '~/out.lance', 'mode': 'append', 'assets': {'columns': ['image'], 'layout': 'blobs'}}"
	for _, c := range []struct {
		successor   string
		isAbandoned bool
	}{{"job", false}, {"other", false}, {"job", true}} {
		t.Run(fmt.Sprint(c), func(t *testing.T) {
			t.Parallel()
			for frozenAt, froze := int64(1), true; froze; frozenAt++ {
				s := newSite(t)
				newRunner(t, s.pipeline(strings.Replace(stage, "append", "create", 1)), nil).named("first").run()
				late := newRunner(t, s.pipeline(stage), nil)
				var calls atomic.Int64
				var rows []int64
				_, _ = late.through(func(op, uri string, do func() error) error {
					if strings.Contains(uri, "out.lance") && op != "read" && calls.Add(1) == frozenAt {
						if c.isAbandoned {
							other := newRunner(t, s.pipeline(idleStage), nil)
							other.request.Fresh = true
							other.run()
						} else {
							late.run()
						}
						s.forgetAfter(c.successor)
						rows = s.column("out.lance", "id")
					}
					return do()
				}).try()
				if froze = rows != nil; !froze {
					break
				}
				// One that was abandoned before it began is a new job, and a commit that was claimed may land.
				if now := s.column("out.lance", "id"); !c.isAbandoned || len(now) != 60 {
					require.Equal(t, rows, now, "frozen at call %d", frozenAt)
				}
				s.forgetAfter("job")
				claimed := len(s.gc("out.lance", true).Kept)
				require.Len(t, s.glob("out.lance/assets/*/*"), len(s.column("out.lance", "id"))/30+claimed, "frozen at call %d", frozenAt)
				newRunner(t, s.pipeline("'read': {'uri': '~/out.lance'}, 'steps': [{'with_columns': ['read_blob(image) AS image']}], 'write': {'uri': '~/copy.lance'}"), nil).run()
			}
		})
	}
}

func TestRepeatedActivitiesOfAForgottenJobAreRefused(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	r := newRunner(t, s.pipeline(ingestStage("overwrite")), nil)
	r.request.Fresh = true
	planned := r.open().First
	commit, err := r.collect(planned, 0)
	require.NoError(t, err)
	r.run()
	s.passTime("job")
	unfinished := newRunner(t, s.pipeline(ingestStage("overwrite")), nil)
	next := unfinished.upToCommit()
	files := s.files("out.lance")

	_, err = r.try()
	require.ErrorIs(t, err, ledger.ErrForgotten)
	_, err = r.engine.PlanStage(r.ctx, protocol.PlanRequest{Job: *r.job, Stage: r.request.Pipeline.Stages[0]})
	require.ErrorContains(t, err, "records")
	_, err = r.shard(planned, 0)
	require.ErrorIs(t, err, ledger.ErrForgotten)
	_, err = r.commit(commit)
	require.ErrorIs(t, err, ledger.ErrForgotten)
	require.NoError(t, r.engine.CleanUp(r.ctx, planned.Plan.Stage))
	require.Equal(t, files, s.files("out.lance"))

	_, err = unfinished.commit(next)
	require.NoError(t, err)
	require.Len(t, s.files("out.lance/_versions"), 2)
}

func TestForgettingGoesOnAfterACrash(t *testing.T) {
	t.Parallel()
	for fatal, crashed := int64(1), true; crashed; fatal++ {
		s := newSite(t)
		old := newRunner(t, s.pipeline(ingestStage("overwrite")), nil)
		old.run()
		for range ledger.RecentJobs - 1 {
			newRunner(t, s.pipeline(idleStage), nil).run()
		}
		var changes atomic.Int64
		newRunner(t, s.pipeline(idleStage), nil).through(func(op, uri string, do func() error) error {
			if (changes.Load() > 0 && op == "delete" || op == "put" && strings.Contains(uri, "/forgotten/")) && changes.Add(1) >= fatal {
				return errLost
			}
			return do()
		}).run()
		crashed = changes.Load() >= fatal
		_, _ = old.try()
		if fatal%2 == 0 {
			require.Empty(t, s.gc("out.lance", false).Kept)
		} else {
			newRunner(t, s.pipeline(idleStage), nil).run()
		}
		s.requireDataset(1, idRange(0, 30))
		for _, pattern := range []string{"job-*/instances/*", "job-*/stages/*", "job-*/requests/*", "recent/*"} {
			require.Len(t, s.glob("out.lance/_jobs/"+pattern), ledger.RecentJobs, "crash %d", fatal)
		}
	}
}

func TestForgettingSparesWhatIsUnfinished(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	newRunner(t, s.pipeline(ingestStage("overwrite")), nil).run()
	slow := newRunner(t, s.pipeline(ingestStage("overwrite")), nil).named("slow")
	slow.upToCommit()
	s.passTime("job")
	s.passTime("other")
	require.Equal(t, 3, slow.run()[0].ShardsReused)
	s.requireDataset(2, idRange(0, 30))
}

func TestGCForgetsJobsThatAreNotListed(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	for range 3 {
		newRunner(t, s.pipeline(ingestStage("overwrite")), nil).run()
	}
	require.Zero(t, s.gc("out.lance", false).Records)
	require.NoError(t, os.RemoveAll(s.path("out.lance/_jobs/recent")))
	before := len(s.files("out.lance/_jobs"))
	planned := s.gc("out.lance", true)
	require.Len(t, s.files("out.lance/_jobs"), before)
	require.Equal(t, planned, s.gc("out.lance", false))
	require.Equal(t, before-2, planned.Records.Files)
	require.Zero(t, s.gc("out.lance", false).Records)
	require.EqualValues(t, 4, newRunner(t, s.pipeline(ingestStage("overwrite")), nil).run()[0].Version)
}

func TestGCRemovesTheFolderOfAnAbandonedCreate(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	r := newRunner(t, s.pipeline(ingestStage("create")), nil)
	planned := r.open().First
	commit, err := r.collect(planned, 0)
	require.NoError(t, err)
	recent, err := r.engine.Collect(t.Context(), s.path("out.lance"), time.Now().Add(-time.Hour), false)
	require.NoError(t, err)
	require.Nil(t, recent.Husk)
	require.NotNil(t, s.gc("out.lance", true).Husk)
	require.DirExists(t, s.path("out.lance"))

	// The commit has seen its files, and wakes up to an empty log.
	_, err = r.through(before("put", "/outcome/", func() {
		require.NotNil(t, s.gc("out.lance", false).Husk)
		require.NoDirExists(t, s.path("out.lance"))
	})).commit(commit)
	require.ErrorContains(t, err, "is gone")
	_, err = r.shard(planned, 0)
	require.ErrorContains(t, err, "is gone")
	require.Empty(t, s.files("out.lance/data"))
	s.gc("out.lance", false)
	require.NoDirExists(t, s.path("out.lance"))

	r.run()
	require.Nil(t, s.gc("out.lance", false).Husk)
	s.requireDataset(1, idRange(0, 30))
}

func TestGCLeavesAFolderThatHoldsMore(t *testing.T) {
	t.Parallel()
	for name, add := range map[string]func(site, *runner){
		"someone's file": func(s site, _ *runner) { s.writeIDs("out.lance/data/mine.parquet", 0, 1) },
		"a claim":        func(_ site, r *runner) { _, _ = r.through(dieAt(".manifest", false)).try() },
		"a result": func(s site, r *runner) {
			r.run()
			for _, dir := range []string{"data", "_versions", "_transactions"} {
				require.NoError(t, os.RemoveAll(s.path("out.lance/"+dir)))
			}
		},
	} {
		s := newSite(t)
		r := newRunner(t, s.pipeline(ingestStage("create")), nil)
		r.upToCommit()
		add(s, r)
		require.Nil(t, s.gc("out.lance", false).Husk, name)
		require.NotEmpty(t, s.glob("out.lance/_jobs/*/instances/*/job.json"), name)
	}
}
