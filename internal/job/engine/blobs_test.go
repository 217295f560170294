package engine

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/internal/foundation/blobs"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/foundation/storage"
	"github.com/lanceflow/lanceflow/internal/job/assetio"
	"github.com/lanceflow/lanceflow/lanceio"
	"github.com/lanceflow/lanceflow/pipeline"
)

// packedBytes is the size of a value that goes to a sidecar.
const packedBytes = 70_000

// blobsJob stores the file "large" as a blob in two rows, each in a shard of its own.
func blobsJob(s site) pipeline.Pipeline {
	require.NoError(s.t, os.WriteFile(s.path("large"), []byte(strings.Repeat("x", packedBytes)), 0o600))
	return s.pipeline(`'read': {'uri': '~/in', 'filter': 'id IN (0, 29)', 'target_shard_bytes': 1}, ` +
		`'steps': [{'with_columns': ['\u0027~/large\u0027 AS image']}], 'write': {'uri': '~/out.lance', 'blobs': ['image']}`)
}

func (s site) requireBlobsIngested() {
	require.Equal(s.t, []string{"0 x*70000", "29 x*70000"}, s.blobs("out.lance", "image"))
	table, err := lanceio.Open(s.t.Context(), s.path("out.lance"))
	require.NoError(s.t, err)
	var named []string
	for _, fragment := range table.Fragments() {
		named = append(named, fragment.Files[0].URI, blobs.SidecarOf(fragment.Files[0].URI, 1))
	}
	require.ElementsMatch(s.t, named, s.files("out.lance/data"))
	entries, err := os.ReadDir(s.path("out.lance/data"))
	require.NoError(s.t, err)
	require.Len(s.t, entries, len(named), "no empty folder is left")
}

// blobs spells each row as its id and the bytes that read_blob gives, which must be one letter repeated.
func (s site) blobs(name, column string) (rows []string) {
	table, err := lanceio.Open(s.t.Context(), s.path(name))
	require.NoError(s.t, err)
	require.Contains(s.t, table.BlobColumns(), column)
	scan, err := table.Scan(s.t.Context(), lanceio.ScanOptions{Columns: []string{"id", column}})
	require.NoError(s.t, err)
	defer scan.Release()
	for scan.Next() {
		values, err := assetio.Read(s.t.Context(), nil, scan.RecordBatch().Column(1))
		require.NoError(s.t, err)
		for i := range values.Len() {
			text := "null"
			if value := values.(*array.LargeBinary).ValueString(i); values.IsValid(i) {
				text = fmt.Sprintf("%s*%d", value[:1], strings.Count(value, value[:1]))
			}
			rows = append(rows, scan.RecordBatch().Column(0).ValueStr(i)+" "+text)
		}
	}
	require.NoError(s.t, scan.Err())
	return slices.Sorted(slices.Values(rows))
}

// listing writes a file of this many letters, and returns a row that names it.
func (c *changing) listing(id int, letter string, size int) string {
	require.NoError(c.t, os.WriteFile(c.path(letter), []byte(strings.Repeat(letter, size)), 0o600))
	return fmt.Sprintf("{'id': %d, 'file': '%s'}", id, c.path(letter))
}

func withBlobs(stage, column string) string {
	return strings.Replace(stage, "'write': {", "'write': {'blobs': ['"+column+"'], ", 1)
}

