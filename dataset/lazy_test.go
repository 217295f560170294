package dataset_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/dataset"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
)

// fourFiles has ids 0 to 399 in k=0/f0.parquet to k=3/f3.parquet, in row groups of 25.
func fourFiles(t *testing.T) string {
	dir := t.TempDir()
	for k := range int64(4) {
		writeIDs(t, filepath.Join(dir, fmt.Sprintf("k=%d/f%d.parquet", k, k)), k*100, k*100+100, 25)
	}
	return dir
}

func TestNoIOUntilStreaming(t *testing.T) {
	var watcher spy
	ctx := watcher.watch(t.Context())
	source, err := dataset.Open(ctx, []string{fourFiles(t)}, dataset.Options{})
	require.NoError(t, err)
	require.Empty(t, watcher.opened)

	calls := watcher.calls
	scanner, err := source.Scanner(dataset.ScanOptions{Filter: where(t, "k > 0 AND id > 0")})
	require.NoError(t, err)
	reader := scanner.Reader(ctx)
	require.NoError(t, reader.Close())
	require.False(t, reader.Next())
	require.Equal(t, calls, watcher.calls)

	_, err = source.Schema(ctx)
	require.NoError(t, err)
	require.Equal(t, []string{"f0.parquet"}, watcher.opened)
}

func TestDeclaredSchemaReadsNoFooter(t *testing.T) {
	var watcher spy
	ctx := watcher.watch(t.Context())
	source, err := dataset.Open(ctx, []string{fourFiles(t)}, dataset.Options{Schema: schemaOf(t, "id: int64")})
	require.NoError(t, err)
	schema, err := source.Schema(ctx)
	require.NoError(t, err)
	require.Equal(t, "id: int64, k: int32", spell(schema))
	require.Empty(t, watcher.opened)
}

func TestPushdown(t *testing.T) {
	dir := fourFiles(t)
	stats := func(scanned, pruned, selected, skipped int64) dataset.Stats {
		return dataset.Stats{FragmentsScanned: scanned, FragmentsPruned: pruned, RowGroupsSelected: selected, RowGroupsSkipped: skipped}
	}
	for _, c := range []struct {
		filter string
		ids    []int64
		opened string
		stats  dataset.Stats
	}{
		{"", sequence(0, 400), "0123", stats(4, 0, 16, 0)},
		{"k = 2", sequence(200, 300), "2", stats(1, 3, 4, 0)},
		{"k >= 2 AND id < 230", sequence(200, 230), "23", stats(2, 2, 2, 6)},
		{"NOT (k < 3 OR id < 390)", sequence(390, 400), "3", stats(1, 3, 1, 3)},
		{"k * 2 + 1 = 3", sequence(100, 200), "1", stats(1, 3, 4, 0)},
		{"k = 1 AND id = 199 OR k = 2 AND id = 200", sequence(199, 201), "12", stats(2, 2, 2, 6)},
		{"k = 0 OR id = 100", sequence(0, 101), "0123", stats(4, 0, 5, 11)},
		{"k = 9", nil, "0", stats(0, 4, 0, 0)}, // opened for its schema
	} {
		t.Run(c.filter, func(t *testing.T) {
			var watcher spy
			ctx, j := watcher.watch(t.Context()), job{uri: dir, scan: dataset.ScanOptions{Filter: where(t, c.filter)}}
			table, streamed, err := j.tryStream(ctx, t)
			require.NoError(t, err)
			require.Equal(t, c.ids, idsOf(table))
			require.Equal(t, c.stats, streamed)

			plan, err := j.tryPlan(ctx)
			require.NoError(t, err)
			require.Equal(t, c.stats, plan.Stats)
			table, err = j.tryRead(ctx, t, plan)
			require.NoError(t, err)
			require.Equal(t, c.ids, idsOf(table))

			require.Equal(t, c.opened, strings.NewReplacer("f", "", ".parquet", "").Replace(strings.Join(watcher.names(), "")))
			require.Zero(t, watcher.open)
		})
	}
}

