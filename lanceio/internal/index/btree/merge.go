package btree

import (
	"container/heap"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/lanceio/internal/index/indexfile"
)

const (
	// maxRuns bounds those that are read at once.
	maxRuns = 128
	// Among fewRuns, looking at each one's next number is quicker than a heap, whose branches cannot be predicted.
	fewRuns = 8
)

// CanMerge reports whether a segment is whole, and a sorted run of a type's values.
func CanMerge(ctx context.Context, segment indexfile.Files, t arrow.DataType) (bool, error) {
	lookup, err := segment.Open(ctx, lookupFile)
	if err != nil {
		return false, err
	}
	lookup.Close()
	file, err := segment.Open(ctx, dataFile)
	if err != nil {
		return false, err
	}
	defer file.Close()
	values, ids := file.Schema().Column("values"), file.Schema().Column("ids")
	return values != nil && ids != nil && arrowx.SameType(values.Type, t) && ids.Type.ID() == arrow.UINT64, nil
}

// Merge writes the entries that runs keep as one segment of about this size. With many, it leaves longer runs beside that.
func Merge(ctx context.Context, runs []indexfile.Files, t arrow.DataType, to indexfile.Files, bytes int64) (indexfile.Written, error) {
	for n := 0; len(runs) > maxRuns; n++ {
		longer := to
		longer.Prefix = fmt.Sprintf("%srun%d-", to.Prefix, n)
		if _, err := Merge(ctx, runs[:maxRuns], t, longer, bytes); err != nil {
			return indexfile.Written{}, err
		}
		runs = append(runs[maxRuns:len(runs):len(runs)], longer)
	}
	w, err := newWriter(ctx, to, orderOf(t), bytes)
	if err != nil {
		return indexfile.Written{}, err
	}
	defer w.data.Abort()
	var open cursors
	for _, run := range runs {
		file, err := run.Open(ctx, dataFile)
		if err != nil {
			return indexfile.Written{}, err
		}
		defer file.Close()
		c := &cursor{order: w.values.order, keeps: run.Keeps, to: w}
		if c.rows, err = file.Scan(ctx, len(runs), "values", "ids"); err != nil {
			return indexfile.Written{}, err
		}
		defer c.rows.Release()
		if c.load() {
			open = append(open, c)
		}
	}
	if w.values.width > 0 && len(open) <= fewRuns {
		open = mergeFew(open)
	}
	for heap.Init(&open); len(open) > 0 && w.err == nil; {
		if open[0].pour(open.runnerUp()) {
			heap.Fix(&open, 0)
		} else {
			heap.Pop(&open)
		}
	}
	return w.close(ctx)
}

// cursor is a place in a run.
type cursor struct {
	order
	rows  array.RecordReader
	keeps func(id uint64) bool
	to    *writer

	keys, ids []uint64
	texts     texts
	row       int
}

// load moves to the next batch with a value, and hands on the nulls before that.
func (c *cursor) load() bool {
	for c.rows.Next() {
		values := c.rows.RecordBatch().Column(0)
		c.keys, c.texts = c.appendKeys(c.keys[:0], values), textsOf(values)
		c.ids = c.rows.RecordBatch().Column(1).(*array.Uint64).Uint64Values()
		for c.row = 0; c.row < values.NullN(); c.row++ {
			if c.keeps == nil || c.keeps(c.ids[c.row]) {
				c.to.addNull(c.ids[c.row])
			}
		}
		if c.row < len(c.ids) {
			return true
		}
	}
	c.to.err = errors.Join(c.to.err, c.rows.Err())
	return false
}

func (c *cursor) isBefore(other *cursor) bool {
	a, b := c.keys[c.row], other.keys[other.row]
	return a < b || a == b && c.texts != nil && c.texts.Value(c.row) < other.texts.Value(other.row)
}

// pour hands on entries until another cursor's comes first, and reports whether it has more.
func (c *cursor) pour(other *cursor) bool {
	for other == nil || !other.isBefore(c) {
		switch id := c.ids[c.row]; {
		case c.keeps != nil && !c.keeps(id):
		case c.texts != nil:
			c.to.addText(c.keys[c.row], strings.Clone(c.texts.Value(c.row)), id)
		default:
			c.to.addNumber(c.keys[c.row], id)
		}
		if c.row++; c.row == len(c.ids) && (c.to.err != nil || !c.load()) {
			return false
		}
	}
	return true
}

// mergeFew hands on numbers until one cursor is left, which it returns.
func mergeFew(h cursors) cursors {
	var heads [fewRuns]uint64
	for i, c := range h {
		heads[i] = c.keys[c.row]
	}
	for len(h) > 1 {
		least, key := 0, heads[0]
		for i, head := range heads[:len(h)] {
			if head < key {
				least = i
			}
			key = min(key, head)
		}
		c := h[least]
		if id := c.ids[c.row]; c.keeps == nil || c.keeps(id) {
			c.to.addNumber(key, id)
		}
		if c.row++; c.row < len(c.ids) || c.to.err == nil && c.load() {
			heads[least] = c.keys[c.row]
		} else {
			h[least], heads[least], h = h[len(h)-1], heads[len(h)-1], h[:len(h)-1]
		}
	}
	return h
}

// cursors is a heap.
type cursors []*cursor

func (h *cursors) Len() int           { return len(*h) }
func (h *cursors) Less(i, j int) bool { return (*h)[i].isBefore((*h)[j]) }
func (h *cursors) Swap(i, j int)      { (*h)[i], (*h)[j] = (*h)[j], (*h)[i] }
func (h *cursors) Push(c any)         { *h = append(*h, c.(*cursor)) }

func (h *cursors) Pop() any {
	last := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return last
}

func (h *cursors) runnerUp() *cursor {
	switch {
	case len(*h) == 1:
		return nil
	case len(*h) == 2 || h.Less(1, 2):
		return (*h)[1]
	}
	return (*h)[2]
}
