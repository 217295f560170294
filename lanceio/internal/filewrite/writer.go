// Package filewrite streams Arrow batches into a Lance data file of version 2.0, 2.1 or 2.2.
//
// Each stored column gathers rows until it has a page, which package page encodes and writes.
// No batch is kept: its values are copied, or written out before Write returns.
package filewrite

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/lanceio/internal/blobcolumn"
	"github.com/lanceflow/lanceflow/lanceio/internal/filewrite/page"
	"github.com/lanceflow/lanceflow/lanceio/internal/schema"
)

const (
	defaultPageBytes        = 8 << 20
	defaultMaxBufferedBytes = 64 << 20
	// maxPageBytes keeps a page within 32-bit offsets.
	maxPageBytes = 1 << 30
)

var errClosed = errors.New("the Lance file is already closed")

// Options shape a file.
type Options struct {
	Version schema.Version
	// PageBytes bounds a page before compression, though it takes at least one row. The default is 8 MiB.
	PageBytes int64
	// MaxBufferedBytes bounds the memory that all columns together hold between writes. The default is 64 MiB.
	MaxBufferedBytes int64
	// Allocator provides that memory. The default is the process-wide pool.
	Allocator memory.Allocator
	// Sidecars take the larger Blob V2 values, and allow references. Without them, blobs are given as bytes and lie in the file.
	Sidecars *blobcolumn.Sidecars
}

// Summary describes a finished file for a manifest.
type Summary struct {
	Rows, Size              int64
	FieldIDs, ColumnIndices []int32
}

// node stores the arrays of one field, or one leaf of it.
type node interface {
	// bind points the node at a batch's array, or with nil lets go of it.
	bind(data arrow.ArrayData) error
	// add stores the slots [lo, hi) of that array.
	add(lo, hi int) error
}

// storedColumn is a column of the file.
type storedColumn interface {
	// held is the memory taken for rows that are not written yet.
	held() int
	// flush writes those rows.
	flush() error
	// finish returns the column's description once it has all its rows.
	finish() (*page.Column, error)
}

// Writer writes one file. It is not safe for concurrent use, and is of no use after an error.
type Writer struct {
	schema           *schema.Schema
	version          schema.Version
	pageBytes        int
	maxBufferedBytes int
	globalBuffers    [][]byte

	out      *page.Output
	encoder  *page.Encoder
	arena    *arena
	sidecars *blobcolumn.Sidecars
	// nodes has, for each top-level field, the nodes that store it.
	nodes    [][]node
	columns  []storedColumn
	fieldIDs []int32
	rows     int64
	largest  largestRow
	err      error
}

// New starts a file, without writing anything yet.
func New(w io.Writer, s *schema.Schema, options Options) (*Writer, error) {
	if options.PageBytes < 0 || options.MaxBufferedBytes < 0 {
		return nil, failure.Invalid.Errorf("the page size and the limit on buffered bytes must not be negative")
	}
	maxBuffered := cmp.Or(options.MaxBufferedBytes, defaultMaxBufferedBytes)
	writer := &Writer{
		schema:           s,
		version:          options.Version,
		pageBytes:        int(min(cmp.Or(options.PageBytes, defaultPageBytes), maxPageBytes, (maxBuffered+1)/2)),
		maxBufferedBytes: int(maxBuffered),
		sidecars:         options.Sidecars,
		out:              page.NewOutput(w),
		arena:            &arena{mem: cmp.Or(options.Allocator, arrowx.Pool)},
	}
	writer.encoder = page.NewEncoder(writer.out, options.Version, writer.arena.mem)
	if err := writer.planColumns(); err != nil {
		return nil, err
	}
	return writer, nil
}

// Check refuses, naming the column, what a file version cannot store.
func Check(s *schema.Schema, version schema.Version) error {
	_, err := New(io.Discard, s, Options{Version: version})
	return err
}

