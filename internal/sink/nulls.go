package sink

import (
	"slices"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/lanceflow/lanceflow/internal/arrowx"
)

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

func lacksNullStructs(fileVersion string) bool { return fileVersion == "2.0" }

// withoutNullStructs makes every struct valid. What lay under a null one, which should be nulls, then shows.
func withoutNullStructs(values arrow.Array) arrow.Array {
	data := withoutStructValidity(values.Data())
	defer data.Release()
	return array.MakeFromData(data)
}

func withoutStructValidity(data arrow.ArrayData) arrow.ArrayData {
	if len(data.Children()) == 0 {
		data.Retain()
		return data
	}
	var children []arrow.ArrayData
	for _, child := range data.Children() {
		child = withoutStructValidity(child)
		defer child.Release()
		children = append(children, child)
	}
	buffers, nulls := data.Buffers(), data.NullN()
	if data.DataType().ID() == arrow.STRUCT {
		buffers, nulls = []*memory.Buffer{nil}, 0
	}
	return array.NewData(data.DataType(), data.Len(), buffers, children, nulls, data.Offset())
}

// hollowed applies [withoutNullStructs] to some columns.
func hollowed(batch arrow.RecordBatch, names []string) arrow.RecordBatch {
	result, _ := arrowx.BuildBatch(batch.Schema(), batch.NumRows(), func(i int) (arrow.Array, error) {
		if slices.Contains(names, batch.ColumnName(i)) {
			return withoutNullStructs(batch.Column(i)), nil
		}
		batch.Column(i).Retain()
		return batch.Column(i), nil
	})
	return result
}
