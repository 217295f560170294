package inspect_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/expr"
	"github.com/lanceflow/lanceflow/internal/commands/inspect"
	"github.com/lanceflow/lanceflow/internal/commands/render"
	"github.com/lanceflow/lanceflow/internal/testkit/oracle"
)

const makeSources = `
import os, sys
import lance, pyarrow as pa, pyarrow.parquet as pq

os.chdir(sys.argv[1])
for folder, columns in [
    ("year=2025", {"id": [1, 2]}),
    ("year=2026", {"id": [3], "late": ["x"]}),
    ("year=__HIVE_DEFAULT_PARTITION__", {"id": [4]}),
]:
    os.makedirs("raw/" + folder)
    pq.write_table(pa.table(columns), f"raw/{folder}/part.parquet")

table = lance.write_dataset(pa.table({"id": [1, 2, 3]}), "table.lance", transaction_properties={"by": "a\x1b[0m"})
table.tags.create("first", 1)
lance.write_dataset(pa.table({"id": [4]}), "table.lance", mode="append").delete("id = 2")
`

func sources(t *testing.T) (raw, table string) {
	folder := t.TempDir()
	oracle.Python(t, makeSources, folder)
	return filepath.Join(folder, "raw"), filepath.Join(folder, "table.lance")
}

func cat(t *testing.T, source inspect.Source, query inspect.Query) string {
	t.Helper()
	rows, err := inspect.Rows(t.Context(), source, query)
	require.NoError(t, err)
	defer rows.Release()
	var out strings.Builder
	require.NoError(t, render.JSONLines(&out, rows))
	return strings.NewReplacer("\n", " ", `"`, "").Replace(strings.TrimSpace(out.String()))
}

func TestFiles(t *testing.T) {
	raw, _ := sources(t)
	source := inspect.Source{URI: raw}
	leading := "{id:1,late:null,year:2025} {id:2,late:null,year:2025} {id:3,late:x,year:2026}"
	require.Equal(t, leading+" {id:4,late:null,year:null}", cat(t, source, inspect.Query{Limit: inspect.NoLimit}))
	require.Equal(t, leading, cat(t, source, inspect.Query{Limit: 3}))
	require.Empty(t, cat(t, source, inspect.Query{Limit: 0}))
	late := expr.Eq(expr.Field("late"), expr.Scalar("x"))
	require.Equal(t, "{id:3}", cat(t, source, inspect.Query{Columns: []string{"id"}, Filter: late, Limit: 1}))

	report, err := inspect.Describe(t.Context(), source)
	require.NoError(t, err)
	require.EqualValues(t, 4, *report.Rows)
	require.Len(t, report.Fragments, 3)
	require.Contains(t, report.String(), "\nSchema\n  id    int64\n  late  string\n  year  int32\n\nPartitions\n  year  int32  2025, 2026, null\n")

	// A damaged file stops neither a look at the rows before it, nor the report.
	require.NoError(t, os.WriteFile(report.Fragments[1].URI, []byte("not parquet"), 0o600))
	require.Equal(t, "{id:1,year:2025}", cat(t, source, inspect.Query{Limit: 1}))
	report, err = inspect.Describe(t.Context(), source)
	require.NoError(t, err)
	require.Nil(t, report.Rows)
	require.Contains(t, report.Warnings[0], "year=2026")
}

func TestLance(t *testing.T) {
	_, table := sources(t)
	for version, want := range map[string]string{
		"": "{id:1} {id:3} {id:4}", "2": "{id:1} {id:2} {id:3} {id:4}", "first": "{id:1} {id:2} {id:3}",
	} {
		require.Equal(t, want, cat(t, inspect.Source{URI: table, Version: version}, inspect.Query{Limit: inspect.NoLimit}))
	}
	for _, version := range []string{"0", "-1", "9", "absent"} {
		_, err := inspect.Rows(t.Context(), inspect.Source{URI: table, Version: version}, inspect.Query{})
		require.ErrorContains(t, err, version)
	}

	report, err := inspect.Describe(t.Context(), inspect.Source{URI: table})
	require.NoError(t, err)
	require.EqualValues(t, 3, report.Version)
	require.EqualValues(t, 3, *report.Rows)
	require.EqualValues(t, 1, *report.Fragments[0].DeletedRows)
	require.Equal(t, map[string]uint64{"first": 1}, report.Tags)
	require.Regexp(t, `(?s)3 .* Delete .*2 .* Append .*1 .* Overwrite +3 +by=a\\u001b\[0m\n\nTags\n  first  1\n`, report.String())
}
