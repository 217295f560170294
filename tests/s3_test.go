package tests

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/assets"
	"github.com/lanceflow/lanceflow/internal/foundation/storage"
	"github.com/lanceflow/lanceflow/internal/testkit/arrowtest"
	"github.com/lanceflow/lanceflow/internal/testkit/s3test"
)

func TestS3ToS3UnderFaults(t *testing.T) {
	server := s3test.Start(t)
	server.Setenv(t)
	bucket := server.Bucket(t)
	store, err := storage.Open(t.Context(), bucket)
	require.NoError(t, err)
	w := newWorkspace(t)
	w.writeParquet("in", 4, 50)
	for _, path := range w.glob("in/*") {
		content, err := os.ReadFile(path)
		require.NoError(t, err)
		require.NoError(t, storage.Put(t.Context(), store, strings.TrimPrefix(path, w.dir+"/"), content))
	}
	proxy := server.Proxy(t,
		s3test.Times(1, s3test.Conflict, s3test.Request.IsCommit), s3test.Times(2, s3test.DropReply, s3test.Request.IsCommit), s3test.Flaky(1, 0.08))
	w.env = proxy.Env()

	results := w.run(`
name: job
stages:
  - read: {uri: ${B}/in/*.parquet, num_shards: 4}
    steps: [`+textAsBytes+`]
    write: {uri: ${B}/out.lance, assets: {columns: [media], layout: blobs, target_bytes: 200}}
  - read: {uri: ${B}/out.lance, target_shard_rows: 30}
    steps: [{with_columns: ["CAST(read_blob(media) AS string) AS back"]}]
    write: {uri: ${B}/out.lance, columns: [back], mode: add_columns}
  - read: {uri: ${B}/out.lance, columns: [id]}
    write: {uri: ${B}/set, format: lance_files}
`, "--set", "B="+bucket)
	require.Equal(t, []uint64{1, 2, 1}, []uint64{results[0].Version, results[1].Version, results[2].Version})
	require.Greater(t, proxy.Faults(), 10)

	table := official(t, bucket+"/out.lance")
	require.Equal(t, column(t, rowsTable(0, 200), "id"), column(t, table, "id"))
	requireColumn(t, table, "back", rowText)
	blocks := map[string]bool{}
	for _, text := range column(t, table, "media") {
		var ref assets.Ref
		require.NoError(t, json.Unmarshal([]byte(text), &ref))
		blocks[ref.Path] = true
	}
	for folder, want := range map[string]int{"out.lance/assets": len(blocks), "out.lance/data": 8, "out.lance/_versions": 2} {
		objects, err := storage.Walk(t.Context(), store, folder)
		require.NoError(t, err)
		require.Len(t, objects, want, folder)
	}
	require.Equal(t, 200, strings.Count(w.lanceflow("cat", bucket+"/set", "--format", "jsonl"), "\n"))
}

func TestS3StoreThatIgnoresConditionsIsRefused(t *testing.T) {
	t.Parallel()
	server := s3test.Start(t)
	w := newWorkspace(t)
	w.writeParquet("in", 1, 5)
	proxy := server.Proxy(t, s3test.Times(-1, s3test.IgnoreCondition, func(r s3test.Request) bool { return r.Conditional }))
	w.env = proxy.Env()
	require.Contains(t, w.fails(oneStage("read: {uri: in}, write: {uri: "+server.Bucket(t)+"/out.lance}")), "condition")
	require.Empty(t, proxy.Requests(s3test.Request.IsCommit))
}

func TestS3PartsInFlightFollowTheStage(t *testing.T) {
	t.Parallel()
	server := s3test.Start(t)
	w := newWorkspace(t)
	schema := arrow.NewSchema([]arrow.Field{{Name: "noise", Type: arrow.BinaryTypes.Binary}}, nil)
	builder := array.NewRecordBuilder(memory.DefaultAllocator, schema)
	for range 900 {
		noise := make([]byte, 50_000)
		rand.Read(noise)
		builder.Field(0).(*array.BinaryBuilder).Append(noise)
	}
	arrowtest.WriteParquet(t, w.path("in.parquet"), arrowtest.Table(schema, builder.NewRecordBatch()), 0)

	for _, concurrency := range []int{2, 5} {
		proxy := server.Proxy(t)
		// A part waits until the others have joined it, and then a little for any surplus one.
		proxy.SetRules(func(r s3test.Request) s3test.Fault {
			for deadline := time.Now().Add(patience / 6); r.IsPart() && proxy.PeakParts() < concurrency && time.Now().Before(deadline); {
				time.Sleep(10 * time.Millisecond)
			}
			if r.IsPart() {
				time.Sleep(100 * time.Millisecond)
			}
			return s3test.None
		})
		w.env = proxy.Env()
		w.run(oneStage(fmt.Sprintf("read: {uri: in.parquet, batch_size: 3}, write: {uri: %s/out.lance, io: {upload_concurrency: %d, multipart_part_bytes: 6MiB}}", server.Bucket(t), concurrency)))
		require.Equal(t, concurrency, proxy.PeakParts())
		require.Len(t, proxy.Requests(s3test.Request.IsPart), 8)
	}
}

// Lance's catalogs issue credentials for all below a table. S3 Express takes only prefixes that end in a slash.
func TestCredentialsForOneFolder(t *testing.T) {
	server := s3test.Start(t)
	server.Setenv(t)
	bucket := server.Bucket(t)
	store, err := storage.Open(t.Context(), bucket)
	require.NoError(t, err)
	require.NoError(t, storage.Put(t.Context(), store, "team/in.v1/a.csv", []byte("id\n1\n2\n")))
	require.NoError(t, storage.Put(t.Context(), store, "team/secret.csv", []byte("id\n3\n")))
	w := newWorkspace(t)
	w.env = server.Proxy(t, s3test.Times(-1, s3test.Deny, func(r s3test.Request) bool {
		key := r.Key
		if r.Query.Has("list-type") {
			if key = r.Query.Get("prefix"); !strings.HasSuffix(key, "/") {
				return true
			}
		}
		return !strings.HasPrefix(key, "team/t.lance/") && !strings.HasPrefix(key, "team/in.v1/")
	})).Env()
	w.run(`
name: job
stages:
  - read: {uri: "${B}/in.v1"}
    write: {uri: "${B}/t.lance", mode: sync}
  - read: {uri: "${B}/t.lance"}
    steps: [{with_columns: ["id + 1 AS next"]}]
    write: {uri: "${B}/t.lance", columns: [next], mode: add_columns}
`, "--set", "B="+bucket+"/team")
	require.Equal(t, "{\"next\":2}\n{\"next\":3}\n", w.lanceflow("cat", bucket+"/team/t.lance", "--columns", "next", "--format", "jsonl"))
	w.lanceflow("inspect", bucket+"/team/t.lance")
	require.Contains(t, w.start("cat", bucket+"/team/secret.csv").exits(1).stderr.String(), "access denied")
}
