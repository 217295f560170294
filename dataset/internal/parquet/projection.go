package parquet

import (
	"errors"
	"fmt"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
)

// projection reads some top-level fields in step, in batches that keep to a budget in bytes.
type projection struct {
	fields  []*node
	columns []*column // of all their leaves
	schema  *arrow.Schema
	budget  int
	anyRows bool // the caller does not mind how many rows a batch has

	rowsLeft      int64 // in the row group, by the footer
	leastRowBytes int   // what a row takes even if it is all nulls
	rowBytes      int   // an estimate, which keeps the columns together from staging much more than the budget
}

func newProjection(fields []*node, budget int, mem memory.Allocator) *projection {
	p := &projection{fields: fields, schema: arrow.NewSchema(fieldsOf(fields), nil), budget: budget}
	for _, field := range fields {
		p.leastRowBytes += slotBytes(field.field.Type)
		for _, leaf := range field.leaves {
			p.columns = append(p.columns, newColumn(leaf, mem))
		}
	}
	return p
}

// open starts on the row group that the columns have just opened.
func (p *projection) open(rows int64) {
	p.rowsLeft = rows
	var stored float64
	for _, c := range p.columns {
		stored += float64(c.pages.chunk.UncompressedBytes)
	}
	for _, c := range p.columns {
		c.endAtPages = p.anyRows && float64(c.pages.chunk.UncompressedBytes) > 0.75*stored
	}
	p.rowBytes = int(min(stored/float64(rows), float64(p.budget)))
}

// stage prepares as many of the next rows as fit the budget, and at least one.
func (p *projection) stage(rows int) (int, error) {
	rows = max(min(rows, p.budget/max(p.rowBytes, p.leastRowBytes, 1)), 1)
	if p.anyRows { // Even batches leave no small one at the end of the row group.
		batches := (p.rowsLeft-1)/int64(rows) + 1
		rows = int((p.rowsLeft-1)/batches + 1)
	}
	for _, c := range p.columns {
		var err error
		if rows, err = c.stage(rows, p.budget); err != nil {
			return 0, c.blame(err)
		}
	}
	for {
		size := 0
		for _, c := range p.columns {
			size += c.measure(rows).bytes
		}
		if size <= p.budget || rows == 1 {
			p.rowBytes = (size + rows - 1) / rows
			return rows, nil
		}
		rows = max(min(int(float64(rows)*float64(p.budget)/float64(size)), rows*15/16), 1)
	}
}

// take uses up staged rows, and returns those that keep selects.
func (p *projection) take(rows int, keep selection) (arrow.RecordBatch, error) {
	columns := p.columns
	if err := p.countRows(rows); err != nil {
		return nil, err
	}
	return arrowx.BuildBatch(p.schema, int64(keep.count(rows)), func(i int) (arrow.Array, error) {
		field := p.fields[i]
		data, err := assemble(field, columns[:len(field.leaves)], rows, keep)
		if err != nil {
			return nil, err
		}
		columns = columns[len(field.leaves):]
		values := toArray(data)
		if values.Len() != keep.count(rows) {
			values.Release()
			return nil, fmt.Errorf("column %q: its rows do not match its levels", field.path)
		}
		return values, nil
	})
}

func (p *projection) skip(rows int) error {
	p.rowsLeft -= int64(rows)
	for _, c := range p.columns {
		if err := c.skip(rows, p.budget); err != nil {
			return c.blame(err)
		}
	}
	return nil
}

// countRows notes staged rows that are about to be taken. If they are the footer's last, nothing may follow.
func (p *projection) countRows(rows int) error {
	if p.rowsLeft -= int64(rows); p.rowsLeft > 0 {
		return nil
	}
	for _, c := range p.columns {
		if c.staged.rows > rows || !c.exhausted() {
			return c.blame(errors.New("it has more rows than the footer claims"))
		}
	}
	return nil
}
