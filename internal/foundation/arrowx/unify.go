package arrowx

import (
	"github.com/apache/arrow-go/v18/arrow"
)

// commonTypes are tried, narrowest first, when neither of two flat types holds the other.
var commonTypes = []arrow.DataType{
	arrow.PrimitiveTypes.Int16, arrow.PrimitiveTypes.Int32, arrow.PrimitiveTypes.Int64,
	arrow.PrimitiveTypes.Float32, arrow.PrimitiveTypes.Float64,
	arrow.BinaryTypes.String, arrow.BinaryTypes.LargeString, arrow.BinaryTypes.Binary, arrow.BinaryTypes.LargeBinary,
	&arrow.TimestampType{Unit: arrow.Millisecond},
}

// Unify returns the narrowest type to which both a and b widen. Struct fields are matched by name,
// and one that either lacks becomes nullable. Where either would do, a's names, metadata and time zone win.
func Unify(a, b arrow.DataType) (arrow.DataType, bool) { return unifier{}.unify(a, b) }

// UnifyChecked is [Unify], but joins 64-bit integers and floats as float64. [Cast] then refuses an integer that is not exact.
func UnifyChecked(a, b arrow.DataType) (arrow.DataType, bool) { return unifier{true}.unify(a, b) }

type unifier struct{ joinsFloats bool }

func (u unifier) unify(a, b arrow.DataType) (arrow.DataType, bool) {
	switch {
	case arrow.TypeEqual(a, b), b.ID() == arrow.NULL:
		return a, true
	case a.ID() == arrow.NULL:
		return b, true
	}
	a, b = storage(a), storage(b)
	switch {
	case a.ID() == arrow.DICTIONARY || b.ID() == arrow.DICTIONARY:
		return u.unifyDictionaries(a, b)
	case isList(a) && isList(b):
		return u.unifyLists(a, b)
	case a.ID() == arrow.STRUCT && b.ID() == arrow.STRUCT:
		return u.unifyStructs(a.(*arrow.StructType), b.(*arrow.StructType))
	case a.ID() == arrow.MAP && b.ID() == arrow.MAP:
		key, keysAgree := u.unifyFields(a.(*arrow.MapType).KeyField(), b.(*arrow.MapType).KeyField())
		item, itemsAgree := u.unifyFields(a.(*arrow.MapType).ItemField(), b.(*arrow.MapType).ItemField())
		if !keysAgree || !itemsAgree {
			return nil, false
		}
		return arrow.MapOfFields(key, item), true
	case Widens(b, a):
		return a, true
	case Widens(a, b):
		return b, true
	case (isDecimal(a) || isDecimal(b)) && Castable(a, b):
		return unifyDecimals(a, b)
	}
	for _, common := range commonTypes {
		if Widens(a, common) && Widens(b, common) {
			return common, true
		}
	}
	if u.joinsFloats && (arrow.IsInteger(a.ID()) && isFloat(b) || isFloat(a) && arrow.IsInteger(b.ID())) {
		return arrow.PrimitiveTypes.Float64, true
	}
	return nil, false
}

func (u unifier) unifyFields(a, b arrow.Field) (_ arrow.Field, ok bool) {
	a.Type, ok = u.unify(a.Type, b.Type)
	a.Nullable = a.Nullable || b.Nullable
	return a, ok
}

func (u unifier) unifyDictionaries(a, b arrow.DataType) (arrow.DataType, bool) {
	left, _ := a.(*arrow.DictionaryType)
	right, _ := b.(*arrow.DictionaryType)
	switch {
	case left == nil:
		return u.unify(a, right.ValueType)
	case right == nil:
		return u.unify(left.ValueType, b)
	}
	values, ok := u.unify(left.ValueType, right.ValueType)
	if !ok {
		return nil, false
	}
	index, ok := u.unify(left.IndexType, right.IndexType)
	if !ok {
		index = arrow.PrimitiveTypes.Int64
	}
	return &arrow.DictionaryType{IndexType: index, ValueType: values, Ordered: left.Ordered && right.Ordered}, true
}

func (u unifier) unifyLists(a, b arrow.DataType) (arrow.DataType, bool) {
	element, ok := u.unifyFields(elementOf(a), elementOf(b))
	switch {
	case !ok:
		return nil, false
	case a.ID() == arrow.FIXED_SIZE_LIST && listFit(a, b) == identical:
		return arrow.FixedSizeListOfField(a.(*arrow.FixedSizeListType).Len(), element), true
	case isLarge(a) || isLarge(b):
		return arrow.LargeListOfField(element), true
	}
	return arrow.ListOfField(element), true
}

func (u unifier) unifyStructs(a, b *arrow.StructType) (arrow.DataType, bool) {
	fields := a.Fields()
	for i := range fields {
		other, found := matchField(b, a, i)
		if !found {
			fields[i].Nullable = true
			continue
		}
		var ok bool
		if fields[i], ok = u.unifyFields(fields[i], b.Field(other)); !ok {
			return nil, false
		}
	}
	for _, field := range b.Fields() {
		if _, found := a.FieldIdx(field.Name); !found {
			field.Nullable = true
			fields = append(fields, field)
		}
	}
	return arrow.StructOf(fields...), true
}

func unifyDecimals(a, b arrow.DataType) (arrow.DataType, bool) {
	aWhole, aScale := decimalDigits(a)
	bWhole, bScale := decimalDigits(b)
	scale := max(aScale, bScale)
	switch precision := max(aWhole, bWhole) + scale; {
	case precision <= 38:
		return &arrow.Decimal128Type{Precision: precision, Scale: scale}, true
	case precision <= 76:
		return &arrow.Decimal256Type{Precision: precision, Scale: scale}, true
	}
	return nil, false
}
