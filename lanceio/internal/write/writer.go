package write

import (
	"context"
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"time"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/foundation/location"
	"github.com/lanceflow/lanceflow/internal/foundation/storage"
	"github.com/lanceflow/lanceflow/lanceio/internal/blobcolumn"
	"github.com/lanceflow/lanceflow/lanceio/internal/filewrite"
	"github.com/lanceflow/lanceflow/lanceio/internal/manifest"
	"github.com/lanceflow/lanceflow/lanceio/internal/schema"
	"github.com/lanceflow/lanceflow/lanceio/internal/table"
)

// abortTimeout bounds the removal of a failed writer's files, which outlasts the writer's context.
const abortTimeout = 30 * time.Second

// validName matches the file names that every release of official Lance can read.
var validName = regexp.MustCompile(`^[0-9A-Za-z_][0-9A-Za-z_.=-]{0,199}$`)

var errClosed = errors.New("the writer is closed")

// File has the fields of lanceio.WrittenFile.
type File struct {
	Name              string
	Rows, Size        int64
	FieldIDs          []int32
	ColumnIndices     []int32
	BaseID            *uint32
	Fragment          uint64
	FirstNewField     int32
	RowIDs, CreatedAt []byte
	Sidecars          int
	SidecarBytes      int64
	UpdatedAt         []byte
}

// Progress has the fields of lanceio.FragmentProgress.
type Progress struct {
	URI        string
	Done       bool
	Rows, Size int64
}

// WriterOptions has the fields of lanceio.WriterOptions.
type WriterOptions struct {
	UploadPartBytes   int64
	UploadConcurrency int
	MaxBufferedBytes  int64
	ExpectedBytes     int64
	Sequence          int
	Allocator         memory.Allocator
}

// Writer turns batches into data files.
type Writer struct {
	ctx       context.Context
	plan      *Plan
	table     *table.Table
	schema    *schema.Schema
	conformer Conformer
	prefix    string
	options   WriterOptions
	// fragment and wantRows are set for a column writer, which makes exactly one file.
	fragment uint64
	wantRows int64

	open *openFile
	// files are finished. stored also has one whose upload failed at the end, since it may exist all the same.
	files  []File
	stored []*openFile
	err    error
}

type openFile struct {
	base     *Base
	dir      storage.Store
	name     string
	object   storage.Writer
	encoder  *filewrite.Writer
	sidecars *blobcolumn.Sidecars
	// ceiling is the size past which the store's limit on parts comes near.
	ceiling    int64
	categories Categories
}

// NewWriter starts a writer of new rows.
func (p *Plan) NewWriter(ctx context.Context, prefix string, options WriterOptions) (*Writer, error) {
	if !p.writesRows {
		return nil, failure.Invalid.Errorf("an %s plan needs NewColumnWriter", p.Mode)
	}
	return p.newWriter(ctx, prefix, p.schema, options)
}

// NewColumnWriter starts the writer of one fragment's new columns.
func (p *Plan) NewColumnWriter(ctx context.Context, prefix string, fragment uint64, options WriterOptions) (*Writer, error) {
	if !p.writesColumns {
		return nil, failure.Invalid.Errorf("a %s plan needs NewWriter", p.Mode)
	}
	options.Sequence = int(fragment)
	w, err := p.newWriter(ctx, prefix, p.schema, options)
	if err != nil {
		return nil, err
	}
	w.fragment = fragment
	if w.wantRows, err = p.rowsOf(ctx, w.table, fragment); err != nil {
		return nil, err
	}
	return w, nil
}

func (p *Plan) newWriter(ctx context.Context, prefix string, columns *schema.Schema, options WriterOptions) (*Writer, error) {
	if !validName.MatchString(prefix + "-4294967295.lance") {
		return nil, failure.Invalid.Errorf("%q cannot start a data file's name: use up to 180 letters, digits, dots, dashes and underscores", prefix)
	}
	t, err := p.Table(ctx)
	if err != nil {
		return nil, err
	}
	return &Writer{ctx: ctx, plan: p, table: t, schema: columns, conformer: NewConformer(columns), prefix: prefix, options: options}, nil
}

// Read returns the read version's manifest.
func (p *Plan) Read(ctx context.Context) (*manifest.Manifest, error) {
	t, err := p.Table(ctx)
	if err != nil {
		return nil, err
	}
	return p.loadRead(ctx, t)
}

