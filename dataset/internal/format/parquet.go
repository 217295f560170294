package format

import (
	"context"
	"fmt"

	"github.com/lanceflow/lanceflow/dataset/internal/parquet"
)

// About what the Parquet reader chooses by itself, which a request can only lower.
const (
	parquetBatchBytes, parquetBatchBytesForRows = 8 << 20, 128 << 20
	parquetBandedBatchBytes                     = 32 << 20
	parquetReadAheadBytes                       = 64 << 20
)

// parquetFile counts its spans in row groups.
type parquetFile struct {
	*parquet.File
	isLocal bool
}

// OpenParquet reads a Parquet file's footer.
func OpenParquet(in Input) (File, error) {
	if earlier, ok := in.Earlier.(parquetFile); ok {
		return parquetFile{earlier.WithSource(in.ReaderAt), in.IsLocal}, nil
	}
	file, err := parquet.Open(in.ReaderAt, in.Size, in.Name)
	if err != nil {
		return nil, blameGzip(in, err)
	}
	if in.Declared != nil {
		file = file.WithDeclared(in.Declared)
	}
	return parquetFile{file, in.IsLocal}, nil
}

func (f parquetFile) Survey(context.Context, SurveyOptions) (Layout, error) {
	layout := Layout{Schema: f.Schema()}
	for i, group := range f.RowGroups() {
		layout.Parts = append(layout.Parts, Part{Span{int64(i), int64(i) + 1}, group.Rows, group.Bytes})
	}
	return layout, nil
}

func (f parquetFile) Read(ctx context.Context, request Request) (Batches, error) {
	if err := request.check(f.Schema()); err != nil {
		return nil, err
	}
	groups, err := indices(request.Spans, f.NumRowGroups())
	if err != nil {
		return nil, err
	}
	if bands := f.bands(request, groups); len(bands) > 1 {
		return Filtered(&banded{ctx: ctx, file: f, request: request, bands: bands, groups: groups}, request), nil
	}
	return f.read(ctx, request, groups)
}

func (f parquetFile) read(ctx context.Context, request Request, groups []int) (Batches, error) {
	own := parquet.Request{
		Columns: present(f.Schema(), request.Fields), RowGroups: groups,
		BatchRows: request.RowsPerBatch(0), Allocator: request.Allocator,
		Local: f.isLocal, ReadAheadBytes: Lower(parquetReadAheadBytes, request.ReadAheadBytes),
	}
	if own.BatchRows > 0 {
		own.BatchBytes = Lower(parquetBatchBytesForRows, request.BatchBytes)
	} else if request.BatchBytes < parquetBatchBytes {
		own.BatchBytes = request.BatchBytes
	}
	if filter := request.Filter; filter != nil {
		own.Filter = &parquet.Filter{Columns: present(f.Schema(), filter.Fields), Eval: filter.Eval}
	}
	reader, err := f.File.Read(ctx, own)
	if err != nil {
		return nil, err
	}
	return recordReader{reader}, nil
}

// indices lists the parts in spans, or all of them if spans is nil.
func indices(spans []Span, count int) ([]int, error) {
	if spans == nil {
		spans = []Span{{0, int64(count)}}
	}
	list := []int{}
	for _, span := range spans {
		if span.Start < 0 || span.End > int64(count) {
			return nil, fmt.Errorf("parts %d to %d were planned, but the file has %d", span.Start, span.End, count)
		}
		for i := span.Start; i < span.End; i++ {
			list = append(list, int(i))
		}
	}
	return list, nil
}
