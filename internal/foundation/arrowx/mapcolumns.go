package arrowx

import (
	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
)

// MapColumns returns a batch of the arrays that convert gives, of whatever types, and takes over the references to them.
func MapColumns(batch arrow.RecordBatch, convert func(i int, values arrow.Array) (arrow.Array, error)) (arrow.RecordBatch, error) {
	fields, columns := batch.Schema().Fields(), make([]arrow.Array, batch.NumCols())
	for i, values := range batch.Columns() {
		var err error
		if columns[i], err = convert(i, values); err != nil {
			return nil, err
		}
		defer columns[i].Release()
		fields[i].Type = columns[i].DataType()
	}
	return array.NewRecordBatch(arrow.NewSchema(fields, new(batch.Schema().Metadata())), columns, batch.NumRows()), nil
}
