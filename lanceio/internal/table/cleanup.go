package table

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/google/uuid"

	"github.com/lanceflow/lanceflow/internal/foundation/blobs"
	"github.com/lanceflow/lanceflow/internal/foundation/storage"
	"github.com/lanceflow/lanceflow/lanceio/internal/manifest"
)

// TryCleanup is autoCleanup for a caller whose commit stands whatever happens: a failure becomes a warning.
func (t *Table) TryCleanup(ctx context.Context, m *manifest.Manifest) (warnings []string) {
	if err := t.autoCleanup(ctx, m); err != nil {
		return []string{fmt.Sprintf("version %d is committed, but removing old versions failed: %v", m.Version, err)}
	}
	return nil
}

// autoCleanup removes old versions if the configuration of m, which was just committed, says that it is time.
//
// It removes only files that a removed version names and no other does. Files that no version names may belong to
// a running job, and files in other bases to another dataset, so both stay.
func (t *Table) autoCleanup(ctx context.Context, m *manifest.Manifest) error {
	policy, err := ParseCleanupPolicy(m.Config)
	if err != nil || policy == nil || policy.Interval != 0 && m.Version%policy.Interval != 0 {
		return err
	}
	if m.Branch != nil {
		return errors.New("versions of a branch are not removed, since its tags and child branches are recorded elsewhere")
	}
	l, err := t.List(ctx)
	if err != nil || l.Mixed {
		return err
	}
	c := &cleanup{table: t, needed: map[string]bool{}, unneeded: map[string]bool{}}
	doomed, err := c.sortVersions(ctx, l, policy, m.Version)
	if err != nil || len(doomed) == 0 {
		return err
	}
	if err := c.protectBranches(ctx); err != nil {
		return err
	}
	if err := t.removeHint(ctx, l); err != nil {
		return err
	}
	// Manifests go first and oldest first, so that no version is ever left without its files.
	for _, version := range doomed {
		if err := t.Store.Delete(ctx, l.files[version].Key); err != nil {
			return err
		}
	}
	now, err := t.List(ctx)
	if err != nil {
		return err
	}
	// A slow official writer may have brought the hint back, with a version from before the gap.
	if err := t.removeHint(ctx, now); err != nil {
		return err
	}
	if err := c.protectNewVersions(ctx, now, l.Latest()); err != nil {
		return err
	}
	return c.removeFiles(ctx)
}

type cleanup struct {
	table *Table
	mu    sync.Mutex
	// needed and unneeded hold the keys that kept and removed versions name.
	needed, unneeded map[string]bool
}

// pinnedVersions returns the versions that a tag names or a branch starts from.
func (t *Table) pinnedVersions(ctx context.Context) (map[uint64]bool, error) {
	tags, err := t.Tags(ctx)
	if err != nil {
		return nil, err
	}
	branches, err := readRefs[branch](ctx, t.Store, branchesDir)
	if err != nil {
		return nil, err
	}
	pinned := map[uint64]bool{}
	for _, tag := range tags {
		pinned[tag.Version] = pinned[tag.Version] || isMain(tag.Branch)
	}
	for _, b := range branches {
		pinned[b.ParentVersion] = pinned[b.ParentVersion] || isMain(b.Parent)
	}
	return pinned, nil
}

// sortVersions records what every version names, and returns the versions to remove.
func (c *cleanup) sortVersions(ctx context.Context, l *Listing, policy *CleanupPolicy, committed uint64) ([]uint64, error) {
	pinned, err := c.table.pinnedVersions(ctx)
	if err != nil {
		return nil, err
	}
	now, firstKept := time.Now(), committed
	if policy.Retain > 0 {
		firstKept = min(firstKept, l.Versions[max(len(l.Versions)-policy.Retain, 0)])
	}
	doomed, err := gather(ctx, l.Versions, func(ctx context.Context, version uint64) (uint64, error) {
		m, err := c.table.readListed(ctx, l, version)
		if errors.Is(err, fs.ErrNotExist) {
			return 0, nil
		} else if err != nil {
			return 0, err
		}
		if version >= firstKept || pinned[version] || now.Sub(m.Timestamp.AsTime()) < policy.OlderThan {
			return 0, c.record(m, true)
		}
		return version, c.record(m, false)
	})
	return slices.DeleteFunc(doomed, func(version uint64) bool { return version == 0 }), err
}

