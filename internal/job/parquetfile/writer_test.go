package parquetfile

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/ipc"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/apache/arrow-go/v18/parquet/file"
	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/dataset"
	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/testkit/arrowtest"
	"github.com/lanceflow/lanceflow/internal/testkit/oracle"
)

var seeds = flag.Int("seeds", 100, "random files to write")

func encode(t *testing.T, options Options, batches ...arrow.RecordBatch) []byte {
	t.Helper()
	stored, err := Storable(batches[0].Schema())
	require.NoError(t, err)
	var data bytes.Buffer
	w, err := NewWriter(&data, stored, options)
	require.NoError(t, err)
	for _, batch := range batches {
		require.NoError(t, w.Write(batch))
	}
	require.NoError(t, w.Close())
	return data.Bytes()
}

func column(t *testing.T, dataType arrow.DataType, values string) arrow.RecordBatch {
	t.Helper()
	parsed, _, err := array.FromJSON(memory.DefaultAllocator, dataType, strings.NewReader(values))
	require.NoError(t, err)
	return array.NewRecordBatch(arrow.NewSchema([]arrow.Field{{Name: "c", Type: dataType, Nullable: true}}, nil), []arrow.Array{parsed}, int64(parsed.Len()))
}

// requireRows compares what a reader gave with the batches, under the stored types.
func requireRows(t *testing.T, got arrow.Table, batches ...arrow.RecordBatch) {
	t.Helper()
	stored, err := Storable(batches[0].Schema())
	require.NoError(t, err)
	conformed := func(batches []arrow.RecordBatch) arrow.Table {
		var all []arrow.RecordBatch
		for _, batch := range batches {
			batch, err := arrowx.Conform(nil, batch, stored)
			require.NoError(t, err)
			all = append(all, batch)
		}
		return arrowtest.Table(stored, all...)
	}
	require.Empty(t, arrowtest.Diff(conformed(batches), conformed(arrowtest.Batches(got))), stored)
}

func readBack(t *testing.T, path string) arrow.Table {
	t.Helper()
	source, err := dataset.Open(t.Context(), []string{path}, dataset.Options{})
	require.NoError(t, err)
	scanner, err := source.Scanner(dataset.ScanOptions{})
	require.NoError(t, err)
	reader := scanner.Reader(t.Context())
	defer reader.Close()
	return arrowtest.ReadAll(t, reader)
}

func TestRandomRowsSurvive(t *testing.T) {
	dir, written := t.TempDir(), map[string][]arrow.RecordBatch{}
	inRange := func(t arrow.DataType) arrow.DataType { // random seconds and days do not all convert
		if t.ID() == arrow.DATE64 || t.ID() == arrow.TIME32 || t.ID() == arrow.TIMESTAMP {
			return storable(t)
		}
		return t
	}
	for seed := range uint64(*seeds) {
		rng := rand.New(rand.NewPCG(seed, 1))
		schema := mapSchema(arrowtest.RandomSchema(rng, "2.2"), inRange)
		var batches []arrow.RecordBatch
		for range 1 + rng.IntN(3) {
			rows := 1 + rng.Int64N(60)
			batches = append(batches, arrowtest.RandomBatch(rng, schema, int(rows)+4).NewSlice(3, 3+rows))
		}
		path := filepath.Join(dir, fmt.Sprint(seed, ".parquet"))
		require.NoError(t, os.WriteFile(path, encode(t, Options{GroupRows: rng.Int64N(80)}, batches...), 0o666))
		written[path] = batches
		t.Run(fmt.Sprint(seed), func(t *testing.T) { requireRows(t, readBack(t, path), batches...) })
	}
	t.Run("pyarrow", func(t *testing.T) {
		oracle.Python(t, `
import glob, sys, pyarrow as pa, pyarrow.parquet as pq
for path in glob.glob(sys.argv[1] + "/*.parquet"):
    table = pq.read_table(path)
    with pa.ipc.new_stream(path + ".arrow", table.schema) as stream:
        stream.write_table(table)
`, dir)
		for path, batches := range written {
			data, err := os.ReadFile(path + ".arrow")
			require.NoError(t, err)
			stream, err := ipc.NewReader(bytes.NewReader(data))
			require.NoError(t, err)
			requireRows(t, arrowtest.ReadAll(t, stream), batches...)
		}
	})
}

