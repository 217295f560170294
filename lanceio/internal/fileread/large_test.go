package fileread_test

import (
	"bytes"
	"encoding/binary"
	"path/filepath"
	"runtime"
	"slices"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/testkit/oracle"
	"github.com/lanceflow/lanceflow/internal/testkit/testenv"
	"github.com/lanceflow/lanceflow/lanceio/internal/schema"
)

// large is more than the size of a small file alone vouches for.
const large = 90 << 20

func arrayOf(t arrow.DataType, n, nulls int, buffers [][]byte, children ...arrow.Array) arrow.Array {
	var wrapped []*memory.Buffer
	for _, buffer := range buffers {
		if wrapped = append(wrapped, nil); buffer != nil {
			wrapped[len(wrapped)-1] = memory.NewBufferBytes(buffer)
		}
	}
	var below []arrow.ArrayData
	for _, child := range children {
		below = append(below, child.Data())
	}
	return array.MakeFromData(array.NewData(t, n, wrapped, below, nulls, 0))
}

// zeroValues returns n values of so many zero bytes each.
func zeroValues(n, size int) arrow.Array {
	offsets := make([]int64, n+1)
	for i := range offsets {
		offsets[i] = int64(i * size)
	}
	return arrayOf(arrow.BinaryTypes.LargeBinary, n, 0, [][]byte{nil, arrow.GetBytes(offsets), make([]byte, n*size)})
}

func oneList(items arrow.Array) arrow.Array {
	return arrayOf(arrow.ListOf(items.DataType()), 1, 0, [][]byte{nil, arrow.GetBytes([]int32{0, int32(items.Len())})}, items)
}

func structOf(fields ...arrow.Array) arrow.Array {
	return arrayOf(arrow.StructOf(batchOf(fields...).Schema().Fields()...), fields[0].Len(), 0, [][]byte{nil}, fields...)
}

func hinted(column arrow.Array, hints ...string) arrow.RecordBatch {
	metadata := map[string]string{}
	for pair := range slices.Chunk(hints, 2) {
		metadata["lance-encoding:"+pair[0]] = pair[1]
	}
	field := arrow.Field{Name: "c0", Type: column.DataType(), Nullable: true, Metadata: arrow.MetadataFrom(metadata)}
	return array.NewRecordBatch(arrow.NewSchema([]arrow.Field{field}, nil), []arrow.Array{column}, int64(column.Len()))
}

func requireOnlyRow(t *testing.T, data []byte, want arrow.Array) {
	t.Helper()
	file := open(t, data)
	got := readAll(t, file, everything(file))
	defer got.Release()
	require.EqualValues(t, 1, got.NumRows())
	require.True(t, array.Equal(want, got.Column(0).Data().Chunk(0)))
}

func TestVeryCompressibleRows(t *testing.T) {
	testenv.Slow(t)
	const wide = 4000
	value, wideType := zeroValues(1, large), &arrow.FixedSizeBinaryType{ByteWidth: wide}
	indices := arrayOf(arrow.PrimitiveTypes.Int32, 1, 0, [][]byte{nil, make([]byte, 4)})
	entry := array.NewDictionaryArray(&arrow.DictionaryType{IndexType: indices.DataType(), ValueType: value.DataType()}, indices, value)
	items, nulls := zeroValues(large/wide, wide), array.MakeArrayOfNull(memory.DefaultAllocator, wideType, large/wide)
	zeros := arrayOf(wideType, large/wide, 0, [][]byte{nil, make([]byte, large)})
	vector := structOf(items)
	zstd := []string{"compression", "zstd"}
	for _, c := range []struct {
		name   string
		column arrow.Array
		hints  []string
		from   schema.Version
	}{
		{name: "value", column: value},
		{name: "value in zstd", column: value, hints: zstd},
		{name: "value in lz4", column: value, hints: []string{"compression", "lz4"}},
		{name: "value in fsst", column: value, hints: []string{"compression", "fsst"}},
		{name: "struct of values", column: structOf(value, value), hints: zstd},
		{name: "packed struct", column: structOf(value), hints: []string{"packed", "true", "compression", "zstd"}, from: schema.V2_2},
		{name: "dictionary entry", column: entry},
		{name: "dictionary entry in zstd", column: entry, hints: []string{"compression", "zstd", "dict-values-compression", "zstd"}},
		{name: "list of long values", column: oneList(zeroValues(3, large/2)), hints: []string{"compression", "zstd", "dict-divisor", "100"}},
		{name: "list of equal values", column: oneList(items)},
		{name: "list of equal values in zstd", column: oneList(items), hints: zstd},
		{name: "list of structs of lists", column: oneList(structOf(oneList(items), oneList(items)))},
		{name: "list of fixed values in zstd", column: oneList(zeros), hints: []string{"compression", "zstd", "structural-encoding", "miniblock"}},
		{name: "list of nulls", column: oneList(nulls)},
		{name: "fixed list of structs", column: arrayOf(arrow.FixedSizeListOf(large/wide, vector.DataType()), 1, 0, [][]byte{nil}, vector), from: schema.V2_2},
		{name: "null value", column: array.MakeArrayOfNull(memory.DefaultAllocator, &arrow.FixedSizeBinaryType{ByteWidth: large}, 1)},
		{name: "null vector", column: array.MakeArrayOfNull(memory.DefaultAllocator, arrow.FixedSizeListOf(large/8, arrow.PrimitiveTypes.Float64), 1)},
	} {
		for _, version := range versions[slices.Index(versions, max(c.from, schema.V2_0)):] {
			t.Run(c.name+" "+version.String(), func(t *testing.T) {
				requireOnlyRow(t, write(t, version, 0, hinted(c.column, c.hints...)), c.column)
			})
		}
	}
}

func TestVeryCompressibleOfficialValue(t *testing.T) {
	value := zeroValues(1, large)
	eachVersion(t, func(t *testing.T, version schema.Version) {
		dataset := filepath.Join(t.TempDir(), "data.lance")
		batches := []arrow.RecordBatch{hinted(value, "compression", "zstd")}
		oracle.LanceDB(t).Do(t, "create", dataset, batches, map[string]any{"file_version": version.String()})
		requireOnlyRow(t, onlyFile(t, dataset), value)
	})
}

func TestDamagedSizeOfAValueIsNotAllocated(t *testing.T) {
	eachVersion(t, func(t *testing.T, version schema.Version) {
		intact := write(t, version, 0, hinted(zeroValues(1, large), "compression", "zstd"))
		at := bytes.Index(intact, append(binary.LittleEndian.AppendUint64(nil, large), "\x28\xb5\x2f\xfd"...))
		require.GreaterOrEqual(t, at, 0)
		inFrame := at + 8 + bytes.Index(intact[at+8:], binary.LittleEndian.AppendUint32(nil, large))
		for _, sizes := range [][2]uint32{{large - 1, large}, {large, large + 1}, {1 << 31, large}, {1 << 31, 1 << 31}} {
			data := slices.Clone(intact)
			binary.LittleEndian.PutUint32(data[at:], sizes[0])
			binary.LittleEndian.PutUint32(data[inFrame:], sizes[1])
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			requireKind(t, readSome(t, data, 0, nil), failure.BadInput, "damaged")
			runtime.ReadMemStats(&after)
			require.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(large/4), "sizes %v", sizes)
		}
	})
}
