package parquetfile

import (
	"fmt"
	"io"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
)

// Storable returns columns as Parquet stores them, and refuses, by name, what it cannot.
func Storable(incoming *arrow.Schema) (*arrow.Schema, error) {
	stored := mapSchema(incoming, storable)
	for i, field := range stored.Fields() {
		w, err := NewWriter(io.Discard, arrow.NewSchema([]arrow.Field{field}, nil), Options{})
		if err == nil {
			w.Abort()
			if !arrowx.Castable(incoming.Field(i).Type, field.Type) {
				err = fmt.Errorf("it does not convert to %s", arrowx.FormatType(field.Type))
			}
		}
		if err != nil {
			return nil, failure.Unsupported.Errorf("column %q is %s, which cannot be stored in Parquet: %w", field.Name, arrowx.FormatType(incoming.Field(i).Type), err)
		}
	}
	return stored, nil
}

// storable replaces a type that Parquet lacks by the nearest that it has.
func storable(t arrow.DataType) arrow.DataType {
	switch t := t.(type) {
	case *arrow.DictionaryType:
		return mapType(t.ValueType, storable)
	case *arrow.RunEndEncodedType:
		return mapType(t.Encoded(), storable)
	case *arrow.ListViewType:
		return arrow.ListOfField(t.ElemField())
	case *arrow.LargeListViewType:
		return arrow.LargeListOfField(t.ElemField())
	case *arrow.StringViewType:
		return arrow.BinaryTypes.LargeString
	case *arrow.BinaryViewType:
		return arrow.BinaryTypes.LargeBinary
	case *arrow.Decimal32Type:
		return &arrow.Decimal128Type{Precision: t.Precision, Scale: t.Scale}
	case *arrow.Decimal64Type:
		return &arrow.Decimal128Type{Precision: t.Precision, Scale: t.Scale}
	case *arrow.Date64Type:
		return arrow.FixedWidthTypes.Date32
	case *arrow.Time32Type:
		return arrow.FixedWidthTypes.Time32ms
	case *arrow.TimestampType:
		return &arrow.TimestampType{Unit: max(t.Unit, arrow.Millisecond), TimeZone: t.TimeZone}
	}
	return t
}

// unsized lets vectors have any length, which is all that Parquet itself knows of them.
func unsized(t arrow.DataType) arrow.DataType {
	if vector, ok := t.(*arrow.FixedSizeListType); ok {
		return arrow.ListOfField(vector.ElemField())
	}
	return t
}

// bare makes a duration its number, as pyarrow does, and a nested extension its storage. The Arrow schema in the footer restores them.
func bare(t arrow.DataType) arrow.DataType {
	if extension, ok := t.(arrow.ExtensionType); ok && arrow.IsNested(extension.StorageType().ID()) {
		return extension.StorageType()
	}
	if t.ID() == arrow.DURATION {
		return arrow.PrimitiveTypes.Int64
	}
	return t
}

func mapSchema(schema *arrow.Schema, change func(arrow.DataType) arrow.DataType) *arrow.Schema {
	fields := schema.Fields()
	for i := range fields {
		fields[i] = mapField(fields[i], change)
	}
	return arrow.NewSchema(fields, new(schema.Metadata()))
}

// mapField drops the name of an extension whose storage changes, since readers would refuse the pair.
func mapField(field arrow.Field, change func(arrow.DataType) arrow.DataType) arrow.Field {
	changed := mapType(field.Type, change)
	if !arrow.TypeEqual(changed, field.Type) {
		metadata := field.Metadata.ToMap()
		delete(metadata, "ARROW:extension:name")
		delete(metadata, "ARROW:extension:metadata")
		field.Type, field.Metadata = changed, arrow.MetadataFrom(metadata)
	}
	return field
}

// mapType changes a type and all that it holds, from the leaves up.
func mapType(t arrow.DataType, change func(arrow.DataType) arrow.DataType) arrow.DataType {
	switch t := t.(type) {
	case arrow.ExtensionType:
		if changed := mapType(t.StorageType(), change); !arrow.TypeEqual(changed, t.StorageType()) {
			return changed
		}
	case *arrow.StructType:
		fields := t.Fields()
		for i := range fields {
			fields[i] = mapField(fields[i], change)
		}
		return change(arrow.StructOf(fields...))
	case *arrow.MapType:
		return change(arrow.MapOfFields(mapField(t.KeyField(), change), mapField(t.ItemField(), change)))
	case *arrow.ListType:
		return change(arrow.ListOfField(mapField(t.ElemField(), change)))
	case *arrow.LargeListType:
		return change(arrow.LargeListOfField(mapField(t.ElemField(), change)))
	case *arrow.FixedSizeListType:
		return change(arrow.FixedSizeListOfField(t.Len(), mapField(t.ElemField(), change)))
	case *arrow.ListViewType:
		return change(arrow.ListViewOfField(mapField(t.ElemField(), change)))
	case *arrow.LargeListViewType:
		return change(arrow.LargeListViewOfField(mapField(t.ElemField(), change)))
	}
	return change(t)
}
