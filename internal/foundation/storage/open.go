package storage

import (
	"context"
	"slices"

	"github.com/lanceflow/lanceflow/internal/foundation/location"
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
	l, err := location.ParseAbs(uri)
	if err != nil {
		return nil, err
	}
	var store Store = localStore{l.Path}
	if !l.IsLocal() {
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