// protectBranches keeps whatever any version of any branch names.
func (c *cleanup) protectBranches(ctx context.Context) error {
	infos, err := storage.Walk(ctx, c.table.Store, treeDir)
	if err != nil {
		return err
	}
	return Each(ctx, infos, func(ctx context.Context, info storage.Info) error {
		dir, name := path.Split(info.Key)
		version, _, ok := manifest.ParseKey(path.Base(dir) + "/" + name)
		if !ok {
			return nil
		}
		m, err := c.table.read(ctx, info, version)
		if err != nil {
			return err
		}
		return c.record(m, true)
	})
}

// protectNewVersions keeps what was committed while we worked, since a restore brings back old files.
func (c *cleanup) protectNewVersions(ctx context.Context, l *Listing, after uint64) error {
	return Each(ctx, l.After(after), func(ctx context.Context, version uint64) error {
		m, err := c.table.readListed(ctx, l, version)
		if err != nil {
			return err
		}
		return c.record(m, true)
	})
}

func (c *cleanup) record(m *manifest.Manifest, kept bool) error {
	// An unknown feature may name files in ways that we cannot see.
	if err := m.CheckWritable(); err != nil && kept {
		return fmt.Errorf("version %d: %w", m.Version, err)
	}
	indexes, err := m.ParseIndexes()
	if err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	add := func(key string, baseID *uint32) {
		// A base may lead back to this dataset, so a kept version protects a name in any base.
		if kept {
			c.needed[key] = true
		} else if baseID == nil && strings.Count(key, "/") == 1 && fs.ValidPath(key) {
			c.unneeded[key] = true
		}
	}
	for _, f := range m.Fragments {
		for _, file := range f.Files {
			add(manifest.DataDir+"/"+file.Path, file.BaseId)
		}
		if f.Deletions != nil {
			add(manifest.DeletionKey(f), f.Deletions.BaseId)
		}
	}
	for _, index := range indexes.Indexes {
		id, err := uuid.FromBytes(index.Uuid.GetValue())
		if err != nil {
			return fmt.Errorf("index %q of version %d: %w", index.Name, m.Version, err)
		}
		add(manifest.IndexesDir+"/"+id.String(), index.BaseId)
	}
	add(manifest.TransactionsDir+"/"+m.TransactionFile, nil)
	return nil
}

func (c *cleanup) removeFiles(ctx context.Context) error {
	keys := slices.Collect(maps.Keys(c.unneeded))
	if err := c.removeSidecars(ctx); err != nil {
		return err
	}
	// Transactions go last: a search for a commit takes data files without a transaction to be uncommitted.
	for _, dir := range []string{manifest.DataDir, manifest.DeletionsDir, manifest.IndexesDir, manifest.TransactionsDir} {
		doomed := slices.DeleteFunc(slices.Clone(keys), func(key string) bool { return c.needed[key] || path.Dir(key) != dir })
		err := Each(ctx, doomed, func(ctx context.Context, key string) error {
			if dir == manifest.IndexesDir {
				return storage.DeleteAll(ctx, c.table.Store, key)
			}
			return c.table.Store.Delete(ctx, key)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// removeSidecars lists the data folder once, which spares a request for each data file that has none.
func (c *cleanup) removeSidecars(ctx context.Context) error {
	infos, err := c.table.Store.List(ctx, manifest.DataDir)
	if err != nil {
		return err
	}
	return Each(ctx, infos, func(ctx context.Context, info storage.Info) error {
		if key := info.Key + ".lance"; info.IsDir && c.unneeded[key] && !c.needed[key] {
			return blobs.DeleteSidecars(ctx, c.table.Store, key)
		}
		return nil
	})
}
