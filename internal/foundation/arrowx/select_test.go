package arrowx_test

import (
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/testkit/arrowtest"
)

func checked(t *testing.T) memory.Allocator {
	mem := memory.NewCheckedAllocator(memory.NewGoAllocator())
	t.Cleanup(func() { mem.AssertSize(t, 0) })
	return mem
}

func typeOf(t testing.TB, text string) arrow.DataType {
	t.Helper()
	parsed, err := arrowx.ParseType(text)
	require.NoError(t, err)
	return parsed
}

func fromJSON(t testing.TB, kind arrow.DataType, text string) arrow.Array {
	t.Helper()
	values, _, err := array.FromJSON(memory.DefaultAllocator, kind, strings.NewReader(text))
	require.NoError(t, err)
	return values
}

// requireRows checks a result against rows of other arrays, one by one, and releases it. A nil row is a null.
func requireRows(t *testing.T, want []arrow.Array, got arrow.Array, err error) {
	t.Helper()
	require.NoError(t, err)
	defer got.Release()
	require.NoError(t, array.ValidateFull(got))
	require.Equal(t, len(want), got.Len())
	for i, row := range want {
		if row == nil {
			require.True(t, got.IsNull(i) || got.DataType().ID() == arrow.NULL, "row %d of %s", i, got.DataType())
			continue
		}
		actual := array.NewSlice(got, int64(i), int64(i+1))
		require.Empty(t, arrowtest.DiffArrays(row, actual), "row %d of %s", i, got.DataType())
		actual.Release()
	}
}

func rowOf(values arrow.Array, i int) arrow.Array {
	return array.NewSlice(values, int64(i), int64(i+1))
}

func TestSelectionsOfRandomArrays(t *testing.T) {
	for seed := range uint64(400) {
		rng := rand.New(rand.NewPCG(seed, 1))
		// The pool hands out dirty memory, and the checked allocator finds leaks.
		mem := []memory.Allocator{checked(t), arrowx.Pool}[seed%2]
		kind := arrowtest.RandomSchema(rng, "2.2").Field(0).Type
		random := func(n int) arrow.Array {
			shape := arrowtest.RandomShape(rng)
			shape.Distinct = 20
			return arrowtest.RandomArray(rng, kind, n, shape)
		}
		values := random(1 + rng.IntN(200))

		var indices []int32
		var want []arrow.Array
		for range rng.IntN(20) {
			start := rng.IntN(values.Len())
			for i, n := start, []int{1, 3, 90}[rng.IntN(2+int(seed%3)/2)]; i < min(values.Len(), start+n); i++ {
				indices, want = append(indices, int32(i)), append(want, rowOf(values, i))
			}
			if seed%5 < 3 && rng.IntN(3) == 0 {
				indices, want = append(indices, -1), append(want, nil)
			}
		}
		got, err := arrowx.Take(mem, values, indices)
		requireRows(t, want, got, err)

		mask := arrowtest.RandomArray(rng, arrow.FixedWidthTypes.Boolean, values.Len(), arrowtest.RandomShape(rng)).(*array.Boolean)
		want = nil
		for i := range values.Len() {
			if mask.IsValid(i) && mask.Value(i) {
				want = append(want, rowOf(values, i))
			}
		}
		schema := arrow.NewSchema([]arrow.Field{{Name: "values", Type: kind, Nullable: true}}, nil)
		filtered, err := arrowx.FilterBatch(mem, array.NewRecordBatch(schema, []arrow.Array{values}, int64(values.Len())), mask)
		require.NoError(t, err)
		requireRows(t, want, array.MakeFromData(filtered.Column(0).Data()), nil)
		filtered.Release()

		pieces := []arrow.Array{random(rng.IntN(30)), random(0), values, arrowx.Nulls(nil, kind, 2), random(rng.IntN(30))}
		want = nil
		for _, piece := range pieces {
			for i := range piece.Len() {
				want = append(want, rowOf(piece, i))
			}
		}
		got, err = arrowx.Concat(mem, pieces)
		requireRows(t, want, got, err)

		var batches []arrow.RecordBatch
		var places []arrowx.Place
		want = nil
		for i, piece := range pieces {
			batches = append(batches, array.NewRecordBatch(schema, []arrow.Array{piece}, int64(piece.Len())))
			for range min(piece.Len(), 3) {
				places = append(places, arrowx.Place{Batch: int32(i), Row: int32(rng.IntN(piece.Len()))})
			}
		}
		rng.Shuffle(len(places), func(i, j int) { places[i], places[j] = places[j], places[i] })
		places = places[:1+rng.IntN(len(places))]
		for _, place := range places {
			want = append(want, rowOf(pieces[place.Batch], int(place.Row)))
		}
		taken, err := arrowx.TakeAcross(mem, batches, places)
		require.NoError(t, err)
		requireRows(t, want, array.MakeFromData(taken.Column(0).Data()), nil)
		taken.Release()

		last := rowOf(values, values.Len()-1)
		got, err = arrowx.Repeat(mem, last, 3)
		requireRows(t, []arrow.Array{last, last, last}, got, err)
		requireRows(t, make([]arrow.Array, 5), arrowx.Nulls(mem, kind, 5), nil)
	}
}

