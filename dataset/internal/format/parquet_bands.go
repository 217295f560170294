package format

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"math"
	"os"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/ipc"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
)

// This file reads a Parquet file with so many columns that one page of each would outgrow the memory for it.
// A row group is decoded a band of columns at a time into a temporary file, from which the rows are put together.

// ScratchError is a failure of that temporary file, which says nothing about the input.
type ScratchError struct{ error }

func (e ScratchError) Unwrap() error { return e.error }

func scratch(err error) error {
	if err == nil {
		return nil
	}
	return ScratchError{fmt.Errorf("its columns do not fit max_buffered_bytes at once, so they pass through a temporary file: %w", err)}
}

// bands returns nil if all the needed columns can be open at once.
func (f parquetFile) bands(request Request, groups []int) (bands [][]arrow.Field) {
	if request.OpenBytes == 0 {
		return nil
	}
	var fields []arrow.Field
	var sizes []int64
	var total int64
	for _, field := range request.Needed() {
		if f.Schema().HasField(field.Name) {
			size := f.OpenBytes(field.Name, groups, f.isLocal)
			fields, sizes, total = append(fields, field), append(sizes, size), total+size
		}
	}
	if total <= request.OpenBytes {
		return nil
	}
	// A band's pages stay in the allocator's pool while the rows are written, so it takes only part of the room.
	var held int64
	for i, field := range fields {
		if held += sizes[i]; i == 0 || held > request.OpenBytes/4 {
			bands, held = append(bands, nil), sizes[i]
		}
		bands[len(bands)-1] = append(bands[len(bands)-1], field)
	}
	return bands
}

type banded struct {
	ctx     context.Context
	file    parquetFile
	request Request
	bands   [][]arrow.Field
	groups  []int // still to come

	spill   *os.File
	streams []*bandStream // of the current row group
	schema  *arrow.Schema
}

// bandStream gives a band's rows back, in pieces of any length.
type bandStream struct {
	*ipc.Reader
	used int64 // of the current batch's rows
}

func (s *bandStream) rowsLeft() int64 {
	if s.RecordBatch() == nil || s.used == s.RecordBatch().NumRows() {
		if s.used = 0; !s.Next() {
			return 0
		}
	}
	return s.RecordBatch().NumRows() - s.used
}

func (b *banded) Next() (arrow.RecordBatch, error) {
	for {
		rows := int64(math.MaxInt64)
		for _, s := range b.streams {
			if rows = min(rows, s.rowsLeft()); s.Err() != nil {
				return nil, scratch(s.Err())
			}
		}
		if len(b.streams) > 0 && rows > 0 {
			return b.join(rows), nil
		} else if len(b.groups) == 0 {
			return nil, nil
		} else if err := b.spillGroup(); err != nil {
			return nil, err
		}
	}
}

func (b *banded) join(rows int64) arrow.RecordBatch {
	var columns []arrow.Array
	for _, s := range b.streams {
		for _, column := range s.RecordBatch().Columns() {
			piece := array.NewSlice(column, s.used, s.used+rows)
			defer piece.Release()
			columns = append(columns, piece)
		}
		s.used += rows
	}
	return array.NewRecordBatch(b.schema, columns, rows)
}

func (b *banded) spillGroup() (err error) {
	b.dropGroup()
	if b.spill, err = os.CreateTemp("", "lanceflow-columns-"); err != nil {
		return scratch(err)
	}
	_ = os.Remove(b.spill.Name()) // so that not even a killed process leaves it
	group := b.groups[0]
	b.groups = b.groups[1:]
	// The bands' batches mostly end at the same rows, and one of each makes up a whole batch.
	batchBytes, rowBytes := Lower(parquetBandedBatchBytes, b.request.BatchBytes), int64(1)
	for _, band := range b.bands {
		for _, field := range band {
			rowBytes += b.file.RowBytes(field.Name, group)
		}
	}
	request := Request{
		BatchRows: int(max(1, min(batchBytes/rowBytes, int64(b.request.RowsPerBatch(math.MaxUint16))))), Allocator: b.request.Allocator,
		BatchBytes: max(1, 4*batchBytes/int64(len(b.bands))), ReadAheadBytes: b.request.ReadAheadBytes,
	}
	var fields []arrow.Field
	var start int64
	for _, request.Fields = range b.bands {
		schema, end, err := b.spillBand(request, group)
		if err != nil {
			return err
		}
		reader, err := ipc.NewReader(io.NewSectionReader(b.spill, start, end-start), ipc.WithAllocator(arrowx.OrDefault(request.Allocator)))
		if err != nil {
			return scratch(err)
		}
		b.streams, fields, start = append(b.streams, &bandStream{Reader: reader}), append(fields, schema.Fields()...), end
	}
	b.schema = arrow.NewSchema(fields, nil)
	return nil
}

// spillBand appends a band of a row group to the temporary file, and returns where that ends.
func (b *banded) spillBand(request Request, group int) (_ *arrow.Schema, end int64, err error) {
	batches, err := b.file.read(b.ctx, request, []int{group})
	if err != nil {
		return nil, 0, err
	}
	defer batches.Close()
	schema, out := batches.(recordReader).Schema(), bufio.NewWriterSize(b.spill, 256<<10)
	writer := ipc.NewWriter(out, ipc.WithSchema(schema), ipc.WithAllocator(arrowx.OrDefault(request.Allocator)))
	defer func() {
		if end == 0 {
			_ = writer.Close() // it has failed anyway
		}
	}()
	for {
		batch, err := batches.Next()
		if err != nil {
			return nil, 0, err
		} else if batch == nil {
			break
		}
		err = writer.Write(batch)
		if batch.Release(); err != nil {
			return nil, 0, scratch(err)
		}
	}
	if err = writer.Close(); err == nil {
		err = out.Flush()
	}
	if err == nil {
		end, err = b.spill.Seek(0, io.SeekCurrent)
	}
	return schema, end, scratch(err)
}

func (b *banded) dropGroup() {
	for _, s := range b.streams {
		s.Release()
	}
	if b.spill != nil {
		_ = b.spill.Close() // its content is of no more use
	}
	b.streams, b.spill = nil, nil
}

func (b *banded) Close() { b.dropGroup() }
