package arrowx_test

import (
	"math"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/testkit/arrowtest"
	"github.com/lanceflow/lanceflow/internal/testkit/oracle"
)

func TestCast(t *testing.T) {
	for _, c := range []struct{ from, values, to, want, problem string }{
		{"int64", `[1, null, -128]`, "int8", `[1, null, -128]`, ""},
		{"int64", `[1, 300]`, "int8", "", "the int64 value 300 does not fit int8"},
		{"int8", `[-1]`, "uint64", "", "-1"},
		{"uint64", `[18446744073709551615]`, "int64", "", "18446744073709551615"},
		{"int64", `[9007199254740993]`, "float64", "", "9007199254740993"},
		{"int64", `[9223372036854775807]`, "float64", "", "9223372036854775807"},
		{"float64", `[9223372036854775808]`, "int64", "", "does not fit"},
		{"float64", `[2, -3]`, "int16", `[2, -3]`, ""},
		{"float64", `[2.5]`, "int16", "", "2.5"},
		{"float64", `["NaN"]`, "int32", "", "NaN"},
		{"float64", `[0.5, "NaN", "Inf"]`, "float32", `[0.5, "NaN", "Inf"]`, ""},
		{"float64", `[0.1]`, "float32", "", "0.1"},
		{"float32", `[70000]`, "float16", "", "70000"},
		{"int32", `[1]`, "string", "", "cannot convert int32 to string"},
		{"string", `["1"]`, "int32", "", "cannot convert"},
		{"decimal128(5, 2)", `["-1.50", null]`, "decimal256(40, 1)", `["-1.5", null]`, ""},
		{"decimal128(5, 2)", `["1.55"]`, "decimal128(5, 1)", "", "1.55"},
		{"decimal128(5, 2)", `["100.00"]`, "decimal128(4, 2)", "", "100"},
		{"decimal128(5, 2)", `["-128.00"]`, "int8", `[-128]`, ""},
		{"uint8", `[255]`, "decimal128(5, 2)", `["255.00"]`, ""},
		{"timestamp[s]", `[-2]`, "timestamp[ms]", `[-2000]`, ""},
		{"timestamp[ms]", `[1500]`, "timestamp[s]", "", "does not fit"},
		{"timestamp[s]", `[253402300799]`, "timestamp[ns]", "", "9999"},
		{"timestamp[s]", `[1]`, "timestamp[s, UTC]", "", "cannot convert"},
		{"date32", `["2026-01-02"]`, "timestamp[us]", `["2026-01-02T00:00:00"]`, ""},
		{"time32[s]", `[2]`, "time64[us]", `[2000000]`, ""},
		{"binary", `["/w=="]`, "string", "", `"\xff"`},
		{"string_view", `["a", null, "more than twelve bytes"]`, "string", `["a", null, "more than twelve bytes"]`, ""},
		{"string", `["ab", null]`, "fixed_size_binary[2]", `["YWI=", null]`, ""},
		{"string", `["abc"]`, "fixed_size_binary[2]", "", `"abc"`},
		{"string", `["a", null, "b", "a"]`, "dictionary<int8, string>", `["a", null, "b", "a"]`, ""},
		{"dictionary<int8, string>", `["a", null, "a"]`, "large_string", `["a", null, "a"]`, ""},
		{"null", `[null]`, "list<int8>", `[null]`, ""},
		{"list<float64>", `[[1, 2], null, [3, 4]]`, "fixed_size_list<float32, 2>", `[[1, 2], null, [3, 4]]`, ""},
		{"list<float32>", `[[1, 2, 3]]`, "fixed_size_list<float32, 2>", "", "a list of 3 values"},
		{"struct<b: int8, a: int8>", `[{"a": 1, "b": 2}]`, "struct<a: int64, b: int8, c: bool>", `[{"a": 1, "b": 2, "c": null}]`, ""},
		{"struct<a: int8, b: int8>", `[]`, "struct<a: int8>", "", "cannot convert"},
		{"struct<a: list<int16>>", `[{"a": [999]}]`, "struct<a: list<int8>>", "", `field "a": an element: the int16 value 999`},
	} {
		t.Run(c.from+" to "+c.to, func(t *testing.T) {
			to := typeOf(t, c.to)
			got, err := arrowx.Cast(checked(t), fromJSON(t, typeOf(t, c.from), c.values), to)
			if c.problem != "" {
				require.ErrorContains(t, err, c.problem)
				return
			}
			require.NoError(t, err)
			defer got.Release()
			require.Empty(t, arrowtest.DiffArrays(fromJSON(t, to, c.want), got))
		})
	}
}

func TestCastDecodesLayoutsThatLanceLacks(t *testing.T) {
	for from, to := range map[arrow.DataType][2]string{
		arrow.RunEndEncodedOf(arrow.PrimitiveTypes.Int32, arrow.BinaryTypes.String): {"string", `["a", "a", null, "b", "b"]`},
		arrow.ListViewOf(arrow.PrimitiveTypes.Int8):                                 {"list<int16>", `[[9], [1, 2], null, []]`},
		&arrow.Decimal32Type{Precision: 5, Scale: 1}:                                {"decimal128(5, 1)", `["1.0", "-2.5"]`},
	} {
		values, want := fromJSON(t, from, to[1]), fromJSON(t, typeOf(t, to[0]), to[1])
		require.True(t, arrowx.Widens(from, want.DataType()))
		got, err := arrowx.Cast(checked(t), array.NewSlice(values, 1, int64(values.Len())), want.DataType())
		require.NoError(t, err)
		require.Empty(t, arrowtest.DiffArrays(array.NewSlice(want, 1, int64(want.Len())), got))
		got.Release()
	}
}

