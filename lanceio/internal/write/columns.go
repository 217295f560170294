package write

import (
	"slices"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/lanceflow/lanceflow/internal/arrowx"
	"github.com/lanceflow/lanceflow/internal/failure"
	"github.com/lanceflow/lanceflow/lanceio/internal/manifest"
	"github.com/lanceflow/lanceflow/lanceio/internal/schema"
)

// reservedNames are the columns that Lance computes.
var reservedNames = []string{"_rowid", "_rowaddr", "_rowoffset", "_row_created_at_version", "_row_last_updated_at_version"}

// NewColumns converts columns that a dataset does not have yet.
func NewColumns(source *arrow.Schema, firstID int32) (*schema.Schema, error) {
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
	return schema.FromArrow(source, firstID)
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

// appendColumns returns the dataset's columns that source has. The others get no file, and so read as null.
func appendColumns(source *arrow.Schema, dataset *schema.Schema) (*schema.Schema, error) {
	for _, f := range source.Fields() {
		if dataset.Column(f.Name) == nil {
			return nil, failure.Invalid.Errorf("column %q is not in the dataset%s", f.Name, arrowx.Suggest(f.Name, dataset.Names()))
		}
	}
	written := &schema.Schema{Metadata: dataset.Metadata}
	for _, stored := range dataset.Fields {
		if given, ok := source.FieldsByName(stored.Name); ok {
			if err := checkFits(given[0], stored); err != nil {
				return nil, err
			}
			written.Fields = append(written.Fields, stored)
		} else if !stored.Nullable {
			return nil, failure.Invalid.Errorf("column %q is missing, and the dataset does not allow nulls in it", stored.Name)
		}
	}
	return written, nil
}

func checkFits(given arrow.Field, stored *schema.Field) error {
	if err := stored.Check(); err != nil {
		return err
	}
	stored = (&schema.Schema{Fields: []*schema.Field{stored}}).WithJSONText().Fields[0]
	if !arrowx.Castable(given.Type, stored.Type) {
		return failure.Invalid.Errorf("column %q is %s, which cannot become the dataset's %s without loss",
			given.Name, arrowx.FormatType(given.Type), arrowx.FormatType(stored.Type))
	}
	if ours, theirs, clash := arrowx.TensorClash(given, stored.Arrow()); clash {
		return failure.Invalid.Errorf("column %q has %s, but the dataset's has %s", given.Name, ours, theirs)
	}
	return nil
}

// planColumns decides the fields of an add-columns write: new ones from FirstNewField on, and those that it replaces.
func (p *Plan) planColumns(source *arrow.Schema, read *manifest.Manifest, params Params) error {
	if read.LiveRows() == 0 {
		return failure.Invalid.Errorf("%s has no rows to add columns to", p.URI)
	}
	p.Replace, p.FirstNewField, p.schema = params.ReplaceColumns, read.NextFieldID(), &schema.Schema{}
	for _, f := range read.Fragments {
		p.LastFragment = max(p.LastFragment, f.Id)
	}
	nextID := p.FirstNewField
	for _, given := range source.Fields() {
		stored := read.Schema.Column(given.Name)
		if stored != nil && !p.Replace {
			return failure.Conflict.Errorf("column %q already exists in %s", given.Name, p.URI)
		} else if stored != nil {
			if err := checkFits(given, stored); err != nil {
				return err
			}
			p.schema.Fields = append(p.schema.Fields, stored)
			continue
		}
		// Rows that others append, even with an earlier schema in hand, have no value in a new column.
		given.Nullable = true
		added, err := NewColumns(arrow.NewSchema([]arrow.Field{given}, nil), nextID)
		if err != nil {
			return err
		}
		p.schema.Fields, nextID = append(p.schema.Fields, added.Fields...), added.MaxID()+1
	}

	if p.Inputs = params.InputColumns; p.Inputs == nil {
		p.Inputs = read.Schema.Names()
	}
	for _, name := range p.Inputs {
		if read.Schema.Column(name) == nil {
			return failure.Invalid.Errorf("input column %q is not in version %d of %s%s", name, read.Version, p.URI, arrowx.Suggest(name, read.Schema.Names()))
		}
	}
	return nil
}

// splitColumns separates an add-columns write's fields into those that exist already and those that it adds.
func (p *Plan) splitColumns() (replaced, added *schema.Schema) {
	replaced, added = &schema.Schema{}, &schema.Schema{}
	for _, f := range p.schema.Fields {
		if f.ID < p.FirstNewField {
			replaced.Fields = append(replaced.Fields, f)
		} else {
			added.Fields = append(added.Fields, f)
		}
	}
	return replaced, added
}

// stillFits reports whether files written for a field mean the same under its present definition, which may be nil.
func stillFits(written, present *schema.Field) bool {
	return present != nil && written.ID == present.ID && written.Name == present.Name &&
		written.LogicalType() == present.LogicalType() && (present.Nullable || !written.Nullable) &&
		written.IsBlob() == present.IsBlob() && written.IsPacked() == present.IsPacked() &&
		slices.EqualFunc(written.Children, present.Children, stillFits)
}

// warnOfStructVectors tells of new columns that LanceDB writes but cannot read beside others.
func (p *Plan) warnOfStructVectors() {
	if p.Mode == Append || p.Mode != AddColumns && len(p.schema.Fields) == 1 {
		return
	}
	for _, column := range p.schema.Fields {
		if slices.ContainsFunc(slices.Collect(column.All()), func(f *schema.Field) bool {
			return f.Type.ID() == arrow.FIXED_SIZE_LIST && len(f.Children) > 0
		}) {
			p.warn("column %q has a fixed-size list of structs, which LanceDB can read only apart from other columns: a plain list avoids that", column.Name)
		}
	}
}
