package lanceio_test

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/google/uuid"
	"github.com/stretchr/testify/require"
	"gocloud.dev/blob/memblob"

	"github.com/lanceflow/lanceflow/internal/foundation/blobs"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/foundation/storage"
	"github.com/lanceflow/lanceflow/internal/testkit/arrowtest"
	"github.com/lanceflow/lanceflow/internal/testkit/oracle"
	"github.com/lanceflow/lanceflow/lanceio"
	scanning "github.com/lanceflow/lanceflow/lanceio/internal/scan"
	"github.com/lanceflow/lanceflow/lanceio/internal/table"
	writing "github.com/lanceflow/lanceflow/lanceio/internal/write"
)

// blobField has thresholds at which small values are of every kind.
func blobField(t arrow.DataType, key, value string) arrow.Field {
	return arrow.Field{Name: "blob", Type: t, Nullable: true, Metadata: arrow.MetadataFrom(map[string]string{
		key: value, "lance-encoding:blob-inline-size-threshold": "100", "lance-encoding:blob-dedicated-size-threshold": "1000",
		"lance-encoding:blob-pack-file-size-threshold": "2000",
	})}
}

var (
	ourBlob      = blobField(arrow.BinaryTypes.LargeBinary, blobs.MarkKey, "true")
	officialBlob = blobField(arrow.StructOf(columns("data: large_binary, uri: string").Fields()...), "ARROW:extension:name", "lance.blob.v2")
)

// blobRows numbers rows from first on, with the score 0.
func blobRows[T any](field arrow.Field, first int64, values ...T) arrow.RecordBatch {
	schema := arrow.NewSchema(append(columns("id: int64, score: int64").Fields(), field), nil)
	rows := make([]args, len(values))
	for i, value := range values {
		rows[i] = args{"id": first + int64(i), "score": 0, field.Name: value}
	}
	return fromJSON(schema, toJSON(rows))
}

func noise(seed uint64, sizes ...int) (values [][]byte) {
	source := rand.NewChaCha8([32]byte{byte(seed)})
	for _, size := range sizes {
		if values = append(values, nil); size >= 0 {
			values[len(values)-1] = make([]byte, size)
			_, _ = source.Read(values[len(values)-1])
		}
	}
	return values
}

// everyKind has a null, an empty value, and values on both sides of each threshold.
func everyKind(seed uint64) [][]byte { return noise(seed, 3, -1, 0, 100, 101, 1000, 1000, 1001, 5000) }

func digests(values [][]byte) (texts []string) {
	for _, value := range values {
		texts = append(texts, fmt.Sprintf("%t %d %.4x", value != nil, len(value), sha256.Sum256(value)))
	}
	return texts
}

// references returns those of a column, or of a field of one.
func references(t *testing.T, uri, column string) (all []blobs.Value) {
	name, _, isNested := strings.Cut(column, ".")
	for _, chunk := range scan(t, open(t, uri), lanceio.ScanOptions{Columns: []string{name}}).Column(0).Data().Chunks() {
		if isNested {
			chunk = chunk.(*array.Struct).Field(1)
		}
		values, err := blobs.Values(chunk)
		require.NoError(t, err)
		all = append(all, values...)
	}
	return all
}

// requireBlobs reads a column through our references, and with LanceDB.
func requireBlobs(t *testing.T, uri, column string, want [][]byte) {
	t.Helper()
	var got [][]byte
	for _, v := range references(t, uri, column) {
		if got = append(got, nil); v.Kind == blobs.Null {
			continue
		}
		data, err := os.ReadFile(v.Path)
		require.NoError(t, err)
		if v.Kind == blobs.FileRange {
			data = data[v.Offset:][:v.Size]
		}
		got[len(got)-1] = data
	}
	require.Equal(t, digests(want), digests(got))
	if open(t, uri).StorageVersion() == "2.2" {
		require.Equal(t, digests(want), digests(oracle.LanceDB(t).Blobs(t, uri, column)))
	}
}

func sidecarsIn(uri string) []string {
	paths, _ := filepath.Glob(uri + "/data/*/*")
	return paths
}

// officialBlobs has LanceDB write all four kinds.
func officialBlobs(t *testing.T) (uri string, values [][]byte) {
	uri, values, db := newURI(t), everyKind(1), oracle.LanceDB(t)
	var given []args
	for _, value := range values {
		if given = append(given, nil); value != nil {
			given[len(given)-1] = args{"data": value}
		}
	}
	db.Do(t, "create", uri, one(blobRows(officialBlob, 0, given...)), args{"file_version": "2.2"})
	outside := filepath.Join(t.TempDir(), "a b.bin")
	require.NoError(t, os.WriteFile(outside, []byte("outside"), 0o600))
	db.Do(t, "append_external", uri, one(blobRows(officialBlob, 9, args{"uri": "file://" + strings.ReplaceAll(outside, " ", "%20")})), nil)
	return uri, append(values, []byte("outside"))
}

