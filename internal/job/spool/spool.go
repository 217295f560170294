// Package spool parks record batches in storage, as an Arrow IPC stream, for another attempt or activity to read.
package spool

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"iter"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/ipc"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/storage"
)

const (
	// heldBytes stay in memory, so that a small spool which is never committed costs no I/O.
	heldBytes = 16 << 20
	readBytes = 4 << 20
)

// File is a stored object in a folder that the caller knows. The zero value stands for no batches.
type File struct {
	Name string `json:"name"`
	Size int64  `json:"size"`
}

// Exists reports whether the file is there, and whole.
func (f File) Exists(ctx context.Context, store storage.Store) (bool, error) {
	if f.Name == "" {
		return true, nil
	}
	info, err := store.Stat(ctx, f.Name)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return info.Size == f.Size, err
}

// Writer gathers batches of one schema.
type Writer struct {
	out     output
	batches *arrowx.StreamWriter
}

// NewWriter does no I/O.
func NewWriter(ctx context.Context, store storage.Store, name string, upload storage.WriteOptions) *Writer {
	return &Writer{out: output{file: File{Name: name}, room: heldBytes, create: func() (storage.Writer, error) { return store.Create(ctx, name, upload) }}}
}

// Streaming holds nothing back, for batches that are sure to be committed.
func (w *Writer) Streaming() *Writer {
	w.out.room = 0
	return w
}

// Write copies a batch.
func (w *Writer) Write(batch arrow.RecordBatch) error {
	if w.batches == nil {
		w.batches = arrowx.NewStreamWriter(&w.out, batch.Schema())
	}
	return w.batches.Write(batch)
}

// Commit makes the batches durable.
func (w *Writer) Commit() (File, error) {
	if w.batches == nil {
		return File{}, nil
	}
	if err := w.batches.Close(); err != nil {
		return File{}, err
	}
	if err := w.out.spill(); err != nil {
		return File{}, err
	}
	return w.out.file, w.out.object.Commit()
}

// Abort discards the batches, unless they are committed.
func (w *Writer) Abort() {
	if w.out.object != nil {
		w.out.object.Abort()
	}
}

// output creates its object only once it has too much to hold.
type output struct {
	file   File
	held   bytes.Buffer
	room   int64
	create func() (storage.Writer, error)
	object storage.Writer
}

func (o *output) Write(data []byte) (int, error) {
	o.file.Size += int64(len(data))
	if o.file.Size <= o.room {
		return o.held.Write(data)
	}
	if err := o.spill(); err != nil {
		return 0, err
	}
	return o.object.Write(data)
}

func (o *output) spill() error {
	if o.object != nil {
		return nil
	}
	object, err := o.create()
	if err != nil {
		return err
	}
	o.object = object
	_, err = object.Write(o.held.Bytes())
	o.held = bytes.Buffer{}
	return err
}

// Read hands each of a file's batches to use, which must not keep it.
func Read(ctx context.Context, store storage.Store, file File, use func(arrow.RecordBatch) error) error {
	if file.Name == "" {
		return nil
	}
	object, err := store.Open(ctx, file.Name, file.Size)
	if err != nil {
		return err
	}
	defer object.Close()
	stream := bufio.NewReaderSize(io.NewSectionReader(object, 0, file.Size), int(min(file.Size, readBytes)))
	batches, err := ipc.NewReader(stream, ipc.WithAllocator(arrowx.Pool), ipc.WithBodySizeLimit(file.Size))
	if err != nil {
		return err
	}
	defer batches.Release()
	for batches.Next() {
		if err := use(batches.RecordBatch()); err != nil {
			return err
		}
	}
	return batches.Err()
}

// Batches is [Read] for a caller that takes them one by one. An error comes last, without a batch.
func Batches(ctx context.Context, store storage.Store, file File) iter.Seq2[arrow.RecordBatch, error] {
	return func(yield func(arrow.RecordBatch, error) bool) {
		stopped := errors.New("stopped")
		err := Read(ctx, store, file, func(batch arrow.RecordBatch) error {
			if !yield(batch, nil) {
				return stopped
			}
			return nil
		})
		if err != nil && !errors.Is(err, stopped) {
			yield(nil, err)
		}
	}
}
