// Package parquetfile streams batches into one Parquet file, through arrow-go's writer, in a form that pyarrow and DuckDB read.
package parquetfile

import (
	"cmp"
	"encoding/base64"
	"io"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/parquet"
	"github.com/apache/arrow-go/v18/parquet/compress"
	"github.com/apache/arrow-go/v18/parquet/pqarrow"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
)

const (
	// Version is that of the Parquet format.
	Version = "2.6"

	defaultGroupRows = 1 << 20
	maxGroupBytes    = 128 << 20
)

// Options end a row group, which is held in memory until then. Zero selects the default.
type Options struct {
	GroupRows int64
	// GroupBytes counts the rows as Arrow holds them. It is at most 128 MiB.
	GroupBytes int64
}

// Writer writes one file. It is of no use after an error.
type Writer struct {
	Options
	out  *output
	file *pqarrow.FileWriter
	// A batch takes these forms in turn.
	stored, unsized, bare *arrow.Schema
	// footer is the stored fields, but unsized where a vector was null: pyarrow 24 refuses a file that declares such a one.
	footer []arrow.Field
	// groupRows and groupBytes are what the open row group holds.
	groupRows, groupBytes int64
}

// output keeps a failure of storage from arrow-go, which would panic with it or lose its kind.
type output struct {
	to  io.Writer
	err error
}

func (o *output) Write(data []byte) (int, error) {
	if o.err == nil {
		_, o.err = o.to.Write(data)
	}
	return len(data), nil
}

// NewWriter starts a file whose columns are as [Storable] returned them.
func NewWriter(to io.Writer, stored *arrow.Schema, options Options) (_ *Writer, err error) {
	options.GroupRows, options.GroupBytes = cmp.Or(options.GroupRows, defaultGroupRows), min(cmp.Or(options.GroupBytes, maxGroupBytes), maxGroupBytes)
	w := &Writer{Options: options, out: &output{to: to}, stored: stored, unsized: mapSchema(stored, unsized), footer: stored.Fields()}
	w.bare = arrow.NewSchema(mapSchema(w.unsized, bare).Fields(), nil)
	properties := parquet.NewWriterProperties(parquet.WithVersion(parquet.V2_6), parquet.WithCompression(compress.Codecs.Snappy),
		parquet.WithMaxRowGroupLength(options.GroupRows), parquet.WithRootRepetition(parquet.Repetitions.Required))
	w.file, err = pqarrow.NewFileWriter(w.bare, w.out, properties, pqarrow.DefaultWriterProps())
	return w, err
}

// Write adds a batch. Its columns are matched by name, and converted if nothing is lost.
func (w *Writer) Write(batch arrow.RecordBatch) error {
	batch, err := w.convert(batch)
	if err != nil {
		return failure.BadInput.Wrap(err)
	}
	defer batch.Release()
	for start := int64(0); start < batch.NumRows(); {
		if w.groupRows >= w.GroupRows || w.groupBytes >= w.GroupBytes {
			if err := w.file.NewBufferedRowGroupChecked(); err != nil {
				return err
			}
			w.groupRows, w.groupBytes = 0, 0
		}
		end := min(batch.NumRows(), start+w.GroupRows-w.groupRows)
		rows := batch.NewSlice(start, end)
		w.groupRows, w.groupBytes = w.groupRows+end-start, w.groupBytes+arrowx.RowBytes(batch, int(start), int(end-start))
		err := w.file.WriteBuffered(rows)
		if rows.Release(); err != nil {
			return err
		}
		start = end
	}
	return w.out.err
}

func (w *Writer) convert(batch arrow.RecordBatch) (arrow.RecordBatch, error) {
	stored, err := arrowx.Conform(nil, batch, w.stored)
	if err != nil {
		return nil, err
	}
	defer stored.Release()
	return arrowx.BuildBatch(w.bare, stored.NumRows(), func(i int) (arrow.Array, error) {
		if hasNullVector(stored.Column(i), false) {
			w.footer[i] = w.unsized.Field(i)
		}
		values, err := arrowx.Cast(nil, stored.Column(i), w.unsized.Field(i).Type)
		if err != nil {
			return nil, err
		}
		defer values.Release()
		data := prepared(values.Data(), w.bare.Field(i).Type, nil)
		defer data.Release()
		return array.MakeFromData(data), nil
	})
}

// Close completes the file. It does not close what that is written to.
func (w *Writer) Close() error {
	schema := arrowx.MarshalSchema(arrow.NewSchema(w.footer, new(w.stored.Metadata())))
	err := w.file.AppendKeyValueMetadata("ARROW:schema", base64.StdEncoding.EncodeToString(schema))
	return cmp.Or(err, w.file.Close(), w.out.err)
}

// Abort writes nothing more. What is buffered is left to the collector.
func (w *Writer) Abort() { w.out.err = io.ErrClosedPipe }
