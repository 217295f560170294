// Package assetio moves assets between Arrow columns and storage. An asset column holds bytes,
// paths or references into files, or lists of these.
package assetio

import (
	"slices"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
)

var refType = arrow.StructOf(
	arrow.Field{Name: "path", Type: arrow.BinaryTypes.String, Nullable: true},
	arrow.Field{Name: "offset", Type: arrow.PrimitiveTypes.Uint64, Nullable: true},
	arrow.Field{Name: "size", Type: arrow.PrimitiveTypes.Uint64, Nullable: true},
)

// plainType looks through dictionaries and extensions.
func plainType(t arrow.DataType) arrow.DataType {
	switch t := t.(type) {
	case *arrow.DictionaryType:
		return plainType(t.ValueType)
	case arrow.ExtensionType:
		return plainType(t.StorageType())
	}
	return t
}

func isOneOf(ids ...arrow.Type) func(arrow.DataType) bool {
	return func(t arrow.DataType) bool { return slices.Contains(ids, plainType(t).ID()) }
}

// The null type passes for bytes or a path, because an input in which every value is absent has it.
var (
	isBytes    = isOneOf(arrow.BINARY, arrow.LARGE_BINARY, arrow.BINARY_VIEW, arrow.FIXED_SIZE_BINARY, arrow.NULL)
	isPath     = isOneOf(arrow.STRING, arrow.LARGE_STRING, arrow.STRING_VIEW, arrow.NULL)
	isPosition = isOneOf(arrow.UINT64, arrow.INT64, arrow.UINT32, arrow.INT32)
)

// hasFields reports whether t is a struct of exactly these fields, in any order. Any other field would be lost.
func hasFields(t arrow.DataType, fields map[string]func(arrow.DataType) bool) bool {
	structType, ok := plainType(t).(*arrow.StructType)
	if !ok || structType.NumFields() != len(fields) {
		return false
	}
	for name, fits := range fields {
		if field, found := structType.FieldByName(name); !found || !fits(field.Type) {
			return false
		}
	}
	return true
}

func isAsset(t arrow.DataType) bool {
	return isBytes(t) || isPath(t) ||
		hasFields(t, map[string]func(arrow.DataType) bool{"path": isPath, "offset": isPosition, "size": isPosition}) ||
		hasFields(t, map[string]func(arrow.DataType) bool{"bytes": isBytes, "path": isPath}) // Hugging Face's images and audio
}

// replaceAssets returns t with leaf in the place of each asset.
func replaceAssets(t, leaf arrow.DataType) (arrow.DataType, error) {
	var lists []arrow.DataType
	element := t
	for isOneOf(arrow.LIST, arrow.LARGE_LIST, arrow.FIXED_SIZE_LIST)(element) {
		lists = append(lists, plainType(element))
		element = plainType(element).(arrow.ListLikeType).Elem()
	}
	if !isAsset(element) {
		return nil, failure.Invalid.Errorf("%s cannot hold assets: use binary, a path as string, "+
			"struct<path: string, offset: uint64, size: uint64>, or a list of one of these", arrowx.FormatType(t))
	}
	for _, list := range slices.Backward(lists) {
		leaf = listLike(list, leaf)
	}
	return leaf, nil
}

// listLike returns a list like list, of another element. It has no fixed size, because official Lance
// cannot store paths or bytes in such a list, nor read references from one beside other columns.
func listLike(list, element arrow.DataType) arrow.DataType {
	if list.ID() == arrow.LARGE_LIST {
		return arrow.LargeListOf(element)
	}
	return arrow.ListOf(element)
}

// ReadType returns the type of what [Read] gives for a column of type t: large_binary for each asset.
func ReadType(t arrow.DataType) (arrow.DataType, error) {
	return replaceAssets(t, arrow.BinaryTypes.LargeBinary)
}

// OutputSchema checks the options against in, and returns the schema of what [Writer.Rewrite] gives. It is pure.
func OutputSchema(in *arrow.Schema, options Options) (*arrow.Schema, error) {
	options, err := options.resolve()
	if err != nil {
		return nil, err
	}
	leaf := arrow.DataType(arrow.BinaryTypes.String)
	if options.Layout == layoutBlobs {
		leaf = refType
	}
	fields := in.Fields()
	for _, name := range options.Columns {
		found := in.FieldIndices(name)
		if len(found) == 0 {
			return nil, failure.Invalid.Errorf("asset column %q is not among the columns written%s", name, arrowx.Suggest(name, arrowx.FieldNames(in)))
		} else if len(found) > 1 {
			return nil, failure.Invalid.Errorf("asset column %q is ambiguous: several columns have that name", name)
		}
		field := &fields[found[0]]
		if field.Type, err = replaceAssets(field.Type, leaf); err != nil {
			return nil, failure.Invalid.Errorf("asset column %q: %w", name, err)
		}
		// A null can also hide in a dictionary or a struct, so the input's own flag promises nothing.
		field.Nullable, field.Metadata = true, withoutTypeMetadata(field.Metadata)
	}
	metadata := in.Metadata()
	return arrow.NewSchema(fields, &metadata), nil
}

// withoutTypeMetadata drops what described the old type, such as the mark of a Lance blob column.
func withoutTypeMetadata(metadata arrow.Metadata) arrow.Metadata {
	var keys, values []string
	for i, key := range metadata.Keys() {
		if !strings.HasPrefix(key, "lance-encoding:") && !strings.HasPrefix(key, "ARROW:extension:") {
			keys, values = append(keys, key), append(values, metadata.Values()[i])
		}
	}
	return arrow.NewMetadata(keys, values)
}
