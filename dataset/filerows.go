package dataset

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/lanceflow/lanceflow/dataset/internal/format"
	"github.com/lanceflow/lanceflow/expr"
	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/foundation/literal"
	"github.com/lanceflow/lanceflow/internal/foundation/sourceformat"
)

// This file is the format [Files]. A cursor serves one file, and here a batch spans many.

const (
	contentColumn = sourceformat.ContentColumn
	// A window is the files that are fetched together. A bucket has latency to hide.
	windowFiles                         = 1024
	localWindowBytes, remoteWindowBytes = 8 << 20, 64 << 20
	fileBatchBytes                      = 16 << 20
	maxContentBytes                     = 1<<31 - 1
)

var fileSchema = arrow.NewSchema([]arrow.Field{
	{Name: "path", Type: arrow.BinaryTypes.String, Nullable: true},
	{Name: "size", Type: arrow.PrimitiveTypes.Int64, Nullable: true},
	{Name: "modified", Type: arrow.FixedWidthTypes.Timestamp_us, Nullable: true},
	{Name: contentColumn, Type: arrow.BinaryTypes.LargeBinary, Nullable: true},
}, nil)

func surveyFile(m member) *survey {
	return &survey{input: m.input, Layout: format.Layout{Schema: fileSchema, Parts: []format.Part{{Span: format.Span{End: 1}, Rows: 1, Bytes: m.Size}}}}
}

func surveyFiles(members []member) []*survey {
	surveys := make([]*survey, len(members))
	for i, m := range members {
		surveys[i] = surveyFile(m)
	}
	return surveys
}

// pruneFiles applies as much of the filter as the listing can answer, so that a file which fails it is never fetched.
func (s *Scanner) pruneFiles() ([]member, error) {
	d := s.dataset
	if s.options.Filter.IsZero() {
		return d.members, nil
	}
	fields := append(slices.DeleteFunc(fileSchema.Fields(), func(f arrow.Field) bool { return f.Name == contentColumn }), d.partitions...)
	if indexOf(fields, SourceFileColumn) < 0 {
		fields = append(fields, arrow.Field{Name: SourceFileColumn, Type: arrow.BinaryTypes.String, Nullable: true})
	} else if s.options.SourceFile == SourceFileForced {
		return d.members, nil
	}
	listed := arrow.NewSchema(fields, nil)
	filter := expr.Restrict(s.options.Filter, arrowx.FieldNames(listed))
	q, err := newQuery(selection{Columns: []string{}, Filter: filter, NamesFile: indexOf(d.partitions, SourceFileColumn) < 0}, listed)
	if err != nil {
		return nil, err
	}
	var survivors []member
	for members := range slices.Chunk(d.members, windowFiles) {
		files := make([]input, len(members))
		for i, m := range members {
			files[i] = m.input
		}
		// Nothing is opened. A failure is left to the reader, where the rest of the filter may rule its row out.
		passed, err := q.readFiles(context.Background(), d.origin, files, memory.DefaultAllocator)
		for _, m := range members {
			if err != nil {
				survivors = append(survivors, m)
			} else if len(passed.uris) > 0 && passed.uris[0] == m.URI {
				survivors, passed.uris = append(survivors, m), passed.uris[1:]
			}
		}
		passed.release()
	}
	return survivors, nil
}

func (q *query) readsContent() bool {
	return q.output.HasField(contentColumn) || q.filtered.HasField(contentColumn)
}

func (q *query) checkSize(file input) error {
	if file.Size > maxContentBytes && q.readsContent() {
		return failure.BadInput.Errorf("%s has %d bytes, and content holds less than 2 GiB: filter on size, or leave content unused and keep the path", file.URI, file.Size)
	}
	return nil
}

// fileRows is a row for each of some files.
type fileRows struct {
	batch arrow.RecordBatch
	uris  []string
}

func (f *fileRows) release() {
	if f.batch != nil {
		f.batch.Release()
	}
	*f = fileRows{}
}

// readFiles returns the output columns of the files that pass the filter.
func (q *query) readFiles(ctx context.Context, o origin, files []input, mem memory.Allocator) (rows fileRows, _ error) {
	needed, err := pick(q.schema, q.neededColumns())
	if err != nil {
		return rows, err
	}
	batch, err := arrowx.BuildBatch(needed, int64(len(files)), func(i int) (arrow.Array, error) {
		if needed.Field(i).Name != contentColumn {
			return q.listedColumn(needed.Field(i), files, mem)
		}
		for _, file := range files {
			if err := q.checkSize(file); err != nil {
				return nil, err
			}
		}
		return o.fetch(ctx, files, mem)
	})
	if err != nil {
		return rows, err
	}
	defer batch.Release()
	output := array.NewRecordBatch(q.output, batch.Columns()[:q.output.NumFields()], batch.NumRows())
	if q.program == nil {
		rows.uris = make([]string, len(files))
		for i := range files {
			rows.uris[i] = files[i].URI
		}
		rows.batch = output
		return rows, nil
	}
	defer output.Release()
	result, err := q.program.Eval(ctx, mem, batch)
	if err != nil {
		return rows, cmp.Or(ctx.Err(), q.blameFile(ctx, batch, files), err)
	}
	defer result.Release()
	mask := result.(*array.Boolean)
	for i, file := range files {
		if mask.IsValid(i) && mask.Value(i) {
			rows.uris = append(rows.uris, file.URI)
		}
	}
	rows.batch, err = arrowx.FilterBatch(mem, output, mask)
	return rows, err
}

