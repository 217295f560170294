package textfile

import (
	"bufio"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/lanceflow/lanceflow/dataset/internal/format"
	"github.com/lanceflow/lanceflow/internal/foundation/literal"
	"github.com/lanceflow/lanceflow/internal/foundation/sourceformat"
)

// indexColumn names a first column that has no name, which is how pandas and R write row labels.
const indexColumn = "column0"

// records reads the header and then the rows of a CSV file.
type records struct {
	splitter
	source  *stream
	options sourceformat.CSV
	// header has "" for a column that must stay empty, and is nil for an empty file. Written is before names are made distinct.
	header, written []string
	headerLine      int
	width           int // up to the last named column
	titleLines      int // that were passed over unasked

	// isHeld is set while the splitter's row has yet to be returned, and nullRows counts the blank lines to return before it.
	isHeld   bool
	nullRows int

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
	r := &records{source: source, options: in.Text.CSV, splitter: splitter{in: bufio.NewReaderSize(source, lineBufferBytes), charset: source.charset}}
	if err = r.findDialect(); err == nil {
		err = r.readHeader(in.Text)
	}
	if err != nil && !isEnd(err) {
		source.close()
		return nil, err
	}
	return r, nil
}

func (r *records) hasHeader() bool { return r.options.Header == nil || *r.options.Header }

func (r *records) head() (string, error) {
	head, err := r.in.Peek(lineBufferBytes)
	if isEnd(err) {
		err = nil
	}
	return string(head), err
}

// findDialect moves past the lines above the header.
func (r *records) findDialect() error {
	head, err := r.head()
	if err != nil {
		return err
	}
	if r.dialect = dialectOf(head, r.options); r.endsInCR {
		r.in, head = bufio.NewReaderSize(returnsAsNewlines{r.in}, lineBufferBytes), strings.ReplaceAll(head, "\r", "\n")
	}
	var skipped int
	if r.options.SkipRows != nil {
		skipped = *r.options.SkipRows
	} else if r.hasHeader() {
		skipped = titleLines(head, r.options)
		r.titleLines = skipped
	}
	for r.first = 1; r.first <= skipped && err == nil; r.first++ {
		_, err = r.readLine()
	}
	if skipped > 0 && err == nil {
		head, err = r.head()
		r.dialect = dialectOf(head, r.options)
	}
	return err
}

func (r *records) readHeader(text format.Text) error {
	skipBlank := func() (err error) {
		for err = r.split(); err == nil && isBlank(r.cells) && (r.hasHeader() || len(r.cells) == 1 && r.lines[0] == r.cells[0]); {
			err = r.split()
		}
		return err
	}
	err := skipBlank()
	if r.isStated && err == nil {
		err = skipBlank()
	}
	if err != nil {
		return err
	} else if r.headerLine = r.first; strings.Contains(r.lines[0], "\x00") {
		return r.errorAt(0, errNotUTF8)
	} else if !r.hasHeader() {
		r.isHeld, r.width = true, len(r.cells)
		return r.nameByPlace(text)
	}
	r.width = usedWidth(r.cells)
	for i, cell := range r.cells[:r.width] {
		r.written = append(r.written, strings.TrimSpace(cell))
		if r.header = append(r.header, r.written[i]); r.header[i] == "" && (i == 0 || r.options.Header != nil) {
			r.header[i] = placeName(i)
		}
	}
	makeDistinct(r.header)
	return nil
}

func placeName(i int) string { return "column" + strconv.Itoa(i) }

func (r *records) nameByPlace(text format.Text) error {
	stored := slices.DeleteFunc(slices.Clone(text.Names), func(name string) bool { return slices.Contains(text.Keys, name) })
	switch {
	case text.Names == nil:
		for i := range r.width {
			r.header = append(r.header, placeName(i))
		}
	case len(text.Names) == r.width:
		r.header = text.Names
	case len(stored) > 0 && usedWidth(r.cells) <= len(stored) && len(stored) <= r.width:
		r.header, r.width = stored, len(stored)
	default:
		return r.errorAt(0, fmt.Errorf("the row has %d cells, but the declared schema, which names them in order, has %d columns", r.width, len(stored)))
	}
	return nil
}

