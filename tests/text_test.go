package tests

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestOrdinaryText(t *testing.T) {
	w := newWorkspace(t)
	w.write("late.jsonl", strings.Repeat(fmt.Sprintf(`{"m": null, "pad": "%0100d"}`+"\n", 0), 12_000)+`{"m": "late"}`)
	w.write("export.tsv", "Export\n\"Caf\xe9\t02134\nNULL\t94107\n")
	results := w.run(`
name: job
stages:
  - read: {uri: late.jsonl, num_shards: 3}
    write: {uri: late.lance}
  - read:
      uri: export.tsv
      encoding: windows-1252
      csv: {quote: none, header: false, skip_rows: 1, null_values: [NULL]}
      types: {column1: int32}
    write: {uri: export.lance}
`)
	require.EqualValues(t, 12_001, results[0].RowsWritten)
	cat := func(args ...string) string {
		return w.lanceflow(append([]string{"cat", "--format", "jsonl"}, args...)...)
	}
	for _, source := range []string{"late.lance", "late.jsonl"} {
		require.Equal(t, `{"m":"late"}`+"\n", cat(w.path(source), "--columns", "m", "--filter", "m IS NOT NULL"))
	}
	require.Equal(t, `{"column0":"\"Café","column1":2134}`+"\n"+`{"column0":null,"column1":94107}`+"\n", cat(w.path("export.lance")))
}
