package storage_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/internal/foundation/location"
	"github.com/lanceflow/lanceflow/internal/foundation/storage"
)

func TestSizedFor(t *testing.T) {
	options := storage.WriteOptions{}
	require.Equal(t, options, options.SizedFor("s3://b/a", 1<<30))
	require.Equal(t, storage.WriteOptions{PartBytes: 20 * mebibyte, Concurrency: 8}, options.SizedFor("s3://b/a", 200e9))
	for _, size := range []int64{50_000*mebibyte + 1, 90e9, 5 << 40} {
		sized := options.SizedFor("s3://b/a", size)
		require.GreaterOrEqual(t, location.MaxObjectBytes("s3://b/a", sized.PartBytes), size)
		require.Positive(t, sized.Concurrency)
	}
}
