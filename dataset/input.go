package dataset

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/lanceflow/lanceflow/dataset/internal/discover"
	"github.com/lanceflow/lanceflow/dataset/internal/format"
	"github.com/lanceflow/lanceflow/dataset/internal/hive"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/foundation/storage"
	"github.com/lanceflow/lanceflow/lanceio"
)

// input is one state of a file or, without a URI, of a fragment of a Lance dataset.
type input struct {
	URI       string      `json:"uri,omitempty"`
	ID        uint64      `json:"fragment,omitempty"`
	Size      int64       `json:"size,omitempty"`
	Stamp     string      `json:"stamp"` // storage's for a file; for a fragment, a digest of the columns that are read
	Deletions string      `json:"deletions,omitempty"`
	Partition hive.Values `json:"partition,omitempty"`
	// Path and Modified, in microseconds, are set where the file is a row.
	Path     string `json:"path,omitempty"`
	Modified int64  `json:"modified,omitempty"`
}

// state differs whenever a file's rows may. Where the file is a row, its path follows the source's folder.
func (in input) state() string {
	if in.Path == "" {
		return in.Stamp
	}
	return in.Stamp + "-" + strconv.FormatInt(int64(strings.Count(in.Path, "/")), 16) + "-" + strconv.FormatInt(in.Modified/1e6, 16)
}

// origin is what it takes to open an input.
type origin struct {
	format   Format
	locator  discover.Locator
	declared *arrow.Schema
	text     format.Text
	recent   *recentFiles  // nil unless several shards may read one file
	table    *format.Table // nil for files
}

func (o origin) version() uint64 {
	if o.table == nil {
		return 0
	}
	return o.table.Version()
}

// opened is an input that is being read.
type opened struct {
	format.File
	input
	name string

	store storage.Store // nil for a fragment
	key   string
	bytes *watchedReader // nil for Lance, which does its own I/O
}

// watchedReader remembers a failed read, so that it is not taken for damage when a decoder reports it.
type watchedReader struct {
	storage.Reader
	count  atomic.Int64
	failed atomic.Pointer[error]
}

func (w *watchedReader) ReadAt(p []byte, offset int64) (int, error) {
	if offset < 0 || int64(len(p)) > w.Size()-offset {
		return 0, fmt.Errorf("%d bytes at offset %d pass the end of the file: %w", len(p), offset, io.ErrUnexpectedEOF)
	}
	n, err := w.Reader.ReadAt(p, offset)
	w.count.Add(int64(n))
	if err != nil {
		w.failed.CompareAndSwap(nil, &err)
	}
	return n, err
}

func (o origin) open(ctx context.Context, in input) (*opened, error) {
	if o.table != nil {
		file, err := o.table.Fragment(in.ID)
		return &opened{File: file, input: in, name: fmt.Sprintf("fragment %d of %s", in.ID, o.table.URI())}, err
	}
	store, key, err := o.locator.Object(ctx, in.URI)
	if err != nil {
		return nil, err
	}
	f := &opened{input: in, name: in.URI, store: store, key: key}
	switch {
	case in.Size == 0 && !o.format.isText():
		err = failure.BadInput.Errorf("the file is empty, which no %s file is: was it written to its end?", o.format)
	case o.format == Lance:
		f.File, err = format.OpenLanceFile(ctx, o.locator, in.URI, in.Size)
	default:
		var reader storage.Reader
		if reader, err = store.Open(ctx, key, in.Size); err != nil {
			break
		}
		f.bytes = &watchedReader{Reader: reader}
		f.File, err = decoders[o.format].open(format.Input{ReaderAt: f.bytes, Size: in.Size, Name: in.URI, Declared: o.declared, Text: o.text, Earlier: o.recent.find(in), IsLocal: o.locator.IsLocal(in.URI)})
	}
	if err != nil {
		defer f.close()
		return nil, f.explain(ctx, err)
	}
	return f, nil
}

func gone(in input) error {
	return failure.InputChanged.Errorf("%s was listed, but is now missing or a broken link", in.URI)
}

func (f *opened) close() {
	if f.bytes != nil {
		_ = f.bytes.Close() // nothing was written
	}
}

// verify checks that a file is still the one that was listed.
func (f *opened) verify(ctx context.Context) error {
	if f.store == nil {
		return nil
	}
	info, err := f.store.Stat(ctx, f.key)
	if errors.Is(err, fs.ErrNotExist) {
		return gone(f.input)
	} else if err == nil && (info.Size != f.Size || info.Stamp != f.Stamp) {
		return failure.InputChanged.Errorf("%s has changed since it was listed", f.URI)
	}
	return err
}

// explain names the input in an error of reading it, and marks the error permanent if the content is at fault.
func (f *opened) explain(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if changed := f.verify(ctx); changed != nil {
		return changed
	}
	if errors.Is(err, lanceio.ErrNotFound) {
		return failure.InputChanged.Errorf("%s: %w", f.name, err)
	}
	if f.bytes != nil {
		if failed := f.bytes.failed.Load(); failed != nil {
			err = *failed
		} else if !errors.As(err, new(format.ScratchError)) {
			err = failure.BadInput.Wrap(err)
		}
	}
	if !strings.Contains(err.Error(), f.name) {
		err = fmt.Errorf("%s: %w", f.name, err)
	}
	if guess, ok := errors.AsType[*format.WrongGuess](err); ok {
		guess.URI, guess.Explained = f.URI, err
	}
	return err
}
