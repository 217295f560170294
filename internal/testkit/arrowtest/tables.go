// Package arrowtest makes random Arrow data and compares tables by their logical values.
// What it allocates is garbage collected, so callers need not release it.
package arrowtest

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/ipc"
	"github.com/apache/arrow-go/v18/parquet"
	"github.com/apache/arrow-go/v18/parquet/compress"
	"github.com/apache/arrow-go/v18/parquet/pqarrow"
	"github.com/stretchr/testify/require"
)

// Table joins batches, which it retains.
func Table(schema *arrow.Schema, batches ...arrow.RecordBatch) arrow.Table {
	return array.NewTableFromRecords(schema, batches)
}

// Batches splits a table wherever one of its columns starts a new chunk.
func Batches(table arrow.Table) []arrow.RecordBatch {
	reader := array.NewTableReader(table, 0)
	defer reader.Release()
	batches, _ := drain(reader)
	return batches
}

// Reader streams batches.
func Reader(t testing.TB, schema *arrow.Schema, batches ...arrow.RecordBatch) array.RecordReader {
	t.Helper()
	reader, err := array.NewRecordReader(schema, batches)
	require.NoError(t, err)
	return reader
}

func drain(reader array.RecordReader) ([]arrow.RecordBatch, error) {
	var batches []arrow.RecordBatch
	for reader.Next() {
		batch := reader.RecordBatch()
		batch.Retain()
		batches = append(batches, batch)
	}
	return batches, reader.Err()
}

// ReadAll reads to the end. The caller still owns the reader, and releasing the table frees the batches.
func ReadAll(t testing.TB, reader array.RecordReader) arrow.Table {
	t.Helper()
	batches, err := drain(reader)
	require.NoError(t, err)
	table := Table(reader.Schema(), batches...)
	for _, batch := range batches {
		batch.Release()
	}
	return table
}

// ReadIPC reads an Arrow IPC file or stream.
func ReadIPC(t testing.TB, path string) arrow.Table {
	t.Helper()
	schema, batches, err := LoadIPC(path)
	require.NoError(t, err)
	return Table(schema, batches...)
}

// LoadIPC is ReadIPC for callers without a test.
func LoadIPC(path string) (*arrow.Schema, []arrow.RecordBatch, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, nil, err
	}
	schema, batches, err := decodeIPC(data)
	if err != nil {
		return nil, nil, fmt.Errorf("%s: %w", path, err)
	}
	return schema, batches, nil
}

func decodeIPC(data []byte) (*arrow.Schema, []arrow.RecordBatch, error) {
	if !bytes.HasPrefix(data, ipc.Magic) {
		reader, err := ipc.NewReader(bytes.NewReader(data), ipc.WithBodySizeLimit(int64(len(data))<<10))
		if err != nil {
			return nil, nil, err
		}
		batches, err := drain(reader)
		return reader.Schema(), batches, err
	}
	reader, err := ipc.NewFileReader(bytes.NewReader(data), ipc.WithBodySizeLimit(int64(len(data))<<10))
	if err != nil {
		return nil, nil, err
	}
	batches := make([]arrow.RecordBatch, reader.NumRecords())
	for i := range batches {
		if batches[i], err = reader.RecordBatchAt(i); err != nil {
			return nil, nil, err
		}
	}
	return reader.Schema(), batches, nil
}

// WriteParquet writes a Snappy-compressed file that stores its Arrow schema, creating its folder.
// With rowsPerGroup 0 it has one row group.
func WriteParquet(t testing.TB, path string, table arrow.Table, rowsPerGroup int64) {
	t.Helper()
	if rowsPerGroup <= 0 {
		rowsPerGroup = max(table.NumRows(), 1)
	}
	var file bytes.Buffer
	properties := parquet.NewWriterProperties(parquet.WithCompression(compress.Codecs.Snappy))
	arrowProperties := pqarrow.NewArrowWriterProperties(pqarrow.WithStoreSchema())
	require.NoError(t, pqarrow.WriteTable(table, &file, rowsPerGroup, properties, arrowProperties))
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
	require.NoError(t, os.WriteFile(path, file.Bytes(), 0o644))
}
