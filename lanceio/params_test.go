package lanceio_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"gocloud.dev/blob"
	"gocloud.dev/blob/memblob"
	"golang.org/x/sync/errgroup"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/testkit/arrowtest"
	"github.com/lanceflow/lanceflow/internal/testkit/oracle"
	"github.com/lanceflow/lanceflow/lanceio"
)

func configure(t *testing.T, uri string, pairs ...string) *lanceio.Dataset {
	t.Helper()
	set := map[string]string{}
	for i := 0; i < len(pairs); i += 2 {
		set["lance.auto_cleanup."+pairs[i]] = pairs[i+1]
	}
	d, err := open(t, uri).UpdateConfig(t.Context(), set)
	require.NoError(t, err)
	return d
}

func TestAutoCleanupParameter(t *testing.T) {
	uri := newURI(t)
	write(t, uri, lanceio.Create, params{AutoCleanup: &lanceio.AutoCleanup{Interval: 2, OlderThan: time.Nanosecond}}, people(0, 1))
	write(t, uri, lanceio.Overwrite, params{SkipAutoCleanup: true}, people(1, 2))
	write(t, uri, lanceio.Append, params{}, people(2, 3))
	require.Equal(t, []uint64{1, 2, 3}, versionNumbers(t, uri))
	write(t, uri, lanceio.Append, params{}, people(3, 4))
	require.Equal(t, []uint64{4}, versionNumbers(t, uri))
	require.Len(t, filesIn(uri, "data"), 3)
	require.Len(t, filesIn(uri, "_transactions"), 1)

	appends.run(t, uri)
	appends.run(t, uri)
	require.NotContains(t, versionNumbers(t, uri), uint64(4), "official Lance follows our configuration")
	requireRows(t, uri, people(1, 4), people(100, 103), people(100, 103))

	uri = newURI(t)
	write(t, uri, lanceio.Create, params{AutoCleanup: &lanceio.AutoCleanup{Interval: 1, OlderThan: 14*24*time.Hour + 90*time.Minute}}, people(0, 1))
	require.Equal(t, "14days 1h 30m", write(t, uri, lanceio.Append, params{}, people(1, 2)).Config()["lance.auto_cleanup.older_than"])
	require.Equal(t, []uint64{1, 2}, versionNumbers(t, uri))
}

func TestCleanupKeepsWhatIsNeeded(t *testing.T) {
	uri, base := newURI(t), t.TempDir()
	write(t, uri, lanceio.Create, params{DataStorageVersion: "2.0", InitialBases: []lanceio.Base{{ID: 1, Path: base}}}, people(0, 10))
	deletes.run(t, uri)
	tagged := indexes.run(t, uri)
	official{"tag", args{"name": "keep"}}.run(t, uri)
	write(t, uri, lanceio.Overwrite, params{}, people(10, 20))
	oracle.Python(t, "import sys, lance; lance.dataset(sys.argv[1]).create_branch('trial').delete('id >= 15')", uri)
	write(t, uri, lanceio.Overwrite, params{}, people(0, 10))
	deletes.run(t, uri)
	indexes.run(t, uri)
	write(t, uri, lanceio.Overwrite, params{TargetBases: []uint32{1}}, people(20, 30))
	write(t, uri, lanceio.Overwrite, params{}, people(30, 40))
	running := prepare(t, uri, lanceio.Append, params{}, people(40, 41))
	monthAgo := time.Now().AddDate(0, -1, 0)
	require.NoError(t, os.Chtimes(running.FileURI(running.files[0]), monthAgo, monthAgo))

	require.Empty(t, configure(t, uri, "interval", "1", "retain_versions", "2").Warnings())
	require.Equal(t, []uint64{tagged, 4, 9, 10}, versionNumbers(t, uri))
	for dir, want := range map[string]int{"data": 4, "_deletions": 1, "_indices": 1, "_transactions": 4} {
		require.Len(t, filesIn(uri, dir), want, dir)
	}
	require.Len(t, filesIn(base), 1)
	rows, err := oracle.LanceDB(t).Read("dump", uri, args{"version": tagged, "where": "score < 30"})
	require.NoError(t, err)
	require.Equal(t, []int64{0, 2}, numbers(rows, "id"))
	running.mustCommit(t)
	requireRows(t, uri, people(30, 41))

	// A branch's files are safe even when nothing records where it started.
	require.NoError(t, os.RemoveAll(filepath.Join(uri, "_refs", "branches")))
	write(t, uri, lanceio.Append, params{}, people(41, 42))
	require.NotContains(t, versionNumbers(t, uri), uint64(4))
	requireRows(t, filepath.Join(uri, "tree", "trial"), people(10, 15))
}

