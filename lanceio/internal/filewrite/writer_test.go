package filewrite

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/testkit/arrowtest"
	"github.com/lanceflow/lanceflow/internal/testkit/oracle"
	"github.com/lanceflow/lanceflow/lanceio/internal/schema"
)

func requireRefusal(t *testing.T, err error, kind failure.Kind, text string) {
	t.Helper()
	require.ErrorContains(t, err, text)
	got, _ := failure.KindOf(err)
	require.Equal(t, kind, got)
}

func TestCheckNamesTheColumnThatAVersionCannotStore(t *testing.T) {
	of := func(kind string, hints ...string) arrow.Field { return field("c", parseType(t, kind), hints...) }
	for _, c := range []struct {
		version schema.Version
		field   arrow.Field
		want    string
	}{
		{schema.V2_1, of("struct<m: map<string, int8>>"), `column "c.m": a map needs Lance file version 2.2`},
		{schema.V2_0, of("fixed_size_list<struct<n: int8>, 2>"), `column "c": a fixed-size list of structs needs`},
		{schema.V2_2, of("list<fixed_size_list<struct<n: int8>, 2>>"), `column "c.item": a fixed-size list of structs can neither`},
		{schema.V2_2, of("fixed_size_list<struct<l: list<int8>>, 2>"), `column "c.item.l": a fixed-size list of structs can neither`},
		{schema.V2_2, of("fixed_size_list<string, 2>"), `column "c": the type`},
		{schema.V2_2, of("fixed_size_list<bool, 40000>"), `column "c": a fixed-size list may have at most`},
		{schema.V2_2, of("large_binary", "blob", "true"), `column "c": a classic blob (lance-encoding:blob) needs Lance file version 2.0 or 2.1`},
		{schema.V2_1, of("struct<v: fixed_size_list<int8, 2>>", "packed", "true"), `column "c": official Lance cannot read a fixed-size list`},
		{schema.V2_1, of("fixed_size_list<float64, 100000000>"), `column "c": a value of fixed size may take at most`},
		{schema.V2_2, field("c", arrow.StructOf()), `column "c": a struct needs`},
		{schema.V2_1, of("struct<s: string>", "packed", "true"), `column "c": a packed struct with strings`},
		{schema.V2_2, of("struct<l: list<int8>>", "packed", "true"), `column "c": a packed struct cannot hold the field "l"`},
		{schema.V2_1, field("c", arrow.ListOfField(field("item", arrow.BinaryTypes.LargeBinary, "blob", "true"))), `column "c.item": a blob`},
	} {
		err := Check(lanceSchema(t, arrow.NewSchema([]arrow.Field{c.field}, nil)), c.version)
		requireRefusal(t, err, failure.Unsupported, c.want)
	}
	err := Check(lanceSchema(t, arrow.NewSchema([]arrow.Field{of("string", "compression", "gzip")}, nil)), schema.V2_2)
	requireRefusal(t, err, failure.Invalid, `column "c": the metadata lance-encoding:compression is "gzip", but must be one of`)
}

func TestValuesThatCannotBeStoredAreRefused(t *testing.T) {
	refusal := func(version schema.Version, batches ...arrow.RecordBatch) error {
		_, _, err := encode(t, Options{Version: version}, batches...)
		return err
	}
	structs := parseType(t, "struct<n: int8>")
	nullStruct := fromJSON(t, arrow.ListOf(structs), `[[{"n": 1}, null]]`)
	requireRefusal(t, refusal(schema.V2_0, batchOf(nullStruct)), failure.Unsupported, `column "c.item" has a null struct`)
	requireRefusal(t, refusal(schema.V2_0, batchOf(fromJSON(t, structs, `[null]`), "packed", "true")), failure.Unsupported, `column "c" has a null struct`)

	sparse := fromJSON(t, parseType(t, "list<list<bool>>"), "[[[true]"+strings.Repeat(",[]", 50_000)+"]]")
	requireRefusal(t, refusal(schema.V2_1, batchOf(sparse)), failure.Unsupported, `column "c.item.item": a row has more list entries`)

	full := dictionaryOf(t, arrow.PrimitiveTypes.Int8, `[127, null]`, numbered(t, 0, 128))
	requireRefusal(t, refusal(schema.V2_0, full), failure.BadInput, `column "c": file version 2.0 stores a null as one more`)

	forVersions(t, versions, func(t *testing.T, version schema.Version) {
		nullField := batchOf(fromJSON(t, structs, `[{"n": null}]`), "packed", "true")
		requireRefusal(t, refusal(version, nullField), failure.BadInput, `column "c": the field "n" has a null`)

		for _, item := range []arrow.DataType{arrow.PrimitiveTypes.Int8, arrow.ListOf(arrow.PrimitiveTypes.Int8)} {
			nulls := fromJSON(t, arrow.ListOf(item), `[[null]]`)
			required := batchOf(fromJSON(t, arrow.ListOfNonNullable(item), `[[]]`))
			requireRefusal(t, refusal(version, required, batchOf(nulls)), failure.BadInput, `column "c.item": it has a null`)
		}

		outside := dictionaryOf(t, arrow.PrimitiveTypes.Int8, `[3]`, numbered(t, 0, 3))
		requireRefusal(t, refusal(version, outside), failure.BadInput, `column "c": the dictionary index 3 is out of range`)
		requireRefusal(t, refusal(version, batchOf(sparse.(*array.List).ListValues()), outside), failure.Invalid, `column "c": a batch has the type`)
	})
}

