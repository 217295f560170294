package engine

import (
	"context"
	"flag"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/internal/testkit/testenv"
	"github.com/lanceflow/lanceflow/pipeline"
	"github.com/lanceflow/lanceflow/transform"
)

var everyFault = flag.Bool("every-fault", false, "try each storage call where only every fifth is sampled")

const (
	ingestWithAssets = "'read': {'uri': '~/in', 'num_shards': 2}, 'write': {'uri': '~/out.lance', 'assets': {'columns': ['image'], 'layout': 'blobs'}}"
	splitBackfill    = "'read': {'uri': '~/out.lance', 'target_shard_rows': 10}, 'write': {'uri': '~/out.lance', 'columns': ['twice'], 'mode': 'add_columns'}, " +
		"'steps': [{'map': {'transform': 'twice', 'inputs': ['id'], 'outputs': [{'name': 'twice', 'type': 'int64'}]}}]"
	openSteps     = "'steps': [{'map': {'transform': 'twice', 'inputs': ['id'], 'outputs': [{'name': 'twice', 'type': 'int64'}]}}"
	syncFirstFile = "'read': {'uri': '~/in', 'filter': 'id < 10'}, 'write': {'uri': '~/out.lance', 'mode': 'sync'}"
	syncAllFiles  = "'read': {'uri': '~/in', 'target_shard_bytes': 1}, 'write': {'uri': '~/out.lance', 'mode': 'sync'}, " + openSteps + "]"
	mergeAllFiles = "'read': {'uri': '~/in', 'target_shard_bytes': 1}, 'write': {'uri': '~/out.lance', 'mode': {'merge': {'key': ['id'], 'only_new_files': true}}}, " + openSteps + "]"
	deleteByModel = "'read': {'uri': '~/out.lance', 'target_shard_rows': 10}, 'write': {'uri': '~/out.lance', 'mode': 'delete'}, " + openSteps + ", {'filter': 'twice < 10'}]"
	exportFiles   = "'read': {'uri': '~/out.lance', 'columns': ['id'], 'num_shards': 1}, 'write': {'uri': '~/set', 'format': 'lance_files'}"
)

// A kind joins the conformance suite with a job, the stages that come before it, and a check of what it must leave.
type conformanceCase struct {
	before []string
	job    func(site) pipeline.Pipeline
	check  func(site)
}

func jobOf(stages ...string) func(site) pipeline.Pipeline {
	return func(s site) pipeline.Pipeline { return s.pipeline(stages...) }
}

var conformanceCases = map[string]conformanceCase{
	"rows":     {nil, jobOf(ingestWithAssets), func(s site) { s.requireIngested(1) }},
	"columns":  {[]string{ingestWithAssets}, jobOf(splitBackfill), site.requireBackfilled},
	"files":    {[]string{ingestWithAssets}, jobOf(exportFiles), site.requireExported},
	"parquet":  {[]string{ingestWithAssets}, jobOf(strings.Replace(exportFiles, "lance_files", "parquet", 1)), func(s site) { s.requireSet("parquet") }},
	"sync":     {[]string{syncFirstFile}, jobOf(syncAllFiles), site.requireReplaced},
	"merge":    {[]string{syncFirstFile}, jobOf(mergeAllFiles), site.requireReplaced},
	"delete":   {[]string{ingestWithAssets}, jobOf(deleteByModel), func(s site) { s.requireDataset(2, idRange(5, 30)) }},
	"refresh":  {[]string{ingestWithAssets}, jobOf(strings.Replace(splitBackfill, "'add_columns'", "{'add_columns': {'refresh': true}}", 1)), site.requireBackfilled},
	"blobs":    {nil, blobsJob, site.requireBlobsIngested},
	"maintain": {[]string{ingestStage("create")}, jobOf("'maintain': {'uri': '~/out.lance', 'compact': {}, 'indexes': [{'column': 'id', 'type': 'btree'}]}"), func(s site) { s.requireDataset(4, idRange(0, 30)) }},
	"counting": {nil, countingJob, site.requireCounted},
	"all in one job": {nil, jobOf(ingestWithAssets, splitBackfill, exportFiles), func(s site) {
		s.requireBackfilled()
		s.requireExported()
	}},
}

func (s site) requireIngested(version uint64) {
	s.requireDataset(version, idRange(0, 30))
	require.Len(s.t, s.files("out.lance/assets"), 2)
}

func (s site) requireBackfilled() {
	s.requireIngested(2)
	for id, twice := range s.column("out.lance", "twice") {
		require.EqualValues(s.t, 2*id, twice)
	}
}

func (s site) requireReplaced() {
	s.requireDataset(2, idRange(0, 30))
	require.Len(s.t, s.files("out.lance/_file_lists"), 2)
	for id, twice := range s.column("out.lance", "twice") {
		require.EqualValues(s.t, 2*id, twice)
	}
}

func (s site) requireExported() { s.requireSet("lance") }

