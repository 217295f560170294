package dataset_test

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/stretchr/testify/require"
	"gocloud.dev/blob/memblob"

	"github.com/lanceflow/lanceflow/dataset"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/testkit/arrowtest"
	"github.com/lanceflow/lanceflow/internal/testkit/oracle"
	"github.com/lanceflow/lanceflow/lanceio"
)

type arguments = map[string]any

// officialTable has ids 0 to 399 in fragments of 100 at version 4. Version 5 deletes 0 to 29 and every tenth.
func officialTable(t *testing.T) string {
	uri, official := filepath.Join(t.TempDir(), "t.lance"), oracle.LanceDB(t)
	for i, operation := range []string{"create", "append", "append", "append"} {
		official.Do(t, operation, uri, []arrow.RecordBatch{idBatch(int64(i)*100, int64(i)*100+100)}, nil)
	}
	official.Do(t, "tag", uri, nil, arguments{"name": "whole"})
	official.Do(t, "delete", uri, nil, arguments{"where": "id < 30 OR id % 10 = 0"})
	return uri
}

func liveIDs() []int64 {
	return slices.DeleteFunc(sequence(30, 400), func(id int64) bool { return id%10 == 0 })
}

func TestLanceShards(t *testing.T) {
	uri := officialTable(t)
	want := oracle.LanceDB(t).Dump(t, uri, 0)
	for _, c := range []struct {
		options dataset.ShardOptions
		rows    string
	}{
		{dataset.ShardOptions{}, "[63 90 90 90]"},
		{dataset.ShardOptions{NumShards: 2}, "[153 180]"},
		{dataset.ShardOptions{NumShards: 9}, "[63 90 90 90]"},
		{dataset.ShardOptions{TargetBytes: 1}, "[63 90 90 90]"},
		{dataset.ShardOptions{TargetBytes: 1 << 30}, "[333]"},
		{dataset.ShardOptions{TargetRows: 200}, "[153 180]"},
		{dataset.ShardOptions{TargetRows: 60}, "[18 45 45 45 45 45 45 45]"},
	} {
		j := job{uri: uri, shard: c.options, scan: dataset.ScanOptions{BatchSize: 40}}
		require.Equal(t, c.rows, fmt.Sprint(rowsOf(j.plan(t))), "%+v", c.options)
		j.gives(t, want)
	}

	grouped := job{uri: uri, shard: dataset.ShardOptions{NumShards: 2}}.plan(t).Shards[1]
	require.Equal(t, "fragments 2-3", grouped.Label())
	require.Equal(t, []uint64{2, 3}, grouped.Fragments())
	require.False(t, grouped.Partial())

	partial := job{uri: uri, shard: dataset.ShardOptions{TargetRows: 60}}.plan(t).Shards[3]
	start, end := partial.Range()
	require.Equal(t, "fragment 1 rows 50-99 true 50 100", fmt.Sprint(partial.Label(), " ", partial.Partial(), start, end))
}

func TestLanceFilterAndMaxRows(t *testing.T) {
	uri := officialTable(t)
	for filter, ids := range map[string][]int64{
		"":           liveIDs(),
		"id % 2 = 0": slices.DeleteFunc(liveIDs(), func(id int64) bool { return id%2 != 0 }),
	} {
		j := job{uri: uri, scan: dataset.ScanOptions{Filter: where(t, filter), MaxRows: 65}}
		plan := j.plan(t)
		require.Len(t, plan.Shards, 2)
		require.Equal(t, dataset.Stats{FragmentsScanned: 2}, plan.Stats)
		require.Equal(t, ids[:65], idsOf(j.read(t, plan)))
		require.Equal(t, ids[:65], idsOf(j.stream(t)))
	}
}