func TestFailedCleanupOnlyWarns(t *testing.T) {
	uri := newURI(t)
	write(t, uri, lanceio.Create, params{AutoCleanup: &lanceio.AutoCleanup{Interval: 1}}, people(0, 1))
	require.NoError(t, os.MkdirAll(filepath.Join(uri, "_refs", "tags"), 0o700))
	require.NoError(t, os.WriteFile(filepath.Join(uri, "_refs", "tags", "broken.json"), []byte("{"), 0o600))
	d := write(t, uri, lanceio.Overwrite, params{}, people(1, 2))
	require.Len(t, d.Warnings(), 1)
	require.Contains(t, d.Warnings()[0], "broken.json")
	require.Equal(t, []uint64{1, 2}, versionNumbers(t, uri))
}

func TestRacingAppendsUnderEagerCleanup(t *testing.T) {
	uri := newURI(t)
	write(t, uri, lanceio.Create, params{}, people(0, 1))
	configure(t, uri, "interval", "1", "retain_versions", "3")
	var writers errgroup.Group
	var mu sync.Mutex
	want, doubtful := []int64{0}, []int64{}
	for i := range int64(4) {
		writers.Go(func() error {
			for _, id := range span(1+i*10, 11+i*10) {
				_, err := tryWrite(t.Context(), uri, lanceio.Append, params{}, people(id, id+1))
				if _, refused := errors.AsType[*lanceio.ConflictError](err); refused {
					continue
				} else if err != nil && !errors.Is(err, lanceio.ErrOutcomeUnknown) {
					return err
				}
				mu.Lock()
				if err == nil {
					want = append(want, id)
				} else { // it stalled for as long as three commits and their clean-ups took
					doubtful = append(doubtful, id)
				}
				mu.Unlock()
			}
			return nil
		})
	}
	require.NoError(t, writers.Wait())
	got := numbers(oracle.LanceDB(t).Dump(t, uri, 0), "id")
	require.ElementsMatch(t, append(want, slices.DeleteFunc(doubtful, func(id int64) bool { return !slices.Contains(got, id) })...), got)
}

func TestUpdateConfig(t *testing.T) {
	uri := newURI(t)
	write(t, uri, lanceio.Create, params{DataStorageVersion: "2.0", MaxRowsPerFile: 10}, people(0, 30))
	w, stale := backfill(t, uri, params{}), open(t, uri)
	oracle.Python(t, "import sys, lance; lance.dataset(sys.argv[1]).update_config({'theirs': '1', 'old': '2'})", uri)
	_, err := stale.UpdateConfig(t.Context(), map[string]string{"theirs": "2"})
	requireConflict(t, err, 2, "UpdateConfig", true)
	d, err := stale.UpdateConfig(t.Context(), map[string]string{"ours": "é"})
	require.NoError(t, err)
	_, err = d.UpdateConfig(t.Context(), map[string]string{"lance.auto_cleanup.older_than": "soon"})
	requireKind(t, err, failure.Invalid, "older_than", "soon")
	_, err = d.UpdateConfig(t.Context(), nil, "old")
	require.NoError(t, err)
	w.mustCommit(t)
	write(t, uri, lanceio.Overwrite, params{}, people(0, 1))
	require.Equal(t, "[('ours', 'é'), ('theirs', '1')]\n", oracle.Python(t, "import sys, lance; print(sorted(lance.dataset(sys.argv[1]).config().items()))", uri))
}

