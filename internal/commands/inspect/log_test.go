package inspect_test

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/dataset"
	"github.com/lanceflow/lanceflow/internal/commands/inspect"
	"github.com/lanceflow/lanceflow/internal/testkit/oracle"
)

func TestWriteAheadLog(t *testing.T) {
	ids := func(rows string) []arrow.RecordBatch {
		schema := arrow.NewSchema([]arrow.Field{{Name: "id", Type: arrow.PrimitiveTypes.Int64}}, nil)
		batch, _, err := array.RecordFromJSON(memory.DefaultAllocator, schema, strings.NewReader(rows))
		require.NoError(t, err)
		return []arrow.RecordBatch{batch}
	}
	// A table without rows has no fragment whose scan could fail.
	for name, rows := range map[string]string{"some rows": `[{"id": 1}]`, "no rows": `[]`} {
		t.Run(name, func(t *testing.T) {
			source, official := inspect.Source{URI: filepath.Join(t.TempDir(), "table.lance")}, oracle.LanceDB(t)
			official.Do(t, "create", source.URI, ids(rows), nil)
			official.Do(t, "start_log", source.URI, nil, map[string]any{"on": "id"})
			report, err := inspect.Describe(t.Context(), source)
			require.NoError(t, err)
			require.NotNil(t, report.Rows)
			require.Empty(t, report.Warnings)

			official.Do(t, "flushed_upsert", source.URI, ids(`[{"id": 2}]`), map[string]any{"on": "id"})
			report, err = inspect.Describe(t.Context(), source)
			require.NoError(t, err)
			require.Nil(t, report.Rows)
			require.Len(t, report.Warnings, 1)
			require.Contains(t, report.Warnings[0], "write-ahead log")

			_, err = inspect.Rows(t.Context(), source, inspect.Query{Limit: inspect.NoLimit})
			require.ErrorContains(t, err, "write-ahead log")
			_, err = dataset.Open(t.Context(), []string{source.URI}, dataset.Options{})
			require.ErrorContains(t, err, "write-ahead log")
		})
	}
}
