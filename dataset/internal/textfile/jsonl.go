package textfile

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/lanceflow/lanceflow/dataset/internal/format"
)

// jsonLines counts its spans in bytes. A line belongs to the span that holds its first byte.
type jsonLines struct{ in format.Input }

// OpenJSONL reads nothing yet.
func OpenJSONL(in format.Input) (format.File, error) { return jsonLines{in}, nil }

func (f jsonLines) Survey(_ context.Context, options format.SurveyOptions) (format.Layout, error) {
	source, err := openStream(f.in, options.SampleBytes)
	if err != nil {
		return format.Layout{}, err
	}
	defer source.close()
	lines := f.wholeLines(source)
	row := &shape{members: map[string]*shape{}}
	var s scanner
	observeRow := func() error {
		return s.object(func(key string) error {
			if options.Infer != nil {
				if member := row.member(key); options.Infer(key) {
					return member.observe(&s)
				}
			}
			return s.skip()
		})
	}
	var rows int64
	for (options.Infer != nil || options.EstimateRows) && (rows == 0 || lines.offset < options.SampleBytes) {
		n, _, err := lines.scan(&s, observeRow)
		if err == io.EOF { //nolint:errorlint // a wrapped one is a failed read
			break
		} else if err != nil {
			return format.Layout{}, err
		}
		rows += int64(n)
	}
	return format.Layout{
		Schema: arrow.NewSchema(row.fields(), nil), Parts: wholeFile(f.in), Divisible: source.isPlain,
		EstimatedRows: source.estimateRows(f.in, rows, lines.offset),
	}, nil
}

func (f jsonLines) Read(_ context.Context, request format.Request) (format.Batches, error) {
	r := &jsonRows{release: func() {}}
	switch spans := request.Spans; {
	case len(spans) == 0, len(spans) == 1 && spans[0] == format.Span{End: f.in.Size}:
		source, err := openStream(f.in, bufferBytes(request))
		if err != nil {
			return nil, err
		}
		r.lines, r.release = f.wholeLines(source), source.close
	case len(spans) == 1:
		var err error
		if r.lines, err = f.linesIn(spans[0], bufferBytes(request)); err != nil {
			return nil, err
		}
	default:
		return nil, errors.New("a shard has several ranges of one JSON Lines file")
	}
	fields := request.Needed()
	builder := array.NewRecordBuilder(request.Allocator, arrow.NewSchema(fields, nil))
	row := newMembers("", fields, builder.Field, request.Declared)
	row.checkOther = func(key string) error { return request.CheckExtra("key", key) }
	r.decodeRow = func() error { return row.decode(&r.scanner) }
	return newBatches(r, builder, request), nil
}

type jsonRows struct {
	lines     *lines
	scanner   scanner
	decodeRow func() error
	release   func()
}

func (r *jsonRows) appendRows() (rows, textBytes int, err error) {
	return r.lines.scan(&r.scanner, r.decodeRow)
}

func (r *jsonRows) close() { r.release() }

// lines reads the lines of a file, or of a span of a plain one.
type lines struct {
	in          format.Input
	reader      *bufio.Reader
	first       int64 // the offset of the first line
	offset, end int64 // an end of 0 is the end of the text
	count       int64
	long        []byte
}

func (f jsonLines) wholeLines(source *stream) *lines {
	return &lines{in: f.in, reader: bufio.NewReaderSize(source, lineBufferBytes)}
}

func (f jsonLines) linesIn(span format.Span, fetchBytes int64) (*lines, error) {
	// Starting a byte early shows whether a line begins exactly at the span's start.
	from := max(span.Start-1, 0)
	size := min(span.End-from+lineBufferBytes, f.in.Size-from, fetchBytes)
	l := &lines{in: f.in, reader: bufio.NewReaderSize(io.NewSectionReader(f.in, from, f.in.Size-from), int(size)), offset: from, end: span.End}
	for err := bufio.ErrBufferFull; span.Start > 0 && errors.Is(err, bufio.ErrBufferFull) && l.offset < l.end; {
		var skipped []byte
		skipped, err = l.reader.ReadSlice('\n')
		if err != nil && !errors.Is(err, bufio.ErrBufferFull) && !errors.Is(err, io.EOF) {
			return nil, err
		}
		l.offset += int64(len(skipped))
	}
	l.first = l.offset
	return l, nil
}

// scan calls each at every object on the next line.
func (l *lines) scan(s *scanner, each func() error) (rows, size int, err error) {
	line, err := l.next()
	if err == nil {
		rows, err = s.rows(string(line), each)
	}
	if err != nil && err != io.EOF { //nolint:errorlint // a wrapped one is a failed read
		err = l.locate(err)
	}
	return rows, len(line), err
}

func (l *lines) next() ([]byte, error) {
	if l.end > 0 && l.offset >= l.end {
		return nil, io.EOF
	}
	l.count++
	line, err := l.reader.ReadSlice('\n')
	if errors.Is(err, bufio.ErrBufferFull) {
		for l.long = append(l.long[:0], line...); errors.Is(err, bufio.ErrBufferFull); l.long = append(l.long, line...) {
			if len(l.long) > maxRowBytes {
				return nil, errRowTooLong
			}
			line, err = l.reader.ReadSlice('\n')
		}
		line = l.long
	}
	l.offset += int64(len(line))
	if err == io.EOF && len(line) > 0 { //nolint:errorlint // a wrapped one is a failed read
		err = nil
	}
	return line, err
}

// locate adds the line's number to its error. Only now are the lines before a span counted.
func (l *lines) locate(cause error) error {
	number := l.count
	buffer := make([]byte, min(l.first, readBytes))
	for offset := int64(0); offset < l.first; offset += int64(len(buffer)) {
		buffer = buffer[:min(int64(len(buffer)), l.first-offset)]
		if _, err := l.in.ReadAt(buffer, offset); err != nil {
			return err
		}
		number += int64(bytes.Count(buffer, []byte{'\n'}))
	}
	return fmt.Errorf("line %d: %w", number, cause)
}
