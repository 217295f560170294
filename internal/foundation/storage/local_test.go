package storage_test

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/foundation/storage"
)

func link(t *testing.T, target, name string) {
	t.Helper()
	require.NoError(t, os.Symlink(target, name))
}

func TestOpeningCreatesNothing(t *testing.T) {
	t.Chdir(t.TempDir())
	store := open(t, t.Context(), "a/b")
	require.Empty(t, walk(t, store, ""))
	require.True(t, filepath.IsAbs(store.URI("c")))
	require.NoDirExists(t, "a")
}

func TestLinksAreFollowedButNotByDeleteAll(t *testing.T) {
	dir := t.TempDir()
	store := open(t, t.Context(), dir)
	put(t, store, "real/f", "view/own")
	link(t, "../real", dir+"/view/folder")
	link(t, "../real/f", dir+"/view/file")
	link(t, "../gone", dir+"/view/broken")

	require.Equal(t, []string{"view/broken", "view/file", "view/folder/f", "view/own"}, walk(t, store, "view"))
	entries, err := store.List(t.Context(), "view")
	require.NoError(t, err)
	info, err := store.Stat(t.Context(), "view/file")
	require.NoError(t, err)
	require.Equal(t, entries[1], info)
	require.EqualValues(t, len("real/f"), info.Size)
	_, err = store.Open(t.Context(), "view/broken", 0)
	require.ErrorIs(t, err, fs.ErrNotExist)

	require.NoError(t, storage.DeleteAll(t.Context(), store, "view"))
	require.NoDirExists(t, dir+"/view")
	require.FileExists(t, dir+"/real/f")
}

func TestWalkRefusesALoop(t *testing.T) {
	dir := t.TempDir()
	store := open(t, t.Context(), dir)
	put(t, store, "a/f")
	link(t, "..", dir+"/a/up")
	_, err := storage.Walk(t.Context(), store, "")
	requireKind(t, failure.BadInput, err, "loop")
}

func TestUnreadableFolderIsNotEmpty(t *testing.T) {
	dir := t.TempDir()
	store := open(t, t.Context(), dir)
	link(t, "self", dir+"/self")
	_, err := store.List(t.Context(), "self")
	requireKind(t, failure.Invalid, err, dir+"/self")

	if os.Geteuid() == 0 {
		return // permissions do not bind root
	}
	put(t, store, "locked/f")
	require.NoError(t, os.Chmod(dir+"/locked", 0))
	defer func() { require.NoError(t, os.Chmod(dir+"/locked", 0o700)) }()
	for _, err := range tryEverything(t.Context(), store, "locked/f") {
		requireKind(t, storage.Denied, err, dir+"/locked")
	}
}

func TestSomethingInTheWayOfAWrite(t *testing.T) {
	store := open(t, t.Context(), t.TempDir())
	put(t, store, "file", "folder/f")
	requireKind(t, failure.Invalid, storage.Put(t.Context(), store, "file/a/b", nil), "not a directory")
	requireKind(t, failure.Invalid, store.PutIfAbsent(t.Context(), "file/a", nil), "not a directory")
	requireKind(t, failure.Invalid, storage.Put(t.Context(), store, "folder", nil), "is a directory")
	require.Equal(t, []string{"file", "folder/f"}, walk(t, store, ""))
}

func TestUnfinishedFileShowsItsName(t *testing.T) {
	dir := t.TempDir()
	store := open(t, t.Context(), dir)
	w, err := store.Create(t.Context(), "d/1.manifest", storage.WriteOptions{})
	require.NoError(t, err)
	defer w.Abort()
	require.Regexp(t, `^d/\.tmp-1\.manifest-[0-9a-f]{16}$`, walk(t, store, "")[0])

	require.NoError(t, storage.DeleteAll(t.Context(), store, "d"))
	require.NoDirExists(t, dir+"/d")
	err = w.Commit()
	require.Error(t, err)
	require.NotErrorIs(t, err, fs.ErrNotExist)

	put(t, store, strings.Repeat("é", 127))
}

func TestStampSeesACopyThatKeptItsTime(t *testing.T) {
	dir := t.TempDir()
	store := open(t, t.Context(), dir)
	put(t, store, "f")
	before, err := store.Stat(t.Context(), "f")
	require.NoError(t, err)
	time.Sleep(20 * time.Millisecond) // a tick of the kernel's file clock
	require.NoError(t, os.WriteFile(dir+"/f", []byte("g"), 0o600))
	require.NoError(t, os.Chtimes(dir+"/f", before.ModTime, before.ModTime))
	after, err := store.Stat(t.Context(), "f")
	require.NoError(t, err)
	require.NotEqual(t, before.Stamp, after.Stamp)
}

func BenchmarkLocalWrite(b *testing.B) {
	store, page := open(b, b.Context(), b.TempDir()), noise(mebibyte)
	b.SetBytes(256 * mebibyte)
	var committing time.Duration
	for b.Loop() {
		w, err := store.Create(b.Context(), "f", storage.WriteOptions{})
		require.NoError(b, err)
		for range 256 {
			_, err := w.Write(page)
			require.NoError(b, err)
		}
		start := time.Now()
		require.NoError(b, w.Commit())
		committing += time.Since(start)
	}
	b.ReportMetric(float64(committing.Milliseconds())/float64(b.N), "commit-ms/op")
}
