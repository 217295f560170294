// Package parquet reads Parquet files as Arrow batches.
package parquet

import (
	"context"
	"io"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/apache/arrow-go/v18/parquet/file"
	"github.com/apache/arrow-go/v18/parquet/pqarrow"

	"github.com/lanceflow/lanceflow/internal/failure"
)

// File is a Parquet file whose footer has been read.
type File struct {
	name   string
	reader *file.Reader
	schema *arrow.Schema
}

// RowGroup gives the size of a row group.
type RowGroup struct {
	Rows, Bytes, UncompressedBytes int64
}

// Request says what to read.
type Request struct {
	Columns    []string // top-level names, in the order wanted; none gives only row counts
	RowGroups  []int    // nil means all
	BatchRows  int      // 0 chooses
	BatchBytes int64    // 0 chooses
	Allocator  memory.Allocator
}

// Open reads the footer.
func Open(r io.ReaderAt, size int64, name string) (*File, error) {
	reader, err := file.NewParquetReader(io.NewSectionReader(r, 0, size))
	if err != nil {
		return nil, failure.BadInput.Errorf("%s: %w", name, err)
	}
	schema, err := pqarrow.FromParquet(reader.MetaData().Schema, nil, reader.MetaData().KeyValueMetadata())
	if err != nil {
		return nil, failure.BadInput.Errorf("%s: %w", name, err)
	}
	return &File{name, reader, schema}, nil
}

// Schema returns the file's Arrow schema.
func (f *File) Schema() *arrow.Schema { return f.schema }

// NumRows returns the footer's row count.
func (f *File) NumRows() int64 { return f.reader.NumRows() }

// RowGroups returns the sizes of the row groups.
func (f *File) RowGroups() []RowGroup {
	groups := make([]RowGroup, f.reader.NumRowGroups())
	for i := range groups {
		g := f.reader.MetaData().RowGroup(i)
		groups[i] = RowGroup{g.NumRows(), g.TotalCompressedSize(), g.TotalByteSize()}
	}
	return groups
}

// Read streams the requested columns.
func (f *File) Read(ctx context.Context, req Request) (array.RecordReader, error) {
	if len(req.Columns) == 0 {
		var batches []arrow.RecordBatch
		empty, groups := arrow.NewSchema(nil, nil), f.RowGroups()
		if req.RowGroups == nil {
			batches = append(batches, array.NewRecordBatch(empty, nil, f.NumRows()))
		}
		for _, g := range req.RowGroups {
			batches = append(batches, array.NewRecordBatch(empty, nil, groups[g].Rows))
		}
		return array.NewRecordReader(empty, batches)
	}
	if req.Allocator == nil {
		req.Allocator = memory.DefaultAllocator
	}
	if req.BatchRows == 0 {
		req.BatchRows = 8192
	}
	reader, err := pqarrow.NewFileReader(f.reader, pqarrow.ArrowReadProperties{BatchSize: int64(req.BatchRows)}, req.Allocator)
	if err != nil {
		return nil, err
	}
	var leaves []int
	columns := f.reader.MetaData().Schema
	for _, name := range req.Columns {
		for i := range columns.NumColumns() {
			if columns.ColumnRoot(i).Name() == name {
				leaves = append(leaves, i)
			}
		}
	}
	return reader.GetRecordReader(ctx, leaves, req.RowGroups)
}