// SetGlobalBuffers gives those that follow the first, which is the schema.
func (w *Writer) SetGlobalBuffers(buffers [][]byte) { w.globalBuffers = buffers }

// Write adds a batch, whose columns have the schema's order and types.
func (w *Writer) Write(batch arrow.RecordBatch) error {
	if w.err == nil {
		w.err = w.write(batch)
	}
	return w.err
}

func (w *Writer) write(batch arrow.RecordBatch) error {
	if int(batch.NumCols()) != len(w.schema.Fields) {
		return failure.Invalid.Errorf("a batch has %d columns, but the file has %d", batch.NumCols(), len(w.schema.Fields))
	}
	for i, field := range w.schema.Fields {
		column := batch.Column(i)
		if !arrowx.SameType(column.DataType(), blobcolumn.GivenAs(field, column.DataType()).Type) {
			return failure.Invalid.Errorf("column %q: a batch has the type %s, but the file has %s",
				field.Name, arrowx.FormatType(column.DataType()), arrowx.FormatType(field.Type))
		}
		if batch.NumRows() == 0 {
			continue
		}
		if field.HasBlob() {
			var err error
			if column, err = blobcolumn.Store(w.arena.mem, inlineBlobs{w.out}, w.sidecars, field, column); err != nil {
				return err
			}
			defer column.Release()
		}
		w.largest.measure(field, column.Data(), 0, int(batch.NumRows()))
		for _, n := range w.nodes[i] {
			if err := store(n, column.Data(), int(batch.NumRows())); err != nil {
				return err
			}
		}
	}
	w.rows += batch.NumRows()
	return w.out.Err()
}

func store(n node, data arrow.ArrayData, rows int) error {
	err := n.bind(data)
	if err == nil {
		err = n.add(0, rows)
	}
	return cmp.Or(err, n.bind(nil))
}

// keepWithinBudget writes out the columns that hold the most. It frees an eighth of the budget at once,
// so that a file with thousands of columns does not rank them for every page.
func (w *Writer) keepWithinBudget() error {
	if w.arena.held <= w.maxBufferedBytes {
		return nil
	}
	largestFirst := func(a, b storedColumn) int { return cmp.Compare(b.held(), a.held()) }
	for _, column := range slices.SortedStableFunc(slices.Values(w.columns), largestFirst) {
		if w.arena.held <= w.maxBufferedBytes-w.maxBufferedBytes/8 {
			break
		}
		if err := column.flush(); err != nil {
			return err
		}
	}
	return nil
}

// Rows is the number of rows written so far.
func (w *Writer) Rows() int64 { return w.rows }

// Bytes estimates the file's size: what is written, and what is buffered at its size before compression.
func (w *Writer) Bytes() int64 { return w.out.Position() + int64(w.arena.used) }

// Close writes the remaining rows and the footer. It does not close the underlying writer.
func (w *Writer) Close() (Summary, error) {
	defer w.Abort()
	if w.err != nil {
		return Summary{}, w.err
	}
	summary := Summary{Rows: w.rows, FieldIDs: w.fieldIDs}
	columns := make([]*page.Column, len(w.columns))
	for i, column := range w.columns {
		var err error
		if columns[i], err = column.finish(); err != nil {
			return Summary{}, err
		}
		summary.ColumnIndices = append(summary.ColumnIndices, int32(i))
	}
	if err := w.largest.check(w.out.Position()); err != nil {
		return Summary{}, err
	}
	if err := w.writeFooter(columns); err != nil {
		return Summary{}, fmt.Errorf("writing the footer: %w", err)
	}
	summary.Size = w.out.Position()
	return summary, nil
}

// Abort frees the buffers, leaving the file unfinished. It does nothing after Close.
func (w *Writer) Abort() {
	w.arena.releaseAll()
	w.nodes, w.columns, w.encoder, w.err = nil, nil, nil, cmp.Or(w.err, errClosed)
}
