package fileread_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/lanceio/internal/fileread"
)

// BenchmarkScan decodes every data file of the local dataset that LANCEFLOW_BENCH_DATASET names.
func BenchmarkScan(b *testing.B) {
	dataset := os.Getenv("LANCEFLOW_BENCH_DATASET")
	if dataset == "" {
		b.Skip("LANCEFLOW_BENCH_DATASET is not set")
	}
	paths, err := filepath.Glob(filepath.Join(dataset, "data", "*.lance"))
	require.NoError(b, err)
	require.NotEmpty(b, paths)
	b.ReportAllocs()
	for b.Loop() {
		var decoded int64
		for _, path := range paths {
			decoded += scanFile(b, path)
		}
		b.SetBytes(decoded)
	}
}

func scanFile(b *testing.B, path string) (decoded int64) {
	stored, err := os.Open(path)
	require.NoError(b, err)
	defer stored.Close()
	info, err := stored.Stat()
	require.NoError(b, err)
	file, err := fileread.Open(stored, info.Size(), path)
	require.NoError(b, err)
	request := everything(file)
	request.Allocator = arrowx.Pool
	reader, err := file.Read(b.Context(), request)
	require.NoError(b, err)
	defer reader.Release()
	for reader.Next() {
		decoded += arrowx.Bytes(reader.RecordBatch())
	}
	require.NoError(b, reader.Err())
	return decoded
}
