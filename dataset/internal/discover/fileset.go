package discover

import (
	"context"
	"encoding/json"
	"fmt"
	"io/fs"
	"path"
	"slices"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/foundation/sourceformat"
	"github.com/lanceflow/lanceflow/internal/foundation/storage"
)

// A set of standalone Lance or Parquet files is complete once it has a manifest, and only the files listed there count.
const (
	manifestName    = "_manifest.json"
	manifestVersion = 1
	parquetFormat   = "parquet"
)

type manifest struct {
	FormatVersion int    `json:"format_version"`
	Format        string `json:"format"`
	Files         []struct {
		Name string `json:"name"`
		Rows int64  `json:"rows"`
		Size int64  `json:"size"`
	} `json:"files"`
}

// isFileSet allows for other tools that leave a file of the manifest's name beside their own data.
func (o Options) isFileSet(entries []storage.Info) bool {
	if o.Format != "" && o.Format != sourceformat.Lance || !slices.ContainsFunc(entries, func(e storage.Info) bool { return e.Key == manifestName }) {
		return false
	}
	return o.Format == sourceformat.Lance ||
		slices.ContainsFunc(entries, func(e storage.Info) bool { return !e.IsDir && path.Ext(e.Key) == ".lance" }) ||
		!slices.ContainsFunc(entries, func(e storage.Info) bool { return !isHidden(e.Key) })
}

// isParquetSet asks the manifest, since a folder of Parquet files needs none, and may hold another tool's.
func (o Options) isParquetSet(ctx context.Context, store storage.Store, entries []storage.Info) (bool, error) {
	if o.Format != "" && o.Format != parquetFormat || !slices.ContainsFunc(entries, func(e storage.Info) bool { return e.Key == manifestName && !e.IsDir }) {
		return false, nil
	}
	data, err := storage.ReadAll(ctx, store, manifestName)
	var listed manifest
	return err == nil && json.Unmarshal(data, &listed) == nil && listed.FormatVersion != 0 && listed.Format == parquetFormat, err
}

func (o Options) fileSet(ctx context.Context, store storage.Store, uri string, names []string, entries []storage.Info) ([]File, error) {
	data, err := storage.ReadAll(ctx, store, manifestName)
	if err != nil {
		return nil, err
	}
	where := o.join(uri, manifestName)
	var listed manifest
	if err := json.Unmarshal(data, &listed); err != nil {
		return nil, failure.BadInput.Errorf("%s: %w", where, err)
	}
	if listed.FormatVersion != manifestVersion {
		return nil, failure.Unsupported.Errorf("%s has format_version %d, and this build reads %d", where, listed.FormatVersion, manifestVersion)
	}
	if len(listed.Files) == 0 {
		return nil, failure.BadInput.Errorf("%s lists no files", where)
	}
	present := make(map[string]storage.Info, len(entries))
	for _, entry := range entries {
		present[entry.Key] = entry
	}
	files := make([]File, len(listed.Files))
	for i, want := range listed.Files {
		info, found := present[want.Name]
		switch {
		case !fs.ValidPath(want.Name) || path.Base(want.Name) != want.Name:
			return nil, failure.BadInput.Errorf("%s lists %q, which is not a file in its folder", where, want.Name)
		case !found || info.IsDir:
			return nil, failure.BadInput.Errorf("%s lists %s, which is missing", where, want.Name)
		case info.Size != want.Size:
			return nil, failure.BadInput.Errorf("%s lists %s with %d bytes, but it has %d", where, want.Name, want.Size, info.Size)
		}
		files[i] = o.file(uri, names, info, named)
		files[i].Rows = want.Rows
		files[i].order = fmt.Sprintf("%s/%012d", uri, i) // part-100000 follows part-99999
	}
	return files, nil
}
