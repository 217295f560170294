package engine

import (
	"bytes"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/internal/job/catalog"
	"github.com/lanceflow/lanceflow/lanceio"
)

func (s site) copy(from, to string) {
	require.NoError(s.t, os.CopyFS(s.path(to), os.DirFS(s.path(from))))
}

func (s site) collect(target string) Collection {
	s.t.Helper()
	collection, err := New(catalog.Kinds{}, nil, nil).Collect(s.t.Context(), s.path(target), time.Now().Add(time.Hour), false)
	require.NoError(s.t, err)
	return collection
}

// requireAssets checks that each row's image is where the row says, and returns the paths.
func (s site) requireAssets(target string) (paths []string) {
	s.t.Helper()
	ds, err := lanceio.Open(s.t.Context(), s.path(target))
	require.NoError(s.t, err)
	reader, err := ds.Scan(s.t.Context(), lanceio.ScanOptions{Columns: []string{"image"}})
	require.NoError(s.t, err)
	defer reader.Release()
	for reader.Next() {
		column := reader.RecordBatch().Column(0).(*array.String)
		for row := range column.Len() {
			require.FileExists(s.t, column.Value(row))
			paths = append(paths, strings.Clone(column.Value(row)))
		}
	}
	require.NoError(s.t, reader.Err())
	return paths
}

func (s site) ingestTo(target, keys string) *runner {
	return newRunner(s.t, s.pipeline("'read': {'uri': '~/in', 'target_shard_bytes': 1}, 'write': {'uri': '~/"+target+"', "+keys+"}"), nil)
}

const (
	inBase     = "'params': {'initial_bases': [{'id': 1, 'path': '~/base'}], 'target_bases': [1]}"
	withAssets = "'assets': {'columns': ['image']}"
)

// asFirstRelease takes out of a target's records what the first release did not write.
func (s site) asFirstRelease(target string) {
	added := regexp.MustCompile(`,"(for|real|place|run)":"[^"]*"|,"input":\{[^}]*\}|,"inputs":\[\{.*\}\](,"result")`)
	for _, path := range s.files(target + "/_jobs") {
		data, err := os.ReadFile(path)
		require.NoError(s.t, err)
		if strings.HasSuffix(path, "/job.json") && bytes.Contains(data, []byte(`"origin"`)) {
			defer os.RemoveAll(filepath.Dir(path))
		}
		require.NoError(s.t, os.WriteFile(path, added.ReplaceAll(data, []byte("$2")), 0o666))
	}
}

func TestCopyBehindTheOriginalsLinkLeavesItsBaseAlone(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	require.NoError(t, os.Mkdir(s.path("a"), 0o777))
	require.NoError(t, os.Symlink("a", s.path("current")))
	r := s.ingestTo("current/out.lance", inBase)
	r.open()
	s.copy("a", "b")
	r.run()
	require.NoError(t, os.Remove(s.path("current")))
	require.NoError(t, os.Symlink("b", s.path("current")))
	s.ingestTo("current/out.lance", inBase).run()
	s.collect("current/out.lance")
	require.Equal(t, idRange(0, 30), s.column("a/out.lance", "id"))
	require.Equal(t, idRange(0, 30), s.column("b/out.lance", "id"))
}

func TestCopyAndOriginalLeaveEachOthersFilesInABaseAlone(t *testing.T) {
	t.Parallel()
	for name, use := range map[string]func(site){
		"gc":      func(s site) { s.collect("copy.lance") },
		"--fresh": func(s site) { s.ingestTo("copy.lance", inBase).fresh().run() },
		"resume":  func(s site) { s.ingestTo("copy.lance", inBase).run() },
	} {
		for _, early := range []bool{false, true} {
			s := newSite(t)
			r := s.ingestTo("out.lance", inBase)
			_, err := r.shard(r.open().First, 0)
			require.NoError(t, err)
			if early {
				s.asFirstRelease("out.lance")
			}
			s.copy("out.lance", "copy.lance")
			require.Equal(t, 1, r.run()[0].ShardsReused)
			use(s)
			s.collect("out.lance")
			if name != "gc" {
				s.collect("copy.lance")
				require.Equal(t, idRange(0, 30), s.column("copy.lance", "id"), name)
			}
			require.Equal(t, idRange(0, 30), s.column("out.lance", "id"), name)
		}
	}
}

