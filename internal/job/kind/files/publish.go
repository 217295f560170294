package files

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"

	"golang.org/x/sync/errgroup"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/foundation/storage"
)

const copyConcurrency = 16

// commit logs a change on top of the latest version, if check accepts that one, and publishes it.
// A change with the same UUID above readVersion is returned instead. The files need only Staged, Rows and Size.
func (s *set) commit(ctx context.Context, change change, readVersion uint64, check func(latest *manifest) error) (uint64, error) {
	change.FormatVersion = formatVersion
	for {
		// Read before the search, so that a twin which lands in between takes our number.
		latest, _, err := s.latest(ctx)
		if err != nil {
			return 0, err
		}
		if version, _, err := s.find(ctx, change.UUID, readVersion); version != 0 || err != nil {
			return version, err
		}
		if err := check(latest); err != nil {
			return 0, err
		}
		if !change.Replace {
			if err := s.requireWhole(ctx, latest); err != nil {
				return 0, err
			}
		}
		for i := range change.Files {
			change.Files[i].Name = change.partName(latest.NextPart + i)
		}
		change.NextPart = latest.NextPart + len(change.Files)
		data, err := json.Marshal(change)
		if err != nil {
			return 0, err
		}
		if err := s.store.PutIfAbsent(ctx, changeKey(latest.Version+1), data); err != nil && !errors.Is(err, fs.ErrExist) {
			return 0, err
		}
	}
}

// requireWhole refuses to build on a version whose files someone has removed: nobody could read the result.
func (s *set) requireWhole(ctx context.Context, version *manifest) error {
	present, err := s.parts(ctx, version.fileLayout)
	if err != nil {
		return err
	}
	for _, file := range version.Files {
		if _, there := present[file.Name]; there {
			continue
		}
		// A staged file has its name before it is removed.
		err := fs.ErrNotExist
		for _, key := range []string{file.Staged, file.Name} {
			if key != "" && errors.Is(err, fs.ErrNotExist) {
				_, err = s.store.Stat(ctx, key)
			}
		}
		if errors.Is(err, fs.ErrNotExist) {
			// If an overwrite took the file, this version's successor exists, and logging the change will fail.
			if now, _, err := s.latest(ctx); err != nil || now.Version != version.Version {
				return err
			}
			return failure.BadInput.Errorf("%s belongs to the set, and is gone; put it back, or write with mode: overwrite", s.store.URI(file.Name))
		} else if err != nil {
			return err
		}
	}
	return nil
}

// find returns the version and properties of the change with this UUID, or version 0.
// A change that it finds is published by the time it returns.
func (s *set) find(ctx context.Context, uuid string, readVersion uint64) (found uint64, properties map[string]string, err error) {
	err = s.changes(ctx, readVersion, func(version uint64, change *change) bool {
		if change.UUID == uuid {
			found, properties = version, change.Properties
		}
		return found == 0
	})
	if found == 0 || err != nil {
		return 0, nil, err
	}
	return found, properties, s.publish(ctx)
}

// publish brings the files and the manifest up to the log. It looks again after each write,
// in case that write was overtaken and has put an older manifest over a newer one.
func (s *set) publish(ctx context.Context) error {
	for {
		latest, published, err := s.latest(ctx)
		if err != nil {
			return err
		}
		present, err := s.parts(ctx, latest.fileLayout)
		if err != nil {
			return err
		}
		if published {
			return s.removeReplaced(ctx, latest, present)
		}
		var copies errgroup.Group
		copies.SetLimit(copyConcurrency)
		for i, file := range latest.Files {
			if _, there := present[file.Name]; !there && file.Staged != "" {
				copies.Go(func() error { return s.store.Copy(ctx, file.Name, file.Staged) })
			}
			latest.Files[i].Staged = ""
		}
		if err := copies.Wait(); err != nil {
			return err
		}
		data, err := json.MarshalIndent(latest, "", " ")
		if err != nil {
			return err
		}
		if err := storage.Put(ctx, s.store, manifestName, append(data, '\n')); err != nil {
			return err
		}
	}
}

// parts returns the number of each file in the folder that is named like a member.
func (s *set) parts(ctx context.Context, layout fileLayout) (map[string]int, error) {
	infos, err := s.store.List(ctx, "")
	parts := map[string]int{}
	for _, info := range infos {
		var number int
		if _, err := fmt.Sscanf(info.Key, "part-%d.", &number); err == nil && info.Key == layout.partName(number) {
			parts[info.Key] = number
		}
	}
	return parts, err
}

func (s *set) removeReplaced(ctx context.Context, latest *manifest, present map[string]int) error {
	for _, file := range latest.Files {
		delete(present, file.Name)
	}
	var deletes errgroup.Group
	deletes.SetLimit(copyConcurrency)
	for name, number := range present {
		if number < latest.NextPart { // a higher one belongs to a change that is being published
			deletes.Go(func() error { return s.store.Delete(ctx, name) })
		}
	}
	return deletes.Wait()
}
