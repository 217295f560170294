package fetch

import (
	"sort"

	"golang.org/x/sync/semaphore"

	"github.com/lanceflow/lanceflow/lanceio/internal/fileread/fault"
)

const (
	minRequest = 16 << 10
	maxRequest = 8 << 20
	// SmallPage is the size up to which a page is read in one request instead of its index first.
	SmallPage = 1 << 20
	// maxOpening bounds a column's pages that are opened at once. One at a time, each would cost a round trip.
	maxOpening = 4
)

// Stream decodes the wanted rows of a column, or of several, into vectors.
type Stream interface {
	// Fill decodes until rows rows have been decoded since the start, or until a vector holds about
	// limit bytes. It returns the number decoded since the start.
	Fill(rows, limit int64) (int64, error)
}

// Decoder decodes one page into vectors.
type Decoder interface {
	// Decode appends the leading rows of a wanted range and counts them. It appends none only if
	// a vector holds limit bytes. Calls move forward through the page.
	Decode(rows Range, limit int64) (int64, error)
}

// Opener loads a page's indices, plans its data, and returns its decoder.
// Calls for several pages may overlap, and must not change any vector.
type Opener func(*Page) (Decoder, error)

// Column is the pages of one stored column.
type Column struct {
	Pages []PageInfo
	// ReadAhead is the column's part of the budget for bytes that wait to be decoded.
	ReadAhead int64
}

// Rows counts the rows in all pages.
func (c *Column) Rows() int64 {
	if len(c.Pages) == 0 {
		return 0
	}
	last := c.Pages[len(c.Pages)-1]
	return last.First + last.Rows
}

// Scan is the Stream of one column.
type Scan struct {
	source  *Source
	budget  int64
	room    *semaphore.Weighted
	queue   chan queued
	page    *Page
	wanted  []Range // what is left of the page
	decoded int64
}

// queued is an opened page, one of the requests that follow it, or the error that ends the scan.
type queued struct {
	page   *Page
	block  *block
	err    error
	weight int64
}

// Scan starts to read rows of a column. The ranges must ascend, and lie within the column.
func (s *Source) Scan(column *Column, rows []Range, open Opener) *Scan {
	budget := max(column.ReadAhead, minRequest)
	scan := &Scan{source: s, budget: budget, room: semaphore.NewWeighted(budget), queue: make(chan queued, 64)}
	s.running.Go(func() {
		defer close(scan.queue)
		if err := fault.Guard(func() error { return scan.readAhead(column.Pages, rows, open) }); err != nil {
			_ = scan.put(0, func() queued { return queued{err: err} }) // It fails only once nobody listens.
		}
	})
	return scan
}

func (s *Scan) readAhead(pages []PageInfo, rows []Range, open Opener) error {
	// Pages that wait to be queued are not yet counted in the budget, so only a large one allows several.
	limit := int(min(1+s.budget/(2*SmallPage), maxOpening))
	var opening []*Page
	for next := int64(0); len(rows) > 0; {
		next = max(next, rows[0].Start)
		pages = pages[sort.Search(len(pages), func(i int) bool { return pages[i].First+pages[i].Rows > next }):]
		if len(pages) == 0 {
			return fault.Damaged("a column lacks row %d", next)
		}
		page := &Page{PageInfo: &pages[0], Source: s.source, scan: s, opened: make(chan error, 1)}
		end := page.First + page.Rows
		for ; len(rows) > 0 && rows[0].Start < end; rows = rows[1:] {
			page.Wanted = append(page.Wanted, Range{max(rows[0].Start, next) - page.First, min(rows[0].End, end) - page.First})
			if rows[0].End > end {
				break
			}
		}
		next = end
		s.source.running.Go(func() { page.opened <- fault.Guard(func() error { return s.openPage(page, open) }) })
		opening = append(opening, page)
		if len(opening) == limit {
			if err := s.queuePage(opening[0]); err != nil {
				return err
			}
			opening = opening[1:]
		}
	}
	for _, page := range opening {
		if err := s.queuePage(page); err != nil {
			return err
		}
	}
	return nil
}