func TestGCCollectsInABase(t *testing.T) {
	t.Parallel()
	for _, early := range []bool{false, true} {
		s := newSite(t)
		s.ingestTo("out.lance", inBase).upToCommit()
		if early {
			s.asFirstRelease("out.lance")
		}
		require.Len(t, s.files("base"), 3)
		s.collect("out.lance")
		require.Empty(t, s.files("base"))
	}
}

// A backup goes through a folder in order, and so takes _jobs before _versions and data.
func TestCopyWhoseRecordsAreOlderThanItsCommit(t *testing.T) {
	t.Parallel()
	for _, at := range []string{"/plans/shards", "/receipts/", "/outcome/", ".manifest"} {
		for _, resume := range []bool{false, true} {
			if resume && at == "/plans/shards" {
				continue // such records do not show that the stage had a plan
			}
			s := newSite(t)
			s.ingestTo("out.lance", withAssets).withID().run()
			appender := func() *runner { return s.ingestTo("out.lance", withAssets+", 'mode': 'append'") }
			appender().through(before("put", at, func() { s.copy("out.lance/_jobs", "jobs") })).run()
			require.NoError(t, os.RemoveAll(s.path("out.lance/_jobs")))
			s.copy("jobs", "out.lance/_jobs")
			s.copy("out.lance", "copy.lance")
			if resume {
				require.True(t, appender().run()[0].Skipped)
			}
			for _, target := range []string{"copy.lance", "out.lance"} {
				s.collect(target)
				require.Equal(t, appendedOnce, s.column(target, "id"), at)
				require.Len(t, s.requireAssets(target), 60)
			}
		}
	}
}

func TestCopyThatHasOnlyAnEarlierClaim(t *testing.T) {
	t.Parallel()
	s, appender := appendSite(t)
	_, err := appender().through(dieAt(".manifest", false)).try()
	require.ErrorIs(t, err, errLost)
	s.copy("out.lance/_jobs", "jobs")
	s.writeIDs("in/2.parquet", 20, 25)
	appender().run()
	require.NoError(t, os.RemoveAll(s.path("out.lance/_jobs")))
	s.copy("jobs", "out.lance/_jobs")
	s.collect("out.lance")
	require.Equal(t, append(idRange(0, 30), idRange(0, 25)...), s.column("out.lance", "id"))
}

func TestMovedTargetKeepsTheShardsThatDoNotNameIt(t *testing.T) {
	t.Parallel()
	for keys, reused := range map[string]int{withAssets: 0, "'mode': 'create'": 3} {
		for _, early := range []bool{false, true} {
			s := newSite(t)
			s.ingestTo("before.lance", keys).upToCommit()
			if early {
				s.asFirstRelease("before.lance")
			}
			require.NoError(t, os.Rename(s.path("before.lance"), s.path("out.lance")))
			require.Equal(t, reused, s.ingestTo("out.lance", keys).run()[0].ShardsReused)
			s.requireDataset(1, idRange(0, 30))
			if keys == withAssets {
				require.ElementsMatch(t, s.files("out.lance/assets"), s.requireAssets("out.lance"))
			}
		}
	}
}

func TestGCAndFreshMakeRoomOnAFullDisk(t *testing.T) {
	t.Parallel()
	for _, fresh := range []bool{false, true} {
		s, appender := appendSite(t)
		appender().upToCommit()
		// There is room for as many files as have been deleted.
		var room atomic.Int64
		r := appender().fresh().through(func(op, uri string, do func() error) error {
			if op == "delete" {
				room.Add(1)
			} else if (op == "put" || op == "create") && room.Add(-1) < 0 {
				room.Add(1)
				return &os.PathError{Op: op, Path: uri, Err: syscall.ENOSPC}
			}
			return do()
		})
		if fresh {
			_, _ = r.engine.OpenJob(r.ctx, r.request)
		} else {
			_, err := New(catalog.Kinds{}, nil, nil).Collect(r.ctx, s.path("out.lance"), time.Now().Add(time.Hour), false)
			require.NoError(t, err)
		}
		require.Len(t, s.files("out.lance/data"), 3)
		receipts, _ := filepath.Glob(s.path("out.lance/_jobs/*/stages/*/work/receipts/*"))
		require.Empty(t, receipts)
		appender().run()
		s.requireDataset(2, appendedOnce)
	}
}
