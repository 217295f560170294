package storage

import (
	"cmp"
	"context"
	"errors"
	"path/filepath"
	"slices"

	"github.com/lanceflow/lanceflow/internal/foundation/location"
)

// Confine returns a context in which stores from [Open] refuse, with a [Denied] error, whatever is not at or
// below one of the prefixes. Prefixes match whole path components, and a local path counts as the place
// that its symbolic links lead to. No prefixes means no confinement; confining twice allows only what both allow.
// An invalid prefix, which [location.Check] finds in advance, makes every operation fail.
func Confine(ctx context.Context, prefixes []string) context.Context {
	if len(prefixes) == 0 {
		return ctx
	}
	f := &fence{}
	for _, prefix := range prefixes {
		l, err := location.ParseAbs(prefix)
		if err == nil && l.IsLocal() {
			l.Path, err = resolveLinks(l.Path)
		}
		f.allowed, f.err = append(f.allowed, l), errors.Join(f.err, err)
	}
	return WithWrapper(ctx, func(store Store) Store { return confinedStore{store, f} })
}

type fence struct {
	allowed []location.Location
	err     error
}

// reach says whether an operation on a symbolic link touches the link's target or the link itself.
type reach bool

const (
	linkTarget reach = true
	linkItself reach = false
)

func (f *fence) check(uri string, reaches reach) error {
	if f.err != nil {
		return f.err
	}
	l, err := location.Parse(uri)
	if err != nil {
		return err
	}
	if l.IsLocal() {
		dir, name := l.Path, ""
		if reaches == linkItself {
			dir, name = filepath.Split(l.Path)
		}
		if dir, err = resolveLinks(filepath.Clean(dir)); err != nil {
			return err
		}
		l.Path = filepath.Join(dir, name)
	}
	if slices.ContainsFunc(f.allowed, l.IsWithin) {
		return nil
	}
	how := "is"
	if l.String() != uri {
		how = "leads, through a symbolic link,"
	}
	return Denied.Errorf("%s %s outside the prefixes that this worker is allowed to use (--allow)", uri, how)
}

// resolveLinks follows the links in as much of a clean absolute path as exists.
// Nothing can be read or created through a broken link, so one may stay as it is.
func resolveLinks(name string) (string, error) {
	resolved, err := filepath.EvalSymlinks(name)
	if parent := filepath.Dir(name); isAbsent(err) && parent != name {
		resolved, err = resolveLinks(parent)
		return filepath.Join(resolved, filepath.Base(name)), err
	}
	return resolved, localError("resolve", name, err)
}

// confinedStore does not embed its store, so that a method added to Store cannot go unchecked.
type confinedStore struct {
	store Store
	fence *fence
}

func (s confinedStore) URI(key string) string { return s.store.URI(key) }

func (s confinedStore) Stat(ctx context.Context, key string) (Info, error) {
	if err := s.fence.check(s.URI(key), linkTarget); err != nil {
		return Info{}, err
	}
	return s.store.Stat(ctx, key)
}

func (s confinedStore) List(ctx context.Context, dir string) ([]Info, error) {
	if err := s.fence.check(s.URI(dir), linkTarget); err != nil {
		return nil, err
	}
	return s.store.List(ctx, dir)
}

func (s confinedStore) Open(ctx context.Context, key string, size int64) (Reader, error) {
	if err := s.fence.check(s.URI(key), linkTarget); err != nil {
		return nil, err
	}
	return s.store.Open(ctx, key, size)
}

func (s confinedStore) Create(ctx context.Context, key string, options WriteOptions) (Writer, error) {
	if err := s.fence.check(s.URI(key), linkItself); err != nil {
		return nil, err
	}
	return s.store.Create(ctx, key, options)
}

func (s confinedStore) PutIfAbsent(ctx context.Context, key string, data []byte) error {
	if err := s.fence.check(s.URI(key), linkItself); err != nil {
		return err
	}
	return s.store.PutIfAbsent(ctx, key, data)
}

func (s confinedStore) Copy(ctx context.Context, dst, src string) error {
	if err := cmp.Or(s.fence.check(s.URI(dst), linkItself), s.fence.check(s.URI(src), linkTarget)); err != nil {
		return err
	}
	return s.store.Copy(ctx, dst, src)
}

func (s confinedStore) Delete(ctx context.Context, key string) error {
	if err := s.fence.check(s.URI(key), linkItself); err != nil {
		return err
	}
	return s.store.Delete(ctx, key)
}

func (s confinedStore) walk(ctx context.Context, dir string) ([]Info, bool, error) {
	if err := s.fence.check(s.URI(dir), linkTarget); err != nil {
		return nil, true, err
	}
	return walkFlat(ctx, s.store, dir)
}

func (s confinedStore) readAll(ctx context.Context, key string) ([]byte, error) {
	if err := s.fence.check(s.URI(key), linkTarget); err != nil {
		return nil, err
	}
	return ReadAll(ctx, s.store, key)
}
