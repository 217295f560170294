package storage_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/foundation/location"
	"github.com/lanceflow/lanceflow/internal/foundation/storage"
	"github.com/lanceflow/lanceflow/internal/testkit/s3test"
)

func TestConfineLocal(t *testing.T) {
	dir := t.TempDir()
	free := open(t, t.Context(), dir)
	put(t, free, "data/f", "data-private/f", "other/f", "second/f")
	link(t, "../other", dir+"/data/out")
	link(t, "../other/f", dir+"/data/outfile")
	link(t, "../other/new", dir+"/data/broken")
	link(t, "../second", dir+"/data/in")
	link(t, "data", dir+"/alias")
	ctx := storage.Confine(t.Context(), []string{"file://" + dir + "/alias/", dir + "/second", dir + "/not/yet"})
	store := open(t, ctx, dir)

	requireContent(t, store, "data/f", []byte("data/f"))
	requireContent(t, store, "alias/in/f", []byte("second/f"))
	put(t, store, "not/yet/a/b", "data/in/g")

	for _, key := range []string{"data-private/f", "other/f", "other/new/f", "data/out/f", "data/out/new/f", "not/f", ""} {
		for _, err := range tryEverything(ctx, store, key) {
			requireKind(t, storage.Denied, err, store.URI(key))
		}
	}
	for _, uri := range []string{dir + "/data/../other/f", "file://" + dir + "/data/%2e%2e/other/f", dir + "/data/outfile"} {
		_, err := openObject(ctx, uri, 0)
		requireKind(t, storage.Denied, err, "--allow")
	}
	_, err := storage.Walk(ctx, store, "data")
	requireKind(t, storage.Denied, err, "symbolic link")

	requireKind(t, storage.Denied, store.Copy(ctx, "data/g", "data/outfile"), "data/outfile")
	requireKind(t, storage.Denied, store.Copy(ctx, "other/g", "data/f"), "other/g")

	// Writing and deleting touch a link itself, and nothing is made through a broken one.
	require.Error(t, storage.Put(ctx, store, "data/broken/f", nil))
	put(t, store, "data/outfile", "data/broken")
	require.NoError(t, storage.DeleteAll(ctx, store, "data"))
	require.Equal(t, []string{"other/f"}, walk(t, free, "other"))
	requireContent(t, free, "other/f", []byte("other/f"))
}

func TestConfineBucket(t *testing.T) {
	server := s3test.Start(t)
	proxy, bucket := server.Proxy(t), server.Bucket(t)
	proxy.Setenv(t)
	ctx := storage.Confine(t.Context(), []string{bucket + "/data/"})
	for _, uri := range []string{bucket, bucket + "/data2/f", bucket + "x/data/f", location.Join(bucket, "data", "../f"), t.TempDir()} {
		for _, err := range tryEverything(ctx, open(t, ctx, uri), "") {
			requireKind(t, storage.Denied, err, uri)
		}
	}
	require.Empty(t, proxy.Requests(nil))

	store := open(t, ctx, bucket+"/data")
	put(t, store, "a/f")
	require.Equal(t, []string{"a/f"}, walk(t, store, ""))
	requireContent(t, open(t, storage.Confine(t.Context(), []string{bucket}), bucket), "data/a/f", []byte("a/f"))
}

func TestConfineCombines(t *testing.T) {
	dir := t.TempDir()
	put(t, open(t, storage.Confine(t.Context(), nil), dir), "a/f", "b/f")
	twice := storage.Confine(storage.Confine(t.Context(), []string{dir + "/a"}), []string{"/"})
	requireContent(t, open(t, twice, dir), "a/f", []byte("a/f"))
	_, err := open(t, twice, dir).Stat(twice, "b/f")
	requireKind(t, storage.Denied, err, "b/f")

	invalid := storage.Confine(t.Context(), []string{dir, ""})
	_, err = open(t, invalid, dir).Stat(invalid, "a/f")
	requireKind(t, failure.Invalid, err, "empty")
}