// loadRead returns the read version's manifest.
func (p *Plan) loadRead(ctx context.Context, t *table.Table) (_ *manifest.Manifest, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.read == nil {
		p.read, err = t.Load(ctx, p.ReadVersion)
	}
	return p.read, err
}

// rowsOf returns the physical rows of a fragment of the read version.
func (p *Plan) rowsOf(ctx context.Context, t *table.Table, fragment uint64) (int64, error) {
	read, err := p.loadRead(ctx, t)
	if err != nil {
		return 0, err
	}
	rows := int64(read.Fragment(fragment).GetPhysicalRows())
	if rows == 0 {
		return 0, failure.Invalid.Errorf("version %d of %s has no fragment %d", p.ReadVersion, p.URI, fragment)
	}
	return rows, nil
}

// Write adds a batch. After an error the writer can only be aborted.
func (w *Writer) Write(batch arrow.RecordBatch) error {
	if w.err == nil {
		w.err = w.write(batch)
	}
	return w.err
}

func (w *Writer) write(batch arrow.RecordBatch) error {
	if err := w.ctx.Err(); err != nil {
		return err
	}
	conformed, err := w.conformer.Conform(w.options.Allocator, batch)
	if errors.Is(err, arrowx.ErrOverflow) && batch.NumRows() > 1 {
		return w.writeHalves(batch)
	} else if err != nil {
		return err
	}
	defer conformed.Release()
	return w.store(conformed)
}

// writeHalves gets past a batch with more categories than a dictionary's index can number. Each file has categories of its own.
func (w *Writer) writeHalves(batch arrow.RecordBatch) error {
	rows := batch.NumRows()
	first, second := batch.NewSlice(0, rows/2), batch.NewSlice(rows/2, rows)
	defer first.Release()
	defer second.Release()
	if err := w.write(first); err != nil {
		return err
	}
	return w.write(second)
}

func (w *Writer) store(batch arrow.RecordBatch) (err error) {
	var blobBytes int64
	if slices.ContainsFunc(w.schema.Fields, (*schema.Field).HasBlob) {
		if batch, blobBytes, err = w.measureBlobs(batch); err != nil {
			return err
		}
		defer batch.Release()
	}
	rows := batch.NumRows()
	if w.wantRows > 0 && w.rows()+rows > w.wantRows {
		return w.wrongRows(w.rows() + rows)
	}
	rowBytes := (arrowx.Bytes(batch)+blobBytes)/max(rows, 1) + 1
	for done := int64(0); done < rows; {
		if w.open == nil {
			if err := w.start(rowBytes); err != nil {
				return err
			}
		}
		if err := w.open.categories.Add(batch); err != nil {
			if w.wantRows == 0 {
				err = w.finish() // the next file starts with no entries
			}
			if err != nil {
				return err
			}
			continue
		}
		n := min(rows-done, w.room(rowBytes))
		part := batch.NewSlice(done, done+n)
		err := w.open.encoder.Write(part)
		part.Release()
		if err != nil {
			return fmt.Errorf("write %s: %w", w.open.uri(), err)
		}
		if done += n; w.full() {
			if err := w.finish(); err != nil {
				return err
			}
		}
	}
	return nil
}

func (w *Writer) rows() int64 {
	if w.open == nil {
		return 0
	}
	return w.open.encoder.Rows()
}

// room returns how many rows can be written before the limits need checking again.
func (w *Writer) room(rowBytes int64) int64 {
	if w.wantRows > 0 {
		return math.MaxInt64
	}
	limits, rows, size := w.plan.Limits, w.rows(), w.open.encoder.Bytes()
	// Far from the byte limit, many groups go at once. The margin allows for rows of very uneven sizes.
	const margin = 8
	groups := max((limits.BytesPerFile-size)/margin/rowBytes/limits.RowsPerGroup, 1)
	belowCeiling := max((w.open.ceiling-size)/margin/rowBytes, 1)
	return min(limits.RowsPerFile-rows, groups*limits.RowsPerGroup-rows%limits.RowsPerGroup, belowCeiling)
}

