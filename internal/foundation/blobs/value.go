// Package blobs holds what Lance's writers and the stages above them share about blob columns:
// the forms in which values are given, streaming their bytes, and the sidecar files of Blob V2.
package blobs

import (
	"maps"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
)

// MarkKey is the metadata key that makes a large_binary field a blob column.
const MarkKey = "lance-encoding:blob"

// IsMarked reports whether a field is a blob column, as writers are told of one.
func IsMarked(field arrow.Field) bool {
	return field.Type.ID() == arrow.LARGE_BINARY && field.Metadata.FindKey(MarkKey) >= 0
}

// Mark returns the blob column that stores a field's values.
func Mark(field arrow.Field) arrow.Field {
	pairs := field.Metadata.ToMap()
	maps.DeleteFunc(pairs, func(key, _ string) bool { return key == "ARROW:extension:name" || key == "ARROW:extension:metadata" })
	pairs[MarkKey] = "true"
	field.Type, field.Metadata = arrow.BinaryTypes.LargeBinary, arrow.MetadataFrom(pairs)
	return field
}

var (
	bytesField  = arrow.Field{Name: "bytes", Type: arrow.BinaryTypes.LargeBinary, Nullable: true}
	pathField   = arrow.Field{Name: "path", Type: arrow.BinaryTypes.String, Nullable: true}
	offsetField = arrow.Field{Name: "offset", Type: arrow.PrimitiveTypes.Uint64, Nullable: true}
	sizeField   = arrow.Field{Name: "size", Type: arrow.PrimitiveTypes.Uint64, Nullable: true}

	// ReferenceType is what a blob column is read as. Without an offset and a size, a reference is to a whole file.
	ReferenceType = arrow.StructOf(pathField, offsetField, sizeField)
	// ValueType holds any [Value], so that one array can mix bytes with references.
	ValueType = arrow.StructOf(pathField, offsetField, sizeField, bytesField,
		arrow.Field{Name: "external_uri", Type: arrow.BinaryTypes.String, Nullable: true},
		arrow.Field{Name: "external_base", Type: arrow.PrimitiveTypes.Uint32, Nullable: true})
	// huggingFaceType is how those datasets hold images and audio: the bytes or, where they are null, a file.
	huggingFaceType = arrow.StructOf(bytesField, pathField)
)

// StructForm returns the struct that [Values] reads which a type can be cast to, or nil.
func StructForm(t arrow.DataType) arrow.DataType {
	if extension, ok := t.(arrow.ExtensionType); ok {
		t = extension.StorageType()
	}
	given, ok := t.(*arrow.StructType)
	for _, form := range []*arrow.StructType{ReferenceType, ValueType, huggingFaceType} {
		if ok && given.NumFields() == form.NumFields() && !slices.ContainsFunc(form.Fields(), func(want arrow.Field) bool {
			field, found := given.FieldByName(want.Name)
			return !found || !arrowx.Castable(field.Type, want.Type)
		}) {
			return form
		}
	}
	return nil
}

// IsText reports whether a type holds strings, which may be meant as paths.
func IsText(t arrow.DataType) bool {
	switch t := t.(type) {
	case *arrow.DictionaryType:
		return IsText(t.ValueType)
	case arrow.ExtensionType:
		return IsText(t.StorageType())
	case arrow.BinaryDataType:
		return t.IsUtf8()
	}
	return false
}

// Kind says where a value's bytes are.
type Kind uint8

// The kinds of value.
const (
	Null Kind = iota
	InMemory
	FileRange
	WholeFile
	// External is a Blob V2 value outside its dataset, which a copy within that dataset leaves where it is.
	External
)

// Value is one value for a blob column.
type Value struct {
	Kind Kind
	Data []byte
	// Path is, for an external value, the stored URI, which is relative unless Base is 0.
	Path string
	Base uint32
	// Size is unknown for a whole file, and may be 0 for an external one.
	Offset, Size uint64
}

