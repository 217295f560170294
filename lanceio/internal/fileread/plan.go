package fileread

import (
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/lanceflow/lanceflow/lanceio/internal/fileread/arrays"
	"github.com/lanceflow/lanceflow/lanceio/internal/fileread/bound"
	"github.com/lanceflow/lanceflow/lanceio/internal/fileread/builder"
	"github.com/lanceflow/lanceflow/lanceio/internal/fileread/fault"
	"github.com/lanceflow/lanceflow/lanceio/internal/fileread/fetch"
	"github.com/lanceflow/lanceflow/lanceio/internal/fileread/layout"
	"github.com/lanceflow/lanceflow/lanceio/internal/schema"
)

// A starter begins to read some rows of a field.
type starter func(rows []Range) fetch.Stream

// planner ties the requested fields to the file's columns and to the vectors that they fill.
type planner struct {
	file     *File
	source   *fetch.Source
	mem      memory.Allocator
	columnOf map[int32]int32
	// mostNulls bounds the bytes that a field without a column takes in a batch.
	mostNulls int64
	// witnesses holds, for a struct none of whose requested fields is stored, a stored field
	// that is read only to learn which structs and lists there are.
	witnesses map[*schema.Field]*schema.Field
	columns   map[int32]*fetch.Column
	// used lists the columns to read.
	used []int32
}

// column returns the column of a field, if it has one.
func (p *planner) column(field *schema.Field) (int32, bool) {
	index, ok := p.columnOf[field.ID]
	if ok && index >= 0 && int(index) < len(p.file.fieldOf) && p.file.version > schema.V2_0 && len(field.Children) > 0 {
		// Some manifests list a parent under the column of its first leaf.
		return index, p.file.fieldOf[index].IsPacked()
	}
	return index, ok && index >= 0
}

// isLeaf reports whether a field's own column holds its values.
func (p *planner) isLeaf(field *schema.Field) bool {
	index, ok := p.column(field)
	return ok && (p.file.version > schema.V2_0 || len(p.file.fieldOf[index].Children) == 0 && len(field.Children) == 0 ||
		p.file.fieldOf[index].IsPacked())
}

// survey lists the columns that a field needs, and reports whether there are any.
func (p *planner) survey(field *schema.Field) (bool, error) {
	index, stored := p.column(field)
	if stored {
		if int(index) >= min(len(p.file.metadata), len(p.file.fieldOf)) {
			return false, fault.Damaged("it lacks column %d", index)
		}
		if feature := p.file.fieldOf[index].Unsupported; feature != "" {
			return false, fault.Unsupported("%s", feature)
		}
		p.used = append(p.used, index)
		if p.isLeaf(field) {
			return true, nil
		}
	}
	for _, child := range field.Children {
		found, err := p.survey(child)
		if err != nil {
			return false, err
		}
		stored = stored || found
	}
	if stored || field.Type.ID() != arrow.STRUCT {
		return stored, nil
	}
	for twin := range p.file.schema.All() {
		if twin.ID != field.ID || twin.Type.ID() != arrow.STRUCT {
			continue
		}
		for _, child := range twin.Children {
			if child.Check() != nil {
				continue
			}
			if found, err := p.survey(child); found || err != nil {
				p.witnesses[field] = child
				return found, err
			}
		}
	}
	return false, nil
}

// isStored reports whether survey found a column for a field or for a part of it.
func (p *planner) isStored(field *schema.Field) bool {
	_, ok := p.column(field)
	return ok || p.witnesses[field] != nil || slices.ContainsFunc(field.Children, p.isStored)
}

// eachStoredChild visits the children of a field that have columns, and makes the others read as null.
func (p *planner) eachStoredChild(field *schema.Field, dst *builder.Vector, visit func(*schema.Field, *builder.Vector) error) error {
	children := field.Children
	if witness := p.witnesses[field]; witness != nil {
		children = append(slices.Clone(children), witness)
		dst.Children = append(dst.Children, builder.New(p.mem, witness.Scanned().Type))
	}
	for i, child := range children {
		if !p.isStored(child) {
			dst.Children[i].MakeAbsent(p.mostNulls)
		} else if err := visit(child, dst.Children[i]); err != nil {
			return err
		}
	}
	return nil
}

