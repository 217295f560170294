package format

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/ipc"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
)

const (
	ipcBufferBytes   = 256 << 10
	ipcBatchRows     = 65536
	ipcBatchBytes    = 16 << 20
	maxMetadataBytes = 64 << 20
)

// ipcFile is Arrow's file format, whose spans count record batches, or its stream format, which is one part.
type ipcFile struct {
	in       Input
	isStream bool
}

// OpenIPC tells the two Arrow IPC formats apart by their first bytes.
func OpenIPC(in Input) (File, error) {
	head := make([]byte, len(ipc.Magic))
	if in.Size < int64(len(head)) {
		return nil, fmt.Errorf("%d bytes are too few for an Arrow IPC file", in.Size)
	}
	if _, err := in.ReadAt(head, 0); err != nil {
		return nil, err
	}
	if bytes.HasPrefix(head, []byte(GzipMagic)) {
		return nil, errGzip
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
	if f.isStream {
		layout.Parts = []Part{{Span{0, 1}, Unknown, f.in.Size}}
	}
	for i, block := range batches.blocks {
		layout.Parts = append(layout.Parts, Part{Span{int64(i), int64(i) + 1}, Unknown, block.bytes})
	}
	if options.EstimateRows {
		first, err := batches.decode()
		if first == nil {
			return layout, err
		}
		defer first.Release()
		count := int64(len(batches.blocks))
		if f.isStream {
			count = f.in.Size / batches.messages.position()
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
	batches.batchBytes = Lower(ipcBatchBytes, request.BatchBytes)
	return Filtered(batches, request), nil
}

type ipcBatches struct {
	in         Input
	schema     *arrow.Schema
	batchBytes int64
	columns    []string
	batchRows  int64
	pending    arrow.RecordBatch // the rest of a large stored batch
	sliceRows  int64
	views      viewCounts
	trimmer    arrowx.DictionaryTrimmer

	file      *ipc.FileReader
	blocks    []block
	remaining []int

	stream   *ipc.Reader
	messages *checkedMessages
}

func (f ipcFile) open(spans []Span, mem memory.Allocator) (_ *ipcBatches, err error) {
	defer recoverDamage(&err)
	b, section := &ipcBatches{in: f.in, views: viewCounts{}, trimmer: arrowx.DictionaryTrimmer{Allocator: mem}}, io.NewSectionReader(f.in, 0, f.in.Size)
	options := []ipc.Option{
		ipc.WithAllocator(boundedAllocator{mem, f.in.Size}), ipc.WithEnsureNativeEndian(true),
		ipc.WithBodySizeLimit(f.in.Size), ipc.WithMetadataSizeLimit(min(f.in.Size, maxMetadataBytes)),
	}
	if f.isStream {
		buffered := bufio.NewReaderSize(section, int(min(f.in.Size, ipcBufferBytes)))
		b.messages = &checkedMessages{ipc.NewMessageReader(buffered, options...), f.in, section, buffered, b.views}
		if b.stream, err = ipc.NewReaderFromMessageReader(b.messages, options...); err != nil {
			return nil, fmt.Errorf("not an Arrow IPC file or stream: %w", err)
		}
		b.schema = b.stream.Schema()
		return b, nil
	}
	if b.blocks, err = checkFooter(f.in, b.views); err != nil {
		return nil, err
	}
	if b.remaining, err = indices(spans, len(b.blocks)); err != nil {
		return nil, err
	}
	if b.file, err = ipc.NewFileReader(section, options...); err != nil {
		return nil, err
	}
	b.schema = b.file.Schema()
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
		projected := project(stored, b.columns)
		defer projected.Release()
		if b.pending, err = b.trimmer.Trim(projected); err != nil {
			return nil, err
		}
		// Offsets and indices come straight from the file, and whoever uses them trusts them.
		if err := arrowx.ValidateDecoded(b.pending); err != nil {
			return nil, err
		}
		rowBytes := arrowx.Bytes(b.pending)/max(1, b.pending.NumRows()) + 1
		b.sliceRows = min(b.batchRows, max(1, b.batchBytes/rowBytes))
	}
	batch := b.pending
	if b.pending = nil; batch.NumRows() <= b.sliceRows {
		return batch, nil
	}
	defer batch.Release()
	b.pending = batch.NewSlice(b.sliceRows, batch.NumRows())
	return batch.NewSlice(0, b.sliceRows), nil
}

func (b *ipcBatches) decode() (_ arrow.RecordBatch, err error) {
	defer recoverDamage(&err)
	if b.file != nil {
		if len(b.remaining) == 0 {
			return nil, nil
		}
		index := b.remaining[0]
		b.remaining = b.remaining[1:]
		if err := checkMessageAt(b.in, b.blocks[index].offset, b.views); err != nil {
			return nil, err
		}
		return b.file.RecordBatchAt(index)
	}
	batch, err := recordReader{b.stream}.Next()
	if batch == nil && err == nil {
		if _, err = b.messages.buffered.Peek(1); err == nil {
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
