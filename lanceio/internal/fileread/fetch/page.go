package fetch

import (
	"slices"

	"github.com/lanceflow/lanceflow/lanceio/internal/fileread/fault"
)

// StepBytes is how much of a page a decoder should ask for at once, unless one row needs more.
const StepBytes = 64 << 10

// Range is the rows from Start up to, but not including, End.
type Range struct{ Start, End int64 }

// PageInfo is what a column's metadata says of a page.
type PageInfo struct {
	// First is the number of rows in the pages before it.
	First, Rows int64
	Buffers     []Span
	// Encoding is a serialised Any.
	Encoding []byte
}

// Extent returns a span that covers the page's buffers, and how many of its bytes they use.
func (p *PageInfo) Extent() (extent Span, used int64) {
	for _, buffer := range p.Buffers {
		switch {
		case buffer.Size == 0:
		case used == 0:
			extent = buffer
		default:
			start := min(extent.Offset, buffer.Offset)
			extent = Span{start, max(extent.End(), buffer.End()) - start}
		}
		used += buffer.Size
	}
	return extent, used
}

// Page gives a decoder the bytes of one page.
type Page struct {
	*PageInfo
	// Wanted lists the rows to decode, counted from the page's first. The ranges ascend and are not empty.
	Wanted []Range
	Source *Source

	scan    *Scan
	opened  chan error
	decoder Decoder
	whole   *block // the page in one piece, if it is small
	loaded  []*block
	planned []Span
	// pending counts the page's blocks that are still in the scan's queue.
	pending  int
	current  []*block
	stitched []byte
}

// Buffer returns where one of the page's buffers lies.
func (p *Page) Buffer(index int) (Span, error) {
	if index < 0 || index >= len(p.Buffers) {
		return Span{}, fault.Damaged("a page with %d buffers lacks buffer %d", len(p.Buffers), index)
	}
	return p.Buffers[index], nil
}

// Load reads parts of the page's buffers while it is being opened. They last as long as the page.
func (p *Page) Load(spans ...Span) (Loaded, error) {
	loaded, err := p.Source.load(spans, p.request)
	p.loaded = append(p.loaded, loaded...)
	return loaded, err
}

// Plan announces, while the page is being opened, a part of a buffer that its decoder will ask for.
func (p *Page) Plan(span Span) { p.planned = append(p.planned, span) }

func (p *Page) request(span Span) *block {
	if p.whole != nil && p.whole.contains(span) {
		return &block{Span: span, parent: p.whole}
	}
	return p.Source.request(span)
}

// Bytes returns a planned span, or a part of one, until the next call. No call may start before the last one did.
func (p *Page) Bytes(span Span) ([]byte, error) {
	if span.Size == 0 {
		return nil, nil
	}
	for {
		for len(p.current) > 0 && p.current[0].End() <= span.Offset {
			p.current[0].recycle()
			p.current = slices.Delete(p.current, 0, 1)
		}
		if len(p.current) > 0 && p.current[len(p.current)-1].End() >= span.End() || p.pending == 0 {
			break
		}
		next, err := p.scan.take()
		if err == nil {
			err = next.block.wait(p.Source.ctx)
		}
		if err != nil {
			return nil, err
		}
		p.pending--
		p.current = append(p.current, next.block)
	}
	if len(p.current) > 0 && p.current[0].contains(span) {
		return p.current[0].bytes(span), nil
	}
	return p.stitch(span)
}

// stitch copies a span that crosses from one request to the next.
func (p *Page) stitch(span Span) ([]byte, error) {
	p.stitched = slices.Grow(p.stitched[:0], int(span.Size))
	for _, b := range p.current {
		at := span.Offset + int64(len(p.stitched))
		if b.Offset <= at && at < b.End() {
			p.stitched = append(p.stitched, b.bytes(Span{at, min(b.End(), span.End()) - at})...)
		}
	}
	if int64(len(p.stitched)) != span.Size {
		return nil, fault.Damaged("a page's index is out of order")
	}
	return p.stitched, nil
}

// close skips what the decoder did not ask for, and recycles the page's bytes.
func (p *Page) close() error {
	for ; p.pending > 0; p.pending-- {
		if _, err := p.scan.take(); err != nil {
			return err
		}
	}
	for _, b := range slices.Concat(p.current, p.loaded) {
		b.recycle()
	}
	if p.whole != nil {
		p.whole.recycle()
	}
	return nil
}
