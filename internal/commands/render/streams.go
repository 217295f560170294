package render

import (
	"bufio"
	"errors"
	"io"

	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
)

const bufferBytes = 64 << 10

// JSONLines writes an object for each row.
func JSONLines(out io.Writer, rows array.RecordReader) error {
	var lines []byte
	for rows.Next() {
		batch := rows.RecordBatch()
		object := style{}.object(batch.Schema().Fields(), batch.Columns())
		for i, n := 0, int(batch.NumRows()); i < n; i++ {
			if lines = append(object(lines, i), '\n'); len(lines) >= bufferBytes || i == n-1 {
				if _, err := out.Write(lines); err != nil {
					return err
				}
				lines = lines[:0]
			}
		}
	}
	return rows.Err()
}

// Arrow writes an IPC stream. Large buffers go to out without being copied.
// After a read error it leaves out the end-of-stream marker.
func Arrow(out io.Writer, rows array.RecordReader) error {
	buffered := bufio.NewWriterSize(out, bufferBytes)
	stream := arrowx.NewStreamWriter(buffered, rows.Schema())
	for rows.Next() {
		if err := stream.Write(rows.RecordBatch()); err != nil {
			return err
		}
	}
	if err := rows.Err(); err != nil {
		return errors.Join(err, buffered.Flush())
	}
	if err := stream.Close(); err != nil {
		return err
	}
	return buffered.Flush()
}
