// Package discover finds the data files that a list of folders, files and globs names. It opens none of them.
package discover

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"path"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"golang.org/x/sync/errgroup"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/foundation/glob"
	"github.com/lanceflow/lanceflow/internal/foundation/sourceformat"
	"github.com/lanceflow/lanceflow/internal/foundation/storage"
)

const concurrency = 32

// Options steers [Find].
type Options struct {
	Locator
	Format        string // empty to go by the names
	IncludeHidden bool
	AllowEmpty    bool // of each URI, and of all
}

// Result is either a Lance dataset or a list of files.
type Result struct {
	Format  string
	Table   string   // the URI of a Lance dataset
	Files   []File   // in path order, each once
	Ignored []string // visible files that are not data
	Empty   []string // under AllowEmpty, the URIs without data
	// Depth counts the names in the path of the source's folder: the deepest that holds all that the URIs can match.
	Depth int

	folder []string // of one URI
}

// File is a data file.
type File struct {
	URI     string
	Size    int64
	ModTime time.Time
	Stamp   string
	Rows    int64    // as a manifest gives it, else -1
	Folders []string // the names of the folders above the file, from the root down
	Base    int      // how many of them the user spelled out

	name   string
	origin origin
	order  string
}

// Below returns the file's path from the folder above it that has so many names.
func (f File) Below(depth int) string {
	if depth >= len(f.Folders) {
		return f.name
	}
	return strings.Join(f.Folders[depth:], "/") + "/" + f.name
}

// origin is how a file came to be found, from the most deliberate way to the least.
type origin int

const (
	named    origin = iota // by its own URI, or in a manifest
	matched                // by a glob
	enclosed               // in a folder that was named or matched
)

