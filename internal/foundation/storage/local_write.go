package storage

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
)

// maxTempStem keeps a temporary name within the 255 bytes that file systems allow.
const maxTempStem = 230

var errFinished = errors.New("the object was already committed or aborted")

func (s localStore) Create(ctx context.Context, key string, options WriteOptions) (Writer, error) {
	return s.create(ctx, key, options)
}

func (s localStore) create(ctx context.Context, key string, options WriteOptions) (*localWriter, error) {
	name, err := s.path(ctx, key)
	if err != nil {
		return nil, err
	}
	var file *os.File
	err = makeTemp(name, func(temp string) (err error) {
		file, err = os.OpenFile(temp, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
		return err
	})
	if err != nil {
		return nil, writeError(name, err)
	}
	return &localWriter{ctx: ctx, name: name, file: file, buffer: newBlockWriter(file, options.Uncached)}, nil
}

// PutIfAbsent publishes by hard link, as official Lance does, so the two exclude each other.
func (s localStore) PutIfAbsent(ctx context.Context, key string, data []byte) error {
	w, err := s.create(ctx, key, WriteOptions{})
	if err != nil {
		return err
	}
	defer w.Abort()
	if _, err := w.Write(data); err != nil {
		return err
	}
	if err := w.finish(); err != nil {
		return writeError(w.name, err)
	}
	linkErr := os.Link(w.file.Name(), w.name)
	if linkErr != nil && !errors.Is(linkErr, fs.ErrExist) {
		return linkError(w.name, linkErr)
	}
	w.Abort()
	// A loser syncs too: it is about to act on the winner's file, which may not be durable yet.
	if err := syncFolder(filepath.Dir(w.name)); err != nil {
		return writeError(w.name, err)
	}
	return localError("create", w.name, linkErr)
}

func (s localStore) Copy(ctx context.Context, dst, src string) error {
	name, err := s.path(ctx, dst)
	if err != nil {
		return err
	}
	if _, err := s.Stat(ctx, src); err != nil {
		return err
	}
	source, err := filepath.EvalSymlinks(s.URI(src))
	if err != nil {
		return localReadError("copy", s.URI(src), err)
	}
	var temp string
	if err := makeTemp(name, func(unused string) error { temp = unused; return os.Link(source, temp) }); err != nil {
		_, sourceErr := s.Stat(ctx, src)
		return cmp.Or(sourceErr, linkError(name, err))
	}
	defer os.Remove(temp) // a rename between two links to one file leaves both
	return publish(temp, name)
}

func linkError(name string, err error) error {
	if errors.Is(err, syscall.EPERM) || errors.Is(err, errors.ErrUnsupported) {
		return failure.Unsupported.Errorf("create %s: its file system refuses hard links, which atomic commits need", name)
	}
	return writeError(name, err)
}

// writeError keeps a vanished folder or temporary file from reading as an answer about the object.
func writeError(name string, err error) error {
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("write %s: %s", name, err.Error())
	}
	return localError("write", name, err)
}

// tempName is one that official Lance ignores, and that shows which object it was made for.
func tempName(stem string) string {
	if len(stem) > maxTempStem {
		stem = strings.ToValidUTF8(stem[:maxTempStem], "")
	}
	return fmt.Sprintf(".tmp-%s-%016x", stem, rand.Uint64())
}

// makeTemp calls create with an unused name beside target, making the folder if need be.
func makeTemp(target string, create func(name string) error) error {
	dir, stem := filepath.Split(target)
	// Someone's clean-up may remove the folder again while it is still empty.
	for tries := 0; ; tries++ {
		if err := create(dir + tempName(stem)); !errors.Is(err, fs.ErrNotExist) || tries == 10 {
			return err
		}
		if err := makeFolder(filepath.Clean(dir)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
}

// publish durably renames temp to name.
func publish(temp, name string) error {
	err := os.Rename(temp, name)
	if errors.Is(err, fs.ErrExist) {
		err = syscall.EISDIR // how os.Rename reports a folder in the way
	} else if err == nil {
		err = syncFolder(filepath.Dir(name))
	}
	return writeError(name, err)
}

// makeFolder is os.MkdirAll, made durable.
func makeFolder(dir string) error {
	parent := filepath.Dir(dir)
	err := os.Mkdir(dir, 0o777)
	if errors.Is(err, fs.ErrNotExist) && parent != dir {
		if err = makeFolder(parent); err == nil {
			err = os.Mkdir(dir, 0o777)
		}
	}
	if err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return syncFolder(parent)
}

func syncFolder(dir string) error {
	file, err := os.Open(dir)
	if err == nil {
		defer file.Close()
		err = file.Sync()
	}
	// Some file systems cannot sync a folder, and a folder may be writable but not readable.
	if errors.Is(err, syscall.EINVAL) || errors.Is(err, errors.ErrUnsupported) || errors.Is(err, fs.ErrPermission) {
		return nil
	}
	return err
}

type localWriter struct {
	ctx    context.Context
	name   string
	file   *os.File
	buffer *blockWriter // nil once committed or aborted
}

func (w *localWriter) Write(p []byte) (int, error) {
	if w.buffer == nil {
		return 0, writeError(w.name, errFinished)
	}
	if err := w.ctx.Err(); err != nil {
		return 0, err
	}
	n, err := w.buffer.Write(p)
	return n, writeError(w.name, err)
}

// finish makes the temporary file durable. A failed Write fails it too, as the buffer keeps its error.
func (w *localWriter) finish() error {
	if w.buffer == nil {
		return errFinished
	}
	if err := w.buffer.finish(); err != nil {
		return err
	}
	// The kernel's file clock ticks too slowly to give two quick versions different stamps.
	_ = os.Chtimes(w.file.Name(), time.Time{}, time.Now())
	if err := w.file.Sync(); err != nil {
		return err
	}
	if err := w.file.Close(); err != nil {
		return err
	}
	return w.ctx.Err()
}

func (w *localWriter) Commit() error {
	defer w.Abort()
	if err := w.finish(); err != nil {
		return writeError(w.name, err)
	}
	return publish(w.file.Name(), w.name)
}

func (w *localWriter) Abort() {
	if w.buffer == nil {
		return
	}
	w.buffer.release()
	w.file.Close()
	os.Remove(w.file.Name())
	w.buffer = nil
}
