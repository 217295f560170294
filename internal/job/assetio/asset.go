package assetio

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"unicode/utf8"

	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/foundation/location"
	"github.com/lanceflow/lanceflow/internal/foundation/storage"
)

// chunkBytes is the most that is held of one asset while it is copied.
const chunkBytes = 4 << 20

type form uint8

const (
	null form = iota
	inline
	wholeFile
	fileRange
)

// asset is one value of an asset column.
type asset struct {
	form         form
	row          int
	data         []byte // of inline
	path         string // with inline, at most the name that the bytes once had
	offset, size uint64 // of fileRange
}

func (a *asset) inFile() bool { return a.form == wholeFile || a.form == fileRange }

// shown quotes a path from the data, which may turn out to be a whole document.
func shown(path string) string {
	if utf8.RuneCountInString(path) > 200 {
		return fmt.Sprintf("%.200q…", path)
	}
	return fmt.Sprintf("%q", path)
}

// locate refuses a relative path: workers share no working directory, and under set_null
// a wrong guess at its base would quietly empty the column.
func locate(ctx context.Context, path string) (storage.Store, string, error) {
	const maxPathBytes = 4096
	switch {
	case path == "":
		return nil, "", failure.BadInput.Errorf("the path is empty: %w", fs.ErrNotExist)
	case !location.IsAbs(path):
		return nil, "", failure.BadInput.Errorf("the path %s is relative: put its folder in front with a step such as "+
			`with_columns: ["concat('/data/', image) AS image"], or cast text that is itself the asset to binary`, shown(path))
	case len(path) > maxPathBytes:
		return nil, "", failure.BadInput.Errorf("a value of %d bytes is too long for a path", len(path))
	}
	if err := location.Check(path); err != nil {
		return nil, "", failure.BadInput.Errorf("%w", err)
	}
	dir, name := location.Split(path)
	store, err := storage.Open(ctx, dir)
	return store, name, err
}

// blameFile makes the error permanent for a file that is missing or too short.
func blameFile(err error) error {
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, io.ErrUnexpectedEOF) {
		return failure.BadInput.Wrap(err)
	}
	return err
}

func fileSize(ctx context.Context, path string) (int64, error) {
	store, name, err := locate(ctx, path)
	if err != nil {
		return 0, err
	}
	info, err := store.Stat(ctx, name)
	return info.Size, blameFile(err)
}

func openFile(ctx context.Context, path string, size int64) (storage.Reader, error) {
	store, name, err := locate(ctx, path)
	if err != nil {
		return nil, err
	}
	r, err := store.Open(ctx, name, size)
	return r, blameFile(err)
}

// extent returns where the asset lies in its file. It comes before any allocation, as a size in the data may be absurd.
func (a *asset) extent(fileSize int64) (offset, size int64, err error) {
	if a.form == wholeFile {
		return 0, fileSize, nil
	}
	if a.offset > uint64(fileSize) || a.size > uint64(fileSize)-a.offset {
		return 0, 0, failure.BadInput.Errorf("%d bytes at offset %d pass the end of %s, which has %d", a.size, a.offset, a.path, fileSize)
	}
	return int64(a.offset), int64(a.size), nil
}

// content is an asset's bytes, ready to be copied: at hand if it is small, and else behind an open file.
type content struct {
	size   int64
	data   []byte
	buffer *memory.Buffer // holds data, if that was read from a file
	file   storage.Reader
	offset int64
}

// openExtent opens the asset's file, and reads nothing.
func (a *asset) openExtent(ctx context.Context) (content, error) {
	// A small range is taken on trust, which saves an object store the request for the file's size.
	var assumedSize int64
	if a.form == fileRange && a.size > 0 && a.size <= chunkBytes && a.offset < math.MaxInt64-chunkBytes {
		assumedSize = int64(a.offset + a.size)
	}
	file, err := openFile(ctx, a.path, assumedSize)
	if err != nil {
		return content{}, err
	}
	offset, size, err := a.extent(file.Size())
	if err != nil {
		file.Close()
		return content{}, err
	}
	return content{size: size, file: file, offset: offset}, nil
}

// open leaves a large asset unread. When it succeeds, the asset's file is known to exist.
func (a *asset) open(ctx context.Context) (content, error) {
	if a.form == inline {
		return content{size: int64(len(a.data)), data: a.data}, nil
	}
	c, err := a.openExtent(ctx)
	if err != nil || c.size > chunkBytes {
		return c, err
	}
	defer c.close()
	buffer := arrowx.NewDirtyBuffer(arrowx.Pool, int(c.size))
	if _, err := c.file.ReadAt(buffer.Bytes(), c.offset); err != nil {
		buffer.Release()
		return content{}, blameFile(err)
	}
	return content{size: c.size, data: buffer.Bytes(), buffer: buffer}, nil
}

// copyTo reads a large asset in steps of this many bytes.
func (c content) copyTo(w io.Writer, step int64) error {
	if c.file == nil {
		_, err := w.Write(c.data)
		return err
	}
	buffer := arrowx.NewDirtyBuffer(arrowx.Pool, int(min(step, c.size)))
	defer buffer.Release()
	_, err := io.CopyBuffer(w, io.NewSectionReader(c.file, c.offset, c.size), buffer.Bytes())
	return err
}

func (c content) close() {
	if c.file != nil {
		c.file.Close()
	}
	if c.buffer != nil {
		c.buffer.Release()
	}
}

// ReadRange returns size bytes from offset in the file at path.
func ReadRange(ctx context.Context, path string, offset, size uint64) ([]byte, error) {
	a := asset{form: fileRange, path: path, offset: offset, size: size}
	c, err := a.openExtent(ctx)
	if err != nil {
		return nil, err
	}
	defer c.close()
	data := make([]byte, c.size)
	if _, err := c.file.ReadAt(data, c.offset); err != nil {
		return nil, blameFile(err)
	}
	return data, nil
}