func TestMigrateManifestPaths(t *testing.T) {
	uri := newURI(t)
	require.ErrorIs(t, lanceio.MigrateManifestPaths(t.Context(), uri), lanceio.ErrNotFound)
	oracle.Pylance(t).Do(t, "create", uri, one(people(0, 2)), nil)
	oracle.Pylance(t).Do(t, "tag", uri, nil, args{"name": "first"})
	write(t, uri, lanceio.Append, params{}, people(2, 4))

	require.Error(t, lanceio.MigrateManifestPaths(hookedStore{putIfAbsent: func(put func() error) error {
		return errors.Join(put(), errors.New("crash"))
	}}.in(t.Context()), uri))
	_, err := tryWrite(t.Context(), uri, lanceio.Append, params{}, people(4, 5))
	requireKind(t, err, failure.Conflict, "both naming schemes")

	require.NoError(t, lanceio.MigrateManifestPaths(t.Context(), uri))
	require.Equal(t, []string{"18446744073709551613.manifest", "18446744073709551614.manifest"}, filesIn(uri, "_versions"))
	oracle.Pylance(t).Do(t, "append", uri, one(people(4, 5)), nil)
	requireRows(t, uri, people(0, 5))
	require.Equal(t, "2\n", oracle.Python(t, "import sys, lance; print(lance.dataset(sys.argv[1], version='first').count_rows())", uri))
}

func TestTransactionProperties(t *testing.T) {
	uri := newURI(t)
	w := prepare(t, uri, lanceio.Create, params{TransactionProperties: map[string]string{"source": "crawl", "job": "user"}}, people(0, 2))
	_, err := w.Commit(t.Context(), w.uuid, w.files, map[string]string{"job": "ingest"})
	require.NoError(t, err)
	deletes.run(t, uri)
	require.Equal(t, w.uuid+" [('job', 'ingest'), ('source', 'crawl')]\n", oracle.Python(t, `
import sys, lance
txn = lance.dataset(sys.argv[1]).read_transaction(1)
print(txn.uuid, sorted(txn.transaction_properties.items()))
`, uri))
	versions, err := open(t, uri).Versions(t.Context())
	require.NoError(t, err)
	require.Equal(t, lanceio.Version{
		Version: 1, Time: versions[0].Time, Rows: 2, Operation: "Overwrite", UUID: w.uuid, Properties: map[string]string{"source": "crawl", "job": "ingest"},
	}, versions[0])
	require.Equal(t, []any{"Delete", int64(1)}, []any{versions[1].Operation, versions[1].Rows})
	require.False(t, versions[1].Time.Before(versions[0].Time))
}

func TestStableRowIDsAndRowVersions(t *testing.T) {
	uri := newURI(t)
	write(t, uri, lanceio.Create, params{EnableStableRowIDs: true, MaxRowsPerFile: 10}, people(0, 20))
	write(t, uri, lanceio.Append, params{}, people(20, 30))
	backfill(t, uri, params{}).mustCommit(t)
	deletes.run(t, uri)
	compacts.run(t, uri)
	got, err := oracle.LanceDB(t).Read("dump", uri, args{
		"row_ids": true, "where": "id % 10 = 5", "columns": []string{"id", "_row_created_at_version", "_row_last_updated_at_version"},
	})
	require.NoError(t, err)
	require.Equal(t, [][]int64{{5, 15, 25}, {1, 1, 2}, {3, 3, 2}},
		[][]int64{numbers(got, "_rowid"), numbers(got, "_row_created_at_version"), numbers(got, "_row_last_updated_at_version")})
}

func TestBases(t *testing.T) {
	uri, plain, root, later := newURI(t), t.TempDir(), t.TempDir(), t.TempDir()
	counts := func() []int {
		return []int{len(filesIn(uri, "data")), len(filesIn(plain)), len(filesIn(root, "data")), len(filesIn(later))}
	}
	bases := []lanceio.Base{{ID: 1, Name: "hot", Path: plain}, {ID: 7, Name: "cold", Path: root, IsDatasetRoot: true}}
	w := prepare(t, uri, lanceio.Create, params{InitialBases: bases, TargetBases: []uint32{1, 7}, MaxRowsPerFile: 2}, people(0, 6))
	require.Equal(t, []string{plain, filepath.Join(root, "data")}, w.DataDirs())
	w.mustCommit(t)
	require.Equal(t, bases, open(t, uri).Bases())
	require.Equal(t, w.FileURI(w.files[1]), open(t, uri).Fragments()[1].Files[0].URI)
	write(t, uri, lanceio.Append, params{TargetBaseNamesOrPaths: []string{"cold"}, InitialBases: bases}, people(6, 7))
	write(t, uri, lanceio.Append, params{TargetBaseNamesOrPaths: []string{"file://" + plain + "/"}}, people(7, 8))
	write(t, uri, lanceio.Append, params{}, people(8, 9))
	require.Equal(t, []int{1, 3, 2, 0}, counts())
	requireRows(t, uri, people(0, 9))
	write(t, uri, lanceio.AddColumns, params{TargetBases: []uint32{7}}, doubled(span(0, 9)))
	require.Equal(t, []int{1, 3, 8, 0}, counts())
	deletes.run(t, uri)
	arrowtest.RequireSame(t, oracle.LanceDB(t).Dump(t, uri, 0), scanAll(t, uri))

	renamed := params{InitialBases: []lanceio.Base{{ID: 2, Name: "hot", Path: later}}, TargetBaseNamesOrPaths: []string{"hot"}}
	_, err := tryWrite(t.Context(), uri, lanceio.Append, renamed, people(0, 1))
	requireKind(t, err, failure.Invalid, "only create and overwrite")
	write(t, uri, lanceio.Overwrite, renamed, people(0, 1))
	write(t, uri, lanceio.Append, params{TargetBaseNamesOrPaths: []string{"hot"}}, people(1, 2))
	require.Equal(t, []int{1, 3, 8, 2}, counts())
	requireRows(t, uri, people(0, 2))
}

