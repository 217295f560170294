// Package textfile reads JSON Lines and CSV, plain or compressed with gzip or zstd.
package textfile

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/lanceflow/lanceflow/dataset/internal/format"
)

const (
	readBytes       = 4 << 20 // per request to storage
	lineBufferBytes = 64 << 10
	batchBytes      = 16 << 20
	batchRows       = 16384
	maxRowBytes     = 256 << 20
	byteOrderMark   = "\ufeff"
)

var (
	errRowTooLong = fmt.Errorf("a row is longer than the limit of %d MiB", maxRowBytes>>20)
	errNotUTF8    = errors.New("the text is not UTF-8: save the file as UTF-8")
)

// stream is a whole file as UTF-8 text.
type stream struct {
	io.Reader
	isPlain bool // offsets in the text are offsets in the file
	stored  *countingReader
	text    *countingReader
	close   func()
}

type countingReader struct {
	io.Reader
	count int64
}

func (c *countingReader) Read(p []byte) (int, error) {
	n, err := c.Reader.Read(p)
	c.count += int64(n)
	return n, err
}

func openStream(in format.Input, fetchBytes int64) (*stream, error) {
	buffered := bufio.NewReaderSize(io.NewSectionReader(in, 0, in.Size), int(min(in.Size, fetchBytes)))
	head, err := buffered.Peek(format.HeadBytes)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	s := &stream{stored: &countingReader{Reader: buffered}}
	isUTF16 := bytes.HasPrefix(head, []byte("\xff\xfe")) || bytes.HasPrefix(head, []byte("\xfe\xff"))
	raw, release, err := format.Decompress(head, s.stored)
	if err != nil {
		return nil, err
	}
	s.isPlain, s.close = raw == io.Reader(s.stored) && !isUTF16, release
	s.text = &countingReader{Reader: transform.NewReader(raw, unicode.BOMOverride(transform.Nop))}
	s.Reader = s.text
	return s, nil
}

// estimateRows extends a sample of so many rows and bytes of text to the whole file.
func (s *stream) estimateRows(in format.Input, rows, textBytes int64) int64 {
	if rows == 0 {
		return 0
	}
	expansion := float64(s.text.count) / float64(s.stored.count)
	if s.isPlain {
		expansion = 1
	}
	return max(rows, int64(float64(rows)*float64(in.Size)*expansion/float64(textBytes)))
}

func wholeFile(in format.Input) []format.Part {
	return []format.Part{{Span: format.Span{End: in.Size}, Rows: format.Unknown, Bytes: in.Size}}
}

// rowReader appends the next rows of a file to builders.
type rowReader interface {
	// appendRows consumes one line or record. It returns io.EOF after the last.
	appendRows() (rows, textBytes int, err error)
	close()
}

// batches collects a rowReader's rows.
type batches struct {
	rows     rowReader
	builder  *array.RecordBuilder
	maxRows  int
	maxBytes int64
}

func newBatches(rows rowReader, builder *array.RecordBuilder, request format.Request) format.Batches {
	return format.Filtered(&batches{rows, builder, request.RowsPerBatch(batchRows), format.Lower(batchBytes, request.BatchBytes)}, request)
}

// bufferBytes is how much to fetch from storage at a time.
func bufferBytes(request format.Request) int64 {
	return max(lineBufferBytes, format.Lower(readBytes, request.ReadAheadBytes))
}

func (b *batches) Next() (arrow.RecordBatch, error) {
	rows, size := 0, 0
	for rows < b.maxRows && int64(size) < b.maxBytes {
		n, textBytes, err := b.rows.appendRows()
		if err == io.EOF { //nolint:errorlint // a wrapped one is a failed read
			break
		} else if err != nil {
			return nil, err
		}
		if n > 0 {
			rows, size = rows+n, size+textBytes
		}
	}
	switch {
	case rows == 0:
		return nil, nil
	case len(b.builder.Fields()) == 0:
		return array.NewRecordBatch(b.builder.Schema(), nil, int64(rows)), nil
	}
	return b.builder.NewRecordBatch(), nil
}

func (b *batches) Close() {
	b.rows.close()
	b.builder.Release()
}

// misfit adds the remedy to a value's error, if its type was only inferred.
func misfit(path string, err error, declared bool) error {
	if declared {
		return fmt.Errorf("%q: %w", path, err)
	}
	return fmt.Errorf("%q: %w; the type was inferred from earlier rows, so correct the value or declare a schema", path, err)
}
