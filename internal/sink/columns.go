package sink

import (
	"context"
	"slices"
	"sync"

	"github.com/RoaringBitmap/roaring/v2/roaring64"
	"github.com/apache/arrow-go/v18/arrow"

	"github.com/lanceflow/lanceflow/expr"
	"github.com/lanceflow/lanceflow/internal/arrowx"
	"github.com/lanceflow/lanceflow/internal/failure"
	"github.com/lanceflow/lanceflow/internal/ledger"
	"github.com/lanceflow/lanceflow/lanceio"
	"github.com/lanceflow/lanceflow/pipeline"
)

// readRows holds the addresses of the rows that a stage read. In a column that exists,
// those that the steps omitted get the fill, and all others keep their values.
type readRows = roaring64.Bitmap

// columnPlan says what an add-columns stage puts in the rows that it does not compute.
type columnPlan struct {
	columns []column
	// fillsNew is set when even a fragment with no row read needs a file, and changesOmitted when one
	// with all its read rows omitted does.
	fillsNew, changesOmitted bool

	mu        sync.Mutex
	base      *lanceio.Dataset
	fragments map[uint64]lanceio.Fragment
	latest    latestLook
}

// column is one of the stored columns.
type column struct {
	// fill and padding, the value of a deleted row, are arrays of one value.
	fill, padding     arrow.Array
	fillsNull, exists bool
	// hollow is set when a null struct must be stored as a struct of nulls.
	hollow bool
}

func newColumn(field arrow.Field, fill arrow.Array, exists bool, fileVersion string) column {
	c := column{fillsNull: fill.NullN() > 0, exists: exists, hollow: lacksNullStructs(fileVersion)}
	c.fill, c.padding = c.storable(fill), c.storable(padding(field))
	return c
}

// storable takes over the reference to values.
func (c column) storable(values arrow.Array) arrow.Array {
	if !c.hollow {
		return values
	}
	defer values.Release()
	return withoutNullStructs(values)
}

func keepsValues(write pipeline.Write) bool {
	options := write.Mode.AddColumns
	return options != nil && (options.OnlyMissing || options.Replace)
}

// existingColumns returns the columns to write that the dataset has, if the mode allows any.
func existingColumns(write pipeline.Write, schema *arrow.Schema) ([]string, error) {
	existing := slices.DeleteFunc(slices.Clone(write.Columns), func(name string) bool { return !schema.HasField(name) })
	if len(existing) == 0 {
		return nil, nil
	}
	if !keepsValues(write) {
		return nil, failure.Conflict.Errorf("column %q already exists in %s; choose another name, or use mode: {add_columns: {only_missing: true}} or {replace: true}", existing[0], write.URI)
	}
	return existing, nil
}

// checkKeepable refuses a column that a scan gives in another form than it is written in.
func checkKeepable(scanned, stored *arrow.Schema) error {
	for _, field := range stored.Fields() {
		if found, ok := scanned.FieldsByName(field.Name); ok && !arrowx.SameType(found[0].Type, field.Type) {
			return failure.Unsupported.Errorf("column %q holds Lance blobs, which only_missing and replace cannot rewrite; write a new column instead", field.Name)
		}
	}
	return nil
}

func newColumnPlan(write pipeline.Write, stored *arrow.Schema, layout Layout) (*columnPlan, error) {
	fills, err := fillValues(write, stored)
	if err != nil {
		return nil, err
	}
	p := &columnPlan{}
	for i, field := range stored.Fields() {
		c := newColumn(field, fills[i], slices.Contains(layout.Existing, field.Name), layout.Dataset.StorageVersion())
		p.columns = append(p.columns, c)
		p.fillsNew = p.fillsNew || !c.exists && !c.fillsNull
		p.changesOmitted = p.changesOmitted || c.exists && (!c.fillsNull || write.Mode.AddColumns.Replace)
	}
	return p, nil
}

// base returns the version that the columns are computed for.
func (s *Sink) base(ctx context.Context) (*lanceio.Dataset, error) {
	p := s.columns
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.base == nil {
		base, err := lanceio.Open(ctx, s.write.URI, lanceio.AtVersion(s.ReadVersion()))
		if err != nil {
			return nil, err
		}
		p.base, p.fragments = base, map[uint64]lanceio.Fragment{}
		for _, fragment := range base.Fragments() {
			p.fragments[fragment.ID] = fragment
		}
	}
	return p.base, nil
}

// FillsUnreadRows reports whether a fragment that no shard reads needs a file.
func (s *Sink) FillsUnreadRows() bool { return s.columns != nil && s.columns.fillsNew }

// KeptValues stands for the size of a fragment and the values that it keeps.
func (s *Sink) KeptValues(ctx context.Context, fragment uint64) (string, error) {
	base, err := s.base(ctx)
	if err != nil {
		return "", err
	}
	return base.Fingerprint(fragment, append([]string{}, s.layout.Existing...)), nil
}

// Deletions stands for the rows of a fragment that are deleted.
func (s *Sink) Deletions(ctx context.Context, fragment uint64) (string, error) {
	if _, err := s.base(ctx); err != nil {
		return "", err
	}
	return s.columns.fragments[fragment].DeletionFile, nil
}

// FillKey stands for the fill, which [Sink.Fingerprint] leaves out. It is empty for null.
func (s *Sink) FillKey() string {
	if options := s.write.Mode.AddColumns; options != nil && options.Fill != nil {
		return ledger.Digest(options.Fill)
	}
	return ""
}

// IsRepeatable reports whether an add-columns stage, whose steps get these inputs, does no harm if it has committed already.
func IsRepeatable(ctx context.Context, write pipeline.Write, inputs *arrow.Schema) (bool, error) {
	if keepsValues(write) {
		return write.Mode.AddColumns.OnlyMissing || !slices.ContainsFunc(write.Columns, inputs.HasField), nil
	}
	latest, err := lanceio.Open(ctx, write.URI)
	return err == nil && slices.ContainsFunc(write.Columns, func(name string) bool { return !latest.Schema().HasField(name) }), err
}

// MissingRows returns the conditions that only_missing puts on the rows of a version, which has this schema.
func MissingRows(ctx context.Context, write pipeline.Write, version uint64, schema *arrow.Schema) ([]expr.Expr, error) {
	if options := write.Mode.AddColumns; options == nil || !options.OnlyMissing {
		return nil, nil
	}
	var conditions []expr.Expr
	for _, field := range schema.Fields() {
		if !slices.Contains(write.Columns, field.Name) {
			continue
		}
		missing := expr.IsNull(expr.Field(field.Name))
		if field.Type.ID() == arrow.STRUCT {
			base, err := lanceio.Open(ctx, write.URI, lanceio.AtVersion(version))
			if err != nil {
				return nil, err
			}
			if lacksNullStructs(base.StorageVersion()) {
				missing = expr.And(nullLeaves(field.Type, field.Name)...)
			}
		}
		conditions = append(conditions, missing)
	}
	return conditions, nil
}

func nullLeaves(t arrow.DataType, path ...string) (conditions []expr.Expr) {
	parent, ok := t.(*arrow.StructType)
	if !ok {
		return []expr.Expr{expr.IsNull(expr.Field(path[0], path[1:]...))}
	}
	for _, field := range parent.Fields() {
		conditions = append(conditions, nullLeaves(field.Type, append(slices.Clip(path), field.Name)...)...)
	}
	return conditions
}
