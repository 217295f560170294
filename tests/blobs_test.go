package tests

import (
	"bytes"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/internal/foundation/storage"
	"github.com/lanceflow/lanceflow/internal/testkit/oracle"
	"github.com/lanceflow/lanceflow/internal/testkit/s3test"
)

func TestBlobsOnS3UnderFaults(t *testing.T) {
	server := s3test.Start(t)
	server.Setenv(t)
	bucket := server.Bucket(t)
	store, err := storage.Open(t.Context(), bucket)
	require.NoError(t, err)
	w, list := newWorkspace(t), "id,video\n"
	var want [][]byte
	for id, size := range []int{0, 10, 100_000, 200_000, 11 << 20} {
		want = append(want, bytes.Repeat(fmt.Append(nil, "video ", id), size/7))
		require.NoError(t, storage.Put(t.Context(), store, fmt.Sprint("raw/", id), want[id]))
		list += fmt.Sprintf("%d,%s/raw/%[1]d\n", id, bucket)
	}
	w.write("clips.csv", list)
	proxy := server.Proxy(t, s3test.Flaky(1, 0.08))
	w.env = proxy.Env()

	w.run(`
name: job
stages:
  - read: {uri: clips.csv}
    write: {uri: ${B}/clips.lance, blobs: [video]}
  - read: {uri: ${B}/clips.lance, columns: [id]}
    steps: [{with_columns: ["id + 1 AS rank"]}]
    write: {uri: ${B}/clips.lance, mode: {merge: {key: [id]}}}
  - read: {uri: ${B}/clips.lance, filter: id = 1}
    steps: [{with_columns: ["CAST(read_blob(video) AS string) AS video"]}]
    write: {uri: text.lance}
`, "--set", "B="+bucket)
	require.Positive(t, proxy.Faults())

	got := oracle.LanceDB(t).Blobs(t, bucket+"/clips.lance", "video")
	require.Len(t, got, len(want))
	for id := range want {
		require.True(t, got[id] != nil && bytes.Equal(want[id], got[id]), "row %d", id)
	}
	objects, err := storage.Walk(t.Context(), store, "clips.lance/data")
	require.NoError(t, err)
	require.Len(t, objects, 2*3, "each version has a data file, a shared sidecar and a dedicated one")
	require.Contains(t, w.lanceflow("cat", "text.lance", "--format", "jsonl"), `"video":"video 1"`)
	require.Equal(t, 3, strings.Count(w.lanceflow("cat", bucket+"/clips.lance", "--format", "jsonl"), `.blob","offset":`))
	require.Contains(t, w.lanceflow("inspect", bucket+"/clips.lance"), "blob, read as struct<")
}
