package table

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/foundation/location"
	"github.com/lanceflow/lanceflow/internal/foundation/storage"
)

const (
	tagsDir     = "_refs/tags"
	branchesDir = "_refs/branches"
	// treeDir holds each branch as a dataset of its own, which borrows files from its parent.
	treeDir = "tree"
)

// Tag names a version, of the main line unless Branch is set.
type Tag struct {
	Branch  string `json:"branch"`
	Version uint64 `json:"version"`
}

type branch struct {
	Parent        string `json:"parentBranch"`
	ParentVersion uint64 `json:"parentVersion"`
}

// Tags returns the dataset's tags by name.
func (t *Table) Tags(ctx context.Context) (map[string]Tag, error) {
	return readRefs[Tag](ctx, t.Store, tagsDir)
}

// Resolve returns the version that a tag names, and the table of the branch that it is on.
func (t *Table) Resolve(ctx context.Context, name string) (*Table, uint64, error) {
	// Listing keeps a name such as ../x from becoming a path.
	tags, err := t.Tags(ctx)
	if err != nil {
		return nil, 0, err
	}
	tag, ok := tags[name]
	if !ok {
		if _, err := t.Load(ctx, 0); err != nil {
			return nil, 0, err
		}
		return nil, 0, failure.BadInput.Errorf("tag %q %w in %s%s", name, ErrNotFound, t.URI, arrowx.Suggest(name, slices.Sorted(maps.Keys(tags))))
	}
	if tag.Version == 0 {
		return nil, 0, failure.BadInput.Errorf("tag %q of %s is damaged: it names no version", name, t.URI)
	}
	if isMain(tag.Branch) {
		return t, tag.Version, nil
	}
	uri := path.Join(t.URI, treeDir, tag.Branch)
	if t.access.Bucket == nil {
		uri = location.Join(t.URI, treeDir, tag.Branch)
	}
	branch, err := Open(ctx, uri, t.access)
	return branch, tag.Version, err
}

func isMain(branch string) bool { return branch == "" || branch == "main" }

func readRefs[T any](ctx context.Context, store storage.Store, dir string) (map[string]T, error) {
	infos, err := storage.Walk(ctx, store, dir)
	if err != nil {
		return nil, err
	}
	infos = slices.DeleteFunc(infos, func(info storage.Info) bool { return !strings.HasSuffix(info.Key, ".json") })
	refs, err := gather(ctx, infos, func(ctx context.Context, info storage.Info) (*T, error) {
		data, err := storage.ReadAll(ctx, store, info.Key)
		if errors.Is(err, fs.ErrNotExist) {
			return nil, nil
		} else if err != nil {
			return nil, err
		}
		ref := new(T)
		if err := json.Unmarshal(data, ref); err != nil {
			return nil, failure.BadInput.Errorf("%s is damaged: %w", store.URI(info.Key), err)
		}
		return ref, nil
	})
	if err != nil {
		return nil, err
	}
	byName := make(map[string]T, len(refs))
	for i, ref := range refs {
		if ref != nil {
			byName[strings.TrimSuffix(strings.TrimPrefix(infos[i].Key, dir+"/"), ".json")] = *ref
		}
	}
	return byName, nil
}
