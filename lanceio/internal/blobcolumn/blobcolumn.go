// Package blobcolumn converts between the values of blob columns and the descriptors that data files store.
//
// A Blob V2 descriptor has a kind, a position, a size, an id and a URI. A classic blob is always inline.
package blobcolumn

import (
	"fmt"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/lanceio/internal/schema"
)

// The kinds of descriptor.
const (
	inline    uint8 = iota // a range of the data file
	packed                 // a range of the sidecar with that id
	dedicated              // the whole of the sidecar with that id
	external               // a range of the file at the URI, or all of it for size 0; the id is that of a base path, or 0
)

// mapLeaves returns a column with what convert gives in place of each blob, at any depth. The caller releases it.
func mapLeaves(mem memory.Allocator, column *schema.Field, values arrow.Array, convert func(blob *schema.Field, values arrow.Array) (arrow.Array, error)) (_ arrow.Array, err error) {
	if column.HasBlob() && !column.IsBlob() {
		// Joining copies the rows, and so leaves behind whatever else a slice's children hold.
		none := array.NewSlice(values, 0, 0)
		defer none.Release()
		if values, err = arrowx.Concat(mem, []arrow.Array{values, none}); err != nil {
			return nil, err
		}
		defer values.Release()
	}
	types := map[*schema.Field]arrow.DataType{}
	var visit func(field *schema.Field, data arrow.ArrayData) (arrow.Array, error)
	visit = func(field *schema.Field, data arrow.ArrayData) (arrow.Array, error) {
		values := array.MakeFromData(data)
		if !field.HasBlob() {
			return values, nil
		}
		defer values.Release()
		if field.IsBlob() {
			converted, err := convert(field, values)
			if err == nil {
				types[field] = converted.DataType()
			}
			return converted, err
		}
		children := make([]arrow.ArrayData, len(field.Children))
		for i, child := range field.Children {
			converted, err := visit(child, data.Children()[i])
			if err != nil {
				return nil, err
			}
			defer converted.Release()
			children[i] = converted.Data()
		}
		t := field.WithBlobs(func(blob *schema.Field) *schema.Field { return blob.As(types[blob]) }).Type
		data = array.NewData(t, data.Len(), data.Buffers(), children, data.NullN(), data.Offset())
		defer data.Release()
		return array.MakeFromData(data), nil
	}
	converted, err := visit(column, values.Data())
	if err != nil {
		return nil, fmt.Errorf("column %q: %w", column.Name, err)
	}
	return converted, nil
}