// Find lists the data files of uris.
func Find(ctx context.Context, uris []string, options Options) (Result, error) {
	if len(uris) == 0 {
		return Result{}, failure.Invalid.Errorf("no URI to read")
	}
	expanded, origins, err := options.expand(ctx, uris)
	if err != nil {
		return Result{}, err
	}
	results := make([]Result, len(expanded))
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(concurrency)
	for i, uri := range expanded {
		if groupCtx.Err() != nil && ctx.Err() == nil {
			break // one has failed
		}
		group.Go(func() (err error) {
			results[i], err = options.resolve(groupCtx, uri)
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return Result{}, err
	}
	var files []File
	empty, hasData := []string(nil), make([]bool, len(uris))
	for i, result := range results {
		if result.Table != "" {
			return options.table(result.Table, results)
		} else if !options.AllowEmpty || slices.ContainsFunc(result.Files, func(f File) bool { return f.mayBeData(options.Format) }) {
			hasData[origins[i]] = true
		}
		if files == nil {
			files = result.Files
		} else {
			files = append(files, result.Files...)
		}
	}
	for i, uri := range uris {
		if !hasData[i] {
			empty = append(empty, uri)
		}
	}
	files = distinct(files)
	if len(empty) == len(uris) {
		result := Result{Format: options.Format, Empty: empty}
		for _, file := range files {
			result.Ignored = append(result.Ignored, file.URI)
		}
		return result, nil
	}
	result, err := choose(files, options.Format, describe(uris))
	result.Empty, result.Depth = empty, sharedDepth(results)
	return result, err
}

// expand gives each number of a range a URI of its own, so that a missing shard is an error.
// It returns the position in uris of each one's origin too.
func (o Options) expand(ctx context.Context, uris []string) (expanded []string, origins []int, _ error) {
	o.AllowEmpty = true
	for i, uri := range uris {
		each := []string{uri}
		if glob.HasRange(uri) {
			literal, err := o.resolve(ctx, uri)
			if err == nil && literal.Table == "" && len(literal.Files) == 0 {
				each, err = glob.Expand(uri)
			}
			if err != nil {
				return nil, nil, err
			}
		}
		expanded, origins = append(expanded, each...), append(origins, slices.Repeat([]int{i}, len(each))...)
	}
	return expanded, origins, nil
}

func sharedDepth(results []Result) int {
	shared := results[0].folder
	for _, result := range results {
		for len(shared) > len(result.folder) || !slices.Equal(shared, result.folder[:len(shared)]) {
			shared = shared[:len(shared)-1]
		}
	}
	return len(shared)
}

func (o Options) table(uri string, all []Result) (Result, error) {
	if slices.ContainsFunc(all, func(r Result) bool { return r.Table != uri }) {
		return Result{}, failure.Invalid.Errorf("%s is a Lance dataset, which cannot be read in a list with other sources", uri)
	}
	if o.Format != "" && o.Format != sourceformat.Lance {
		return Result{}, failure.Invalid.Errorf("%s is a Lance dataset, but the format is %s", uri, o.Format)
	}
	return Result{Format: sourceformat.Lance, Table: uri}, nil
}

// resolve takes uri literally if there is such a file or folder, and else as a glob.
func (o Options) resolve(ctx context.Context, given string) (Result, error) {
	uri, err := o.canonical(ctx, given)
	if err != nil {
		return Result{}, err
	}
	root, names := o.segments(uri)
	// asFile is set for an empty object, with which some tools mark a folder in a bucket.
	var asFile Result
	var denied error
	if len(names) > 0 {
		store, key, err := o.Object(ctx, uri)
		if err != nil {
			return Result{}, err
		}
		info, err := store.Stat(ctx, key)
		extension := path.Ext(key)
		switch {
		case err == nil && (info.Size > 0 || o.IsLocal(uri) || extension != ""):
			dir, _ := o.split(uri)
			if asFile = (Result{Files: []File{o.file(dir, names[:len(names)-1], info, named)}, folder: names[:len(names)-1]}); info.Size > 0 || o.IsLocal(uri) {
				return asFile, nil
			}
		case storage.Denied.Is(err) && !o.IsLocal(uri): // credentials for all below a folder do not cover its bare name
			if extension != "" && extension != ".lance" && !slices.ContainsFunc(names, isPattern) {
				denied = err
			}
		case err != nil && !errors.Is(err, fs.ErrNotExist):
			return Result{}, err
		}
	}
	result, exists, err := o.folder(ctx, uri, names)
	if !exists && asFile.Files != nil && (err == nil || storage.Denied.Is(err)) {
		return asFile, nil
	} else if !exists && denied != nil {
		return Result{}, denied
	}
	fixed := slices.IndexFunc(names, isPattern)
	switch result.folder = names; {
	case err != nil:
		return Result{}, err
	case !exists && fixed >= 0:
		result.folder = names[:fixed]
		result.Files, err = o.glob(ctx, o.join(root, path.Join(names[:fixed]...)), names[:fixed], names[fixed:])
	case !exists && !o.AllowEmpty:
		return Result{}, failure.BadInput.Errorf("no files match %s: it does not exist or is empty", given)
	}
	if err == nil && result.Table == "" && len(result.Files) == 0 && !o.AllowEmpty {
		hint := ""
		if !o.IncludeHidden {
			hint = " (names that begin with . or _ are skipped unless ignore_hidden is false)"
		}
		err = failure.BadInput.Errorf("no files match %s%s", given, hint)
	}
	return result, err
}

func (o Options) folder(ctx context.Context, uri string, names []string) (result Result, exists bool, err error) {
	store, err := o.Folder(ctx, uri)
	if err != nil {
		return result, false, err
	}
	entries, err := store.List(ctx, "")
	if err != nil || len(entries) == 0 {
		return result, false, err
	}
	if slices.ContainsFunc(entries, func(e storage.Info) bool { return e.IsDir && e.Key == "_versions" }) {
		return Result{Table: uri}, true, nil
	}
	if isSet, err := o.isParquetSet(ctx, store, entries); err != nil {
		return result, true, err
	} else if isSet || o.isFileSet(entries) {
		result.Files, err = o.fileSet(ctx, store, uri, names, entries)
		return result, true, err
	}
	if slices.ContainsFunc(entries, func(e storage.Info) bool { return e.IsDir && o.isVisible(e.Key) }) {
		if entries, err = o.walk(ctx, store, uri, "", o.isVisible); err != nil {
			return result, true, err
		}
	}
	result.Files = slices.Grow(result.Files, len(entries))
	files := describer{Options: o, base: uri, baseNames: names}
	for _, entry := range entries {
		if !entry.IsDir && o.isVisible(path.Base(entry.Key)) {
			result.Files = append(result.Files, files.file(entry, enclosed))
		}
	}
	return result, true, nil
}

// file describes an object whose key is relative to base.
func (o Options) file(base string, baseNames []string, info storage.Info, how origin) File {
	return (&describer{Options: o, base: base, baseNames: baseNames}).file(info, how)
}

// describer is [Options.file] for a run of objects. Neighbours share the names of their folders.
type describer struct {
	Options
	base      string
	baseNames []string

	dir     string
	folders []string
}

func (d *describer) file(info storage.Info, how origin) File {
	dir, name := path.Split(info.Key)
	if d.folders == nil || dir != d.dir {
		below := strings.Split(dir, "/")
		d.dir, d.folders = dir, slices.Clip(append(slices.Clip(d.baseNames), below[:len(below)-1]...))
	}
	uri := d.join(d.base, info.Key)
	return File{
		URI: uri, Size: info.Size, ModTime: info.ModTime, Stamp: info.Stamp, Rows: -1,
		Folders: d.folders, Base: len(d.baseNames), name: name, origin: how, order: uri,
	}
}

// distinct orders files by path, and keeps one of those that several URIs found.
func distinct(files []File) []File {
	isDone := true // as a single listing is
	for i := 1; i < len(files) && isDone; i++ {
		isDone = files[i-1].URI < files[i].URI && files[i-1].order < files[i].order
	}
	if isDone {
		return files
	}
	slices.SortFunc(files, func(a, b File) int {
		return cmp.Or(strings.Compare(a.URI, b.URI), cmp.Compare(a.origin, b.origin), strings.Compare(a.order, b.order))
	})
	kept := files[:0]
	for _, file := range files {
		if last := len(kept) - 1; last >= 0 && kept[last].URI == file.URI {
			kept[last].Base = min(kept[last].Base, file.Base)
		} else {
			kept = append(kept, file)
		}
	}
	slices.SortStableFunc(kept, func(a, b File) int { return strings.Compare(a.order, b.order) })
	return kept
}

// checkName refuses a name that would not survive in a stored plan.
func (f File) checkName() error {
	if !utf8.ValidString(f.URI) {
		return failure.BadInput.Errorf("%q: the path is not UTF-8 text; rename it", f.URI)
	}
	return nil
}

func describe(uris []string) string {
	const shown = 3
	if len(uris) > shown {
		return strings.Join(uris[:shown], ", ") + ", ..."
	}
	return strings.Join(uris, ", ")
}