func TestBlobsOfLanceDB(t *testing.T) {
	uri, values := officialBlobs(t)
	require.Equal(t, []string{"blob"}, open(t, uri).BlobColumns())
	requireBlobs(t, uri, "blob", values)

	write(t, uri, lanceio.Append, params{}, blobRows(ourBlob, 10, everyKind(2)...))
	write(t, uri, lanceio.AddColumns, params{}, doubled(span(0, 19)))
	values = append(values, everyKind(2)...)
	requireBlobs(t, uri, "blob", values)
	oracle.LanceDB(t).Do(t, "delete", uri, nil, args{"where": "id = 4"})
	requireBlobs(t, uri, "blob", slices.Delete(values, 4, 5))
	oracle.LanceDB(t).Do(t, "purge", uri, nil, nil)
	requireBlobs(t, uri, "blob", values[:18])
	require.Equal(t, slices.Delete(span(0, 19), 4, 5), numbers(scanAll(t, uri), "id"))

	_, err := lanceio.PlanWrite(t.Context(), uri, lanceio.Append, columns("blob: string"), params{})
	requireKind(t, err, failure.Invalid, `"blob"`, "write.blobs")
}

func TestBlobsOfEachKindAndSize(t *testing.T) {
	uri := newURI(t)
	w := prepare(t, uri, lanceio.Create, params{}, blobRows(ourBlob, 0, everyKind(1)...))
	w.mustCommit(t)
	require.Equal(t, []int64{4, 101 + 2000 + 1001 + 5000}, []int64{int64(w.files[0].Sidecars), w.files[0].SidecarBytes}, "two packs and two dedicated")
	requireBlobs(t, uri, "blob", everyKind(1))
	oracle.LanceDB(t).Do(t, "append", uri, one(blobRows(officialBlob, 9, args{"data": noise(2, 500)[0]})), nil)
	requireBlobs(t, uri, "blob", append(everyKind(1), noise(2, 500)...))

	// With Lance's own thresholds, and copied through references that take several reads each.
	large, plain := noise(3, 64<<10, 64<<10+1, 4<<20, 4<<20+1), blobs.Mark(columns("blob: large_binary").Field(0))
	first := write(t, newURI(t), lanceio.Create, params{}, blobRows(plain, 0, large...)).URI()
	require.Len(t, sidecarsIn(first), 2)
	for _, version := range fileVersions {
		requireBlobs(t, write(t, newURI(t), lanceio.Create, params{DataStorageVersion: version}, markedScan(t, first)...).URI(), "blob", large)
	}
}

// markedScan returns a dataset's rows with the mark on their references, which asks for a copy of the bytes.
func markedScan(t *testing.T, uri string, options ...lanceio.Option) (batches []arrow.RecordBatch) {
	for _, batch := range arrowtest.Batches(scanAll(t, uri, options...)) {
		fields := batch.Schema().Fields()
		fields[2].Metadata = blobs.Mark(fields[2]).Metadata
		batches = append(batches, array.NewRecordBatch(arrow.NewSchema(fields, nil), batch.Columns(), batch.NumRows()))
	}
	return batches
}

func TestRandomBlobs(t *testing.T) {
	for seed := range uint64(9) {
		rng := rand.New(rand.NewPCG(seed, 0))
		sizes := make([]int, 1+rng.IntN([]int{5, 3000}[seed%2]))
		for i := range sizes {
			// Some columns are all null, all empty or all of one size.
			if sizes[i] = []int{-1, 0, 7}[seed%3]; seed >= 3 && rng.IntN(3) > 0 {
				sizes[i] = rng.IntN([]int{101, 1005}[rng.IntN(20)/19])
			}
		}
		values := noise(seed, sizes...)
		rows, cut := blobRows(ourBlob, 0, values...), rng.Int64N(int64(len(sizes)))
		p := params{MaxRowsPerFile: 1 + rng.Int64N(2*int64(len(sizes))) + int64(len(sizes))/4}
		uri := write(t, newURI(t), lanceio.Create, p, rows.NewSlice(0, cut), rows.NewSlice(cut, rows.NumRows())).URI()
		requireBlobs(t, uri, "blob", values)
		p.DataStorageVersion = fileVersions[seed/3]
		requireBlobs(t, write(t, newURI(t), lanceio.Create, p, markedScan(t, uri)...).URI(), "blob", values)
	}
}

