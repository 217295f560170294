package sink

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"math/big"
	"slices"
	"strconv"
	"time"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/lanceflow/lanceflow/internal/arrowx"
	"github.com/lanceflow/lanceflow/internal/failure"
	"github.com/lanceflow/lanceflow/pipeline"
)

// fillValues returns each stored column's fill, as an array of one value.
func fillValues(write pipeline.Write, stored *arrow.Schema) ([]arrow.Array, error) {
	var fill any
	if write.Mode.AddColumns != nil {
		fill = write.Mode.AddColumns.Fill
	}
	var fills []arrow.Array
	for _, field := range stored.Fields() {
		value := fill
		if byColumn, ok := fill.(map[string]any); ok {
			value = byColumn[field.Name]
		}
		one, err := fillValue(field.Type, value)
		if err != nil {
			return nil, failure.Invalid.Errorf("the fill for column %q does not fit its type, %s: %w", field.Name, arrowx.FormatType(field.Type), err)
		}
		fills = append(fills, one)
	}
	return fills, nil
}

func fillValue(t arrow.DataType, value any) (arrow.Array, error) {
	if value == nil {
		return arrowx.Nulls(nil, t, 1), nil
	}
	value, err := asArrowJSON(t, value)
	if err != nil {
		return nil, err
	}
	text, err := json.Marshal([]any{value})
	if err != nil {
		return nil, err
	}
	one, _, err := array.FromJSON(memory.DefaultAllocator, t, bytes.NewReader(text))
	return one, err
}

// asArrowJSON checks a pipeline's value against a type, and respells it for Arrow's JSON reader,
// which on its own would wrap numbers around, round them and take text for them.
func asArrowJSON(t arrow.DataType, value any) (any, error) {
	if value == nil {
		return nil, nil
	}
	text, isText := value.(string)
	number, isNumber := value.(json.Number)
	list, isList := value.([]any)
	mapping, isMapping := value.(map[string]any)
	_, isBool := value.(bool)

	switch t := t.(type) {
	case *arrow.DictionaryType:
		return asArrowJSON(t.ValueType, value)
	case *arrow.MapType:
		if isMapping || isList && len(list) == 0 {
			return mapEntries(t, mapping)
		}
	case arrow.ListLikeType:
		if fixed, ok := t.(*arrow.FixedSizeListType); ok && isList && len(list) != int(fixed.Len()) {
			return nil, fmt.Errorf("the list has %d items, not %d", len(list), fixed.Len())
		}
		if isList {
			return listItems(t.ElemField(), list)
		}
	case *arrow.StructType:
		if isMapping {
			return structFields(t, mapping)
		}
	}
	switch id := t.ID(); {
	case id == arrow.BOOL && isBool, (id == arrow.STRING || id == arrow.LARGE_STRING) && isText:
		return value, nil
	case (id == arrow.BINARY || id == arrow.LARGE_BINARY) && isText:
		return []byte(text), nil
	case id == arrow.FIXED_SIZE_BINARY && isText && len(text) == t.(*arrow.FixedSizeBinaryType).ByteWidth:
		return []byte(text), nil
	case arrow.IsInteger(id) && isNumber:
		return exactInteger(t, number)
	case arrow.IsFloating(id) && isNumber:
		return number, checkFloatRange(id, number)
	case arrow.IsFloating(id) && slices.Contains([]string{"NaN", "+Inf", "-Inf"}, text):
		return text, nil
	case arrow.IsDecimal(id) && (isNumber || isText):
		return exactDecimal(t.(arrow.DecimalType), text+string(number))
	case isText && slices.Contains([]arrow.Type{arrow.DATE32, arrow.DATE64, arrow.TIME32, arrow.TIME64, arrow.TIMESTAMP, arrow.DURATION}, id):
		return text, checkTime(t, text)
	}
	spelled, _ := json.Marshal(value)
	return nil, fmt.Errorf("%.100s is not a value of type %s", spelled, arrowx.FormatType(t))
}

