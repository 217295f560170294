package sink

import (
	"github.com/apache/arrow-go/v18/arrow"

	"github.com/lanceflow/lanceflow/internal/arrowx"
	"github.com/lanceflow/lanceflow/internal/failure"
	"github.com/lanceflow/lanceflow/internal/literal"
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
	return literal.FromJSON(t, value)
}
