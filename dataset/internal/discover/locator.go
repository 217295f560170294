package discover

import (
	"context"
	"path"
	"slices"
	"strings"

	"gocloud.dev/blob"

	"github.com/lanceflow/lanceflow/internal/foundation/location"
	"github.com/lanceflow/lanceflow/internal/foundation/storage"
)

// Locator turns URIs into stores. Given a bucket, it takes every URI for a key in that bucket.
type Locator struct {
	Bucket *blob.Bucket
}

// Folder returns the store at uri.
func (l Locator) Folder(ctx context.Context, uri string) (storage.Store, error) {
	if l.Bucket == nil {
		return storage.Open(ctx, uri)
	}
	return storage.Sub(storage.FromBucket(l.Bucket), uri), nil
}

// Object returns the store that holds uri, and uri's key in it.
func (l Locator) Object(ctx context.Context, uri string) (storage.Store, string, error) {
	dir, name := l.split(uri)
	store, err := l.Folder(ctx, dir)
	return store, name, err
}

// canonical gives every spelling of a location the same, absolute form.
func (l Locator) canonical(ctx context.Context, uri string) (string, error) {
	if l.Bucket != nil {
		return path.Join("/", uri)[1:], nil
	}
	store, err := storage.Open(ctx, uri)
	if err != nil {
		return "", err
	}
	return store.URI(""), nil
}

func (l Locator) join(uri, key string) string {
	if l.Bucket != nil {
		return path.Join(uri, key)
	}
	return location.Join(uri, key)
}

func (l Locator) split(uri string) (dir, name string) {
	if l.Bucket != nil {
		dir, name = path.Split(uri)
		return strings.TrimSuffix(dir, "/"), name
	}
	return location.Split(uri)
}

// segments separates uri into its root or bucket, and the literal names below that.
func (l Locator) segments(uri string) (root string, names []string) {
	for {
		dir, name := l.split(uri)
		if name == "" {
			slices.Reverse(names)
			return uri, names
		}
		uri, names = dir, append(names, name)
	}
}

// IsLocal reports whether uri has real folders, which a listing can step around.
func (l Locator) IsLocal(uri string) bool { return l.Bucket == nil && location.IsLocal(uri) }
