package storage_test

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	"gocloud.dev/blob/memblob"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/foundation/location"
	"github.com/lanceflow/lanceflow/internal/foundation/storage"
	"github.com/lanceflow/lanceflow/internal/testkit/s3test"
)

const mebibyte = 1 << 20

func open(t testing.TB, ctx context.Context, uri string) storage.Store {
	t.Helper()
	store, err := storage.Open(ctx, uri)
	require.NoError(t, err)
	return store
}

func put(t testing.TB, store storage.Store, keys ...string) {
	t.Helper()
	for _, key := range keys {
		require.NoError(t, storage.Put(t.Context(), store, key, []byte(key)))
	}
}

func requireContent(t testing.TB, store storage.Store, key string, want []byte) {
	t.Helper()
	got, err := storage.ReadAll(t.Context(), store, key)
	require.NoError(t, err)
	require.True(t, slices.Equal(want, got), "%s has %d bytes that differ from the %d wanted", key, len(got), len(want))
}

// names marks folders with a slash.
func names(entries []storage.Info) []string {
	var list []string
	for _, entry := range entries {
		if list = append(list, entry.Key); entry.IsDir {
			list[len(list)-1] += "/"
		}
	}
	return list
}

func walk(t testing.TB, store storage.Store, dir string) []string {
	t.Helper()
	objects, err := storage.Walk(t.Context(), store, dir)
	require.NoError(t, err)
	return names(objects)
}

func noise(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(size)}).Read(data)
	return data
}

func requireKind(t testing.TB, want failure.Kind, err error, mention string) {
	t.Helper()
	require.ErrorContains(t, err, mention)
	kind, _ := failure.KindOf(err)
	require.Equal(t, want, kind, "%v", err)
	require.NotErrorIs(t, err, fs.ErrNotExist)
}

// foreign hides a store's shortcuts, as a wrapper in another package does.
type foreign struct{ storage.Store }

func TestLocalConforms(t *testing.T) {
	conform(t, func(t *testing.T) storage.Store { return open(t, t.Context(), t.TempDir()+"/new/folder") })
}

func TestConfinedConforms(t *testing.T) {
	conform(t, func(t *testing.T) storage.Store {
		dir := t.TempDir()
		return open(t, storage.Confine(t.Context(), []string{dir}), dir+"/new")
	})
}

func TestOwnBucketConforms(t *testing.T) {
	conform(t, func(*testing.T) storage.Store { return storage.FromBucket(memblob.OpenBucket(nil)) })
}

func TestSubConforms(t *testing.T) {
	conform(t, func(t *testing.T) storage.Store {
		parent := storage.FromBucket(memblob.OpenBucket(nil))
		put(t, parent, "a/bb/neighbour", "a/b.txt")
		return storage.Sub(parent, "a/b")
	})
}

func TestWrappedConforms(t *testing.T) {
	conform(t, func(*testing.T) storage.Store { return foreign{storage.FromBucket(memblob.OpenBucket(nil))} })
}

func TestS3Conforms(t *testing.T) {
	server := s3test.Start(t)
	server.Setenv(t)
	conformBelow(t, server.Bucket(t))
}

// conformBelow gives each case a prefix of its own.
func conformBelow(t *testing.T, bucket string) {
	conform(t, func(t *testing.T) storage.Store { return open(t, t.Context(), location.Join(bucket, t.Name())) })
}

func conform(t *testing.T, fresh func(*testing.T) storage.Store) {
	for name, test := range map[string]func(*testing.T, storage.Store){
		"absent": absentObjects, "sizes": objectSizes, "ranges": ranges, "listing": listing, "odd-names": oddNames,
		"bad-keys": badKeys, "stamps": stamps, "unfinished": unfinishedWrites, "if-absent": ifAbsent, "delete": deleting,
		"copy": copying,
	} {
		t.Run(name, func(t *testing.T) { test(t, fresh(t)) })
	}
}

func absentObjects(t *testing.T, store storage.Store) {
	ctx := t.Context()
	entries, err := store.List(ctx, "")
	require.NoError(t, err)
	require.Empty(t, entries)
	put(t, store, "dir/file")
	for _, key := range []string{"nothing", "dir", "dir/fil", "dir/file/below"} {
		_, err = store.Stat(ctx, key)
		require.ErrorIs(t, err, fs.ErrNotExist, key)
		require.ErrorContains(t, err, store.URI(key))
		_, err = store.Open(ctx, key, 0)
		require.ErrorIs(t, err, fs.ErrNotExist, key)
		_, err = storage.ReadAll(ctx, store, key)
		require.ErrorIs(t, err, fs.ErrNotExist, key)
		require.NoError(t, store.Delete(ctx, key), key)
	}
	require.Empty(t, walk(t, store, "dir/file"))
	require.Equal(t, []string{"dir/file"}, walk(t, store, ""))

	// With a size, an object store finds out only when it reads.
	r, err := store.Open(ctx, "nothing", 5)
	if err == nil {
		_, err = r.ReadAt(make([]byte, 5), 0)
	}
	require.ErrorIs(t, err, fs.ErrNotExist)
}