func TestTypesThatParquetLacks(t *testing.T) {
	vector := arrow.FixedSizeListOf(2, arrow.PrimitiveTypes.Float32)
	for _, c := range []struct {
		from         arrow.DataType
		values, want string
	}{
		{vector, "[[1, 2], [3, null]]", "fixed_size_list<float32, 2>"},
		{vector, "[[1, 2], null]", "list<float32>"},
		{arrow.StructOf(arrow.Field{Name: "v", Type: vector}), `[{"v": [1, 2]}, null]`, "struct<v: list<float32>>"},
		{arrow.FixedWidthTypes.Duration_ms, "[5, null]", "duration[ms]"},
		{&arrow.TimestampType{Unit: arrow.Second}, "[5]", "timestamp[ms]"},
		{arrow.FixedWidthTypes.Time32s, "[5]", "time32[ms]"},
		{arrow.FixedWidthTypes.Date64, `["2020-02-03"]`, "date32"},
		{arrow.BinaryTypes.StringView, `["a", null]`, "large_string"},
		{arrow.ListViewOf(arrow.PrimitiveTypes.Int8), "[[1], []]", "list<int8>"},
		{&arrow.Decimal64Type{Precision: 9, Scale: 2}, `["1.25"]`, "decimal128(9, 2)"},
		{arrow.RunEndEncodedOf(arrow.PrimitiveTypes.Int32, arrow.BinaryTypes.String), `["a", "a", "b"]`, "string"},
		{arrow.Null, "[null]", "null"},
	} {
		t.Run(c.from.String(), func(t *testing.T) {
			batch, path := column(t, c.from, c.values), filepath.Join(t.TempDir(), "a.parquet")
			require.NoError(t, os.WriteFile(path, encode(t, Options{}, batch), 0o666))
			got := readBack(t, path)
			require.Equal(t, c.want, arrowx.FormatType(got.Schema().Field(0).Type))
			requireRows(t, got, batch)
		})
	}
	for _, refused := range []arrow.DataType{arrow.FixedWidthTypes.MonthInterval, arrow.StructOf(), arrow.ListOf(arrow.SparseUnionOf(nil, nil))} {
		_, err := Storable(arrow.NewSchema([]arrow.Field{{Name: "odd", Type: refused}}, nil))
		require.ErrorContains(t, err, `column "odd"`)
		require.True(t, failure.Unsupported.Is(err))
	}
}

func TestValuesUnderANullStructStayHidden(t *testing.T) {
	for _, leaf := range []arrow.DataType{arrow.FixedWidthTypes.Float16, &arrow.Decimal128Type{Precision: 5}, &arrow.Decimal256Type{Precision: 50}} {
		for _, nullable := range []bool{true, false} {
			inner := arrow.StructOf(arrow.Field{Name: "x", Type: leaf, Nullable: nullable})
			outer := arrow.StructOf(arrow.Field{Name: "s", Type: inner, Nullable: nullable})
			whole := column(t, outer, `[{"s": {"x": 1}}, {"s": {"x": 2}}, {"s": {"x": 3}}, {"s": {"x": 4}}]`)
			secondIsNull := []*memory.Buffer{memory.NewBufferBytes([]byte{0b1101})}
			values := array.MakeFromData(array.NewData(outer, 3, secondIsNull, whole.Column(0).Data().Children(), 1, 1))
			batch, path := array.NewRecordBatch(whole.Schema(), []arrow.Array{values}, 3), filepath.Join(t.TempDir(), "a.parquet")
			require.NoError(t, os.WriteFile(path, encode(t, Options{}, batch), 0o666))
			requireRows(t, readBack(t, path), batch)
		}
	}
}

func TestRowGroupsEndByRowsOrBytes(t *testing.T) {
	batch := column(t, arrow.PrimitiveTypes.Int64, "[1, 2, 3, 4, 5]")
	for options, want := range map[Options][]int64{{}: {15}, {GroupRows: 4}: {4, 4, 4, 3}, {GroupRows: 5}: {5, 5, 5}, {GroupBytes: 70}: {10, 5}} {
		reader, err := file.NewParquetReader(bytes.NewReader(encode(t, options, batch, batch, batch)))
		require.NoError(t, err)
		var got []int64
		for i := range reader.NumRowGroups() {
			got = append(got, reader.RowGroup(i).NumRows())
		}
		require.Equal(t, want, got, options)
	}
}

var errFull = errors.New("the disk is full")

type smallDisk struct{ room int }

func (d *smallDisk) Write(data []byte) (int, error) {
	if d.room -= len(data); d.room < 0 {
		return 0, errFull
	}
	return len(data), nil
}

func TestAFailureOfStorageIsReturnedAsItIs(t *testing.T) {
	batch := column(t, arrow.PrimitiveTypes.Int64, "[1, 2, 3]")
	for room := range len(encode(t, Options{GroupRows: 2}, batch)) {
		w, err := NewWriter(&smallDisk{room}, batch.Schema(), Options{GroupRows: 2})
		require.NoError(t, err)
		if err = w.Write(batch); err == nil {
			err = w.Close()
		}
		require.Equal(t, errFull, err, room)
	}
}
