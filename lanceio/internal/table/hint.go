package table

import (
	"context"
	"fmt"

	"github.com/lanceflow/lanceflow/lanceio/internal/manifest"
)

// hintKey is where official Lance notes its last commit, in a local folder and on S3 Express. While the hint is there,
// an open handle seeks newer versions by trying numbers in turn, and commits under the first that is free. If the hint
// is stale, that may be one that clean-up has freed, and the commit is lost.
//
// Without a hint Lance lists the versions. So we remove it and never write it: a write could be overtaken by an older
// one, or be lost in a crash.
const hintKey = manifest.VersionsDir + "/latest_version_hint.json"

// removeHint removes the hint, if the listing shows one.
func (t *Table) removeHint(ctx context.Context, l *Listing) error {
	if !l.hinted {
		return nil
	}
	if err := t.Store.Delete(ctx, hintKey); err != nil {
		return fmt.Errorf("remove the version hint of official Lance: %w", err)
	}
	return nil
}
