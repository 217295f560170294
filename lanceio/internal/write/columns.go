package write

import (
	"slices"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/blobs"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/lanceio/internal/blobcolumn"
	"github.com/lanceflow/lanceflow/lanceio/internal/schema"
)

// reservedNames are the columns that Lance computes.
var reservedNames = []string{"_rowid", "_rowaddr", "_rowoffset", "_row_created_at_version", "_row_last_updated_at_version"}

// NewColumns converts columns that a dataset does not have yet.
func NewColumns(source *arrow.Schema, firstID int32, version schema.Version) (*schema.Schema, error) {
	for _, f := range source.Fields() {
		switch {
		case f.Name == "":
			return nil, failure.Invalid.Errorf("a column has no name: Lance needs one")
		case strings.ContainsAny(f.Name, ".`"):
			return nil, failure.Invalid.Errorf("column %q: Lance does not allow a dot or a backtick in a column's name, so rename it", f.Name)
		case slices.Contains(reservedNames, f.Name):
			return nil, failure.Invalid.Errorf("column %q: Lance reserves this name, so rename or drop it", f.Name)
		}
	}
	return schema.FromArrowFor(source, firstID, version)
}

func checkDistinct(source *arrow.Schema) error {
	if source == nil || source.NumFields() == 0 {
		return failure.Invalid.Errorf("there are no columns to write")
	}
	for _, f := range source.Fields() {
		if len(source.FieldIndices(f.Name)) > 1 {
			return failure.Invalid.Errorf("column %q appears twice: Lance needs distinct names", f.Name)
		}
	}
	return nil
}

func checkFits(given arrow.Field, stored *schema.Field) error {
	if err := stored.Check(); err != nil {
		return err
	}
	if stored.IsBlobV2() && blobs.IsText(given.Type) {
		return failure.Invalid.Errorf("column %q is text, and the dataset's holds blobs: name it in write.blobs if it has paths, or else cast it to binary", given.Name)
	}
	stored = (&schema.Schema{Fields: []*schema.Field{blobcolumn.GivenAs(stored, given.Type)}}).WithJSONText().Fields[0]
	if !arrowx.Castable(given.Type, stored.Type) {
		return failure.Invalid.Errorf("column %q is %s, which cannot become the dataset's %s without loss",
			given.Name, arrowx.FormatType(given.Type), arrowx.FormatType(stored.Type))
	}
	if ours, theirs, clash := arrowx.TensorClash(given, stored.Arrow()); clash {
		return failure.Invalid.Errorf("column %q has %s, but the dataset's has %s", given.Name, ours, theirs)
	}
	return nil
}

// stillFits reports whether files written for a field mean the same under its present definition, which may be nil.
func stillFits(written, present *schema.Field) bool {
	return present != nil && written.ID == present.ID && written.Name == present.Name &&
		written.LogicalType() == present.LogicalType() && (present.Nullable || !written.Nullable) &&
		written.IsBlob() == present.IsBlob() && written.IsPacked() == present.IsPacked() &&
		slices.EqualFunc(written.Children, present.Children, stillFits)
}
