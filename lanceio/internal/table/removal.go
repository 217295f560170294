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

	"github.com/google/uuid"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/foundation/storage"
	"github.com/lanceflow/lanceflow/lanceio/internal/manifest"
)

// This file removes the files that a clean-up has found to be unneeded.

const (
	journalsDir   = "_cleanup"
	journalFormat = 1
)

// journal lists what a clean-up is about to remove. Once the manifests are gone, nothing else would tell
// its successor those files from a running job's. The successor still spares any that a version names.
type journal struct {
	Format int      `json:"format"`
	Files  []string `json:"files"`
	Others []string `json:"others,omitempty"`
}

func (c *cleanup) readJournals(ctx context.Context) error {
	infos, err := c.table.Store.List(ctx, journalsDir)
	if err != nil {
		return err
	}
	for _, info := range infos {
		if path.Ext(info.Key) != ".json" {
			continue
		}
		var j journal
		data, err := storage.ReadAll(ctx, c.table.Store, info.Key)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return err
		}
		if json.Unmarshal(data, &j) != nil || j.Format != journalFormat {
			return failure.Unsupported.Errorf("this lanceflow cannot read %s: upgrade it", c.table.Store.URI(info.Key))
		}
		for _, key := range j.Files {
			c.unneeded[key] = true
		}
		c.others, c.journals = append(c.others, j.Others...), append(c.journals, info.Key)
	}
	return nil
}

func (c *cleanup) doomedKeys() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(c.unneeded)), func(key string) bool { return c.needed[key] })
}

func (c *cleanup) writeJournal(ctx context.Context) error {
	key := journalsDir + "/" + uuid.NewString() + ".json"
	data, _ := json.Marshal(journal{journalFormat, c.doomedKeys(), c.others}) // text cannot fail
	c.journals = append(c.journals, key)
	if err := storage.Put(ctx, c.table.Store, key, data); !storage.IsFull(err) { // a full disk is a reason to go on
		return err
	}
	return nil
}

func (c *cleanup) removeFiles(ctx context.Context) error {
	byFolder := map[string]map[string]bool{}
	for _, key := range slices.Concat(c.doomedKeys(), c.others) {
		if folder := path.Dir(key); fs.ValidPath(key) && folder != "." {
			if byFolder[folder] == nil {
				byFolder[folder] = map[string]bool{}
			}
			byFolder[folder][key] = true
		}
	}
	// Transactions go last: a search for a commit takes data files without a transaction to be uncommitted.
	folders := slices.DeleteFunc(slices.Sorted(maps.Keys(byFolder)), func(folder string) bool { return folder == manifest.TransactionsDir })
	for _, folder := range append(folders, manifest.TransactionsDir) {
		if err := c.removeIn(ctx, folder, byFolder[folder]); err != nil {
			return err
		}
	}
	for i := 0; i < len(c.others) && !c.DryRun; i++ {
		if folder := path.Dir(c.others[i]); strings.Contains(folder, "/") && byFolder[folder] != nil { // an attempt's assets
			storage.RemoveEmptyFolders(c.table.Store, folder)
			delete(byFolder, folder)
		}
	}
	if c.DryRun || c.keepsOthers {
		return nil
	}
	return Each(ctx, c.journals, c.table.Store.Delete)
}

// removeIn lists a folder, which tells the files' sizes and which data files have a folder of blobs.
func (c *cleanup) removeIn(ctx context.Context, folder string, doomed map[string]bool) error {
	if len(doomed) == 0 {
		return nil
	}
	store := c.table.Store
	infos, err := store.List(ctx, folder)
	if err != nil {
		return err
	}
	infos = slices.DeleteFunc(infos, func(info storage.Info) bool {
		isSidecars := info.IsDir && folder == manifest.DataDir && doomed[info.Key+".lance"] && !strings.HasSuffix(info.Key, ".lance")
		return !doomed[info.Key] && !isSidecars
	})
	return Each(ctx, infos, func(ctx context.Context, info storage.Info) (err error) {
		files := []storage.Info{info}
		if info.IsDir {
			files, err = storage.Walk(ctx, store, info.Key)
		}
		switch {
		case err != nil || c.DryRun:
		case info.IsDir:
			err = storage.DeleteAll(ctx, store, info.Key)
		default:
			err = store.Delete(ctx, info.Key)
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		for i := 0; i < len(files) && err == nil; i++ {
			c.removed.Files, c.removed.Bytes = c.removed.Files+1, c.removed.Bytes+files[i].Size
		}
		return err
	})
}
