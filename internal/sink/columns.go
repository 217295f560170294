package sink

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/RoaringBitmap/roaring/v2/roaring64"
	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/lanceflow/lanceflow/internal/arrowx"
	"github.com/lanceflow/lanceflow/internal/failure"
	"github.com/lanceflow/lanceflow/lanceio"
	"github.com/lanceflow/lanceflow/pipeline"
)

// readRows holds the addresses of the rows that a stage read. In a column that exists,
// those that the steps omitted get the fill, and all others keep their values.
type readRows = roaring64.Bitmap

// columnPlan says what an add-columns stage puts in the rows that it does not compute.
type columnPlan struct {
	// By stored column: its fill, as an array of one value, and whether the dataset has it already.
	fills    []arrow.Array
	existing []bool
	// fillsNew is set when even a fragment with no row read needs a file, and changesOmitted when one
	// with all its read rows omitted does.
	fillsNew, changesOmitted bool

	mu       sync.Mutex
	base     *lanceio.Dataset
	physical map[uint64]int64
}

func keepsValues(write pipeline.Write) bool {
	options := write.Mode.AddColumns
	return options != nil && (options.OnlyMissing || options.Replace)
}

// existingColumns returns the columns to write that the dataset has, if the mode allows any.
func existingColumns(write pipeline.Write, schema *arrow.Schema) ([]string, error) {
	existing := slices.DeleteFunc(slices.Clone(write.Columns), func(name string) bool { return !schema.HasField(name) })
	if len(existing) == 0 {
		return nil, nil
	}
	if !keepsValues(write) {
		return nil, failure.Conflict.Errorf("column %q already exists in %s; choose another name, or use mode: {add_columns: {only_missing: true}} or {replace: true}", existing[0], write.URI)
	}
	return existing, nil
}

func newColumnPlan(write pipeline.Write, stored *arrow.Schema, layout Layout) (*columnPlan, error) {
	fills, err := fillValues(write, stored)
	if err != nil {
		return nil, err
	}
	p := &columnPlan{fills: fills}
	for i, field := range stored.Fields() {
		existing, filled := slices.Contains(layout.Existing, field.Name), fills[i].NullN() == 0
		p.existing = append(p.existing, existing)
		p.fillsNew = p.fillsNew || filled && !existing
		p.changesOmitted = p.changesOmitted || existing && (filled || write.Mode.AddColumns.Replace)
	}
	return p, nil
}

// base returns the version that the columns are computed for.
func (s *Sink) base(ctx context.Context) (*lanceio.Dataset, error) {
	p := s.columns
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.base == nil {
		base, err := lanceio.Open(ctx, s.write.URI, lanceio.AtVersion(s.ReadVersion()))
		if err != nil {
			return nil, err
		}
		p.base, p.physical = base, map[uint64]int64{}
		for _, fragment := range base.Fragments() {
			p.physical[fragment.ID] = fragment.PhysicalRows
		}
	}
	return p.base, nil
}

// FillsUnreadRows reports whether a fragment that no shard reads needs a file.
func (s *Sink) FillsUnreadRows() bool { return s.columns != nil && s.columns.fillsNew }

// KeptValues stands for the size of some fragments and the values that they keep. It is nil outside add-columns.
func (s *Sink) KeptValues(ctx context.Context, fragments []uint64) ([]string, error) {
	if s.columns == nil {
		return nil, nil
	}
	base, err := s.base(ctx)
	if err != nil {
		return nil, err
	}
	var fingerprints []string
	for _, fragment := range fragments {
		fingerprints = append(fingerprints, base.Fingerprint(fragment, append([]string{}, s.layout.Existing...)))
	}
	return fingerprints, nil
}

// addresses returns a batch's last column.
func addresses(batch arrow.RecordBatch) []uint64 {
	return batch.Column(int(batch.NumCols()) - 1).(*array.Uint64).Uint64Values()
}

