package expr_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/expr"
	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/testkit/arrowtest"
)

func sampleBatch(t testing.TB) arrow.RecordBatch {
	columns, err := os.ReadFile("testdata/columns.txt")
	require.NoError(t, err)
	return batchOf(t, string(columns))
}

// readCases returns the three parts of each line that is not blank or a comment.
func readCases(t testing.TB, name string) (cases [][]string) {
	text, err := os.ReadFile("testdata/" + name)
	require.NoError(t, err)
	for line := range strings.Lines(string(text)) {
		if line = strings.TrimSpace(line); line != "" && line[0] != '#' {
			cases = append(cases, strings.SplitN(line, " => ", 3))
		}
	}
	return cases
}

func TestValues(t *testing.T) {
	batch := sampleBatch(t)
	for _, c := range readCases(t, "values.txt") {
		t.Run(c[0], func(t *testing.T) {
			want := arrayOf(t, c[1], c[2])
			asJSON, err := json.Marshal(parse(t, c[0]))
			require.NoError(t, err)
			for _, text := range []string{c[0], parse(t, c[0]).String(), string(asJSON)} {
				for _, rows := range [][2]int64{{0, 4}, {1, 4}, {2, 3}, {3, 4}, {2, 2}} {
					got, err := evaluate(t, text, batch.NewSlice(rows[0], rows[1]))
					require.NoError(t, err, text)
					require.Empty(t, arrowtest.DiffArrays(array.NewSlice(want, rows[0], rows[1]), got), "%s, rows %v", text, rows)
				}
			}
		})
	}
}

func TestMistakes(t *testing.T) {
	batch := sampleBatch(t)
	for _, c := range readCases(t, "mistakes.txt") {
		t.Run(c[0], func(t *testing.T) {
			_, err := expr.Parse(c[0])
			wantKind := failure.Invalid
			switch c[1] {
			case "bind":
				_, err = expr.Bind(parse(t, c[0]), batch.Schema())
			case "eval":
				_, err = evaluate(t, c[0], batch)
				wantKind = failure.BadInput
			}
			require.ErrorContains(t, err, c[2])
			kind, _ := failure.KindOf(err)
			require.Equal(t, wantKind, kind)
		})
	}
}

func TestErrorPointsAtTheMistake(t *testing.T) {
	types := map[string]arrow.DataType{"amount": arrow.PrimitiveTypes.Float64, "語": arrow.BinaryTypes.String}
	_, err := expr.BindTypes(parse(t, "amount > 0 AND\n語 = 'é' OR amuont < 5"), types)
	require.EqualError(t, err, `unknown column "amuont" (did you mean "amount"?) (at line 2, position 12)
  語 = 'é' OR amuont < 5
              ^`)
}

func TestFilterMustBeACondition(t *testing.T) {
	batch := sampleBatch(t)
	_, err := expr.BindFilter(parse(t, "i + 1"), batch.Schema())
	require.ErrorContains(t, err, "expected a boolean condition")
	for _, text := range []string{"NULL", "nothing", "ok"} {
		program, err := expr.BindFilter(parse(t, text), batch.Schema())
		require.NoError(t, err)
		result, err := program.Eval(t.Context(), nil, batch)
		require.NoError(t, err)
		require.IsType(t, &array.Boolean{}, result)
	}
}

func TestConstructors(t *testing.T) {
	type label string
	field, value := expr.Field, expr.Scalar
	for want, e := range map[string]expr.Expr{
		"a = 1 AND b != 'it''s' AND NOT c":   expr.And(expr.Eq(field("a"), value(uint8(1))), expr.And(expr.Ne(field("b"), value(label("it's"))), expr.Not(field("c")))),
		"`a.b` < 2.0 OR a.`b``c` <= 0.1":     expr.Or(expr.Lt(field("a.b"), value(2.0)), expr.Le(field("a", "b`c"), value(float32(0.1)))),
		"`and` IN (NULL, TRUE, X'00ff')":     expr.In(field("and"), value(nil), value(true), value([]byte{0, 255})),
		"a > CAST('-Inf' AS DOUBLE)":         expr.Gt(field("a"), value(math.Inf(-1))),
		"a >= DATE '1970-01-02'":             expr.Ge(field("a"), value(arrow.Date32(1))),
		"TIMESTAMP '2026-01-01T11:00:00Z'":   value(time.Date(2026, 1, 1, 12, 0, 0, 0, time.FixedZone("", 3600))),
		"INTERVAL '1000 nanoseconds'":        value(time.Microsecond),
		"lower(CAST(a AS STRING)) IS NULL":   expr.IsNull(expr.Call("LOWER", expr.Cast(field("a"), "string"))),
		"(a + -1) * -(-a) NOT IN (1, 1e+21)": expr.Not(expr.In(expr.Call("*", expr.Call("add", field("a"), value(-1)), expr.Call("neg", expr.Call("neg", field("a")))), value(1), value(1e21))),
		"TRUE":                               expr.And(),
		"FALSE":                              expr.Or(),
	} {
		require.Equal(t, want, e.String())
		require.Equal(t, want, parse(t, want).String())
	}
	_, err := expr.BindTypes(expr.Not(expr.Eq(field("a"), value(struct{}{}))), nil)
	require.ErrorContains(t, err, "struct {} cannot be a scalar")
	_, err = expr.BindTypes(expr.Not(expr.Expr{}), nil)
	require.ErrorContains(t, err, "empty")
}

