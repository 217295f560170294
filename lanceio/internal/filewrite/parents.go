package filewrite

import (
	"errors"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/lanceio/internal/filewrite/page"
)

// In version 2.0, lists and structs have columns of their own, before those of their children.

// listColumn stores where each list ends.
type listColumn struct {
	page.Column
	layer
	writer *Writer
	item   node
	// ends count from the page's first item. A null list has the complement.
	ends  vector[int]
	items int
}

func (c *listColumn) bind(data arrow.ArrayData) error { return c.item.bind(c.layer.bind(data)) }

func (c *listColumn) add(lo, hi int) error {
	perPage := max(c.writer.pageBytes/8, 1)
	for lo < hi {
		end, valid := c.valid.Run(lo, min(hi, lo+perPage-len(c.ends.items)))
		switch {
		case valid:
			first, last := c.children(lo, end)
			c.offsets.copyEnds(c.ends.extend(end-lo), lo, c.items-first)
			c.items += last - first
			if err := c.item.add(first, last); err != nil {
				return err
			}
		case c.field.Nullable:
			c.ends.fill(end-lo, ^c.items)
		default:
			return c.refuse(errNotNullable)
		}
		if len(c.ends.items) == perPage {
			if err := c.flush(); err != nil {
				return err
			}
		}
		lo = end
	}
	return c.writer.keepWithinBudget()
}

func (c *listColumn) held() int { return c.ends.held() }

func (c *listColumn) flush() error {
	if len(c.ends.items) == 0 {
		return nil
	}
	defer c.ends.release()
	c.items = 0
	return c.writer.encoder.WriteLists(&c.Column, c.ends.items)
}

func (c *listColumn) finish() (*page.Column, error) { return &c.Column, c.flush() }

// structColumn only counts rows.
type structColumn struct {
	page.Column
	layer
	writer *Writer
	fields []node
	rows   int
}

func (c *structColumn) bind(data arrow.ArrayData) error {
	var err error
	for c.child = range c.fields {
		err = errors.Join(err, c.fields[c.child].bind(c.layer.bind(data)))
	}
	return err
}

func (c *structColumn) add(lo, hi int) error {
	if !c.valid.AllSet(lo, hi) {
		return refuseNullStruct(c.path)
	}
	c.rows += hi - lo
	for _, field := range c.fields {
		if err := field.add(c.children(lo, hi)); err != nil {
			return err
		}
	}
	return nil
}

func (c *structColumn) held() int    { return 0 }
func (c *structColumn) flush() error { return nil }

func (c *structColumn) finish() (*page.Column, error) {
	return &c.Column, c.writer.encoder.WriteStructs(&c.Column, c.rows)
}

// packedColumn is a packed struct, which cannot be null either.
type packedColumn struct{ *column }

func (c packedColumn) add(lo, hi int) error {
	if !c.leaf().valid.AllSet(lo, hi) {
		return refuseNullStruct(c.leaf().path)
	}
	return c.column.add(lo, hi)
}

func refuseNullStruct(path string) error {
	return failure.Unsupported.Errorf("column %q has a null struct, which Lance file version 2.0 cannot store: use 2.1 or 2.2", path)
}