func TestAFileWithoutRows(t *testing.T) {
	forVersions(t, versions, func(t *testing.T, version schema.Version) {
		file := write(t, Options{Version: version}, batchOf(fromJSON(t, parseType(t, "list<struct<s: string>>"), `[]`)))
		arrowtest.RequireSame(t, file.rows, oracle.LanceDB(t).Dump(t, file.uri, 0))
	})
}

func TestMemoryAndPagesStayWithinTheirLimits(t *testing.T) {
	var fields []arrow.Field
	for i := range 30 {
		fields = append(fields, field(fmt.Sprint("c", i), parseType(t, []string{"float64", "binary", "list<float32>"}[i%3])))
	}
	batch := arrowtest.ShapedBatch(newRNG(1), arrow.NewSchema(fields, nil), 500, shape{Nulls: 0.1})
	forVersions(t, versions, func(t *testing.T, version schema.Version) {
		const pageBytes, maxBuffered = 32 << 10, 256 << 10
		mem := memory.NewCheckedAllocator(memory.DefaultAllocator)
		var file bytes.Buffer
		w, err := New(&file, lanceSchema(t, batch.Schema()), Options{Version: version, PageBytes: pageBytes, MaxBufferedBytes: maxBuffered, Allocator: mem})
		require.NoError(t, err)
		for range 40 {
			require.NoError(t, w.Write(batch))
			require.LessOrEqual(t, mem.CurrentAlloc(), maxBuffered)
		}
		require.EqualValues(t, 20_000, w.Rows())
		estimate := w.Bytes()
		summary, err := w.Close()
		require.NoError(t, err)
		require.InEpsilon(t, summary.Size, estimate, 0.05)
		mem.AssertSize(t, 0)

		huge := write(t, Options{Version: version, PageBytes: pageBytes}, batchOf(arrowtest.RandomArray(newRNG(1), fields[1].Type, 50_000, shape{})))
		for _, page := range huge.pages(t, 0) {
			require.LessOrEqual(t, page.BufferSizes[0]+page.BufferSizes[1], uint64(pageBytes))
		}
	})
}

func TestABatchMayBeOverwrittenOnceWritten(t *testing.T) {
	forVersions(t, versions, func(t *testing.T, version schema.Version) {
		for seed := range uint64(20) {
			s := arrowtest.RandomSchema(newRNG(seed), version.String())
			want, _, err := encode(t, Options{Version: version}, arrowtest.RandomBatch(newRNG(seed), s, 100))
			require.NoError(t, err)

			var file bytes.Buffer
			w, err := New(&file, lanceSchema(t, s), Options{Version: version})
			require.NoError(t, err)
			batch := arrowtest.RandomBatch(newRNG(seed), s, 100)
			require.NoError(t, w.Write(batch))
			for _, column := range batch.Columns() {
				wipe(column.Data())
			}
			_, err = w.Close()
			require.NoError(t, err)
			require.True(t, bytes.Equal(want, file.Bytes()), "seed %d", seed)
		}
	})
}

func wipe(data arrow.ArrayData) {
	for i := range data.Buffers() {
		clear(arrowx.BufferBytes(data, i))
	}
	for _, child := range data.Children() {
		wipe(child)
	}
	if data.DataType().ID() == arrow.DICTIONARY {
		wipe(data.Dictionary())
	}
}

type failingWriter struct{ room int }

var errDiskFull = errors.New("disk full")

func (w *failingWriter) Write(p []byte) (int, error) {
	if w.room -= len(p); w.room < 0 {
		return 0, errDiskFull
	}
	return len(p), nil
}

func TestAWriteErrorIsReportedUnmarkedAndLeaksNothing(t *testing.T) {
	batch := batchOf(arrowtest.RandomArray(newRNG(1), parseType(t, "list<binary>"), 30_000, shape{}))
	forVersions(t, versions, func(t *testing.T, version schema.Version) {
		options := Options{Version: version, PageBytes: 100_000}
		whole, _, err := encode(t, options, batch)
		require.NoError(t, err)
		for _, room := range []int{0, len(whole) / 2, len(whole) - 1} {
			mem := memory.NewCheckedAllocator(memory.DefaultAllocator)
			options.Allocator = mem
			w, err := New(&failingWriter{room}, lanceSchema(t, batch.Schema()), options)
			require.NoError(t, err)
			_ = w.Write(batch)
			_, err = w.Close()
			require.ErrorIs(t, err, errDiskFull)
			_, marked := failure.KindOf(err)
			require.False(t, marked)
			require.Error(t, w.Write(batch))
			mem.AssertSize(t, 0)
		}
	})
}

func TestAllocationsDoNotGrowWithTheValues(t *testing.T) {
	forVersions(t, versions, func(t *testing.T, version schema.Version) {
		for _, kind := range []string{"int64", "bool", "string", "list<string>", "fixed_size_list<float32, 4>", "dictionary<int32, string>"} {
			batch := batchOf(arrowtest.RandomArray(newRNG(1), parseType(t, kind), 50_000, shape{Nulls: 0.2, Garbage: true}))
			s := lanceSchema(t, batch.Schema())
			allocations := testing.AllocsPerRun(1, func() {
				w, err := New(io.Discard, s, Options{Version: version})
				require.NoError(t, err)
				require.NoError(t, w.Write(batch))
				_, err = w.Close()
				require.NoError(t, err)
			})
			require.Less(t, allocations, 1000.0, kind)
		}
	})
}