func TestJSONField(t *testing.T) {
	var filters []expr.Expr
	require.NoError(t, json.Unmarshal([]byte(`["a > 1", ["gt", "a", 1], null]`), &filters))
	encoded, err := json.Marshal(filters)
	require.NoError(t, err)
	require.JSONEq(t, `[["gt", "a", 1], ["gt", "a", 1], null]`, string(encoded))
}

func TestAssignment(t *testing.T) {
	e, name, err := expr.ParseAssignment("CAST(b.c AS INT) + a * b.d as `total cost`")
	require.NoError(t, err)
	require.Equal(t, "total cost", name)
	require.Equal(t, []string{"b", "a"}, expr.Columns(e))
	for _, text := range []string{"a + 1", "a AS", "a AS b c", "a AS ``", ""} {
		_, _, err := expr.ParseAssignment(text)
		require.Error(t, err, text)
	}
}

func TestLimits(t *testing.T) {
	batch := sampleBatch(t)
	nest := func(open, inner, closing string, n int) string {
		return strings.Repeat(open, n) + inner + strings.Repeat(closing, n)
	}
	for _, text := range []string{
		nest("(", "ok", ")", 1_000_000), nest("NOT ", "ok", "", 201), nest("", "i", " + 1", 201), nest("- ", "i", "", 100_000),
		nest("abs(", "i", ")", 201), nest(`["not",`, `"ok"`, "]", 201), nest(`["not",`, `"ok"`, "]", 100_000),
		nest("", "ok", " OR i = 1", 10_000), nest("", "ok", " ", 4<<20),
	} {
		_, err := expr.Parse(text)
		require.ErrorContains(t, err, "limit")
		require.Less(t, len(err.Error()), 400)
	}
	for _, text := range []string{nest("NOT (", "ok", ")", 200), nest("1 - (", "i", ")", 200), nest("", "ok", " OR i = 1", 9_000)} {
		_, err := evaluate(t, parse(t, text).String(), batch)
		require.NoError(t, err)
	}

	_, err := expr.Bind(parse(t, nest("(", "ok", " BETWEEN ok AND ok)", 100)), batch.Schema())
	require.ErrorContains(t, err, "limit")
	doubled := expr.Field("ok")
	for range 100 {
		doubled = expr.And(doubled, doubled)
	}
	_, err = expr.Bind(doubled, batch.Schema())
	require.ErrorContains(t, err, "limit")
}

func TestLongInList(t *testing.T) {
	var text strings.Builder
	for i := range 100_000 {
		fmt.Fprintf(&text, "%d, ", 7*i)
	}
	got, err := evaluate(t, "i IN ("+text.String()+"1)", sampleBatch(t))
	require.NoError(t, err)
	require.Equal(t, "[true false true (null)]", got.String())
}

func TestBatchMustHoldTheBoundColumns(t *testing.T) {
	program := bind(t, "i > 0", sampleBatch(t).Schema())
	_, err := program.Eval(t.Context(), nil, batchOf(t, "j | int32 | [1]"))
	require.ErrorContains(t, err, `needs one column "i"`)
	_, err = program.Eval(t.Context(), nil, batchOf(t, `i | string | ["1"]`))
	require.ErrorContains(t, err, "bound to int32")

	constant, err := evaluate(t, "'a'", array.NewRecordBatch(arrow.NewSchema(nil, nil), nil, 2))
	require.NoError(t, err)
	require.Equal(t, `["a" "a"]`, constant.String())
}

func TestFunction(t *testing.T) {
	var seen []string
	var problem error
	echo := expr.WithFunction("Echo", expr.Function{
		Type: func(args []arrow.DataType) (arrow.DataType, error) {
			if len(args) != 1 {
				return nil, errors.New("needs one argument")
			}
			return args[0], nil
		},
		Eval: func(_ context.Context, _ memory.Allocator, args []arrow.Array) (arrow.Array, error) {
			if seen = append(seen, args[0].String()); problem != nil {
				return nil, problem
			}
			args[0].Retain()
			return args[0], nil
		},
	})
	batch := sampleBatch(t)
	got, err := evaluate(t, "echo(14 / i) > 0 AND i != 0", batch, echo)
	require.NoError(t, err)
	require.Equal(t, "[true false false (null)]", got.String())
	require.True(t, bind(t, "echo(1) = 2", batch.Schema(), echo).MightMatch(func([]string) (expr.Bounds, bool) { return expr.Bounds{}, false }))
	require.Equal(t, []string{"[2 -2 (null) (null)]"}, seen, "it sees only open rows, and only when evaluating")

	_, err = expr.Bind(parse(t, "echo()"), batch.Schema(), echo)
	require.ErrorContains(t, err, "echo: needs one argument")

	problem = os.ErrDeadlineExceeded
	_, err = evaluate(t, "echo(s)", batch, echo)
	require.ErrorIs(t, err, problem)
	_, permanent := failure.KindOf(err)
	require.False(t, permanent)
}

