package filewrite

import (
	"errors"
	"fmt"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/lanceio/internal/blobcolumn"
	"github.com/lanceflow/lanceflow/lanceio/internal/filewrite/page"
	"github.com/lanceflow/lanceflow/lanceio/internal/schema"
)

// maxFixedWidth keeps a value's size in bits, with its bitmaps, within the 32 bits that a page gives it.
const maxFixedWidth = 256 << 20

// planColumns makes the file's columns, in the order in which readers expect them.
func (w *Writer) planColumns() error {
	if w.version < schema.V2_0 || w.version > schema.V2_2 {
		return failure.Unsupported.Errorf("Lance file version %s is not supported", w.version)
	}
	if len(w.schema.Fields) == 0 {
		return failure.Invalid.Errorf("a Lance file needs at least one column")
	}
	for _, field := range w.schema.Fields {
		if err := field.Check(); err != nil {
			return err
		}
		nodes, err := w.planField(field, field.Name, nil, page.Hints{})
		if err != nil {
			return err
		}
		w.nodes = append(w.nodes, nodes)
	}
	return nil
}

func (w *Writer) addColumn(field *schema.Field, column storedColumn) {
	w.columns, w.fieldIDs = append(w.columns, column), append(w.fieldIDs, field.ID)
}

// planField returns one node in 2.0. From 2.1 on it returns one for each leaf, bound at the first of above.
func (w *Writer) planField(field *schema.Field, path string, above []layer, hints page.Hints) ([]node, error) {
	hints, err := hints.With(field.Metadata)
	if err != nil {
		return nil, failure.Invalid.Errorf("column %q: %w", path, err)
	}
	self := newLayer(field, path, 0)
	if err := w.checkNesting(self, above); err != nil {
		return nil, failure.Unsupported.Errorf("column %q: %w", path, err)
	}
	if len(field.Children) == 0 || field.IsPacked() {
		leaf, err := w.planLeaf(self, above, hints)
		if err != nil {
			return nil, failure.Unsupported.Errorf("column %q: %w", path, err)
		}
		return []node{leaf}, nil
	}

	lists := &listColumn{layer: self, writer: w, ends: vector[int]{arena: w.arena}}
	structs := &structColumn{layer: self, writer: w}
	if w.version == schema.V2_0 && self.isList() {
		w.addColumn(field, lists)
	} else if w.version == schema.V2_0 {
		w.addColumn(field, structs)
	}
	var nodes []node
	for i, child := range field.Children {
		self.child = i
		below, err := w.planField(child, path+"."+child.Name, append(slices.Clip(above), self), hints)
		if err != nil {
			return nil, err
		}
		nodes = append(nodes, below...)
	}
	switch {
	case w.version > schema.V2_0:
		return nodes, nil
	case self.isList():
		lists.item = nodes[0]
		return []node{lists}, nil
	}
	structs.fields = nodes
	return []node{structs}, nil
}

func isStructVector(l layer) bool {
	return l.field.Type.ID() == arrow.FIXED_SIZE_LIST && len(l.field.Children) > 0
}

func (w *Writer) checkNesting(l layer, above []layer) error {
	inList := slices.ContainsFunc(above, func(l layer) bool { return l.isList() })
	inVector := slices.ContainsFunc(above, isStructVector)
	switch id := l.field.Type.ID(); {
	case id == arrow.MAP && w.version < schema.V2_2:
		return fmt.Errorf("a map needs Lance file version 2.2, not %s", w.version)
	case isStructVector(l) && w.version < schema.V2_2:
		return fmt.Errorf("a fixed-size list of structs needs Lance file version 2.2, not %s", w.version)
	case isStructVector(l) && inList, l.isList() && inVector:
		return errors.New("a fixed-size list of structs can neither hold a list nor lie in one")
	case id == arrow.STRUCT && len(l.field.Children) == 0:
		return errors.New("a struct needs at least one field")
	case l.field.IsBlobV2() && w.version < schema.V2_2:
		return fmt.Errorf("a Blob V2 column needs Lance file version 2.2, not %s", w.version)
	case l.field.IsBlob() && !l.field.IsBlobV2() && w.version >= schema.V2_2:
		// Official Lance would append Blob V2 values to such a column, and then fail to read them.
		return errors.New("a classic blob (lance-encoding:blob) needs Lance file version 2.0 or 2.1, because 2.2 has only Blob V2")
	case l.field.IsBlob() && (inList || inVector):
		return errors.New("a blob (lance-encoding:blob) cannot lie in a list")
	}
	return nil
}

func (w *Writer) planLeaf(leaf layer, above []layer, hints page.Hints) (node, error) {
	source, format, err := w.newSource(leaf.field)
	if err != nil {
		return nil, err
	}
	if w.version == schema.V2_0 {
		above = nil
	}
	c := &column{
		Column: page.Column{Hints: hints, Blob: leaf.field.IsBlob() && !leaf.field.IsBlobV2()},
		writer: w, layers: append(slices.Clone(above), leaf), source: source,
		rep: vector[byte]{arena: w.arena}, def: vector[byte]{arena: w.arena}, values: newValueBuffer(w.arena, format),
	}
	inherited := false
	for _, l := range c.layers {
		nullable := inherited || l.field.Nullable
		c.Layers = slices.Insert(c.Layers, 0, page.Layer{List: l.isList(), Vector: isStructVector(l), Nullable: nullable})
		inherited = nullable && !l.isList()
	}
	rep, scale := byte(0), 1
	for i := range slices.Backward(c.layers) {
		l := &c.layers[i]
		if l.isList() {
			rep++
		}
		scale *= max(l.dim, 1)
		l.rep, l.scale = rep, scale
	}
	for i, null := range page.NullLevels(c.Layers) {
		c.layers[len(c.layers)-1-i].null = null
	}
	w.addColumn(leaf.field, c)
	if w.version == schema.V2_0 && leaf.field.IsPacked() {
		return packedColumn{c}, nil
	}
	return c, nil
}

func (w *Writer) newSource(field *schema.Field) (source, *page.Format, error) {
	switch {
	case field.Type.ID() == arrow.NULL:
		return nullSource{}, &page.Format{Null: true}, nil
	case field.IsBlobV2():
		if err := blobcolumn.Check(field); err != nil {
			return nil, nil, err
		}
		return w.newSource(field.Described())
	case field.IsBlob():
		return &blobSource{version: w.version}, blobFormat, nil
	case field.IsPacked():
		packed, err := newPackedSource(field, w.version)
		if err != nil {
			return nil, nil, err
		}
		return packed, packed.format, nil
	}
	if t, ok := field.Type.(*arrow.DictionaryType); ok {
		if dictionary := newDictionarySource(t, w.version); dictionary != nil {
			return dictionary, dictionary.indexFormat, nil
		}
	}
	plain, format := newPlainSource(field.Type)
	switch {
	case plain == nil:
		return nil, nil, fmt.Errorf("the type %s cannot be stored in Lance", field.Type)
	case format.Width > maxFixedWidth:
		return nil, nil, fmt.Errorf("a value of fixed size may take at most %d bytes", maxFixedWidth)
	case format.Bools && format.Width > 8*page.MaxChunkedValue && w.version > schema.V2_0:
		return nil, nil, fmt.Errorf("a fixed-size list may have at most %d booleans", 8*page.MaxChunkedValue)
	}
	return plain, format, nil
}
