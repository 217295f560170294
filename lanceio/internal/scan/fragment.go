package scan

import (
	"context"
	"fmt"
	"io"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/lanceio/internal/blobcolumn"
	"github.com/lanceflow/lanceflow/lanceio/internal/fileread"
	"github.com/lanceflow/lanceflow/lanceio/internal/jsonb"
	"github.com/lanceflow/lanceflow/lanceio/internal/manifest"
	"github.com/lanceflow/lanceflow/lanceio/internal/schema"
	"github.com/lanceflow/lanceflow/lanceio/internal/table"
	"github.com/lanceflow/lanceflow/lanceio/internal/tablepb"
)

// fragmentReader reads a fragment's files side by side, and drops the rows that are deleted.
type fragmentReader struct {
	*scan
	fragment *tablepb.Fragment
	rows     *selection
	left     int64
	rowIDs   *manifest.RowIDs
	files    []*fileReader
	// sources lists, for each column, the files that hold some of it. Most have one, and a column of nulls has none.
	sources [][]source
	maxRows int64

	// kept and offsets give the wanted rows' places in the current batch and in the fragment.
	kept    []int32
	offsets []uint64
}

type source struct {
	file   *fileReader
	column int
}

// fileReader is the stream from one data file, of whose current batch used rows are consumed.
type fileReader struct {
	stored  *tablepb.DataFile
	fields  []*schema.Field
	uri     string
	object  io.Closer
	blobs   blobcolumn.Resolver
	batches array.RecordReader
	batch   arrow.RecordBatch
	used    int64
}

func (s *scan) openFragment(ctx context.Context, t task, readAhead int64) (*fragmentReader, error) {
	deleted, err := s.table.Deletions(ctx, s.manifest, t.fragment)
	if err != nil {
		return nil, err
	}
	r := &fragmentReader{scan: s, fragment: t.fragment, rows: newSelection(t, deleted)}
	if r.left = r.rows.rowsLeft(); r.left == 0 {
		return r, nil
	}
	if s.RowID && s.manifest.HasStableRowIDs() {
		if r.rowIDs, err = s.table.RowIDs(ctx, t.fragment); err != nil {
			return nil, err
		}
	}
	if err := r.assignColumns(); err != nil {
		return nil, err
	}
	// The streams outlive the group's context, so they get ours.
	err = table.Each(ctx, r.files, func(_ context.Context, f *fileReader) error { return r.openFile(ctx, f, readAhead) })
	if err != nil {
		r.close()
		return nil, err
	}
	return r, nil
}

func (r *fragmentReader) assignColumns() error {
	r.sources = make([][]source, len(r.columns))
	for _, stored := range r.fragment.Files {
		f := &fileReader{stored: stored}
		for i, column := range r.columns {
			if manifest.Holds(stored, column) {
				r.sources[i] = append(r.sources[i], source{f, len(f.fields)})
				f.fields = append(f.fields, column)
			}
		}
		if len(f.fields) > 0 {
			r.files = append(r.files, f)
		}
	}
	nullBytes := int64(1)
	for i, column := range r.columns {
		if len(r.sources[i]) > 0 {
			continue
		}
		if !column.Nullable {
			return failure.BadInput.Errorf("column %q of %s does not allow nulls, but has no data in fragment %d", column.Name, r.table.URI, r.fragment.Id)
		}
		if nullBytes += nullWidth(r.output.Field(i).Type); nullBytes > maxNullWidth {
			return failure.Unsupported.Errorf("a row of %s takes over %d bytes even when null, counting column %q", r.table.URI, maxNullWidth, column.Name)
		}
	}
	r.maxRows = min(int64(r.BatchRows), max(r.BatchBytes/nullBytes, 1))
	return nil
}

// maxNullWidth keeps a damaged schema from sizing an allocation.
const maxNullWidth = 1 << 30

// nullWidth estimates the bytes that one null of a type takes.
func nullWidth(t arrow.DataType) int64 {
	switch t := t.(type) {
	case *arrow.FixedSizeListType:
		return min(int64(t.Len())*nullWidth(t.Elem()), maxNullWidth+1)
	case *arrow.StructType:
		var width int64
		for _, f := range t.Fields() {
			width += nullWidth(f.Type)
		}
		return min(width, maxNullWidth+1)
	case arrow.FixedWidthDataType:
		return int64(t.BitWidth()+7) / 8
	}
	return 8
}

func (r *fragmentReader) openFile(ctx context.Context, f *fileReader, readAhead int64) error {
	object, uri, err := r.table.OpenData(ctx, r.manifest, f.stored)
	if err != nil {
		return err
	}
	f.object, f.uri = object, uri
	f.blobs = blobcolumn.Resolver{Manifest: r.manifest, URI: uri, Size: object.Size(), Keep: r.KeepBlobs}
	file, err := fileread.Open(object, object.Size(), uri)
	if err != nil {
		return err
	}
	if file.Rows() != int64(r.fragment.PhysicalRows) {
		return failure.BadInput.Errorf("%s has %d rows, but its fragment has %d", uri, file.Rows(), r.fragment.PhysicalRows)
	}
	if len(f.stored.Fields) != len(f.stored.Columns) {
		return failure.BadInput.Errorf("the manifest gives %s %d fields, but %d columns", uri, len(f.stored.Fields), len(f.stored.Columns))
	}
	columns := make(map[int32]int32, len(f.stored.Fields))
	for i, id := range f.stored.Fields {
		if id >= 0 {
			columns[id] = f.stored.Columns[i]
		}
	}
	files := int64(len(r.files))
	f.batches, err = file.Read(ctx, fileread.Request{
		Fields: f.fields, Columns: columns, Ranges: slices.Clone(r.rows.ranges), Allocator: r.Allocator,
		BatchRows: int(r.maxRows), BatchBytes: max(r.BatchBytes/files, 1), ReadAheadBytes: max(readAhead/files, 1),
	})
	if err != nil {
		return err
	}
	_, err = f.available()
	return err
}

