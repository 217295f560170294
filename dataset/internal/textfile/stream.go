// Package textfile reads JSON and CSV, plain or compressed with gzip or zstd.
package textfile

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"
	"unicode/utf8"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/lanceflow/lanceflow/dataset/internal/format"
	"github.com/lanceflow/lanceflow/internal/foundation/sourceformat"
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
	errNotUTF8    = errors.New("the text is not UTF-8: name its character set, as in encoding: windows-1252, or save the file as UTF-8")
)

// stream is a whole file as UTF-8 text.
type stream struct {
	io.Reader
	charset string // unless it is Unicode
	isPlain bool   // offsets in the text are offsets in the file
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
	return s, s.decode(raw, in.Text.Encoding)
}

// decode has a byte order mark overrule the named character set.
func (s *stream) decode(raw io.Reader, name string) error {
	var decoder transform.Transformer = transform.Nop
	charset, err := sourceformat.Charset(name)
	if charset != nil {
		decoder, s.isPlain = charset.NewDecoder(), false
		if _, err := charset.NewEncoder().String(string(utf8.RuneError)); err != nil {
			s.charset = name
		}
	}
	s.text = &countingReader{Reader: transform.NewReader(raw, unicode.BOMOverride(decoder))}
	s.Reader = s.text
	return err
}

// checkText refuses bytes that are not of the file's character set. A decoder leaves U+FFFD for them.
func checkText(text, charset string) error {
	if !utf8.ValidString(text) {
		return errNotUTF8
	} else if charset != "" && strings.ContainsRune(text, utf8.RuneError) {
		return fmt.Errorf("the text is not %s: correct the key encoding", charset)
	}
	return nil
}

// isEnd tells the end of the text from a failed read, which may wrap the same error.
func isEnd(err error) bool { return err == io.EOF } //nolint:errorlint // that is the point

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
	// appendRows appends one row at most, and returns about how large that is. It returns io.EOF after the last.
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
		if isEnd(err) {
			break
		} else if err != nil {
			return nil, err
		}
		if n > 0 {
			rows, size = rows+n, size+textBytes
		}
	}
	return format.BuiltBatch(b.builder, int64(rows)), nil
}

func (b *batches) Close() {
	b.rows.close()
	b.builder.Release()
}

// misfit adds the remedy to a value's error. IsScalar says that a string would hold the value.
func misfit(path string, err error, basis format.Basis, isScalar bool) error {
	switch basis {
	case format.Declared:
		return fmt.Errorf("%q: %w", path, err)
	case format.Inherited:
		return fmt.Errorf("%q: %w, which the column has in the table or in the files that were read before", path, err)
	}
	guess := &format.WrongGuess{Err: fmt.Errorf("%q: %w; the type was inferred from earlier rows, so correct the value, name another in types, or declare a schema", path, err)}
	if isScalar {
		guess.Path = path
	}
	return guess
}

// nullBytes is about the memory that a null of a type takes. A row that lacks many keys is far larger than its text.
func nullBytes(dataType arrow.DataType) (size int) {
	switch t := dataType.(type) {
	case *arrow.StructType:
		for i := range t.NumFields() {
			size += nullBytes(t.Field(i).Type)
		}
		return size
	case *arrow.FixedSizeListType:
		return int(t.Len()) * nullBytes(t.Elem())
	}
	return 8
}

// warner reports the first of each kind of surprise in a file, with its place.
type warner struct {
	request format.Request
	where   func() string
	said    map[string]bool
}

func (w *warner) warn(topic, message string, args ...any) {
	if w.request.Warn != nil && !w.said[topic] {
		w.said[topic] = true
		w.request.Warn(topic, w.where()+": "+fmt.Sprintf(message, args...))
	}
}

func newWarner(request format.Request, where func() string) *warner {
	return &warner{request, where, map[string]bool{}}
}
