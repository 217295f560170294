package ledger

import (
	"context"
	"path"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/lanceflow/lanceflow/internal/storage"
)

const (
	placesDir         = "places"
	deleteConcurrency = 16
)

// place is a folder in which attempts write. One in the target is relative to it,
// so that a sweep of a copied dataset leaves the original alone.
type place struct {
	InTarget string `json:"in_target,omitempty"`
	URI      string `json:"uri,omitempty"`
}

// AddPlaces records the folders in which a plan's attempts write. It must precede those writes.
func (s *Stage) AddPlaces(ctx context.Context, uris []string) error {
	for _, uri := range uris {
		p := place{URI: uri}
		if relative, inside := strings.CutPrefix(uri, s.target+"/"); inside {
			p = place{InTarget: relative}
		}
		if _, err := create(ctx, s.store, placesDir+"/"+Digest(p)[:idLength]+".json", p); err != nil {
			return err
		}
	}
	return nil
}

// Leftover is a file, or a folder of them, that a sweep would remove.
type Leftover struct {
	URI      string
	Files    int
	Bytes    int64
	Modified time.Time

	store storage.Store
	key   string
	isDir bool
}

// Leftovers lists what the stage's attempts wrote, apart from the kept ones, and lastly its work folder.
func (s *Stage) Leftovers(ctx context.Context, kept map[string]bool) ([]Leftover, error) {
	places, err := s.places(ctx)
	if err != nil {
		return nil, err
	}
	var leftovers []Leftover
	for _, store := range places {
		infos, err := store.List(ctx, "")
		if err != nil {
			return nil, err
		}
		for _, info := range infos {
			name, unfinished := strings.CutPrefix(info.Key, unfinishedPrefix)
			ours := strings.HasPrefix(name, s.id+"-") && len(name) >= attemptLength
			if ours && (unfinished || !kept[name[:attemptLength]]) {
				leftover, err := measure(ctx, store, info)
				if err != nil {
					return nil, err
				}
				leftovers = append(leftovers, leftover)
			}
		}
	}
	work, err := measure(ctx, s.store, storage.Info{Key: workDir, IsDir: true})
	if work.Files > 0 {
		leftovers = append(leftovers, work)
	}
	return leftovers, err
}

func (s *Stage) places(ctx context.Context) ([]storage.Store, error) {
	infos, err := s.store.List(ctx, placesDir)
	if err != nil {
		return nil, err
	}
	var stores []storage.Store
	for _, info := range infos {
		if strings.HasPrefix(path.Base(info.Key), ".") {
			continue
		}
		p, err := get[place](ctx, s.store, info.Key)
		if err != nil {
			return nil, err
		}
		if p.InTarget != "" {
			p.URI = s.target + "/" + p.InTarget
		}
		store, err := storage.Open(ctx, p.URI)
		if err != nil {
			return nil, err
		}
		stores = append(stores, store)
	}
	return stores, nil
}

func measure(ctx context.Context, store storage.Store, info storage.Info) (Leftover, error) {
	leftover := Leftover{URI: store.URI(info.Key), store: store, key: info.Key, isDir: info.IsDir}
	files := []storage.Info{info}
	var err error
	if info.IsDir {
		files, err = storage.Walk(ctx, store, info.Key)
	}
	for _, file := range files {
		leftover.Files++
		leftover.Bytes += file.Size
		if file.ModTime.After(leftover.Modified) {
			leftover.Modified = file.ModTime
		}
	}
	return leftover, err
}

// Remove deletes leftovers. The last one, which holds the receipts, goes only when the others have.
func Remove(ctx context.Context, leftovers []Leftover) error {
	if len(leftovers) == 0 {
		return nil
	}
	last := len(leftovers) - 1
	var group errgroup.Group
	group.SetLimit(deleteConcurrency)
	for _, leftover := range leftovers[:last] {
		group.Go(func() error { return leftover.remove(ctx) })
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return leftovers[last].remove(ctx)
}

func (l Leftover) remove(ctx context.Context) error {
	if l.isDir {
		return storage.DeleteAll(ctx, l.store, l.key)
	}
	return l.store.Delete(ctx, l.key)
}

// Sweep removes everything of a closed stage that no commit names. On an open stage it does nothing.
func (s *Stage) Sweep(ctx context.Context, outcome *Outcome) error {
	if !outcome.Closed() {
		return nil
	}
	leftovers, err := s.Leftovers(ctx, outcome.Keeps())
	if err != nil {
		return err
	}
	return Remove(ctx, leftovers)
}

// HasWork reports whether the stage has a work folder, which a sweep removes last.
func (s *Stage) HasWork(ctx context.Context) (bool, error) {
	infos, err := s.store.List(ctx, workDir)
	return len(infos) > 0, err
}
