package arrowx

import (
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
)

// fit says how the values of one type fit another. A nested type fits as its worst part does.
type fit int

const (
	never fit = iota
	sometimes
	always
	identical
)

// SameType reports whether two types are equal but for metadata, nullability and the names of list children.
// An extension type counts as its storage type.
func SameType(a, b arrow.DataType) bool { return fitOf(a, b) == identical }

// Widens reports whether every value of from fits to without loss. It ignores nullability,
// and takes a finer unit of time to be wider although its range is smaller: [Cast] checks both.
func Widens(from, to arrow.DataType) bool { return fitOf(from, to) >= always }

// Castable reports whether [Cast] can succeed, depending on the values.
func Castable(from, to arrow.DataType) bool { return fitOf(from, to) >= sometimes }

// Rounds reports whether [CastRounding] between castable types may change a value.
func Rounds(from, to arrow.DataType) bool {
	from, to = storage(from), storage(to)
	if dictionary, ok := from.(*arrow.DictionaryType); ok {
		return Rounds(dictionary.ValueType, to)
	} else if dictionary, ok := to.(*arrow.DictionaryType); ok {
		return Rounds(from, dictionary.ValueType)
	}
	a, fromNested := from.(arrow.NestedType)
	b, toNested := to.(arrow.NestedType)
	if !fromNested || !toNested {
		return isFloat(from) && isFloat(to) && magnitudeBits(from) > magnitudeBits(to)
	}
	return slices.ContainsFunc(a.Fields(), func(x arrow.Field) bool {
		return slices.ContainsFunc(b.Fields(), func(y arrow.Field) bool { return (x.Name == y.Name || isList(a)) && Rounds(x.Type, y.Type) })
	})
}

func alwaysIf(condition bool) fit {
	if condition {
		return always
	}
	return sometimes
}

func fitOf(from, to arrow.DataType) fit {
	from, to = storage(from), storage(to)
	fromDictionary, _ := from.(*arrow.DictionaryType)
	toDictionary, _ := to.(*arrow.DictionaryType)
	switch {
	case from.ID() == arrow.NULL && to.ID() != arrow.NULL:
		return always
	case from.ID() == arrow.RUN_END_ENCODED && to.ID() != arrow.RUN_END_ENCODED:
		return min(always, fitOf(from.(*arrow.RunEndEncodedType).Encoded(), to))
	case fromDictionary != nil && toDictionary != nil:
		both := min(fitOf(fromDictionary.IndexType, toDictionary.IndexType), fitOf(fromDictionary.ValueType, toDictionary.ValueType))
		if fromDictionary.Ordered != toDictionary.Ordered {
			return min(both, always)
		}
		return both
	case fromDictionary != nil:
		return min(always, fitOf(fromDictionary.ValueType, to))
	case toDictionary != nil:
		return min(sometimes, fitOf(from, toDictionary.ValueType))
	case isList(from) && isList(to):
		return min(listFit(from, to), fitOf(elementOf(from).Type, elementOf(to).Type))
	case from.ID() == arrow.MAP && to.ID() == arrow.MAP:
		a, b := from.(*arrow.MapType), to.(*arrow.MapType)
		return min(fitOf(a.KeyType(), b.KeyType()), fitOf(a.ItemType(), b.ItemType()))
	case from.ID() == arrow.STRUCT && to.ID() == arrow.STRUCT:
		return structFit(from.(*arrow.StructType), to.(*arrow.StructType))
	case arrow.TypeEqual(from, to):
		return identical
	case isBytes(from) && isBytes(to):
		return bytesFit(from, to)
	case isNumber(from) && isNumber(to):
		return numberFit(from, to)
	}
	return timeFit(from, to)
}

func isList(t arrow.DataType) bool {
	_, ok := t.(arrow.ListLikeType)
	return ok && t.ID() != arrow.MAP
}

func elementOf(t arrow.DataType) arrow.Field { return t.(arrow.ListLikeType).ElemField() }

func isLarge(t arrow.DataType) bool {
	return arrow.IsLargeBinaryLike(t.ID()) || t.ID() == arrow.LARGE_LIST || t.ID() == arrow.LARGE_LIST_VIEW
}

func listFit(from, to arrow.DataType) fit {
	a, fromFixed := from.(*arrow.FixedSizeListType)
	b, toFixed := to.(*arrow.FixedSizeListType)
	switch {
	case fromFixed && toFixed && a.Len() != b.Len():
		return never
	case from.ID() == to.ID():
		return identical
	case to.ID() == arrow.LIST_VIEW || to.ID() == arrow.LARGE_LIST_VIEW:
		return never
	}
	return alwaysIf(!toFixed && (isLarge(to) || !isLarge(from)))
}

