// Package schema models Lance schemas: Arrow fields with the ids that tie them to stored columns.
package schema

import (
	"iter"
	"maps"
	"slices"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/lanceflow/lanceflow/internal/foundation/blobs"
	"github.com/lanceflow/lanceflow/lanceio/internal/filepb"
)

// Metadata keys that change how a field is stored.
const (
	blobKey              = blobs.MarkKey
	blobVersionKey       = "lance-encoding:blob-version"
	packedKey            = "lance-encoding:packed"
	legacyPackedKey      = "packed"
	extensionNameKey     = "ARROW:extension:name"
	extensionMetadataKey = "ARROW:extension:metadata"
)

// Field is a column, or a part of one.
type Field struct {
	ID   int32
	Name string
	// Type is the stored type, children included. It is never an extension, view or run-end type.
	Type     arrow.DataType
	Nullable bool
	Metadata arrow.Metadata
	// Children are the parts that have ids: a struct's fields, the item of a list or of a fixed-size
	// list of structs, and a map's entries struct. Other fixed-size lists and dictionaries have none.
	Children []*Field
	// Unsupported names the feature that keeps this field from being read or written, if any.
	// See [Field.Check].
	Unsupported string

	// stored is the message that the field was read from, which may hold more than we understand.
	stored *filepb.Field
	// blobParts are the children that a manifest gives a Blob V2 field. They have ids, but never a column.
	isBlobV2  bool
	blobParts []*Field
}

// Schema is an ordered list of columns.
type Schema struct {
	Fields   []*Field
	Metadata arrow.Metadata
}

// Arrow returns the field with its stored type.
func (f *Field) Arrow() arrow.Field {
	return arrow.Field{Name: f.Name, Type: f.Type, Nullable: f.Nullable, Metadata: f.Metadata}
}

// Scanned returns the field as reads return it: with a reference in place of each blob.
func (f *Field) Scanned() arrow.Field {
	field := f.Arrow()
	if f.IsBlob() {
		field.Type, field.Metadata = blobs.ReferenceType, without(f.Metadata, blobKey)
	} else if len(f.Children) > 0 && f.Unsupported == "" {
		field.Type = withChildren(f.Type, mapFields(f.Children, (*Field).Scanned))
	}
	return field
}

// IsPacked reports whether the field is a struct that asks to be stored as a single column.
func (f *Field) IsPacked() bool {
	return f.Type.ID() == arrow.STRUCT && f.hasPackedMark("true", "1", "on", "yes", "y")
}

// MayBePacked reports whether some writer may have packed the field: one does so whatever the mark says.
func (f *Field) MayBePacked() bool { return f.IsPacked() || f.Metadata.FindKey(packedKey) >= 0 }

// DropDoubtfulPacking removes a packed mark that official Lance may misread. It reads a marked list as null,
// and only newer releases accept another word than "true".
func (f *Field) DropDoubtfulPacking() {
	if f.Type.ID() != arrow.STRUCT || !f.hasPackedMark("true") {
		f.Metadata = without(f.Metadata, packedKey, legacyPackedKey)
	}
}

func (f *Field) hasPackedMark(words ...string) bool {
	return slices.ContainsFunc(words, func(word string) bool {
		return strings.EqualFold(valueOf(f.Metadata, packedKey), word) || strings.EqualFold(valueOf(f.Metadata, legacyPackedKey), word)
	})
}

// All yields the field and its descendants, parents first.
func (f *Field) All() iter.Seq[*Field] {
	return func(yield func(*Field) bool) { walk([]*Field{f}, yield) }
}

// All yields every field at every depth, parents first.
func (s *Schema) All() iter.Seq[*Field] {
	return func(yield func(*Field) bool) { walk(s.Fields, yield) }
}

func walk(fields []*Field, yield func(*Field) bool) bool {
	for _, f := range fields {
		if !yield(f) || !walk(f.Children, yield) {
			return false
		}
	}
	return true
}

// Arrow returns the schema with its stored types.
func (s *Schema) Arrow() *arrow.Schema {
	return arrow.NewSchema(mapFields(s.Fields, (*Field).Arrow), &s.Metadata)
}

// Scanned returns the schema as reads return it. See [Field.Scanned].
func (s *Schema) Scanned() *arrow.Schema {
	return arrow.NewSchema(mapFields(s.Fields, (*Field).Scanned), &s.Metadata)
}

// Column returns the top-level field with this name, or nil.
func (s *Schema) Column(name string) *Field {
	for _, f := range s.Fields {
		if f.Name == name {
			return f
		}
	}
	return nil
}

// Names lists the top-level fields.
func (s *Schema) Names() []string {
	return mapFields(s.Fields, func(f *Field) string { return f.Name })
}

// MaxID returns the highest field id, or -1 if there are no fields.
func (s *Schema) MaxID() int32 {
	highest := int32(-1)
	for f := range s.All() {
		highest = max(highest, f.ID, (&Schema{Fields: f.blobParts}).MaxID())
	}
	return highest
}

// Shifted returns a copy with delta added to every id that is at least from.
func (s *Schema) Shifted(from, delta int32) *Schema {
	var shift func(*Field) *Field
	shift = func(f *Field) *Field {
		moved := *f
		if f.ID >= from {
			moved.ID += delta
		}
		moved.Children, moved.blobParts = mapFields(f.Children, shift), mapFields(f.blobParts, shift)
		return &moved
	}
	return &Schema{Fields: mapFields(s.Fields, shift), Metadata: s.Metadata}
}

func mapFields[T any](fields []*Field, convert func(*Field) T) []T {
	if len(fields) == 0 {
		return nil
	}
	out := make([]T, len(fields))
	for i, f := range fields {
		out[i] = convert(f)
	}
	return out
}

// withChildren builds a type of the same kind as parent around other children.
func withChildren(parent arrow.DataType, children []arrow.Field) arrow.DataType {
	switch parent := parent.(type) {
	case *arrow.ListType:
		return arrow.ListOfField(children[0])
	case *arrow.LargeListType:
		return arrow.LargeListOfField(children[0])
	case *arrow.FixedSizeListType:
		return arrow.FixedSizeListOfField(parent.Len(), children[0])
	case *arrow.MapType:
		entries := children[0].Type.(*arrow.StructType)
		key := entries.Field(0)
		key.Nullable = false
		return arrow.MapOfFields(key, entries.Field(1))
	}
	return arrow.StructOf(children...)
}

func valueOf(m arrow.Metadata, key string) string {
	value, _ := m.GetValue(key)
	return value
}

func without(m arrow.Metadata, keys ...string) arrow.Metadata {
	pairs := m.ToMap()
	maps.DeleteFunc(pairs, func(key, _ string) bool { return slices.Contains(keys, key) })
	return arrow.MetadataFrom(pairs)
}