// makeDistinct turns a, a, a into a, a_1, a_2, passing over the names that other columns have.
func makeDistinct(names []string) {
	repeats, isTaken := map[string]int{}, map[string]bool{}
	for _, name := range names {
		isTaken[name] = true
	}
	for i, name := range names {
		if _, isRepeated := repeats[name]; !isRepeated || name == "" {
			repeats[name] = 0
			continue
		}
		for isTaken[names[i]] {
			repeats[name]++
			names[i] = name + "_" + strconv.Itoa(repeats[name])
		}
		isTaken[names[i]] = true
	}
}

// usedWidth counts the cells up to the last that is not blank.
func usedWidth(cells []string) int {
	for i, cell := range slices.Backward(cells) {
		if strings.TrimSpace(cell) != "" {
			return i + 1
		}
	}
	return 0
}

func isBlank(cells []string) bool { return usedWidth(cells) == 0 }

// next returns a row with a cell for each named column, or nil for a row of nulls. It is valid until the next call.
func (r *records) next() ([]string, error) {
	for !r.isHeld {
		if err := r.split(); isEnd(err) && r.emptyRows > 1 && !r.keepsEmptyEnd {
			return nil, fmt.Errorf("line %d: the file ends in %d lines of only delimiters, as spreadsheets leave them: "+
				"remove them, or declare a schema to read them as rows of empty cells", r.firstEmpty, r.emptyRows)
		} else if err != nil {
			return nil, err
		}
		if r.width == 1 && r.lines[0] == "" { // the only way that some programs have to write a null there
			r.nullRows++
		} else {
			r.isHeld = len(r.cells) >= r.width || !isBlank(r.cells)
		}
	}
	if r.nullRows > 0 {
		r.nullRows--
		return nil, nil
	}
	r.isHeld = false
	if r.width == 1 || !isBlank(r.cells) {
		r.emptyRows = 0
	} else if r.emptyRows++; r.emptyRows == 1 {
		r.firstEmpty = r.first
	}
	return r.cells, r.checkRow()
}

func (r *records) checkRow() error {
	if len(r.cells) < r.width {
		return r.errorAt(0, fmt.Errorf("the row has %d cells, but line %d, which sets the columns, has %d%s", len(r.cells), r.headerLine, r.width, r.quoteHint()))
	}
	repeatsHeader := r.width > 1 && r.hasHeader()
	for i, cell := range r.cells {
		if i < r.width && r.header[i] != "" {
			repeatsHeader = repeatsHeader && (r.written[i] == "" || strings.TrimSpace(strings.TrimPrefix(cell, byteOrderMark)) == r.written[i])
		} else if strings.TrimSpace(cell) != "" {
			remedy := fmt.Sprintf("a cell that holds %q needs quotes, unless csv names the file's own delimiter, quote or escape", r.delimiter)
			if i < r.width {
				remedy = "csv: {header: true} names it " + placeName(i)
			}
			return r.errorAt(i, fmt.Errorf("cell %d holds %s, but line %d names no such column: "+
				"csv: {skip_rows: N} passes over a title of N lines, and %s%s", i+1, literal.Quote(cell), r.headerLine, remedy, r.quoteHint()))
		}
	}
	if repeatsHeader {
		return r.errorAt(0, errors.New("the header appears again, as when files are joined together: remove it"))
	}
	return nil
}

func (r *records) quoteHint() string {
	if r.quote == "" || len(r.lines) == 1 {
		return ""
	}
	return fmt.Sprintf("; a quoted cell goes on to line %d: %s", r.first+len(r.lines)-1, quoteRemedy)
}

func (r *records) errorAt(cell int, err error) error {
	return fmt.Errorf("line %d: %w", r.lineOf(cell), err)
}
