// Package parquet reads Parquet files as Arrow batches, with the types and values that pyarrow gives.
//
// A batch is read in two steps. First each leaf column stages rows: it decompresses their pages and
// decodes their levels and the lengths of their byte arrays. That gives the exact size of any number
// of rows, so the batch is cut to its budget before it exists. Then the values go from the pages
// straight into buffers of the right size, and the levels become offsets and validity bitmaps.
package parquet

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/lanceflow/lanceflow/dataset/internal/parquet/thrift"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
)

const (
	magic, encryptedMagic = "PAR1", "PARE"
	trailerBytes          = 8        // the footer's length and the magic
	footerGuess           = 64 << 10 // one read finds most footers
	maxFooterBytes        = 1 << 30
)

// File is a Parquet file whose footer has been read. It is safe for concurrent use.
type File struct {
	source  io.ReaderAt
	name    string
	dataEnd int64 // where the footer starts
	footer  *thrift.Footer
	writer  writer
	stored  *thrift.StoredField
	rows    int64

	schema  *arrow.Schema
	columns []*node // top level
	leaves  []*node
}

// RowGroup gives the size of a row group.
type RowGroup struct {
	Rows, Bytes, UncompressedBytes int64
}

// Open reads the footer. Here and in Read, errors start with name. Those of r and of a context
// are passed on as they are; all others are failure.BadInput or failure.Unsupported.
func Open(r io.ReaderAt, size int64, name string) (*File, error) {
	f := &File{source: r, name: name}
	if err := f.open(size); err != nil {
		return nil, f.blame(err)
	}
	return f, nil
}

func (f *File) open(size int64) error {
	data, err := f.readFooter(size)
	if err != nil {
		return err
	}
	if f.footer, err = thrift.ParseFooter(data); err != nil {
		return fmt.Errorf("damaged Parquet footer: %w", err)
	}
	f.writer = parseWriter(f.footer.CreatedBy)
	f.stored = &thrift.StoredField{Keys: f.footer.Keys, Values: f.footer.Values}
	for i, key := range f.footer.Keys {
		if key == thrift.StoredSchemaKey {
			if f.stored, err = thrift.ParseStored(f.footer.Values[i]); err != nil {
				return err
			}
		}
	}
	if err := f.buildSchema(nil); err != nil {
		return err
	}
	return f.checkRowGroups()
}

func (f *File) readFooter(size int64) ([]byte, error) {
	if size < int64(len(magic)+trailerBytes) {
		return nil, fmt.Errorf("not a Parquet file: it has only %d bytes", size)
	}
	tail := make([]byte, min(size, footerGuess))
	if err := readAt(f.source, tail, size-int64(len(tail))); err != nil {
		return nil, err
	}
	tail, trailer := tail[:len(tail)-trailerBytes], tail[len(tail)-trailerBytes:]
	switch string(trailer[4:]) {
	case magic:
	case encryptedMagic:
		return nil, failure.Unsupported.Errorf("encrypted Parquet files are not supported")
	default:
		return nil, errors.New("not a Parquet file, or one that was cut short: it does not end with " + magic)
	}
	length := int(binary.LittleEndian.Uint32(trailer))
	f.dataEnd = size - trailerBytes - int64(length)
	if f.dataEnd < int64(len(magic)) || length > maxFooterBytes {
		return nil, fmt.Errorf("damaged Parquet footer: it claims %d bytes in a file of %d", length, size)
	}
	data := make([]byte, length)
	known := copy(data[max(length-len(tail), 0):], tail[max(len(tail)-length, 0):])
	return data, readAt(f.source, data[:length-known], f.dataEnd)
}

// checkRowGroups makes sure that the footer's counts agree with each other.
func (f *File) checkRowGroups() error {
	for i, group := range f.footer.RowGroups {
		if f.rows += group.Rows; group.Rows < 0 || f.rows < 0 || len(group.Chunks) != len(f.leaves) {
			return fmt.Errorf("damaged Parquet footer: row group %d claims %d rows in %d columns, and the schema has %d",
				i, group.Rows, len(group.Chunks), len(f.leaves))
		}
		for j, chunk := range group.Chunks {
			leaf := f.leaves[j]
			switch {
			case chunk.Encrypted:
			case chunk.Type != leaf.element.Type || chunk.Bytes < 0 || chunk.UncompressedBytes < 0:
				return fmt.Errorf("damaged Parquet footer: column %q of row group %d does not fit the schema", leaf.path, i)
			case chunk.Entries < group.Rows || chunk.Entries > group.Rows && (leaf.rep == 0 || group.Rows == 0):
				return fmt.Errorf("damaged Parquet footer: row group %d claims %d rows, but %d values in column %q",
					i, group.Rows, chunk.Entries, leaf.path)
			}
		}
	}
	// Early versions of parquet-rs left the total at zero.
	if f.footer.Rows != f.rows && f.footer.Rows != 0 {
		return fmt.Errorf("damaged Parquet footer: it claims %d rows, and its row groups %d", f.footer.Rows, f.rows)
	}
	return nil
}

