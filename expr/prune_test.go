package expr_test

import (
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/apache/arrow-go/v18/arrow/scalar"
	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/expr"
	"github.com/lanceflow/lanceflow/internal/testkit/testenv"
)

func lookup(known map[string]expr.Bounds) func([]string) (expr.Bounds, bool) {
	return func(path []string) (expr.Bounds, bool) {
		bounds, ok := known[strings.Join(path, ".")]
		return bounds, ok
	}
}

func scalarAt(t *testing.T, values arrow.Array, i int) scalar.Scalar {
	value, err := scalar.GetScalar(values, i)
	require.NoError(t, err)
	return value
}

func TestMightMatch(t *testing.T) {
	between := func(typeName, pair string) expr.Bounds {
		values := arrayOf(t, typeName, pair)
		return expr.Bounds{Min: scalarAt(t, values, 0), Max: scalarAt(t, values, 1), MayHaveValue: true}
	}
	constant := func(value any) expr.Bounds { return expr.Bounds{Constant: true, Min: scalar.MakeScalar(value)} }
	withNaN, withNull := between("float32", "[3, 3]"), between("int64", "[5, 5]")
	withNaN.MayHaveNaN, withNull.MayHaveNull = true, true
	known := map[string]expr.Bounds{
		"i":      between("int8", "[10, 20]"), // narrower than the column
		"f":      withNaN,
		"g":      between("float64", `["NaN", 1]`),
		"big":    withNull,
		"u":      between("uint64", "[9223372036854775808, 18446744073709551615]"),
		"dec":    between("decimal128(5, 1)", `["1.5", "2.5"]`),
		"s":      between("string", `["app", "apq"]`), // truncated
		"large":  between("large_string", `["m", null]`),
		"bin":    between("binary", `["/w==", "AA=="]`), // compared as signed bytes
		"ts":     between("timestamp[ms]", `["2025-01-01T00:00:00", "2025-01-02T00:00:00"]`),
		"st.x":   between("int64", "[1, 2]"),
		"clock":  {MayHaveNull: true},
		"half":   between("string", `["a", "b"]`), // of the wrong family
		"my col": constant(int32(2025)), "tiny": constant(int8(7)), "u8": constant(uint8(0)), "tag": constant("EU"),
		"day": {Constant: true},
	}
	schema := sampleBatch(t).Schema()
	for want, filters := range map[bool][]string{
		true: {
			"i >= 20", "i != 10", "NOT (i > 15)", "i IN (1, 15)", "i = u8 + 10", "i > 20 OR ok", "100 / (i - 15) > 50",
			"f != 3", "NOT (f <= 3)", "f NOT IN (3)", "isnan(f * 2)", "g > 5", "half > 5",
			"big IS NULL", "(big = 5) IS NOT TRUE", "coalesce(big, 9) = 9", "big IS DISTINCT FROM 5",
			"u > 0", "dec = 2", "s = 'apple'", "s LIKE 'apple%'", "s NOT LIKE 'app%'", "s ILIKE 'A%'", "large > 'zzz'", "bin = X'80'",
			"ts = DATE '2025-01-02'", "st.x = 2", "st IS NULL", "clock IS NULL", "day IS NULL",
			"`my col` * 100 + tiny >= 202507", "lower(tag) LIKE 'e%'", "tag = 'US' OR i = 10", "1 / u8 > 0",
		},
		false: {
			"i > 20", "i < 10", "20.5 <= i", "NOT (i >= 10)", "i IN (1, 21)", "i NOT IN (1, NULL)", "i NOT BETWEEN 10 AND 20", "i IS NULL",
			"i < big", "i * -2 + 1 > -19", "CAST(i AS DOUBLE) / 4 > 5", "i > 20 AND ok", "i = NULL", "FALSE",
			"f > 3", "f = 4", "big != 5", "NOT (big = 5)", "big NOT IN (5)", "coalesce(big, 9) > 9",
			"u < 9223372036854775807", "u < i", "dec > 2.5", "dec = 15", "s = 'b'", "s LIKE 'b%'", "s LIKE 'ab_'", "s NOT LIKE 'ap%'",
			"starts_with(s, 'aq')", "large < 'm'", "ts > '2025-01-02 00:00:00.000001'", "CAST(ts AS DATE) = '2025-01-03'",
			"st.x > 2", "clock IS NOT NULL", "clock > '01:00'", "NOT (day > '2025-01-01')", "date_part('year', day) = i",
			"`my col` * 100 + tiny > 202507", "NOT (lower(tag) LIKE 'e%' OR ok)", "tag = 'US' OR i = 9", "tiny > i",
			"CASE WHEN u8 = 0 THEN 0 ELSE 1 / u8 END > 0", "length(CASE WHEN i > 0 THEN tag END) = 3",
		},
	} {
		for _, filter := range filters {
			require.Equal(t, want, bind(t, filter, schema).MightMatch(lookup(known)), filter)
		}
	}
	require.False(t, bind(t, "st.x > 0", schema).MightMatch(lookup(map[string]expr.Bounds{"st": {Constant: true}})))
}

