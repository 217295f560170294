package ledger

import (
	"context"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/lanceflow/lanceflow/internal/foundation/storage"
)

const requestConcurrency = 16

// Leftover is a file, or a folder of them, that a sweep would remove.
type Leftover struct {
	URI      string
	Files    int
	Bytes    int64
	Modified time.Time
	// Attempt is set for what a commit could name.
	Attempt string

	store storage.Store
	key   string
	isDir bool
}

func fileLeftover(store storage.Store, file storage.Info) Leftover {
	return Leftover{URI: store.URI(file.Key), Files: 1, Bytes: file.Size, Modified: file.ModTime, store: store, key: file.Key}
}

// Holds reports whether a file is the leftover, or lies in it.
func (l Leftover) Holds(uri string) bool { return uri == l.URI || strings.HasPrefix(uri, l.URI+"/") }

// Leftovers lists what the stage's attempts wrote and its outcome does not keep, and lastly its work folder.
func (s *Stage) Leftovers(ctx context.Context, outcome *Outcome) ([]Leftover, error) {
	keeps := outcome.keeps()
	places, err := s.ownPlaces(ctx)
	if err != nil {
		return nil, err
	}
	leftovers, err := s.written(ctx, places, func(attempt string, unfinished bool) bool { return unfinished || !keeps(attempt) })
	if err == nil && len(leftovers) > 0 {
		err = s.RefuseForgotten(ctx) // the outcome that kept them would be gone
	}
	if err != nil {
		return nil, err
	}
	work, err := measure(ctx, s.store, storage.Info{Key: workDir, IsDir: true})
	if work.Files > 0 {
		leftovers = append(leftovers, work)
	}
	return leftovers, err
}

// written lists the files and folders of the chosen attempts in some places.
func (s *Stage) written(ctx context.Context, places []storage.Store, chosen func(attempt string, unfinished bool) bool) ([]Leftover, error) {
	var leftovers []Leftover
	for _, store := range places {
		infos, err := store.List(ctx, "")
		if err != nil {
			return nil, err
		}
		for _, info := range infos {
			name, unfinished := strings.CutPrefix(info.Key, unfinishedPrefix)
			if attempt := s.AttemptOf(name); attempt != "" && chosen(attempt, unfinished) {
				leftover, err := measure(ctx, store, info)
				if err != nil {
					return nil, err
				}
				if !unfinished {
					leftover.Attempt = attempt
				}
				leftovers = append(leftovers, leftover)
			}
		}
	}
	return leftovers, nil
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
	group.SetLimit(requestConcurrency)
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

// HasWork reports whether the stage has a work folder, which a sweep removes last.
func (s *Stage) HasWork(ctx context.Context) (bool, error) {
	infos, err := s.store.List(ctx, workDir)
	return len(infos) > 0, err
}

// Discard removes what an attempt without a receipt wrote in its plan's places.
func (s *Stage) Discard(ctx context.Context, attempt string, uris []string) error {
	places, err := openAll(ctx, uris)
	if err != nil {
		return err
	}
	leftovers, err := s.written(ctx, places, func(other string, _ bool) bool { return other == attempt })
	if err != nil {
		return err
	}
	return Remove(ctx, leftovers)
}
