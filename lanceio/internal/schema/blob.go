package schema

import (
	"slices"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/lanceflow/lanceflow/internal/foundation/blobs"
	"github.com/lanceflow/lanceflow/lanceio/internal/filepb"
)

// A manifest spells a Blob V2 field as a struct of data and uri, and a data file as a packed struct of descriptors.
// Neither is what users give or get, so a [Field] models it as a classic blob: a marked large_binary without children.

// descriptorParts have no ids of their own. These only match a requested part with a stored one.
var descriptorParts = []*Field{
	{ID: -2, Name: "kind", Type: arrow.PrimitiveTypes.Uint8},
	{ID: -3, Name: "position", Type: arrow.PrimitiveTypes.Uint64},
	{ID: -4, Name: "size", Type: arrow.PrimitiveTypes.Uint64},
	{ID: -5, Name: "blob_id", Type: arrow.PrimitiveTypes.Uint32},
	{ID: -6, Name: "blob_uri", Type: arrow.BinaryTypes.String},
}

// BlobDescriptor is what a data file stores for a Blob V2 value.
var BlobDescriptor = arrow.StructOf(mapFields(descriptorParts, (*Field).Arrow)...)

// IsBlob reports whether the field is a blob of either kind, whose bytes lie outside its pages.
func (f *Field) IsBlob() bool { return blobs.IsMarked(f.Arrow()) }

// IsBlobV2 reports whether the field is a blob whose bytes may lie in other files.
func (f *Field) IsBlobV2() bool { return f.isBlobV2 }

// HasBlob reports whether the field or a part of it is a blob.
func (f *Field) HasBlob() bool {
	return f.IsBlob() || slices.ContainsFunc(f.Children, (*Field).HasBlob)
}

// HasBlobV2 is [Field.HasBlob] for Blob V2 alone.
func (f *Field) HasBlobV2() bool {
	return f.isBlobV2 || slices.ContainsFunc(f.Children, (*Field).HasBlobV2)
}

// foldBlobV2 recognises a stored Blob V2 field, in either spelling.
func (f *Field) foldBlobV2() {
	if f.Type.ID() != arrow.STRUCT {
		return
	}
	if valueOf(f.Metadata, extensionNameKey) == blobV2 || f.Metadata.FindKey(blobKey) >= 0 && len(f.Children) == 0 {
		f.Metadata = without(f.Metadata, packedKey, legacyPackedKey)
		marked := blobs.Mark(f.Arrow())
		f.Type, f.Metadata, f.isBlobV2, f.blobParts, f.Children = marked.Type, marked.Metadata, true, f.Children, nil
	}
}

// makeBlobV2 turns a new classic blob into Blob V2.
func (f *Field) makeBlobV2() {
	f.isBlobV2, f.blobParts = true, []*Field{
		{Name: "data", Type: arrow.BinaryTypes.LargeBinary, Nullable: true},
		{Name: "uri", Type: arrow.BinaryTypes.String, Nullable: true},
	}
	pairs := without(f.Metadata, blobKey, extensionMetadataKey).ToMap()
	pairs[extensionNameKey] = blobV2
	f.stored = (&Field{Type: arrow.StructOf(), Metadata: arrow.MetadataFrom(pairs)}).message()
}

// WithBlobs returns the field with what replace gives in place of each blob. It is the same field if none changes.
func (f *Field) WithBlobs(replace func(blob *Field) *Field) *Field {
	if f.IsBlob() {
		return replace(f)
	}
	children := mapFields(f.Children, func(child *Field) *Field { return child.WithBlobs(replace) })
	if f.Unsupported != "" || slices.Equal(children, f.Children) {
		return f
	}
	changed := *f
	changed.Children, changed.Type = children, withChildren(f.Type, mapFields(children, (*Field).Arrow))
	return &changed
}

// As returns a blob field as a plain one of another type.
func (f *Field) As(t arrow.DataType) *Field {
	return &Field{ID: f.ID, Name: f.Name, Type: t, Nullable: f.Nullable, Metadata: without(f.Metadata, blobKey)}
}

// Described returns the field as a data file has it, with descriptors in place of each Blob V2.
func (f *Field) Described() *Field {
	return f.WithBlobs(func(blob *Field) *Field {
		if !blob.isBlobV2 {
			return blob
		}
		return &Field{
			ID: blob.ID, Name: blob.Name, Type: BlobDescriptor, Nullable: blob.Nullable, Children: descriptorParts, Unsupported: blob.Unsupported,
			Metadata: arrow.MetadataFrom(map[string]string{blobKey: "true", packedKey: "true"}),
		}
	})
}

// Described applies [Field.Described] to every column.
func (s *Schema) Described() *Schema {
	return &Schema{Fields: mapFields(s.Fields, (*Field).Described), Metadata: s.Metadata}
}

// FileProto is [Schema.Proto] for a data file.
func (s *Schema) FileProto() ([]*filepb.Field, map[string][]byte) {
	messages, metadata := s.Described().Proto()
	for _, m := range messages {
		if m.Id < 0 {
			m.Id, m.ParentId = -1, noParent
		}
	}
	return messages, metadata
}

// FromFileProto is the inverse of [Schema.FileProto].
func FromFileProto(messages []*filepb.Field, metadata map[string][]byte) (*Schema, error) {
	var numbered []*filepb.Field
	parts := map[int32][]*filepb.Field{}
	for _, m := range messages {
		if m.GetId() >= 0 {
			numbered = append(numbered, m)
		} else if len(numbered) > 0 {
			owner := numbered[len(numbered)-1].GetId()
			parts[owner] = append(parts[owner], m)
		}
	}
	s, err := FromProto(numbered, metadata)
	if err != nil {
		return nil, err
	}
	isPart := func(m *filepb.Field, part *Field) bool {
		return m.GetName() == part.Name && m.GetLogicalType() == part.LogicalType()
	}
	for f := range s.All() {
		if f.isBlobV2 && !slices.EqualFunc(parts[f.ID], descriptorParts, isPart) || f.Type.ID() == arrow.STRUCT && f.Metadata.FindKey(blobKey) >= 0 {
			f.Unsupported = "Blob V2 with descriptors of another form"
		}
	}
	return s, nil
}
