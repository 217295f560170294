package storage

import (
	"context"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/foundation/location"
)

const deleteConcurrency = 16

// shortcuts is what a store can do in fewer requests than the [Store] methods allow.
// A wrapper from outside this package hides it, and so sees every call.
type shortcuts interface {
	// walk lists a bucket in one flat listing. It reports false for a store with real folders.
	walk(ctx context.Context, dir string) (objects []Info, flat bool, err error)
	// readAll reads an object without asking for its size first.
	readAll(ctx context.Context, key string) ([]byte, error)
}

// ReadAll returns a whole object.
func ReadAll(ctx context.Context, store Store, key string) ([]byte, error) {
	if s, ok := store.(shortcuts); ok {
		return s.readAll(ctx, key)
	}
	return readRanges(ctx, store, key)
}

func readRanges(ctx context.Context, store Store, key string) ([]byte, error) {
	r, err := store.Open(ctx, key, 0)
	if err != nil {
		return nil, err
	}
	defer r.Close()
	data := make([]byte, r.Size())
	if _, err := r.ReadAt(data, 0); err != nil {
		return nil, err
	}
	return data, nil
}

// Put durably stores data, replacing any object under key.
func Put(ctx context.Context, store Store, key string, data []byte) error {
	w, err := store.Create(ctx, key, WriteOptions{})
	if err != nil {
		return err
	}
	defer w.Abort()
	if _, err := w.Write(data); err != nil {
		return err
	}
	return w.Commit()
}

// Walk returns every object below dir, ordered by key. It follows symbolic links, and refuses a loop.
func Walk(ctx context.Context, store Store, dir string) ([]Info, error) {
	objects, flat, err := walkFlat(ctx, store, dir)
	if !flat {
		var folders [][]Info
		folders, err = walkFolders(ctx, store, dir, nil, nil)
		objects = slices.Concat(folders...)
	}
	if err != nil {
		return nil, err
	}
	sortByKey(objects)
	return objects, nil
}

func walkFlat(ctx context.Context, store Store, dir string) (objects []Info, flat bool, err error) {
	if s, ok := store.(shortcuts); ok {
		return s.walk(ctx, dir)
	}
	return nil, false, nil
}

// walkFolders adds each run of objects in a listing, so that they are copied only once.
func walkFolders(ctx context.Context, store Store, dir string, ancestors []string, objects [][]Info) ([][]Info, error) {
	entries, err := store.List(ctx, dir)
	if err != nil {
		return nil, err
	}
	start := 0
	for i, entry := range entries {
		if !entry.IsDir {
			continue
		}
		objects, start = append(objects, entries[start:i]), i+1
		if entry.Stamp != "" && slices.Contains(ancestors, entry.Stamp) {
			return nil, failure.BadInput.Errorf("%s: symbolic links form a loop", store.URI(entry.Key))
		}
		if objects, err = walkFolders(ctx, store, entry.Key, append(ancestors, entry.Stamp), objects); err != nil {
			return nil, err
		}
	}
	return append(objects, entries[start:]), nil
}

// DeleteAll removes everything below dir, unfinished local files included, and then the emptied folders.
// A symbolic link below dir is removed and not followed.
func DeleteAll(ctx context.Context, store Store, dir string) error {
	entries, flat, err := walkFlat(ctx, store, dir)
	if !flat {
		entries, err = store.List(ctx, dir)
	}
	if err != nil {
		return err
	}
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(deleteConcurrency)
	var folders []string
	for _, entry := range entries {
		if entry.IsDir && !entry.IsLink {
			folders = append(folders, entry.Key)
		} else {
			group.Go(func() error { return store.Delete(groupCtx, entry.Key) })
		}
	}
	if err := group.Wait(); err != nil {
		return err
	}
	for _, folder := range folders {
		if err := DeleteAll(ctx, store, folder); err != nil {
			return err
		}
	}
	if uri := store.URI(dir); !flat && location.IsLocal(uri) {
		removeEmptyFolder(uri)
	}
	return nil
}

func sortByKey(entries []Info) {
	slices.SortStableFunc(entries, func(a, b Info) int { return strings.Compare(a.Key, b.Key) })
}

// joinKey does not clean its result, so that a key which would leave the store is still refused.
func joinKey(dir, key string) string {
	if dir == "" || key == "" {
		return dir + key
	}
	return dir + "/" + key
}

// folderKey lets callers spell a folder with a trailing slash, and the store's own as ".".
func folderKey(dir string) string {
	if dir == "." {
		return ""
	}
	return strings.TrimSuffix(dir, "/")
}
