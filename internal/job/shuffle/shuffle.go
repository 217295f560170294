// Package shuffle passes small records from the units of one phase to those of the next, each of which reads only its own parts.
package shuffle

import (
	"context"
	"slices"
	"unsafe"

	"github.com/lanceflow/lanceflow/internal/foundation/rowkey"
	"github.com/lanceflow/lanceflow/internal/foundation/storage"
	"github.com/lanceflow/lanceflow/internal/job/spool"
)

// runRecords bounds what a writer holds, and readRecords what a reader does.
const runRecords, readRecords = 1 << 20, 1 << 17

// Record is stored as three little-endian numbers.
type Record struct {
	Key   rowkey.Key
	Value uint64
}

const recordBytes = int64(unsafe.Sizeof(Record{}))

func bytesOf(records []Record) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(records))), int64(len(records))*recordBytes)
}

// File is a stored sequence of runs, each with its records in the order of their parts.
type File struct {
	spool.File
	// Runs has the number of records in each part of each run.
	Runs [][]int64 `json:"runs,omitempty"`
}

// Count returns the number of records in the parts [first, end).
func (f File) Count(first, end int) (records int64) {
	for _, run := range f.Runs {
		records += sum(run[first:end])
	}
	return records
}

// Count is [File.Count] for several files.
func Count(files []File, first, end int) (records int64) {
	for _, file := range files {
		records += file.Count(first, end)
	}
	return records
}

func sum(counts []int64) (total int64) {
	for _, count := range counts {
		total += count
	}
	return total
}

// Put stores records that are at hand, in one part, for [Whole] to describe.
func Put(ctx context.Context, store storage.Store, name string, chunks [][]Record, upload storage.WriteOptions) error {
	object, err := store.Create(ctx, name, upload)
	if err != nil {
		return err
	}
	defer object.Abort()
	for _, records := range chunks {
		if _, err := object.Write(bytesOf(records)); err != nil {
			return err
		}
	}
	return object.Commit()
}

// Whole describes a file from [Put].
func Whole(file spool.File) File { return File{file, [][]int64{{file.Size / recordBytes}}} }

// Writer stores records. One that gets none stores nothing.
type Writer struct {
	create func() (storage.Writer, error)
	object storage.Writer
	file   File
	parts  [][]Record
	held   int
}

// NewWriter does no I/O.
func NewWriter(ctx context.Context, store storage.Store, name string, parts int, upload storage.WriteOptions) *Writer {
	return &Writer{
		create: func() (storage.Writer, error) { return store.Create(ctx, name, upload) },
		file:   File{File: spool.File{Name: name}}, parts: make([][]Record, parts),
	}
}

// Add puts a record in a part.
func (w *Writer) Add(part int, record Record) error {
	w.parts[part] = append(w.parts[part], record)
	if w.held++; w.held < runRecords {
		return nil
	}
	return w.flush()
}

func (w *Writer) flush() (err error) {
	if w.object == nil {
		if w.object, err = w.create(); err != nil {
			return err
		}
	}
	counts := make([]int64, len(w.parts))
	for part, records := range w.parts {
		counts[part] = int64(len(records))
	}
	data := bytesOf(slices.Concat(w.parts...))
	w.file.Runs, w.file.Size, w.held = append(w.file.Runs, counts), w.file.Size+int64(len(data)), 0
	clear(w.parts)
	_, err = w.object.Write(data)
	return err
}

// Commit makes the records durable.
func (w *Writer) Commit() (File, error) {
	if w.held > 0 {
		if err := w.flush(); err != nil {
			return File{}, err
		}
	} else if w.object == nil {
		return File{}, nil
	}
	return w.file, w.object.Commit()
}

// Abort discards the records, unless they are committed.
func (w *Writer) Abort() {
	if w.object != nil {
		w.object.Abort()
	}
}

// Read hands each record of the files' parts [first, end) to use, in no particular order.
func Read(ctx context.Context, store storage.Store, files []File, first, end int, use func(Record) error) error {
	var records []Record
	for _, file := range files {
		if count := file.Count(first, end); count > 0 {
			records = slices.Grow(records[:0], int(min(count, readRecords)))
			if err := file.read(ctx, store, first, end, records[:cap(records)], use); err != nil {
				return err
			}
		}
	}
	return nil
}

func (f File) read(ctx context.Context, store storage.Store, first, end int, buffer []Record, use func(Record) error) error {
	object, err := store.Open(ctx, f.Name, f.Size)
	if err != nil {
		return err
	}
	defer object.Close()
	var runStart int64
	for _, run := range f.Runs {
		for next, stop := runStart+sum(run[:first]), runStart+sum(run[:end]); next < stop; {
			records := buffer[:min(int64(len(buffer)), stop-next)]
			if _, err := object.ReadAt(bytesOf(records), next*recordBytes); err != nil {
				return err
			}
			for _, record := range records {
				if err := use(record); err != nil {
					return err
				}
			}
			next += int64(len(records))
		}
		runStart += sum(run)
	}
	return nil
}