func TestNullRowsHaveValidRequiredChildren(t *testing.T) {
	kind := arrow.StructOf(
		arrow.Field{Name: "required", Type: typeOf(t, "dictionary<int8, string>")},
		arrow.Field{Name: "optional", Type: arrow.PrimitiveTypes.Int32, Nullable: true})
	nulls := arrowx.Nulls(checked(t), kind, 3).(*array.Struct)
	defer nulls.Release()
	require.NoError(t, array.ValidateFull(nulls))
	require.Equal(t, []int{3, 0, 3}, []int{nulls.NullN(), nulls.Field(0).NullN(), nulls.Field(1).NullN()})
	require.Equal(t, 1, nulls.Field(0).(*array.Dictionary).Dictionary().Len())
}

func TestTakeOfViews(t *testing.T) {
	values := fromJSON(t, arrow.BinaryTypes.StringView, `["a", null, "more than twelve bytes"]`)
	got, err := arrowx.Take(checked(t), values, []int32{2, -1, 0})
	require.NoError(t, err)
	defer got.Release()
	require.Equal(t, `["more than twelve bytes" (null) "a"]`, got.String())
}

func TestSelectionErrors(t *testing.T) {
	numbers := fromJSON(t, arrow.PrimitiveTypes.Int32, `[1, 2]`)
	_, err := arrowx.Take(nil, numbers, []int32{2})
	require.ErrorContains(t, err, "index 2 is outside 2 rows")
	_, err = arrowx.Concat(nil, []arrow.Array{numbers, fromJSON(t, arrow.BinaryTypes.String, `["a"]`)})
	require.ErrorContains(t, err, "int32 and string")
	_, err = arrowx.Repeat(checked(t), fromJSON(t, arrow.BinaryTypes.String, `["`+strings.Repeat("x", 1<<20)+`"]`), 2048)
	require.ErrorIs(t, err, arrowx.ErrOverflow)
}

func TestBytesCountsOnlyTheSlice(t *testing.T) {
	values := fromJSON(t, typeOf(t, "struct<a: list<string>, b: fixed_size_list<float32, 2>>"),
		`[{"a": ["long text here"], "b": [1, 2]}, {"a": ["xy", "z"], "b": [3, 4]}]`)
	require.EqualValues(t, 4+2*4+3+8, arrowx.ArrayBytes(rowOf(values, 1)), "offsets, text and floats")
}

func TestPoolZeroesWhatItReuses(t *testing.T) {
	pool := arrowx.NewPool()
	for _, size := range []int{1, 1024, 1025, 5000, 1 << 20} {
		dirty := arrowx.NewDirtyBuffer(pool, size)
		first := &dirty.Bytes()[0]
		memory.Set(dirty.Buf()[:cap(dirty.Buf())], 0xff)
		dirty.Release()
		block := pool.Allocate(size)
		require.Equal(t, size >= 1024, first == &block[0], "reuse of %d bytes", size)
		require.Equal(t, make([]byte, size), block)
		block[0] = 7
		block = pool.Reallocate(size+10, block)
		require.Equal(t, append([]byte{7}, make([]byte, size+9)...), block)
	}
}

func BenchmarkTakeShuffled(b *testing.B) {
	const rows = 16384
	rng := rand.New(rand.NewPCG(1, 1))
	indices := make([]int32, rows)
	for i, index := range rng.Perm(rows) {
		indices[i] = int32(index)
	}
	for _, kind := range []string{"int64", "string", "fixed_size_list<float32, 128>"} {
		values := arrowtest.RandomArray(rng, typeOf(b, kind), rows, arrowtest.Shape{})
		b.Run(kind, func(b *testing.B) {
			b.SetBytes(arrowx.ArrayBytes(values))
			for b.Loop() {
				taken, _ := arrowx.Take(arrowx.Pool, values, indices)
				taken.Release()
			}
		})
	}
}
