package table

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/google/uuid"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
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
func (t *Table) autoCleanup(ctx context.Context, m *manifest.Manifest) error {
	policy, err := ParseCleanupPolicy(m.Config)
	if err != nil || policy == nil || policy.Interval != 0 && m.Version%policy.Interval != 0 {
		return err
	}
	_, err = t.Cleanup(ctx, m, Removal{OlderThan: policy.OlderThan, KeepVersions: policy.Retain})
	return err
}

// Removal has the fields of lanceio.CleanupParams.
type Removal struct {
	OlderThan    time.Duration
	KeepVersions int
	KeepFrom     uint64
	Keep         []uint64
	DryRun       bool
	OtherFiles   func(ctx context.Context, removed, kept []uint64, candidates []string) ([]string, error)
}

// Removed has the fields of lanceio.CleanupResult.
type Removed struct {
	Versions, Files int
	Bytes           int64
}

// Cleanup removes old versions below m.
//
// It removes only files that a removed version names and no other does. Files that no version names may belong to
// a running job, and files in other bases to another dataset, so both stay.
func (t *Table) Cleanup(ctx context.Context, m *manifest.Manifest, removal Removal) (Removed, error) {
	if m.Branch != nil {
		return Removed{}, failure.Unsupported.Errorf("versions of a branch are not removed, since its tags and child branches are recorded elsewhere")
	}
	l, err := t.List(ctx)
	if err != nil || l.Mixed {
		return Removed{}, err
	}
	c := &cleanup{Removal: removal, table: t, needed: map[string]bool{}, unneeded: map[string]bool{}}
	doomed, err := c.sortVersions(ctx, l, m.Version)
	if err == nil {
		err = c.readJournals(ctx)
	}
	if err != nil || len(doomed)+len(c.journals) == 0 {
		return Removed{}, err
	}
	if err := c.protectBranches(ctx); err != nil {
		return Removed{}, err
	}
	if err := c.findOthers(ctx, l, doomed); err != nil {
		return Removed{}, err
	}
	for _, version := range doomed {
		c.removed.Versions, c.removed.Files, c.removed.Bytes = c.removed.Versions+1, c.removed.Files+1, c.removed.Bytes+l.files[version].Size
	}
	if !c.DryRun {
		err = c.removeVersions(ctx, l, doomed)
	}
	if err == nil {
		err = c.removeFiles(ctx)
	}
	return c.removed, err
}

type cleanup struct {
	Removal
	table *Table
	mu    sync.Mutex
	// needed and unneeded hold the keys that kept and removed versions name. Others are those that only OtherFiles knows.
	needed, unneeded map[string]bool
	others           []string
	journals         []string
	// hasBranches is set if any branch has versions, and keepsOthers if others must wait for a later clean-up.
	hasBranches, keepsOthers bool
	removed                  Removed
}

func (c *cleanup) findOthers(ctx context.Context, l *Listing, doomed []uint64) (err error) {
	if c.OtherFiles == nil || c.hasBranches { // what a branch's versions name is not looked into
		c.others, c.keepsOthers = nil, len(c.others) > 0
		return nil
	}
	kept := slices.DeleteFunc(slices.Clone(l.Versions), func(version uint64) bool { _, found := slices.BinarySearch(doomed, version); return found })
	c.others, err = c.OtherFiles(ctx, doomed, kept, c.others)
	return err
}

func (c *cleanup) removeVersions(ctx context.Context, l *Listing, doomed []uint64) error {
	t := c.table
	if err := c.writeJournal(ctx); err != nil {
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
	return c.protectNewVersions(ctx, now, l.Latest())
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
func (c *cleanup) sortVersions(ctx context.Context, l *Listing, committed uint64) ([]uint64, error) {
	pinned, err := c.table.pinnedVersions(ctx)
	if err != nil {
		return nil, err
	}
	for _, version := range c.Keep {
		pinned[version] = true
	}
	now, firstKept := time.Now(), min(committed, cmp.Or(c.KeepFrom, committed))
	if c.KeepVersions > 0 {
		firstKept = min(firstKept, l.Versions[max(len(l.Versions)-c.KeepVersions, 0)])
	}
	doomed, err := gather(ctx, l.Versions, func(ctx context.Context, version uint64) (uint64, error) {
		m, err := c.table.readListed(ctx, l, version)
		if errors.Is(err, fs.ErrNotExist) {
			return 0, nil
		} else if err != nil {
			return 0, err
		}
		if version >= firstKept || pinned[version] || now.Sub(m.Timestamp.AsTime()) < c.OlderThan {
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
	c.hasBranches = len(infos) > 0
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
		change, err := c.table.describe(ctx, m)
		if err != nil {
			return err
		} else if change.Operation == Restore || change.Operation == Unknown {
			c.mu.Lock()
			c.others, c.keepsOthers = nil, true
			c.mu.Unlock()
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