func (s *Scan) openPage(page *Page, open Opener) (err error) {
	extent, used := page.Extent()
	if page.Wanted[0] == (Range{0, page.Rows}) && used > 0 && extent.Size <= min(SmallPage, s.budget, used+mergeGap) {
		page.whole = s.source.request(extent)
		if err := page.whole.wait(s.source.ctx); err != nil {
			return err
		}
	}
	page.decoder, err = open(page)
	return err
}

// queuePage waits for a page to open, and then requests its data as the budget allows.
func (s *Scan) queuePage(page *Page) error {
	if err := <-page.opened; err != nil {
		return err
	}
	weight := int64(0)
	if page.whole != nil {
		weight = page.whole.Size
	}
	for _, b := range page.loaded {
		if b.parent == nil {
			weight += b.Size
		}
	}
	var requests []Span
	size := min(max(s.budget/4, minRequest), maxRequest)
	for _, span := range merge(page.planned) {
		// Equal parts leave no small request at the end.
		parts := (span.Size + size - 1) / size
		if page.whole != nil {
			parts = 1
		}
		for at, step := int64(0), (span.Size+parts-1)/parts; at < span.Size; at += step {
			requests = append(requests, span.Part(at, min(at+step, span.Size)))
		}
	}
	page.pending = len(requests)
	// The least weight bounds the open pages, whose dictionaries and levels are larger once decoded.
	if err := s.put(max(weight, s.budget/8), func() queued { return queued{page: page} }); err != nil {
		return err
	}
	for _, span := range requests {
		weight := span.Size
		if page.whole != nil {
			weight = 0
		}
		if err := s.put(weight, func() queued { return queued{block: page.request(span)} }); err != nil {
			return err
		}
	}
	return nil
}

// put waits for room in the budget before it makes the next item.
func (s *Scan) put(weight int64, item func() queued) error {
	weight = min(weight, s.budget)
	if err := s.room.Acquire(s.source.ctx, weight); err != nil {
		return err
	}
	next := item()
	next.weight = weight
	select {
	case s.queue <- next:
		return nil
	case <-s.source.ctx.Done():
		return s.source.ctx.Err()
	}
}

func (s *Scan) take() (queued, error) {
	select {
	case next, ok := <-s.queue:
		if ok {
			s.room.Release(next.weight)
			return next, next.err
		}
	case <-s.source.ctx.Done():
	}
	if err := s.source.ctx.Err(); err != nil {
		return queued{}, err
	}
	return queued{}, fault.Damaged("a column ends too soon")
}

// Fill implements [Stream].
func (s *Scan) Fill(rows, limit int64) (int64, error) {
	for s.decoded < rows {
		if s.page == nil {
			next, err := s.take()
			if err != nil {
				return 0, err
			}
			s.page, s.wanted = next.page, next.page.Wanted
		}
		wanted := &s.wanted[0]
		n, err := s.page.decoder.Decode(Range{wanted.Start, min(wanted.End, wanted.Start+rows-s.decoded)}, limit)
		if err != nil || n == 0 {
			return s.decoded, err
		}
		s.decoded += n
		if wanted.Start += n; wanted.Start == wanted.End {
			s.wanted = s.wanted[1:]
		}
		if len(s.wanted) == 0 {
			if err := s.page.close(); err != nil {
				return 0, err
			}
			s.page = nil
		}
	}
	return s.decoded, nil
}

// Group is the Stream of columns that advance together.
type Group []Stream

// Fill implements [Stream].
func (g Group) Fill(rows, limit int64) (int64, error) {
	for _, stream := range g {
		decoded, err := stream.Fill(rows, limit)
		if err != nil {
			return 0, err
		}
		rows = min(rows, decoded)
	}
	return rows, nil
}