func TestMergeKeepsAndComparesBlobs(t *testing.T) {
	byID := lanceio.MergeParams{Key: []string{"id"}}
	scored := func(score, rows int64) arrow.RecordBatch {
		return generate("id: int64, score: int64", span(0, rows), func(id int64) args { return args{"id": id, "score": score} })
	}
	for _, version := range fileVersions {
		values := everyKind(1)
		uri := write(t, newURI(t), lanceio.Create, params{DataStorageVersion: version}, blobRows(ourBlob, 0, values...)).URI()
		require.Equal(t, []int64{0, 0, 0, 9}, mergeRows(t.Context(), t, uri, byID, blobRows(ourBlob, 0, values...)))
		require.Equal(t, []int64{0, 0, 0, 9}, mergeRows(t.Context(), t, uri, byID, markedScan(t, uri)...))
		values[1], values[2], values[8] = []byte{}, nil, noise(2, 5000)[0]
		require.Equal(t, []int64{0, 3, 0, 6}, mergeRows(t.Context(), t, uri, byID, blobRows(ourBlob, 0, values...)))

		// The old files go, so nothing may still point into them.
		configure(t, uri, "interval", "1", "retain_versions", "1")
		require.Equal(t, []int64{0, 9, 0, 0}, mergeRows(t.Context(), t, uri, byID, scored(1, 9)))
		require.Len(t, filesIn(uri, "data"), map[bool]int{false: 1, true: 2}[version == "2.2"])
		var want [][]byte
		for _, id := range numbers(scanAll(t, uri), "id") {
			want = append(want, values[id])
		}
		requireBlobs(t, uri, "blob", want)
		_, err := tryMerge(t.Context(), t, uri, lanceio.MergeParams{Key: []string{"blob"}}, blobRows(ourBlob, 0, values[0]))
		requireKind(t, err, failure.Invalid, `"blob"`)
	}

	uri, values := officialBlobs(t)
	before := references(t, uri, "blob")[9]
	require.Equal(t, []int64{0, 10, 0, 0}, mergeRows(t.Context(), t, uri, byID, scored(1, 10)))
	requireBlobs(t, uri, "blob", values)
	require.Equal(t, before, references(t, uri, "blob")[9], "an external blob stays where it is")
}

func TestBlobsInsideStructs(t *testing.T) {
	values := everyKind(1)
	var given []args
	for _, value := range values {
		given = append(given, args{"n": 1, "blob": value})
	}
	nested := arrow.Field{Name: "info", Type: arrow.StructOf(columns("n: int64").Field(0), ourBlob), Nullable: true}
	for _, version := range fileVersions {
		uri := write(t, newURI(t), lanceio.Create, params{DataStorageVersion: version}, blobRows(nested, 0, given...).NewSlice(1, 9)).URI()
		requireBlobs(t, uri, "info.blob", values[1:])
		mergeRows(t.Context(), t, uri, lanceio.MergeParams{Key: []string{"id"}}, scoresOf(1, 5, 2, 5, 3, 5, 4, 5, 5, 5, 6, 5, 7, 5, 8, 5))
		requireBlobs(t, uri, "info.blob", values[1:])
	}
}

func TestCopyOfStoredRows(t *testing.T) {
	uri, values := officialBlobs(t)
	oracle.LanceDB(t).Do(t, "delete", uri, nil, args{"where": "id = 0"})
	ctx, mem := t.Context(), memory.NewCheckedAllocator(memory.DefaultAllocator)
	p, err := writing.NewPlan(ctx, uri, writing.Append, open(t, uri).Schema(), writing.Params{}, writing.Local{})
	require.NoError(t, err)
	stored, err := table.Open(ctx, uri, table.Access{})
	require.NoError(t, err)
	latest, err := stored.Load(ctx, 0)
	require.NoError(t, err)
	w, err := p.NewWriter(ctx, "copy", writing.WriterOptions{Allocator: mem})
	require.NoError(t, err)
	require.NoError(t, w.Copy(latest, scanning.Options{BatchRows: 2}))
	files, err := w.Close()
	require.NoError(t, err)
	mem.AssertSize(t, 0)
	_, err = p.Commit(ctx, uuid.NewString(), files, nil)
	require.NoError(t, err)
	requireBlobs(t, uri, "blob", slices.Concat(values[1:], values[1:]))
}

