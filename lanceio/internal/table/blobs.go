package table

import (
	"context"
	"strings"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/foundation/location"
	"github.com/lanceflow/lanceflow/internal/foundation/storage"
)

// LocateBlob finds the file that a reference names, which may be one of the table's own in a caller's bucket.
func (t *Table) LocateBlob(ctx context.Context, path string) (storage.Store, string, error) {
	const maxPathBytes = 4096
	if key, own := strings.CutPrefix(path, t.data.URI("")+"/"); own && t.access.Bucket != nil {
		return t.data, key, nil
	} else if len(path) > maxPathBytes || !location.IsAbs(path) {
		return nil, "", failure.BadInput.Errorf("%.200q is no absolute path or URI: put its folder in front, or cast text that is itself the blob to binary", path)
	} else if err := location.Check(path); err != nil {
		return nil, "", failure.BadInput.Errorf("%w", err)
	}
	dir, name := location.Split(path)
	store, err := t.access.external(ctx, dir)
	return store, name, err
}
