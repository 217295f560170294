package parquet

import (
	"errors"
	"fmt"
	"slices"
	"unicode/utf8"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/lanceflow/lanceflow/dataset/internal/parquet/thrift"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
)

// maxDepth keeps levels below 128.
const maxDepth = 120

// place says how a field appears in the levels of any leaf below it. An entry opens a slot of the
// field's array if its repetition level is at most rep and its definition level at least slotDef.
// The slot holds a value if the definition level is at least def.
type place struct {
	rep, slotDef, def uint8
	path              string
}

// items is the place of the items of a list.
func (p place) items() place { return place{p.rep + 1, p.def + 1, p.def + 1, p.path} }

// node is an Arrow field and where it comes from.
type node struct {
	place
	field    arrow.Field
	children []*node
	leaves   []*node // all below it; a leaf holds itself

	element *thrift.Element // of a leaf
	index   int             // of a leaf, among the chunks of a row group
}

// branch is an element of the Parquet schema with its children.
type branch struct {
	*thrift.Element
	children []branch
}

func growBranch(elements *[]thrift.Element, depth int) (branch, error) {
	if len(*elements) == 0 {
		return branch{}, errors.New("damaged Parquet footer: the schema is cut short")
	}
	if depth > maxDepth {
		return branch{}, failure.Unsupported.Errorf("the schema is nested more than %d deep", maxDepth)
	}
	b := branch{Element: &(*elements)[0]}
	*elements = (*elements)[1:]
	if depth > 0 && (!utf8.ValidString(b.Name) || b.Repetition < thrift.Required || b.Repetition > thrift.Repeated) {
		return branch{}, fmt.Errorf("damaged Parquet footer: field %q has an invalid name or repetition", b.Name)
	}
	for range b.Children {
		child, err := growBranch(elements, depth+1)
		if err != nil {
			return branch{}, err
		}
		b.children = append(b.children, child)
	}
	return b, nil
}

// hints refine a field's type: what the writer stored, never nil, and what the user declared.
type hints struct {
	stored   *thrift.StoredField
	declared arrow.DataType
}

// child finds the hints of the field at position i. An empty name matches any.
func (h hints) child(i int, name string) hints {
	child := hints{stored: &thrift.StoredField{}}
	if j := findField(h.stored.Children, i, name, func(f *thrift.StoredField) string { return f.Name }); j >= 0 {
		child.stored = h.stored.Children[j]
	}
	if nested, ok := h.declared.(arrow.NestedType); ok {
		fields := nested.Fields()
		if j := findField(fields, i, name, func(f arrow.Field) string { return f.Name }); j >= 0 {
			child.declared = fields[j].Type
		}
	}
	return child
}

func findField[F any](fields []F, i int, name string, nameOf func(F) string) int {
	if i < len(fields) && (name == "" || nameOf(fields[i]) == name) {
		return i
	}
	return slices.IndexFunc(fields, func(f F) bool { return nameOf(f) == name })
}

func (f *File) buildSchema(declared []arrow.Field) error {
	elements := f.footer.Schema
	root, err := growBranch(&elements, 0)
	if err != nil {
		return err
	}
	if len(elements) > 0 {
		return errors.New("damaged Parquet footer: the schema has fields outside its root")
	}
	top := hints{stored: f.stored}
	if declared != nil {
		top.declared = arrow.StructOf(declared...)
	}
	all, err := structNode(root, place{}, top)
	if err != nil {
		return err
	}
	f.columns, f.leaves = all.children, all.leaves
	for i, leaf := range f.leaves {
		leaf.index = i
	}
	metadata := userMetadata(f.stored.Keys, f.stored.Values)
	f.schema = arrow.NewSchema(fieldsOf(f.columns), &metadata)
	return nil
}

// userMetadata keeps the first value of each key that is not about the file's own encoding.
func userMetadata(keys, values []string) arrow.Metadata {
	if len(keys) == 0 {
		return arrow.Metadata{}
	}
	seen := map[string]bool{thrift.StoredSchemaKey: true, "PARQUET:field_id": true}
	var keptKeys, keptValues []string
	for i, key := range keys {
		if !seen[key] && utf8.ValidString(key) {
			keptKeys, keptValues = append(keptKeys, key), append(keptValues, values[i])
		}
		seen[key] = true
	}
	return arrow.NewMetadata(keptKeys, keptValues)
}

