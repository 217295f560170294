package lanceio_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/foundation/storage"
	"github.com/lanceflow/lanceflow/internal/testkit/oracle"
	"github.com/lanceflow/lanceflow/lanceio"
	"github.com/lanceflow/lanceflow/lanceio/internal/manifest"
)

// official is one operation of official Lance.
type official struct {
	op   string
	args args
}

func (o official) run(t *testing.T, uri string) uint64 {
	t.Helper()
	lance := oracle.LanceDB(t)
	if o.op == "patch" {
		lance = oracle.Pylance(t)
	}
	return lance.Do(t, o.op, uri, o.data(), o.args)
}

func (o official) data() []arrow.RecordBatch {
	switch o.op {
	case "patch":
		column := o.args["column"].(string)
		return one(generate("id: int64, "+column+": int64", []int64{12}, func(id int64) args { return args{"id": id, column: 5} }))
	case "append", "overwrite", "upsert":
		return one(people(100, 103))
	}
	return nil
}

var (
	appends    = official{"append", nil}
	deletes    = official{"delete", args{"where": "id = 1"}}
	updates    = official{"update", args{"where": "id = 2", "values": args{"score": "-5"}}}
	compacts   = official{"compact", nil}
	indexes    = official{"scalar_index", args{"name": "score"}}
	addsColumn = official{"add_column", args{"name": "extra", "sql": "nullif(id, 3)"}}
	overwrites = official{"overwrite", nil}
	restores   = official{"restore", args{"version": 1}}
)

func TestAppendOverOtherCommits(t *testing.T) {
	for name, c := range map[string]struct {
		meanwhile []official
		conflict  string
		retryable bool
	}{
		"compatible": {meanwhile: []official{appends, deletes, updates, indexes, compacts, addsColumn}},
		"overwrite":  {meanwhile: []official{overwrites}, conflict: "Overwrite"},
		"restore":    {meanwhile: []official{appends, restores}, conflict: "Restore"},
		"rename":     {meanwhile: []official{{"rename_column", args{"name": "name", "to": "title"}}}, conflict: "Project", retryable: true},
		"required column": {
			meanwhile: []official{{"add_column", args{"name": "one", "sql": "1"}}}, conflict: "Merge", retryable: true,
		},
		"reused field id": {
			meanwhile: []official{{"drop_column", args{"name": "tags"}}, compacts, addsColumn}, conflict: "Merge", retryable: true,
		},
	} {
		t.Run(name, func(t *testing.T) {
			uri := newURI(t)
			write(t, uri, lanceio.Create, params{MaxRowsPerFile: 5, EnableStableRowIDs: true}, people(0, 10))
			w, latest := prepare(t, uri, lanceio.Append, params{}, people(50, 53)), uint64(0)
			for _, other := range c.meanwhile {
				latest = other.run(t, uri)
			}
			before := numbers(scanAll(t, uri), "id")
			result, err := w.commit(t.Context())
			if c.conflict != "" {
				requireConflict(t, err, latest, c.conflict, c.retryable)
				require.Equal(t, latest, open(t, uri).Version())
				return
			}
			require.NoError(t, err)
			require.Equal(t, latest+1, result.Version)
			got, err := oracle.LanceDB(t).Read("dump", uri, args{"row_ids": true})
			require.NoError(t, err)
			require.Equal(t, append(before, 50, 51, 52), numbers(got, "id"))
			require.Len(t, slices.Compact(slices.Sorted(slices.Values(numbers(got, "_rowid")))), len(before)+3)
		})
	}
}

func TestCreateAndOverwriteOverOtherCommits(t *testing.T) {
	uri := newURI(t)
	create, overwrite := prepare(t, uri, lanceio.Create, params{}, people(0, 2)), prepare(t, uri, lanceio.Overwrite, params{}, people(2, 4))
	older := prepare(t, uri, lanceio.Overwrite, params{DataStorageVersion: "2.0"}, people(4, 6))
	oracle.LanceDB(t).Do(t, "create", uri, one(doubled(span(0, 3))), args{"v2_manifest_names": false})

	_, err := create.commit(t.Context())
	require.ErrorIs(t, err, lanceio.ErrExists)
	_, err = older.commit(t.Context())
	requireConflict(t, err, 1, "Overwrite", true)
	require.EqualValues(t, 2, overwrite.mustCommit(t).Version)
	requireRows(t, uri, people(2, 4))
}

