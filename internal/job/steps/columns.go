package steps

import (
	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
)

// column returns the column of that name, or nil.
func column(batch arrow.RecordBatch, name string) arrow.Array {
	if found := batch.Schema().FieldIndices(name); len(found) > 0 {
		return batch.Column(found[0])
	}
	return nil
}

func retained[T interface{ Retain() }](value T) T {
	value.Retain()
	return value
}

func releaseAll[T interface{ Release() }](values []T) {
	for _, value := range values {
		value.Release()
	}
}

// assemble makes a batch from columns that it looks up by name, and shares.
func assemble(schema *arrow.Schema, rows int64, lookUp func(name string) arrow.Array) arrow.RecordBatch {
	columns := make([]arrow.Array, schema.NumFields())
	for i := range columns {
		columns[i] = lookUp(schema.Field(i).Name)
	}
	return array.NewRecordBatch(schema, columns, rows)
}

// project returns the columns of batch that schema names.
func project(batch arrow.RecordBatch, schema *arrow.Schema) arrow.RecordBatch {
	return assemble(schema, batch.NumRows(), func(name string) arrow.Array { return column(batch, name) })
}

// sequence returns n numbers from first, step apart.
func sequence(mem memory.Allocator, n int, first, step uint64) *array.Uint64 {
	buffer := arrowx.NewDirtyBuffer(mem, n*arrow.Uint64SizeBytes)
	defer buffer.Release()
	values := arrow.GetData[uint64](buffer.Bytes())
	for i := range values {
		values[i] = first + uint64(i)*step
	}
	data := array.NewData(arrow.PrimitiveTypes.Uint64, n, []*memory.Buffer{nil, buffer}, nil, 0, 0)
	defer data.Release()
	return array.NewUint64Data(data)
}

func positions(batch arrow.RecordBatch) []uint64 {
	return column(batch, positionField.Name).(*array.Uint64).Values()
}

func rowIDs(batch arrow.RecordBatch) []uint64 {
	return column(batch, rowIDField.Name).(*array.Uint64).Values()
}
