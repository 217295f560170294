package fileread

import (
	"google.golang.org/protobuf/proto"

	"github.com/lanceflow/lanceflow/lanceio/internal/filepb"
	"github.com/lanceflow/lanceflow/lanceio/internal/fileread/fault"
	"github.com/lanceflow/lanceflow/lanceio/internal/fileread/fetch"
)

// loadColumns reads the metadata of the columns that survey listed.
func (p *planner) loadColumns() error {
	spans := make([]fetch.Span, len(p.used))
	for i, index := range p.used {
		spans[i] = p.file.metadata[index]
	}
	loaded, err := p.source.Load(spans...)
	if err != nil {
		return err
	}
	for i, index := range p.used {
		if p.columns[index], err = p.parseColumn(loaded.Bytes(spans[i])); err != nil {
			return inColumn(p.file.fieldOf[index].Name, err)
		}
	}
	return nil
}

func (p *planner) parseColumn(stored []byte) (*fetch.Column, error) {
	var metadata filepb.ColumnMetadata
	if err := proto.Unmarshal(stored, &metadata); err != nil {
		return nil, fault.Damaged("unreadable list of pages: %v", err)
	}
	if err := checkColumnEncoding(metadata.GetEncoding()); err != nil {
		return nil, err
	}
	column := &fetch.Column{}
	for _, page := range metadata.GetPages() {
		if page.GetLength() == 0 {
			continue
		}
		offsets, sizes := page.GetBufferOffsets(), page.GetBufferSizes()
		if page.GetLength() > uint64(maxRows-column.Rows()) || len(offsets) != len(sizes) {
			return nil, fault.Damaged("a page claims %d rows in %d or %d buffers", page.GetLength(), len(offsets), len(sizes))
		}
		if page.GetEncoding().GetIndirect() != nil {
			return nil, errIndirect
		}
		info := fetch.PageInfo{First: column.Rows(), Rows: int64(page.GetLength()), Encoding: page.GetEncoding().GetDirect().GetEncoding()}
		for i := range offsets {
			span, err := p.source.Span(offsets[i], sizes[i])
			if err != nil {
				return nil, err
			}
			info.Buffers = append(info.Buffers, span)
		}
		column.Pages = append(column.Pages, info)
	}
	return column, nil
}

var errIndirect = fault.Unsupported("an encoding that is stored outside the column's metadata")

func checkColumnEncoding(stored *filepb.Encoding) error {
	if stored.GetIndirect() != nil {
		return errIndirect
	}
	if stored.GetDirect() == nil {
		return nil
	}
	var encoding filepb.ColumnEncoding
	if err := fetch.Describe(stored.GetDirect().GetEncoding(), filepb.ColumnEncodingURL, &encoding); err != nil {
		return err
	}
	if encoding.GetZoneIndex() != nil {
		return fault.Unsupported("a column with a zone index")
	}
	return nil
}

// divideBudget gives each column its part of the read-ahead: half in equal parts, and half by stored size.
// It returns the size of all their pages.
func (p *planner) divideBudget(budget int64) float64 {
	sizes, total := make(map[int32]float64, len(p.columns)), 0.0
	for index, column := range p.columns {
		for i := range column.Pages {
			_, used := column.Pages[i].Extent()
			sizes[index] += float64(used)
		}
		total += sizes[index]
	}
	for index, column := range p.columns {
		column.ReadAhead = int64(float64(budget/2) * (1/float64(len(p.columns)) + sizes[index]/max(total, 1)))
	}
	return total
}

// shareSmallPages reads the columns' first pages together if they are small, which saves a wide table
// a request for each column.
func (p *planner) shareSmallPages(budget int64) {
	var spans []fetch.Span
	for _, index := range p.used {
		if pages := p.columns[index].Pages; len(pages) > 0 {
			if extent, _ := pages[0].Extent(); extent.Size <= min(fetch.SmallPage/4, budget) {
				spans, budget = append(spans, extent), budget-extent.Size
			}
		}
	}
	p.source.Share(spans)
}
