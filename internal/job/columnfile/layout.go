// Package columnfile writes the data file that gives a fragment new columns, or new values in some that it has.
package columnfile

import (
	"slices"

	"github.com/RoaringBitmap/roaring/v2/roaring64"
	"github.com/apache/arrow-go/v18/arrow"

	"github.com/lanceflow/lanceflow/internal/foundation/blobs"
	"github.com/lanceflow/lanceflow/internal/job/flow"
	"github.com/lanceflow/lanceflow/lanceio"
	"github.com/lanceflow/lanceflow/pipeline"
)

// Layout is what the files of one plan share.
type Layout struct {
	io       pipeline.IO
	plan     *lanceio.WritePlan
	stored   *arrow.Schema
	existing []string
	columns  []column
	hasBlobs bool
	// fillsNew is set when even a fragment with no row read needs a file, and changesOmitted when one
	// with all its read rows omitted does.
	fillsNew, changesOmitted bool
}

// NewLayout checks the fill. Existing are those of the plan's columns that the dataset has already.
func NewLayout(write pipeline.Write, plan *lanceio.WritePlan, existing []string) (*Layout, error) {
	l := &Layout{io: write.IO, plan: plan, stored: plan.Schema(), existing: existing}
	fills, err := Fills(write, l.stored)
	if err != nil {
		return nil, err
	}
	fields := l.stored.Fields()
	for i, field := range fields {
		c := newColumn(field, fills[i], slices.Contains(existing, field.Name), plan.StorageVersion())
		if blobs.IsMarked(field) {
			fields[i].Type, l.hasBlobs = blobs.ValueType, true
			if c, err = c.asBlobs(); err != nil {
				return nil, err
			}
		}
		l.columns = append(l.columns, c)
		l.fillsNew = l.fillsNew || !c.exists && !c.fillsNull
		l.changesOmitted = l.changesOmitted || c.exists && (!c.fillsNull || write.Mode.AddColumns.Replace)
	}
	l.stored = arrow.NewSchema(fields, new(l.stored.Metadata()))
	return l, nil
}

// FillsNew reports whether every fragment needs a file, because a new column's fill is not null.
func (l *Layout) FillsNew() bool { return l.fillsNew }

// Fill returns a column's fill as it is stored, in an array of one value that the layout owns.
func (l *Layout) Fill(name string) arrow.Array { return l.column(name).fill }

// Storable returns a column's values as they are stored, and takes over the reference to them.
func (l *Layout) Storable(name string, values arrow.Array) arrow.Array {
	return l.column(name).storable(values)
}

func (l *Layout) column(name string) column { return l.columns[l.stored.FieldIndices(name)[0]] }

// ReadRows holds the addresses of the rows that a stage read. In a column that exists,
// those that the steps omitted get the fill, and all others keep their values.
type ReadRows = roaring64.Bitmap

// column is one of the stored columns.
type column struct {
	// fill and padding, the value of a deleted row, are arrays of one value.
	fill, padding     arrow.Array
	fillsNull, exists bool
	// noNullStructs is set when a null struct must be stored as a struct of nulls.
	noNullStructs bool
}

func newColumn(field arrow.Field, fill arrow.Array, exists bool, fileVersion string) column {
	c := column{fillsNull: fill.NullN() > 0, exists: exists, noNullStructs: flow.LacksNullStructs(fileVersion)}
	c.fill, c.padding = c.storable(fill), c.storable(padding(field))
	return c
}

// storable takes over the reference to values.
func (c column) storable(values arrow.Array) arrow.Array {
	if !c.noNullStructs {
		return values
	}
	defer values.Release()
	return flow.WithoutNullStructs(values)
}
