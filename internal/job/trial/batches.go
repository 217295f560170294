package trial

import (
	"context"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/lanceflow/lanceflow/dataset"
	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/lanceio"
)

// appendAll drains a reader, and releases it.
func appendAll(batches []arrow.RecordBatch, reader array.RecordReader) ([]arrow.RecordBatch, error) {
	defer reader.Release()
	for reader.Next() {
		reader.RecordBatch().Retain()
		batches = append(batches, reader.RecordBatch())
	}
	return batches, reader.Err()
}

// notingFiles notes the file of each row that it reads.
type notingFiles struct {
	*dataset.Reader
	files *[]string
}

func (n notingFiles) Next() bool {
	if !n.Reader.Next() {
		return false
	}
	for row := range int(n.RecordBatch().NumRows()) {
		*n.files = append(*n.files, n.FileOf(row))
	}
	return true
}

// scan returns some of a table's rows, which end with their addresses.
func scan(ctx context.Context, table *lanceio.Dataset, options lanceio.ScanOptions) (arrow.RecordBatch, error) {
	options.RowAddress = true
	reader, err := table.Scan(ctx, options)
	if err != nil {
		return nil, err
	}
	none := nullRows(reader.Schema(), 0)
	batches, err := appendAll(nil, reader)
	if len(batches) == 0 || err != nil {
		return none, err
	}
	return arrowx.ConcatBatches(nil, batches)
}

func rangesOf(addresses []uint64) []lanceio.RowRange {
	ranges := make([]lanceio.RowRange, len(addresses))
	for i, address := range addresses {
		offset := int64(uint32(address))
		ranges[i] = lanceio.RowRange{Fragment: address >> 32, Start: offset, End: offset + 1}
	}
	return ranges
}

func nullRows(schema *arrow.Schema, rows int) arrow.RecordBatch {
	batch, _ := arrowx.BuildBatch(schema, int64(rows), func(i int) (arrow.Array, error) { return arrowx.Nulls(nil, schema.Field(i).Type, rows), nil })
	return batch
}

func addressesOf(rows arrow.RecordBatch) []uint64 {
	return rows.Column(int(rows.NumCols()) - 1).(*array.Uint64).Uint64Values()
}

func withoutAddresses(rows arrow.RecordBatch) arrow.RecordBatch {
	return arrowx.Project(rows, arrowx.FieldNames(rows.Schema())[:rows.NumCols()-1])
}

// without leaves out the columns that a schema has.
func without(rows arrow.RecordBatch, schema *arrow.Schema) arrow.RecordBatch {
	return arrowx.Project(rows, slices.DeleteFunc(arrowx.FieldNames(rows.Schema()), schema.HasField))
}

// placesIn returns the last place in list of each wanted value, or the list's length for one that it lacks.
func placesIn[T comparable](list, wanted []T) []int32 {
	known := make(map[T]int32, len(list))
	for place, value := range list {
		known[value] = int32(place)
	}
	places := make([]int32, len(wanted))
	for i, value := range wanted {
		place, found := known[value]
		if places[i] = place; !found {
			places[i] = int32(len(list))
		}
	}
	return places
}

// rowsWhere keeps the rows whose numbers pass a test.
func rowsWhere(rows arrow.RecordBatch, keep func(row int32) bool) (arrow.RecordBatch, error) {
	var kept []int32
	for row := range int32(rows.NumRows()) {
		if keep(row) {
			kept = append(kept, row)
		}
	}
	return arrowx.TakeBatch(nil, rows, kept)
}

// pick takes rows by their places in the batches, laid end to end.
func pick(places []int32, batches ...arrow.RecordBatch) (arrow.RecordBatch, error) {
	all, err := arrowx.ConcatBatches(nil, batches)
	if err != nil {
		return nil, err
	}
	return arrowx.TakeBatch(nil, all, places)
}

// layOver returns a table's columns, all nullable, once rows have been written to it. Theirs take the table's type if they can.
func layOver(table *arrow.Schema, rows arrow.RecordBatch) *arrow.Schema {
	fields := table.Fields()
	for i, field := range rows.Schema().Fields() {
		if found := table.FieldIndices(field.Name); len(found) == 0 {
			fields = append(fields, field)
		} else if _, fits := cast(rows.Column(i), fields[found[0]].Type); !fits {
			fields[found[0]] = field
		}
	}
	for i := range fields {
		fields[i].Nullable = true
	}
	return arrow.NewSchema(fields, nil)
}

// fit gives rows a schema. A column that they lack, or have in a type that was replaced, is null.
func fit(rows arrow.RecordBatch, schema *arrow.Schema) arrow.RecordBatch {
	batch, _ := arrowx.BuildBatch(schema, rows.NumRows(), func(i int) (arrow.Array, error) {
		field := schema.Field(i)
		for _, found := range rows.Schema().FieldIndices(field.Name) {
			if values, fits := cast(rows.Column(found), field.Type); fits {
				return values, nil
			}
		}
		return arrowx.Nulls(nil, field.Type, int(rows.NumRows())), nil
	})
	return batch
}

func cast(values arrow.Array, to arrow.DataType) (_ arrow.Array, fits bool) {
	values, err := arrowx.CastRounding(nil, values, to)
	return values, err == nil
}