func objectSizes(t *testing.T, store storage.Store) {
	rng := rand.New(rand.NewPCG(1, 2))
	const part = location.DefaultPartBytes
	for _, size := range []int{0, 1, part, part + 1, 2 * part} {
		data, key := noise(size), fmt.Sprint(size)
		w, err := store.Create(t.Context(), key, storage.WriteOptions{})
		require.NoError(t, err)
		for rest := data; len(rest) > 0; {
			n := min(len(rest), 1<<rng.IntN(23))
			scratch := slices.Clone(rest[:n])
			written, err := w.Write(scratch)
			require.NoError(t, err)
			require.Equal(t, n, written)
			clear(scratch) // the writer must not keep it
			rest = rest[n:]
		}
		require.NoError(t, w.Commit())
		w.Abort()
		_, err = w.Write([]byte("late"))
		require.Error(t, err)

		r, err := store.Open(t.Context(), key, 0)
		require.NoError(t, err)
		got := make([]byte, r.Size())
		_, err = r.ReadAt(got, 0)
		require.NoError(t, err)
		require.True(t, slices.Equal(data, got), "size %d", size)
		require.NoError(t, r.Close())
	}
}

func ranges(t *testing.T, store storage.Store) {
	data := noise(1000)
	require.NoError(t, storage.Put(t.Context(), store, "f", data))
	for _, knownSize := range []int64{0, 1000} {
		ctx, cancel := context.WithCancel(t.Context())
		r, err := store.Open(ctx, "f", knownSize)
		require.NoError(t, err)
		require.EqualValues(t, 1000, r.Size())
		for _, span := range [][2]int{{0, 1}, {0, 1000}, {999, 1000}, {10, 500}, {1000, 1000}} {
			got := make([]byte, span[1]-span[0])
			n, err := r.ReadAt(got, int64(span[0]))
			require.NoError(t, err)
			require.Equal(t, data[span[0]:span[1]], got[:n])
		}
		for _, offset := range []int64{995, 1000, 5000} {
			_, err = r.ReadAt(make([]byte, 10), offset)
			require.ErrorIs(t, err, io.ErrUnexpectedEOF)
			require.ErrorContains(t, err, store.URI("f"))
		}
		_, err = r.ReadAt(make([]byte, 1), -1)
		require.Error(t, err)
		cancel()
		_, err = r.ReadAt(make([]byte, 1), 0)
		require.ErrorIs(t, err, context.Canceled)
		require.NoError(t, r.Close())
	}

	// A file can be shorter than a manifest says.
	r, err := store.Open(t.Context(), "f", 2000)
	require.NoError(t, err)
	defer r.Close()
	for _, offset := range []int64{995, 1500} {
		_, err = r.ReadAt(make([]byte, 10), offset)
		require.ErrorIs(t, err, io.ErrUnexpectedEOF)
	}
}

func listing(t *testing.T, store storage.Store) {
	put(t, store, "b", "a/z", "a/y/deep", "a-1", "a.txt", "ab/x", ".hidden")
	for dir, want := range map[string][]string{
		"":   {".hidden", "a/", "a-1", "a.txt", "ab/", "b"},
		"a":  {"a/y/", "a/z"},
		"a/": {"a/y/", "a/z"},
		"b":  nil,
		"c":  nil,
	} {
		entries, err := store.List(t.Context(), dir)
		require.NoError(t, err)
		require.Equal(t, want, names(entries), dir)
	}
	require.Equal(t, []string{".hidden", "a-1", "a.txt", "a/y/deep", "a/z", "ab/x", "b"}, walk(t, store, ""))
	require.Equal(t, []string{"a/y/deep", "a/z"}, walk(t, store, "a"))
	require.Equal(t, []string{"y/deep", "z"}, walk(t, storage.Sub(store, "a"), ""))
}

func oddNames(t *testing.T, store storage.Store) {
	keys := []string{"100%", "a b+c", "city=New%20York/p", "q?x#y", "é/日本", `quote"&<>`, "x.attrs", "*[1]", "a@b:c"}
	put(t, store, keys...)
	require.ElementsMatch(t, keys, walk(t, store, ""))
	entries, err := store.List(t.Context(), "city=New%20York")
	require.NoError(t, err)
	require.Equal(t, []string{"city=New%20York/p"}, names(entries))
	for _, key := range keys {
		requireContent(t, store, key, []byte(key))
		if uri := store.URI(key); location.Check(store.URI("")) == nil {
			r, err := openObject(t.Context(), uri, 0)
			require.NoError(t, err)
			require.EqualValues(t, len(key), r.Size())
			require.NoError(t, r.Close())
			requireContent(t, open(t, t.Context(), uri), "", []byte(key))
		}
	}
}