// blameFile names the first file on which the filter fails.
func (q *query) blameFile(ctx context.Context, batch arrow.RecordBatch, files []input) error {
	for i, file := range files {
		row := batch.NewSlice(int64(i), int64(i)+1)
		mask, err := q.program.Eval(ctx, nil, row)
		row.Release()
		if err != nil {
			return fmt.Errorf("%s: filter: %w", file.URI, failure.BadInput.Wrap(err))
		}
		mask.Release()
	}
	return nil
}

// listedColumn builds any column but the content.
func (q *query) listedColumn(field arrow.Field, files []input, mem memory.Allocator) (arrow.Array, error) {
	if !fileSchema.HasField(field.Name) && (field.Name != SourceFileColumn || !q.NamesFile) {
		return partitionColumn(field, files, mem)
	}
	builder := array.NewBuilder(mem, field.Type)
	defer builder.Release()
	builder.Reserve(len(files))
	for _, file := range files {
		switch field.Name {
		case "path":
			builder.(*array.StringBuilder).Append(file.Path)
		case "size":
			builder.(*array.Int64Builder).Append(file.Size)
		case "modified":
			builder.(*array.TimestampBuilder).Append(arrow.Timestamp(file.Modified))
		default:
			builder.(*array.StringBuilder).Append(file.URI)
		}
	}
	return builder.NewArray(), nil
}

// partitionColumn parses a key's value once for each run of files that share it.
func partitionColumn(key arrow.Field, files []input, mem memory.Allocator) (arrow.Array, error) {
	var values []arrow.Array
	var last *string
	indices := make([]int32, len(files))
	for i, file := range files {
		text := file.Partition[key.Name]
		if text == nil {
			indices[i] = -1
			continue
		} else if last == nil || *last != *text {
			value, err := literal.Array(key.Type, text)
			if err != nil {
				return nil, failure.BadInput.Errorf("%s: partition key %q: %w", file.URI, key.Name, err)
			}
			defer value.Release()
			values, last = append(values, value), text
		}
		indices[i] = int32(len(values) - 1)
	}
	if len(values) == 0 {
		return arrowx.Nulls(mem, key.Type, len(files)), nil
	}
	distinct, err := arrowx.Concat(mem, values)
	if err != nil {
		return nil, err
	}
	defer distinct.Release()
	return arrowx.Take(mem, distinct, indices)
}

// fetchFiles reads the next window. It takes no file that a limit might leave unused.
func (r *Reader) fetchFiles() (err error) {
	s := r.scan
	maxFiles, maxBytes := int64(windowFiles), int64(remoteWindowBytes)
	if s.limit > 0 {
		maxFiles = min(maxFiles, s.limit-r.rows)
	}
	if s.origin.locator.IsLocal(s.pieces[0].URI) {
		maxBytes = localWindowBytes
	}
	maxBytes = format.Lower(maxBytes, s.options.ReadAheadBytes)
	files := make([]input, 0, min(maxFiles, int64(len(s.pieces))))
	var size int64
	for readsContent := s.query.readsContent(); len(s.pieces) > 0 && int64(len(files)) < maxFiles; s.pieces = s.pieces[1:] {
		if len(files) > 0 && readsContent && size+s.pieces[0].Size > maxBytes {
			break
		}
		files, size = append(files, s.pieces[0].input), size+s.pieces[0].Size
	}
	r.fetched.release()
	if r.fetched, err = s.query.readFiles(r.ctx, s.origin, files, arrowx.OrDefault(s.options.Allocator)); err != nil {
		return err
	}
	r.count(Stats{FragmentsScanned: int64(len(files))})
	r.mu.Lock()
	defer r.mu.Unlock()
	r.bytesFinished += size
	return nil
}

// takeFetched makes the current batch from the window's next rows.
func (r *Reader) takeFetched() {
	f := &r.fetched
	start, rows := int(f.batch.NumRows())-len(f.uris), min(len(f.uris), cmp.Or(r.scan.query.BatchSize, windowFiles))
	for rows > 1 && arrowx.RowBytes(f.batch, start, rows) > format.Lower(fileBatchBytes, r.scan.options.BatchBytes) {
		rows /= 2
	}
	r.batch, r.rows = f.batch.NewSlice(int64(start), int64(start+rows)), r.rows+int64(rows)
	r.batchURIs, f.uris = f.uris[:rows], f.uris[rows:]
}

func (c *counter) countFile(ctx context.Context, file input) (int64, error) {
	rows, err := c.query.readFiles(ctx, c.origin, []input{file}, arrowx.Pool)
	defer rows.release()
	return int64(len(rows.uris)), err
}
