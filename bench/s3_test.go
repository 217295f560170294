// Package bench holds the benchmarks that need the tests' servers. bench/run starts them.
package bench

import (
	"bytes"
	"encoding/json"
	"flag"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/internal/testkit/s3test"
)

var (
	s3Binary = flag.String("binary", "", "the lanceflow binary")
	s3Events = flag.String("events", "", "the folder of events")
)

// BenchmarkS3 ingests events from S3 to S3 and scans the result, with 20 ms added to every request.
func BenchmarkS3(b *testing.B) {
	if *s3Binary == "" || *s3Events == "" {
		b.Skip("run it with bench/run s3")
	}
	server := s3test.Start(b)
	bucket := server.Bucket(b)
	upload(b, server, bucket, os.DirFS(*s3Events))
	target := bucket + "/events.lance"
	stage := map[string]any{
		"read":  map[string]any{"uri": bucket + "/raw"},
		"write": map[string]any{"uri": target, "mode": "overwrite", "params": map[string]any{"data_storage_version": "2.1"}},
	}
	pipeline, err := json.Marshal(map[string]any{"name": "bench", "stages": []any{stage}})
	require.NoError(b, err)
	file := filepath.Join(b.TempDir(), "pipeline.json")
	require.NoError(b, os.WriteFile(file, pipeline, 0o666))

	b.Run("ingest", func(b *testing.B) { measureOnS3(b, server, "run", file, "--state", b.TempDir()) })
	b.Run("scan", func(b *testing.B) { measureOnS3(b, server, "cat", target, "--format", "arrow") })
}

func upload(b *testing.B, server *s3test.Server, bucket string, files fs.FS) {
	require.NoError(b, fs.WalkDir(files, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		data, err := fs.ReadFile(files, name)
		if err == nil {
			object := s3.PutObjectInput{Bucket: new(strings.TrimPrefix(bucket, "s3://")), Key: new("raw/" + name), Body: bytes.NewReader(data)}
			_, err = server.Client().PutObject(b.Context(), &object)
		}
		return err
	}))
}

func measureOnS3(b *testing.B, server *s3test.Server, args ...string) {
	proxy := server.Proxy(b, s3test.Latency(20*time.Millisecond))
	var cpu time.Duration
	for b.Loop() {
		var stderr bytes.Buffer
		command := exec.CommandContext(b.Context(), *s3Binary, args...)
		command.Env, command.Stderr = append(os.Environ(), proxy.Env()...), &stderr
		require.NoError(b, command.Run(), &stderr)
		cpu += command.ProcessState.UserTime() + command.ProcessState.SystemTime()
	}
	b.ReportMetric(cpu.Seconds()/float64(b.N), "cpu-s/op")
	requests := map[string]float64{}
	for _, request := range proxy.Requests(nil) {
		requests[request.Method]++
	}
	for method, count := range requests {
		b.ReportMetric(count/float64(b.N), method+"/op")
	}
}
