package format

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/ipc"
	"github.com/apache/arrow-go/v18/arrow/memory"
)

const (
	ipcBufferBytes = 256 << 10
	ipcBatchRows   = 65536
)

// ipcFile is Arrow's file format, whose spans count record batches, or its stream format, which is one part.
type ipcFile struct {
	in       Input
	isStream bool
}

// OpenIPC tells the two Arrow IPC formats apart by their first bytes.
func OpenIPC(_ context.Context, in Input) (File, error) {
	head := make([]byte, len(ipc.Magic))
	if in.Size < int64(len(head)) {
		return nil, fmt.Errorf("%d bytes are too few for an Arrow IPC file", in.Size)
	}
	if _, err := in.ReadAt(head, 0); err != nil {
		return nil, err
	}
	if bytes.HasPrefix(head, []byte("FEA1")) {
		return nil, errors.New("version 1 of Feather is not supported: write it again as version 2, which is Arrow IPC")
	}
	return ipcFile{in, !bytes.Equal(head, ipc.Magic)}, nil
}

func (f ipcFile) Survey(_ context.Context, options SurveyOptions) (Layout, error) {
	batches, err := f.open(nil, memory.DefaultAllocator)
	if err != nil {
		return Layout{}, err
	}
	defer batches.Close()
	layout := Layout{Schema: batches.schema}
	count := int64(len(batches.remaining))
	if f.isStream {
		count = 1
	}
	for i := range count {
		layout.Parts = append(layout.Parts, Part{Span{i, i + 1}, Unknown, f.in.Size / count})
	}
	if options.EstimateRows {
		first, err := batches.decode()
		if first == nil {
			return layout, err
		}
		defer first.Release()
		if f.isStream {
			offset, _ := batches.section.Seek(0, io.SeekCurrent)
			count = f.in.Size / (offset - int64(batches.buffered.Buffered()))
		}
		layout.EstimatedRows = first.NumRows() * count
	}
	return layout, nil
}

func (f ipcFile) Read(_ context.Context, request Request) (Batches, error) {
	batches, err := f.open(request.Spans, request.Allocator)
	if err != nil {
		return nil, err
	}
	if err := request.check(batches.schema); err != nil {
		batches.Close()
		return nil, err
	}
	batches.columns, batches.batchRows = present(batches.schema, request.Needed()), int64(request.RowsPerBatch(ipcBatchRows))
	return Filtered(batches, request), nil
}

type ipcBatches struct {
	schema    *arrow.Schema
	columns   []string
	batchRows int64
	pending   arrow.RecordBatch // the rest of a stored batch of more than batchRows

	file      *ipc.FileReader
	remaining []int

	stream   *ipc.Reader
	section  *io.SectionReader
	buffered *bufio.Reader
}

func (f ipcFile) open(spans []Span, mem memory.Allocator) (_ *ipcBatches, err error) {
	defer recoverDamage(&err)
	b := &ipcBatches{section: io.NewSectionReader(f.in, 0, f.in.Size)}
	options := []ipc.Option{
		ipc.WithAllocator(boundedAllocator{mem, f.in.Size}), ipc.WithEnsureNativeEndian(true),
		ipc.WithBodySizeLimit(f.in.Size), ipc.WithMetadataSizeLimit(f.in.Size),
	}
	if f.isStream {
		b.buffered = bufio.NewReaderSize(b.section, int(min(f.in.Size, ipcBufferBytes)))
		if b.stream, err = ipc.NewReader(b.buffered, options...); err != nil {
			return nil, fmt.Errorf("not an Arrow IPC file or stream: %w", err)
		}
		b.schema = b.stream.Schema()
		return b, nil
	}
	if b.file, err = ipc.NewFileReader(b.section, options...); err != nil {
		return nil, err
	}
	b.schema = b.file.Schema()
	if count := b.file.NumRecords(); int64(count) > f.in.Size {
		err = fmt.Errorf("the footer lists %d record batches in %d bytes", count, f.in.Size)
	} else {
		b.remaining, err = indices(spans, count)
	}
	if err != nil {
		b.Close()
		return nil, err
	}
	return b, nil
}

func (b *ipcBatches) Next() (_ arrow.RecordBatch, err error) {
	defer recoverDamage(&err)
	if b.pending == nil {
		stored, err := b.decode()
		if stored == nil {
			return nil, err
		}
		defer stored.Release()
		b.pending = project(stored, b.columns)
		// Offsets and indices come straight from the file, and whoever uses them trusts them.
		if err := array.ValidateRecordFull(b.pending); err != nil {
			return nil, err
		}
	}
	batch := b.pending
	if b.pending = nil; batch.NumRows() <= b.batchRows {
		return batch, nil
	}
	defer batch.Release()
	b.pending = batch.NewSlice(b.batchRows, batch.NumRows())
	return batch.NewSlice(0, b.batchRows), nil
}

func (b *ipcBatches) decode() (_ arrow.RecordBatch, err error) {
	defer recoverDamage(&err)
	if b.file != nil {
		if len(b.remaining) == 0 {
			return nil, nil
		}
		index := b.remaining[0]
		b.remaining = b.remaining[1:]
		return b.file.RecordBatchAt(index)
	}
	batch, err := recordReader{b.stream}.Next()
	if batch == nil && err == nil {
		if _, err = b.buffered.Peek(1); err == nil {
			err = errors.New("more bytes follow the end of the stream: keep each stream in a file of its own")
		} else if errors.Is(err, io.EOF) {
			err = nil
		}
	}
	return batch, err
}

func (b *ipcBatches) Close() {
	if b.pending != nil {
		b.pending.Release()
	}
	if b.file != nil {
		_ = b.file.Close() // it only releases memory
	} else {
		b.stream.Release()
	}
}

// recoverDamage is needed because Arrow's decoder panics on some damaged metadata.
func recoverDamage(err *error) {
	if cause := recover(); cause != nil {
		*err = fmt.Errorf("damaged Arrow IPC data: %v", cause)
	}
}

// boundedAllocator stops a damaged length of a compressed buffer from taking all memory, which could not be recovered from.
type boundedAllocator struct {
	memory.Allocator
	fileBytes int64
}

func (a boundedAllocator) check(size int) {
	const (
		bestCompression = 1 << 15
		largestBuffer   = 16 << 30
	)
	if int64(size) > max(2*a.fileBytes, min(a.fileBytes*bestCompression, largestBuffer)) {
		panic(fmt.Sprintf("a buffer of %d bytes in a file of %d", size, a.fileBytes))
	}
}

func (a boundedAllocator) Allocate(size int) []byte {
	a.check(size)
	return a.Allocator.Allocate(size)
}

func (a boundedAllocator) Reallocate(size int, b []byte) []byte {
	a.check(size)
	return a.Allocator.Reallocate(size, b)
}
