package arrowtest

import (
	"math"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/stretchr/testify/require"
)

func TestDiffLocatesTheFirstDifference(t *testing.T) {
	kind := arrow.ListOf(arrow.StructOf(arrow.Field{Name: "s", Type: arrow.BinaryTypes.String, Nullable: true}))
	parse := func(text string) arrow.Array {
		values, _, err := array.FromJSON(memory.DefaultAllocator, kind, strings.NewReader(text))
		require.NoError(t, err)
		return values
	}
	want := parse(`[null, [{"s": "a"}, {"s": null}]]`)
	for got, diff := range map[string]string{
		`[null, [{"s": "a"}, {"s": null}]]`: ``,
		`[null, [{"s": "b"}, {"s": null}]]`: `[1][0].s: "a" != "b"`,
		`[null, [{"s": "a"}, {"s": ""}]]`:   `[1][1].s: "(null)" != ""`,
		`[null, [{"s": "a"}]]`:              `[1]: 2 items != 1 items`,
		`[[], [{"s": "a"}, {"s": null}]]`:   `[0]: "(null)" != "[]"`,
		`[null]`:                            `length: 2 != 1`,
	} {
		require.Equal(t, diff, DiffArrays(want, parse(got)))
	}
}

func TestDiffOfFloats(t *testing.T) {
	of := func(v float64) arrow.Array {
		builder := array.NewFloat64Builder(memory.DefaultAllocator)
		builder.Append(v)
		return builder.NewArray()
	}
	require.Empty(t, DiffArrays(of(math.NaN()), of(-math.NaN())))
	require.NotEmpty(t, DiffArrays(of(0), of(math.Copysign(0, -1))))
}

func TestDiffIgnoresBatchBoundaries(t *testing.T) {
	for seed := range uint64(100) {
		rng := rand.New(rand.NewPCG(seed, 0))
		schema := RandomSchema(rng, "2.2")
		batch := RandomBatch(rng, schema, 30)
		RequireSame(t, Table(schema, batch), Table(schema, batch.NewSlice(0, 7), batch.NewSlice(7, 7), batch.NewSlice(7, 30)))
	}
}