// columnWriter writes one file for each of a shard's fragments that needs one.
type columnWriter struct {
	ctx     context.Context
	sink    *Sink
	attempt Attempt
	base    *lanceio.Dataset
	read    *readRows
	// fragments are the ones still to finish. The first has a file once aligner is set.
	fragments []uint64
	aligner   *aligner
	files     []File
}

func (s *Sink) newColumnWriter(ctx context.Context, attempt Attempt, fragments []uint64, read *readRows) (*columnWriter, error) {
	base, err := s.base(ctx)
	return &columnWriter{ctx: ctx, sink: s, attempt: attempt, base: base, read: read, fragments: fragments}, err
}

func (w *columnWriter) write(batch arrow.RecordBatch) error {
	rows := addresses(batch)
	last := int(batch.NumCols()) - 1
	bare := array.NewRecordBatch(arrow.NewSchema(batch.Schema().Fields()[:last], nil), batch.Columns()[:last], batch.NumRows())
	defer bare.Release()
	values, err := arrowx.Conform(arrowx.Pool, bare, w.sink.stored)
	if err != nil {
		return failure.BadInput.Wrap(err)
	}
	defer values.Release()

	for start := 0; start < len(rows); {
		fragment := rows[start] >> 32
		for len(w.fragments) > 0 && w.fragments[0] != fragment {
			if err := w.finishFragment(); err != nil {
				return err
			}
		}
		if len(w.fragments) == 0 {
			return failure.Transform.Errorf("row address %d lies outside the shard, or is out of order", rows[start])
		}
		count, _ := slices.BinarySearch(rows[start:], (fragment+1)<<32)
		if err := w.open(); err != nil {
			return err
		}
		run := values.NewSlice(int64(start), int64(start+count))
		err := w.aligner.write(run, rows[start:start+count])
		run.Release()
		if err != nil {
			return err
		}
		start += count
	}
	return nil
}

func (w *columnWriter) open() error {
	if w.aligner != nil {
		return nil
	}
	fragment := w.fragments[0]
	name := fmt.Sprintf("%s-%d", w.attempt.Name, fragment)
	options := w.sink.writerOptions(w.attempt)
	options.ExpectedBytes = w.attempt.ExpectedBytes
	file, err := w.sink.layout.Dataset.NewColumnWriter(w.ctx, name, fragment, options)
	if err != nil {
		return err
	}
	first := fragment << 32
	w.aligner = &aligner{plan: w.sink.columns, schema: w.sink.stored, file: file, read: w.read, next: first, end: first + uint64(w.sink.columns.physical[fragment])}
	if existing := w.sink.layout.Existing; len(existing) > 0 {
		w.aligner.old.scan = func() (array.RecordReader, error) {
			return w.base.Scan(w.ctx, lanceio.ScanOptions{
				Columns: existing, Fragments: []uint64{fragment}, RowAddress: true, ReadAheadBytes: 16 << 20, Allocator: arrowx.Pool,
			})
		}
	}
	return nil
}

func (w *columnWriter) finishFragment() error {
	if plan := w.sink.columns; plan.fillsNew || plan.changesOmitted && w.readAny(w.fragments[0]) {
		if err := w.open(); err != nil {
			return err
		}
	}
	if w.aligner != nil {
		files, err := w.aligner.finish()
		if err != nil {
			return err
		}
		w.files, w.aligner = append(w.files, files...), nil
	}
	w.fragments = w.fragments[1:]
	return nil
}

func (w *columnWriter) readAny(fragment uint64) bool {
	rows := w.read.Iterator()
	rows.AdvanceIfNeeded(fragment << 32)
	return rows.HasNext() && rows.PeekNext()>>32 == fragment
}

func (w *columnWriter) finish(output *Output) error {
	for len(w.fragments) > 0 {
		if err := w.finishFragment(); err != nil {
			return err
		}
	}
	output.Files = w.files
	return nil
}

func (w *columnWriter) abort() {
	if w.aligner != nil {
		w.aligner.abort()
	}
	_ = w.sink.Discard(context.WithoutCancel(w.ctx), w.attempt, Output{Files: w.files}) // clean-up takes what this leaves
}
