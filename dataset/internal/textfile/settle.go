package textfile

import (
	"fmt"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/lanceflow/lanceflow/dataset/internal/format"
	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/literal"
)

// This file turns what was inferred from all files into the types that they are read as.

// Settle makes strings of the parts of an inferred column that have no one type, and of those at the paths in asText.
// A column of only nulls stays so, since a table can give it a type later. It cannot do that for a part of one.
func Settle(column arrow.Field, asText []string) (_ arrow.DataType, basis format.Basis, warnings []string) {
	const manyKeys = 1000
	settled := rewrite(column.Name, column.Type, func(path string, t arrow.DataType) arrow.DataType {
		var why string
		switch object, isObject := t.(*arrow.StructType); {
		case t == mixed, !arrow.IsNested(t.ID()) && slices.Contains(asText, path):
			basis, why = format.Mixed, "no other type holds all the values of %q, so they are read as text"
		case isObject && object.NumFields() == 0:
			basis, why = format.Mixed, "%q is always an empty object, so it is read as JSON text"
		case isObject && object.NumFields() > manyKeys:
			warnings = append(warnings, fmt.Sprintf("%q has %d different keys, each of which takes room in every row: if they are data, declare a map in types", path, object.NumFields()))
			return nil
		case t.ID() == arrow.NULL && path != column.Name:
			why = "no value shows the type of %q, so it is taken for text"
		default:
			return nil
		}
		warnings = append(warnings, fmt.Sprintf(why+": types can name another type for the column", path))
		return arrow.BinaryTypes.String
	})
	return settled, basis, warnings
}

// MayParse reports whether JSON whose sample has one type is worth parsing to another. Each value is checked then.
func MayParse(inferred, wanted arrow.DataType) bool {
	switch from := inferred.(type) {
	case *arrow.NullType:
		return true
	case *arrow.ListType:
		if list, ok := wanted.(arrow.ListLikeType); ok && wanted.ID() != arrow.MAP {
			return MayParse(from.Elem(), list.Elem())
		}
	case *arrow.StructType:
		if wanted.ID() == arrow.MAP || wanted.ID() == arrow.STRUCT {
			return !slices.ContainsFunc(from.Fields(), func(field arrow.Field) bool { return !mayHoldKey(wanted, field) })
		}
	default:
		isQuoted, isFlag := inferred == mixed || inferred.ID() == arrow.STRING, wanted.ID() == arrow.BOOL
		isNumber := arrow.IsDecimal(wanted.ID()) || wanted.ID() == arrow.DURATION || isFlag
		if isQuoted && literal.Supports(wanted) && (!isFlag || inferred == mixed) || !isQuoted && inferred.ID() != arrow.BOOL && isNumber {
			return true
		}
	}
	return isString(wanted) || arrowx.Castable(inferred, wanted)
}

func mayHoldKey(object arrow.DataType, key arrow.Field) bool {
	if entries, ok := object.(*arrow.MapType); ok {
		return MayParse(key.Type, entries.ItemType())
	}
	field, found := object.(*arrow.StructType).FieldByName(key.Name)
	return found && MayParse(key.Type, field.Type)
}

// IsSettled reports whether an inferred type can be read as it is.
func IsSettled(inferred arrow.DataType) bool {
	isSettled := true
	walk("", inferred, func(_ string, t arrow.DataType) {
		object, isObject := t.(*arrow.StructType)
		isSettled = isSettled && t != mixed && (!isObject || object.NumFields() > 0)
	})
	return isSettled
}

// walk visits an inferred type and all its parts.
func walk(path string, t arrow.DataType, visit func(path string, t arrow.DataType)) {
	visit(path, t)
	switch t := t.(type) {
	case *arrow.ListType:
		walk(path+"[]", t.Elem(), visit)
	case *arrow.StructType:
		for i := range t.NumFields() {
			walk(joinPath(path, t.Field(i).Name), t.Field(i).Type, visit)
		}
	}
}

// rewrite returns an inferred type with the parts for which replace has another.
func rewrite(path string, t arrow.DataType, replace func(path string, t arrow.DataType) arrow.DataType) arrow.DataType {
	if other := replace(path, t); other != nil {
		return other
	}
	switch t := t.(type) {
	case *arrow.ListType:
		return arrow.ListOf(rewrite(path+"[]", t.Elem(), replace))
	case *arrow.StructType:
		fields := t.Fields()
		for i, field := range fields {
			fields[i].Type = rewrite(joinPath(path, field.Name), field.Type, replace)
		}
		return arrow.StructOf(fields...)
	}
	return t
}
