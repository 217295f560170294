package dataset_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/dataset"
	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/foundation/storage"
	"github.com/lanceflow/lanceflow/internal/testkit/s3test"
)

func filesAt(uri string, columns ...string) job {
	return job{uri: uri, open: dataset.Options{Format: dataset.Files}, scan: dataset.ScanOptions{Columns: columns}}
}

// linesOf spells each row, with binary values as they are.
func linesOf(table arrow.Table) []string {
	cells := make([][]string, table.NumRows())
	for c := range int(table.NumCols()) {
		row := 0
		for _, values := range table.Column(c).Data().Chunks() {
			for i := range values.Len() {
				cell := values.ValueStr(i)
				if binary, ok := values.(interface{ Value(int) []byte }); ok && values.IsValid(i) {
					cell = string(binary.Value(i))
				}
				cells[row], row = append(cells[row], cell), row+1
			}
		}
	}
	lines := []string{}
	for _, row := range cells {
		lines = append(lines, strings.Clone(strings.Join(row, "|")))
	}
	return lines
}

// spells requires these rows of both a reader and a plan.
func (j job) spells(t *testing.T, want ...string) {
	t.Helper()
	j.scan.UnifySchemas = true
	require.Equal(t, append([]string{}, want...), linesOf(j.stream(t)))
	require.Equal(t, append([]string{}, want...), linesOf(j.read(t, j.plan(t))))
}

func TestEachFileIsARow(t *testing.T) {
	dir := writeFiles(t, "README.md", "\ufeffa\r\n", "empty", "", "lang=de/b.parquet", "\xff", "lang=en/deep/c d.txt.gz", "c",
		".git/config", "hidden", "table.lance/data/0.lance", "a target")
	at := time.Date(2026, 1, 31, 10, 30, 0, 123456000, time.UTC)
	require.NoError(t, os.Chtimes(filepath.Join(dir, "empty"), at, at))

	require.Equal(t, "path: string, size: int64, modified: timestamp[us, UTC], content: large_binary, lang: string", spell(filesAt(dir).stream(t).Schema()))
	filesAt(dir, "path", "size", "content", "lang").spells(t,
		"README.md|6|\ufeffa\r\n|(null)", "empty|0||(null)", "lang=de/b.parquet|1|\xff|de", "lang=en/deep/c d.txt.gz|1|c|en")
	filesAt(dir+"/empty", "path", "_source_file").spells(t, "empty|"+dir+"/empty")
	filesAt(dir+"/*/**/*.gz", "path").spells(t, "lang=en/deep/c d.txt.gz")
	filesAt(dir+"/lang=en", "path", "lang").spells(t, "deep/c d.txt.gz|en")

	j := filesAt(dir, "path")
	j.scan.Filter = where(t, "modified = TIMESTAMP '2026-01-31 10:30:00.123456' OR lang = 'de'")
	j.spells(t, "empty", "lang=de/b.parquet")
	j.scan.Filter = where(t, "size > 100")
	j.spells(t)

	j.scan.Filter = where(t, "CAST(content AS string) <> ''")
	j.fails(t, failure.BadInput, "lang=de/b.parquet", "byte 0xff in line 1 is not UTF-8")
	j.scan.MaxRows = 1
	j.spells(t, "README.md")
	j.scan.Filter, j.scan.MaxRows = where(t, "TRY_CAST(content AS string) IS NULL"), 0
	j.spells(t, "lang=de/b.parquet")
	// The listing alone fails this cast, in rows that the content rules out.
	j.scan.Filter = where(t, "length(content) > 100 AND CAST(path AS int) = 1")
	j.spells(t)

	j.open.Schema = schemaOf(t, "path: string")
	j.fails(t, failure.Invalid, "takes no schema")
	filesAt(writeFiles(t, "size=large/a.jpg", "a")).fails(t, failure.BadInput, `"size"`, "partitioning")
}

func TestPathsOfSeveralURIsStartAtTheirSharedFolder(t *testing.T) {
	dir := writeFiles(t, "a/x.md", "1", "b/x.md", "2")
	open := func(uris ...string) (paths []string, state string) {
		source, err := dataset.Open(t.Context(), uris, dataset.Options{Format: dataset.Files, AllowEmpty: true})
		require.NoError(t, err)
		scanner, err := source.Scanner(dataset.ScanOptions{Columns: []string{"path"}})
		require.NoError(t, err)
		stamps, err := scanner.Stamps()
		require.NoError(t, err)
		mem, reader := newChecked(t), scanner.Reader(t.Context())
		require.NoError(t, mem.drain(reader))
		return linesOf(mem.table(t, reader.Schema())), stamps[0].State
	}
	paths, both := open(dir+"/a/x.md", dir+"/b/*.md")
	require.Equal(t, []string{"a/x.md", "b/x.md"}, paths)
	paths, besideNothing := open(dir+"/a", dir+"/absent")
	require.Equal(t, []string{"a/x.md"}, paths)
	require.Equal(t, both, besideNothing)
	paths, alone := open(dir + "/a")
	require.Equal(t, []string{"x.md"}, paths)
	require.NotEqual(t, both, alone, "a sync must read a file again when its path changes")
}

