package arrowx_test

import (
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/testkit/arrowtest"
)

func TestSpellings(t *testing.T) {
	for text, canonical := range map[string]string{
		"double": "float64", " List < UTF8 > ": "list<string>", "decimal(10,2)": "decimal128(10, 2)",
		"timestamp[us, tz=UTC]": "timestamp[us, UTC]", "timestamp[s,+05:30]": "timestamp[s, +05:30]",
		"timestamp[ns, America/New_York]": "", "fixed_size_list<float16, 768>": "", "struct<>": "",
		`struct<a: date32, "b, c": map<string, large_list<bool>>>`: "", "dictionary<int8, string>": "", "duration[ms]": "",
	} {
		if canonical == "" {
			canonical = text
		}
		require.Equal(t, canonical, arrowx.FormatType(typeOf(t, text)))
	}
}

func TestBadSpellings(t *testing.T) {
	for text, problem := range map[string]string{
		"": "ends too soon", "flaot32": `did you mean "float32"`, "list<int8": `expected ">"`, "list<int8>>": "unexpected",
		"timestamp": "timestamp[us, UTC]", "time32[us]": "one of s, ms", "timestamp[s, Mars/Base]": "unknown time zone",
		"fixed_size_list<int8, 0>": "from 1 to", "decimal128(39, 2)": "from 1 to 38", "struct<a: int8, a: int8>": "twice",
		"dictionary<string, int8>": "index type", strings.Repeat("list<", 1000): "nested more than",
	} {
		_, err := arrowx.ParseType(text)
		require.ErrorContains(t, err, problem)
		kind, _ := failure.KindOf(err)
		require.Equal(t, failure.Invalid, kind)
	}
}

func TestRandomSchemasSurviveTextAndBytes(t *testing.T) {
	for seed := range uint64(300) {
		schema := arrowtest.RandomSchema(rand.New(rand.NewPCG(seed, 3)), "2.2")
		stored, err := arrowx.UnmarshalSchema(arrowx.MarshalSchema(schema))
		require.NoError(t, err)
		require.True(t, schema.Equal(stored), "%s\n%s", schema, stored)
		for _, field := range schema.Fields() {
			require.True(t, arrowx.SameType(field.Type, typeOf(t, arrowx.FormatType(field.Type))), "%s", field.Type)
		}
	}
}

func TestUnify(t *testing.T) {
	for _, c := range [][3]string{
		{"int8", "int32", "int32"}, {"uint8", "int8", "int16"}, {"uint32", "int8", "int64"}, {"uint64", "int8", ""},
		{"int16", "float16", "float32"}, {"int32", "float32", "float64"}, {"int64", "float64", ""}, {"int8", "string", ""},
		{"null", "list<bool>", "list<bool>"}, {"large_string", "binary", "large_binary"}, {"bool", "int8", ""},
		{"decimal128(5, 2)", "decimal128(5, 4)", "decimal128(7, 4)"}, {"int64", "decimal128(30, 25)", "decimal256(44, 25)"},
		{"timestamp[ms, UTC]", "timestamp[us, UTC]", "timestamp[us, UTC]"}, {"timestamp[us]", "timestamp[us, UTC]", ""},
		{"dictionary<int8, string>", "string", "string"},
		{"dictionary<int8, large_string>", "dictionary<int32, string>", "dictionary<int32, large_string>"},
		{"fixed_size_list<int8, 2>", "fixed_size_list<int16, 2>", "fixed_size_list<int16, 2>"},
		{"fixed_size_list<int8, 2>", "fixed_size_list<int8, 3>", "list<int8>"},
		{"map<string, int8>", "map<string, int64>", "map<string, int64>"},
		{"list<struct<a: int8, b: null>>", "large_list<struct<c: bool, a: int64>>", "large_list<struct<a: int64, b: null, c: bool>>"},
	} {
		a, b := typeOf(t, c[0]), typeOf(t, c[1])
		common, ok := arrowx.Unify(a, b)
		_, reversed := arrowx.Unify(b, a)
		require.Equal(t, [2]bool{c[2] != "", c[2] != ""}, [2]bool{ok, reversed}, "%v", c)
		if ok {
			require.Equal(t, c[2], arrowx.FormatType(common))
			require.True(t, arrowx.Widens(a, common) && arrowx.Widens(b, common), "%v", c)
		}
	}
}

func TestNearest(t *testing.T) {
	names := []string{"id", "caption", "Score"}
	for name, want := range map[string]string{"captoin": "caption", "score": "Score", "ids": "id", "image": "", "x": ""} {
		require.Equal(t, want, arrowx.Nearest(name, names))
	}
}
