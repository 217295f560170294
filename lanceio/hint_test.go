package lanceio_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/internal/foundation/storage"
	"github.com/lanceflow/lanceflow/internal/testkit/oracle"
	"github.com/lanceflow/lanceflow/internal/testkit/s3test"
	"github.com/lanceflow/lanceflow/lanceio"
	"github.com/lanceflow/lanceflow/lanceio/internal/manifest"
)

const hintKey = "_versions/latest_version_hint.json"

var keepOneVersion = map[string]string{"lance.auto_cleanup.interval": "1", "lance.auto_cleanup.retain_versions": "1"}

// heldByLanceDB returns a dataset of version 1 with the ids 0 and 1, which LanceDB has made and keeps open.
func heldByLanceDB(t *testing.T) string {
	uri := newURI(t)
	oracle.LanceDB(t).Do(t, "create", uri, one(people(0, 2)), nil)
	require.FileExists(t, filepath.Join(uri, hintKey))
	oracle.LanceDB(t).Do(t, "hold", uri, nil, nil)
	return uri
}

// requireHeldAppendLands has the open handle add the row with this id, after all lower ones.
func requireHeldAppendLands(t *testing.T, uri string, id int64) {
	t.Helper()
	oracle.LanceDB(t).Do(t, "append", uri, one(people(id, id+1)), args{"held": true})
	requireRows(t, uri, people(0, id+1))
}

// writeHint does what an official writer does some time after its commit.
func writeHint(t *testing.T, uri string, version int) {
	require.NoError(t, os.WriteFile(filepath.Join(uri, hintKey), fmt.Appendf(nil, `{"version":%d}`, version), 0o600))
}

// removeVersion is someone else's clean-up, which leaves the hint as it is.
func removeVersion(t *testing.T, uri string, version uint64) {
	require.NoError(t, os.Remove(filepath.Join(uri, manifest.V2.Key(version))))
}

// deleteHook lets a test step in before an object is deleted.
type deleteHook struct {
	storage.Store
	before func(key string) error
}

func (s deleteHook) Delete(ctx context.Context, key string) error {
	if err := s.before(key); err != nil {
		return err
	}
	return s.Store.Delete(ctx, key)
}

func beforeDeletes(ctx context.Context, before func(key string) error) context.Context {
	return storage.WithWrapper(ctx, func(inner storage.Store) storage.Store { return deleteHook{inner, before} })
}

func TestOpenHandleDoesNotCommitIntoAGap(t *testing.T) {
	t.Run("after our clean-up", func(t *testing.T) {
		uri := heldByLanceDB(t)
		_, err := open(t, uri).UpdateConfig(t.Context(), keepOneVersion)
		require.NoError(t, err)
		write(t, uri, lanceio.Append, params{}, people(2, 3))
		require.Equal(t, []uint64{3}, versionNumbers(t, uri))
		requireHeldAppendLands(t, uri, 3)
	})

	t.Run("after crashes right behind our manifests", func(t *testing.T) {
		uri := heldByLanceDB(t)
		for id := range int64(2) {
			ctx, crash := context.WithCancel(t.Context())
			store := hookedStore{putIfAbsent: func(put func() error) error { defer crash(); return put() }}
			_, err := prepare(t, uri, lanceio.Append, params{}, people(2+id, 3+id)).commit(store.in(ctx))
			require.ErrorIs(t, err, lanceio.ErrOutcomeUnknown)
		}
		removeVersion(t, uri, 2)
		requireHeldAppendLands(t, uri, 4)
	})

	t.Run("after a hint that is written during our commit", func(t *testing.T) {
		uri := heldByLanceDB(t)
		write(t, uri, lanceio.Append, params{}, people(2, 3))
		store := hookedStore{putIfAbsent: func(put func() error) error { writeHint(t, uri, 1); return put() }}
		_, err := prepare(t, uri, lanceio.Append, params{}, people(3, 4)).commit(store.in(t.Context()))
		require.NoError(t, err)
		removeVersion(t, uri, 2)
		requireHeldAppendLands(t, uri, 4)
	})

	t.Run("after a commit that is found again", func(t *testing.T) {
		uri := heldByLanceDB(t)
		write(t, uri, lanceio.Append, params{}, people(2, 3))
		w := prepare(t, uri, lanceio.Append, params{}, people(3, 4))
		w.mustCommit(t)
		writeHint(t, uri, 1)
		require.EqualValues(t, 3, w.mustCommit(t).Version)
		removeVersion(t, uri, 2)
		requireHeldAppendLands(t, uri, 4)
	})

	t.Run("after a hint that is written during our clean-up", func(t *testing.T) {
		uri := heldByLanceDB(t)
		_, err := open(t, uri).UpdateConfig(t.Context(), keepOneVersion)
		require.NoError(t, err)
		ctx := beforeDeletes(t.Context(), func(key string) error {
			if strings.HasSuffix(key, ".manifest") {
				writeHint(t, uri, 1)
			}
			return nil
		})
		_, err = tryWrite(ctx, uri, lanceio.Append, params{}, people(2, 3))
		require.NoError(t, err)
		requireHeldAppendLands(t, uri, 3)
	})
}

func TestHintThatCannotBeRemovedStopsCommitAndCleanup(t *testing.T) {
	uri := newURI(t)
	_, err := write(t, uri, lanceio.Create, params{}, people(0, 2)).UpdateConfig(t.Context(), keepOneVersion)
	require.NoError(t, err)
	refuse := func(key string) error {
		if key == hintKey {
			return errors.New("refused")
		}
		return nil
	}
	w := prepare(t, uri, lanceio.Append, params{}, people(2, 3))
	writeHint(t, uri, 2)
	_, err = w.commit(beforeDeletes(t.Context(), refuse))
	require.ErrorContains(t, err, "version hint")
	require.Equal(t, []uint64{2}, versionNumbers(t, uri))

	// One that appears later leaves the commit standing, and the old versions too.
	require.NoError(t, os.Remove(filepath.Join(uri, hintKey)))
	late := hookedStore{putIfAbsent: func(put func() error) error { writeHint(t, uri, 2); return put() }}
	result, err := w.commit(storage.WithWrapper(t.Context(), func(inner storage.Store) storage.Store {
		hooked := late
		hooked.Store = deleteHook{inner, refuse}
		return hooked
	}))
	require.NoError(t, err)
	require.Len(t, result.Warnings, 1)
	require.Contains(t, result.Warnings[0], "version hint")
	require.Equal(t, []uint64{2, 3}, versionNumbers(t, uri))
}

// Official Lance also uses the hint on S3 Express.
func TestHintInABucketIsRemoved(t *testing.T) {
	server := s3test.Start(t)
	server.Setenv(t)
	uri := server.Bucket(t) + "/data.lance"
	write(t, uri, lanceio.Create, params{}, people(0, 2))
	store, err := storage.Open(t.Context(), uri)
	require.NoError(t, err)
	require.NoError(t, storage.Put(t.Context(), store, hintKey, []byte(`{"version":1}`)))
	write(t, uri, lanceio.Append, params{}, people(2, 3))
	_, err = store.Stat(t.Context(), hintKey)
	require.ErrorIs(t, err, fs.ErrNotExist)
	requireRows(t, uri, people(0, 3))
}
