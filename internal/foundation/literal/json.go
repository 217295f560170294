package literal

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
)

// FromJSON returns an array of one value from a pipeline, in which numbers are [json.Number].
func FromJSON(t arrow.DataType, value any) (arrow.Array, error) {
	builder := array.NewBuilder(memory.DefaultAllocator, t)
	defer builder.Release()
	if err := appendJSON(builder, arrow.Field{Type: t, Nullable: true}, value); err != nil {
		return nil, err
	}
	return builder.NewArray(), nil
}

func appendJSON(builder array.Builder, field arrow.Field, value any) error {
	if value == nil {
		if !field.Nullable {
			return fmt.Errorf("%q cannot be null", field.Name)
		}
		builder.AppendNull()
		return nil
	}
	list, isList := value.([]any)
	mapping, isMapping := value.(map[string]any)
	switch t := field.Type.(type) {
	case *arrow.DictionaryType:
		entry, err := FromJSON(t.ValueType, value)
		if err != nil {
			return err
		}
		defer entry.Release()
		return builder.(array.DictionaryBuilder).AppendArray(entry)
	case *arrow.MapType:
		if isMapping || isList && len(list) == 0 {
			return appendMap(builder.(*array.MapBuilder), t, mapping)
		}
	case arrow.ListLikeType:
		if isList {
			return appendList(builder.(array.ListLikeBuilder), t, list)
		}
	case *arrow.StructType:
		if isMapping {
			return appendStruct(builder.(*array.StructBuilder), t, mapping)
		}
	}
	return appendSingle(builder, field.Type, value)
}

func appendList(builder array.ListLikeBuilder, t arrow.ListLikeType, list []any) error {
	if fixed, ok := t.(*arrow.FixedSizeListType); ok && len(list) != int(fixed.Len()) {
		return fmt.Errorf("the list has %d items, not %d", len(list), fixed.Len())
	}
	builder.Append(true)
	for _, item := range list {
		if err := appendJSON(builder.ValueBuilder(), t.ElemField(), item); err != nil {
			return err
		}
	}
	return nil
}

func appendStruct(builder *array.StructBuilder, t *arrow.StructType, mapping map[string]any) error {
	for _, name := range slices.Sorted(maps.Keys(mapping)) {
		if _, ok := t.FieldByName(name); !ok {
			return fmt.Errorf("there is no field %q", name)
		}
	}
	builder.Append(true)
	for i, field := range t.Fields() {
		if err := appendJSON(builder.FieldBuilder(i), field, mapping[field.Name]); err != nil {
			return err
		}
	}
	return nil
}

func appendMap(builder *array.MapBuilder, t *arrow.MapType, mapping map[string]any) error {
	var entries []any
	for _, name := range slices.Sorted(maps.Keys(mapping)) {
		var key any = name
		if arrow.IsInteger(t.KeyType().ID()) {
			key = json.Number(name)
		}
		entries = append(entries, map[string]any{t.KeyField().Name: key, t.ItemField().Name: mapping[name]})
	}
	return appendList(builder, t, entries)
}

// appendSingle takes no text for a number, nor the reverse, unless JSON has no other way to write the value.
func appendSingle(builder array.Builder, t arrow.DataType, value any) error {
	id, text, isSuited := t.ID(), fmt.Sprint(value), false
	switch value.(type) {
	case bool:
		isSuited = id == arrow.BOOL
	case json.Number:
		isSuited = arrow.IsInteger(id) || arrow.IsFloating(id) || arrow.IsDecimal(id)
		// In JSON, 1000 and 1e3 are one number: whole for an integer, and rounded for a float.
		if exact, ok := Exact(text); ok && exact.IsInt() && arrow.IsInteger(id) {
			text = exact.Num().String()
		} else if Classify(text) == Integer && arrow.IsFloating(id) {
			text += ".0"
		}
	case string:
		isTime := slices.Contains([]arrow.Type{arrow.DATE32, arrow.DATE64, arrow.TIME32, arrow.TIME64, arrow.TIMESTAMP}, id)
		if isTime && Classify(text) == Integer { // a count of the type's unit
			return builder.UnmarshalJSON(fmt.Appendf(nil, "[%q]", text))
		}
		if fixed, ok := t.(*arrow.FixedSizeBinaryType); ok && len(text) == fixed.ByteWidth {
			builder.(*array.FixedSizeBinaryBuilder).Append([]byte(text))
			return nil
		}
		isSuited = isTime || IsText(t) || arrow.IsDecimal(id) || id == arrow.DURATION || arrow.IsFloating(id) && Classify(text) == NonFinite
	}
	add := NewAppender(builder)
	if add == nil || !isSuited {
		spelled, _ := json.Marshal(value)
		return fmt.Errorf("%.100s is not a value of type %s", spelled, arrowx.FormatType(t))
	}
	if !add(text) {
		return Misfit(fmt.Sprint(value), t)
	}
	return nil
}
