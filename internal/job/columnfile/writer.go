package columnfile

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

// Addresses returns a batch's last column.
func Addresses(batch arrow.RecordBatch) []uint64 {
	return batch.Column(int(batch.NumCols()) - 1).(*array.Uint64).Uint64Values()
}

// Writer is a [flow.Writer] of a fragment's file, if it needs one. Each batch ends with its rows' addresses.
type Writer struct {
	// PartBytes is the size of the rows to come, if that is known.
	PartBytes int64

	ctx      context.Context
	layout   *Layout
	attempt  kind.Attempt
	fragment lanceio.Fragment
	aligner  aligner
	file     *lanceio.Writer
}

// NewWriter starts on a fragment of the plan's read version. Read may be nil if no column exists.
func (l *Layout) NewWriter(ctx context.Context, attempt kind.Attempt, base *lanceio.Dataset, fragment lanceio.Fragment, read *ReadRows) (*Writer, error) {
	id := fragment.ID
	// A plan reads its version for its first writer. After the first slow call, a clean-up may have removed it.
	unused, err := l.plan.NewColumnWriter(ctx, attempt.Name, id, lanceio.WriterOptions{})
	if err != nil {
		return nil, err
	}
	unused.Abort()
	w := &Writer{ctx: ctx, layout: l, attempt: attempt, fragment: fragment}
	w.aligner = aligner{columns: l.columns, schema: l.stored, read: read, next: id << 32, end: id<<32 + uint64(w.fragment.PhysicalRows)}
	if existing := l.existing; len(existing) > 0 {
		w.aligner.old.scan = func() (array.RecordReader, error) {
			return base.Scan(ctx, lanceio.ScanOptions{
				Columns: existing, Fragments: []uint64{id}, RowAddress: true, BatchBytes: windowBytes, ReadAheadBytes: 2 * windowBytes, Allocator: arrowx.Pool,
			})
		}
	}
	return w, nil
}

// Write implements [flow.Writer].
func (w *Writer) Write(batch arrow.RecordBatch) error {
	last := int(batch.NumCols()) - 1
	bare := array.NewRecordBatch(arrow.NewSchema(batch.Schema().Fields()[:last], nil), batch.Columns()[:last], batch.NumRows())
	defer bare.Release()
	if w.layout.hasBlobs {
		var err error
		if bare, err = asBlobValues(bare, w.layout.stored); err != nil {
			return err
		}
		defer bare.Release()
	}
	values, err := arrowx.Conform(arrowx.Pool, bare, w.layout.stored)
	if err != nil {
		return failure.BadInput.Wrap(err)
	}
	defer values.Release()
	if err := w.open(arrowx.Bytes(values) / max(values.NumRows(), 1)); err != nil {
		return err
	}
	return w.aligner.write(values, Addresses(batch))
}

func (w *Writer) open(computedRowBytes int64) (err error) {
	if w.file != nil {
		return nil
	}
	options := lancetarget.WriterOptions(w.layout.io, w.attempt.Index)
	options.ExpectedBytes = w.expectedBytes(computedRowBytes)
	name := fmt.Sprintf("%s-%d", w.attempt.Name, w.fragment.ID)
	if w.file, err = w.layout.plan.NewColumnWriter(w.ctx, name, w.fragment.ID, options); err == nil {
		w.aligner.emit = w.file.Write
	}
	return err
}

// expectedBytes overestimates the file's size. An upload has a limited number of parts, and this file cannot
// roll over. Its own first rows are a poor guide, since they may be deleted or null.
func (w *Writer) expectedBytes(computedRowBytes int64) int64 {
	size := w.PartBytes
	if size == 0 {
		const growth = 2
		size = growth * computedRowBytes * w.fragment.PhysicalRows
	}
	for _, column := range w.aligner.columns {
		size += arrowx.ArrayBytes(column.fill) * w.fragment.PhysicalRows
	}
	for _, file := range w.fragment.Files {
		if slices.ContainsFunc(file.Columns, func(name string) bool { return slices.Contains(w.layout.existing, name) }) {
			size += file.Size
		}
	}
	return 2 * size
}

// Finish implements [flow.Writer].
func (w *Writer) Finish(output *flow.Output) (err error) {
	defer w.aligner.old.release()
	if w.layout.fillsNew || w.layout.changesOmitted && !w.aligner.read.IsEmpty() {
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

// Abort implements [flow.Writer].
func (w *Writer) Abort() {
	w.aligner.old.release()
	if w.file != nil {
		w.file.Abort()
	}
}
