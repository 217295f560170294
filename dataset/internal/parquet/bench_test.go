//go:build unix

package parquet

import (
	"flag"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
)

var (
	benchInputs     = flag.String("inputs", "", "folder with the benchmark sets: events, embeddings and images")
	benchBatchBytes = flag.Int64("batch-bytes", 0, "for BenchmarkRead")
)

func cpuSeconds(b *testing.B) float64 {
	var usage syscall.Rusage
	require.NoError(b, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return float64(usage.Utime.Nano()+usage.Stime.Nano()) / 1e9
}

// BenchmarkRead reports the CPU time, the kernel's included, for each GB of Arrow data.
func BenchmarkRead(b *testing.B) {
	if *benchInputs == "" {
		b.Skip("needs -inputs")
	}
	for _, set := range []string{"events", "embeddings", "images"} {
		for _, source := range []string{"local", "ranges"} {
			b.Run(set+"/"+source, func(b *testing.B) {
				req := Request{Local: source == "local", BatchBytes: *benchBatchBytes, Allocator: arrowx.Pool}
				var bytes int64
				start := cpuSeconds(b)
				for b.Loop() {
					require.NoError(b, filepath.WalkDir(filepath.Join(*benchInputs, set), func(path string, _ fs.DirEntry, err error) error {
						if filepath.Ext(path) == ".parquet" {
							bytes += readBytes(b, path, req)
						}
						return err
					}))
				}
				b.ReportMetric((cpuSeconds(b)-start)/float64(bytes)*1e9, "CPU-s/GB")
			})
		}
	}
}

func readBytes(b *testing.B, path string, req Request) (bytes int64) {
	file, err := os.Open(path)
	require.NoError(b, err)
	defer file.Close()
	info, err := file.Stat()
	require.NoError(b, err)
	f, err := Open(file, info.Size(), path)
	require.NoError(b, err)
	require.NoError(b, scan(b.Context(), f, req, func(batch arrow.RecordBatch) { bytes += arrowx.Bytes(batch) }))
	return bytes
}
