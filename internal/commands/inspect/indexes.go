package inspect

import (
	"context"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/lanceflow/lanceflow/lanceio"
)

// Index is one of a Lance dataset's.
type Index struct {
	Name          string   `json:"name"`
	Type          string   `json:"type"`
	Metric        string   `json:"metric,omitempty"`
	Columns       []string `json:"columns"`
	Segments      int      `json:"segments"`
	RowsCovered   int64    `json:"rows_covered"`
	RowsUncovered int64    `json:"rows_uncovered"`
}

func (r *Report) findIndexes(ctx context.Context, table *lanceio.Dataset) {
	indexes, err := table.Indexes(ctx)
	if err != nil {
		r.warn("indexes are not listed: %v", err)
	}
	r.Indexes = []Index{}
	for _, index := range indexes {
		r.Indexes = append(r.Indexes, Index(index))
	}
}

func (r *Report) printIndexes(p page) {
	if len(r.Indexes) > 0 {
		p.section("Indexes")
		p.line("NAME", "COLUMN", "TYPE", "SEGMENTS", "UNCOVERED ROWS")
	}
	for _, index := range r.Indexes {
		p.line(index.Name, strings.Join(index.Columns, ", "), strings.TrimSpace(index.Type+" "+index.Metric), index.Segments, humanize.Comma(index.RowsUncovered))
	}
}