// leaf returns the column that holds a field's values, which must have this many rows.
func (p *planner) leaf(field *schema.Field, dst *builder.Vector, rows int64) (*fetch.Column, error) {
	index, _ := p.column(field)
	stored := p.file.fieldOf[index]
	if stored.IsBlob() != field.IsBlob() || (stored.Type == schema.BlobDescriptor) != (field.Type == schema.BlobDescriptor) {
		return nil, fault.Unsupported("a column that is a blob in only one of the file and the dataset")
	}
	if field.Type.ID() == arrow.STRUCT {
		if err := p.unpack(field, stored, dst); err != nil {
			return nil, err
		}
	}
	if widest := max(p.source.Ceiling, bound.Width); dst.ValueSize() > widest || dst.Scratch().ValueSize() > widest {
		return nil, fault.RowTooLarge(widest)
	}
	return p.sized(index, rows)
}

func (p *planner) sized(index int32, rows int64) (*fetch.Column, error) {
	column := p.columns[index]
	if column.Rows() != rows {
		return nil, fault.Damaged("a column has %d rows instead of %d", column.Rows(), rows)
	}
	return column, nil
}

// unpack lines up the requested fields of a packed struct with those that its column stores.
func (p *planner) unpack(field, stored *schema.Field, dst *builder.Vector) error {
	if stored.Type.ID() != arrow.STRUCT {
		return fault.Damaged("a column of %s is read as %s", stored.Type, field.Type)
	}
	dst.Stored = nil
	found := make([]bool, len(field.Children))
	for _, part := range stored.Children {
		i := slices.IndexFunc(field.Children, func(child *schema.Field) bool {
			// Ids survive renaming, but a file that was written on its own may have others.
			return field.ID == stored.ID && child.ID == part.ID || field.ID != stored.ID && child.Name == part.Name
		})
		if i < 0 || found[i] {
			i = len(dst.Children)
			dst.Children = append(dst.Children, builder.New(p.mem, part.Type))
		} else {
			found[i] = true
		}
		if !isFlat(dst.Children[i]) {
			return fault.Unsupported("a packed struct with a field of %s", part.Type)
		}
		dst.Stored = append(dst.Stored, dst.Children[i])
	}
	for i := range found {
		if !found[i] {
			dst.Children[i].MakeAbsent(p.mostNulls)
		}
	}
	return nil
}

func isFlat(v *builder.Vector) bool {
	items, _ := v.Innermost()
	return items.Kind == builder.Fixed || items.Kind == builder.Bool || v.Kind == builder.Binary
}

// arrays plans a field of file version 2.0 that has this many values.
func (p *planner) arrays(field *schema.Field, dst *builder.Vector, rows int64) (starter, error) {
	index, hasColumn := p.column(field)
	if p.isLeaf(field) && (dst.Kind != builder.Struct || field.IsBlob() || p.file.fieldOf[index].IsPacked()) {
		column, err := p.leaf(field, dst, rows)
		open := arrays.Values(dst)
		if field.IsBlob() {
			open = arrays.Blobs(dst, p.file.name)
		}
		return func(rows []Range) fetch.Stream { return p.source.Scan(column, rows, open) }, err
	}
	if dst.Kind == builder.Struct {
		return p.arraysOfFields(field, dst, rows)
	}
	if dst.Kind != builder.List || !hasColumn {
		return nil, fault.Damaged("its columns do not match the type %s", field.Type)
	}
	column, err := p.sized(index, rows)
	if err != nil {
		return nil, err
	}
	list, err := arrays.NewList(dst, column)
	if err != nil {
		return nil, err
	}
	list.StartItems = func([]Range) fetch.Stream { return fetch.Group{} }
	err = p.eachStoredChild(field, dst, func(child *schema.Field, dst *builder.Vector) (err error) {
		list.StartItems, err = p.arrays(child, dst, list.Items)
		return err
	})
	return func(rows []Range) fetch.Stream { return p.source.Scan(column, rows, list.Open) }, err
}