func (s site) requireSet(extension string) {
	require.Equal(s.t, idRange(0, 30), s.column("set", "id"))
	visible := slices.DeleteFunc(s.files("set"), func(path string) bool { return strings.Contains(path, "/_jobs/") && !strings.Contains(path, "/work/") })
	require.Equal(s.t, fmt.Sprintf("[%s/_changes/000001.json %[1]s/_manifest.json %[1]s/part-00000.%s]", s.path("set"), extension), fmt.Sprint(visible))
}

// start returns a runner for the case's job, and the count of the rows that its transform computes.
func (c conformanceCase) start(t *testing.T) (site, *runner, *atomic.Int64) {
	s, computed := newSite(t), &atomic.Int64{}
	if c.before != nil {
		newRunner(t, s.pipeline(c.before...), nil).withID().run()
	}
	return s, newRunner(t, c.job(s), transform.Registry{"twice": transform.Rows(func(_ context.Context, row idRow) (twiceRow, error) {
		computed.Add(1)
		return twiceRow{2 * row.ID}, nil
	})}), computed
}

// finish requires the right result, with nothing else left once gc has come by.
func (c conformanceCase) finish(s site, r *runner) {
	for _, target := range targetsOf(r.request.Pipeline) {
		_, err := r.engine.Collect(s.t.Context(), target, time.Now().Add(time.Hour), false)
		require.NoError(s.t, err)
	}
	c.check(s)
}

// A frozen attempt wakes up after its replacement has run the whole job, at each of its writes in turn.
func TestEachAttemptIsOvertakenInTurn(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	for name, c := range conformanceCases {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			for chosen, reached := int64(1), true; reached; chosen++ {
				s, r, _ := c.start(t)
				var writes atomic.Int64
				_, err := r.through(func(op, _ string, do func() error) error {
					if (op == "put" || op == "create") && writes.Add(1) == chosen {
						r.run()
					}
					return do()
				}).try()
				require.NoError(t, err, "write %d", chosen)
				c.finish(s, r)
				reached = writes.Load() >= chosen
			}
		})
	}
}

type idRow struct {
	ID int64 `arrow:"id"`
}

type twiceRow struct {
	Twice int64 `arrow:"twice"`
}

// fault decides what becomes of the nth storage call of a run, given the one that is to go wrong.
type fault func(n, chosen int64, do func() error) error

func TestEachStorageCallFailsInTurn(t *testing.T) {
	t.Parallel()
	for name, f := range map[string]struct {
		fault    fault
		readsToo bool
		sampled  bool
	}{
		"request lost": {readsToo: true, fault: func(n, chosen int64, do func() error) error {
			if n == chosen {
				return errLost
			}
			return do()
		}},
		"reply lost": {fault: func(n, chosen int64, do func() error) error {
			if n == chosen {
				return loseReply(do)
			}
			return do()
		}},
		"crash, and history lost": {sampled: true, fault: func(n, chosen int64, do func() error) error {
			if n > chosen {
				return errLost
			}
			return do()
		}},
	} {
		for kindName, c := range conformanceCases {
			t.Run(name+", "+kindName, func(t *testing.T) {
				t.Parallel()
				step := int64(1)
				if (f.sampled || f.readsToo && kindName == "all in one job") && !*everyFault {
					step = 5
				}
				if testing.Short() {
					step = 23
				}
				chosen := int64(1)
				for ; c.runWithFault(t, f.fault, f.readsToo, chosen); chosen += step {
				}
				require.Greater(t, chosen, int64(10))
				t.Logf("the job makes about %d calls", chosen)
			})
		}
	}
}

// runWithFault checks the job's result, and reports whether the job reached the chosen call.
func (c conformanceCase) runWithFault(t *testing.T, inject fault, readsToo bool, chosen int64) bool {
	s, r, computed := c.start(t)
	r.attempts = 2
	var calls atomic.Int64
	var hit sync.Map
	_, err := r.through(func(op, uri string, do func() error) error {
		if !readsToo && !slices.Contains([]string{"put", "commit", "copy", "delete"}, op) {
			return do()
		}
		n := calls.Add(1)
		hit.Store(n, op+" "+strings.TrimPrefix(uri, s.dir))
		return inject(n, chosen, do)
	}).try()
	call, reached := hit.Load(chosen)
	defer func() {
		if t.Failed() {
			t.Logf("the fault was at call %d: %v", chosen, call)
		}
	}()
	failedAttempts := 1
	if err != nil {
		failedAttempts = r.attempts
		require.ErrorIs(t, err, errLost)
		require.Greater(t, calls.Load(), chosen+1, "one fault must not end the job")
		again := *r // in another process, with the same state folder
		again.engine, again.id = New(testKinds{}, r.engine.runtime, nil), "again"
		again.run()
	}
	c.finish(s, r)
	rows := int64(30)
	if r.request.Pipeline.Stages[0].Write.Mode.Kind == pipeline.ModeDelete && err != nil {
		rows += 25 // a resumed job asks again about the rows that are left
	}
	require.LessOrEqual(t, computed.Load(), rows+int64(10*failedAttempts), "only the shard that failed may run again")
	return reached
}
