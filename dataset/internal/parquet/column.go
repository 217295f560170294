package parquet

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/lanceflow/lanceflow/dataset/internal/parquet/encoding"
	"github.com/lanceflow/lanceflow/dataset/internal/parquet/thrift"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
)

// stageStep is how many entries of a list column are staged between looks at the rows and bytes.
const stageStep = 16 << 10

// column reads one leaf, a row group at a time. An entry is a pair of levels: a value, a null or an empty list.
type column struct {
	*node
	mem     memory.Allocator
	width   int // of a physical value; 0 for byte arrays
	convert conversion
	// endAtPages is for a column that makes up most of each batch.
	endAtPages bool

	pages        pageReader
	chunkLeft    int64 // entries in the pages to come
	pageLeft     int   // entries of the current page that are not staged
	levelBytes   int   // of the last page, and so likely of the next
	repIn, defIn encoding.Levels
	dictionary   dictionary // empty without a dictionary page, which a chunk of nulls may lack

	// Staged and not yet taken. A column without repetition or definition levels leaves those empty.
	reps, defs queue[uint8]
	spans      queue[encoding.Span]
	segments   []segment
	staged     extent // its rows are those that have begun
	measured   extent // the last result of measure

	// The levels of the rows last taken, until the next call of stage.
	batchReps, batchDefs []uint8
	batchValues          int
	slotStorage          []uint8
}

// extent measures consecutive rows.
type extent struct{ rows, entries, values, bytes int }

// segment is a page that has values staged, or is the current one.
type segment struct {
	buffer  *memory.Buffer
	values  int // staged and not yet taken
	fixed   encoding.Fixed
	spans   encoding.Spans
	data    []byte // what the spans refer to
	indexed bool   // the values come from the dictionary
}

// queue is a slice that grows at the back and is used up from the front, in one allocation.
type queue[T any] struct{ items, storage []T }

// extend returns room for n more items. It may overwrite those that were popped.
func (q *queue[T]) extend(n int) []T {
	have := len(q.items)
	if have == 0 || have+n > cap(q.items) {
		q.storage = slices.Grow(append(q.storage[:0], q.items...), have+n)
		q.items = q.storage
	}
	q.items = q.items[:have+n]
	return q.items[have:]
}

func (q *queue[T]) pop(n int) []T {
	n = min(n, len(q.items))
	popped := q.items[:n]
	q.items = q.items[n:]
	return popped
}

func count(levels []uint8, level uint8) int { return bytes.Count(levels, []byte{level}) }

func newColumn(leaf *node, mem memory.Allocator) *column {
	return &column{node: leaf, mem: mem, width: physicalWidth(leaf.element), convert: conversionOf(leaf)}
}

func (c *column) open(chunk *thrift.Chunk, source chunkSource, w writer) {
	c.pages = pageReader{source: source, chunk: chunk, writer: w, mem: c.mem, storage: c.pages.storage}
	c.chunkLeft = chunk.Entries
}

// close lets go of the row group.
func (c *column) close() {
	if c.pages.source != nil {
		c.pages.source.skip(c.pages.source.unread())
	}
	for _, s := range c.segments {
		s.buffer.Release()
	}
	c.dictionary.release()
	c.pages.source, c.segments, c.dictionary = nil, nil, dictionary{}
	c.reps.items, c.defs.items, c.spans.items = nil, nil, nil
	c.staged, c.measured, c.chunkLeft, c.pageLeft = extent{}, extent{}, 0, 0
}

func (c *column) exhausted() bool { return c.pageLeft == 0 && c.chunkLeft == 0 }

// wholeRows is how many staged rows are known to have ended.
func (c *column) wholeRows() int {
	if c.rep == 0 || c.exhausted() {
		return c.staged.rows
	}
	return max(c.staged.rows-1, 0)
}

// stage prepares up to the given number of rows, and returns how many: at least one, and
// fewer than asked only if they pass the budget in bytes or make up a page that can be borrowed.
func (c *column) stage(rows, budget int) (int, error) {
	for c.wholeRows() < rows && (c.wholeRows() == 0 || c.staged.bytes <= budget) {
		if pageRows := c.rowsToPageEnd(); pageRows > 0 {
			return min(rows, pageRows), nil
		}
		var err error
		switch {
		case c.exhausted():
			err = errors.New("it has fewer rows than the footer claims")
		case c.pageLeft == 0:
			_, err = c.nextPage(0)
		case c.rep == 0:
			err = c.stageEntries(min(c.pageLeft, rows-c.staged.rows))
		default:
			err = c.stageEntries(min(c.pageLeft, stageStep))
		}
		if err != nil {
			return 0, err
		}
	}
	return min(rows, c.wholeRows()), nil
}

