package parquet

import (
	"unsafe"

	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/lanceflow/lanceflow/dataset/internal/parquet/encoding"
)

// A page of plain numbers already holds them as Arrow does. If a batch takes all its values from one
// such page, its array borrows the page instead of copying it. For vectors that is the only copy left.

const (
	bufferAlignment = 64
	// leastBorrowedBytes is the smallest page for which it pays to end a batch early.
	leastBorrowedBytes = 256 << 10
)

// lender returns a page's decoder, if an array could borrow its next values.
func (c *column) lender(page segment) *encoding.Plain {
	plain, ok := page.fixed.(*encoding.Plain)
	if !ok || c.convert != nil || uintptr(unsafe.Pointer(unsafe.SliceData(plain.Rest)))%bufferAlignment != 0 {
		return nil
	}
	return plain
}

// rowsToPageEnd is how many staged rows make up the first page, if it or the last is worth a batch of its own, or else 0.
func (c *column) rowsToPageEnd() int {
	worthwhile := func(page segment) bool { return c.lender(page) != nil && page.values*c.width >= leastBorrowedBytes }
	last := len(c.segments) - 1
	if !c.endAtPages || last < 1 || c.staged.values != c.staged.entries || !worthwhile(c.segments[0]) && !worthwhile(c.segments[last]) {
		return 0
	}
	switch values := c.segments[0].values; {
	case c.rep == 0:
		return values
	case values < len(c.reps.items) && c.reps.items[values] == 0:
		return count(c.reps.items[:values], 0)
	}
	return 0
}

// borrow uses up staged values without a copy, or returns nil. A few values do not get to keep a whole page alive.
func (c *column) borrow(values int) *memory.Buffer {
	if values == 0 {
		return nil
	}
	page := &c.segments[0]
	plain, size := c.lender(*page), values*c.width
	if plain == nil || values > page.values || size > len(plain.Rest) || size < page.buffer.Len()/2 {
		return nil
	}
	offset := uintptr(unsafe.Pointer(&plain.Rest[0])) - uintptr(unsafe.Pointer(&page.buffer.Bytes()[0]))
	page.values, plain.Rest = page.values-values, plain.Rest[size:]
	return memory.SliceBuffer(page.buffer, int(offset), size)
}
