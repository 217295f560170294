package write

import (
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/lanceio/internal/blobcolumn"
	"github.com/lanceflow/lanceflow/lanceio/internal/jsonb"
	"github.com/lanceflow/lanceflow/lanceio/internal/schema"
)

// Conformer gives batches the columns and types that are stored.
type Conformer struct {
	columns []*schema.Field
	// Schema is what batches are cast to. It differs from stored in having JSON as text.
	Schema, stored *arrow.Schema
}

// NewConformer returns the conformer for a file's schema.
func NewConformer(s *schema.Schema) Conformer {
	return Conformer{columns: s.Fields, Schema: s.WithJSONText().Arrow(), stored: s.Arrow()}
}

// Conform matches columns by name and casts them without loss, leaving references to blobs as they are. The caller releases the result.
func (c Conformer) Conform(mem memory.Allocator, batch arrow.RecordBatch) (arrow.RecordBatch, error) {
	if slices.ContainsFunc(c.columns, (*schema.Field).HasBlob) {
		c = c.givenAs(batch.Schema())
	}
	batch, err := arrowx.Conform(mem, batch, c.Schema)
	if err != nil {
		return nil, failure.BadInput.Wrap(err)
	}
	defer batch.Release()
	return arrowx.BuildBatch(c.stored, batch.NumRows(), func(i int) (arrow.Array, error) {
		return jsonb.Convert(mem, c.columns[i], batch.Column(i), c.stored.Field(i).Type)
	})
}

func (c Conformer) givenAs(given *arrow.Schema) Conformer {
	columns := slices.Clone(c.columns)
	for i, column := range columns {
		if fields, found := given.FieldsByName(column.Name); found {
			columns[i] = blobcolumn.GivenAs(column, fields[0].Type)
		}
	}
	return NewConformer(&schema.Schema{Fields: columns, Metadata: c.stored.Metadata()})
}
