package render

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/dustin/go-humanize"
	"github.com/mattn/go-runewidth"
)

const (
	maxTextWidth  = 100
	maxValueWidth = 40 // of a list or a binary value
	minCutWidth   = 14
	gap           = "  "
	// blockRows are laid out together. A later block that needs wider columns repeats the header.
	blockRows = 1000
)

// cell is the start of a value's text, and what stands for the rest if it must be cut.
type cell struct {
	text, tail string
	width      int
}

func newCell(text, tail string) cell { return cell{text, tail, runewidth.StringWidth(text)} }

// fit returns the cell's text in at most width columns.
func (c cell) fit(width int) string {
	if c.width <= width && len(c.text) <= maxCellBytes {
		return c.text
	}
	tail := c.tail
	if runewidth.StringWidth(tail) >= width {
		tail = "…"
	}
	head := runewidth.Truncate(c.text, width-runewidth.StringWidth(tail), "")
	if strings.HasPrefix(tail, "…]") { // part of a number would mislead
		if last := strings.LastIndex(head, ", "); last >= 0 {
			head = head[:last+len(", ")]
		} else if !strings.ContainsAny(head, `"{`) {
			head = "["
		}
	}
	return head + tail
}

// cellsOf returns a function that makes the cell of a row.
func cellsOf(values arrow.Array) func(row int) cell {
	var nonNull func(int) cell
	if inner, indexOf := unwrap(values); inner != nil {
		innerCell := cellsOf(inner)
		nonNull = func(i int) cell { return innerCell(indexOf(i)) }
	} else {
		nonNull = plainCellsOf(values)
	}
	return func(i int) cell {
		if values.IsNull(i) {
			return newCell("null", "…")
		}
		return nonNull(i)
	}
}

func plainCellsOf(values arrow.Array) func(row int) cell {
	brief := style{brief: true}
	write := brief.appender(values)
	return func(i int) cell {
		tail := "…"
		switch a := values.(type) {
		case texts:
			return newCell(Printable(brief.head(a.Value(i))), tail)
		case binaries:
			tail = "… " + humanize.Bytes(uint64(len(a.Value(i))))
		case array.ListLike:
			start, end := a.ValueOffsets(i)
			tail = fmt.Sprintf("…] (%d)", end-start)
		}
		return newCell(string(write(nil, i)), tail)
	}
}

type column struct {
	header   cell
	cells    []cell // of the current block
	width    int    // that shows all cells so far, up to limit
	limit    int    // 0 if values are never cut
	isNumber bool
}

func newColumn(field arrow.Field) *column {
	t := field.Type
	if dictionary, ok := t.(*arrow.DictionaryType); ok {
		t = dictionary.ValueType
	}
	c := &column{header: newCell(Printable(field.Name), "…"), limit: maxTextWidth}
	switch _, isFixed := t.(arrow.FixedWidthDataType); {
	case slices.Contains([]arrow.Type{arrow.BINARY, arrow.LARGE_BINARY, arrow.BINARY_VIEW, arrow.FIXED_SIZE_BINARY}, t.ID()), arrow.IsListLike(t.ID()):
		c.limit = maxValueWidth
	case isFixed:
		c.limit = 0
		c.isNumber = arrow.IsInteger(t.ID()) || arrow.IsFloating(t.ID()) || arrow.IsDecimal(t.ID())
	}
	c.width = min(c.header.width, maxTextWidth)
	return c
}

func (c *column) add(value cell) {
	c.cells = append(c.cells, value)
	if c.limit > 0 {
		value.width = min(value.width, c.limit)
	}
	c.width = max(c.width, value.width)
}

type table struct {
	out     io.Writer
	width   int
	columns []*column
	rows    int   // in the current block
	layout  []int // the widths under the last header; columns past its end are not shown
}

// Table writes aligned columns, shortening long values. If width is not 0, no line is longer
// than that, and columns that still do not fit are named at the end instead of shown.
func Table(out io.Writer, rows array.RecordReader, width int) error {
	t := &table{out: out, width: width}
	for _, field := range rows.Schema().Fields() {
		t.columns = append(t.columns, newColumn(field))
	}
	for rows.Next() {
		if err := t.add(rows.RecordBatch()); err != nil {
			return err
		}
	}
	if rows.Err() != nil && t.rows == 0 {
		return rows.Err()
	}
	return errors.Join(t.flush(), t.nameHidden(), rows.Err())
}

func (t *table) add(batch arrow.RecordBatch) error {
	cells := make([]func(int) cell, len(t.columns))
	for k := range cells {
		cells[k] = cellsOf(batch.Column(k))
	}
	for i := range int(batch.NumRows()) {
		for k, c := range t.columns {
			c.add(cells[k](i))
		}
		if t.rows++; t.rows == blockRows {
			if err := t.flush(); err != nil {
				return err
			}
		}
	}
	return nil
}

// arrange returns the widths of as many columns as fit, cutting the widest first.
func (t *table) arrange() []int {
	widthsAt := func(count, cut int) (widths []int, total int) {
		for _, c := range t.columns[:count] {
			width := c.width
			if c.limit > 0 {
				width = min(width, cut)
			}
			widths, total = append(widths, width), total+width+len(gap)
		}
		return widths, total - len(gap)
	}
	fits := func(count, cut int) bool {
		_, total := widthsAt(count, cut)
		return t.width == 0 || total <= t.width
	}
	count, cut := len(t.columns), maxTextWidth
	for count > 1 && !fits(count, minCutWidth) {
		count = min(count-1, t.width)
	}
	for cut > 2 && !fits(count, cut) {
		cut--
	}
	widths, _ := widthsAt(count, cut)
	return widths
}

func (t *table) flush() error {
	var block []byte
	if layout := t.arrange(); !slices.Equal(layout, t.layout) {
		t.layout = layout
		block = t.appendLine(block, func(c *column, width int) string { return c.header.fit(width) })
		block = t.appendLine(block, func(_ *column, width int) string { return strings.Repeat("-", width) })
	}
	for i := range t.rows {
		block = t.appendLine(block, func(c *column, width int) string { return c.cells[i].fit(width) })
	}
	for _, c := range t.columns {
		c.cells = c.cells[:0]
	}
	t.rows = 0
	_, err := t.out.Write(block)
	return err
}

func (t *table) appendLine(dst []byte, textOf func(c *column, width int) string) []byte {
	for k, width := range t.layout {
		pad := runewidth.FillRight
		if t.columns[k].isNumber {
			pad = runewidth.FillLeft
		}
		dst = append(append(dst, pad(textOf(t.columns[k], width), width)...), gap...)
	}
	return append(bytes.TrimRight(dst, " "), '\n')
}

func (t *table) nameHidden() error {
	var names []string
	for _, c := range t.columns[len(t.layout):] {
		names = append(names, c.header.text)
	}
	if names == nil {
		return nil
	}
	line := fmt.Sprintf("%d more (see --columns): %s", len(names), strings.Join(names, ", "))
	_, err := fmt.Fprintln(t.out, runewidth.Truncate(line, t.width, "…"))
	return err
}