func TestLanceFilterSparesTheOtherColumns(t *testing.T) {
	const rows, width = 30_000, 512
	ids, noise := idBatch(0, rows), make([]byte, rows*width)
	_, err := rand.NewChaCha8([32]byte{}).Read(noise)
	require.NoError(t, err)
	blobType := &arrow.FixedSizeBinaryType{ByteWidth: width}
	blobs := array.MakeFromData(array.NewData(blobType, rows, []*memory.Buffer{nil, memory.NewBufferBytes(noise)}, nil, 0, 0))
	schema := arrow.NewSchema(append(ids.Schema().Fields(), arrow.Field{Name: "blob", Type: blobType, Nullable: true}), nil)
	uri, official := filepath.Join(t.TempDir(), "t.lance"), oracle.LanceDB(t)
	official.Do(t, "create", uri, []arrow.RecordBatch{array.NewRecordBatch(schema, []arrow.Array{ids.Column(0), blobs}, rows)}, nil)
	official.Do(t, "delete", uri, nil, arguments{"where": "id % 7 = 0"})

	for filter, isSelective := range map[string]bool{"id < 0": true, "id % 5000 < 3": true, "id % 100 = 1": false, "id < 5 OR id > 9000": false} {
		for _, limit := range []int{0, 10} {
			query := arguments{"where": filter}
			if limit > 0 {
				query["limit"] = limit
			}
			want, err := official.Read("dump", uri, query)
			require.NoError(t, err)
			var watcher spy
			got, _, err := job{uri: uri, scan: dataset.ScanOptions{Filter: where(t, filter), MaxRows: int64(limit)}}.tryStream(watcher.watch(t.Context()), t)
			require.NoError(t, err)
			arrowtest.RequireSame(t, want, got)
			if isSelective || limit > 0 {
				require.Less(t, watcher.bytes, len(noise)/10, filter)
			}
		}
	}
}

func TestLanceRowAddresses(t *testing.T) {
	plan := job{uri: officialTable(t), scan: dataset.ScanOptions{Columns: []string{}, Filter: where(t, "id BETWEEN 159 AND 161")}}.plan(t)
	mem := newChecked(t)
	reader, err := plan.Source.Read(t.Context(), plan.Shards[1], dataset.ReadOptions{RowAddress: true, Allocator: mem})
	require.NoError(t, err)
	require.NoError(t, mem.drain(reader))
	require.Equal(t, "__source_row_id: uint64", spell(reader.Schema()))
	require.Equal(t, []uint64{1<<32 + 59, 1<<32 + 61}, mem.batches[0].Column(0).(*array.Uint64).Uint64Values())

	files := job{uri: fourFiles(t)}.plan(t)
	_, err = files.Source.Read(t.Context(), files.Shards[0], dataset.ReadOptions{RowAddress: true})
	requireFailure(t, err, failure.Invalid, "addresses")
}

func TestLanceVersionIsPinned(t *testing.T) {
	uri := officialTable(t)
	require.Equal(t, sequence(0, 200), idsOf(job{uri: uri, open: dataset.Options{Version: 2}}.stream(t)))
	require.Equal(t, sequence(0, 400), idsOf(job{uri: uri, open: dataset.Options{Tag: "whole"}}.stream(t)))
	job{uri: uri, open: dataset.Options{Schema: schemaOf(t, "id: int64")}}.fails(t, failure.Invalid, "its own schema")

	j := job{uri: uri}
	plan, unread, unreadToo := j.plan(t), j.plan(t), j.plan(t)
	require.EqualValues(t, 5, plan.Source.Version())
	oracle.LanceDB(t).Do(t, "delete", uri, nil, arguments{"where": "id > 50"})
	require.Equal(t, liveIDs(), idsOf(j.read(t, plan)))

	require.NoError(t, os.RemoveAll(uri))
	for _, gone := range []*dataset.Plan{plan, unread} {
		_, err := j.tryRead(t.Context(), t, gone)
		requireFailure(t, err, failure.InputChanged, uri)
	}
	require.NoError(t, os.Rename(officialTable(t), uri))
	_, err := j.tryRead(t.Context(), t, unreadToo)
	requireFailure(t, err, failure.InputChanged, "not the one that was planned")
}