func fieldsOf(nodes []*node) []arrow.Field {
	fields := make([]arrow.Field, len(nodes))
	for i, n := range nodes {
		fields[i] = n.field
	}
	return fields
}

// fieldNode converts an element whose parent is at the given place.
func fieldNode(b branch, at place, h hints) (*node, error) {
	if at.path != "" {
		at.path += "."
	}
	at.path += b.Name
	switch b.Repetition {
	case thrift.Optional:
		at.def++
	case thrift.Repeated:
		item, err := valueNode(b, at.items(), h.child(0, ""))
		if err != nil {
			return nil, err
		}
		return listOf(item, at, h).named(b.Name, h), nil
	}
	n, err := valueNode(b, at, h)
	if err == nil {
		n.field.Nullable = n.field.Nullable || b.Repetition == thrift.Optional
	}
	return n, err
}

// valueNode converts an element whose repetition has been accounted for.
func valueNode(b branch, at place, h hints) (n *node, err error) {
	switch kind := b.Logical.Kind; {
	case len(b.children) == 0:
		n, err = leafNode(b.Element, at, h)
	case kind != thrift.List && kind != thrift.Map:
		n, err = structNode(b, at, h)
	case len(b.children) != 1 || b.children[0].Repetition != thrift.Repeated:
		err = fmt.Errorf("column %q: a list or map must hold one repeated field", at.path)
	case kind == thrift.List:
		n, err = listNode(b, at, h)
	default:
		n, err = mapNode(b.children[0], at, h)
	}
	if err != nil {
		return nil, err
	}
	return n.named(b.Name, h), nil
}

func (n *node) named(name string, h hints) *node {
	implied := n.field.Metadata
	n.field.Name = name
	n.field.Metadata = userMetadata(slices.Concat(h.stored.Keys, implied.Keys()), slices.Concat(h.stored.Values, implied.Values()))
	return n
}

func parentOf(children []*node, at place, dataType arrow.DataType) *node {
	n := &node{place: at, field: arrow.Field{Type: dataType}, children: children}
	for _, child := range children {
		n.leaves = append(n.leaves, child.leaves...)
	}
	return n
}

func structNode(b branch, at place, h hints) (_ *node, err error) {
	children := make([]*node, len(b.children))
	for i, child := range b.children {
		if children[i], err = fieldNode(child, at, h.child(i, child.Name)); err != nil {
			return nil, err
		}
	}
	return parentOf(children, at, arrow.StructOf(fieldsOf(children)...)), nil
}

// listNode follows the format's rules for the layouts of older writers, in which the repeated field is itself the item.
func listNode(b branch, at place, h hints) (*node, error) {
	repeated, convert := b.children[0], valueNode
	if len(repeated.children) == 1 && repeated.children[0].Repetition != thrift.Repeated &&
		repeated.Name != "array" && repeated.Name != b.Name+"_tuple" {
		repeated, convert = repeated.children[0], fieldNode
	}
	item, err := convert(repeated, at.items(), h.child(0, ""))
	if err != nil {
		return nil, err
	}
	return listOf(item, at, h), nil
}

func listOf(item *node, at place, h hints) *node {
	var dataType arrow.DataType = arrow.ListOfField(item.field)
	switch {
	case h.stored.Type == arrow.LARGE_LIST:
		dataType = arrow.LargeListOfField(item.field)
	case h.stored.Type == arrow.FIXED_SIZE_LIST && h.stored.ListSize > 0:
		dataType = arrow.FixedSizeListOfField(h.stored.ListSize, item.field)
	}
	return parentOf([]*node{item}, at, dataType)
}

func mapNode(pairs branch, at place, h hints) (*node, error) {
	if len(pairs.children) == 0 || len(pairs.children) > 2 {
		return nil, fmt.Errorf("column %q: a map must hold a key and a value", at.path)
	}
	children := make([]*node, len(pairs.children))
	for i, child := range pairs.children {
		var err error
		if children[i], err = fieldNode(child, at.items(), h.child(0, "").child(i, "")); err != nil {
			return nil, err
		}
	}
	if len(children) == 1 { // Arrow has no map without values.
		return listOf(children[0], at, h), nil
	}
	if children[0].field.Nullable {
		return nil, fmt.Errorf("column %q: the keys of a map must be required", at.path)
	}
	dataType := arrow.MapOfFields(children[0].field, children[1].field)
	dataType.KeysSorted = h.stored.KeysSorted
	return parentOf([]*node{parentOf(children, at.items(), dataType.Elem())}, at, dataType), nil
}