// Values reads an array of large_binary, of paths as string, or of a [StructForm]. The values point into its memory.
func Values(given arrow.Array) ([]Value, error) {
	var (
		data            *array.LargeBinary
		paths, external *array.String
		offsets, sizes  *array.Uint64
		bases           *array.Uint32
	)
	switch given := given.(type) {
	case *array.LargeBinary:
		data = given
	case *array.String:
		paths = given
	case *array.Struct:
		field := func(name string) arrow.Array {
			if i, found := given.DataType().(*arrow.StructType).FieldIdx(name); found {
				return given.Field(i)
			}
			return nil
		}
		data, _ = field("bytes").(*array.LargeBinary)
		paths, _ = field("path").(*array.String)
		offsets, _ = field("offset").(*array.Uint64)
		sizes, _ = field("size").(*array.Uint64)
		external, _ = field("external_uri").(*array.String)
		bases, _ = field("external_base").(*array.Uint32)
	default:
		return nil, failure.Invalid.Errorf("a blob cannot be given as %s", arrowx.FormatType(given.DataType()))
	}
	values := make([]Value, given.Len())
	for i := range values {
		switch {
		case given.IsNull(i):
		case data != nil && data.IsValid(i):
			values[i] = Value{Kind: InMemory, Data: data.Value(i), Size: uint64(data.ValueLen(i))}
		case external != nil && external.IsValid(i):
			values[i] = Value{Kind: External, Path: external.Value(i), Base: bases.Value(i), Offset: offsets.Value(i), Size: sizes.Value(i)}
		case paths == nil || paths.IsNull(i): // as file version 2.0 stores a null struct
		case sizes == nil || offsets.IsNull(i) && sizes.IsNull(i):
			values[i] = Value{Kind: WholeFile, Path: paths.Value(i)}
		case offsets.IsNull(i) || sizes.IsNull(i):
			return nil, failure.BadInput.Errorf("a reference into %.200q has only one of an offset and a size", paths.Value(i))
		default:
			values[i] = Value{Kind: FileRange, Path: paths.Value(i), Offset: offsets.Value(i), Size: sizes.Value(i)}
		}
	}
	return values, nil
}

// NewArray returns values as [ValueType] or, if they are all in files, as [ReferenceType].
func NewArray(mem memory.Allocator, t *arrow.StructType, values []Value) arrow.Array {
	b := array.NewStructBuilder(arrowx.OrDefault(mem), t)
	defer b.Release()
	b.Reserve(len(values))
	for _, v := range values {
		if v.Kind == Null {
			b.AppendNull()
			continue
		}
		b.Append(true)
		hasRange := v.Kind == FileRange || v.Kind == External
		appendIf(b.FieldBuilder(0), v.Path, v.Kind == FileRange || v.Kind == WholeFile)
		appendIf(b.FieldBuilder(1), v.Offset, hasRange)
		appendIf(b.FieldBuilder(2), v.Size, hasRange)
		if t == ValueType {
			appendIf(b.FieldBuilder(3), v.Data, v.Kind == InMemory)
			appendIf(b.FieldBuilder(4), v.Path, v.Kind == External)
			appendIf(b.FieldBuilder(5), v.Base, v.Kind == External)
		}
	}
	return b.NewArray()
}

func appendIf[T any](b array.Builder, value T, valid bool) {
	if valid {
		b.(interface{ Append(T) }).Append(value)
	} else {
		b.AppendNull()
	}
}

// Form returns the type that [Values] reads which a column is cast to, taking text to be paths. It is nil if there is none.
func Form(t arrow.DataType) arrow.DataType {
	switch {
	case IsText(t):
		return arrow.BinaryTypes.String
	case arrowx.Castable(t, arrow.BinaryTypes.LargeBinary):
		return arrow.BinaryTypes.LargeBinary
	}
	return StructForm(t)
}

// ToValueType converts a column that has a [Form]. The caller releases the result.
func ToValueType(mem memory.Allocator, given arrow.Array) (arrow.Array, error) {
	form := Form(given.DataType())
	if form == nil {
		return nil, failure.Invalid.Errorf("a blob cannot be given as %s", arrowx.FormatType(given.DataType()))
	}
	cast, err := arrowx.Cast(mem, given, form)
	if err != nil || form == ValueType {
		return cast, failure.BadInput.Wrap(err)
	}
	defer cast.Release()
	values, err := Values(cast)
	if err != nil {
		return nil, err
	}
	return NewArray(mem, ValueType, values), nil
}