// matchField finds the field of from that feeds field i of to.
func matchField(from, to *arrow.StructType, i int) (int, bool) {
	if i < from.NumFields() && from.Field(i).Name == to.Field(i).Name {
		return i, true
	}
	return from.FieldIdx(to.Field(i).Name)
}

func structFit(from, to *arrow.StructType) fit {
	result, used := identical, make([]bool, from.NumFields())
	for i, field := range to.Fields() {
		source, found := matchField(from, to, i)
		if !found && !field.Nullable {
			return never
		}
		if !found || source != i {
			result = min(result, always)
		}
		if found {
			result, used[source] = min(result, fitOf(from.Field(source).Type, field.Type)), true
		}
	}
	if slices.Contains(used, false) {
		return never
	}
	return result
}

func isBytes(t arrow.DataType) bool {
	_, ok := t.(arrow.BinaryDataType)
	return ok || t.ID() == arrow.FIXED_SIZE_BINARY
}

func isText(t arrow.DataType) bool {
	binary, ok := t.(arrow.BinaryDataType)
	return ok && binary.IsUtf8()
}

func bytesFit(from, to arrow.DataType) fit {
	switch {
	case from.ID() == to.ID(), to.ID() == arrow.STRING_VIEW, to.ID() == arrow.BINARY_VIEW:
		return never
	case to.ID() == arrow.FIXED_SIZE_BINARY:
		return sometimes
	}
	return alwaysIf((isText(from) || !isText(to)) && (isLarge(to) || !isLarge(from)))
}

func isNumber(t arrow.DataType) bool { return arrow.IsInteger(t.ID()) || isFloat(t) || isDecimal(t) }

func isFloat(t arrow.DataType) bool { return t.ID() == arrow.FLOAT16 || arrow.IsFloating(t.ID()) }

func isDecimal(t arrow.DataType) bool {
	_, ok := t.(arrow.DecimalType)
	return ok
}

// magnitudeBits returns how many binary digits an integer or float type holds exactly.
func magnitudeBits(t arrow.DataType) int {
	switch t.ID() {
	case arrow.FLOAT16:
		return 11
	case arrow.FLOAT32:
		return 24
	case arrow.FLOAT64:
		return 53
	}
	bits := t.(arrow.FixedWidthDataType).BitWidth()
	if arrow.IsSignedInteger(t.ID()) {
		bits--
	}
	return bits
}

// decimalDigits returns how many digits a decimal or integer type has before and after the point.
func decimalDigits(t arrow.DataType) (whole, scale int32) {
	if decimal, ok := t.(arrow.DecimalType); ok {
		return decimal.GetPrecision() - decimal.GetScale(), decimal.GetScale()
	}
	return int32(magnitudeBits(t)*30103/100000 + 1), 0
}

func numberFit(from, to arrow.DataType) fit {
	switch {
	case isDecimal(from) && isFloat(to), isFloat(from) && isDecimal(to):
		return never
	case isDecimal(to):
		fromWhole, fromScale := decimalDigits(from)
		toWhole, toScale := decimalDigits(to)
		return alwaysIf(fromWhole <= toWhole && fromScale <= toScale)
	case isDecimal(from), isFloat(from) && !isFloat(to), arrow.IsSignedInteger(from.ID()) && arrow.IsUnsignedInteger(to.ID()):
		return sometimes
	}
	return alwaysIf(magnitudeBits(from) <= magnitudeBits(to))
}

// clock groups the temporal types that convert to one another.
type clock int

const (
	notTemporal clock = iota
	calendar          // dates, and timestamps without a zone
	instant
	timeOfDay
	elapsed
)

// tickOf returns a temporal type's group and its unit in nanoseconds.
func tickOf(t arrow.DataType) (clock, int64) {
	switch t := t.(type) {
	case *arrow.Date32Type:
		return calendar, nanosPerDay
	case *arrow.Date64Type:
		return calendar, 1e6
	case *arrow.TimestampType:
		if t.TimeZone == "" {
			return calendar, int64(t.Unit.Multiplier())
		}
		return instant, int64(t.Unit.Multiplier())
	case *arrow.Time32Type:
		return timeOfDay, int64(t.Unit.Multiplier())
	case *arrow.Time64Type:
		return timeOfDay, int64(t.Unit.Multiplier())
	case *arrow.DurationType:
		return elapsed, int64(t.Unit.Multiplier())
	}
	return notTemporal, 0
}

const nanosPerDay = 86400e9

func timeFit(from, to arrow.DataType) fit {
	fromClock, fromTick := tickOf(from)
	toClock, toTick := tickOf(to)
	if fromClock == notTemporal || fromClock != toClock {
		return never
	}
	return alwaysIf(toTick <= fromTick && (to.ID() != arrow.DATE64 || from.ID() == arrow.DATE32))
}
