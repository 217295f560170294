package files

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/foundation/storage"
	"github.com/lanceflow/lanceflow/pipeline"
)

// A set is standalone Lance or Parquet files, which _manifest.json lists.
//
// An object cannot be replaced conditionally on every store, so the set's truth is a log of changes,
// _changes/N.json, each created only if absent. A change gives its files their names. Whoever then
// comes by can finish it: copy the files to those names, and only then rewrite _manifest.json.
// Names are never reused, so a reader of an older manifest never gets other rows.

const (
	// manifestName is the file that marks a set complete.
	manifestName  = "_manifest.json"
	changesDir    = "_changes"
	formatVersion = 1
)

// manifest is one version of a set.
type manifest struct {
	FormatVersion int    `json:"format_version"`
	Version       uint64 `json:"version"`
	fileLayout
	Rows  int64  `json:"rows"`
	Files []file `json:"files"`
	// NextPart numbers the next file.
	NextPart int `json:"next_part"`
}

// fileLayout is what all of a set's files share.
type fileLayout struct {
	// Format is parquet, or empty for Lance.
	Format      string `json:"format,omitempty"`
	FileVersion string `json:"file_version"`
	// Schema is an Arrow IPC stream without batches.
	Schema []byte `json:"schema"`
}

// format returns the write.format that makes such files.
func (l fileLayout) format() string { return cmp.Or(l.Format, pipeline.FormatLanceFiles) }

func (l fileLayout) partName(number int) string {
	return fmt.Sprintf("part-%05d.%s", number, cmp.Or(l.Format, "lance"))
}

func nounOf(format string) string {
	if format == pipeline.FormatParquet {
		return "set of Parquet files"
	}
	return "set of Lance files"
}

// file is a member of a set.
type file struct {
	Name string `json:"name"`
	Rows int64  `json:"rows"`
	Size int64  `json:"size"`
	// Staged is the key that a change's file was written under.
	Staged string `json:"staged,omitempty"`
}

// change adds files to a set, or replaces them all.
type change struct {
	FormatVersion int               `json:"format_version"`
	UUID          string            `json:"uuid"`
	Properties    map[string]string `json:"properties,omitempty"`
	Replace       bool              `json:"replace,omitempty"`
	fileLayout
	Files    []file `json:"files"`
	NextPart int    `json:"next_part"`
}

// set is a folder that holds a set, or will.
type set struct{ store storage.Store }

// openSet does no I/O beyond opening the store.
func openSet(ctx context.Context, uri string) (*set, error) {
	store, err := storage.Open(ctx, uri)
	return &set{store}, err
}

func changeKey(version uint64) string { return fmt.Sprintf("%s/%06d.json", changesDir, version) }

func (s *set) read(ctx context.Context, key string, record any, format *int) (found bool, err error) {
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

// changes calls visit for each change above a version, in order, until it returns false.
func (s *set) changes(ctx context.Context, after uint64, visit func(uint64, *change) bool) error {
	infos, err := s.store.List(ctx, changesDir)
	var versions []uint64
	for _, info := range infos {
		if version, err := strconv.ParseUint(strings.TrimSuffix(path.Base(info.Key), ".json"), 10, 64); err == nil && version > after {
			versions = append(versions, version)
		}
	}
	slices.Sort(versions)
	for _, version := range versions {
		var c change
		if _, err := s.read(ctx, changeKey(version), &c, &c.FormatVersion); err != nil || !visit(version, &c) {
			return err
		}
	}
	return err
}

// requireVacant keeps new Parquet files from joining others, since their readers take in a whole folder.
func (s *set) requireVacant(ctx context.Context) error {
	infos, err := s.store.List(ctx, "")
	other := slices.IndexFunc(infos, func(info storage.Info) bool { return strings.IndexAny(info.Key, "._") != 0 })
	if other < 0 || err != nil {
		return err
	}
	// If a set has just been published, the commit will judge it.
	if now, _, err := s.latest(ctx); err != nil || now.Version != 0 {
		return err
	}
	return failure.Conflict.Errorf("%s is there already, and readers of the folder would take it for one of the new Parquet files; write to an empty folder",
		s.store.URI(infos[other].Key))
}

// published returns the version that readers see, or 0.
func (s *set) published(ctx context.Context) (uint64, error) {
	var m manifest
	_, err := s.read(ctx, manifestName, &m, &m.FormatVersion)
	return m.Version, err
}

// latest returns the set with every logged change, finished or not. Its version is 0 if there is no set.
func (s *set) latest(ctx context.Context) (latest *manifest, published bool, err error) {
	latest = &manifest{FormatVersion: formatVersion}
	if _, err := s.read(ctx, manifestName, latest, &latest.FormatVersion); err != nil {
		return nil, false, err
	}
	published = true
	err = s.changes(ctx, latest.Version, func(version uint64, change *change) bool {
		if change.Replace {
			latest.Files, latest.Rows = nil, 0
		}
		for _, file := range change.Files {
			latest.Files, latest.Rows = append(latest.Files, file), latest.Rows+file.Rows
		}
		latest.Version, latest.fileLayout, latest.NextPart, published = version, change.fileLayout, change.NextPart, false
		return true
	})
	return latest, published, err
}
