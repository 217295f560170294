package schema

import (
	"slices"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
)

// Names of extension types.
const (
	jsonText   = "arrow.json"
	jsonBinary = "lance.json"
	blobV2     = "lance.blob.v2"
)

// IsJSON reports whether the field holds Lance's binary JSON.
func (f *Field) IsJSON() bool {
	return f.Type.ID() == arrow.LARGE_BINARY && valueOf(f.Metadata, extensionNameKey) == jsonBinary
}

// HasJSON reports whether the field or a part of it holds binary JSON.
func (f *Field) HasJSON() bool {
	return f.IsJSON() || slices.ContainsFunc(f.Children, (*Field).HasJSON)
}

// WithJSONText returns the schema as users see it, with text in place of binary JSON.
func (s *Schema) WithJSONText() *Schema {
	return &Schema{Fields: mapFields(s.Fields, (*Field).withJSONText), Metadata: s.Metadata}
}

func (f *Field) withJSONText() *Field {
	text := *f
	if f.IsJSON() {
		pairs := f.Metadata.ToMap()
		pairs[extensionNameKey] = jsonText
		text.Type, text.Metadata = arrow.BinaryTypes.String, arrow.MetadataFrom(pairs)
	} else if f.HasJSON() && f.Unsupported == "" {
		text.Children = mapFields(f.Children, (*Field).withJSONText)
		text.Type = withChildren(f.Type, mapFields(text.Children, (*Field).Arrow))
	}
	return &text
}

// Check refuses a field that cannot be read or written, naming the feature.
func (f *Field) Check() error {
	for part := range f.All() {
		if part.Unsupported != "" {
			return failure.Unsupported.Errorf("column %q: %s is not supported", f.Name, part.Unsupported)
		}
	}
	return nil
}

func unsupportedFeature(f *Field) string {
	if f.isBlobV2 {
		return ""
	} else if valueOf(f.Metadata, extensionNameKey) == blobV2 || valueOf(f.Metadata, blobVersionKey) == "2" ||
		f.stored.GetLogicalType() == "blob" {
		return "this form of Blob V2 (" + blobV2 + ")"
	}
	return ""
}
