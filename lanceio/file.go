package lanceio

import (
	"context"
	"io"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/lanceio/internal/filewrite"
	"github.com/lanceflow/lanceflow/lanceio/internal/scan"
	"github.com/lanceflow/lanceflow/lanceio/internal/schema"
	"github.com/lanceflow/lanceflow/lanceio/internal/write"
)

// FileWriter writes one standalone Lance file. It is not safe for concurrent use.
type FileWriter struct {
	encoder    *filewrite.Writer
	conformer  write.Conformer
	categories write.Categories
}

// FileOption tunes a [FileWriter].
type FileOption func(*fileOptions)

type fileOptions struct{ filewrite.Options }

// WithMaxBufferedBytes bounds the column data that waits to fill a page.
func WithMaxBufferedBytes(limit int64) FileOption {
	return func(o *fileOptions) { o.MaxBufferedBytes = limit }
}

// NewFileWriter starts a file on w. The version is "2.0", "2.1", "2.2", or "stable" or "" for 2.2.
// It refuses, naming the column, a type that this version cannot store.
func NewFileWriter(w io.Writer, columns *arrow.Schema, version string, options ...FileOption) (*FileWriter, error) {
	var o fileOptions
	for _, option := range options {
		option(&o)
	}
	var err error
	if o.Version, err = schema.ParseVersion(version); err != nil {
		return nil, err
	}
	if columns == nil || columns.NumFields() == 0 {
		return nil, failure.Invalid.Errorf("there are no columns to write")
	}
	stored, err := write.NewColumns(columns, 0, o.Version)
	if err != nil {
		return nil, err
	}
	encoder, err := filewrite.New(w, stored, o.Options)
	if err != nil {
		return nil, err
	}
	return &FileWriter{encoder: encoder, conformer: write.NewConformer(stored)}, nil
}

// Schema returns the columns with their stored types.
func (w *FileWriter) Schema() *arrow.Schema { return w.conformer.Schema }

// Write adds a batch, which the caller may release afterwards. Its columns are matched by name and cast without loss.
func (w *FileWriter) Write(batch arrow.RecordBatch) error {
	batch, err := w.conformer.Conform(nil, batch)
	if err != nil {
		return err
	}
	defer batch.Release()
	if err := w.categories.Add(batch); err != nil {
		return err
	}
	return w.encoder.Write(batch)
}

// Close completes the file. It does not close the underlying writer.
func (w *FileWriter) Close() error {
	_, err := w.encoder.Close()
	return err
}

// Abort releases what is buffered and leaves the file incomplete. It does nothing after Close, so it can be deferred.
func (w *FileWriter) Abort() { w.encoder.Abort() }

// File is a standalone Lance file. It is safe for concurrent use, and needs no closing: each scan opens it anew.
type File struct{ file *scan.File }

// OpenFile reads the metadata of the Lance file at uri.
func OpenFile(ctx context.Context, uri string, options ...Option) (*File, error) {
	access, err := accessOnly(options)
	if err != nil {
		return nil, err
	}
	store, err := access.Store(ctx, uri)
	if err != nil {
		return nil, err
	}
	file, err := scan.OpenFile(ctx, store)
	if err != nil {
		return nil, err
	}
	return &File{file}, nil
}

// Schema returns the columns as a scan gives them.
func (f *File) Schema() *arrow.Schema { return f.file.Schema.WithJSONText().Scanned() }

// NumRows counts the file's rows.
func (f *File) NumRows() int64 { return f.file.Rows }

// StorageVersion returns the file's version: "2.0", "2.1" or "2.2".
func (f *File) StorageVersion() string { return f.file.Version.String() }

// Scan is like [Dataset.Scan], with the file as fragment 0.
func (f *File) Scan(ctx context.Context, options ScanOptions) (array.RecordReader, error) {
	return f.file.Scan(ctx, options.internal())
}
