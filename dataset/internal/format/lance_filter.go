package format

import (
	"context"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/lanceflow/lanceflow/lanceio"
)

const (
	// Passing rows this close together share a range: reading what lies between costs less than another seek.
	rangeGapRows = 256
	// A range this long shows a filter that passes rows everywhere, so that looking further would only read its columns twice.
	denseRows = 8192
)

// narrow reads the filter's columns alone, and returns ranges that hold every row which passes.
// A selective filter then spares most of the other columns, which in Lance are often images or vectors.
func (l lanceRows) narrow(ctx context.Context, options lanceio.ScanOptions, request Request) ([]lanceio.RowRange, error) {
	end := options.Ranges[0].End
	options.Columns, options.RowAddress = present(l.schema, request.Filter.Fields), true
	reader, err := l.scan(ctx, options)
	if err != nil {
		return nil, err
	}
	defer reader.Release()
	ranges, passing := []lanceio.RowRange{}, int64(0)
	for reader.Next() {
		rows, err := passingRows(reader.RecordBatch(), request.Filter)
		if err != nil {
			return nil, err
		}
		for _, row := range rows {
			if len(ranges) == 0 || row > ranges[len(ranges)-1].End+rangeGapRows {
				ranges = append(ranges, lanceio.RowRange{Fragment: l.fragment, Start: row})
			}
			last := &ranges[len(ranges)-1]
			last.End = row + 1
			if passing++; passing == request.Limit {
				return ranges, nil
			} else if last.End-last.Start >= denseRows {
				last.End = end
				return ranges, nil
			}
		}
	}
	return ranges, reader.Err()
}

// passingRows returns physical offsets, from a batch whose last column is the row address.
func passingRows(batch arrow.RecordBatch, filter *Filter) (rows []int64, err error) {
	mask, err := filter.Eval(batch)
	if err != nil {
		return nil, err
	}
	defer mask.Release()
	for i, address := range batch.Column(int(batch.NumCols()) - 1).(*array.Uint64).Uint64Values() {
		if mask.IsValid(i) && mask.Value(i) {
			rows = append(rows, int64(uint32(address)))
		}
	}
	return rows, nil
}