func TestOverwriteThatRequiresAnUnchangedDataset(t *testing.T) {
	for operation, other := range map[string]official{
		"Append": appends, "Delete": deletes, "Update": updates, "Merge": addsColumn, "Overwrite": overwrites, "Restore": restores, "": compacts,
	} {
		uri := newURI(t)
		write(t, uri, lanceio.Create, params{MaxRowsPerFile: 2}, people(0, 4))
		w := prepare(t, uri, lanceio.Overwrite, params{RequireUnchanged: true}, people(4, 6))
		indexes.run(t, uri)
		version := other.run(t, uri)
		if _, err := w.commit(t.Context()); operation == "" {
			require.NoError(t, err)
		} else {
			requireConflict(t, err, version, operation, false)
		}
	}
	_, err := tryWrite(t.Context(), newURI(t), lanceio.Create, params{RequireUnchanged: true}, people(0, 1))
	requireKind(t, err, failure.Invalid, "RequireUnchanged")
}

func TestCommitRefusesWhatItCannotJudge(t *testing.T) {
	uri := newURI(t)
	write(t, uri, lanceio.Create, params{}, people(0, 2))
	w := prepare(t, uri, lanceio.Append, params{}, people(2, 4))
	forge(t, uri, func(*manifest.Manifest) {})
	_, err := w.commit(t.Context())
	requireConflict(t, err, 2, "Unknown", false)

	w = prepare(t, uri, lanceio.Append, params{}, people(2, 4))
	forge(t, uri, func(m *manifest.Manifest) {
		m.WriterFlags, m.TransactionFile = 1<<15, "append.txn"
		require.NoError(t, os.WriteFile(filepath.Join(uri, "_transactions", m.TransactionFile), []byte{0xa2, 0x06, 0}, 0o600))
	})
	_, err = w.commit(t.Context())
	requireKind(t, err, failure.Unsupported, "non-reusable field ids")
}

func TestCommitToARecreatedDataset(t *testing.T) {
	uri := newURI(t)
	write(t, uri, lanceio.Create, params{}, people(0, 2))
	w := prepare(t, uri, lanceio.Append, params{}, people(2, 4))
	require.NoError(t, os.RemoveAll(filepath.Join(uri, "_versions")))
	_, err := w.commit(t.Context())
	require.ErrorIs(t, err, lanceio.ErrNotFound)
	write(t, uri, lanceio.Create, params{}, doubled(span(0, 2)))
	_, err = w.commit(t.Context())
	requireConflict(t, err, 1, "Overwrite", false)
}

func TestLostReplies(t *testing.T) {
	broken := errors.New("connection reset")
	for name, fault := range map[string]func(put func() error) error{
		"stored, but told it exists": func(put func() error) error { return errors.Join(put(), fs.ErrExist) },
		"stored, but told nothing":   func(put func() error) error { return errors.Join(put(), broken) },
		"not stored, told it exists": func(func() error) error { return fs.ErrExist },
		"not stored":                 func(func() error) error { return broken },
	} {
		t.Run(name, func(t *testing.T) {
			uri := newURI(t)
			for i, mode := range []lanceio.Mode{lanceio.Create, lanceio.Overwrite, lanceio.Append} {
				calls := 0
				ctx := hookedStore{putIfAbsent: func(put func() error) error {
					if calls++; calls == 1 {
						return fault(put)
					}
					return put()
				}}.in(t.Context())
				d, err := tryWrite(ctx, uri, mode, params{}, people(int64(i), int64(i+1)))
				require.NoError(t, err)
				require.EqualValues(t, i+1, d.Version())
			}
			requireRows(t, uri, people(1, 3))
			require.Len(t, filesIn(uri, "_transactions"), 3)
		})
	}
}