func (c *column) stageEntries(n int) error {
	rows, values := n, n
	if c.staged.entries+n > math.MaxInt32 {
		return failure.Unsupported.Errorf("a row holds more than %d items", math.MaxInt32)
	}
	if c.rep > 0 {
		levels := c.reps.extend(n)
		if err := c.repIn.Read(levels); err != nil {
			return err
		}
		if c.reps.items[0] != 0 {
			return errors.New("it starts in the middle of a row")
		}
		rows = count(levels, 0)
	}
	if c.def > 0 {
		levels := c.defs.extend(n)
		if err := c.defIn.Read(levels); err != nil {
			return err
		}
		values = count(levels, c.def)
	}
	page := &c.segments[len(c.segments)-1]
	c.staged.bytes += n * c.entryBytes()
	if c.width == 0 {
		spans := c.spans.extend(values)
		if err := page.spans.Read(spans); err != nil {
			return err
		}
		c.staged.bytes += totalLength(spans)
	}
	page.values += values
	c.pageLeft -= n
	c.staged.rows, c.staged.entries, c.staged.values = c.staged.rows+rows, c.staged.entries+n, c.staged.values+values
	return nil
}

func (c *column) entryBytes() int { return slotBytes(c.field.Type) }

func totalLength(spans []encoding.Span) (total int) {
	for _, span := range spans {
		total += int(span.Len)
	}
	return total
}

// nextPage moves to the next data page. If that holds no more than skippable entries,
// it is passed over unread, and their number is returned.
func (c *column) nextPage(skippable int) (skipped int, err error) {
	c.dropSpentPages()
	for {
		h, err := c.pages.header()
		switch {
		case err != nil:
			return 0, err
		case h.Kind == thrift.DictionaryPage:
			if err := c.readDictionary(&h); err != nil {
				return 0, err
			}
		case h.Kind != thrift.DataPage && h.Kind != thrift.DataPageV2 || h.Entries == 0:
			c.pages.skip(&h)
		case int64(h.Entries) > c.chunkLeft:
			return 0, errors.New("the pages hold more values than the footer claims")
		case h.Entries <= skippable:
			c.pages.skip(&h)
			c.chunkLeft -= int64(h.Entries)
			return h.Entries, nil
		default:
			return 0, c.readDataPage(&h)
		}
	}
}

func (c *column) readDataPage(h *thrift.PageHeader) error {
	if h.Kind == thrift.DataPageV2 {
		c.levelBytes = h.RepBytes + h.DefBytes
	}
	buffer, data, err := c.pages.body(h, c.levelBytes)
	if err != nil {
		return err
	}
	c.segments = append(c.segments, segment{buffer: buffer})
	s := &c.segments[len(c.segments)-1]
	rep, def, values, err := splitPage(h, data, c.node)
	if err != nil {
		return err
	}
	c.levelBytes = len(data) - len(values)
	c.repIn, c.defIn = encoding.NewLevels(rep, c.rep), encoding.NewLevels(def, c.def)
	c.pageLeft, c.chunkLeft = h.Entries, c.chunkLeft-int64(h.Entries)

	s.indexed = h.Encoding == thrift.RLEDictionary || h.Encoding == thrift.PlainDictionary
	switch {
	case s.indexed && c.width > 0:
		s.fixed, err = encoding.NewFixedDictionary(c.dictionary.data, c.width, values)
	case s.indexed:
		s.data = c.dictionary.data
		s.spans, err = encoding.NewDictionarySpans(c.dictionary.lookup, values)
	case c.width > 0:
		s.fixed, err = encoding.NewFixed(h.Encoding, c.element.Type, c.width, values)
	default:
		s.data = values
		s.spans, err = encoding.NewSpans(h.Encoding, values)
	}
	return err
}

// dropSpentPages releases the first pages, up to one that has values staged or still to stage.
func (c *column) dropSpentPages() {
	for len(c.segments) > 0 && c.segments[0].values == 0 && (len(c.segments) > 1 || c.pageLeft == 0) {
		c.segments[0].buffer.Release()
		c.segments[0], c.segments = segment{}, c.segments[1:]
	}
}

