// Package filelist keeps, in a table, the list of the files that a stage has taken in, and compares a source with it.
//
// The table's metadata points to the list, so it commits with the rows and rolls back with a restore. The list is
// a chain of immutable files: a whole one, and then what each later commit changed.
package filelist

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/ipc"
	"github.com/klauspost/compress/zstd"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/location"
	"github.com/lanceflow/lanceflow/internal/foundation/storage"
)

const (
	// Folder holds the lists, in the table's own.
	Folder = "_file_lists"
	// maxChain is the number of files from which the next is a whole list again.
	maxChain = 16
	// removed stands in a file's rows for its absence.
	removed = -1
	// batchFiles keeps a batch's text within Arrow's offsets.
	batchFiles = 1 << 16
)

// File is an entry of a list.
type File struct {
	URI string `json:"uri"`
	// Stamp is "" for a file that must be read again if it comes back.
	Stamp string `json:"stamp,omitempty"`
	// Rows counts those that a sync wrote for it.
	Rows int64 `json:"rows,omitempty"`
}

// Range is the least and the greatest of the source files that a data file's rows name.
type Range [2]string

// Notes are what the last file of a chain says beside its entries.
type Notes struct {
	// Input is the schema of the source's files, and Output names the columns that the stage wrote.
	Input  []byte   `json:"input"`
	Output []string `json:"output"`
	// Witnesses are data files of the table. While one of them is left, it has not been overwritten.
	Witnesses []string `json:"witnesses"`
	// Ranges, by the data file's name, spare a sync the fragments that cannot hold a file's rows.
	Ranges map[string]Range `json:"ranges,omitempty"`
}

// list is a chain, read.
type list struct {
	Notes
	files map[string]File
}

// errLost means that a file of the chain is gone or damaged.
var errLost = errors.New("a list of files is lost")

var columns = []arrow.Field{
	{Name: "uri", Type: arrow.BinaryTypes.String}, {Name: "stamp", Type: arrow.BinaryTypes.String}, {Name: "rows", Type: arrow.PrimitiveTypes.Int64},
}

const notesKey = "lanceflow.notes"

func openFolder(ctx context.Context, table string) (storage.Store, error) {
	return storage.Open(ctx, location.Join(table, Folder))
}

func load(ctx context.Context, table string, chain []string) (*list, error) {
	l := &list{files: map[string]File{}}
	store, err := openFolder(ctx, table)
	if err != nil {
		return nil, err
	}
	for _, name := range chain {
		data, err := storage.ReadAll(ctx, store, name)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		} else if err == nil {
			err = l.apply(data)
		}
		if err != nil {
			return nil, fmt.Errorf("%w: %s: %w", errLost, store.URI(name), err)
		}
	}
	return l, nil
}

// apply takes in a file: an Arrow IPC stream in Zstandard, whose checksum is tested before anything is parsed.
func (l *list) apply(compressed []byte) error {
	decoder, err := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1))
	if err != nil {
		return err
	}
	defer decoder.Close()
	data, err := decoder.DecodeAll(compressed, nil)
	if err != nil {
		return err
	}
	stream, err := ipc.NewReader(bytes.NewReader(data))
	if err != nil {
		return err
	}
	defer stream.Release()
	notes, _ := stream.Schema().Metadata().GetValue(notesKey)
	l.Notes = Notes{}
	if err := json.Unmarshal([]byte(notes), &l.Notes); err != nil {
		return err
	}
	for stream.Next() {
		batch := stream.RecordBatch()
		uris, stamps := batch.Column(0).(*array.String), batch.Column(1).(*array.String)
		for i, rows := range batch.Column(2).(*array.Int64).Int64Values() {
			l.set(File{uris.Value(i), stamps.Value(i), rows})
		}
	}
	return stream.Err()
}

func (l *list) set(file File) {
	if file.Rows == removed {
		delete(l.files, file.URI)
	} else {
		l.files[file.URI] = file
	}
}

func (l *list) sorted() (files []File) {
	for _, uri := range slices.Sorted(maps.Keys(l.files)) {
		files = append(files, l.files[uri])
	}
	return files
}

func encode(files []File, notes Notes) ([]byte, error) {
	text, err := json.Marshal(notes)
	if err != nil {
		return nil, err
	}
	var data bytes.Buffer
	compressor, err := zstd.NewWriter(&data, zstd.WithEncoderConcurrency(1))
	if err != nil {
		return nil, err
	}
	schema := arrow.NewSchema(columns, new(arrow.NewMetadata([]string{notesKey}, []string{string(text)})))
	stream, builder := arrowx.NewStreamWriter(compressor, schema), array.NewRecordBuilder(arrowx.Pool, schema)
	defer builder.Release()
	for part := range slices.Chunk(files, batchFiles) {
		for _, file := range part {
			builder.Field(0).(*array.StringBuilder).Append(file.URI)
			builder.Field(1).(*array.StringBuilder).Append(file.Stamp)
			builder.Field(2).(*array.Int64Builder).Append(file.Rows)
		}
		batch := builder.NewRecordBatch()
		err = errors.Join(err, stream.Write(batch))
		batch.Release()
	}
	err = errors.Join(err, stream.Close(), compressor.Close())
	return data.Bytes(), err
}
