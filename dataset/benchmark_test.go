package dataset_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/dataset"
	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
)

func BenchmarkText(b *testing.B) {
	const words = "the quick brown fox jumps over the lazy dog, and then over the next one"
	for name, c := range map[string]struct{ header, row string }{
		"a.jsonl": {"", `{"id": %d, "amount": 12.75, "ok": true, "text": "` + words + "\"}\n"},
		"a.csv":   {"id,amount,ok,text\n", `%d,12.75,true,"` + words + "\"\n"},
	} {
		var content strings.Builder
		content.WriteString(c.header)
		for id := range 200_000 {
			fmt.Fprintf(&content, c.row, id)
		}
		scanner, err := job{uri: writeFiles(b, name, content.String()), scan: dataset.ScanOptions{Allocator: arrowx.Pool}}.scanner(b.Context())
		require.NoError(b, err)
		b.Run(name, func(b *testing.B) {
			b.SetBytes(int64(content.Len()))
			for b.Loop() {
				reader, rows := scanner.Reader(b.Context()), int64(0)
				for reader.Next() {
					rows += reader.RecordBatch().NumRows()
				}
				require.EqualValues(b, 200_000, rows)
			}
		})
	}
}

func BenchmarkPlan100000Files(b *testing.B) {
	dir := b.TempDir()
	for day := range 100 {
		first := filepath.Join(dir, fmt.Sprintf("day=%d", day), "part-0.parquet")
		writeIDs(b, first, 0, 10, 5)
		for part := 1; part < 1000; part++ {
			require.NoError(b, os.Link(first, filepath.Join(filepath.Dir(first), fmt.Sprintf("part-%d.parquet", part))))
		}
	}
	for b.Loop() {
		plan := job{uri: dir, scan: dataset.ScanOptions{Filter: where(b, "id > 6")}}.plan(b)
		require.EqualValues(b, 100_000, plan.Stats.RowGroupsSkipped)
	}
}
