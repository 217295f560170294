package arrowx

import (
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
)

// Project returns a batch's columns of these names, leaving out those that it lacks.
func Project(batch arrow.RecordBatch, names []string) arrow.RecordBatch {
	var fields []arrow.Field
	var columns []arrow.Array
	for _, name := range names {
		for _, i := range batch.Schema().FieldIndices(name) {
			fields, columns = append(fields, batch.Schema().Field(i)), append(columns, batch.Column(i))
		}
	}
	return array.NewRecordBatch(arrow.NewSchema(fields, nil), columns, batch.NumRows())
}

// Beside returns the columns of two batches of one length.
func Beside(left, right arrow.RecordBatch) arrow.RecordBatch {
	schema := arrow.NewSchema(append(left.Schema().Fields(), right.Schema().Fields()...), nil)
	return array.NewRecordBatch(schema, slices.Concat(left.Columns(), right.Columns()), left.NumRows())
}
