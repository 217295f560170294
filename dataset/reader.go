package dataset

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/lanceflow/lanceflow/dataset/internal/format"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
)

// scan is all that a reader is to read.
type scan struct {
	origin   origin
	query    *query
	pieces   []piece
	limit    int64 // 0 for none
	pruned   int64
	warnings []string // about types, unless a plan has given them
	options  ReadOptions
}

// Reader streams record batches, none of them empty. Close or release it when done.
// Only Stats, Warnings and BytesDone may be called concurrently with its other methods.
type Reader struct {
	ctx     context.Context
	prepare func(context.Context) (*scan, error)
	refs    atomic.Int64

	scan   *scan
	schema *arrow.Schema
	rows   int64
	batch  arrow.RecordBatch
	err    error
	isDone bool

	// The piece being read.
	piece  piece
	file   *opened
	cursor *cursor
	// Where each file is a row: those that have been fetched, and the URIs of the current batch.
	fetched   fileRows
	batchURIs []string

	mu            sync.Mutex
	stats         Stats
	bytesFinished int64
	bytesOfPiece  int64
	warnings      []Warning
}

var _ array.RecordReader = (*Reader)(nil)

func newReader(ctx context.Context, prepare func(context.Context) (*scan, error)) *Reader {
	r := &Reader{ctx: ctx, prepare: prepare, schema: arrow.NewSchema(nil, nil)}
	r.refs.Store(1)
	return r
}

func (r *Reader) start() {
	if r.scan != nil || r.isDone {
		return
	}
	if r.scan, r.err = r.prepare(r.ctx); r.err != nil {
		r.isDone = true
		return
	}
	r.schema = r.scan.query.outputSchema(r.scan.options.RowAddress)
	r.count(Stats{FragmentsPruned: r.scan.pruned})
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, warning := range r.scan.warnings {
		r.warnings = append(r.warnings, Warning{warning, warning})
	}
}

// Schema returns the batches' schema. If that cannot be had, it is empty and Err says why.
func (r *Reader) Schema() *arrow.Schema {
	r.start()
	return r.schema
}

// File returns the URI of the file that the current batch comes from. It is "" in a Lance dataset,
// and for a batch of several [Files].
func (r *Reader) File() string {
	if len(r.batchURIs) > 1 {
		return ""
	}
	return r.FileOf(0)
}

// FileOf returns the URI of the file that a row of the current batch comes from, and "" in a Lance dataset.
func (r *Reader) FileOf(row int) string {
	if row < len(r.batchURIs) {
		return r.batchURIs[row]
	}
	return r.piece.URI
}

// Next advances to the next batch, and reports false at the end or after an error.
func (r *Reader) Next() bool {
	r.start()
	r.dropBatch()
	for r.batch == nil && !r.isDone {
		if r.err = r.advance(); r.err != nil {
			r.stop()
		}
	}
	return r.batch != nil
}

// advance takes one step: it opens a piece, reads a batch, finishes a piece or stops.
func (r *Reader) advance() error {
	isFull := r.scan.limit > 0 && r.rows >= r.scan.limit
	switch {
	case r.ctx.Err() != nil:
		return r.ctx.Err()
	case r.file != nil && isFull:
		return r.finishPiece()
	case r.file != nil:
		return r.readBatch()
	case len(r.fetched.uris) > 0:
		r.takeFetched()
		return nil
	case isFull || len(r.scan.pieces) == 0:
		r.stop()
		return nil
	case r.scan.origin.format == Files:
		return r.fetchFiles()
	}
	r.piece, r.scan.pieces = r.scan.pieces[0], r.scan.pieces[1:]
	return r.openPiece()
}

func (r *Reader) openPiece() error {
	s := r.scan
	file, err := s.origin.open(r.ctx, r.piece.input)
	if err != nil {
		return err
	}
	r.file = file
	if err := r.narrowPiece(); err != nil {
		return err
	}
	if r.piece.Spans != nil && len(r.piece.Spans) == 0 {
		return r.finishPiece()
	}
	options := cursorOptions{spans: r.piece.Spans, declared: s.origin.declared != nil, ReadOptions: s.options, warn: r.warner(file.name)}
	if s.limit > 0 {
		options.limit = s.limit - r.rows
	}
	if r.cursor, err = s.query.newCursor(r.ctx, file, options); err != nil {
		return file.explain(r.ctx, err)
	}
	return nil
}

