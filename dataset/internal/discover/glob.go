package discover

import (
	"context"
	"path"
	"slices"
	"strings"
	"sync"

	"github.com/bmatcuk/doublestar/v4"
	"golang.org/x/sync/errgroup"

	"github.com/lanceflow/lanceflow/internal/foundation/storage"
)

// ledgerFolder holds the records of running jobs, which are never data.
const ledgerFolder = "_jobs"

func isPattern(name string) bool { return strings.ContainsAny(name, "*?[{") }

func isHidden(name string) bool { return name != "" && (name[0] == '.' || name[0] == '_') }

func (o Options) isVisible(name string) bool {
	return !isHidden(name) || o.IncludeHidden && name != ledgerFolder
}

func matches(pattern, name string) bool {
	ok, err := doublestar.Match(pattern, name)
	return ok && err == nil
}

// glob lists only the folders that the pattern can lead into. A folder that matches is read whole.
func (o Options) glob(ctx context.Context, base string, baseNames, pattern []string) ([]File, error) {
	store, err := o.Folder(ctx, base)
	if err != nil {
		return nil, err
	}
	var files []File
	folders := []string{""}
	for ; len(pattern) > 0 && pattern[0] != "**"; pattern = pattern[1:] {
		entries, err := listEach(ctx, folders, func(ctx context.Context, dir string) ([]storage.Info, error) {
			return o.step(ctx, store, dir, pattern[0])
		})
		if err != nil {
			return nil, err
		}
		folders = nil
		for _, entry := range entries {
			if entry.IsDir {
				folders = append(folders, entry.Key)
			} else if len(pattern) == 1 {
				files = append(files, o.file(base, baseNames, entry, matched))
			}
		}
	}

	isWanted := func(name string) bool {
		return o.isVisible(name) || slices.ContainsFunc(pattern, func(p string) bool { return isHidden(p) && matches(p, name) })
	}
	rest := path.Join(pattern...)
	var mu sync.Mutex
	_, err = listEach(ctx, folders, func(ctx context.Context, dir string) ([]storage.Info, error) {
		entries, err := o.walk(ctx, store, base, dir, isWanted)
		mu.Lock()
		defer mu.Unlock()
		files = slices.Grow(files, len(entries))
		found := describer{Options: o, base: base, baseNames: baseNames}
		for _, entry := range entries {
			switch below := strings.TrimPrefix(entry.Key[len(dir):], "/"); {
			case rest != "" && rest != "**" && matches(rest, below):
				files = append(files, found.file(entry, matched))
			case matches(path.Join(rest, "**"), below):
				files = append(files, found.file(entry, enclosed))
			}
		}
		return nil, err
	})
	return files, err
}

// step returns the entries of dir that one segment of a pattern selects. A name such as "run[1]" selects itself, if it exists.
func (o Options) step(ctx context.Context, store storage.Store, dir, segment string) ([]storage.Info, error) {
	entries, err := store.List(ctx, dir)
	isLiteral := slices.ContainsFunc(entries, func(e storage.Info) bool { return path.Base(e.Key) == segment })
	return slices.DeleteFunc(entries, func(e storage.Info) bool {
		name := path.Base(e.Key)
		if isLiteral {
			return name != segment
		}
		return !matches(segment, name) || !o.isVisible(name) && !isHidden(segment)
	}), err
}

func listEach(ctx context.Context, folders []string, list func(context.Context, string) ([]storage.Info, error)) ([]storage.Info, error) {
	results := make([][]storage.Info, len(folders))
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(concurrency)
	for i, dir := range folders {
		group.Go(func() (err error) {
			results[i], err = list(groupCtx, dir)
			return err
		})
	}
	err := group.Wait()
	return slices.Concat(results...), err
}

// walk returns the objects below dir whose path from there has only wanted names.
func (o Options) walk(ctx context.Context, store storage.Store, uri, dir string, isWanted func(string) bool) ([]storage.Info, error) {
	if o.IsLocal(uri) {
		// An unwanted folder may be huge or unreadable. A bucket is cheaper to list in one go.
		store = filteredStore{store, isWanted}
	}
	objects, err := storage.Walk(ctx, store, dir)
	return slices.DeleteFunc(objects, func(object storage.Info) bool {
		for name := range strings.SplitSeq(object.Key[len(dir):], "/") {
			if !isWanted(name) {
				return true
			}
		}
		return false
	}), err
}

type filteredStore struct {
	storage.Store
	isWanted func(name string) bool
}

func (s filteredStore) List(ctx context.Context, dir string) ([]storage.Info, error) {
	entries, err := s.Store.List(ctx, dir)
	return slices.DeleteFunc(entries, func(e storage.Info) bool { return !s.isWanted(path.Base(e.Key)) }), err
}