func TestAnUnknownOutcomeIsResolvedLater(t *testing.T) {
	uri := newURI(t)
	write(t, uri, lanceio.Create, params{}, people(0, 2))
	w := prepare(t, uri, lanceio.Append, params{}, people(2, 4))
	find := func() (uint64, bool) {
		version, found, err := lanceio.FindCommit(t.Context(), uri, w.uuid, w.ReadVersion(), w.names())
		require.NoError(t, err)
		return version, found
	}
	_, err := w.commit(hookedStore{putIfAbsent: func(func() error) error { return errors.New("timeout") }}.in(t.Context()))
	require.ErrorIs(t, err, lanceio.ErrOutcomeUnknown)
	requireKind(t, err, "", "timeout")
	_, found := find()
	require.False(t, found)

	appends.run(t, uri)
	ctx, crash := context.WithCancel(t.Context())
	_, err = w.commit(hookedStore{putIfAbsent: func(put func() error) error {
		defer crash()
		return errors.Join(put(), context.Canceled)
	}}.in(ctx))
	require.ErrorIs(t, err, lanceio.ErrOutcomeUnknown)

	// Even a later commit that would conflict does not hide it.
	overwrites.run(t, uri)
	version, found := find()
	require.Equal(t, []any{uint64(3), true}, []any{version, found})
	require.EqualValues(t, 3, w.mustCommit(t).Version)
	require.EqualValues(t, 4, open(t, uri).Version())
}

func TestWriteKeepsItsFilesWhileTheOutcomeIsUnknown(t *testing.T) {
	uri := newURI(t)
	ctx, crash := context.WithCancel(t.Context())
	_, err := tryWrite(hookedStore{putIfAbsent: func(put func() error) error {
		defer crash()
		return errors.Join(put(), context.Canceled)
	}}.in(ctx), uri, lanceio.Create, params{}, people(0, 3))
	require.ErrorIs(t, err, lanceio.ErrOutcomeUnknown)
	requireRows(t, uri, people(0, 3))
}

// keepOnlyLatest has official Lance remove every version but the latest.
func keepOnlyLatest(t *testing.T, uri string) {
	oracle.Python(t, "import sys, datetime, lance; lance.dataset(sys.argv[1]).cleanup_old_versions(datetime.timedelta(0))", uri)
	require.Len(t, versionNumbers(t, uri), 1)
}

func TestFindingACommitAfterCleanup(t *testing.T) {
	for _, c := range []struct {
		landed, compacted bool
		want              string
	}{{true, false, "found"}, {false, false, "absent"}, {false, true, "absent"}, {true, true, "unknown"}} {
		t.Run(fmt.Sprintf("%+v", c), func(t *testing.T) {
			uri := newURI(t)
			write(t, uri, lanceio.Create, params{DataStorageVersion: "2.0"}, people(0, 2))
			w := prepare(t, uri, lanceio.Append, params{}, people(2, 4))
			if c.landed {
				w.mustCommit(t)
			}
			appends.run(t, uri)
			latest := appends.run(t, uri)
			if c.compacted {
				latest = compacts.run(t, uri)
			}
			keepOnlyLatest(t, uri)

			version, found, findErr := lanceio.FindCommit(t.Context(), uri, w.uuid, 1, w.names())
			result, err := w.commit(t.Context())
			require.Equal(t, latest, open(t, uri).Version())
			require.Equal(t, c.want == "found", found)
			switch c.want {
			case "found":
				require.NoError(t, errors.Join(findErr, err))
				require.Equal(t, []uint64{latest, latest}, []uint64{version, result.Version})
			case "unknown":
				require.ErrorIs(t, findErr, lanceio.ErrOutcomeUnknown)
				require.ErrorIs(t, err, lanceio.ErrOutcomeUnknown)
			default:
				require.NoError(t, findErr)
				requireConflict(t, err, 2, "Unknown", true)
				w.WritePlan = plan(t, uri, lanceio.Append, people(0, 0).Schema(), params{}).WritePlan
				w.mustCommit(t)
				requireRows(t, uri, people(0, 2), people(100, 103), people(100, 103), people(2, 4))
			}
		})
	}
}

