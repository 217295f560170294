package lanceio

import (
	"context"
	"slices"
	"time"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/lanceio/internal/remap"
	"github.com/lanceflow/lanceflow/lanceio/internal/table"
)

// UpdateConfig sets and removes configuration keys on top of the latest version, and returns the version that this
// makes. It fails with a [ConflictError] if a commit since d changed one of the same keys.
//
// These keys make every writer, official Lance included, remove old versions after a commit:
//
//	lance.auto_cleanup.interval          clean up when the version is a multiple of this, such as 20
//	lance.auto_cleanup.older_than        keep versions younger than this, such as 14days
//	lance.auto_cleanup.retain_versions   keep this many of the latest versions
func (d *Dataset) UpdateConfig(ctx context.Context, set map[string]string, remove ...string) (*Dataset, error) {
	m, err := d.table.UpdateConfig(ctx, d.manifest, set, remove)
	if err != nil {
		return nil, exported(err)
	}
	return &Dataset{table: d.table, manifest: m, warnings: d.table.TryCleanup(ctx, m)}, nil
}

// CleanupParams says which versions [Cleanup] removes: those that no field spares. It always spares the latest,
// those with a tag or a branch, and those that indexes need to catch up with a compaction.
type CleanupParams struct {
	// OlderThan spares younger versions, and KeepVersions so many of the latest.
	OlderThan    time.Duration
	KeepVersions int
	// KeepFrom, unless it is 0, spares that version and all later ones. Keep spares single ones.
	KeepFrom uint64
	Keep     []uint64
	// DryRun only counts.
	DryRun bool
	// OtherFiles, if set, returns the files that rows or metadata of the removed versions name, and those of the kept
	// ones do not, by their keys in the dataset's folder. It also judges the candidates of an interrupted clean-up.
	OtherFiles func(ctx context.Context, removed, kept []uint64, candidates []string) ([]string, error)
}

// CleanupResult counts what [Cleanup] removed. Files and Bytes include the versions' manifests.
type CleanupResult struct {
	Versions, Files int
	Bytes           int64
}

// Cleanup removes old versions, and the files that only they name. It never removes a file that no version has named,
// which may be a running job's. If it is interrupted, the next one finishes its work.
func Cleanup(ctx context.Context, uri string, params CleanupParams, options ...Option) (CleanupResult, error) {
	if params.OlderThan < 0 || params.KeepVersions < 0 {
		return CleanupResult{}, failure.Invalid.Errorf("a clean-up's age and number of versions cannot be negative")
	}
	d, err := Open(ctx, uri, options...)
	if err != nil {
		return CleanupResult{}, err
	}
	pending, err := remap.PendingIn(d.manifest)
	if err != nil {
		return CleanupResult{}, err
	}
	for _, version := range pending.Versions {
		params.Keep = append(slices.Clip(params.Keep), version-1, version)
	}
	removed, err := d.table.Cleanup(ctx, d.manifest, table.Removal(params))
	return CleanupResult(removed), err
}

// MigrateManifestPaths renames a dataset's manifests to the V2 scheme, with which official Lance finds the latest
// version in one request. Nobody else may use the dataset meanwhile. If it is interrupted, run it again.
func MigrateManifestPaths(ctx context.Context, uri string, options ...Option) error {
	t, err := openTable(ctx, uri, options)
	if err != nil {
		return err
	}
	return t.MigrateNames(ctx)
}

func openTable(ctx context.Context, uri string, options []Option) (*table.Table, error) {
	access, err := accessOnly(options)
	if err != nil {
		return nil, err
	}
	return table.Open(ctx, uri, access)
}
