package filelist

import (
	"context"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/lanceflow/lanceflow/dataset"
	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/foundation/rowkey"
	"github.com/lanceflow/lanceflow/lanceio"
)

// EachRun scans fragments of a table, or all for nil, and hands on each run of rows that name one file.
func EachRun(ctx context.Context, table *lanceio.Dataset, fragments []uint64, use func(uri string, addresses []uint64) error) error {
	if !table.Schema().HasField(dataset.SourceFileColumn) {
		return nil
	}
	scan, err := table.Scan(ctx, lanceio.ScanOptions{Columns: []string{dataset.SourceFileColumn}, Fragments: fragments, RowAddress: true, Allocator: arrowx.Pool})
	if err != nil {
		return err
	}
	return rowkey.EachBatch(scan, func(rows arrow.RecordBatch, addresses []uint64) error {
		return Runs(rows.Column(0), func(uri string, start, end int) error { return use(uri, addresses[start:end]) })
	})
}

// Runs hands on each run of equal values in a column of source files, and passes over nulls.
func Runs(column arrow.Array, use func(uri string, start, end int) error) error {
	cast, err := arrowx.Cast(arrowx.Pool, column, arrow.BinaryTypes.String)
	if err != nil {
		return failure.BadInput.Errorf("column %s: %w", dataset.SourceFileColumn, err)
	}
	defer cast.Release()
	uris := cast.(*array.String)
	for start, end := 0, 1; start < uris.Len() && err == nil; end++ {
		if end < uris.Len() && uris.IsValid(end) == uris.IsValid(start) && uris.Value(end) == uris.Value(start) {
			continue
		}
		if uris.IsValid(start) {
			err = use(strings.Clone(uris.Value(start)), start, end)
		}
		start = end
	}
	return err
}
