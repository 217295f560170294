package filewrite

import (
	"errors"
	"sort"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/lanceio/internal/filewrite/page"
)

// Rows of wideRowBytes or more make a page of their own from widePageBytes on, which saves copying them.
// Narrow rows wait for three eighths of a page, since a reader loads a table of chunks for each of their pages.
const (
	wideRowBytes  = 256
	widePageBytes = 1 << 20
)

// column stores one leaf. From 2.1 on, its levels also hold the lists and structs above the leaf.
type column struct {
	page.Column
	writer *Writer
	// layers lead from the array that the column is bound to down to the leaf.
	layers []layer
	source source

	firstRow int64
	rows     int
	// entries counts the levels. Those of def stop at the last one that is not 0.
	entries  int
	rep, def vector[byte]
	values   valueBuffer
	// dictionaryBytes is the part of the arena's count that a dictionary takes.
	dictionaryBytes int
}

func (c *column) leaf() *layer { return &c.layers[len(c.layers)-1] }

func (c *column) bind(data arrow.ArrayData) error {
	for i := range c.layers[:len(c.layers)-1] {
		data = c.layers[i].bind(data)
	}
	var err error
	if c.leaf().valid, err = c.source.bind(data); err != nil {
		return c.leaf().refuse(err)
	}
	if dictionary, ok := c.source.(*dictionarySource); ok && data != nil && !dictionary.fitsPage() {
		return c.flush()
	}
	return nil
}

// add cuts the rows into pieces that fill pages.
func (c *column) add(lo, hi int) error {
	for lo < hi {
		end, size := c.nextPiece(lo, hi)
		if end == lo {
			if err := c.flush(); err != nil {
				return err
			}
			continue
		}
		if err := c.shred(0, lo, end); err != nil {
			return err
		}
		c.rows += end - lo
		if end < hi || c.deservesPage(size, end-lo) {
			if err := c.flush(); err != nil {
				return err
			}
		}
		lo = end
	}
	c.values.own()
	c.countDictionary()
	return c.writer.keepWithinBudget()
}

// nextPiece returns the end and size of the rows that go into the current page. It takes none if that page should end.
func (c *column) nextPiece(lo, hi int) (end, size int) {
	size = c.sizeOf(lo, hi)
	room := c.writer.pageBytes - c.values.size() - c.rep.size() - c.def.size() - c.dictionaryBytes
	switch {
	case c.rows > 0 && c.deservesPage(size, hi-lo):
		return lo, 0
	case size <= room:
		return hi, size
	case c.rows == 0:
		// Pages of even size leave no small remainder.
		room = size / ((size + room - 1) / room)
	}
	end = lo + sort.Search(hi-lo, func(n int) bool { return c.sizeOf(lo, lo+n+1) > room })
	if c.rows == 0 {
		end = max(end, lo+1)
	}
	return end, c.sizeOf(lo, end)
}

func (c *column) deservesPage(size, rows int) bool {
	return size >= c.writer.pageBytes*3/8 || size >= widePageBytes && size >= wideRowBytes*rows
}

// sizeOf bounds what the rows [lo, hi) add to a page.
func (c *column) sizeOf(lo, hi int) int {
	levels := 0
	for i := range c.layers[:len(c.layers)-1] {
		if c.layers[i].isList() {
			levels += 2 * (hi - lo)
		}
		lo, hi = c.layers[i].children(lo, hi)
	}
	if levels > 0 {
		levels += hi - lo
	}
	return levels + hi - lo + c.source.size(lo, hi)
}

func (c *column) countDictionary() {
	if dictionary, ok := c.source.(*dictionarySource); ok {
		grown := dictionary.merged.Size() - c.dictionaryBytes
		c.dictionaryBytes += grown
		c.writer.arena.held += grown
	}
}

func (c *column) held() int { return c.values.held() + c.rep.held() + c.def.held() + c.dictionaryBytes }

func (c *column) flush() error {
	if c.rows == 0 {
		return nil
	}
	if len(c.def.items) > 0 {
		c.def.fillTo(c.entries, 0)
	}
	// Under a fixed-size list of structs, the file counts each struct as a row.
	scale := c.layers[0].scale
	p := page.Page{FirstRow: c.firstRow, Rows: c.rows * scale, Rep: c.rep.items, Def: c.def.items, Values: c.values.values()}
	if dictionary, ok := c.source.(*dictionarySource); ok {
		var err error
		if p.Dictionary, err = dictionary.takeDictionary(len(p.Def) > 0); err != nil {
			return c.leaf().refuse(err)
		}
		c.countDictionary()
	}
	err := c.writer.encoder.Write(&c.Column, p)
	if errors.Is(err, page.ErrRowTooLarge) {
		return failure.Unsupported.Errorf("column %q: %w", c.leaf().path, err)
	}
	c.firstRow += int64(c.rows)
	c.rows, c.entries = 0, 0
	c.rep.release()
	c.def.release()
	c.values.release()
	return err
}

func (c *column) finish() (*page.Column, error) { return &c.Column, c.flush() }
