package ledger

import (
	"context"
	"errors"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/foundation/location"
	"github.com/lanceflow/lanceflow/internal/foundation/storage"
	"github.com/lanceflow/lanceflow/internal/job/definition"
)

const (
	forgottenDir = "forgotten"
	// maxMarks is enough for some thousands of jobs.
	maxMarks   = 1 << 14
	markLength = 12
)

// ErrForgotten is what a late activity gets once its job's records have been removed.
var ErrForgotten = failure.Conflict.Errorf("the job has ended, and its records have since made way for those of later jobs; start a new run, with --fresh if this persists")

// forgotten has a short hash of each run, job and stage whose records a target has removed, which tells a late activity
// from a new one. A mark is stored before its records go. Writers replace the files that they read, so none is lost.
type forgotten struct {
	store storage.Store
	keys  []string
	// marks are in the order of their age.
	marks []string
}

func markOf(name string) string { return definition.Hash(name)[:markLength] }

func forgottenIn(ctx context.Context, target string) (*forgotten, error) {
	store, err := storage.Open(ctx, location.Join(target, Folder, forgottenDir))
	if err != nil {
		return nil, err
	}
	infos, err := listByAge(ctx, store, "")
	f := &forgotten{store: store}
	for _, info := range infos {
		marks, err := get[string](ctx, store, info.Key)
		if errors.Is(err, fs.ErrNotExist) && !info.IsLink { // its successor is there by now
			return forgottenIn(ctx, target)
		} else if err != nil && !Lost(err) {
			return nil, err
		}
		for f.keys = append(f.keys, info.Key); len(marks) >= markLength; marks = marks[markLength:] {
			f.marks = append(f.marks, marks[:markLength])
		}
	}
	return f, err
}

// listByAge lists the records in a folder, oldest first.
func listByAge(ctx context.Context, store storage.Store, dir string) ([]storage.Info, error) {
	infos, err := store.List(ctx, dir)
	infos = slices.DeleteFunc(infos, func(info storage.Info) bool { return info.IsDir || strings.HasPrefix(path.Base(info.Key), ".") })
	slices.SortStableFunc(infos, func(a, b storage.Info) int { return a.ModTime.Compare(b.ModTime) })
	return infos, err
}

func (f *forgotten) has(name string) bool { return slices.Contains(f.marks, markOf(name)) }

func (f *forgotten) add(ctx context.Context, names []string) error {
	for _, name := range names {
		f.marks = append(f.marks, markOf(name))
	}
	seen := map[string]bool{}
	f.marks = slices.DeleteFunc(f.marks, func(mark string) (isRepeat bool) {
		isRepeat, seen[mark] = seen[mark], true
		return isRepeat
	})
	f.marks = f.marks[max(len(f.marks)-maxMarks, 0):]
	key := randomID() + ".json"
	_, err := put(ctx, f.store, key, strings.Join(f.marks, ""))
	for i := 0; i < len(f.keys) && err == nil; i++ {
		err = f.store.Delete(ctx, f.keys[i])
	}
	f.keys = []string{key}
	return err
}

// refuseForgotten fails with [ErrForgotten] if the target has a mark for any of the names.
func refuseForgotten(ctx context.Context, target string, names ...string) error {
	f, err := forgottenIn(ctx, target)
	if err == nil && slices.ContainsFunc(names, f.has) {
		return ErrForgotten
	}
	return err
}

// RefuseForgottenRun fails with [ErrForgotten] if the target has removed what bound one of these runs to its job.
func RefuseForgottenRun(ctx context.Context, target, job string, requests ...string) error {
	var names []string
	for _, request := range requests {
		names = append(names, FileName(job)+"/"+requestKey(request))
	}
	return refuseForgotten(ctx, target, names...)
}

// RefuseForgotten fails with [ErrForgotten] if the stage's records have been removed, and then takes what a late activity
// has added to them. Records that were read before a call that succeeds were the stage's true ones.
func (s *Stage) RefuseForgotten(ctx context.Context) error {
	err := refuseForgotten(ctx, s.target, s.id)
	if errors.Is(err, ErrForgotten) {
		_ = s.erase(ctx) // or else gc does
	}
	return err
}

// erase removes the places first. Without the outcome, a sweep would take the committed files there for leftovers.
func (s *Stage) erase(ctx context.Context) error {
	if err := storage.DeleteAll(ctx, s.store, placesDir); err != nil {
		return err
	}
	return storage.DeleteAll(ctx, s.store, "")
}
