// Package fileset publishes a set of standalone Lance files, which _manifest.json lists.
//
// An object cannot be replaced conditionally on every store, so the set's truth is a log of changes,
// _changes/N.json, each created only if absent. A change gives its files their names. Whoever then
// comes by can finish it: copy the files to those names, and only then rewrite _manifest.json.
// Names are never reused, so a reader of an older manifest never gets other rows.
package fileset

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/lanceflow/lanceflow/internal/failure"
	"github.com/lanceflow/lanceflow/internal/storage"
)

const (
	// ManifestName is the file that marks a set complete.
	ManifestName  = "_manifest.json"
	changesDir    = "_changes"
	formatVersion = 1
	partFormat    = "part-%05d.lance"
)

// Manifest is one version of a set.
type Manifest struct {
	FormatVersion int    `json:"format_version"`
	Version       uint64 `json:"version"`
	Layout
	Rows  int64  `json:"rows"`
	Files []File `json:"files"`
	// NextPart numbers the next file.
	NextPart int `json:"next_part"`
}

// Layout is what all of a set's files share.
type Layout struct {
	FileVersion string `json:"file_version"`
	// Schema is an Arrow IPC stream without batches.
	Schema []byte `json:"schema"`
}

// File is a member of a set.
type File struct {
	Name string `json:"name"`
	Rows int64  `json:"rows"`
	Size int64  `json:"size"`
	// Staged is the key that a change's file was written under.
	Staged string `json:"staged,omitempty"`
}

// Change adds files to a set, or replaces them all.
type Change struct {
	FormatVersion int               `json:"format_version"`
	UUID          string            `json:"uuid"`
	Properties    map[string]string `json:"properties,omitempty"`
	Replace       bool              `json:"replace,omitempty"`
	Layout
	Files    []File `json:"files"`
	NextPart int    `json:"next_part"`
}

// Set is a folder that holds a set, or will.
type Set struct{ store storage.Store }

// Open does no I/O beyond opening the store.
func Open(ctx context.Context, uri string) (*Set, error) {
	store, err := storage.Open(ctx, uri)
	return &Set{store}, err
}

func changeKey(version uint64) string { return fmt.Sprintf("%s/%06d.json", changesDir, version) }

func (s *Set) read(ctx context.Context, key string, record any, format *int) (found bool, err error) {
	data, err := storage.ReadAll(ctx, s.store, key)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return false, nil
	case err != nil:
		return false, err
	}
	if err := json.Unmarshal(data, record); err != nil {
		return false, failure.BadInput.Errorf("%s is damaged: %w", s.store.URI(key), err)
	}
	if *format != formatVersion {
		return false, failure.Unsupported.Errorf("%s has format %d, and this lanceflow reads %d", s.store.URI(key), *format, formatVersion)
	}
	return true, nil
}

// Changes calls visit for each change above a version, in order, until it returns false.
func (s *Set) Changes(ctx context.Context, after uint64, visit func(uint64, *Change) bool) error {
	infos, err := s.store.List(ctx, changesDir)
	var versions []uint64
	for _, info := range infos {
		if version, err := strconv.ParseUint(strings.TrimSuffix(path.Base(info.Key), ".json"), 10, 64); err == nil && version > after {
			versions = append(versions, version)
		}
	}
	slices.Sort(versions)
	for _, version := range versions {
		var change Change
		if _, err := s.read(ctx, changeKey(version), &change, &change.FormatVersion); err != nil || !visit(version, &change) {
			return err
		}
	}
	return err
}

// Latest returns the set with every logged change, finished or not. Its version is 0 if there is no set.
func (s *Set) Latest(ctx context.Context) (*Manifest, error) {
	latest, _, err := s.latest(ctx)
	return latest, err
}

// Published returns the version that readers see, or 0.
func (s *Set) Published(ctx context.Context) (uint64, error) {
	var manifest Manifest
	_, err := s.read(ctx, ManifestName, &manifest, &manifest.FormatVersion)
	return manifest.Version, err
}

func (s *Set) latest(ctx context.Context) (latest *Manifest, published bool, err error) {
	latest = &Manifest{FormatVersion: formatVersion}
	if _, err := s.read(ctx, ManifestName, latest, &latest.FormatVersion); err != nil {
		return nil, false, err
	}
	published = true
	err = s.Changes(ctx, latest.Version, func(version uint64, change *Change) bool {
		if change.Replace {
			latest.Files, latest.Rows = nil, 0
		}
		for _, file := range change.Files {
			latest.Files, latest.Rows = append(latest.Files, file), latest.Rows+file.Rows
		}
		latest.Version, latest.Layout, latest.NextPart, published = version, change.Layout, change.NextPart, false
		return true
	})
	return latest, published, err
}
