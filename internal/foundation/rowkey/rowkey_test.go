package rowkey

import (
	"maps"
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
)

func batchOf(t *testing.T, fields, rows string) arrow.RecordBatch {
	parsed, err := arrowx.ParseType("struct<" + fields + ">")
	require.NoError(t, err)
	batch, _, err := array.RecordFromJSON(memory.DefaultAllocator, arrow.NewSchema(parsed.(*arrow.StructType).Fields(), nil), strings.NewReader(rows))
	require.NoError(t, err)
	return batch
}

func keysOf(batch arrow.RecordBatch) (keys []Key) {
	for _, key := range Of(batch.Columns(), int(batch.NumRows())) {
		keys = append(keys, key)
	}
	return keys
}

// A copy has other offsets, and other bytes under its nulls.
func TestKeysFollowValuesAndNotLayout(t *testing.T) {
	const rows = 12
	for seed := range uint64(200) {
		rng := rand.New(rand.NewPCG(seed, 0))
		batch := arrowtest.RandomBatch(rng, arrowtest.RandomSchema(rng, "2.2"), rows)
		for i, column := range batch.Columns() {
			one := arrowx.Project(batch, []string{batch.ColumnName(i)})
			keys := keysOf(one)
			for a := range int64(rows) {
				copied, err := arrowx.TakeBatch(memory.DefaultAllocator, one, []int32{int32(a)})
				require.NoError(t, err)
				require.Equal(t, keys[a], keysOf(copied)[0], "seed %d, %s", seed, column.DataType())
				isEqual := Equal(copied.Columns(), one.Columns())
				for b := range int64(rows) {
					want := arrowtest.DiffArrays(copied.Column(0), array.NewSlice(column, b, b+1)) == ""
					require.Equal(t, []bool{want, want}, []bool{keys[a] == keys[b], isEqual(0, int(b))}, "seed %d, rows %d and %d of %s", seed, a, b, column.DataType())
				}
			}
		}
	}
}

func TestRowsWithLikeBytesHaveTheirOwnKeys(t *testing.T) {
	for fields, rows := range map[string]string{
		"a: string, b: string":           `[{"a": "ab", "b": "c"}, {"a": "a", "b": "bc"}, {"a": "abc", "b": ""}, {"a": "abc"}, {"b": "abc"}]`,
		"a: list<int8>, b: list<int8>":   `[{"a": [1], "b": []}, {"a": [], "b": [1]}, {"a": [1]}, {"a": [null], "b": []}, {"a": [0], "b": []}]`,
		"a: struct<x: int8>, b: float64": `[{"a": {"x": 0}}, {"a": {"x": null}}, {"a": null}, {"b": 0}, {"b": -0.0}]`,
	} {
		distinct := map[Key]bool{}
		for _, key := range keysOf(batchOf(t, fields, rows)) {
			distinct[key] = true
		}
		require.Len(t, distinct, 5, fields)
	}
}

func TestColumnsTakeTheKeysTypes(t *testing.T) {
	want := batchOf(t, "id: int64, tag: string", `[{"id": 1, "tag": "a"}]`)
	got, nullRow, err := Columns(batchOf(t, "other: bool, tag: dictionary<int8, string>, id: uint8", `[{"id": 1, "tag": "a"}]`), want.Schema())
	require.NoError(t, err)
	require.Equal(t, []any{-1, keysOf(want)}, []any{nullRow, keysOf(got)})

	_, nullRow, err = Columns(batchOf(t, "id: int64, tag: dictionary<int8, string>", `[{"id": 1, "tag": "a"}, {"id": 2}]`), want.Schema())
	require.ErrorContains(t, err, `"tag" is null`)
	require.Equal(t, []any{1, true}, []any{nullRow, failure.BadInput.Is(err)})

	_, nullRow, err = Columns(batchOf(t, "id: float64, tag: string", `[{"id": 1.5, "tag": "a"}]`), want.Schema())
	require.ErrorContains(t, err, `the key column "id"`)
	require.Equal(t, []any{-1, true}, []any{nullRow, failure.BadInput.Is(err)})
}

func TestMatchPairsTheLastRowsInAnyOrder(t *testing.T) {
	source, table := []uint64{1, 2, 1, 3, 1}, []uint64{1, 4, 1, 2, 1}
	for seed := range uint64(20) {
		rng, m := rand.New(rand.NewPCG(seed, 0)), NewMatch(0)
		var superseded []uint64
		for _, row := range rng.Perm(len(source)) {
			if earlier, isDuplicate := m.AddSource(Key{Low: source[row]}, uint64(row)); isDuplicate {
				superseded = append(superseded, earlier)
			}
		}
		for _, row := range rng.Perm(len(table)) {
			require.Equal(t, table[row] != 4, m.AddTable(Key{Low: table[row]}, uint64(row)))
		}
		require.ElementsMatch(t, []uint64{0, 2}, superseded)
		require.Equal(t, map[uint64]uint64{4: 4, 1: 3}, maps.Collect(m.Pairs()))
		require.Equal(t, []uint32{0, 2}, m.Duplicates.Offsets(0).ToArray())
		require.Equal(t, []bool{true, false}, []bool{m.Has(Key{Low: 3}), m.Has(Key{Low: 4})})
	}
}
