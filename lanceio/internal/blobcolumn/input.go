package blobcolumn

import (
	"context"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/lanceflow/lanceflow/internal/foundation/blobs"
	"github.com/lanceflow/lanceflow/lanceio/internal/schema"
)

// GivenAs returns a column with the type that values of this one are cast to for writing: a blob may be given
// as a reference, in place of its bytes.
func GivenAs(column *schema.Field, given arrow.DataType) *schema.Field {
	forms := map[*schema.Field]arrow.DataType{}
	var visit func(field *schema.Field, given arrow.DataType)
	visit = func(field *schema.Field, given arrow.DataType) {
		if field.IsBlob() {
			forms[field] = blobs.StructForm(given)
		}
		for _, child := range field.Children {
			if parent, ok := given.(*arrow.StructType); ok {
				if part, found := parent.FieldByName(child.Name); found {
					visit(child, part.Type)
				}
			} else if list, ok := given.(arrow.ListLikeType); ok {
				visit(child, list.Elem())
			}
		}
	}
	visit(column, given)
	return column.WithBlobs(func(blob *schema.Field) *schema.Field {
		if forms[blob] == nil {
			return blob
		}
		return blob.As(forms[blob])
	})
}

// Measure gives each reference to a whole file its size. It also returns the bytes that the column's references
// will add to a data file. The caller releases the column.
func Measure(ctx context.Context, mem memory.Allocator, locate blobs.Locator, column *schema.Field, given arrow.Array) (_ arrow.Array, inlineBytes int64, err error) {
	given, err = mapLeaves(mem, column, given, func(blob *schema.Field, given arrow.Array) (arrow.Array, error) {
		if given.DataType().ID() != arrow.STRUCT {
			given.Retain()
			return given, nil
		}
		limits, err := limitsOf(blob)
		if err != nil {
			return nil, err
		}
		values, err := blobs.Values(given)
		if err == nil {
			err = blobs.Measure(ctx, locate, values)
		}
		if err != nil {
			return nil, err
		}
		for _, v := range values {
			if v.Kind == blobs.FileRange && limits.kindFor(v.Size) == inline {
				inlineBytes += int64(min(v.Size, 1<<36)) // an absurd size must not overflow before it fails
			}
		}
		return blobs.NewArray(mem, blobs.ValueType, values), nil
	})
	return given, inlineBytes, err
}
