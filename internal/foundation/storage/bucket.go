package storage

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"strings"
	"time"

	"gocloud.dev/blob"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/foundation/location"
)

// FromBucket returns a store over a caller's own bucket, which the caller closes.
// Its PutIfAbsent is only as atomic as the bucket's driver makes it. Its URIs start
// with bucket:/// and serve only in messages.
func FromBucket(bucket *blob.Bucket) Store {
	conn := newConnection(bucket, blobUploader{bucket}, false)
	return &bucketStore{
		root:    location.Location{Scheme: "bucket"},
		connect: func(context.Context) (*connection, error) { return conn, nil },
	}
}

// bucketStore is a prefix in a gocloud bucket.
type bucketStore struct {
	root    location.Location
	connect func(context.Context) (*connection, error)
}

// object is a name in an open bucket.
type object struct {
	*connection
	name string
	uri  string
}

func (s *bucketStore) URI(key string) string { return s.root.Join(key).String() }

// object is the first step of every operation.
func (s *bucketStore) object(ctx context.Context, key string) (object, error) {
	name := joinKey(s.root.Path, key)
	if problem := location.ObjectKeyProblem(name); problem != "" {
		return object{}, failure.Invalid.Errorf("%q in %s: %s", key, s.root, problem)
	}
	if err := ctx.Err(); err != nil {
		return object{}, err
	}
	conn, err := s.connect(ctx)
	if err != nil {
		return object{}, fmt.Errorf("%s: %w", s.URI(key), err)
	}
	return object{conn, name, s.URI(key)}, nil
}

func (s *bucketStore) Stat(ctx context.Context, key string) (Info, error) {
	o, err := s.object(ctx, key)
	if err != nil {
		return Info{}, err
	}
	attrs, err := o.attributes(ctx)
	if err != nil {
		return Info{}, err
	}
	return objectInfo(key, attrs.Size, attrs.ModTime, attrs.MD5, attrs.As), nil
}

func (o object) attributes(ctx context.Context) (*blob.Attributes, error) {
	if o.name == "" {
		return nil, &fs.PathError{Op: "stat", Path: o.uri, Err: errNoObject}
	}
	attrs, err := o.bucket.Attributes(ctx, o.name)
	if err == nil && attrs.Size == 0 && strings.EqualFold(attrs.Metadata[azureFolderKey], "true") {
		return nil, &fs.PathError{Op: "stat", Path: o.uri, Err: errNoObject}
	}
	return attrs, o.failLookup(ctx, "stat", err)
}

// objectInfo avoids the modification time where it can: S3 gives it in milliseconds
// in a listing and in seconds elsewhere.
func objectInfo(key string, size int64, modTime time.Time, md5 []byte, as func(any) bool) Info {
	version := versionOf(as)
	if version == "" {
		version = fmt.Sprintf("%x-%x", modTime.UnixNano(), md5)
	}
	return Info{Key: key, Size: size, ModTime: modTime, Stamp: objectStamp(size, version)}
}

func objectStamp(size int64, version string) string { return fmt.Sprintf("%x-%s", size, version) }

func versionOf(as func(any) bool) string {
	for _, cloud := range clouds {
		if version := cloud.version(as); version != "" {
			return strings.Trim(version, `"`)
		}
	}
	return ""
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
	for entries := o.bucket.List(&blob.ListOptions{Prefix: prefix, Delimiter: delimiter, BeforeList: askForAzureMetadata}); ; {
		entry, err := entries.Next(ctx)
		if err == io.EOF { //nolint:errorlint // a wrapped EOF is a broken connection, not the end of the list
			break
		} else if err != nil {
			return nil, o.failList("list", err)
		}
		name := strings.TrimPrefix(entry.Key, prefix)
		switch {
		case entry.IsDir:
			infos = append(infos, Info{Key: joinKey(dir, name), IsDir: true})
		case name == "" || strings.HasSuffix(name, "/") || entry.Size == 0 && isAzureFolder(entry.As):
			// Consoles and Azure Data Lake mark a folder with an empty object.
		default:
			infos = append(infos, objectInfo(joinKey(dir, name), entry.Size, entry.ModTime, entry.MD5, entry.As))
		}
	}
	o.exists.Store(true)
	sortByKey(infos)
	if s.root.Scheme == location.Azure {
		infos = withoutFolderMarkers(infos)
	}
	for i, info := range infos {
		// A name such as "a//b" has no URI. Leaving it out could lose rows.
		if infos[i].Key = strings.TrimSuffix(info.Key, "/"); infos[i].Key == "" || location.KeyProblem(infos[i].Key) != "" {
			return nil, failure.BadInput.Errorf("list %s: %q: %s", o.uri, info.Key, location.KeyProblem(info.Key))
		}
	}
	sortByKey(infos)
	return infos, nil
}

// withoutFolderMarkers drops the empty objects that stand for folders on Azure, where metadata has not shown that.
func withoutFolderMarkers(sorted []Info) []Info {
	kept := make([]Info, 0, len(sorted))
	for _, info := range sorted {
		if !info.IsDir && info.Size == 0 {
			folder := info.Key + "/"
			i, _ := slices.BinarySearchFunc(sorted, folder, func(a Info, key string) int { return strings.Compare(a.Key, key) })
			if i < len(sorted) && strings.HasPrefix(sorted[i].Key, folder) {
				continue
			}
		}
		kept = append(kept, info)
	}
	return kept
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