func TestReplacedValuesLeaveNoProofAfterCleanup(t *testing.T) {
	uri := newURI(t)
	write(t, uri, lanceio.Create, params{DataStorageVersion: "2.0"}, people(0, 2))
	rescore := func() *pending {
		scores := generate("score: int64", span(0, 2), func(id int64) args { return args{"score": id} })
		w := plan(t, uri, lanceio.AddColumns, scores.Schema(), params{ReplaceColumns: true})
		w.addFile(t, 0, scores)
		w.mustCommit(t)
		return w
	}
	w := rescore()
	rescore()
	keepOnlyLatest(t, uri)
	_, _, err := lanceio.FindCommit(t.Context(), uri, w.uuid, 1, w.names())
	require.ErrorIs(t, err, lanceio.ErrOutcomeUnknown)
	_, err = w.commit(t.Context())
	require.ErrorIs(t, err, lanceio.ErrOutcomeUnknown)
}

func TestNewRowsAreRuledOutByTheFragmentsThatRemain(t *testing.T) {
	uri := newURI(t)
	write(t, uri, lanceio.Create, params{DataStorageVersion: "2.0"}, people(0, 2))
	w := prepare(t, uri, lanceio.Append, params{}, people(2, 4))
	appends.run(t, uri)
	appends.run(t, uri)
	keepOnlyLatest(t, uri)
	require.NoError(t, os.RemoveAll(filepath.Join(uri, "data", w.names()[0])))
	_, found, err := lanceio.FindRowsCommit(t.Context(), uri, w.uuid, 1, w.names())
	require.NoError(t, err)
	require.False(t, found)
}

func TestAStalledCommitDoesNotHideBelowTheLatest(t *testing.T) {
	uri := newURI(t)
	write(t, uri, lanceio.Create, params{AutoCleanup: &lanceio.AutoCleanup{Interval: 1}}, people(0, 1))
	stalled := false
	d, err := tryWrite(hookedStore{putIfAbsent: func(put func() error) error {
		if !stalled {
			// Versions 2 and 3 come and 2 goes, so that our create of it succeeds.
			stalled = true
			write(t, uri, lanceio.Append, params{}, people(1, 2))
			write(t, uri, lanceio.Append, params{}, people(2, 3))
		}
		return put()
	}}.in(t.Context()), uri, lanceio.Append, params{}, people(3, 4))
	require.NoError(t, err)
	require.EqualValues(t, 4, d.Version())
	requireRows(t, uri, people(0, 4))
}

// stallingStore calls stall after each listing, and before each write that is no commit.
type stallingStore struct {
	storage.Store
	stall func()
}

func (s stallingStore) List(ctx context.Context, dir string) ([]storage.Info, error) {
	defer s.stall()
	return s.Store.List(ctx, dir)
}

func (s stallingStore) Create(ctx context.Context, key string, options storage.WriteOptions) (storage.Writer, error) {
	s.stall()
	return s.Store.Create(ctx, key, options)
}

func TestALongStallBringsNoRemovedVersionBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for at := 1; ; at++ {
			uri := newURI(t)
			write(t, uri, lanceio.Create, params{}, people(0, 1))
			calls, creates := 0, 0
			stall := func() {
				if calls++; calls == at && creates == 0 {
					write(t, uri, lanceio.Append, params{}, people(1, 2))
					write(t, uri, lanceio.Append, params{}, people(2, 3))
					time.Sleep(time.Minute)
					_, err := lanceio.Cleanup(t.Context(), uri, lanceio.CleanupParams{})
					require.NoError(t, err)
				}
			}
			count := func(put func() error) error { creates++; return put() }
			d, err := tryWrite(storage.WithWrapper(t.Context(), func(inner storage.Store) storage.Store {
				return stallingStore{hookedStore{Store: inner, putIfAbsent: count}, stall}
			}), uri, lanceio.Append, params{}, people(3, 4))
			require.NoError(t, err, "a stall at call %d", at)
			require.Equal(t, 1, creates, "a stall at call %d", at)
			if d.Version() == 2 { // the commit had no call left to stall at
				require.Greater(t, at, 4)
				return
			}
			require.EqualValues(t, 4, d.Version())
		}
	})
}

