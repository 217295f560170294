package lanceio

import (
	"context"

	"gocloud.dev/blob"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/foundation/storage"
	"github.com/lanceflow/lanceflow/lanceio/internal/table"
)

// Option selects a version, or says how to reach storage.
type Option func(*options)

type options struct {
	access  table.Access
	version uint64
	tag     string
}

func applyOptions(list []Option) options {
	var o options
	for _, option := range list {
		option(&o)
	}
	return o
}

// accessOnly applies the options of a call that opens no particular version.
func accessOnly(list []Option) (table.Access, error) {
	o := applyOptions(list)
	if o.version != 0 || o.tag != "" {
		return o.access, failure.Invalid.Errorf("AtVersion and AtTag apply only to Open")
	}
	return o.access, nil
}

// AtVersion opens this version. Zero means the latest.
func AtVersion(version uint64) Option { return func(o *options) { o.version = version } }

// AtTag opens the version with this tag. The empty tag means the latest.
func AtTag(tag string) Option { return func(o *options) { o.tag = tag } }

// WithBucket takes the URI as a key in the caller's bucket, with "" for its root. The caller closes the bucket.
// Changing a dataset there also needs a [CommitHandler], since a bucket's create-if-absent may not be atomic.
func WithBucket(bucket *blob.Bucket) Option { return func(o *options) { o.access.Bucket = bucket } }

// WithStoreOptions overrides the provider's environment variables, such as aws_endpoint or aws_region.
// Case does not matter in the keys, and an unknown one is an error.
func WithStoreOptions(values map[string]string) Option {
	return func(o *options) { o.access.StoreOptions = values }
}

// WithSession shares what s has cached. Nil means no session.
func WithSession(s *Session) Option {
	return func(o *options) {
		if s != nil {
			o.access.Cache = s.cache
		}
	}
}

// WithCommitHandler publishes new versions through handler. Nil means the store's own create-if-absent.
func WithCommitHandler(handler CommitHandler) Option {
	return func(o *options) {
		if handler != nil {
			o.access.Publish = func(ctx context.Context, store storage.Store, version uint64, key string, data []byte) error {
				return handler(ctx, PendingVersion{Version: version, Key: key, Manifest: data, store: store})
			}
		}
	}
}

// Session saves work across calls: it keeps decoded manifests, and checks before each use that the stored one has
// not changed. Connections to a bucket are shared by all calls with the same settings, with or without a session.
// It is safe for concurrent use.
type Session struct{ cache *table.Cache }

// NewSession returns a session that caches about cacheBytes of metadata, or 256 MiB for zero.
func NewSession(cacheBytes int64) *Session {
	if cacheBytes <= 0 {
		cacheBytes = 256 << 20
	}
	return &Session{table.NewCache(cacheBytes)}
}

// CommitHandler stores a version's manifest, which is what publishes the version.
//
// Of all writers that try the same version, at most one may succeed. The others must get an error that matches
// [io/fs.ErrExist], and then try the next version. Once the handler has succeeded, a listing must show the manifest.
// A typical handler takes a lock that all writers share and calls [CreateIfAbsent].
type CommitHandler func(context.Context, PendingVersion) error

// PendingVersion is a version that waits to be published.
type PendingVersion struct {
	Version uint64
	// Key is where Manifest belongs, relative to the dataset's folder.
	Key      string
	Manifest []byte

	store storage.Store
}

// CreateIfAbsent is the [CommitHandler] that relies on the store's conditional write.
// With a caller's bucket, pass it to state that this write is atomic among all the dataset's writers.
func CreateIfAbsent(ctx context.Context, v PendingVersion) error {
	if v.store == nil {
		return failure.Invalid.Errorf("CreateIfAbsent needs the PendingVersion that a commit handler was given")
	}
	return v.store.PutIfAbsent(ctx, v.Key, v.Manifest)
}
