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

// Leftovers lists what the stage's attempts wrote and its outcome does not keep, and lastly its work folder.
func (s *Stage) Leftovers(ctx context.Context, outcome *Outcome) ([]Leftover, error) {
	keeps := outcome.keeps()
	leftovers, err := s.written(ctx, func(attempt string, unfinished bool) bool { return unfinished || !keeps(attempt) })
	if err != nil {
		return nil, err
	}
	work, err := measure(ctx, s.store, storage.Info{Key: workDir, IsDir: true})
	if work.Files > 0 {
		leftovers = append(leftovers, work)
	}
	return leftovers, err
}

// written lists the files and folders of the chosen attempts in the stage's places.
func (s *Stage) written(ctx context.Context, chosen func(attempt string, unfinished bool) bool) ([]Leftover, error) {
	places, err := s.ownPlaces(ctx)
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

// Discard removes what an attempt that lost wrote outside the work folder.
func (s *Stage) Discard(ctx context.Context, attempt string) error {
	leftovers, err := s.written(ctx, func(other string, _ bool) bool { return other == attempt })
	if err != nil {
		return err
	}
	return Remove(ctx, leftovers)
}