// available returns the number of unused rows in the current batch, having moved on to one that has some.
func (f *fileReader) available() (int64, error) {
	for f.batch == nil || f.used == f.batch.NumRows() {
		if !f.batches.Next() {
			if err := f.batches.Err(); err != nil {
				return 0, err
			}
			return 0, failure.BadInput.Errorf("%s ended before its last row", f.uri)
		}
		f.batch, f.used = f.batches.RecordBatch(), 0
	}
	return f.batch.NumRows() - f.used, nil
}

// next returns a batch for the caller to release, or nil at the end.
func (r *fragmentReader) next(ctx context.Context) (arrow.RecordBatch, error) {
	for r.left > 0 {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		n := min(r.left, r.maxRows)
		for _, f := range r.files {
			available, err := f.available()
			if err != nil {
				return nil, err
			}
			n = min(n, available)
		}
		var batch arrow.RecordBatch
		var err error
		if wanted := r.selectRows(n); wanted > 0 {
			batch, err = arrowx.BuildBatch(r.output, wanted, func(i int) (arrow.Array, error) { return r.column(i, n, wanted) })
		}
		for _, f := range r.files {
			f.used += n
		}
		if r.left -= n; batch != nil || err != nil {
			return batch, err
		}
	}
	return nil, nil
}

// selectRows consumes n physical rows and counts the wanted ones. It fills kept only if that is not all.
func (r *fragmentReader) selectRows(n int64) (wanted int64) {
	r.kept, r.offsets = r.kept[:0], r.offsets[:0]
	r.rows.next(n, func(index, offset, length int64) {
		wanted += length
		for i := int64(0); length < n && i < length; i++ {
			r.kept = append(r.kept, int32(index+i))
		}
		for i := int64(0); (r.RowID || r.RowAddress) && i < length; i++ {
			r.offsets = append(r.offsets, uint64(offset+i))
		}
	})
	return wanted
}

func (r *fragmentReader) column(i int, n, wanted int64) (arrow.Array, error) {
	if i >= len(r.columns) {
		return r.rowNumbers(r.rowIDs != nil && i == len(r.columns)), nil
	}
	if len(r.sources[i]) == 0 {
		return arrowx.Nulls(r.Allocator, r.output.Field(i).Type, int(wanted)), nil
	}
	parts := make([]part, len(r.sources[i]))
	for j, s := range r.sources[i] {
		values, err := r.slice(s, n)
		if err != nil {
			for _, p := range parts[:j] {
				p.values.Release()
			}
			return nil, fmt.Errorf("%s: %w", s.file.uri, err)
		}
		parts[j] = part{s.file.stored, values}
	}
	values, err := graft(r.Allocator, r.columns[i], parts)
	if err != nil {
		return nil, fmt.Errorf("fragment %d of %s: %w", r.fragment.Id, r.table.URI, err)
	}
	defer values.Release()
	if wanted < n {
		if values, err = arrowx.Take(r.Allocator, values, r.kept); err != nil {
			return nil, err
		}
		defer values.Release()
	}
	if values, err = jsonb.Convert(r.Allocator, r.columns[i], values, r.output.Field(i).Type); err != nil {
		return nil, fmt.Errorf("%s: %w", r.sources[i][0].file.uri, err)
	}
	return values, nil
}

// slice returns the next n rows of a column in one file.
func (r *fragmentReader) slice(s source, n int64) (arrow.Array, error) {
	values := array.NewSlice(s.file.batch.Column(s.column), s.file.used, s.file.used+n)
	if column := s.file.fields[s.column]; column.HasBlobV2() {
		defer values.Release()
		return s.file.blobs.Resolve(r.Allocator, column, values)
	}
	return values, nil
}

// rowNumbers returns the wanted rows' stable ids, or their addresses.
func (r *fragmentReader) rowNumbers(stable bool) arrow.Array {
	buffer := arrowx.NewDirtyBuffer(r.Allocator, 8*len(r.offsets))
	numbers := arrow.Uint64Traits.CastFromBytes(buffer.Bytes())
	if stable {
		copy(numbers, r.offsets)
		r.rowIDs.Lookup(numbers)
	} else {
		for i, offset := range r.offsets {
			numbers[i] = r.fragment.Id<<32 | offset
		}
	}
	return assemble(arrow.PrimitiveTypes.Uint64, len(r.offsets), nil, buffer, nil)
}

func (r *fragmentReader) close() {
	for _, f := range r.files {
		if f.batches != nil {
			f.batches.Release()
		}
		if f.object != nil {
			_ = f.object.Close()
		}
	}
}
