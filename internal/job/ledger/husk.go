package ledger

import (
	"context"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/lanceflow/lanceflow/internal/foundation/storage"
)

// Husk is a target in which nothing was ever published, and only the records of idle jobs are left.
// LanceDB lists such a folder as a table that it cannot open.
type Husk struct {
	Leftover
	keys []string
}

// HuskOf returns nil if the target is no such folder, even without the leftovers that are gone or are to go.
func HuskOf(ctx context.Context, target string, idleSince time.Time, gone []Leftover) (*Husk, error) {
	store, err := storage.Open(ctx, target)
	if err != nil {
		return nil, err
	}
	isGone := func(info storage.Info) bool {
		return slices.ContainsFunc(gone, func(l Leftover) bool { return l.Holds(store.URI(info.Key)) })
	}
	entries, err := store.List(ctx, "")
	if err != nil || !slices.ContainsFunc(entries, func(entry storage.Info) bool { return entry.Key == Folder }) {
		return nil, err
	}
	// That is the quickest way to tell a dataset.
	if versions, err := store.List(ctx, "_versions"); err != nil || len(slices.DeleteFunc(versions, isGone)) > 0 {
		return nil, err
	}
	if slices.ContainsFunc(entries, func(entry storage.Info) bool { return entry.IsLink || !entry.IsDir && !isGone(entry) }) {
		return nil, nil
	}
	files, err := storage.Walk(ctx, store, "")
	if err != nil {
		return nil, err
	}
	h := &Husk{Leftover: Leftover{URI: store.URI(""), store: store}}
	for _, file := range slices.DeleteFunc(files, isGone) {
		top, _, _ := strings.Cut(file.Key, "/")
		isOurs := top == Folder || top == "_transactions"
		// To abandon a stage is no sign of life.
		if !isOurs || file.ModTime.After(idleSince) && path.Base(path.Dir(file.Key)) != outcomeDir {
			return nil, nil
		}
		if path.Base(file.Key) == "end.json" {
			if end, err := get[End](ctx, store, file.Key); err != nil || !end.Abandoned {
				return nil, ignoreLost(err)
			}
		}
		h.keys, h.Files, h.Bytes = append(h.keys, file.Key), h.Files+1, h.Bytes+file.Size
	}
	return h, nil
}

func ignoreLost(err error) error {
	if Lost(err) {
		return nil
	}
	return err
}

// Remove deletes the files that were found, and the folder unless a job has come since. All its stages must be abandoned.
func (h *Husk) Remove(ctx context.Context) error {
	// Backwards, an interruption leaves no gap in a log, and no end without its job.
	slices.Reverse(h.keys)
	isJob := func(key string) bool { return path.Base(key) == "job.json" }
	for _, jobs := range []bool{false, true} {
		for _, key := range h.keys {
			if isJob(key) == jobs {
				if err := h.store.Delete(ctx, key); err != nil {
					return err
				}
			}
		}
	}
	storage.RemoveEmptyFolders(h.store, "")
	return nil
}