// narrowPiece does for a whole file what planning has done for a shard's piece: it checks the types and skips row groups.
func (r *Reader) narrowPiece() error {
	q, stats := r.scan.query, Stats{FragmentsScanned: 1}
	_, hasRowGroups := r.file.File.(format.Statistics)
	switch {
	case r.piece.Spans != nil:
		// The plan may be days old.
		if err := r.file.verify(r.ctx); err != nil {
			return err
		}
		if hasRowGroups {
			for _, span := range r.piece.Spans {
				stats.RowGroupsSelected += span.End - span.Start
			}
		}
	case hasRowGroups:
		survey, err := r.file.survey(r.ctx, format.SurveyOptions{}, q.filterColumns())
		if err == nil {
			err = q.checkFile(survey.input, survey.Schema, r.scan.origin.declared != nil)
		}
		if err != nil {
			return err
		}
		var parts []format.Part
		parts, stats = q.selectParts(survey)
		r.piece = piece{input: r.piece.input, Spans: []format.Span{}}
		for _, part := range parts {
			r.piece.add(part)
		}
		r.piece.Bytes = r.piece.Size
	}
	r.count(stats)
	return nil
}

func (r *Reader) readBatch() error {
	batch, err := r.cursor.next()
	if err != nil {
		return r.file.explain(r.ctx, err)
	}
	scanned := r.cursor.scanned.Load()
	if batch == nil {
		if !r.cursor.isFiltered && r.piece.Rows != format.Unknown && scanned != r.piece.Rows {
			return r.file.explain(r.ctx, failure.BadInput.Errorf("read %d rows where its metadata says %d", scanned, r.piece.Rows))
		}
		return r.finishPiece()
	}
	if room := r.scan.limit - r.rows; r.scan.limit > 0 && batch.NumRows() > room {
		defer batch.Release()
		batch = batch.NewSlice(0, room)
	}
	r.batch, r.rows = batch, r.rows+batch.NumRows()

	r.mu.Lock()
	defer r.mu.Unlock()
	if r.piece.Rows > 0 {
		r.bytesOfPiece = int64(float64(r.piece.Bytes) * min(1, float64(scanned)/float64(r.piece.Rows)))
	} else if r.file.bytes != nil {
		r.bytesOfPiece = min(r.piece.Bytes, r.file.bytes.count.Load())
	}
	return nil
}

// finishPiece checks that the file was not replaced while it was read, which would have mixed two files' rows.
func (r *Reader) finishPiece() error {
	err := r.file.verify(r.ctx)
	if err == nil && r.piece.Bytes < r.piece.Size/2 {
		r.scan.origin.recent.keep(r.file)
	}
	r.closePiece()
	r.mu.Lock()
	defer r.mu.Unlock()
	r.bytesFinished, r.bytesOfPiece = r.bytesFinished+r.piece.Bytes, 0
	return err
}

func (r *Reader) closePiece() {
	if r.cursor != nil {
		r.cursor.close()
	}
	if r.file != nil {
		r.file.close()
	}
	r.cursor, r.file = nil, nil
}

func (r *Reader) dropBatch() {
	if r.batch != nil {
		r.batch.Release()
		r.batch = nil
	}
}

func (r *Reader) stop() {
	r.isDone = true
	r.dropBatch()
	r.closePiece()
	r.fetched.release()
}

func (r *Reader) count(stats Stats) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.stats.add(stats)
}

// RecordBatch returns the current batch. Retain it to use it after the next call to Next or Close.
func (r *Reader) RecordBatch() arrow.RecordBatch { return r.batch }

// Record is RecordBatch under the older name that [array.RecordReader] still requires.
func (r *Reader) Record() arrow.RecordBatch { return r.batch }

// Err returns the error that ended the stream, if any.
func (r *Reader) Err() error { return r.err }

// Stats counts the files that have been reached so far, and all the pruned ones.
func (r *Reader) Stats() Stats {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.stats
}

// Warning tells of values that were read in a way that may surprise.
type Warning struct {
	// Topic is the same for all of a kind.
	Topic   string `json:"topic"`
	Message string `json:"message"`
}

// Warnings returns the first of each kind so far.
func (r *Reader) Warnings() []Warning {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.warnings)
}

func (r *Reader) warner(file string) func(topic, message string) {
	return func(topic, message string) {
		r.mu.Lock()
		defer r.mu.Unlock()
		if len(r.warnings) < maxTypeWarnings && !slices.ContainsFunc(r.warnings, func(w Warning) bool { return w.Topic == topic }) {
			r.warnings = append(r.warnings, Warning{topic, file + ": " + message})
		}
	}
}

// BytesDone estimates how much of the input has been read. For a shard it ends at [Shard.Bytes].
func (r *Reader) BytesDone() int64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.bytesFinished + r.bytesOfPiece
}

// Close releases the current batch and the open file. It can be called more than once, and never fails.
func (r *Reader) Close() error {
	r.stop()
	return nil
}

// Retain adds a reference.
func (r *Reader) Retain() { r.refs.Add(1) }

// Release drops a reference, and closes the reader with the last one.
func (r *Reader) Release() {
	if r.refs.Add(-1) == 0 {
		r.stop()
	}
}