func TestNewBlobColumnsAreNumberedAnew(t *testing.T) {
	uri := write(t, newURI(t), lanceio.Create, params{}, people(0, 9)).URI()
	rows := blobRows(ourBlob, 0, everyKind(1)...)
	rows = array.NewRecordBatch(arrow.NewSchema([]arrow.Field{ourBlob}, nil), rows.Columns()[2:], 9)
	w := plan(t, uri, lanceio.AddColumns, rows.Schema(), params{})
	w.addFile(t, 0, rows)
	write(t, uri, lanceio.AddColumns, params{}, doubled(span(0, 9)))
	w.mustCommit(t)
	write(t, uri, lanceio.AddColumns, params{}, generate("last: int64", span(0, 9), func(id int64) args { return args{"last": id} }))
	write(t, uri, lanceio.Append, params{}, people(9, 10))
	require.Equal(t, span(0, 9), numbers(oracle.LanceDB(t).Dump(t, uri, 4), "last"))
	require.Equal(t, blobs.Null, references(t, uri, "blob")[9].Kind)
	_, err := tryDelete(t.Context(), t, uri, "id = 9", params{})
	require.NoError(t, err)
	requireBlobs(t, uri, "blob", everyKind(1))
}

func TestSidecarsShareTheirFilesFate(t *testing.T) {
	rows := blobRows(ourBlob, 0, everyKind(1)...)
	uri := write(t, newURI(t), lanceio.Create, params{AutoCleanup: &lanceio.AutoCleanup{Interval: 1, OlderThan: time.Nanosecond}}, rows).URI()
	first := filesIn(uri, "data")

	w, err := plan(t, uri, lanceio.Append, rows.Schema(), params{MaxRowsPerFile: 14}).NewWriter(t.Context(), "aborted", lanceio.WriterOptions{})
	require.NoError(t, err)
	require.NoError(t, w.Write(rows))
	require.NoError(t, w.Write(rows.NewSlice(2, 9)))
	w.Abort()
	_, err = tryWrite(justBeforeCommit(t, func() { write(t, uri, lanceio.Append, params{}, scoresOf(9, 9)) }), uri, lanceio.Overwrite, params{RequireUnchanged: true}, rows)
	require.Error(t, err)
	require.Len(t, filesIn(uri, "data"), len(first)+1)

	lost := prepare(t, uri, lanceio.Append, params{}, rows)
	require.NoError(t, os.Remove(blobs.SidecarOf(lost.FileURI(lost.files[0]), 2)))
	_, err = lost.commit(t.Context())
	requireKind(t, err, failure.MissingCoverage, "3 blob files")

	write(t, uri, lanceio.Overwrite, params{}, rows)
	require.NotSubset(t, filesIn(uri, "data"), first[:1])
	require.DirExists(t, blobs.SidecarDir(lost.FileURI(lost.files[0])), "it may belong to a running job")
	requireBlobs(t, uri, "blob", everyKind(1))
}

func TestBadReferencesToBlobs(t *testing.T) {
	dir := t.TempDir()
	file, referring := filepath.Join(dir, "file"), ourBlob
	require.NoError(t, os.WriteFile(file, bytes.Repeat([]byte{1}, 2000), 0o600))
	referring.Type = blobs.ReferenceType
	for _, c := range []struct {
		reference args
		text      string
	}{
		{args{"path": dir + "/absent"}, "absent"},
		{args{"path": "relative"}, "no absolute path"},
		{args{"path": file, "offset": 1}, "only one of"},
		{args{"path": file, "offset": 1900, "size": 101}, file},
		{args{"path": file, "offset": 0, "size": 1 << 50}, file},
	} {
		uri := newURI(t)
		_, err := tryWrite(t.Context(), uri, lanceio.Create, params{}, blobRows(referring, 0, args{"path": file}, c.reference))
		requireKind(t, err, failure.BadInput, `"blob"`, c.text)
		require.Empty(t, filesIn(uri, "data"))
	}
	uri := newURI(t)
	_, err := tryWrite(storage.Confine(t.Context(), []string{uri}), uri, lanceio.Create, params{}, blobRows(referring, 0, args{"path": file}))
	requireKind(t, err, storage.Denied, file)

	odd := blobs.Mark(arrow.Field{Name: "blob", Metadata: arrow.MetadataFrom(map[string]string{"lance-encoding:blob-inline-size-threshold": "many"})})
	_, err = lanceio.PlanWrite(t.Context(), uri, lanceio.Create, arrow.NewSchema([]arrow.Field{odd}, nil), params{})
	require.ErrorContains(t, err, "blob-inline-size-threshold")
}

func TestBlobsInOwnBucket(t *testing.T) {
	bucket := memblob.OpenBucket(nil)
	defer bucket.Close()
	p := lanceio.MergeParams{Key: []string{"id"}, WriteParams: params{Bucket: bucket, CommitHandler: lanceio.CreateIfAbsent}}
	rows := blobRows(ourBlob, 0, everyKind(1)...)
	write(t, "a/b", lanceio.Create, p.WriteParams, rows)
	result, err := tryMerge(t.Context(), t, "a/b", p, rows)
	require.NoError(t, err)
	require.EqualValues(t, 9, result.RowsUnchanged)
}

func toJSON(value any) string {
	text, _ := json.Marshal(value) // plain data
	return string(text)
}
