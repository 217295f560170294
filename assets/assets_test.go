package assets_test

import (
	"io/fs"
	"math"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/assets"
	"github.com/lanceflow/lanceflow/internal/foundation/storage"
	"github.com/lanceflow/lanceflow/internal/testkit/s3test"
)

func TestReadBlobLocally(t *testing.T) { readsExactly(t, t.TempDir()) }

func TestReadBlobOnS3(t *testing.T) {
	server := s3test.Start(t)
	server.Setenv(t)
	readsExactly(t, server.Bucket(t))
}

func readsExactly(t *testing.T, dir string) {
	store, err := storage.Open(t.Context(), dir)
	require.NoError(t, err)
	require.NoError(t, storage.Put(t.Context(), store, "block", []byte("0123456789")))
	path := store.URI("block")

	for want, ref := range map[string]assets.Ref{
		"234": {Path: path, Offset: 2, Size: 3}, "9": {Path: path, Offset: 9, Size: 1}, "": {Path: path, Offset: 10},
	} {
		got, err := assets.ReadBlob(t.Context(), ref)
		require.NoError(t, err)
		require.Equal(t, want, string(got))
	}
	for _, extent := range [][2]uint64{{8, 3}, {11, 0}, {20, 1}, {0, 1 << 60}, {math.MaxUint64, 2}, {2, math.MaxUint64}} {
		_, err := assets.ReadBlob(t.Context(), assets.Ref{Path: path, Offset: extent[0], Size: extent[1]})
		require.ErrorContains(t, err, path)
		require.ErrorContains(t, err, " end")
	}
	_, err = assets.ReadBlob(t.Context(), assets.Ref{Path: path + "-gone", Size: 1})
	require.ErrorIs(t, err, fs.ErrNotExist)
}