func TestStoppingEarlyOpensNoLaterFile(t *testing.T) {
	dir := fourFiles(t)
	var watcher spy
	table, stats, err := job{uri: dir, scan: dataset.ScanOptions{MaxRows: 200}}.tryStream(watcher.watch(t.Context()), t)
	require.NoError(t, err)
	require.Equal(t, sequence(0, 200), idsOf(table))
	require.Equal(t, []string{"f0.parquet", "f1.parquet"}, watcher.names())
	require.EqualValues(t, 2, stats.FragmentsScanned)
}

// everyFormat returns sources that have at least 100 rows, with the partition key k.
func everyFormat(t *testing.T) map[string]string {
	return map[string]string{
		"parquet": fourFiles(t),
		"ipc":     writeFiles(t, "k=1/a.arrow", encodeIPC(t, true, idBatch(0, 50), idBatch(50, 100))),
		"stream":  writeFiles(t, "k=1/a.arrows", encodeIPC(t, false, idBatch(0, 50), idBatch(50, 100))),
		"jsonl":   writeFiles(t, "k=1/a.jsonl", idLines(0, 100)),
		"gzip":    writeFiles(t, "k=1/a.jsonl.gz", gzipped(t, idLines(0, 100))),
		"lance":   filepath.Dir(filepath.Dir(writeLanceFile(t, filepath.Join(t.TempDir(), "k=1", "a.lance"), 0, 100))) + "/*/*.lance",
		"zstd":    writeFiles(t, "k=1/a.csv.zst", zstded(t, "id\n"+strings.Repeat("7\n", 100))),
	}
}

func TestClosingEarlyReleasesEverything(t *testing.T) {
	for name, dir := range everyFormat(t) {
		for _, filter := range []string{"", "id + k != 3"} {
			t.Run(name+filter, func(t *testing.T) {
				var watcher spy
				ctx, cancel := context.WithCancel(watcher.watch(t.Context()))
				defer cancel()
				scanner, err := job{uri: dir, scan: dataset.ScanOptions{Filter: where(t, filter), BatchSize: 7, Allocator: newChecked(t)}}.scanner(ctx)
				require.NoError(t, err)

				closed, released, cancelled := scanner.Reader(ctx), scanner.Reader(ctx), scanner.Reader(ctx)
				require.True(t, closed.Next() && released.Next() && cancelled.Next())
				require.NoError(t, closed.Close())
				closed.Release()
				released.Retain()
				released.Release()
				require.True(t, released.Next())
				released.Release()
				cancel()
				require.False(t, cancelled.Next())
				requireFailure(t, cancelled.Err(), "", context.Canceled.Error())

				require.Zero(t, watcher.open)
				require.Len(t, watcher.names(), 1)
			})
		}
	}
}

func TestFailedReadIsNotTakenForDamage(t *testing.T) {
	for name, dir := range everyFormat(t) {
		t.Run(name, func(t *testing.T) {
			j := job{uri: dir, scan: dataset.ScanOptions{Filter: where(t, "k = 1 AND id != 3"), MaxRows: 90}}
			for failing := 1; ; failing++ {
				watcher := spy{failRead: func(n int) error {
					if n == failing {
						return errors.New("connection reset")
					}
					return nil
				}}
				table, err := j.trySharded(watcher.watch(t.Context()), t)
				require.Zero(t, watcher.open)
				if watcher.reads < failing {
					require.NoError(t, err)
					require.EqualValues(t, 90, table.NumRows())
					return
				}
				requireFailure(t, err, "", "connection reset", "/k=1/")
			}
		})
	}
}

func TestTruncatedFileFailsWithItsName(t *testing.T) {
	for name, dir := range everyFormat(t) {
		t.Run(name, func(t *testing.T) {
			paths, err := filepath.Glob(filepath.Join(strings.TrimSuffix(dir, "/*/*.lance"), "k=1", "*"))
			require.NoError(t, err)
			info, err := os.Stat(paths[0])
			require.NoError(t, err)
			require.NoError(t, os.Truncate(paths[0], info.Size()-13))
			job{uri: dir}.fails(t, failure.BadInput, paths[0])
		})
	}
}
