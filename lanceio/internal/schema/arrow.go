package schema

import (
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/lanceflow/lanceflow/internal/foundation/blobs"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
)

// FromArrow numbers the fields of an Arrow schema depth-first, from firstID.
//
// A type that Lance lacks becomes one that holds the same values: views become plain strings, binaries
// and lists, run-end encoding is undone, small decimals widen, and an extension type becomes its storage
// type plus field metadata. So batches must be cast to [Schema.Arrow] before they are written.
func FromArrow(source *arrow.Schema, firstID int32) (*Schema, error) {
	return FromArrowFor(source, firstID, V2_1)
}

// FromArrowFor is [FromArrow] for a file version, which decides the kind of its blobs.
func FromArrowFor(source *arrow.Schema, firstID int32, version Version) (*Schema, error) {
	metadata, err := storedMetadata(source.Metadata())
	if err != nil {
		return nil, failure.Invalid.Errorf("schema: %w", err)
	}
	fields, err := convertFields(source.Fields(), "", 0)
	if err != nil {
		return nil, err
	}
	if hasInvalidKey(fields, true) {
		dropKey(fields)
	}
	s := &Schema{Fields: fields, Metadata: metadata}
	for f := range s.All() {
		f.ID = firstID
		firstID++
		if f.IsBlob() && version >= V2_2 {
			f.makeBlobV2()
		}
		for _, part := range f.blobParts {
			part.ID = firstID
			firstID++
		}
	}
	return s, nil
}

func convertFields(sources []arrow.Field, prefix string, depth int) ([]*Field, error) {
	var fields []*Field
	seen := make(map[string]bool, len(sources))
	for _, source := range sources {
		path := prefix + source.Name
		switch {
		case seen[source.Name]:
			return nil, failure.Invalid.Errorf("column %q appears twice: Lance needs distinct names", path)
		case !utf8.ValidString(source.Name):
			return nil, failure.Invalid.Errorf("column %q: the name is not valid UTF-8", path)
		case depth >= maxDepth:
			return nil, failure.Invalid.Errorf("column %q is nested more than %d levels deep", path, maxDepth)
		}
		seen[source.Name] = true
		f, err := convertField(source, path, depth)
		if err != nil {
			return nil, err
		}
		fields = append(fields, f)
	}
	return fields, nil
}

func convertField(source arrow.Field, path string, depth int) (*Field, error) {
	if source = unwrap(source); source.Metadata.FindKey(blobKey) >= 0 && blobs.StructForm(source.Type) != nil {
		source = blobs.Mark(source) // references, whose bytes are to be stored
	}
	metadata, err := storedMetadata(source.Metadata)
	if err != nil {
		return nil, failure.Invalid.Errorf("column %q: %w", path, err)
	}
	f := &Field{Name: source.Name, Type: source.Type, Nullable: source.Nullable || source.Type.ID() == arrow.NULL, Metadata: metadata}
	if f.Type.ID() != arrow.LARGE_BINARY {
		// Official readers would look for blob descriptors in the column.
		f.Metadata = without(f.Metadata, blobKey)
	}
	f.DropDoubtfulPacking()

	if nested, ok := f.Type.(arrow.NestedType); ok && hasChildIDs(nested) {
		if f.Children, err = convertFields(nested.Fields(), path+".", depth+1); err != nil {
			return nil, err
		}
		f.Type = withChildren(f.Type, mapFields(f.Children, (*Field).Arrow))
	} else {
		// The way through Lance's spelling drops what it cannot say, and refuses what it cannot read back.
		if f.Type = parseLeaf(logicalType(leafType(f.Type)), 0); f.Type == nil {
			return nil, failure.Unsupported.Errorf("column %q: Lance cannot store the type %s", path, source.Type)
		}
	}
	if f.Unsupported = unsupportedFeature(f); f.Unsupported != "" {
		return nil, failure.Unsupported.Errorf("column %q: %s is not supported", path, f.Unsupported)
	}
	return f, nil
}

func hasChildIDs(t arrow.NestedType) bool {
	switch t := t.(type) {
	case *arrow.StructType, *arrow.ListType, *arrow.LargeListType, *arrow.MapType:
		return true
	case *arrow.FixedSizeListType:
		return unwrap(t.ElemField()).Type.ID() == arrow.STRUCT
	}
	return false
}

// unwrap replaces the outermost type of a field until it is of a kind that Lance has.
func unwrap(f arrow.Field) arrow.Field {
	switch t := f.Type.(type) {
	case arrow.ExtensionType:
		pairs := f.Metadata.ToMap()
		pairs[extensionNameKey], pairs[extensionMetadataKey] = t.ExtensionName(), t.Serialize()
		f.Type, f.Metadata = t.StorageType(), arrow.MetadataFrom(pairs)
	case *arrow.RunEndEncodedType:
		f.Type, f.Nullable = t.Encoded(), true
	case *arrow.StringViewType:
		f.Type = arrow.BinaryTypes.String
	case *arrow.BinaryViewType:
		f.Type = arrow.BinaryTypes.Binary
	case *arrow.ListViewType:
		f.Type = arrow.ListOfField(t.ElemField())
	case *arrow.LargeListViewType:
		f.Type = arrow.LargeListOfField(t.ElemField())
	case *arrow.Decimal32Type:
		f.Type = &arrow.Decimal128Type{Precision: t.Precision, Scale: t.Scale}
	case *arrow.Decimal64Type:
		f.Type = &arrow.Decimal128Type{Precision: t.Precision, Scale: t.Scale}
	case *arrow.DictionaryType:
		// Official Lance cannot parse a dictionary whose value type has parameters or parts.
		value := unwrap(arrow.Field{Type: t.ValueType}).Type
		if name := logicalType(value); plainTypes[name] != nil && !strings.Contains(name, ":") && name != "null" {
			f.Type = &arrow.DictionaryType{IndexType: t.IndexType, ValueType: value}
			return f
		}
		f.Type = value
	default:
		return f
	}
	return unwrap(f)
}

// leafType unwraps the items of fixed-size lists, which can be no dictionaries either.
func leafType(t arrow.DataType) arrow.DataType {
	list, ok := t.(*arrow.FixedSizeListType)
	if !ok || list.Len() <= 0 {
		return t
	}
	item := unwrap(list.ElemField())
	if dictionary, ok := item.Type.(*arrow.DictionaryType); ok {
		item.Type = dictionary.ValueType
	}
	item.Type = leafType(item.Type)
	return arrow.FixedSizeListOfField(list.Len(), item)
}

func storedMetadata(m arrow.Metadata) (arrow.Metadata, error) {
	if i := slices.IndexFunc(m.Keys(), func(key string) bool { return !utf8.ValidString(key) }); i >= 0 {
		return m, fmt.Errorf("the metadata key %q is not valid UTF-8", m.Keys()[i])
	}
	if name := valueOf(m, extensionNameKey); name == jsonText || name == jsonBinary {
		// Official Lance takes these marks to mean its binary JSON, whereas a new column keeps its values as they are.
		return without(m, extensionNameKey, extensionMetadataKey), nil
	}
	return without(m), nil
}