// randomBounds describes a column truthfully, in one of the ways that writers and paths do.
func randomBounds(t *testing.T, rng *rand.Rand, column arrow.Array, values []any) expr.Bounds {
	if len(values) == 1 && rng.IntN(2) == 0 {
		return expr.Bounds{Constant: true, Min: scalarAt(t, column, 0)}
	}
	bounds := expr.Bounds{MayHaveNull: rng.IntN(4) == 0, MayHaveNaN: rng.IntN(4) == 0}
	var ordinary []int
	for i, value := range values {
		float, _ := value.(float64)
		bounds.MayHaveNull, bounds.MayHaveValue = bounds.MayHaveNull || value == nil, bounds.MayHaveValue || value != nil
		if bounds.MayHaveNaN = bounds.MayHaveNaN || math.IsNaN(float); value != nil && !math.IsNaN(float) {
			ordinary = append(ordinary, i)
		}
	}
	if len(ordinary) == 0 {
		return bounds
	}
	byValue := func(i, j int) int { sign, _ := order(values[i], values[j]); return sign }
	least, greatest := slices.MinFunc(ordinary, byValue), slices.MaxFunc(ordinary, byValue)
	bounds.Min, bounds.Max = scalarAt(t, column, least), scalarAt(t, column, greatest)
	if low, isText := values[least].(string); isText && low != "" && rng.IntN(3) == 0 {
		bounds.Min = scalar.NewStringScalarFromBuffer(memory.NewBufferBytes([]byte{low[0]}))
		bounds.Max = scalar.NewStringScalarFromBuffer(memory.NewBufferBytes([]byte{values[greatest].(string)[0] + 1}))
	}
	switch rng.IntN(10) {
	case 0:
		bounds.Min = nil
	case 1:
		bounds.Max = nil
	}
	return bounds
}

func TestPruningNeverLosesARow(t *testing.T) {
	testenv.Slow(t)
	pruned, empty := 0, 0
	for seed := range uint64(500) {
		g := generator{rand.New(rand.NewPCG(seed, 3))}
		batch, rows := modelBatch(t, g.Rand, pick(g.Rand, 1, 2, 2, 3, 8))
		known, constants := map[string]expr.Bounds{}, map[string]expr.Bounds{}
		var some []string
		for c, column := range modelColumns {
			values := make([]any, len(rows))
			for i, r := range rows {
				values[i] = r.values[column.name]
			}
			if g.IntN(10) > 0 {
				known[column.name] = randomBounds(t, g.Rand, batch.Column(c), values)
			}
			if constants[column.name] = (expr.Bounds{Constant: true, Min: scalarAt(t, batch.Column(c), 0)}); g.IntN(2) == 0 {
				some = append(some, column.name)
			}
		}
		for range 40 {
			condition := g.condition(g.IntN(3))
			program := bind(t, condition.sql, batch.Schema())
			mightMatch := program.MightMatch(lookup(known))
			if slices.ContainsFunc(rows, func(r row) bool { return condition.eval(&r) == true }) {
				require.True(t, mightMatch, "seed %d: %s over %v with %v", seed, condition.sql, rows, known)
			} else if empty++; !mightMatch {
				pruned++
			}

			first := rows[0]
			if passes := condition.eval(&first) == true; !first.tripped {
				require.Equal(t, passes, program.MightMatch(lookup(constants)), "seed %d: %s for %v", seed, condition.sql, first)
				restricted := expr.Restrict(parse(t, condition.sql), some)
				require.Subset(t, some, expr.Columns(restricted))
				kept, err := evaluate(t, "("+restricted.String()+") IS TRUE", batch.NewSlice(0, 1))
				require.NoError(t, err)
				require.True(t, !passes || kept.(*array.Boolean).Value(0), "seed %d: %s from %s", seed, restricted, condition.sql)
			}
		}
	}
	require.Greater(t, float64(pruned)/float64(empty), 0.7, "most sets without a match should be ruled out")
}

func TestRestrict(t *testing.T) {
	for filter, want := range map[string]string{
		"year = 2025 AND amount > 0":                    "year = 2025",
		"year = 2025 OR amount > 0":                     "TRUE",
		"NOT (year < 2025 OR amount > 0)":               "NOT (year < 2025)",
		"NOT (year < 2025 AND amount > 0)":              "TRUE",
		"year = 1 AND amount > 0 OR year = 2":           "year = 1 OR year = 2",
		"year > amount AND read_blob(year) IS NOT NULL": "TRUE",
	} {
		require.Equal(t, want, expr.Restrict(parse(t, filter), []string{"year"}).String())
	}
	require.True(t, expr.Restrict(expr.Expr{}, nil).IsZero())
}
