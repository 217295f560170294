package lanceio

import (
	"context"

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