func TestSyncAndMergeOfBlobs(t *testing.T) {
	t.Parallel()
	c := newChanging(t)
	c.put("in/a.jsonl", c.listing(1, "a", 3), c.listing(2, "b", packedBytes), "{'id': 3}")
	c.run(syncStage(), "files +1 ~0 -0 =0, rows +3 ~0 -0 =0")
	// The edit reads every file again, and makes the column anew.
	sync := withBlobs(syncStage(), "file")
	require.True(t, c.job(sync).run()[0].Committed)
	require.False(t, c.job(sync).run()[0].Committed)
	c.put("in/b.jsonl", c.listing(4, "d", 5<<20))
	require.Greater(t, c.job(sync).run()[0].BytesWritten, int64(5<<20))
	require.Equal(t, []string{"1 a*3", "2 b*70000", "3 null", "4 d*5242880"}, c.blobs("t.lance", "file"))

	merge := withBlobs(mergeStage(""), "file")
	c.put("new/a.jsonl", c.listing(1, "a", 3), c.listing(2, "c", packedBytes), c.listing(5, "e", 1))
	c.run(merge, "rows +1 ~1 -0 =1")
	c.run(merge, "rows +0 ~0 -0 =3")
	_, err := c.job(mergeStage("")).withID().try()
	requireKind(t, failure.Invalid, err)
	require.ErrorContains(t, err, "write.blobs")

	c.put("new/a.jsonl", "{'id': 2, 'tag': 'x'}", "{'id': 3, 'tag': 'x'}", "{'id': 4, 'tag': 'x'}")
	c.run(mergeStage(""), "rows +0 ~3 -0 =0")
	c.db.Do(t, "purge", c.uri, nil, nil)
	require.Equal(t, []string{"1 a*3", "2 c*70000", "3 null", "4 d*5242880", "5 e*1"}, c.blobs("t.lance", "file"))
	require.Contains(t, c.db.Blobs(t, c.uri, "file"), []byte(strings.Repeat("c", packedBytes)))
}

func TestBlobsThroughTheStagesOfOneJob(t *testing.T) {
	t.Parallel()
	for _, version := range []string{"2.0", "2.1", "2.2"} {
		c := newChanging(t)
		c.put("in/a.jsonl", c.listing(1, "a", 3), c.listing(2, "b", packedBytes), "{'id': 3}", c.listing(4, "d", 4))
		copyOf := func(read, options string) string {
			return withBlobs(stageOf("'uri': '~/t.lance', 'target_shard_rows': 2"+read, "{'add_columns': {"+options+"}}, 'columns': ['copy']",
				"'steps': [{'with_columns': ['file AS copy']}]"), "copy")
		}
		c.job(
			withBlobs(stageOf("'uri': '~/in'", "'create', 'params': {'data_storage_version': '"+version+"'}"), "file"),
			stageOf("'uri': '~/t.lance', 'filter': 'id = 2'", "'append'", "'steps': [{'with_columns': ['id + 3 AS id']}]"),
			stageOf("'uri': '~/t.lance', 'filter': 'id = 1 AND file.size = 3'", "'append'", "'steps': [{'with_columns': ['id + 5 AS id', 'read_blob(file) AS file']}]"),
			deleteStage("{'filter': 'id = 4'}"),
			copyOf(", 'filter': 'id = 2'", "'only_missing': true"),
		).run()
		want := []string{"1 a*3", "2 b*70000", "3 null", "5 b*70000", "6 a*3"}
		require.Equal(t, want, c.blobs("t.lance", "file"))
		require.Equal(t, []string{"1 null", "2 b*70000", "3 null", "5 null", "6 null"}, c.blobs("t.lance", "copy"))
		require.EqualValues(t, 4, c.job(copyOf("", "'only_missing': true")).withID().run()[0].RowsWritten)
		require.Equal(t, want, c.blobs("t.lance", "copy"))
	}
}

func TestMistakesWithBlobs(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	newRunner(t, s.pipeline(ingestStage("create")), nil).withID().run()
	for column, text := range map[string]string{"imag": `did you mean "image"`, "id": "use binary", "image": "plain column"} {
		_, err := newRunner(t, s.pipeline(withBlobs(ingestStage("append"), column)), nil).try()
		requireKind(t, failure.Invalid, err)
		require.ErrorContains(t, err, text)
	}

	// A path in the data is under the worker's limits, and a run goes on once they allow it.
	s = newSite(t)
	r := newRunner(t, blobsJob(s), nil)
	confined := *r
	confined.ctx = storage.Confine(r.ctx, []string{s.path("in"), s.path("out.lance")})
	_, err := confined.try()
	requireKind(t, storage.Denied, err)
	r.run()
	s.requireBlobsIngested()
}

