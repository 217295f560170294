package storage

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"strings"
	"sync"

	"gocloud.dev/blob"
	"gocloud.dev/gcerrors"

	"github.com/lanceflow/lanceflow/internal/failure"
)

const contentType = "application/octet-stream"

// FromBucket returns a store over a caller's own bucket, which the caller closes.
// Its PutIfAbsent is only as atomic as the bucket's driver makes it. Its URIs start
// with bucket:/// and serve only in messages.
func FromBucket(bucket *blob.Bucket) Store {
	return &bucketStore{
		root:    location{scheme: "bucket"},
		connect: func() (*connection, error) { return &connection{bucket: bucket, provider: generic{}}, nil },
	}
}

// connection is an open bucket, shared by every store in it.
type connection struct {
	bucket *blob.Bucket
	provider
}

// bucketStore is a prefix in a gocloud bucket.
type bucketStore struct {
	root    location
	connect func() (*connection, error)
}

func (s *bucketStore) URI(key string) string { return s.root.join(key).String() }

// object is the first step of every operation.
func (s *bucketStore) object(ctx context.Context, key string) (object, error) {
	name := joinKey(s.root.path, key)
	if problem := objectKeyProblem(name); problem != "" {
		return object{}, failure.Invalid.Errorf("%q in %s: %s", key, s.root, problem)
	}
	if err := ctx.Err(); err != nil {
		return object{}, err
	}
	conn, err := s.connect()
	if err != nil {
		return object{}, fmt.Errorf("%s: %w", s.URI(key), err)
	}
	return object{conn, name, s.URI(key)}, nil
}

// object is a name in an open bucket.
type object struct {
	*connection
	name string
	uri  string
}

const errNoObject = absence("no such object")

// fail names the object in a driver's error, and classifies it.
func (o object) fail(op string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s %s: %w", op, o.uri, o.classify(err))
}

// failLookup is fail for a request about one object. Such a request can come back as "not found" with no more
// detail when the whole bucket is missing, so the object counts as absent only in a bucket that is known to exist.
func (o object) failLookup(ctx context.Context, op string, err error) error {
	err = o.fail(op, err)
	if errors.Is(err, fs.ErrNotExist) {
		if err := o.confirmBucket(ctx, o); err != nil {
			return err
		}
	}
	return err
}

func (s *bucketStore) Stat(ctx context.Context, key string) (Info, error) {
	o, err := s.object(ctx, key)
	if err != nil {
		return Info{}, err
	}
	info, err := o.stat(ctx)
	info.Key = key
	return info, err
}

func (o object) stat(ctx context.Context) (Info, error) {
	if o.name == "" {
		return Info{}, fmt.Errorf("stat %s: %w", o.uri, errNoObject)
	}
	attrs, err := o.bucket.Attributes(ctx, o.name)
	if err != nil {
		return Info{}, o.failLookup(ctx, "stat", err)
	}
	return Info{Size: attrs.Size, ModTime: attrs.ModTime, Stamp: stampOf(attrs.As, attrs.Size, attrs.ModTime, attrs.MD5)}, nil
}

func (s *bucketStore) List(ctx context.Context, dir string) ([]Info, error) {
	return s.list(ctx, folderKey(dir), "/")
}

func (s *bucketStore) walk(ctx context.Context, dir string) ([]Info, bool, error) {
	objects, err := s.list(ctx, folderKey(dir), "")
	return objects, true, err
}

func (s *bucketStore) list(ctx context.Context, dir, delimiter string) ([]Info, error) {
	o, err := s.object(ctx, dir)
	if err != nil {
		return nil, err
	}
	prefix := o.name
	if prefix != "" {
		prefix += "/"
	}
	var infos []Info
	for entries := o.bucket.List(&blob.ListOptions{Prefix: prefix, Delimiter: delimiter}); ; {
		entry, err := entries.Next(ctx)
		if err == io.EOF {
			sortByKey(infos)
			return infos, nil
		} else if err != nil {
			return nil, o.fail("list", err)
		}
		name := strings.TrimPrefix(entry.Key, prefix)
		switch {
		case entry.IsDir:
			infos = append(infos, Info{Key: joinKey(dir, strings.TrimSuffix(name, "/")), IsDir: true})
		case name == "" || strings.HasSuffix(name, "/"):
			// Consoles and Hadoop mark a folder with an empty object.
		default:
			stamp := stampOf(entry.As, entry.Size, entry.ModTime, entry.MD5)
			infos = append(infos, Info{Key: joinKey(dir, name), Size: entry.Size, ModTime: entry.ModTime, Stamp: stamp})
		}
	}
}

func (s *bucketStore) Delete(ctx context.Context, key string) error {
	o, err := s.object(ctx, key)
	if err != nil || o.name == "" {
		return err
	}
	if err := o.failLookup(ctx, "delete", o.bucket.Delete(ctx, o.name)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

func (s *bucketStore) Open(ctx context.Context, key string, size int64) (Reader, error) {
	o, err := s.object(ctx, key)
	if err != nil {
		return nil, err
	}
	if size <= 0 {
		info, err := o.stat(ctx)
		if err != nil {
			return nil, err
		}
		size = info.Size
	}
	return &bucketReader{object: o, ctx: ctx, size: size}, nil
}

func (s *bucketStore) readAll(ctx context.Context, key string) ([]byte, error) {
	o, err := s.object(ctx, key)
	if err != nil {
		return nil, err
	}
	data, err := o.bucket.ReadAll(ctx, o.name)
	return data, o.failLookup(ctx, "read", err)
}

type bucketReader struct {
	object
	ctx  context.Context
	size int64
	_    sync.Mutex
}

func (r *bucketReader) Size() int64  { return r.size }
func (r *bucketReader) Close() error { return nil }

func (r *bucketReader) ReadAt(p []byte, offset int64) (int, error) {
	if err := r.ctx.Err(); err != nil || len(p) == 0 {
		return 0, err
	}
	body, err := r.bucket.NewRangeReader(r.ctx, r.name, offset, int64(len(p)), nil)
	if err != nil {
		return 0, r.fail("read", err)
	}
	defer body.Close()
	n, err := io.ReadFull(body, p)
	if err != nil {
		return n, shortRead(r.uri, len(p), offset)
	}
	return n, nil
}

func (s *bucketStore) Create(ctx context.Context, key string, _ WriteOptions) (Writer, error) {
	o, err := s.object(ctx, key)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(ctx)
	w, err := o.bucket.NewWriter(ctx, o.name, &blob.WriterOptions{ContentType: contentType})
	if err != nil {
		cancel()
		return nil, err
	}
	return &bucketWriter{w, cancel}, nil
}

type bucketWriter struct {
	*blob.Writer
	cancel func()
}

func (w *bucketWriter) Commit() error { return w.Close() }
func (w *bucketWriter) Abort()        { w.cancel(); w.Close() }

func (s *bucketStore) PutIfAbsent(ctx context.Context, key string, data []byte) error {
	o, err := s.object(ctx, key)
	if err != nil {
		return err
	}
	err = o.bucket.WriteAll(ctx, o.name, data, &blob.WriterOptions{ContentType: contentType, IfNotExist: true})
	if gcerrors.Code(err) == gcerrors.FailedPrecondition {
		err = fs.ErrExist
	}
	return o.fail("create", err)
}
