package format

import (
	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
)

// BuiltBatch returns a builder's rows, or nil if it has none. A builder without columns cannot count them itself.
func BuiltBatch(builder *array.RecordBuilder, rows int64) arrow.RecordBatch {
	switch {
	case rows == 0:
		return nil
	case len(builder.Fields()) == 0:
		return array.NewRecordBatch(builder.Schema(), nil, rows)
	}
	return builder.NewRecordBatch()
}