func (p *planner) arraysOfFields(field *schema.Field, dst *builder.Vector, rows int64) (starter, error) {
	var starters []starter
	err := p.eachStoredChild(field, dst, func(child *schema.Field, dst *builder.Vector) error {
		start, err := p.arrays(child, dst, rows)
		starters = append(starters, start)
		return err
	})
	return func(rows []Range) fetch.Stream { return &arrays.Struct{Vector: dst, Fields: startAll(starters, rows)} }, err
}

func startAll(starters []starter, rows []Range) fetch.Group {
	group := make(fetch.Group, len(starters))
	for i, start := range starters {
		group[i] = start(rows)
	}
	return group
}

// layouts plans a field of file version 2.1 or later, below the steps of its parents.
// Those that are still owned go to the field's first leaf.
func (p *planner) layouts(field *schema.Field, dst *builder.Vector, parents []layout.Step) ([]starter, error) {
	path := append(slices.Clone(parents), layout.Step{Vector: dst, Nullable: field.Nullable || dst.Kind == builder.Dictionary, Owned: true})
	if _, ok := p.column(field); ok {
		start, err := p.layoutLeaf(field, path)
		return []starter{start}, err
	}
	var starters []starter
	err := p.eachStoredChild(field, dst, func(child *schema.Field, dst *builder.Vector) error {
		more, err := p.layouts(child, dst, path)
		starters = append(starters, more...)
		for i := range path {
			path[i].Owned = false
		}
		return err
	})
	return starters, err
}

func (p *planner) layoutLeaf(field *schema.Field, path []layout.Step) (starter, error) {
	leaf := &layout.Leaf{Path: make([]*layout.Step, len(path))}
	if field.IsBlob() {
		leaf.BlobPath = &p.file.name
	}
	// A column under fixed-size lists of structs has a row for each of their items.
	scale := int64(1)
	for i, step := range slices.Backward(path) {
		switch parent := i < len(path)-1; {
		case parent && step.Vector.Kind == builder.FixedList:
			if scale *= int64(step.Vector.Width); scale > 1<<31 || p.file.rows > maxRows/scale {
				return nil, fault.Damaged("its fixed-size lists are too large")
			}
		case !parent && step.Vector.Kind == builder.List:
			return nil, fault.Damaged("its columns do not match the type %s", field.Type)
		case step.Vector.Kind == builder.List && scale > 1:
			return nil, fault.Unsupported("a fixed-size list of structs inside a list")
		}
		step.Stride = scale
		leaf.Path[i] = &step
	}
	column, err := p.leaf(field, path[len(path)-1].Vector, p.file.rows*scale)
	return func(rows []Range) fetch.Stream {
		if scale == 1 {
			return p.source.Scan(column, rows, leaf.Open)
		}
		items := make([]Range, len(rows))
		for i, r := range rows {
			items[i] = Range{Start: r.Start * scale, End: r.End * scale}
		}
		return scaled{p.source.Scan(column, items, leaf.Open), scale}
	}, err
}

// scaled is a Stream with a fixed number of stored rows for each of its own.
type scaled struct {
	items fetch.Stream
	scale int64
}

func (s scaled) Fill(rows, limit int64) (int64, error) {
	items, err := s.items.Fill(rows*s.scale, limit)
	return items / s.scale, err
}

// plan returns the starter of a top-level field.
func (p *planner) plan(field *schema.Field, dst *builder.Vector) (starter, error) {
	switch {
	case !p.isStored(field):
		dst.MakeAbsent(p.mostNulls)
		return func([]Range) fetch.Stream { return fetch.Group{} }, nil
	case p.file.version == schema.V2_0:
		return p.arrays(field, dst, p.file.rows)
	}
	starters, err := p.layouts(field, dst, nil)
	return func(rows []Range) fetch.Stream { return startAll(starters, rows) }, err
}
