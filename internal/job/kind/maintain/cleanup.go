package maintain

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/lanceflow/lanceflow/internal/foundation/storage"
	"github.com/lanceflow/lanceflow/internal/job/filelist"
	"github.com/lanceflow/lanceflow/internal/job/ledger"
	"github.com/lanceflow/lanceflow/lanceio"
	"github.com/lanceflow/lanceflow/pipeline"
)

// DefaultAge is that from which versions are removed, unless the stage says otherwise.
const DefaultAge = 7 * 24 * time.Hour

// Inspect implements [kind.Inspector].
func (p *plan) Inspect(ctx context.Context) (due pipeline.Maintenance, warnings []string, err error) {
	if due = p.due; p.Stage.Maintain.Cleanup != nil {
		var removed lanceio.CleanupResult
		removed, warnings, err = p.cleanUp(ctx, lanceio.CleanupParams{DryRun: true})
		addRemoved(&due, removed)
	}
	return due, warnings, err
}

// cleanUp completes params from the stage, and from what unfinished jobs need. It warns of one that has long held versions back.
func (p *plan) cleanUp(ctx context.Context, params lanceio.CleanupParams) (_ lanceio.CleanupResult, warnings []string, _ error) {
	uri, cleanup := p.Stage.Maintain.URI, p.Stage.Maintain.Cleanup
	if params.KeepVersions = cleanup.KeepVersions; cleanup.OlderThan != nil {
		params.OlderThan = time.Duration(*cleanup.OlderThan)
	} else if cleanup.KeepVersions == 0 {
		params.OlderThan = DefaultAge
	}
	// Read first: a job that plans from now on takes this version, or a later one.
	latest, err := lanceio.Open(ctx, uri)
	if err != nil {
		return lanceio.CleanupResult{}, nil, err
	}
	params.KeepFrom = min(latest.Version(), cmp.Or(params.KeepFrom, latest.Version()))
	needed, err := ledger.NeedsIn(ctx, uri, p.Job, p.Stage.Name)
	if err != nil {
		return lanceio.CleanupResult{}, nil, err
	}
	var holder string
	for _, needs := range needed {
		if params.Keep = append(params.Keep, needs.Also); needs.From != 0 && needs.From < params.KeepFrom {
			params.KeepFrom, holder = needs.From, needs.Job
		}
	}
	params.OtherFiles = func(ctx context.Context, removed, kept []uint64, candidates []string) ([]string, error) {
		return otherFiles(ctx, uri, removed, kept, candidates)
	}
	if holder != "" && wouldRemove(ctx, latest, params) {
		warnings = append(warnings, fmt.Sprintf("the unfinished job %q needs version %d and all later ones; finish it, or give it up with lanceflow gc", holder, params.KeepFrom))
	}
	removed, err := lanceio.Cleanup(ctx, uri, params)
	return removed, warnings, err
}

// wouldRemove reports whether the version KeepFrom is spared for that reason alone.
func wouldRemove(ctx context.Context, latest *lanceio.Dataset, params lanceio.CleanupParams) bool {
	versions, _ := latest.VersionsAfter(ctx, params.KeepFrom-1)
	return len(versions) > max(params.KeepVersions, 1) && time.Since(versions[0].Time) >= params.OlderThan
}

// otherFiles finds the lists of files and the assets that only removed versions name.
func otherFiles(ctx context.Context, uri string, removed, kept []uint64, candidates []string) ([]string, error) {
	folders, err := foldersIn(ctx, uri)
	if err != nil || len(folders) == 0 {
		return nil, err
	}
	unneeded := map[string]bool{}
	for _, key := range candidates {
		unneeded[key] = true
	}
	assets := newAssetFinder(uri, slices.DeleteFunc(folders, func(folder string) bool { return folder == filelist.Folder }))
	each := func(versions []uint64, use func(*lanceio.Dataset) error) error {
		for _, number := range slices.Backward(versions) {
			version, err := lanceio.Open(ctx, uri, lanceio.AtVersion(number))
			if err == nil {
				err = use(version)
			}
			if err != nil {
				return err
			}
		}
		return nil
	}
	// Fragments that the latest version has as they are cannot name anything that is to go.
	err = each(kept[len(kept)-1:], func(latest *lanceio.Dataset) error { assets.pass(latest); return nil })
	if err == nil {
		err = each(removed, func(version *lanceio.Dataset) error {
			lists, err := filelist.NamedBy(version)
			for _, key := range lists {
				unneeded[key] = true
			}
			return cmp.Or(err, assets.note(ctx, version, unneeded))
		})
	}
	if assets.forget(); err == nil && len(unneeded) > 0 {
		err = each(kept, func(version *lanceio.Dataset) error {
			lists, err := filelist.NamedBy(version)
			for _, key := range lists {
				delete(unneeded, key)
			}
			return cmp.Or(err, assets.strike(ctx, version, unneeded))
		})
	}
	return slices.Sorted(maps.Keys(unneeded)), err
}

// foldersIn lists those of a table's folders that may hold lists of files or assets.
func foldersIn(ctx context.Context, uri string) (folders []string, _ error) {
	store, err := storage.Open(ctx, uri)
	if err != nil {
		return nil, err
	}
	infos, err := store.List(ctx, "")
	for _, info := range infos {
		isLances := strings.HasPrefix(info.Key, "_") || info.Key == "data" || info.Key == "tree"
		if info.IsDir && (!isLances || info.Key == filelist.Folder) {
			folders = append(folders, info.Key)
		}
	}
	return folders, err
}
