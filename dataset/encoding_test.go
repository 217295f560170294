package dataset_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"gocloud.dev/blob"
	"gocloud.dev/blob/s3blob"

	"github.com/lanceflow/lanceflow/dataset"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/testkit/s3test"
)

func TestContentEncoding(t *testing.T) {
	server := s3test.Start(t)
	server.Setenv(t)
	root := server.Bucket(t)
	bucket, err := s3blob.OpenBucket(t.Context(), server.Client(), strings.TrimPrefix(root, "s3://"), nil)
	require.NoError(t, err)
	upload := func(t *testing.T, name, content string) job {
		options := &blob.WriterOptions{ContentEncoding: "gzip", ContentType: "text/plain"}
		require.NoError(t, bucket.WriteAll(t.Context(), name, []byte(gzipped(t, content)), options))
		return job{uri: root + "/" + name, shard: dataset.ShardOptions{NumShards: 3}}
	}
	lines := idLines(0, 10_000)
	for name, content := range map[string]string{"rows.jsonl": lines, "rows.jsonl.gz": lines, "twice.jsonl.gz": gzipped(t, lines)} {
		t.Run(name, func(t *testing.T) {
			j := upload(t, name, content)
			require.Equal(t, sequence(0, 10_000), idsOf(j.stream(t)))
			require.Equal(t, sequence(0, 10_000), idsOf(j.read(t, j.plan(t))))
		})
	}

	path := filepath.Join(t.TempDir(), "rows.parquet")
	writeIDs(t, path, 0, 100, 100)
	content, err := os.ReadFile(path)
	require.NoError(t, err)
	for _, name := range []string{"rows.parquet", "rows.arrow", "rows.lance"} {
		t.Run(name, func(t *testing.T) {
			upload(t, name, string(content)).fails(t, failure.BadInput, name, "Content-Encoding")
		})
	}
}
