package fileread_test

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/testkit/arrowtest"
	"github.com/lanceflow/lanceflow/internal/testkit/testenv"
	"github.com/lanceflow/lanceflow/lanceio/internal/fileread"
	"github.com/lanceflow/lanceflow/lanceio/internal/filewrite"
	"github.com/lanceflow/lanceflow/lanceio/internal/schema"
)

var versions = []schema.Version{schema.V2_0, schema.V2_1, schema.V2_2}

func eachVersion(t *testing.T, test func(*testing.T, schema.Version)) {
	for _, version := range versions {
		t.Run(version.String(), func(t *testing.T) { test(t, version) })
	}
}

func write(t testing.TB, version schema.Version, pageBytes int64, batches ...arrow.RecordBatch) []byte {
	t.Helper()
	s, err := schema.FromArrow(batches[0].Schema(), 0)
	require.NoError(t, err)
	var out bytes.Buffer
	w, err := filewrite.New(&out, s, filewrite.Options{Version: version, PageBytes: pageBytes})
	require.NoError(t, err)
	for _, batch := range batches {
		require.NoError(t, w.Write(batch))
	}
	_, err = w.Close()
	require.NoError(t, err)
	return out.Bytes()
}

func batchOf(columns ...arrow.Array) arrow.RecordBatch {
	fields := make([]arrow.Field, len(columns))
	for i, column := range columns {
		fields[i] = arrow.Field{Name: fmt.Sprint("c", i), Type: column.DataType(), Nullable: true}
	}
	return array.NewRecordBatch(arrow.NewSchema(fields, nil), columns, int64(columns[0].Len()))
}

func fromJSON(t testing.TB, typeName, values string) arrow.Array {
	t.Helper()
	dataType, err := arrowx.ParseType(typeName)
	require.NoError(t, err)
	column, _, err := array.FromJSON(memory.DefaultAllocator, dataType, strings.NewReader(values))
	require.NoError(t, err)
	return column
}

func texts(n int, text func(i int) string) arrow.Array {
	builder := array.NewStringBuilder(memory.DefaultAllocator)
	for i := range n {
		builder.Append(text(i))
	}
	return builder.NewArray()
}

func tableOf(batches ...arrow.RecordBatch) arrow.Table {
	return arrowtest.Table(batches[0].Schema(), batches...)
}

func TestManyPages(t *testing.T) {
	testenv.Slow(t)
	eachVersion(t, func(t *testing.T, version schema.Version) {
		for seed := range seeds(40) {
			t.Run(fmt.Sprint(seed), func(t *testing.T) {
				rng := rand.New(rand.NewPCG(uint64(seed), 5))
				batches := randomBatches(rng, arrowtest.RandomSchema(rng, version.String()), 1+rng.IntN(4), pick(rng, 30, 500, 4000))
				requireReads(t, rng, write(t, version, pick[int64](rng, 1000, 20_000, 300_000), batches...), tableOf(batches...), 3)
			})
		}
	})
}

// reshape returns a stored field under another name, with only some children.
func reshape(stored *schema.Field, name string, children ...*schema.Field) *schema.Field {
	field := *stored
	field.Name, field.Children = name, children
	fields := make([]arrow.Field, len(children))
	for i, child := range children {
		fields[i] = child.Arrow()
	}
	switch stored.Type.ID() {
	case arrow.STRUCT:
		field.Type = arrow.StructOf(fields...)
	case arrow.LIST:
		field.Type = arrow.ListOfField(fields[0])
	}
	return &field
}

var unstored = &schema.Field{ID: 99, Name: "new", Type: arrow.BinaryTypes.String, Nullable: true}

func requireColumn(t *testing.T, file *fileread.File, field *schema.Field, typeName, values string) {
	t.Helper()
	want := batchOf(fromJSON(t, typeName, values))
	for _, rows := range []int{1, 100} {
		request := fileread.Request{Fields: []*schema.Field{field}, Columns: file.ColumnOf(), BatchRows: rows}
		requireRead(t, file, request, tableOf(want))
	}
}

