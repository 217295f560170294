package columnfile

import (
	"slices"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/foundation/literal"
	"github.com/lanceflow/lanceflow/pipeline"
)

// Fills returns each stored column's fill, as an array of one value.
func Fills(write pipeline.Write, stored *arrow.Schema) ([]arrow.Array, error) {
	var fill any
	if write.Mode.AddColumns != nil {
		fill = write.Mode.AddColumns.Fill
	}
	var fills []arrow.Array
	for _, field := range stored.Fields() {
		value := fill
		if byColumn, ok := fill.(map[string]any); ok {
			value = byColumn[field.Name]
		} else if !slices.Contains(write.Columns, field.Name) {
			value = nil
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
	return literal.FromJSON(t, value)
}

// padding is the value of a deleted row: null, or zero where that cannot be stored.
func padding(field arrow.Field) arrow.Array {
	packed := slices.ContainsFunc(field.Metadata.Keys(), func(key string) bool { return strings.TrimPrefix(key, "lance-encoding:") == "packed" })
	if packed {
		builder := array.NewBuilder(memory.DefaultAllocator, field.Type)
		defer builder.Release()
		builder.AppendEmptyValue()
		return builder.NewArray()
	}
	if field.Nullable {
		return arrowx.Nulls(nil, field.Type, 1)
	}
	if extension, _ := field.Metadata.GetValue("ARROW:extension:name"); extension == "arrow.json" && field.Type.ID() == arrow.STRING {
		text, _ := fillValue(field.Type, "null") // the empty text is no JSON
		return text
	}
	// Unlike a builder's empty value, this one is valid in a dictionary too.
	parent := arrowx.Nulls(nil, arrow.StructOf(field), 1)
	defer parent.Release()
	return array.MakeFromData(parent.Data().Children()[0])
}