// fieldValue is [asArrowJSON] for a part of a value.
func fieldValue(field arrow.Field, value any) (any, error) {
	if value == nil && !field.Nullable {
		return nil, fmt.Errorf("%q cannot be null", field.Name)
	}
	return asArrowJSON(field.Type, value)
}

func listItems(element arrow.Field, list []any) (any, error) {
	items := make([]any, len(list))
	for i, item := range list {
		var err error
		if items[i], err = fieldValue(element, item); err != nil {
			return nil, err
		}
	}
	return items, nil
}

func structFields(t *arrow.StructType, mapping map[string]any) (any, error) {
	fields := map[string]any{}
	for _, name := range slices.Sorted(maps.Keys(mapping)) {
		if _, ok := t.FieldByName(name); !ok {
			return nil, fmt.Errorf("there is no field %q", name)
		}
	}
	for _, field := range t.Fields() {
		var err error
		if fields[field.Name], err = fieldValue(field, mapping[field.Name]); err != nil {
			return nil, err
		}
	}
	return fields, nil
}

func mapEntries(t *arrow.MapType, mapping map[string]any) (any, error) {
	entries := []any{}
	for _, name := range slices.Sorted(maps.Keys(mapping)) {
		var key any = name
		if arrow.IsInteger(t.KeyType().ID()) {
			key = json.Number(name)
		}
		entries = append(entries, map[string]any{t.KeyField().Name: key, t.ItemField().Name: mapping[name]})
	}
	return listItems(t.ElemField(), entries)
}

func exactly(text string) (*big.Rat, error) {
	// The first check keeps an exponent of millions from being multiplied out.
	if _, err := strconv.ParseFloat(text, 64); err == nil {
		if value, ok := new(big.Rat).SetString(text); ok {
			return value, nil
		}
	}
	return nil, fmt.Errorf("%.100s is not a number in range", text)
}

func exactInteger(t arrow.DataType, number json.Number) (any, error) {
	value, err := exactly(string(number))
	if err != nil {
		return nil, err
	}
	digits, bits := value.Num().String(), t.(arrow.FixedWidthDataType).BitWidth()
	if _, err = strconv.ParseInt(digits, 10, bits); arrow.IsUnsignedInteger(t.ID()) {
		_, err = strconv.ParseUint(digits, 10, bits)
	}
	if err != nil || !value.IsInt() {
		return nil, fmt.Errorf("%s is not a whole number in range", number)
	}
	return digits, nil
}

func checkFloatRange(id arrow.Type, number json.Number) error {
	limit := map[arrow.Type]float64{arrow.FLOAT16: 65504, arrow.FLOAT32: math.MaxFloat32, arrow.FLOAT64: math.MaxFloat64}[id]
	if value, err := number.Float64(); err != nil || math.Abs(value) > limit {
		return errors.New(string(number) + " is out of range")
	}
	return nil
}

// checkTime covers what Arrow's reader would round, or refuse without a reason.
func checkTime(t arrow.DataType, text string) error {
	switch t := t.(type) {
	case *arrow.DurationType:
		if duration, err := time.ParseDuration(text); err != nil || duration%t.Unit.Multiplier() != 0 {
			return fmt.Errorf("%.100q is not a duration in whole %s, such as 90s", text, t.Unit)
		}
	case *arrow.TimestampType:
		if _, hasOffset, err := arrow.TimestampFromStringInLocation(text, t.Unit, time.UTC); err == nil && hasOffset != (t.TimeZone != "") {
			return fmt.Errorf("%.100q needs an offset, such as Z, exactly if the type has a time zone", text)
		}
	}
	return nil
}

func exactDecimal(t arrow.DecimalType, text string) (any, error) {
	value, err := exactly(text)
	if err != nil {
		return nil, err
	}
	if places, finite := value.FloatPrec(); !finite || places > max(int(t.GetScale()), 0) {
		return nil, fmt.Errorf("%s has more than %d decimal places", text, t.GetScale())
	}
	return value.FloatString(max(int(t.GetScale()), 0)), nil
}