func TestPrunedRenamedAndUnstoredFields(t *testing.T) {
	eachVersion(t, func(t *testing.T, version schema.Version) {
		lists := fromJSON(t, "list<struct<a: int32, b: string>>", `[[{"a": 1, "b": "x"}, {"a": 2}], null, [], [{"b": "z"}]]`)
		file := open(t, write(t, version, 0, batchOf(lists)))
		list := file.Schema().Fields[0]
		item := list.Children[0]
		requireColumn(t, file, reshape(list, "c0", reshape(item, "item", unstored, reshape(item.Children[1], "renamed"))),
			"list<struct<new: string, renamed: string>>", `[[{"renamed": "x"}, {}], null, [], [{"renamed": "z"}]]`)
		requireColumn(t, file, reshape(list, "c0", reshape(item, "item", unstored)),
			"list<struct<new: string>>", `[[{}, {}], null, [], [{}]]`)
		requireColumn(t, file, reshape(unstored, "c0"), "string", `[null, null, null, null]`)
	})
}

func TestFieldsOfAPackedStruct(t *testing.T) {
	eachVersion(t, func(t *testing.T, version schema.Version) {
		points := fromJSON(t, "struct<x: int16, y: float64, z: int8>", `[{"x": 1, "y": 2, "z": 3}, {"x": 4, "y": 5, "z": 6}]`)
		field := arrow.Field{Name: "c0", Type: points.DataType(), Metadata: arrow.NewMetadata([]string{"packed"}, []string{"true"})}
		file := open(t, write(t, version, 0, array.NewRecordBatch(arrow.NewSchema([]arrow.Field{field}, nil), []arrow.Array{points}, 2)))
		require.Len(t, file.ColumnOf(), 1)
		point := file.Schema().Fields[0]
		requireColumn(t, file, reshape(point, "c0", reshape(point.Children[2], "x"), unstored, point.Children[1]),
			"struct<x: int8, new: string, y: float64>", `[{"x": 3, "y": 2}, {"x": 6, "y": 5}]`)
	})
}

func TestBatchesWithoutFieldsCountRows(t *testing.T) {
	file := open(t, write(t, schema.Stable, 0, batchOf(texts(25, func(int) string { return "" }))))
	reader, err := file.Read(t.Context(), fileread.Request{BatchRows: 10, Ranges: []fileread.Range{{Start: 1, End: 8}, {Start: 10, End: 25}}})
	require.NoError(t, err)
	defer reader.Release()
	var rows []int64
	for reader.Next() {
		rows = append(rows, reader.RecordBatch().NumRows())
	}
	require.Equal(t, []int64{10, 10, 2}, rows)
}

func TestInvalidRequests(t *testing.T) {
	file := open(t, write(t, schema.Stable, 0, batchOf(fromJSON(t, "int8", "[1, 2, 3]"))))
	for _, ranges := range [][]fileread.Range{{{Start: 0, End: 4}}, {{Start: -1, End: 1}}, {{Start: 2, End: 1}}, {{Start: 1, End: 3}, {Start: 2, End: 3}}} {
		requireKind(t, drain(t, file, fileread.Request{Ranges: ranges}), failure.Invalid, "out of order or outside")
	}
	requireKind(t, drain(t, file, fileread.Request{BatchRows: -1}), failure.Invalid, "negative")

	request := everything(file)
	request.Columns[0] = 1
	requireKind(t, drain(t, file, request), failure.BadInput, "lacks column 1")
	for _, other := range []arrow.DataType{arrow.PrimitiveTypes.Int64, arrow.BinaryTypes.String} {
		request = everything(file)
		request.Fields = []*schema.Field{{Name: "c0", Type: other}}
		requireKind(t, drain(t, file, request), failure.BadInput, "column of")
	}
}

// TestDictionariesOfSeveralPages has more distinct values in a batch's worth of rows than the index type can number.
func TestDictionariesOfSeveralPages(t *testing.T) {
	eachVersion(t, func(t *testing.T, version schema.Version) {
		var batches []arrow.RecordBatch
		for page := range 5 {
			entries := texts(100, func(i int) string { return fmt.Sprint(page, "-", i) })
			indices := arrowtest.RandomArray(rand.New(rand.NewPCG(1, uint64(page))), arrow.PrimitiveTypes.Int8, 300, arrowtest.Shape{Nulls: 0.1, Bits: 6})
			dataType := &arrow.DictionaryType{IndexType: arrow.PrimitiveTypes.Int8, ValueType: arrow.BinaryTypes.String}
			batches = append(batches, batchOf(array.NewDictionaryArray(dataType, indices, entries)))
		}
		requireReads(t, rand.New(rand.NewPCG(1, 2)), write(t, version, 300, batches...), tableOf(batches...), 20)
	})
}
