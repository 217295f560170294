package literal

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
)

func parseFill(t *testing.T, dataType arrow.DataType, text string) (arrow.Array, error) {
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	var value any
	require.NoError(t, decoder.Decode(&value))
	return FromJSON(dataType, value)
}

func mustType(t *testing.T, spelling string) arrow.DataType {
	dataType, err := arrowx.ParseType(spelling)
	require.NoError(t, err)
	return dataType
}

func TestFillsOfEveryType(t *testing.T) {
	for _, c := range [][3]string{
		{"bool", `true`, "true"},
		{"int8", `-128`, "-128"},
		{"int32", `1e3`, "1000"},
		{"int64", `9223372036854775807`, "9223372036854775807"},
		{"int64", `-9007199254740993`, "-9007199254740993"},
		{"uint64", `18446744073709551615`, "18446744073709551615"},
		{"float16", `1.5`, "1.5"},
		{"float16", `0.3`, "0.30004883"}, // the nearest, and not 0.2998047
		{"float32", `-1`, "-1"},
		{"float32", `"NaN"`, "NaN"},
		{"float64", `"-Inf"`, "-Inf"},
		{"float64", `0.1`, "0.1"},
		{"decimal128(10, 2)", `12345678.91`, "12345678.91"},
		{"decimal128(38, 0)", `"99999999999999999999999999999999999999"`, "99999999999999999999999999999999999999"},
		{"decimal256(50, 2)", `"-1.5"`, "-1.5"},
		{"string", `"(null) é"`, "(null) é"},
		{"large_string", `""`, ""},
		{"binary", `"abc"`, "YWJj"},
		{"large_binary", `"abc"`, "YWJj"},
		{"fixed_size_binary[3]", `"abc"`, "YWJj"},
		{"date32", `"2026-02-28"`, "2026-02-28"},
		{"date64", `"1969-12-31"`, "1969-12-31"},
		{"time32[s]", `"23:59:58"`, "23:59:58"},
		{"time64[us]", `"01:02:03.000004"`, "01:02:03.000004"},
		{"timestamp[s]", `"2026-01-02 03:04:05"`, "2026-01-02T03:04:05"},
		{"timestamp[us, UTC]", `"2026-01-02T03:04:05+01:00"`, "2026-01-02T02:04:05Z"},
		{"timestamp[ms, Asia/Tokyo]", `"2026-01-02T03:04:05Z"`, "2026-01-02T12:04:05+09:00"},
		{"duration[ms]", `"1m30s"`, "90000ms"},
		{"list<float32>", `[]`, "[]"},
		{"large_list<string>", `["a", null]`, `["a",null]`},
		{"fixed_size_list<float32, 2>", `[0, 0.5]`, "[0,0.5]"},
		{"struct<a: int64, b: list<string>>", `{"a": 9007199254740993}`, `{"a":9007199254740993,"b":null}`},
		{"map<int32, string>", `{"1": "a"}`, `[{"key":1,"value":"a"}]`},
		{"map<string, int8>", `[]`, `[]`},
		{"map<string, list<int8>>", `{"b": null, "a": [1]}`, `[{"key":"a","value":[1]},{"key":"b","value":null}]`},
		{"list<fixed_size_list<int8, 2>>", `[null, [1, 2]]`, `[null,[1,2]]`},
		{"list<struct<a: int8>>", `[null, {"a": 1}]`, `[null,{"a":1}]`},
		{"dictionary<int8, string>", `"none"`, "none"},
		{"dictionary<int8, int64>", `7`, "7"},
		{"list<dictionary<int8, string>>", `["a"]`, `["a"]`},
	} {
		t.Run(c[0], func(t *testing.T) {
			dataType := mustType(t, c[0])
			fill, err := parseFill(t, dataType, c[1])
			require.NoError(t, err)
			require.True(t, arrow.TypeEqual(dataType, fill.DataType()))
			require.Equal(t, []any{1, 0, c[2]}, []any{fill.Len(), fill.NullN(), strings.ReplaceAll(fill.ValueStr(0), "\n", "")})
			null, err := parseFill(t, dataType, "null")
			require.NoError(t, err)
			require.True(t, null.IsNull(0))
		})
	}
}

func TestFillsThatDoNotFit(t *testing.T) {
	for spelling, values := range map[string][]string{
		"null":                        {`0`},
		"bool":                        {`1`, `"true"`},
		"int8":                        {`128`, `1.5`, `"1"`, `true`, `1e999999999`, `1e-999999999`},
		"uint8":                       {`-1`},
		"int64":                       {`9223372036854775808`},
		"float16":                     {`70000`},
		"float32":                     {`1e39`, `"1"`},
		"decimal128(4, 2)":            {`100`, `0.001`, `"x"`, `"NaN"`},
		"string":                      {`1`, `["a"]`},
		"fixed_size_binary[3]":        {`"ab"`},
		"date32":                      {`"2026-02-30"`, `"2026-01-02 03:04:05"`, `5`},
		"time32[s]":                   {`"25:00:00"`, `"01:02:03.5"`},
		"timestamp[s]":                {`"2026-01-02 03:04:05.5"`, `"soon"`},
		"timestamp[ms, Asia/Tokyo]":   {`"2026-01-02 03:04:05"`},
		"timestamp[ns]":               {`"9999-01-01"`},
		"duration[s]":                 {`"1500ms"`, `"long"`},
		"list<int8>":                  {`1`, `[300]`},
		"fixed_size_list<float32, 2>": {`[1]`, `0`},
		"struct<a: int8>":             {`{"b": 1}`, `{"a": "x"}`, `[1]`},
		"map<int8, string>":           {`{"x": "a"}`},
		"dictionary<int8, string>":    {`1`},
	} {
		for _, value := range values {
			t.Run(spelling, func(t *testing.T) {
				fill, err := parseFill(t, mustType(t, spelling), value)
				require.Error(t, err, "%s became %v", value, fill)
			})
		}
	}
	required := arrow.Field{Name: "a", Type: arrow.PrimitiveTypes.Int8}
	_, err := parseFill(t, arrow.StructOf(required), `{}`)
	require.ErrorContains(t, err, `"a" cannot be null`)
	_, err = parseFill(t, arrow.ListOfField(required), `[null]`)
	require.ErrorContains(t, err, `"a" cannot be null`)
}
