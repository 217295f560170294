package tests

import (
	"archive/tar"
	"bytes"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

const documentsJob = `
name: docs
stages:
  - name: chunks
    read: {uri: "docs/**/*.md", format: files}
    steps:
      - with_columns: ["CAST(content AS string) AS text"]
      - chunk: {column: text, size: 1000, overlap: 100}
      - select: [path, chunk_index, text]
    write: {uri: docs.lance, mode: sync}
  - name: embed
    read: {uri: docs.lance}
    steps: [{with_columns: ["md5(text) AS vector"]}]
    write: {uri: docs.lance, columns: [vector], mode: {add_columns: {refresh: true}}}
`

func TestAFolderOfDocumentsIsKeptCurrent(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t)
	var long string
	for i := range 300 {
		long += strings.Repeat(fmt.Sprintf("This is paragraph %d. ", i), 1+i*7%23) + "\n\n"
	}
	w.write("docs/guide/long.md", long)
	w.write("docs/windows.md", "\ufeff# Café\r\n\r\nText.\r\n")
	w.write("docs/image.png", "\xff")
	require.Contains(t, w.lanceflow("cat", "docs", "--input-format", "files", "--columns", "path,size", "--format", "jsonl"), `{"path":"image.png","size":1}`)
	require.Regexp(t, `content +large_binary`, w.lanceflow("inspect", "docs", "--input-format", "files"))
	require.Contains(t, w.lanceflow("plan", w.write("job.yaml", documentsJob)), "chunk_index")
	require.Contains(t, w.lanceflow("try", "job.yaml"), "guide/long.md")

	chunks := w.run(documentsJob)[0].RowsInserted
	table := official(t, w.path("docs.lance"))
	require.Equal(t, "# Café\r\n\r\nText.", column(t, table, "text")[slices.Index(column(t, table, "path"), "windows.md")])
	require.Greater(t, chunks, int64(80))

	w.write("docs/guide/long.md", "A new first paragraph.\n\n"+long)
	w.write("docs/latin.md", "one\ncaf\xe9")
	for _, printed := range []string{w.fails(documentsJob), w.start("try", "job.yaml").exits(1).stderr.String()} {
		require.Regexp(t, `docs/latin.md: .* byte 0xe9 in line 2 is not UTF-8`, printed)
	}
	require.NoError(t, os.Remove(w.path("docs/latin.md")))
	require.GreaterOrEqual(t, w.run(documentsJob)[1].RowsReused, chunks*9/10)
	require.NotContains(t, column(t, official(t, w.path("docs.lance")), "vector"), "(null)")
}

func TestWebDatasetToLance(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t)
	for shard, names := range [][]string{{"a.cls", "a.jpg"}, {"b.jpg", "b.seg.png"}} {
		var packed bytes.Buffer
		archive := tar.NewWriter(&packed)
		for _, name := range names {
			require.NoError(t, archive.WriteHeader(&tar.Header{Name: name, Size: 1}))
			_, err := archive.Write([]byte("7"))
			require.NoError(t, err)
		}
		require.NoError(t, archive.Close())
		w.write(fmt.Sprintf("train-%03d.tar", shard), packed.String())
	}
	w.run(oneStage(`read: {uri: "train-{000..001}.tar", format: webdataset}, write: {uri: out.lance, mode: sync},
      steps: [{with_columns: ["CAST(cls AS int) AS label"]}, {rename: {seg.png: mask}}]`))
	table := official(t, w.path("out.lance"))
	require.Equal(t, [][]string{{"a", "b"}, {"7", "(null)"}, {"(null)", "Nw=="}}, [][]string{column(t, table, "__key__"), column(t, table, "label"), column(t, table, "mask")})
}
