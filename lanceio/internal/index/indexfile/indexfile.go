// Package indexfile reads and writes the Lance files that indexes are made of.
package indexfile

import (
	"context"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/storage"
	"github.com/lanceflow/lanceflow/lanceio/internal/fileread"
	"github.com/lanceflow/lanceflow/lanceio/internal/filewrite"
	"github.com/lanceflow/lanceflow/lanceio/internal/schema"
)

// pageBytes is small enough for a page to be encoded while it is in the cache.
const pageBytes = 1 << 20

// Files are those of a segment, or of a part of one: the keys that begin with a prefix.
type Files struct {
	Store  storage.Store
	Prefix string
	// Version is that in which they are written.
	Version schema.Version
	// Keeps, if set, says which of their rows' ids are still right.
	Keeps func(id uint64) bool
}

// Written describes the files of a segment, or of a part of one.
type Written struct {
	// Sizes are by the names that follow their prefix.
	Sizes   map[string]int64 `json:"sizes"`
	Entries int64            `json:"entries"`
}

// Reader is an open file.
type Reader struct {
	*fileread.File
	object storage.Reader
}

// Open reads a file's footer.
func (f Files) Open(ctx context.Context, name string) (*Reader, error) {
	info, err := f.Store.Stat(ctx, f.Prefix+name)
	if err != nil {
		return nil, err
	}
	object, err := f.Store.Open(ctx, f.Prefix+name, info.Size)
	if err != nil {
		return nil, err
	}
	file, err := fileread.Open(object, info.Size, f.Store.URI(f.Prefix+name))
	if err != nil {
		_ = object.Close()
		return nil, err
	}
	return &Reader{file, object}, nil
}

// Metadata returns a value of the schema's, or "".
func (r *Reader) Metadata(key string) string {
	value, _ := r.Schema().Metadata.GetValue(key)
	return value
}

// Scan streams columns that the file has. It takes its share of a fixed amount of memory, beside so many scans in all.
func (r *Reader) Scan(ctx context.Context, scans int, columns ...string) (array.RecordReader, error) {
	share := max(16<<20/int64(scans), 128<<10)
	request := fileread.Request{Columns: r.ColumnOf(), BatchRows: 1 << 14, BatchBytes: min(share, 1<<20), ReadAheadBytes: share, Allocator: arrowx.Pool}
	for _, name := range columns {
		request.Fields = append(request.Fields, r.Schema().Column(name))
	}
	return r.Read(ctx, request)
}

// Close ends all reading.
func (r *Reader) Close() { _ = r.object.Close() }

// Writer is a file that is being written.
type Writer struct {
	encoder *filewrite.Writer
	object  storage.Writer
	columns *arrow.Schema
}

// Create starts a file of at most about this size.
func (f Files) Create(ctx context.Context, name string, columns *arrow.Schema, bytes int64) (*Writer, error) {
	stored, err := schema.FromArrow(columns, 0)
	if err != nil {
		return nil, err
	}
	object, err := f.Store.Create(ctx, f.Prefix+name, storage.WriteOptions{}.SizedFor(f.Store.URI(f.Prefix+name), bytes))
	if err != nil {
		return nil, err
	}
	encoder, err := filewrite.New(object, stored, filewrite.Options{Version: f.Version, PageBytes: pageBytes})
	if err != nil {
		object.Abort()
		return nil, err
	}
	return &Writer{encoder, object, stored.Arrow()}, nil
}

// Write adds rows, whose memory the caller may use again.
func (w *Writer) Write(columns ...arrow.Array) error {
	if columns[0].Len() == 0 {
		return nil
	}
	return w.encoder.Write(array.NewRecordBatch(w.columns, columns, int64(columns[0].Len())))
}

// Close stores the file, with these global buffers, and returns its size.
func (w *Writer) Close(buffers ...[]byte) (int64, error) {
	w.encoder.SetGlobalBuffers(buffers)
	summary, err := w.encoder.Close()
	if err != nil {
		return 0, err
	}
	return summary.Size, w.object.Commit()
}

// Abort discards a file that has not been closed.
func (w *Writer) Abort() {
	w.encoder.Abort()
	w.object.Abort()
}

// Column views the bytes of fixed-width values as an array without nulls.
func Column(t arrow.DataType, values []byte) arrow.Array {
	rows := len(values) / t.(arrow.FixedWidthDataType).Bytes()
	return array.MakeFromData(array.NewData(t, rows, []*memory.Buffer{nil, memory.NewBufferBytes(values)}, nil, 0, 0))
}

// Numbers is [Column] for numbers of Go's.
func Numbers[T uint32 | uint64](values []T) arrow.Array {
	return Column(arrow.GetDataType[T](), arrow.GetBytes(values))
}

// Bytes is the reverse of [Column].
func Bytes(data arrow.ArrayData) []byte {
	width := data.DataType().(arrow.FixedWidthDataType).Bytes()
	return arrowx.BufferBytes(data, 1)[data.Offset()*width:][:data.Len()*width]
}