func TestRareEncodings(t *testing.T) {
	runs := array.NewRunEndEncodedArray(arrayOf(t, "int32", "[2, 3, 4]"), arrayOf(t, "int64", "[5, null, 6]"), 4, 0)
	views, _, err := array.FromJSON(memory.DefaultAllocator, arrow.BinaryTypes.StringView, strings.NewReader(`["a", "longer than twelve bytes", "b", null]`))
	require.NoError(t, err)
	batch := namedBatch([]string{"runs", "views"}, runs, views).NewSlice(1, 4)
	got, err := evaluate(t, "concat(runs, upper(views))", batch)
	require.NoError(t, err)
	require.Equal(t, `["5LONGER THAN TWELVE BYTES" "B" "6"]`, got.String())
}

// Any type survives being loaded, merged and stored, with garbage under its nulls and offsets into its buffers.
func TestChoiceKeepsValuesOfAnyType(t *testing.T) {
	for seed := range uint64(300) {
		rng := rand.New(rand.NewPCG(seed, 1))
		batch := arrowtest.RandomBatch(rng, arrowtest.RandomSchema(rng, "2.2"), rng.IntN(130))
		column := batch.Column(0)
		got, err := evaluate(t, "CASE WHEN c0 IS NULL THEN NULL ELSE coalesce(c0, c0) END", batch)
		require.NoError(t, err, "seed %d: %s", seed, column.DataType())
		want, err := arrowx.Cast(nil, column, got.DataType())
		require.NoError(t, err, "seed %d", seed)
		require.Empty(t, arrowtest.DiffArrays(want, got), "seed %d: %s", seed, column.DataType())
	}
}

func TestLengthOfLongText(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	for _, rarity := range []int{1, 10, 300} {
		builder := array.NewStringBuilder(memory.DefaultAllocator)
		for range 500 {
			var text strings.Builder
			for range rng.IntN(2) * rng.IntN(300) {
				text.WriteRune([]rune("é語😀a")[min(rng.IntN(3*rarity), 3)])
			}
			builder.Append(text.String())
		}
		texts := array.NewSlice(builder.NewArray(), 3, 490).(*array.String)
		for _, text := range []string{"length(s)", "length(trim(s))"} {
			got, err := evaluate(t, text, namedBatch([]string{"s"}, texts))
			require.NoError(t, err)
			for i, length := range got.(*array.Int32).Int32Values() {
				require.EqualValues(t, utf8.RuneCountInString(texts.Value(i)), length)
			}
		}
	}
}

func TestCastOfLists(t *testing.T) {
	batch := batchOf(t, "v | list<float64> | [[0.1, 2.5], null, [1e300, null], [3]]")
	for _, c := range [][3]string{
		{"CAST(v AS list<string>)", "list<string>", `[["0.1", "2.5"], null, ["1e300", null], ["3.0"]]`},
		{"TRY_CAST(v AS fixed_size_list<float32, 2>)", "fixed_size_list<float32, 2>", `[[0.1, 2.5], null, [null, null], null]`},
		{"TRY_CAST(v AS INT[])", "list<int32>", `[[0, 2], null, [null, null], [3]]`},
		{"CASE WHEN v[1] < 1 THEN v::FLOAT[2] END", "fixed_size_list<float32, 2>", `[[0.1, 2.5], null, null, null]`},
		{"CAST(NULL AS large_list<int8>)", "large_list<int8>", `[null, null, null, null]`},
	} {
		for _, text := range []string{c[0], parse(t, c[0]).String()} {
			for _, rows := range [][2]int64{{0, 4}, {2, 4}, {1, 1}} {
				got, err := evaluate(t, text, batch.NewSlice(rows[0], rows[1]))
				require.NoError(t, err, text)
				require.Empty(t, arrowtest.DiffArrays(array.NewSlice(arrayOf(t, c[1], c[2]), rows[0], rows[1]), got), text)
			}
		}
	}
	for text, phrase := range map[string]string{
		"CAST(v AS FLOAT[])":   "cannot cast 1e300 to float32",
		"CAST(v AS DOUBLE[2])": "a list of 1 values",
		"CAST(v AS DATE[])":    "cannot cast",
		"CAST(1 AS FLOAT[])":   "cannot cast",
	} {
		_, err := expr.Bind(parse(t, text), batch.Schema())
		if err == nil {
			_, err = evaluate(t, text, batch)
		}
		require.ErrorContains(t, err, phrase)
	}
}
