package schema

import (
	"fmt"
	"slices"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"
	"google.golang.org/protobuf/proto"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/lanceio/internal/filepb"
)

// noParent is the parent id of a top-level field.
const noParent = -1

// FromProto builds a schema from its stored form: a flat list in which parents precede their children.
// A field of an unknown type does not fail the others. It gets the null type and [Field.Unsupported].
func FromProto(messages []*filepb.Field, metadata map[string][]byte) (*Schema, error) {
	s := &Schema{Metadata: metadataFromProto(metadata, "")}
	byID := make(map[int32]*Field, len(messages))
	depths := make(map[int32]int, len(messages))
	for _, m := range messages {
		extension := m.GetExtensionName()
		if m.GetLogicalType() == "json" {
			extension = jsonBinary
		}
		f := &Field{ID: m.GetId(), Name: m.GetName(), Nullable: m.GetNullable(), Metadata: metadataFromProto(m.GetMetadata(), extension), stored: m}
		parent := byID[m.GetParentId()]
		switch {
		case f.ID < 0 || byID[f.ID] != nil:
			return nil, failure.BadInput.Errorf("schema: field %q has the negative or repeated id %d", f.Name, f.ID)
		case m.GetParentId() == noParent:
			s.Fields = append(s.Fields, f)
		case parent == nil:
			return nil, failure.BadInput.Errorf("schema: field %q has the unknown parent %d", f.Name, m.GetParentId())
		case depths[parent.ID] >= maxDepth:
			return nil, failure.BadInput.Errorf("schema: field %q is nested more than %d levels deep", f.Name, maxDepth)
		default:
			parent.Children = append(parent.Children, f)
			depths[f.ID] = depths[parent.ID] + 1
		}
		byID[f.ID] = f
	}
	for _, m := range slices.Backward(messages) {
		f := byID[m.GetId()]
		if f.Type = parseType(m.GetLogicalType(), mapFields(f.Children, (*Field).Arrow)); f.Type == nil {
			f.Type, f.Unsupported = arrow.Null, fmt.Sprintf("the Lance type %q", m.GetLogicalType())
		} else {
			f.foldBlobV2()
			f.Unsupported = unsupportedFeature(f)
		}
	}
	return s, nil
}

// Proto returns the stored form. Fields that came from [FromProto] keep whatever else their messages held.
func (s *Schema) Proto() ([]*filepb.Field, map[string][]byte) {
	var messages []*filepb.Field
	var add func(fields []*Field, parent int32)
	add = func(fields []*Field, parent int32) {
		for _, f := range fields {
			m := f.message()
			m.Id, m.ParentId, m.Name, m.Nullable = f.ID, parent, f.Name, f.Nullable
			messages = append(messages, m)
			add(slices.Concat(f.Children, f.blobParts), f.ID)
		}
	}
	add(s.Fields, noParent)
	return messages, metadataToProto(s.Metadata)
}

// LogicalType returns Lance's name for the field's type, which says nothing of its Children.
func (f *Field) LogicalType() string {
	if f.stored != nil {
		return f.stored.GetLogicalType()
	}
	return logicalType(f.Type)
}

func (f *Field) message() *filepb.Field {
	if f.stored != nil {
		return proto.CloneOf(f.stored)
	}
	m := &filepb.Field{
		LogicalType:          f.LogicalType(),
		Metadata:             metadataToProto(f.Metadata),
		ExtensionName:        valueOf(f.Metadata, extensionNameKey),
		UnenforcedPrimaryKey: slices.Contains([]string{"true", "1", "yes"}, strings.ToLower(valueOf(f.Metadata, primaryKeyKey))),
	}
	// Only file version 0.1 uses the encoding, but official Lance still compares it between schemas.
	switch id := f.Type.ID(); {
	case id == arrow.STRUCT || id == arrow.NULL:
	case id == arrow.DICTIONARY:
		m.Encoding = 3
	case arrow.IsBaseBinary(id):
		m.Encoding = 2
	default:
		m.Encoding = 1
	}
	return m
}

func metadataFromProto(stored map[string][]byte, extension string) arrow.Metadata {
	pairs := make(map[string]string, len(stored))
	for key, value := range stored {
		pairs[key] = string(value)
	}
	if extension != "" {
		pairs[extensionNameKey] = extension
	}
	return arrow.MetadataFrom(pairs)
}

func metadataToProto(m arrow.Metadata) map[string][]byte {
	if m.Len() == 0 {
		return nil
	}
	stored := make(map[string][]byte, m.Len())
	for i, key := range m.Keys() {
		stored[key] = []byte(m.Values()[i])
	}
	return stored
}