// following measures the staged rows that come after those of before, except for their bytes.
func (c *column) following(before extent, rows int) extent {
	e := extent{rows: rows, entries: rows}
	if c.rep > 0 {
		e.entries = entriesOf(c.reps.items[before.entries:], rows)
	}
	if e.values = e.entries; c.staged.values < c.staged.entries {
		e.values = count(c.defs.items[before.entries:][:e.entries], c.def)
	}
	return e
}

// entriesOf returns how many repetition levels belong to the first rows.
func entriesOf(reps []uint8, rows int) (entries int) {
	const stride = 4096
	for ; entries+stride <= len(reps); entries += stride {
		starts := count(reps[entries:entries+stride], 0)
		if starts > rows {
			break
		}
		rows -= starts
	}
	for ; ; rows, entries = rows-1, entries+1 {
		gap := bytes.IndexByte(reps[entries:], 0)
		if gap < 0 {
			return len(reps)
		}
		if entries += gap; rows == 0 {
			return entries
		}
	}
}

// measure returns the extent of the first staged rows.
func (c *column) measure(rows int) extent {
	switch rows {
	case c.staged.rows:
		return c.staged
	case c.measured.rows:
		return c.measured
	}
	e := c.following(extent{}, rows)
	if e.bytes = e.entries * c.entryBytes(); c.width == 0 {
		e.bytes += totalLength(c.spans.items[:e.values])
	}
	c.measured = e
	return e
}

// take uses up staged rows and returns the leaf's array for those that keep selects.
func (c *column) take(rows int, keep selection) (arrow.ArrayData, error) {
	e := c.measure(rows)
	keptEntries, keptValues := c.translate(keep)
	c.batchReps, c.batchDefs = compact(c.reps.pop(e.entries), 1, keptEntries), compact(c.defs.pop(e.entries), 1, keptEntries)
	c.staged = extent{c.staged.rows - rows, c.staged.entries - e.entries, c.staged.values - e.values, c.staged.bytes - e.bytes}
	c.measured = extent{}
	defer c.dropSpentPages()

	c.batchValues = keptValues.count(e.values)
	slots := c.leafSlots()
	defer slots.release()
	switch {
	case c.field.Type.ID() == arrow.NULL:
		if e.values > 0 {
			return nil, errors.New("it has the null type, yet holds values")
		}
		return array.NewData(arrow.Null, slots.length, []*memory.Buffer{nil}, nil, slots.length, 0), nil
	case c.width > 0:
		return c.takeFixed(e.values, keptValues, slots)
	}
	return c.takeBytes(e.values, keptValues, slots)
}

// translate turns a selection of staged rows into selections of their entries and values.
func (c *column) translate(rows selection) (entries, values selection) {
	if rows == nil || c.rep == 0 && c.staged.values == c.staged.entries {
		return rows, rows
	}
	entries, values = make(selection, len(rows)), make(selection, len(rows))
	var at extent
	advance := func(toRow int) {
		e := c.following(at, toRow-at.rows)
		at = extent{rows: toRow, entries: at.entries + e.entries, values: at.values + e.values}
	}
	for i, run := range rows {
		advance(run.start)
		entries[i].start, values[i].start = at.entries, at.values
		advance(run.end)
		entries[i].end, values[i].end = at.entries, at.values
	}
	return entries, values
}

// skip passes over rows, without decompressing the pages of a flat column that hold nothing else.
func (c *column) skip(rows, budget int) error {
	for rows > 0 {
		step := min(rows, stageStep)
		if c.rep == 0 && !c.exhausted() {
			if c.staged.rows+c.pageLeft == 0 {
				skipped, err := c.nextPage(rows)
				if err != nil {
					return err
				}
				rows -= skipped
				continue
			}
			step = min(step, c.staged.rows+c.pageLeft)
		}
		step, err := c.stage(step, budget)
		if err != nil {
			return err
		}
		for step > 1 && c.measure(step).bytes > budget {
			step /= 2
		}
		nothing, err := c.take(step, selection{})
		if err != nil {
			return err
		}
		nothing.Release()
		rows -= step
	}
	return nil
}

func (c *column) blame(err error) error { return fmt.Errorf("column %q: %w", c.path, err) }
