package storage

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
)

type wrappersKey struct{}

// WithWrapper returns a context in which [Open] passes every store through wrap,
// after the wrappers that ctx has already.
func WithWrapper(ctx context.Context, wrap func(Store) Store) context.Context {
	return context.WithValue(ctx, wrappersKey{}, append(slices.Clip(wrappers(ctx)), wrap))
}

func wrappers(ctx context.Context) []func(Store) Store {
	list, _ := ctx.Value(wrappersKey{}).([]func(Store) Store)
	return list
}

// Open returns the folder that uri names, which need not exist. It creates nothing and is cheap.
// When uri names an object instead, the empty key is that object.
func Open(ctx context.Context, uri string) (Store, error) {
	l, err := parseAbs(uri)
	if err != nil {
		return nil, err
	}
	var store Store = localStore{l.path}
	if !l.isLocal() {
		if store, err = openCloud(ctx, l); err != nil {
			return nil, err
		}
	}
	for _, wrap := range wrappers(ctx) {
		store = wrap(store)
	}
	return store, nil
}

// OpenWith is [Open] with the options of [WithOptions].
func OpenWith(ctx context.Context, uri string, options map[string]string) (Store, error) {
	return Open(WithOptions(ctx, options), uri)
}

// OpenObject prepares ranged reads of the object at uri, like [Store.Open].
func OpenObject(ctx context.Context, uri string, size int64) (Reader, error) {
	dir, name := Split(uri)
	store, err := Open(ctx, dir)
	if err != nil {
		return nil, err
	}
	return store.Open(ctx, name, size)
}

func parseAbs(uri string) (location, error) {
	l, err := parse(uri)
	if err != nil || !l.isLocal() {
		return l, err
	}
	if !filepath.IsAbs(l.path) {
		dir, err := os.Getwd()
		if err != nil {
			return l, fmt.Errorf("resolve %s: %w", uri, err)
		}
		l.path = Resolve(dir, l.path)
	}
	return l, nil
}

// Absolute returns the spelling of uri that means the same in every process.
func Absolute(uri string) (string, error) {
	l, err := parseAbs(uri)
	return l.String(), err
}

// Resolve joins a local folder and a relative path. As in every other program, a leading ".."
// leaves the real folder, not the symbolic link by which it was reached.
func Resolve(dir, relative string) string {
	if !filepath.IsLocal(relative) {
		if target, err := filepath.EvalSymlinks(dir); err == nil {
			dir = target
		}
	}
	return filepath.Join(dir, relative)
}
