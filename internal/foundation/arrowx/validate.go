package arrowx

import (
	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
)

// ValidateDecoded checks every offset, index and string of a batch that an IPC reader has just made.
func ValidateDecoded(batch arrow.RecordBatch) error {
	for _, column := range batch.Columns() {
		completeNulls(column.Data())
	}
	return array.ValidateRecordFull(batch)
}

// completeNulls gives arrays of the null type the one absent buffer that the validator wants, and the IPC reader omits.
func completeNulls(data arrow.ArrayData) {
	if storage(data.DataType()).ID() == arrow.NULL && len(data.Buffers()) == 0 {
		data.(*array.Data).Reset(data.DataType(), data.Len(), []*memory.Buffer{nil}, nil, data.Len(), 0)
	}
	for _, child := range data.Children() {
		completeNulls(child)
	}
	if values := dictionaryOf(data); values != nil {
		completeNulls(values)
	}
}
