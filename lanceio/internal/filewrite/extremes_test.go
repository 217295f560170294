package filewrite

import (
	"fmt"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/internal/testkit/arrowtest"
	"github.com/lanceflow/lanceflow/internal/testkit/oracle"
	"github.com/lanceflow/lanceflow/lanceio/internal/schema"
)

func TestExtremeShapes(t *testing.T) {
	short := &shape{Nulls: 0.1, Bits: 5, MaxLength: 2}
	cases := []struct {
		name, kind string
		rows       int
		shape      shape
	}{
		{"values larger than a page", "large_binary", 4, shape{MinLength: 200_000, MaxLength: 400_000, Nulls: 0.3}},
		{"lists longer than a page", "list<int32>", 4, shape{MinLength: 100_000, MaxLength: 300_000, Inner: short}},
		{"long lists of strings", "list<string>", 5, shape{MaxLength: 30_000, Inner: short}},
		{"long lists of lists", "list<list<bool>>", 5, shape{MaxLength: 30_000, Inner: short}},
		{"the widest chunked strings", "binary", 90, shape{MinLength: 1000, MaxLength: 1000, Nulls: 0.95}},
		{"rare lists", "list<int16>", 200_000, shape{Nulls: 0.9998, Inner: short}},
		{"very rare lists", "list<int16>", 200_000, shape{Nulls: 0.99998, MinLength: 1, Inner: short}},
		{"very rare lists of strings", "list<string>", 200_000, shape{Nulls: 0.99998, MinLength: 1, Inner: short}},
		{"very rare lists of booleans", "list<bool>", 200_000, shape{Nulls: 0.99998, MinLength: 1, Inner: short}},
		{"a row of rare lists", "list<list<int8>>", 2, shape{MinLength: 90_000, Inner: &shape{Nulls: 0.99997, MinLength: 1, Inner: short}}},
		{"many booleans in a vector", "fixed_size_list<bool, 30001>", 9, shape{Nulls: 0.2}},
		{"wide nested vectors", "fixed_size_list<fixed_size_list<float32, 33>, 5>", 40, shape{Nulls: 0.2, Sliced: true}},
		{"wide nested vectors without nulls", "fixed_size_list<fixed_size_list<float32, 33>, 5>", 40, shape{Sliced: true}},
		{"deep lists", strings.Repeat("list<", 20) + "int8" + strings.Repeat(">", 20), 300, shape{Nulls: 0.05, MaxLength: 2}},
		{"null type in lists", "list<null>", 3000, shape{Nulls: 0.2}},
	}
	forVersions(t, versions, func(t *testing.T, version schema.Version) {
		for _, c := range cases {
			t.Run(c.name, func(t *testing.T) {
				values := arrowtest.RandomArray(newRNG(2), parseType(t, c.kind), c.rows, c.shape)
				write(t, Options{Version: version, PageBytes: 1 << 20}, batchOf(values)).requireReadBy(t, oracle.LanceDB(t))
			})
		}
	})
}

func TestFieldsOfANullStructAreNullToAFilter(t *testing.T) {
	forVersions(t, versions[1:], func(t *testing.T, version schema.Version) {
		values := arrowtest.RandomArray(newRNG(3), parseType(t, "struct<inner: struct<n: int32>, l: list<int8>>"), 100, shape{Nulls: 0.3, Inner: &shape{}})
		file := write(t, Options{Version: version}, batchOf(values))
		for _, where := range []string{"c.inner.n IS NULL", "c.l IS NULL"} {
			rows, err := oracle.LanceDB(t).Read("dump", file.uri, map[string]any{"where": where})
			require.NoError(t, err)
			require.EqualValues(t, values.NullN(), rows.NumRows(), where)
		}
	})
}

func TestVectorsOfStructs(t *testing.T) {
	kind := parseType(t, "struct<v: fixed_size_list<struct<n: int32, s: string>, 3>>")
	for seed := range uint64(10) {
		rng := newRNG(seed)
		batch := func() arrow.RecordBatch {
			return batchOf(arrowtest.RandomArray(rng, kind, 200, arrowtest.RandomShape(rng)))
		}
		write(t, Options{Version: schema.V2_2, PageBytes: 2000}, batch(), batch()).requireReadByBoth(t)
	}
}

func dictionaryOf(t *testing.T, index arrow.DataType, indices string, entries arrow.Array) arrow.RecordBatch {
	kind := &arrow.DictionaryType{IndexType: index, ValueType: entries.DataType()}
	return batchOf(array.NewDictionaryArray(kind, fromJSON(t, index, indices), entries))
}

func numbered(t *testing.T, first, count int) arrow.Array {
	quoted := make([]string, count)
	for i := range quoted {
		quoted[i] = fmt.Sprintf(`"entry %d"`, first+i)
	}
	return fromJSON(t, arrow.BinaryTypes.String, "["+strings.Join(quoted, ",")+"]")
}

