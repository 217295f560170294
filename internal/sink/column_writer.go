package sink

import (
	"context"
	"fmt"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/lanceflow/lanceflow/internal/arrowx"
	"github.com/lanceflow/lanceflow/internal/failure"
	"github.com/lanceflow/lanceflow/lanceio"
)

// addresses returns a batch's last column.
func addresses(batch arrow.RecordBatch) []uint64 {
	return batch.Column(int(batch.NumCols()) - 1).(*array.Uint64).Uint64Values()
}

// columnWriter writes a fragment's file, if it needs one.
type columnWriter struct {
	ctx      context.Context
	sink     *Sink
	attempt  Attempt
	fragment lanceio.Fragment
	aligner  aligner
	file     *lanceio.Writer
}

func (s *Sink) newColumnWriter(ctx context.Context, attempt Attempt, id uint64, read *readRows) (*columnWriter, error) {
	base, err := s.base(ctx)
	if err != nil {
		return nil, err
	}
	// A plan reads its version for its first writer. After the first slow call, a clean-up may have removed it.
	unused, err := s.layout.Dataset.NewColumnWriter(ctx, attempt.Name, id, lanceio.WriterOptions{})
	if err != nil {
		return nil, err
	}
	unused.Abort()
	w := &columnWriter{ctx: ctx, sink: s, attempt: attempt, fragment: s.columns.fragments[id]}
	w.aligner = aligner{columns: s.columns.columns, schema: s.stored, read: read, next: id << 32, end: id<<32 + uint64(w.fragment.PhysicalRows)}
	if existing := s.layout.Existing; len(existing) > 0 {
		w.aligner.old.scan = func() (array.RecordReader, error) {
			return base.Scan(ctx, lanceio.ScanOptions{
				Columns: existing, Fragments: []uint64{id}, RowAddress: true, BatchBytes: windowBytes, ReadAheadBytes: 2 * windowBytes, Allocator: arrowx.Pool,
			})
		}
	}
	return w, nil
}

func (w *columnWriter) write(batch arrow.RecordBatch) error {
	last := int(batch.NumCols()) - 1
	bare := array.NewRecordBatch(arrow.NewSchema(batch.Schema().Fields()[:last], nil), batch.Columns()[:last], batch.NumRows())
	defer bare.Release()
	values, err := arrowx.Conform(arrowx.Pool, bare, w.sink.stored)
	if err != nil {
		return failure.BadInput.Wrap(err)
	}
	defer values.Release()
	if err := w.open(arrowx.Bytes(values) / max(values.NumRows(), 1)); err != nil {
		return err
	}
	return w.aligner.write(values, addresses(batch))
}

func (w *columnWriter) open(computedRowBytes int64) (err error) {
	if w.file != nil {
		return nil
	}
	options := w.sink.writerOptions(w.attempt)
	options.ExpectedBytes = w.expectedBytes(computedRowBytes)
	name := fmt.Sprintf("%s-%d", w.attempt.Name, w.fragment.ID)
	if w.file, err = w.sink.layout.Dataset.NewColumnWriter(w.ctx, name, w.fragment.ID, options); err == nil {
		w.aligner.emit = w.file.Write
	}
	return err
}

// expectedBytes overestimates the file's size. An upload has a limited number of parts, and this file cannot
// roll over. Its own first rows are a poor guide, since they may be deleted or null.
func (w *columnWriter) expectedBytes(computedRowBytes int64) int64 {
	size := w.attempt.ComputedBytes
	if size == 0 {
		const growth = 2
		size = growth * computedRowBytes * w.fragment.PhysicalRows
	}
	for _, column := range w.aligner.columns {
		size += arrowx.ArrayBytes(column.fill) * w.fragment.PhysicalRows
	}
	for _, file := range w.fragment.Files {
		if slices.ContainsFunc(file.Columns, func(name string) bool { return slices.Contains(w.sink.layout.Existing, name) }) {
			size += file.Size
		}
	}
	return 2 * size
}

func (w *columnWriter) finish(output *Output) (err error) {
	defer w.aligner.old.release()
	if plan := w.sink.columns; plan.fillsNew || plan.changesOmitted && !w.aligner.read.IsEmpty() {
		err = w.open(0)
	}
	if w.file == nil {
		return err
	}
	if err = w.aligner.finish(); err == nil {
		output.Files, err = w.file.Close()
	}
	return err
}

func (w *columnWriter) abort() {
	w.aligner.old.release()
	if w.file != nil {
		w.file.Abort()
	}
}