func badKeys(t *testing.T, store storage.Store) {
	for _, key := range []string{"../x", "a/../../x", "/x", "a//b", "a/./b"} {
		for _, err := range tryEverything(t.Context(), store, key) {
			require.Error(t, err, key)
			_, permanent := failure.KindOf(err)
			require.True(t, permanent, "%s: %v", key, err)
		}
	}
}

// tryEverything returns the error of each operation on key.
func tryEverything(ctx context.Context, store storage.Store, key string) []error {
	_, statErr := store.Stat(ctx, key)
	_, listErr := store.List(ctx, key)
	_, walkErr := storage.Walk(ctx, store, key)
	_, openErr := store.Open(ctx, key, 0)
	_, readErr := storage.ReadAll(ctx, store, key)
	return []error{
		statErr, listErr, walkErr, openErr, readErr, storage.Put(ctx, store, key, []byte("x")),
		store.PutIfAbsent(ctx, key, []byte("x")), store.Delete(ctx, key), storage.DeleteAll(ctx, store, key),
		store.Copy(ctx, key, key),
	}
}

func stamps(t *testing.T, store storage.Store) {
	seen := map[string]bool{}
	for i := range 5 {
		require.NoError(t, storage.Put(t.Context(), store, "f", []byte{byte(i)}))
		info, err := store.Stat(t.Context(), "f")
		require.NoError(t, err)
		require.Equal(t, "f", info.Key)
		require.EqualValues(t, 1, info.Size)
		require.False(t, info.ModTime.IsZero())
		require.False(t, seen[info.Stamp])
		seen[info.Stamp] = true
		entries, err := store.List(t.Context(), "")
		require.NoError(t, err)
		require.Equal(t, info.Stamp, entries[0].Stamp)
	}
}

func unfinishedWrites(t *testing.T, store storage.Store) {
	put(t, store, "old")
	for _, size := range []int{10, location.DefaultPartBytes + 10} {
		for _, key := range []string{"old", "new"} {
			w, err := store.Create(t.Context(), key, storage.WriteOptions{})
			require.NoError(t, err)
			_, err = w.Write(noise(size))
			require.NoError(t, err)
			requireContent(t, store, "old", []byte("old"))
			w.Abort()
			require.Error(t, w.Commit())

			ctx, cancel := context.WithCancel(t.Context())
			w, err = store.Create(ctx, key, storage.WriteOptions{})
			require.NoError(t, err)
			_, err = w.Write(noise(size))
			require.NoError(t, err)
			cancel()
			require.ErrorIs(t, w.Commit(), context.Canceled)
		}
	}
	require.Equal(t, []string{"old"}, walk(t, store, ""))
	requireContent(t, store, "old", []byte("old"))
}

func ifAbsent(t *testing.T, store storage.Store) {
	// Few racers, because SeaweedFS makes each one that meets a lock wait a second.
	for round := range 2 {
		key, errs := fmt.Sprint("race/", round), make([]error, 3)
		var racers sync.WaitGroup
		for i := range errs {
			racers.Go(func() { errs[i] = store.PutIfAbsent(t.Context(), key, []byte{byte(i)}) })
		}
		racers.Wait()
		winner := slices.Index(errs, nil)
		require.GreaterOrEqual(t, winner, 0, "%v", errs)
		for i, err := range errs {
			if i != winner {
				require.ErrorIs(t, err, fs.ErrExist)
			}
		}
		requireContent(t, store, key, []byte{byte(winner)})
		require.ErrorIs(t, store.PutIfAbsent(t.Context(), key, []byte{byte(winner)}), fs.ErrExist, "equal bytes are not a win")
	}
	require.Len(t, walk(t, store, ""), 2)
}

func deleting(t *testing.T, store storage.Store) {
	put(t, store, "a/1", "a/b/2", "a/b/c/3", "ab/4", "a.txt", "single")
	require.NoError(t, store.Delete(t.Context(), "single"))
	require.NoError(t, storage.DeleteAll(t.Context(), store, "a"))
	require.NoError(t, storage.DeleteAll(t.Context(), store, "absent"))
	require.Equal(t, []string{"a.txt", "ab/4"}, walk(t, store, ""))
}

func copying(t *testing.T, store storage.Store) {
	const src = "a b+c%20/é"
	put(t, store, src, "old")
	for _, dst := range []string{"new/dir/f#", "old", "old", src} {
		require.NoError(t, store.Copy(t.Context(), dst, src))
		requireContent(t, store, dst, []byte(src))
	}
	require.ErrorIs(t, store.Copy(t.Context(), "other", "absent"), fs.ErrNotExist)
	require.NoError(t, storage.Put(t.Context(), store, src, []byte("changed")))
	requireContent(t, store, "old", []byte(src))
	require.Equal(t, []string{src, "new/dir/f#", "old"}, walk(t, store, ""))
}

func openObject(ctx context.Context, uri string, size int64) (storage.Reader, error) {
	dir, name := location.Split(uri)
	store, err := storage.Open(ctx, dir)
	if err != nil {
		return nil, err
	}
	return store.Open(ctx, name, size)
}