func TestDictionariesThatDifferBetweenBatches(t *testing.T) {
	int8s, int32s := arrow.PrimitiveTypes.Int8, arrow.PrimitiveTypes.Int32
	forVersions(t, versions, func(t *testing.T, version schema.Version) {
		t.Run("share a page, with null entries", func(t *testing.T) {
			file := write(t, Options{Version: version},
				dictionaryOf(t, int8s, `[0, 1, null, 2]`, fromJSON(t, arrow.BinaryTypes.String, `["b", null, "a"]`)),
				dictionaryOf(t, int8s, `[null]`, fromJSON(t, arrow.BinaryTypes.String, `[]`)),
				dictionaryOf(t, int8s, `[2, 1, 0]`, fromJSON(t, arrow.BinaryTypes.String, `["a", "", "c"]`)))
			require.Len(t, file.pages(t, 0), 1)
			file.requireReadByBoth(t)
		})
		t.Run("get a new page when the index type is full", func(t *testing.T) {
			file := write(t, Options{Version: version},
				dictionaryOf(t, int8s, `[0, 99, null]`, numbered(t, 0, 100)),
				dictionaryOf(t, int8s, `[99, 5]`, numbered(t, 20, 100)),
				dictionaryOf(t, int8s, `[99, 5]`, numbered(t, 40, 100)))
			require.Len(t, file.pages(t, 0), 2)
			file.requireReadBy(t, oracle.LanceDB(t))
		})
		t.Run("keep only the used entries of a large one", func(t *testing.T) {
			file := write(t, Options{Version: version}, dictionaryOf(t, int32s, `[9999, 5, null, 5]`, numbered(t, 0, 10_000)))
			require.Less(t, len(file.file), 1000)
			file.requireReadByBoth(t)
		})
		t.Run("keep only the used entries of a heavy one", func(t *testing.T) {
			heavy := arrowtest.RandomArray(newRNG(1), arrow.BinaryTypes.Binary, 100, shape{MinLength: 2500})
			file := write(t, Options{Version: version}, dictionaryOf(t, int32s, `[7, 7]`, heavy))
			require.Less(t, len(file.file), 11_000)
			file.requireReadByBoth(t)
		})
		t.Run("keep the order and the unused entries of a small one", func(t *testing.T) {
			file := write(t, Options{Version: version}, dictionaryOf(t, int8s, `[3, 1]`, numbered(t, 0, 5)))
			got := oracle.LanceDB(t).Dump(t, file.uri, 0).Column(0).Data().Chunk(0).(*array.Dictionary)
			require.Empty(t, arrowtest.DiffArrays(numbered(t, 0, 5), got.Dictionary()))
		})
		t.Run("inside lists, and of other types", func(t *testing.T) {
			for _, entries := range []arrow.DataType{arrow.BinaryTypes.Binary, arrow.FixedWidthTypes.Boolean, arrow.PrimitiveTypes.Float32} {
				kind, rng := arrow.ListOf(&arrow.DictionaryType{IndexType: int32s, ValueType: entries}), newRNG(4)
				batch := func() arrow.RecordBatch {
					return batchOf(arrowtest.RandomArray(rng, kind, 300, shape{Nulls: 0.2, Sliced: true}))
				}
				write(t, Options{Version: version}, batch(), batch()).requireReadBy(t, oracle.LanceDB(t))
			}
		})
	})
}

func TestPackedStructs(t *testing.T) {
	for kind, some := range map[string][]schema.Version{
		"struct<a: uint8, b: float64, c: fixed_size_binary[3]>":            versions,
		"struct<a: uint8, v: fixed_size_list<float32, 100>>":               versions[:1],
		"struct<s: string, v: fixed_size_list<int16, 2>, b: large_binary>": versions[2:],
	} {
		forVersions(t, some, func(t *testing.T, version schema.Version) {
			rows := shape{Sliced: true, Inner: &shape{Sliced: true}}
			if version > schema.V2_0 {
				rows.Nulls = 0.2
			}
			packed := field("item", parseType(t, kind), "packed", "true")
			file := write(t, Options{Version: version, PageBytes: 20_000}, batchOf(arrowtest.RandomArray(newRNG(5), packed.Type, 2000, rows), "packed", "true"))
			require.Contains(t, file.encodings(t), "packed_struct")
			file.requireReadByBoth(t)

			lists := arrowtest.RandomArray(newRNG(5), arrow.ListOfField(packed), 200, shape{Nulls: 0.1, Inner: &rows})
			write(t, Options{Version: version}, batchOf(lists)).requireReadBy(t, oracle.LanceDB(t))
		})
	}
}

func TestClassicBlobs(t *testing.T) {
	forVersions(t, versions[:2], func(t *testing.T, version schema.Version) {
		blobs := arrowtest.RandomArray(newRNG(6), arrow.BinaryTypes.LargeBinary, 300, shape{Nulls: 0.2, Sliced: true, Garbage: true}).(*array.LargeBinary)
		file := write(t, Options{Version: version, PageBytes: 2000}, batchOf(blobs, "blob", "true"))
		for _, o := range []*oracle.Oracle{oracle.LanceDB(t), oracle.Pylance(t)} {
			row := 0
			for _, chunk := range o.Dump(t, file.uri, 0).Column(0).Data().Chunks() {
				pairs := chunk.(*array.Struct)
				for i := range pairs.Len() {
					position, size := pairs.Field(0).(*array.Uint64).Value(i), pairs.Field(1).(*array.Uint64).Value(i)
					require.Equal(t, blobs.IsNull(row), pairs.IsNull(i) || position == 1)
					if blobs.IsValid(row) {
						require.Equal(t, blobs.ValueString(row), string(file.file[position:][:size]))
					}
					row++
				}
			}
			require.Equal(t, blobs.Len(), row)
		}
	})
}
