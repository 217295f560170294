package write

import (
	"github.com/apache/arrow-go/v18/arrow"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/lanceio/internal/blobcolumn"
	"github.com/lanceflow/lanceflow/lanceio/internal/manifest"
	"github.com/lanceflow/lanceflow/lanceio/internal/scan"
)

// Copy writes the rows of a version of the same dataset that the options select, with those of the writer's columns
// that it has. Blobs are streamed, and external ones stay where they are.
func (w *Writer) Copy(from *manifest.Manifest, options scan.Options) error {
	options.Columns, options.RowID, options.RowAddress = []string{}, false, false
	for _, column := range w.schema.Fields {
		if stored := from.Schema.Column(column.Name); stored != nil && stored.ID == column.ID {
			options.Columns = append(options.Columns, column.Name)
		}
	}
	return w.eachStored(from, options, w.Write)
}

// eachStored streams rows in the form in which the writer stores them as they were.
func (w *Writer) eachStored(from *manifest.Manifest, options scan.Options, use func(arrow.RecordBatch) error) error {
	options.KeepBlobs, options.Allocator = true, w.options.Allocator
	rows, err := scan.New(w.ctx, w.table, from, options)
	if err != nil {
		return err
	}
	defer rows.Release()
	for rows.Next() {
		if err := use(rows.RecordBatch()); err != nil {
			return w.table.ExplainMissing(w.ctx, from, err) // blobs are read only now
		}
	}
	return rows.Err()
}

// measureBlobs applies [blobcolumn.Measure] to a conformed batch. The caller releases the result.
func (w *Writer) measureBlobs(batch arrow.RecordBatch) (_ arrow.RecordBatch, inlineBytes int64, _ error) {
	batch, err := arrowx.MapColumns(batch, func(i int, values arrow.Array) (arrow.Array, error) {
		values, size, err := blobcolumn.Measure(w.ctx, w.options.Allocator, w.table.LocateBlob, w.schema.Fields[i], values)
		inlineBytes += size
		return values, err
	})
	return batch, inlineBytes, err
}