func TestOwnBucketAndCommitHandler(t *testing.T) {
	bucket := memblob.OpenBucket(nil)
	defer bucket.Close()
	_, err := tryWrite(t.Context(), "a/b", lanceio.Create, params{Bucket: bucket}, people(0, 1))
	requireKind(t, err, failure.Invalid, "commit handler")

	var seen []string
	p := params{Bucket: bucket, CommitHandler: func(ctx context.Context, v lanceio.PendingVersion) error {
		if seen = append(seen, fmt.Sprint(v.Version, " ", v.Key)); len(seen) == 2 {
			return fs.ErrExist
		}
		return lanceio.CreateIfAbsent(ctx, v)
	}, EnableV2ManifestPaths: new(false)}
	write(t, "a/b", lanceio.Create, p, people(0, 2))
	w := prepare(t, "a/b", lanceio.Append, p, people(2, 4))
	require.Equal(t, []string{"a/b/data"}, w.DataDirs())
	for _, lacking := range []params{{Bucket: bucket}, {CommitHandler: p.CommitHandler}} {
		w.Attach(lacking)
		_, err = w.commit(t.Context())
		requireKind(t, err, failure.Invalid)
	}
	w.Attach(p)
	w.mustCommit(t)
	require.Equal(t, []string{"1 _versions/1.manifest", "2 _versions/2.manifest", "2 _versions/2.manifest"}, seen)
	arrowtest.RequireSame(t, tableOf(people(0, 4)), scanAll(t, "a/b", lanceio.WithBucket(bucket)))

	copied := t.TempDir()
	objects, _, err := bucket.ListPage(t.Context(), blob.FirstPageToken, 100, nil)
	require.NoError(t, err)
	for _, object := range objects {
		data, err := bucket.ReadAll(t.Context(), object.Key)
		require.NoError(t, err)
		require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(copied, object.Key)), 0o700))
		require.NoError(t, os.WriteFile(filepath.Join(copied, object.Key), data, 0o600))
	}
	requireRows(t, filepath.Join(copied, "a", "b"), people(0, 4))
}

func TestSessionCachesManifests(t *testing.T) {
	uri := newURI(t)
	write(t, uri, lanceio.Create, params{}, people(0, 2))
	reads := 0
	ctx := hookedStore{open: func(key string) error {
		if strings.HasSuffix(key, ".manifest") {
			reads++
		}
		return nil
	}}.in(t.Context())
	rows := func(session *lanceio.Session, version uint64) int64 {
		d, err := lanceio.Open(ctx, uri, lanceio.WithSession(session), lanceio.AtVersion(version))
		require.NoError(t, err)
		return d.NumRows()
	}
	session, tiny := lanceio.NewSession(0), lanceio.NewSession(1)
	require.Equal(t, []int64{2, 2, 2}, []int64{rows(session, 0), rows(session, 1), rows(session, 0)})
	require.Equal(t, 1, reads)
	rows(tiny, 0)
	rows(tiny, 0)
	require.Equal(t, 3, reads)

	require.NoError(t, os.RemoveAll(uri))
	write(t, uri, lanceio.Create, params{}, people(0, 3))
	require.EqualValues(t, 3, rows(session, 1))
}
