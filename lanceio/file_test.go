package lanceio_test

import (
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/testkit/arrowtest"
	"github.com/lanceflow/lanceflow/internal/testkit/oracle"
	"github.com/lanceflow/lanceflow/lanceio"
)

func scanFile(t *testing.T, path string, options lanceio.ScanOptions) arrow.Table {
	file, err := lanceio.OpenFile(t.Context(), path)
	require.NoError(t, err)
	reader, err := file.Scan(t.Context(), options)
	require.NoError(t, err)
	defer reader.Release()
	return arrowtest.ReadAll(t, reader)
}

func writeFile(t *testing.T, version string, batch arrow.RecordBatch) string {
	path := filepath.Join(t.TempDir(), "rows.lance")
	out, err := os.Create(path)
	require.NoError(t, err)
	defer out.Close()
	w, err := lanceio.NewFileWriter(out, batch.Schema(), version, lanceio.WithMaxBufferedBytes(1000))
	require.NoError(t, err)
	defer w.Abort()
	require.NoError(t, w.Write(batch))
	require.NoError(t, w.Close())
	return path
}

func TestStandaloneFiles(t *testing.T) {
	for _, version := range fileVersions {
		path := writeFile(t, version, people(0, 500))
		file, err := lanceio.OpenFile(t.Context(), path)
		require.NoError(t, err)
		require.Equal(t, []any{version, int64(500)}, []any{file.StorageVersion(), file.NumRows()})
		require.True(t, people(0, 0).Schema().Equal(file.Schema()))
		arrowtest.RequireSame(t, project(tableOf(people(103, 110)), "tags", "id"), scanFile(t, path, lanceio.ScanOptions{
			Columns: []string{"tags", "id"}, Ranges: []lanceio.RowRange{{Start: 100, End: 200}}, Offset: 3, Limit: 7,
		}))
		require.Zero(t, scanFile(t, writeFile(t, version, people(0, 0)), lanceio.ScanOptions{}).NumRows())
		if version == "2.2" {
			continue
		}
		oracle.Python(t, `
import sys, lance.file
rows = lance.file.LanceFileReader(sys.argv[1]).read_all().to_table()
with lance.file.LanceFileWriter(sys.argv[1] + ".copy", rows.schema, version=sys.argv[2]) as writer:
    writer.write_batch(rows)
`, path, version)
		arrowtest.RequireSame(t, tableOf(people(0, 500)), scanFile(t, path+".copy", lanceio.ScanOptions{}))
	}
}

func TestStandaloneFileRefusals(t *testing.T) {
	path := filepath.Join(t.TempDir(), "rows.lance")
	_, err := lanceio.OpenFile(t.Context(), path)
	require.ErrorIs(t, err, lanceio.ErrNotFound)
	require.NoError(t, os.WriteFile(path, []byte("id,name\n"), 0o600))
	_, err = lanceio.OpenFile(t.Context(), path)
	requireKind(t, err, failure.BadInput, path)
	_, err = lanceio.NewFileWriter(io.Discard, columns("pairs: map<string, int8>"), "2.0")
	require.ErrorContains(t, err, `"pairs"`)
}
