package columnfile

import (
	"github.com/apache/arrow-go/v18/arrow"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/blobs"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
)

// A blob column is pieced together from bytes and from references to the values that it keeps, so all take one type.

// asBlobValues converts a batch's blob columns. The caller releases the result.
func asBlobValues(batch arrow.RecordBatch, aligned *arrow.Schema) (arrow.RecordBatch, error) {
	return arrowx.MapColumns(batch, func(i int, values arrow.Array) (_ arrow.Array, err error) {
		if fields, found := aligned.FieldsByName(batch.ColumnName(i)); !found || fields[0].Type != blobs.ValueType {
			values.Retain()
			return values, nil
		}
		if blobs.IsText(values.DataType()) { // paths have become references by now
			if values, err = arrowx.Cast(arrowx.Pool, values, arrow.BinaryTypes.LargeBinary); err != nil {
				return nil, failure.BadInput.Wrap(err)
			}
			defer values.Release()
		}
		return blobs.ToValueType(arrowx.Pool, values)
	})
}

// asBlobs converts the fill and the padding.
func (c column) asBlobs() (_ column, err error) {
	if c.fill, err = blobs.ToValueType(nil, c.fill); err == nil {
		c.padding, err = blobs.ToValueType(nil, c.padding)
	}
	return c, err
}