// Schema returns the file's Arrow schema.
func (f *File) Schema() *arrow.Schema { return f.schema }

// NumRows returns the number of rows in all row groups.
func (f *File) NumRows() int64 { return f.rows }

// RowGroups returns the sizes of the row groups.
func (f *File) RowGroups() []RowGroup {
	groups := make([]RowGroup, len(f.footer.RowGroups))
	for i, group := range f.footer.RowGroups {
		groups[i].Rows = group.Rows
		for _, chunk := range group.Chunks {
			groups[i].Bytes += chunk.Bytes
			groups[i].UncompressedBytes += chunk.UncompressedBytes
		}
	}
	return groups
}

// NumRowGroups returns how many there are.
func (f *File) NumRowGroups() int { return len(f.footer.RowGroups) }

// WithSource returns the same file, read through another reader. That saves parsing its footer again.
func (f *File) WithSource(r io.ReaderAt) *File {
	other := *f
	other.source = r
	return &other
}

// OpenBytes estimates the memory that a column holds while any of these row groups is read, however small the batches:
// for each leaf a dictionary and a page and, unless the file is local, what has been fetched.
func (f *File) OpenBytes(column string, groups []int, isLocal bool) (total int64) {
	const usualPageBytes, leafBytes = 1 << 20, 16 << 10
	for _, leaf := range f.columns[f.schema.FieldIndices(column)[0]].leaves {
		var most int64
		for _, group := range groups {
			chunk := &f.footer.RowGroups[group].Chunks[leaf.index]
			held := int64(usualPageBytes)
			if chunk.DictionaryOffset > 0 && chunk.DictionaryOffset < chunk.DataOffset && chunk.Bytes > 0 {
				held += int64(float64(min(chunk.DataOffset-chunk.DictionaryOffset, chunk.Bytes)) / float64(chunk.Bytes) * float64(chunk.UncompressedBytes))
			}
			if held = min(held, chunk.UncompressedBytes); !isLocal {
				held += 2 * min(chunk.Bytes, minRequestBytes)
			}
			most = max(most, held)
		}
		total += most + leafBytes
	}
	return total
}

// RowBytes estimates the decoded size of a column in one row of a row group.
func (f *File) RowBytes(column string, group int) int64 {
	field, rows := f.columns[f.schema.FieldIndices(column)[0]], f.footer.RowGroups[group].Rows
	var total int64
	for _, leaf := range field.leaves {
		chunk := &f.footer.RowGroups[group].Chunks[leaf.index]
		total += max(chunk.UncompressedBytes, chunk.Entries*int64(physicalWidth(leaf.element)))
	}
	return max(total/max(rows, 1), int64(slotBytes(field.field.Type)))
}

// WithDeclared returns the file with each INT96 column in the unit that declared gives it, rather
// than in nanoseconds, which reach only from the year 1677 to 2262. Nothing else changes.
func (f *File) WithDeclared(declared *arrow.Schema) *File {
	if declared == nil {
		return f
	}
	other := *f
	if other.buildSchema(declared.Fields()) != nil {
		return f
	}
	return &other
}

// outsideError is a failure of the storage, the context or a filter, which says nothing about the file.
type outsideError struct{ error }

func (e outsideError) Unwrap() error { return e.error }

func (f *File) blame(err error) error {
	err = fmt.Errorf("%s: %w", f.name, err)
	if errors.As(err, new(outsideError)) {
		return err
	}
	return failure.BadInput.Wrap(err)
}

func readAt(r io.ReaderAt, p []byte, offset int64) error {
	if len(p) == 0 {
		return nil
	}
	n, err := r.ReadAt(p, offset)
	if n == len(p) && (err == nil || errors.Is(err, io.EOF)) {
		return nil
	}
	if err == nil || errors.Is(err, io.EOF) { // Callers would take io.EOF for the end of the rows.
		err = io.ErrUnexpectedEOF
	}
	return outsideError{err}
}