func TestContentIsFetchedOnlyWhenUsed(t *testing.T) {
	dir := writeFiles(t, "a.md", "one", "b.png", "two", "c.md", "three", "d.md", "four")
	for _, c := range []struct {
		columns, filter string
		limit           int64
		opened          []string
	}{
		{"path size modified", "size > 1", 0, nil},
		{"content", "path LIKE '%.md' AND size < 5", 0, []string{"a.md", "d.md"}},
		{"path", "length(content) > 3 AND NOT ends_with(_source_file, '.png')", 0, []string{"a.md", "c.md", "d.md"}},
		{"content", "", 2, []string{"a.md", "b.png"}},
	} {
		j, watcher := filesAt(dir, strings.Fields(c.columns)...), &spy{}
		j.scan.Filter, j.scan.MaxRows = where(t, c.filter), c.limit
		_, err := j.trySharded(watcher.watch(t.Context()), t)
		require.NoError(t, err)
		_, _, err = j.tryStream(watcher.watch(t.Context()), t)
		require.NoError(t, err)
		require.Equal(t, c.opened, watcher.names(), c.filter)
		require.Zero(t, watcher.open)
	}

	require.NoError(t, os.Truncate(dir+"/b.png", 2<<30))
	filesAt(dir).fails(t, failure.BadInput, "b.png", "2 GiB")
	filesAt(dir+"/*.png", "size").spells(t, "2147483648")
}

func TestFilesThatChangeOrFail(t *testing.T) {
	for _, edit := range []string{"", "t", "TWO", "longer", "remove"} {
		dir := writeFiles(t, "a", "one", "b", "two")
		require.NoError(t, os.Chtimes(dir+"/b", time.Unix(1, 0), time.Unix(1, 0)))
		j := filesAt(dir)
		plan := j.plan(t)
		if writeFile(t, dir+"/b", edit); edit == "remove" {
			require.NoError(t, os.Remove(dir+"/b"))
		}
		_, err := j.tryRead(t.Context(), t, plan)
		requireFailure(t, err, failure.InputChanged, dir+"/b")
	}
	watcher := &spy{failRead: func(int) error { return errors.New("the network is down") }}
	_, err := filesAt(writeFiles(t, "a", "one")).trySharded(watcher.watch(t.Context()), t)
	requireFailure(t, err, "", "/a: the network is down")
}

func TestRandomFolders(t *testing.T) {
	for seed := range uint64(6) {
		rng, dir := rand.New(rand.NewPCG(seed, 0)), t.TempDir()
		j, count := filesAt(dir, "path", "content", "k"), 1+rng.IntN(60)
		if seed == 0 {
			count = 1100 // more than one window
		}
		j.scan.Filter, j.scan.BatchSize, j.shard.NumShards = where(t, "size <> 3 AND length(content) <> 5"), rng.IntN(9), rng.IntN(4)
		var want []string
		for i := range count {
			name, content := fmt.Sprintf("k=%d/%04d", i*9/count, i), strings.Repeat(string(rune('a'+i%26)), rng.IntN(1<<rng.IntN(10)))
			if writeFile(t, filepath.Join(dir, name), content); len(content) != 3 && len(content) != 5 {
				want = append(want, fmt.Sprint(name, "|", content, "|", i*9/count))
			}
		}
		j.spells(t, want...)

		plan := j.plan(t)
		reader, err := plan.Source.Read(t.Context(), plan.Shards[0], dataset.ReadOptions{BatchBytes: 300, ReadAheadBytes: 1000})
		require.NoError(t, err)
		for reader.Next() {
			batch := reader.RecordBatch()
			require.True(t, batch.NumRows() == 1 || arrowx.Bytes(batch) <= 300)
			for row := range int(batch.NumRows()) {
				require.Equal(t, dir+"/"+batch.Column(0).ValueStr(row), reader.FileOf(row))
			}
		}
		require.NoError(t, reader.Err())

		j.scan.MaxRows = 1 + rng.Int64N(int64(len(want)))
		j.spells(t, want[:j.scan.MaxRows]...)
	}
}

func TestFilesOnS3(t *testing.T) {
	server := s3test.Start(t)
	server.Setenv(t)
	root := server.Bucket(t)
	store, err := storage.Open(t.Context(), root)
	require.NoError(t, err)
	for key, content := range map[string]string{"docs/a 100%?.md": "one", "docs/n=1/empty.md": "", "docs/n=2/b.md": "two", "docs/c.png": "x"} {
		require.NoError(t, storage.Put(t.Context(), store, key, []byte(content)))
	}
	j := filesAt(root+"/docs/**/*.md", "path", "content", "n")
	j.scan.Filter = where(t, "modified > TIMESTAMP '2020-01-01 00:00:00'")
	j.spells(t, "a 100%?.md|one|(null)", "n=1/empty.md||1", "n=2/b.md|two|2")

	info, err := store.Stat(t.Context(), "docs/n=2/b.md")
	require.NoError(t, err)
	reader, err := store.Open(t.Context(), info.Key, info.Size)
	require.NoError(t, err)
	_, err = reader.ReadAt(make([]byte, 3), 0)
	require.NoError(t, err)
	require.Equal(t, info.Stamp, reader.(storage.Stamped).Stamp(), "one request for each file is enough")

	plan := j.plan(t)
	require.NoError(t, storage.Put(t.Context(), store, info.Key, []byte("TWO")))
	_, err = j.tryRead(t.Context(), t, plan)
	requireFailure(t, err, failure.InputChanged, "b.md")
}