func TestLanceKeysSurviveUnrelatedCommits(t *testing.T) {
	uri, official := officialTable(t), oracle.LanceDB(t)
	exact := job{uri: uri, scan: columns("id"), shard: dataset.ShardOptions{TargetRows: 60}}
	lenient := exact
	lenient.shard.IgnoreDeletions = true
	before, lenientBefore := exact.plan(t), lenient.plan(t)

	official.Do(t, "add_column", uri, nil, arguments{"name": "twice", "sql": "id * 2"})
	official.Do(t, "delete", uri, nil, arguments{"where": "id = 399"})
	official.Do(t, "append", uri, []arrow.RecordBatch{batchOf(t, "id: int64, twice: int64", `[{"id":400,"twice":800}]`)}, nil)

	exact.shard, lenient.shard = dataset.ShardOptions{Keep: before.Shards}, dataset.ShardOptions{Keep: lenientBefore.Shards, IgnoreDeletions: true}
	require.Equal(t, keysOf(lenientBefore), keysOf(lenient.plan(t))[:8])
	after := exact.plan(t)
	require.Equal(t, keysOf(before)[:6], keysOf(after)[:6])
	require.NotContains(t, keysOf(after), keysOf(before)[7])
	require.Equal(t, append(liveIDs()[:332], 400), idsOf(exact.read(t, after)))

	official.Do(t, "update", uri, nil, arguments{"where": "id = 31", "values": arguments{"id": "-1"}})
	require.NotContains(t, keysOf(exact.plan(t)), keysOf(before)[0])
}

func TestLanceInTheCallersBucket(t *testing.T) {
	bucket, batch := memblob.OpenBucket(nil), idBatch(0, 10)
	_, err := lanceio.Write(t.Context(), "t.lance", arrowtest.Reader(t, batch.Schema(), batch), lanceio.Create,
		lanceio.WriteParams{Bucket: bucket, CommitHandler: lanceio.CreateIfAbsent})
	require.NoError(t, err)
	job{uri: "t.lance", open: dataset.Options{Bucket: bucket}}.gives(t, arrowtest.Table(batch.Schema(), batch))
}

func writeLanceFile(t *testing.T, path string, first, end int64) string {
	var content bytes.Buffer
	batch := idBatch(first, end)
	writer, err := lanceio.NewFileWriter(&content, batch.Schema(), "")
	require.NoError(t, err)
	require.NoError(t, writer.Write(batch))
	require.NoError(t, writer.Close())
	writeFile(t, path, content.String())
	return path
}

func TestStandaloneLanceFile(t *testing.T) {
	paths, err := filepath.Glob(filepath.Join(officialTable(t), "data", "*.lance"))
	require.NoError(t, err)
	j := job{uri: paths[0], shard: dataset.ShardOptions{NumShards: 4}}
	plan := j.plan(t)
	require.Equal(t, []int64{25, 25, 25, 25}, rowsOf(plan))
	require.Zero(t, plan.Source.Version())
	ids := idsOf(j.read(t, plan))
	require.Equal(t, sequence(ids[0], ids[0]+100), ids)
}

func TestSetOfLanceFiles(t *testing.T) {
	j := job{uri: t.TempDir()}
	entry := func(name string, first, end, rows int64) string {
		info, err := os.Stat(writeLanceFile(t, filepath.Join(j.uri, name), first, end))
		require.NoError(t, err)
		return fmt.Sprintf(`{"name":%q,"rows":%d,"size":%d,"more":1}`, name, rows, info.Size())
	}
	list := func(entries string) {
		writeFile(t, filepath.Join(j.uri, "_manifest.json"), `{"format_version":1,"job":"x","files":[`+entries+`]}`)
	}
	entry("part-00000.lance", 50, 60, 10)
	j.fails(t, failure.BadInput, "no _manifest.json")

	list(entry("part-99999.lance", 0, 3, 3) + "," + entry("part-100000.lance", 3, 5, 2))
	all := idBatch(0, 5)
	j.gives(t, arrowtest.Table(all.Schema(), all))

	for entries, phrase := range map[string]string{
		entry("a.lance", 0, 3, 4):                 "says 4",
		`{"name":"gone.lance","rows":1,"size":1}`: "gone.lance, which is missing",
		`{"name":"a.lance","rows":3,"size":1}`:    "with 1 bytes",
		`{"name":"../a.lance","rows":3,"size":1}`: "not a file in its folder",
		`{`: "_manifest.json",
	} {
		list(entries)
		j.fails(t, failure.BadInput, phrase)
	}
	writeFile(t, filepath.Join(j.uri, "_manifest.json"), `{"format_version":2}`)
	j.fails(t, failure.Unsupported, "format_version 2")
}
