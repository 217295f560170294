package jsonb

import (
	"fmt"
	"math"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/lanceio/internal/schema"
)

// Convert turns a column's JSON fields, at any depth, from binary to text or back, whichever gives the type to.
// The caller releases the result.
func Convert(mem memory.Allocator, column *schema.Field, values arrow.Array, to arrow.DataType) (arrow.Array, error) {
	if !column.HasJSON() {
		values.Retain()
		return values, nil
	}
	// Joining copies the rows, and so leaves behind whatever else a slice's children hold.
	none := array.NewSlice(values, 0, 0)
	defer none.Release()
	values, err := arrowx.Concat(mem, []arrow.Array{values, none})
	if err != nil {
		return nil, err
	}
	defer values.Release()
	data, err := convert(arrowx.OrDefault(mem), column, values.Data(), to, false)
	if err != nil {
		return nil, failure.BadInput.Wrap(fmt.Errorf("column %q: %w", column.Name, err))
	}
	defer data.Release()
	return array.MakeFromData(data), nil
}

func convert(mem memory.Allocator, field *schema.Field, data arrow.ArrayData, to arrow.DataType, underNulls bool) (arrow.ArrayData, error) {
	if field.IsJSON() {
		return convertLeaf(mem, data, to.(arrow.BinaryDataType), underNulls)
	}
	if !field.HasJSON() {
		data.Retain()
		return data, nil
	}
	underNulls = underNulls || data.NullN() != 0
	children := make([]arrow.ArrayData, len(field.Children))
	for i, child := range field.Children {
		var err error
		if children[i], err = convert(mem, child, data.Children()[i], to.(arrow.NestedType).Fields()[i].Type, underNulls); err != nil {
			return nil, err
		}
		defer children[i].Release()
	}
	return array.NewData(to, data.Len(), data.Buffers(), children, data.NullN(), data.Offset()), nil
}

func convertLeaf(mem memory.Allocator, data arrow.ArrayData, to arrow.BinaryDataType, mayBeHidden bool) (arrow.ArrayData, error) {
	source := array.MakeFromData(data)
	defer source.Release()
	builder := array.NewBinaryBuilder(mem, to)
	defer builder.Release()
	var scratch []byte
	for i := range source.Len() {
		if source.IsNull(i) {
			builder.AppendNull()
			continue
		}
		var err error
		// Under a null parent, a value may be empty, and then stays so.
		scratch = scratch[:0]
		if text, ok := source.(*array.String); ok && (text.Value(i) != "" || !mayBeHidden) {
			scratch, err = AppendBinary(scratch, []byte(text.Value(i)))
		} else if documents, ok := source.(*array.LargeBinary); ok && documents.ValueLen(i) > 0 {
			scratch, err = AppendText(scratch, documents.Value(i))
		}
		if err == nil && to.ID() == arrow.STRING && builder.DataLen()+len(scratch) > math.MaxInt32 {
			err = arrowx.ErrOverflow
		}
		if err != nil {
			return nil, err
		}
		builder.Append(scratch)
	}
	converted := builder.NewArray()
	defer converted.Release()
	return array.NewData(to, converted.Len(), converted.Data().Buffers(), nil, converted.NullN(), 0), nil
}
