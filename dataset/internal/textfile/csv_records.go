package textfile

import (
	"bufio"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/lanceflow/lanceflow/dataset/internal/format"
	"github.com/lanceflow/lanceflow/internal/foundation/literal"
)

// indexColumn names a first column that has no name, which is how pandas and R write row labels.
const indexColumn = "column0"

// records reads the header and then the rows of a CSV file.
type records struct {
	source     *stream
	limited    *io.LimitedReader
	reader     *csv.Reader
	header     []string // "" for a column that must stay empty; nil for an empty file
	headerLine int
	width      int // up to the last named column

	// A line of only delimiters is how a row of nulls is written. Several at the end are more likely a spreadsheet's unused rows.
	emptyRows     int // since the last row with a value
	firstEmpty    int // the line where they begin
	keepsEmptyEnd bool
}

func openRecords(in format.Input, fetchBytes int64) (*records, error) {
	source, err := openStream(in, fetchBytes)
	if err != nil {
		return nil, err
	}
	// The limit keeps a quote that is never closed from drawing the whole file into memory.
	r := &records{source: source, limited: &io.LimitedReader{R: source, N: maxRowBytes}}
	if err := r.readHeader(bufio.NewReaderSize(r.limited, lineBufferBytes)); err != nil {
		source.close()
		return nil, err
	}
	return r, nil
}

func (r *records) readHeader(buffered *bufio.Reader) error {
	head, err := buffered.Peek(buffered.Size())
	if err != nil && err != io.EOF { //nolint:errorlint // a wrapped one is a failed read
		return err
	}
	dialect := dialectOf(string(head))
	r.reader = dialect.newReader(buffered)
	cells, err := r.read()
	if dialect.isStated && err == nil {
		cells, err = r.read()
	}
	for err == nil && isBlank(cells) {
		cells, err = r.read()
	}
	if err == io.EOF { //nolint:errorlint // a wrapped one is a failed read
		return nil
	} else if err != nil {
		return err
	}
	r.headerLine, _ = r.reader.FieldPos(0)
	for i, cell := range cells {
		if strings.Contains(cell, "\x00") {
			return r.errorAt(i, errNotUTF8)
		}
		if r.header = append(r.header, strings.TrimSpace(cell)); r.header[i] != "" {
			r.width = i + 1
		}
	}
	if r.header[0] == "" {
		r.header[0] = indexColumn
	}
	return nil
}

func isBlank(cells []string) bool {
	return !slices.ContainsFunc(cells, func(cell string) bool { return strings.TrimSpace(cell) != "" })
}

func (r *records) read() ([]string, error) {
	r.limited.N = maxRowBytes
	cells, err := r.reader.Read()
	if r.limited.N == 0 {
		if parseError, ok := errors.AsType[*csv.ParseError](err); ok {
			return nil, fmt.Errorf("line %d: %w; is a quote left open?", parseError.StartLine, errRowTooLong)
		} else if err == nil {
			return nil, r.errorAt(0, errRowTooLong)
		}
		return nil, errRowTooLong
	}
	if parseError, ok := errors.AsType[*csv.ParseError](err); ok {
		return nil, fmt.Errorf("line %d: %w: a cell that holds a quote must be in quotes itself, right after the delimiter, with its own quotes doubled",
			parseError.StartLine, parseError.Err)
	} else if err != nil {
		return nil, err
	}
	for i, cell := range cells {
		if !utf8.ValidString(cell) {
			return nil, r.errorAt(i, errNotUTF8)
		}
	}
	return cells, nil
}

// next returns a row with a cell for each named column. It is valid until the next call.
func (r *records) next() ([]string, error) {
	cells, err := r.read()
	for err == nil && len(cells) < r.width && isBlank(cells) {
		cells, err = r.read()
	}
	if err == io.EOF && r.emptyRows > 1 && !r.keepsEmptyEnd { //nolint:errorlint // a wrapped one is a failed read
		return nil, fmt.Errorf("line %d: the file ends in %d lines of only delimiters, as spreadsheets leave them: "+
			"remove them, or declare a schema to read them as rows of empty cells", r.firstEmpty, r.emptyRows)
	} else if err != nil {
		return nil, err
	}
	if r.width == 1 || !isBlank(cells) {
		r.emptyRows = 0
	} else if r.emptyRows++; r.emptyRows == 1 {
		r.firstEmpty, _ = r.reader.FieldPos(0)
	}
	if len(cells) < r.width {
		return nil, r.errorAt(0, fmt.Errorf("the row has %d cells, but the header on line %d has %d", len(cells), r.headerLine, r.width))
	}
	repeatsHeader := r.width > 1
	for i, cell := range cells {
		if i < r.width && r.header[i] != "" {
			repeatsHeader = repeatsHeader && (r.header[i] == indexColumn || strings.TrimSpace(strings.TrimPrefix(cell, byteOrderMark)) == r.header[i])
		} else if strings.TrimSpace(cell) != "" {
			return nil, r.errorAt(i, fmt.Errorf("cell %d holds %s, but the header on line %d names no such column: "+
				"the header must come first, with no title above it, and a cell that holds %q needs quotes", i+1, literal.Quote(cell), r.headerLine, r.reader.Comma))
		}
	}
	if repeatsHeader {
		return nil, r.errorAt(0, errors.New("the header appears again, as when files are joined together: remove it"))
	}
	return cells, nil
}

func (r *records) errorAt(cell int, err error) error {
	line, _ := r.reader.FieldPos(cell)
	return fmt.Errorf("line %d: %w", line, err)
}
