package assetio

import (
	"cmp"
	"slices"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/foundation/storage"
)

const (
	layoutFiles = "files"
	layoutBlobs = "blobs"

	missingError   = "error"
	missingSetNull = "set_null"
	missingDropRow = "drop_row"
)

// Options says which columns hold assets and how they are stored. Zero values select the defaults.
type Options struct {
	Columns []string
	// Layout is "files", the default, or "blobs".
	Layout string
	// Missing is what becomes of an asset whose file is absent: "error", the default, "set_null" or "drop_row".
	Missing string
	// TargetBytes is the size of a block of blobs, 1 GiB by default.
	TargetBytes int64
	// MaxInFlight is the most assets copied at once, 16 by default.
	MaxInFlight int
	Upload      storage.WriteOptions
}

func (o Options) resolve() (Options, error) {
	o.Layout, o.Missing = cmp.Or(o.Layout, layoutFiles), cmp.Or(o.Missing, missingError)
	o.TargetBytes, o.MaxInFlight = cmp.Or(o.TargetBytes, 1<<30), cmp.Or(o.MaxInFlight, 16)
	switch {
	case len(o.Columns) == 0:
		return o, failure.Invalid.Errorf("assets: no column is named")
	case len(slices.Compact(slices.Sorted(slices.Values(o.Columns)))) < len(o.Columns):
		return o, failure.Invalid.Errorf("assets: a column is named twice in %q", o.Columns)
	case o.Layout != layoutFiles && o.Layout != layoutBlobs:
		return o, failure.Invalid.Errorf("assets: the layout is files or blobs, not %q", o.Layout)
	case o.Missing != missingError && o.Missing != missingSetNull && o.Missing != missingDropRow:
		return o, failure.Invalid.Errorf("assets: missing is error, set_null or drop_row, not %q", o.Missing)
	case o.TargetBytes < 0 || o.MaxInFlight < 0:
		return o, failure.Invalid.Errorf("assets: target_bytes and max_in_flight must be positive")
	}
	return o, nil
}