func TestCreatorsWithDifferentNamingSchemes(t *testing.T) {
	for _, lostReply := range []error{nil, fs.ErrExist} {
		uri := newURI(t)
		_, err := tryWrite(hookedStore{putIfAbsent: func(put func() error) error {
			oracle.Pylance(t).Do(t, "create", uri, one(people(5, 7)), nil)
			return errors.Join(put(), lostReply)
		}}.in(t.Context()), uri, lanceio.Create, params{}, people(0, 2))
		require.ErrorIs(t, err, lanceio.ErrExists)
		require.NotErrorIs(t, err, lanceio.ErrOutcomeUnknown)
		requireRows(t, uri, people(5, 7))
	}
}

func TestTwinsCommitOnce(t *testing.T) {
	uri := newURI(t)
	write(t, uri, lanceio.Create, params{}, people(0, 1))
	for round := range int64(5) {
		w := prepare(t, uri, lanceio.Append, params{}, people(round+1, round+2))
		var twins errgroup.Group
		for range 4 {
			twins.Go(func() error {
				result, err := w.commit(t.Context())
				if err == nil && result.Version != uint64(round+2) {
					err = fmt.Errorf("got version %d in round %d", result.Version, round)
				}
				return err
			})
		}
		require.NoError(t, twins.Wait())
	}
	requireRows(t, uri, people(0, 6))
	require.Len(t, filesIn(uri, "_transactions"), 6)
}

const appendsEach = 6

// TestMain lets the test binary serve as one of several racing writers.
func TestMain(m *testing.M) {
	uri := os.Getenv("LANCEIO_TEST_APPEND_TO")
	if uri == "" {
		os.Exit(m.Run())
	}
	first, _ := strconv.ParseInt(os.Args[1], 10, 64)
	for id := first; id < first+appendsEach; id++ {
		if _, err := tryWrite(context.Background(), uri, lanceio.Append, params{}, people(id, id+1)); err != nil {
			fmt.Println(err)
			os.Exit(1)
		}
	}
}

func TestEightProcessesLoseNoCommit(t *testing.T) {
	rivals := []*oracle.Oracle{oracle.LanceDB(t), oracle.LanceDB(t).Separate(t), oracle.Pylance(t)}
	for _, v2Names := range []bool{true, false} {
		uri := newURI(t)
		write(t, uri, lanceio.Create, params{DataStorageVersion: "2.0", EnableV2ManifestPaths: &v2Names, EnableStableRowIDs: v2Names}, people(0, 1))
		for _, rival := range rivals {
			rival.Dump(t, uri, 0)
		}
		var writers errgroup.Group
		for i := range 8 {
			first := int64(1 + i*appendsEach)
			writers.Go(func() (err error) {
				if i >= len(rivals) {
					child := exec.CommandContext(t.Context(), os.Args[0], fmt.Sprint(first))
					child.Env, child.Stdout = append(os.Environ(), "LANCEIO_TEST_APPEND_TO="+uri), os.Stdout
					return child.Run()
				}
				for id := first; id < first+appendsEach && err == nil; id++ {
					_, err = rivals[i].Call("append", uri, one(people(id, id+1)), nil)
				}
				return err
			})
		}
		require.NoError(t, writers.Wait())
		got, err := oracle.LanceDB(t).Read("dump", uri, args{"row_ids": true})
		require.NoError(t, err)
		require.ElementsMatch(t, span(0, 1+8*appendsEach), numbers(got, "id"))
		require.Len(t, slices.Compact(slices.Sorted(slices.Values(numbers(got, "_rowid")))), 1+8*appendsEach)
		require.Len(t, versionNumbers(t, uri), 1+8*appendsEach)
	}
}
