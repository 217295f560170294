// Package storage gives local folders and object stores one small interface, with the two things
// that commits need: writes that appear whole or not at all, and an atomic create-if-absent.
package storage

import (
	"context"
	"io"
	"time"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
)

// Denied is the kind of error for a location that permissions, credentials or [Confine] rule out.
const Denied failure.Kind = "AccessDenied"

// Store is a folder of objects. Keys are relative to it and separated by slashes.
// It is safe for concurrent use and needs no closing. Errors name the object, and match
// [fs.ErrNotExist] only when it is certain that the object is absent.
type Store interface {
	// URI spells the location of key as users and official Lance do: a plain absolute path
	// for a local file. The empty key is the folder itself.
	URI(key string) string

	// Stat describes one object. A folder is not an object.
	Stat(ctx context.Context, key string) (Info, error)

	// List returns the objects and folders directly in dir, ordered by key.
	// A folder that does not exist is empty; one that cannot be read is an error.
	List(ctx context.Context, dir string) ([]Info, error)

	// Open prepares ranged reads of an object's stored bytes, whatever its Content-Encoding. They stop working when ctx ends.
	// A positive size saves an object store the request that finds it out.
	Open(ctx context.Context, key string, size int64) (Reader, error)

	// Create starts an object, which replaces any other under key when it is committed.
	Create(ctx context.Context, key string, options WriteOptions) (Writer, error)

	// PutIfAbsent durably stores data, atomically across processes, or fails with [fs.ErrExist].
	// After any error, that one included, the object may hold the caller's own data:
	// the reply to a successful write can be lost.
	PutIfAbsent(ctx context.Context, key string, data []byte) error

	// Copy durably gives dst the content of src, replacing any object there. The bytes do not pass
	// through this process: a local copy is a hard link.
	Copy(ctx context.Context, dst, src string) error

	// Delete removes an object. Removing one that is absent succeeds.
	Delete(ctx context.Context, key string) error
}

// Info describes an object or a folder.
type Info struct {
	Key     string // without a trailing slash
	IsDir   bool
	IsLink  bool // a symbolic link; the other fields describe its target, if it has one
	Size    int64
	ModTime time.Time
	// Stamp changes whenever an object's content is replaced, and is the same from Stat and List.
	// For a local folder it is the folder's identity, whichever link led to it.
	Stamp string
}

// Reader reads ranges of one object, concurrently if need be. A range that passes
// the object's end gives an error that matches [io.ErrUnexpectedEOF], never a bare [io.EOF].
type Reader interface {
	io.ReaderAt
	io.Closer
	Size() int64
}

// Stamped is a [Reader] that can vouch for what it has read, for less than [Store.Stat] costs.
type Stamped interface {
	// Stamp is [Info.Stamp] of the object that was read. Any other than the expected one proves nothing: ask Stat then.
	Stamp() string
}

// Writer streams one object, which nobody sees until Commit.
type Writer interface {
	io.Writer
	// Commit makes the object visible and durable.
	Commit() error
	// Abort discards what was written. It does nothing after Commit, so it can be deferred.
	Abort()
}

// WriteOptions tunes a write. Zero values select the defaults.
type WriteOptions struct {
	// PartBytes and Concurrency apply to an object store.
	PartBytes   int64
	Concurrency int
	// Uncached lets a large local file bypass the page cache, which costs about a CPU second a gigabyte to fill.
	Uncached bool
}
