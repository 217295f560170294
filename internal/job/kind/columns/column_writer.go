package columns

import (
	"context"
	"fmt"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/job/flow"
	"github.com/lanceflow/lanceflow/internal/job/kind"
	"github.com/lanceflow/lanceflow/internal/job/lancetarget"
	"github.com/lanceflow/lanceflow/lanceio"
)

// addresses returns a batch's last column.
func addresses(batch arrow.RecordBatch) []uint64 {
	return batch.Column(int(batch.NumCols()) - 1).(*array.Uint64).Uint64Values()
}

// columnWriter writes a fragment's file, if it needs one.
type columnWriter struct {
	ctx      context.Context
	plan     *plan
	attempt  kind.Attempt
	fragment lanceio.Fragment
	aligner  aligner
	file     *lanceio.Writer
	// partBytes is the size of the parts that an assembly joins.
	partBytes int64
}

func (p *plan) newColumnWriter(ctx context.Context, attempt kind.Attempt, id uint64, read *readRows) (*columnWriter, error) {
	base, err := p.base(ctx)
	if err != nil {
		return nil, err
	}
	// A plan reads its version for its first writer. After the first slow call, a clean-up may have removed it.
	unused, err := p.Sink.Dataset.NewColumnWriter(ctx, attempt.Name, id, lanceio.WriterOptions{})
	if err != nil {
		return nil, err
	}
	unused.Abort()
	w := &columnWriter{ctx: ctx, plan: p, attempt: attempt, fragment: p.fragments[id]}
	w.aligner = aligner{columns: p.columns, schema: p.stored, read: read, next: id << 32, end: id<<32 + uint64(w.fragment.PhysicalRows)}
	if existing := p.Sink.Existing; len(existing) > 0 {
		w.aligner.old.scan = func() (array.RecordReader, error) {
			return base.Scan(ctx, lanceio.ScanOptions{
				Columns: existing, Fragments: []uint64{id}, RowAddress: true, BatchBytes: windowBytes, ReadAheadBytes: 2 * windowBytes, Allocator: arrowx.Pool,
			})
		}
	}
	return w, nil
}

func (w *columnWriter) Write(batch arrow.RecordBatch) error {
	last := int(batch.NumCols()) - 1
	bare := array.NewRecordBatch(arrow.NewSchema(batch.Schema().Fields()[:last], nil), batch.Columns()[:last], batch.NumRows())
	defer bare.Release()
	values, err := arrowx.Conform(arrowx.Pool, bare, w.plan.stored)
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
	options := lancetarget.WriterOptions(w.plan.Stage.Write.IO, w.attempt.Index)
	options.ExpectedBytes = w.expectedBytes(computedRowBytes)
	name := fmt.Sprintf("%s-%d", w.attempt.Name, w.fragment.ID)
	if w.file, err = w.plan.Sink.Dataset.NewColumnWriter(w.ctx, name, w.fragment.ID, options); err == nil {
		w.aligner.emit = w.file.Write
	}
	return err
}

// expectedBytes overestimates the file's size. An upload has a limited number of parts, and this file cannot
// roll over. Its own first rows are a poor guide, since they may be deleted or null.
func (w *columnWriter) expectedBytes(computedRowBytes int64) int64 {
	size := w.partBytes
	if size == 0 {
		const growth = 2
		size = growth * computedRowBytes * w.fragment.PhysicalRows
	}
	for _, column := range w.aligner.columns {
		size += arrowx.ArrayBytes(column.fill) * w.fragment.PhysicalRows
	}
	for _, file := range w.fragment.Files {
		if slices.ContainsFunc(file.Columns, func(name string) bool { return slices.Contains(w.plan.Sink.Existing, name) }) {
			size += file.Size
		}
	}
	return 2 * size
}

func (w *columnWriter) Finish(output *flow.Output) (err error) {
	defer w.aligner.old.release()
	if w.plan.fillsNew || w.plan.changesOmitted && !w.aligner.read.IsEmpty() {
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

func (w *columnWriter) Abort() {
	w.aligner.old.release()
	if w.file != nil {
		w.file.Abort()
	}
}
