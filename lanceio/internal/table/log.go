package table

import (
	"context"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/lanceio/internal/manifest"
)

// logDir has a folder for each shard of a write-ahead log, which a writer makes before it accepts a row.
const logDir = "_mem_wal"

// CheckLog refuses a version whose write-ahead log may hold rows. Those are in no manifest, and take the place of
// the rows with their keys: a scan would miss them, and they would hide what a write adds.
func (t *Table) CheckLog(ctx context.Context, m *manifest.Manifest) error {
	present, elsewhere, err := m.Log()
	if err != nil || !present {
		return err
	}
	if !elsewhere {
		if shards, err := t.Store.List(ctx, logDir); err != nil || len(shards) == 0 {
			return err
		}
	}
	return failure.Unsupported.Errorf("%s has a write-ahead log (index %s) that may hold its newest rows, which is not supported: "+
		"use LanceDB to copy its rows to a table without one", t.URI, manifest.LogIndex)
}