func (w *Writer) full() bool {
	limits, rows, size := w.plan.Limits, w.rows(), w.open.encoder.Bytes()
	return w.wantRows == 0 &&
		(rows >= limits.RowsPerFile || size >= w.open.ceiling || rows%limits.RowsPerGroup == 0 && size >= limits.BytesPerFile)
}

func (w *Writer) start(rowBytes int64) error {
	base := w.plan.target(uint64(w.options.Sequence + len(w.files)))
	dir, err := w.table.DataDir(w.ctx, base.message())
	if err != nil {
		return err
	}
	f := &openFile{base: base, dir: dir, name: fmt.Sprintf("%s-%d.lance", w.prefix, len(w.files))}
	upload := storage.WriteOptions{PartBytes: w.options.UploadPartBytes, Concurrency: w.options.UploadConcurrency, Uncached: true}
	f.sidecars = blobcolumn.NewSidecars(w.ctx, w.table.LocateBlob, dir, f.name, upload)
	if w.wantRows > 0 {
		// This file cannot roll over, so its parts must be large enough for whatever follows the first batch.
		const growth = 4
		upload = upload.SizedFor(f.uri(), max(w.options.ExpectedBytes, rowBytes*w.wantRows*growth))
	}
	f.ceiling = location.MaxObjectBytes(f.uri(), upload.PartBytes) / 10 * 9
	if err := w.report(Progress{URI: f.uri()}); err != nil {
		return err
	}
	if f.object, err = dir.Create(w.ctx, f.name, upload); err != nil {
		return err
	}
	f.encoder, err = filewrite.New(f.object, w.schema, filewrite.Options{Version: w.plan.version, MaxBufferedBytes: w.options.MaxBufferedBytes, Sidecars: f.sidecars})
	if err != nil {
		f.object.Abort()
		return err
	}
	w.open = f
	return nil
}

func (f *openFile) uri() string { return f.dir.URI(f.name) }

func (w *Writer) finish() error {
	f := w.open
	summary, err := f.encoder.Close()
	if err != nil {
		return fmt.Errorf("write %s: %w", f.uri(), err)
	}
	if err := f.sidecars.Close(); err != nil {
		return err
	}
	w.stored = append(w.stored, &openFile{dir: f.dir, name: f.name, sidecars: f.sidecars})
	if err := f.object.Commit(); err != nil {
		return err
	}
	file := File{
		Name: f.name, Rows: summary.Rows, Size: summary.Size, FieldIDs: summary.FieldIDs, ColumnIndices: summary.ColumnIndices,
		Fragment: w.fragment, FirstNewField: w.plan.FirstNewField, Sidecars: f.sidecars.Count, SidecarBytes: f.sidecars.Bytes,
	}
	if f.base != nil {
		file.BaseID = new(f.base.ID)
	}
	w.open, w.files = nil, append(w.files, file)
	return w.report(Progress{URI: f.uri(), Done: true, Rows: file.Rows, Size: file.Size})
}

func (w *Writer) report(progress Progress) error {
	if w.plan.Local.Progress == nil {
		return nil
	}
	return w.plan.Local.Progress(w.ctx, progress)
}

func (w *Writer) wrongRows(rows int64) error {
	return failure.Invalid.Errorf("fragment %d has %d rows, deleted ones included, but its new columns got %d", w.fragment, w.wantRows, rows)
}

// Close finishes the last file and returns them all. If it fails, it aborts.
func (w *Writer) Close() ([]File, error) {
	if w.err == nil && w.wantRows > 0 && w.rows() != w.wantRows {
		w.err = w.wrongRows(w.rows())
	}
	if w.err == nil && w.open != nil {
		w.err = w.finish()
	}
	if err := w.err; err != nil {
		w.Abort()
		return nil, err
	}
	w.stored, w.err = nil, errClosed
	return w.files, nil
}

// Abort removes the writer's files as far as it can. It does nothing after a successful Close.
func (w *Writer) Abort() {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(w.ctx), abortTimeout)
	defer cancel()
	if w.open != nil {
		w.open.encoder.Abort()
		w.open.object.Abort()
		w.open.sidecars.Remove(ctx)
	}
	for _, f := range w.stored {
		f.sidecars.Remove(ctx)
		_ = f.dir.Delete(ctx, f.name)
	}
	w.open, w.stored = nil, nil
	if w.err == nil {
		w.err = errClosed
	}
}
