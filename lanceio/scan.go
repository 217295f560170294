package lanceio

import (
	"context"

	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/lanceflow/lanceflow/lanceio/internal/scan"
)

// The names of the columns that [ScanOptions] can add.
const (
	RowIDColumn      = scan.RowIDColumn
	RowAddressColumn = scan.RowAddressColumn
)

// ScanOptions selects what a scan reads. The zero value reads everything.
type ScanOptions struct {
	// Columns are returned in this order. Nil means all. An empty list means none, so that batches only count rows.
	Columns []string

	// Fragments or Ranges, if not nil, restrict the scan, which follows their order. Set at most one.
	Fragments []uint64
	Ranges    []RowRange

	// Offset skips that many of the selected rows, and Limit then ends the scan. Deleted rows do not count.
	// A zero Limit means no limit.
	Offset, Limit int64

	// RowID adds the uint64 column [RowIDColumn]: the stable id if the dataset has them, and otherwise the address.
	RowID bool
	// RowAddress adds the uint64 column [RowAddressColumn], last.
	RowAddress bool

	// BatchRows (8,192) and BatchBytes (16 MiB) bound a batch, which has at least one row and never spans fragments.
	BatchRows  int
	BatchBytes int64
	// ReadAheadBytes (64 MiB) bounds what is fetched before it is needed.
	ReadAheadBytes int64
	// Allocator provides the batches' memory, from several goroutines. Nil means the default one.
	Allocator memory.Allocator
}

// RowRange is the physical rows of a fragment from Start up to, but without, End. Deleted ones are left out.
type RowRange struct {
	Fragment   uint64
	Start, End int64
}

func (o ScanOptions) internal() scan.Options {
	return scan.Options{
		Columns: o.Columns, Fragments: o.Fragments, Offset: o.Offset, Limit: o.Limit, RowID: o.RowID, RowAddress: o.RowAddress,
		BatchRows: o.BatchRows, BatchBytes: o.BatchBytes, ReadAheadBytes: o.ReadAheadBytes, Allocator: o.Allocator,
		Ranges: convert(o.Ranges, func(r RowRange) scan.Range { return scan.Range(r) }),
	}
}

// Scan streams the rows that are not deleted. Check the reader's Err when Next returns false, and release the reader.
// Reading stops when ctx ends. If someone's clean-up removes the version meanwhile, the error matches [ErrNotFound].
// A dataset whose write-ahead log may hold rows is refused.
func (d *Dataset) Scan(ctx context.Context, options ScanOptions) (array.RecordReader, error) {
	if err := d.table.CheckLog(ctx, d.manifest); err != nil {
		return nil, err
	}
	return scan.New(ctx, d.table, d.manifest, options.internal())
}

// MayHaveNulls is false only if a column has no null in a fragment. It reads just a file's metadata, which often
// cannot tell: in version 2.0, for one, or if a deleted row or a part of a value is null.
func (d *Dataset) MayHaveNulls(ctx context.Context, fragmentID uint64, column string) (bool, error) {
	return scan.MayHaveNulls(ctx, d.table, d.manifest, fragmentID, column)
}

// convert maps a slice, keeping the difference between nil and empty.
func convert[From, To any](from []From, each func(From) To) []To {
	if from == nil {
		return nil
	}
	to := make([]To, len(from))
	for i, item := range from {
		to[i] = each(item)
	}
	return to
}
