// Package table is a Lance dataset in storage: its versions, tags and bases, and the commit protocol.
package table

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"

	"gocloud.dev/blob"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/foundation/location"
	"github.com/lanceflow/lanceflow/internal/foundation/storage"
	"github.com/lanceflow/lanceflow/lanceio/internal/manifest"
)

// The errors that callers tell apart. Package lanceio documents them.
var (
	ErrNotFound       = errors.New("not found")
	ErrExists         = errors.New("a Lance dataset already exists")
	ErrOutcomeUnknown = errors.New("the outcome of the commit is unknown")
)

// parallelRequests bounds the small requests that one call has in flight.
const parallelRequests = 16

// Access is how this process reaches storage. The zero value goes by the URI and the environment.
type Access struct {
	Bucket       *blob.Bucket
	StoreOptions map[string]string
	// Publish replaces the store's own create-if-absent for manifests.
	Publish func(ctx context.Context, store storage.Store, version uint64, key string, data []byte) error
	Cache   *Cache
}

// Store opens the folder at uri, which is a folder of the bucket if there is one.
func (a Access) Store(ctx context.Context, uri string) (storage.Store, error) {
	if a.Bucket != nil {
		return storage.Sub(storage.FromBucket(a.Bucket), uri), nil
	}
	return a.external(ctx, uri)
}

func (a Access) external(ctx context.Context, uri string) (storage.Store, error) {
	return storage.OpenWith(ctx, uri, a.StoreOptions)
}

// Table is the folder of a dataset, which need not exist.
type Table struct {
	URI    string
	Store  storage.Store
	access Access
	// data is the folder of the dataset's own data files.
	data storage.Store
}

// Open prepares access to the dataset at uri, without any I/O.
func Open(ctx context.Context, uri string, access Access) (*Table, error) {
	if access.Bucket == nil {
		var err error
		if uri, err = location.Absolute(uri); err != nil {
			return nil, err
		}
	}
	store, err := access.Store(ctx, uri)
	if err != nil {
		return nil, err
	}
	return &Table{URI: uri, Store: store, access: access, data: storage.Sub(store, manifest.DataDir)}, nil
}

// Access returns what the table was opened with.
func (t *Table) Access() Access { return t.access }

// OfFile returns a table without versions, whose data file with the empty name is the store's empty key.
func OfFile(store storage.Store) *Table { return &Table{URI: store.URI(""), Store: store, data: store} }

// Listing is the versions that a dataset had at one moment.
type Listing struct {
	// Versions ascend. Clean-up may have left gaps.
	Versions []uint64
	Naming   manifest.Naming
	// Mixed is set when both naming schemes occur.
	Mixed bool
	files map[uint64]storage.Info
	// hinted is set when the folder holds a version hint.
	hinted bool
}

// Latest returns the highest version, or 0 if there is no dataset.
func (l *Listing) Latest() uint64 {
	if len(l.Versions) == 0 {
		return 0
	}
	return l.Versions[len(l.Versions)-1]
}

// Has reports whether a version exists. Version 0, the state before creation, always does.
func (l *Listing) Has(version uint64) bool {
	_, ok := l.files[version]
	return ok || version == 0
}

// After returns the versions above this one.
func (l *Listing) After(version uint64) []uint64 {
	i, _ := slices.BinarySearch(l.Versions, version+1)
	return l.Versions[i:]
}

// List finds the dataset's versions. It does not read the hint of official Lance, which may be stale.
func (t *Table) List(ctx context.Context) (*Listing, error) {
	infos, err := t.Store.List(ctx, manifest.VersionsDir)
	if err != nil {
		return nil, err
	}
	l := &Listing{files: make(map[uint64]storage.Info, len(infos))}
	for _, info := range infos {
		l.hinted = l.hinted || info.Key == hintKey
		version, naming, ok := manifest.ParseKey(info.Key)
		if !ok || info.IsDir || version == 0 {
			continue
		}
		l.Mixed = l.Mixed || len(l.files) > 0 && naming != l.Naming
		l.Naming, l.files[version] = naming, info
	}
	l.Versions = slices.Sorted(maps.Keys(l.files))
	return l, nil
}

// Load reads a version, or the latest for 0. It refuses one that needs features that we lack.
func (t *Table) Load(ctx context.Context, version uint64) (*manifest.Manifest, error) {
	m, err := t.find(ctx, version)
	if err != nil {
		return nil, err
	}
	if err := m.CheckReadable(); err != nil {
		return nil, fmt.Errorf("%s: %w", t.URI, err)
	}
	return m, nil
}

func (t *Table) find(ctx context.Context, version uint64) (*manifest.Manifest, error) {
	if version != 0 {
		// Two guesses cost less than listing a long history.
		for _, naming := range []manifest.Naming{manifest.V2, manifest.V1} {
			if m, err := t.read(ctx, storage.Info{Key: naming.Key(version)}, version); !errors.Is(err, fs.ErrNotExist) {
				return m, err
			}
		}
	}
	for attempt := 0; ; attempt++ {
		l, err := t.List(ctx)
		switch {
		case err != nil:
			return nil, err
		case l.Latest() == 0:
			return nil, t.absent()
		case !l.Has(version):
			return nil, failure.BadInput.Errorf("version %d of %s %w: its oldest version is %d and its latest is %d",
				version, t.URI, ErrNotFound, l.Versions[0], l.Latest())
		}
		// A newer commit's clean-up may remove the listed version before we read it.
		m, err := t.readListed(ctx, l, cmp.Or(version, l.Latest()))
		if !errors.Is(err, fs.ErrNotExist) || attempt == 10 {
			return m, err
		}
	}
}

func (t *Table) absent() error {
	return failure.BadInput.Errorf("Lance dataset %w at %s", ErrNotFound, t.URI)
}

func (t *Table) readListed(ctx context.Context, l *Listing, version uint64) (*manifest.Manifest, error) {
	return t.read(ctx, l.files[version], version)
}

func (t *Table) read(ctx context.Context, file storage.Info, version uint64) (*manifest.Manifest, error) {
	cache := t.access.Cache
	if cache != nil && file.Stamp == "" {
		// A dataset may be deleted and made again, so a name alone does not identify a manifest.
		var err error
		if file, err = t.Store.Stat(ctx, file.Key); err != nil {
			return nil, err
		}
	}
	key := cacheKey{t.access.Bucket, t.Store.URI(file.Key), file.Stamp}
	if m := cache.get(key); m != nil {
		return m, nil
	}
	data, err := storage.ReadAll(ctx, t.Store, file.Key)
	if err != nil {
		return nil, err
	}
	m, err := manifest.Decode(data)
	if err == nil && m.Version != version {
		err = failure.BadInput.Errorf("damaged manifest: it holds version %d, not %d", m.Version, version)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", t.Store.URI(file.Key), err)
	}
	cache.put(key, m, int64(len(data)))
	return m, nil
}
