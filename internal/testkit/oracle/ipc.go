package oracle

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/ipc"

	"github.com/lanceflow/lanceflow/internal/testkit/arrowtest"
)

// writeTemporary stores batches as an IPC file, so they must share their dictionaries.
func writeTemporary(batches []arrow.RecordBatch) (path string, err error) {
	file, err := os.CreateTemp("", "oracle-*.arrow")
	if err != nil {
		return "", err
	}
	defer func() {
		if err = errors.Join(err, file.Close()); err != nil {
			os.Remove(file.Name())
		}
	}()
	writer, err := ipc.NewFileWriter(file, ipc.WithSchema(batches[0].Schema()))
	if err != nil {
		return "", err
	}
	for _, batch := range batches {
		if err := writer.Write(batch); err != nil {
			return "", err
		}
	}
	return file.Name(), writer.Close()
}

// readNumbered joins 0.arrow, 1.arrow and so on.
func readNumbered(dir string) (arrow.Table, error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	var schema *arrow.Schema
	var all []arrow.RecordBatch
	for i := range entries {
		var batches []arrow.RecordBatch
		if schema, batches, err = arrowtest.LoadIPC(filepath.Join(dir, fmt.Sprintf("%d.arrow", i))); err != nil {
			return nil, err
		}
		all = append(all, batches...)
	}
	return arrowtest.Table(schema, all...), nil
}