// wider returns a type that holds every value of kind in another layout.
func wider(kind arrow.DataType) arrow.DataType {
	switch kind := kind.(type) {
	case *arrow.StructType:
		fields := kind.Fields()
		for i := range fields {
			fields[i].Type = wider(fields[i].Type)
		}
		return arrow.StructOf(fields...)
	case *arrow.MapType:
		return arrow.MapOf(wider(kind.KeyType()), wider(kind.ItemType()))
	case arrow.ListLikeType:
		return arrow.LargeListOf(wider(kind.Elem()))
	case *arrow.DictionaryType:
		return wider(kind.ValueType)
	case *arrow.FixedSizeBinaryType, arrow.BinaryDataType:
		return arrow.BinaryTypes.LargeBinary
	}
	for _, candidate := range []arrow.DataType{arrow.PrimitiveTypes.Float64, &arrow.Decimal256Type{Precision: 60, Scale: 20}} {
		if arrowx.Widens(kind, candidate) && kind.ID() != arrow.NULL && kind.ID() != arrow.FLOAT16 {
			return candidate
		}
	}
	return kind
}

func TestCastThereAndBack(t *testing.T) {
	mem := checked(t)
	for seed := range uint64(600) {
		rng := rand.New(rand.NewPCG(seed, 2))
		kind := arrowtest.RandomSchema(rng, "2.2").Field(0).Type
		values := arrowtest.RandomArray(rng, kind, rng.IntN(80), arrowtest.RandomShape(rng))
		require.True(t, arrowx.Widens(kind, wider(kind)), "%s", kind)
		wide, err := arrowx.Cast(mem, values, wider(kind))
		require.NoError(t, err, "seed %d: %s", seed, kind)
		require.NoError(t, array.ValidateFull(wide))
		back, err := arrowx.Cast(mem, wide, kind)
		require.NoError(t, err, "seed %d: %s", seed, kind)
		require.True(t, arrow.TypeEqual(kind, back.DataType(), arrow.CheckMetadata()))
		require.Empty(t, arrowtest.DiffArrays(values, back), "seed %d: %s", seed, kind)
		wide.Release()
		back.Release()
	}
}

func TestCastIgnoresWhatCannotBeSeen(t *testing.T) {
	values := fromJSON(t, typeOf(t, "list<struct<a: int64>>"), `[[{"a": 999}], [{"a": 1}], [{"a": null}, {"a": 999}]]`)
	secondOnly := fromJSON(t, values.DataType(), `[null, [], null]`).Data().Buffers()[0]
	values.Data().Buffers()[0] = secondOnly
	masked := array.MakeFromData(array.NewData(values.DataType(), 3, values.Data().Buffers(), values.Data().Children(), 2, 0))
	got, err := arrowx.Cast(nil, masked, arrow.ListOf(arrow.StructOf(arrow.Field{Name: "a", Type: arrow.PrimitiveTypes.Int8})))
	require.NoError(t, err)
	require.Equal(t, `[{"a":1}]`, got.ValueStr(1))
}

func TestConform(t *testing.T) {
	field := func(name, kind string, nullable bool) arrow.Field {
		return arrow.Field{Name: name, Type: typeOf(t, kind), Nullable: nullable}
	}
	a, b := field("a", "int8", true), field("b", "string", true)
	batch := array.NewRecordBatch(arrow.NewSchema([]arrow.Field{a, b}, nil),
		[]arrow.Array{fromJSON(t, a.Type, `[1, null]`), fromJSON(t, b.Type, `["x", "y"]`)}, 2)
	conform := func(fields ...arrow.Field) (arrow.RecordBatch, error) {
		return arrowx.Conform(checked(t), batch, arrow.NewSchema(fields, nil))
	}
	got, err := conform(field("b", "string", false), field("c", "bool", true), field("a", "int64", true))
	require.NoError(t, err)
	defer got.Release()
	text, err := got.MarshalJSON()
	require.NoError(t, err)
	require.JSONEq(t, `[{"a": 1, "b": "x", "c": null}, {"a": null, "b": "y", "c": null}]`, string(text))
	require.Same(t, batch.Column(1).Data().Buffers()[2], got.Column(0).Data().Buffers()[2])

	_, err = conform(a)
	require.ErrorContains(t, err, `unexpected column "b"`)
	_, err = conform(field("a", "int64", false), b)
	require.ErrorContains(t, err, `column "a": holds a null`)
	_, err = conform(a, b, field("c", "bool", false))
	require.ErrorContains(t, err, `column "c" is missing`)
}

func TestHalvesAgreeWithNumPy(t *testing.T) {
	lines := strings.Fields(oracle.Python(t, `
import numpy as np
halves = np.arange(0x7c00, dtype=np.uint16).view(np.float16).astype(np.float32)
floats = np.concatenate([halves, -(halves[1:] + halves[:-1]) / 2, halves * np.float32(1.0007), [np.float32("inf")]])
with np.errstate(over="ignore"):
    rounded = floats.astype(np.float16)
for row in zip(floats.view(np.uint32), rounded.view(np.uint16), rounded.astype(np.float32).view(np.uint32)):
    print(*row)`))
	require.Greater(t, len(lines), 200_000)
	for ; len(lines) > 0; lines = lines[3:] {
		var bits [3]uint64
		for i := range bits {
			bits[i], _ = strconv.ParseUint(lines[i], 10, 32)
		}
		half := arrowx.ToHalf(math.Float32frombits(uint32(bits[0])))
		if got := [3]uint64{bits[0], uint64(half), uint64(math.Float32bits(arrowx.FromHalf(half)))}; got != bits {
			require.Equal(t, bits, got)
		}
	}
}