func TestALostSidecarIsWrittenAgain(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	r := newRunner(t, blobsJob(s), nil)
	request := r.upToCommit()
	sidecars, err := filepath.Glob(s.path("out.lance/data/*/*.blob"))
	require.NoError(t, err)
	require.NoError(t, os.Truncate(sidecars[0], 1))
	_, err = r.commit(request)
	requireKind(t, failure.MissingCoverage, err)
	r.run()
	s.requireBlobsIngested()
}

func TestExternalBlobsAreReadWithinTheWorkersLimits(t *testing.T) {
	t.Parallel()
	c := newChanging(t)
	c.listing(1, "a", 3)
	blob := arrow.Field{
		Name: "file", Nullable: true, Metadata: arrow.MetadataFrom(map[string]string{"ARROW:extension:name": "lance.blob.v2"}),
		Type: arrow.StructOf(arrow.Field{Name: "data", Type: arrow.BinaryTypes.LargeBinary, Nullable: true}, arrow.Field{Name: "uri", Type: arrow.BinaryTypes.String, Nullable: true}),
	}
	rows := func(text string) []arrow.RecordBatch {
		batch, _, err := array.RecordFromJSON(memory.DefaultAllocator, arrow.NewSchema([]arrow.Field{{Name: "id", Type: arrow.PrimitiveTypes.Int64}, blob}, nil), strings.NewReader(text))
		require.NoError(t, err)
		return []arrow.RecordBatch{batch}
	}
	c.db.Do(t, "create", c.uri, rows(`[{"id": 1}]`), map[string]any{"file_version": "2.2"})
	c.db.Do(t, "append_external", c.uri, rows(`[{"id": 2, "file": {"uri": "file://`+c.path("a")+`"}}]`), nil)

	r := c.job("'read': {'uri': '~/t.lance'}, 'steps': [{'with_columns': ['read_blob(file) AS file']}], 'write': {'uri': '~/out.lance', 'blobs': ['file']}")
	confined := *r
	confined.ctx = storage.Confine(r.ctx, []string{c.uri, c.path("out.lance")})
	_, err := confined.try()
	requireKind(t, storage.Denied, err)
	r.run()
	require.Equal(t, []string{"1 null", "2 a*3"}, c.blobs("out.lance", "file"))
}

func TestCopyingOnlyReferencesIsWarnedOf(t *testing.T) {
	t.Parallel()
	c := newChanging(t)
	c.listing(1, "a", 3)
	c.job("'read': {'uri': '~/a', 'format': 'files'}, 'write': {'uri': '~/t.lance', 'blobs': ['content']}").run()
	const bytes = "'steps': [{'with_columns': ['read_blob(content) AS content']}], "
	for stage, want := range map[string]string{
		"'write': {'uri': '~/1.lance'}": "add blobs: [content] to write",
		"'steps': [{'rename': {'content': 'data'}}], 'write': {'uri': '~/2', 'format': 'parquet'}": "read_blob(data) AS data",
		"'write': {'uri': '~/3.lance', 'blobs': ['content']}":                                      "",
		"'write': {'uri': '~/4.lance', 'assets': {'columns': ['content'], 'layout': 'blobs'}}":     "",
		"'write': {'uri': '~/t.lance', 'mode': 'append'}":                                          "",
		"'write': {'uri': '~/t.lance', 'mode': {'merge': {'key': ['path']}}}":                      "",
		bytes + "'write': {'uri': '~/5.parquet', 'format': 'parquet'}":                             "it is a folder of Parquet files",
	} {
		warnings := c.job("'read': {'uri': '~/t.lance'}, " + stage).run()[0].Warnings
		if want == "" {
			require.Empty(t, warnings, stage)
		} else {
			require.Len(t, warnings, 1, stage)
			require.Contains(t, warnings[0], want)
		}
	}
}
