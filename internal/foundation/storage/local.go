package storage

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/foundation/location"
)

// localStore is a folder on a file system. It does not use gocloud's fileblob, which never syncs,
// hides unreadable folders, and has a create-if-absent that holds only within one process.
type localStore struct {
	root string // absolute and clean
}

func (s localStore) URI(key string) string { return filepath.Join(s.root, key) }

// path is the first step of every operation.
func (s localStore) path(ctx context.Context, key string) (string, error) {
	if problem := location.KeyProblem(key); problem != "" {
		return "", failure.Invalid.Errorf("%q in %s: %s", key, s.root, problem)
	}
	return s.URI(key), ctx.Err()
}

func (s localStore) Stat(ctx context.Context, key string) (Info, error) {
	name, err := s.path(ctx, key)
	if err != nil {
		return Info{}, err
	}
	stat, err := os.Lstat(name)
	isLink := err == nil && stat.Mode()&fs.ModeSymlink != 0
	if isLink {
		stat, err = os.Stat(name)
	}
	if err == nil {
		err = requireFile(stat)
	}
	if err != nil {
		return Info{}, localReadError("stat", name, err)
	}
	return localInfo(key, stat, isLink), nil
}

func (s localStore) List(ctx context.Context, dir string) ([]Info, error) {
	dir = folderKey(dir)
	name, err := s.path(ctx, dir)
	if err != nil {
		return nil, err
	}
	entries, err := statEntries(name)
	if isAbsent(err) {
		return nil, nil
	} else if err != nil {
		return nil, localError("list", name, err)
	}
	infos := make([]Info, 0, len(entries))
	for _, entry := range entries {
		stat := entry
		// A broken link stays in the list as an object: opening it fails, where leaving it out would lose rows.
		isLink := stat.Mode()&fs.ModeSymlink != 0
		if isLink {
			if target, err := os.Stat(filepath.Join(name, entry.Name())); err == nil {
				stat = target
			} else if !isAbsent(err) && !errors.Is(err, syscall.ELOOP) {
				return nil, localError("list", filepath.Join(name, entry.Name()), err)
			}
		}
		if isLink || stat.IsDir() || stat.Mode().IsRegular() {
			infos = append(infos, localInfo(joinKey(dir, entry.Name()), stat, isLink))
		}
	}
	return infos, nil
}

// statEntries returns them by name, without those that were removed meanwhile. It spares each the lookup of the folder's path.
func statEntries(name string) ([]fs.FileInfo, error) {
	folder, err := os.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	defer folder.Close()
	entries, err := folder.Readdir(-1)
	slices.SortFunc(entries, func(a, b fs.FileInfo) int { return strings.Compare(a.Name(), b.Name()) })
	return entries, err
}

const maxStampBytes = 3 * 18

func appendStamp(stamp []byte, size, modified, changed int64) []byte {
	stamp = append(strconv.AppendInt(stamp, size, 16), '-')
	stamp = append(strconv.AppendInt(stamp, modified, 16), '-')
	return strconv.AppendInt(stamp, changed, 16)
}

func localInfo(key string, stat fs.FileInfo, isLink bool) Info {
	info := Info{Key: key, IsDir: stat.IsDir(), IsLink: isLink, ModTime: stat.ModTime()}
	if info.IsDir {
		info.Stamp = folderIdentity(stat)
		return info
	}
	// The change time exposes a copy that kept its modification time. The inode number
	// would too, but some network mounts number files differently on each machine.
	info.Size = stat.Size()
	info.Stamp = string(appendStamp(make([]byte, 0, maxStampBytes), info.Size, info.ModTime.UnixNano(), changeTime(stat)))
	return info
}

func (s localStore) Open(ctx context.Context, key string, _ int64) (Reader, error) {
	name, err := s.path(ctx, key)
	if err != nil {
		return nil, err
	}
	// Without O_NONBLOCK, opening a named pipe would wait for ever.
	file, err := os.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, localReadError("open", name, err)
	}
	stat, err := file.Stat()
	if err == nil {
		err = requireFile(stat)
	}
	if err != nil {
		file.Close()
		return nil, localReadError("open", name, err)
	}
	return &localReader{ctx, file, stat.Size()}, nil
}

func (s localStore) Delete(ctx context.Context, key string) error {
	name, err := s.path(ctx, key)
	if err != nil {
		return err
	}
	err = os.Remove(name)
	// A folder with something in it is not an object, so the object is absent.
	if err == nil || isAbsent(err) || errors.Is(err, syscall.ENOTEMPTY) {
		return nil
	}
	return localError("delete", name, err)
}

// removeEmptyFolder is only tidiness, and leaves a folder that someone has started to use again.
func removeEmptyFolder(name string) { _ = syscall.Rmdir(name) }

type localReader struct {
	ctx  context.Context
	file *os.File
	size int64
}

func (r *localReader) Size() int64  { return r.size }
func (r *localReader) Close() error { return r.file.Close() }

func (r *localReader) Stamp() string {
	stat, err := r.file.Stat()
	if err != nil {
		return ""
	}
	return localInfo("", stat, false).Stamp
}

func (r *localReader) ReadAt(p []byte, offset int64) (int, error) {
	if err := r.ctx.Err(); err != nil {
		return 0, err
	}
	n, err := r.file.ReadAt(p, offset)
	if errors.Is(err, io.EOF) {
		return n, shortRead(r.file.Name(), len(p), offset)
	}
	return n, localError("read", r.file.Name(), err)
}

func shortRead(uri string, length int, offset int64) error {
	return fmt.Errorf("read %s: %d bytes at offset %d pass its end: %w", uri, length, offset, io.ErrUnexpectedEOF)
}

// absence is a reason why there is no object under a name.
type absence string

func (a absence) Error() string      { return string(a) }
func (absence) Is(target error) bool { return target == fs.ErrNotExist }

func requireFile(stat fs.FileInfo) error {
	switch {
	case stat.IsDir():
		return absence("it is a folder, not a file")
	case !stat.Mode().IsRegular():
		return failure.BadInput.Errorf("it is not a regular file")
	}
	return nil
}

func isAbsent(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR)
}

func localReadError(op, name string, err error) error {
	if errors.Is(err, syscall.ENOTDIR) {
		err = absence("no such file: part of its path is not a folder")
	}
	return localError(op, name, err)
}

// localError names the object, rather than a temporary file, and marks what a retry cannot cure.
func localError(op, name string, err error) error {
	if err == nil {
		return nil
	}
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		err = errno
	}
	err = &fs.PathError{Op: op, Path: name, Err: err}
	switch {
	case errors.Is(err, fs.ErrPermission), errors.Is(err, syscall.EROFS):
		return Denied.Wrap(err)
	case errors.Is(err, syscall.ENOTDIR), errors.Is(err, syscall.EISDIR),
		errors.Is(err, syscall.ENAMETOOLONG), errors.Is(err, syscall.ELOOP):
		return failure.Invalid.Wrap(err)
	}
	return err
}
