package dataset_test

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/dataset"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/foundation/storage"
	"github.com/lanceflow/lanceflow/internal/testkit/s3test"
)

func TestS3(t *testing.T) {
	server := s3test.Start(t)
	server.Setenv(t)
	root := server.Bucket(t)
	store, err := storage.Open(t.Context(), root)
	require.NoError(t, err)
	dir := fourFiles(t)
	local, err := dataset.Open(t.Context(), []string{dir}, dataset.Options{})
	require.NoError(t, err)
	for _, fragment := range local.Fragments() {
		content, err := os.ReadFile(fragment.URI)
		require.NoError(t, err)
		require.NoError(t, storage.Put(t.Context(), store, "raw/p=a%2Fb"+strings.TrimPrefix(fragment.URI, dir), content))
	}
	require.NoError(t, storage.Put(t.Context(), store, "raw/_tmp/x.parquet", []byte("unfinished")))
	require.NoError(t, storage.Put(t.Context(), store, "text/a.jsonl", []byte(idLines(0, 100))))

	for _, uri := range []string{"/raw", "/raw/", "/raw/**/*.parquet", "/raw/*/k=%3F/*"} {
		j := job{uri: root + uri, scan: dataset.ScanOptions{Filter: where(t, "p = 'a/b' AND k > 1 AND id < 310")}, shard: dataset.ShardOptions{NumShards: 3}}
		plan := j.plan(t)
		require.Equal(t, dataset.Stats{FragmentsScanned: 2, FragmentsPruned: 2, RowGroupsSelected: 5, RowGroupsSkipped: 3}, plan.Stats)
		require.Equal(t, sequence(200, 310), idsOf(j.read(t, plan)))
	}

	j := job{uri: root + "/text/a.jsonl", shard: dataset.ShardOptions{NumShards: 3}}
	plan := j.plan(t)
	require.Equal(t, sequence(0, 100), idsOf(j.read(t, plan)))
	require.NoError(t, storage.Put(t.Context(), store, "text/a.jsonl", []byte(strings.ReplaceAll(idLines(0, 100), "9", "8"))))
	_, err = j.tryRead(t.Context(), t, plan)
	requireFailure(t, err, failure.InputChanged, "text/a.jsonl")
}
