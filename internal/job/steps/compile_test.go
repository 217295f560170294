package steps_test

import (
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/job/steps"
	"github.com/lanceflow/lanceflow/internal/job/steps/spec"
)

func schemaOf(t testing.TB, fields string) *arrow.Schema {
	kind, err := arrowx.ParseType("struct<" + fields + ">")
	require.NoError(t, err)
	return arrow.NewSchema(kind.(*arrow.StructType).Fields(), nil)
}

func TestStepsWithoutATransform(t *testing.T) {
	const input = `[{"a": 1, "b": 10, "s": "x"}, {"a": null, "b": 20, "s": "yy"}, {"a": 3, "b": 30, "s": null}]`
	for text, want := range map[string][]string{
		`[]`:                       {"1 10 x", "(null) 20 yy", "3 30 (null)"},
		`[{"filter": "a > 1"}]`:    {"3 30 (null)"},
		`[{"filter": "a > 9"}]`:    nil,
		`[{"select": ["s", "a"]}]`: {"x 1", "yy (null)", "(null) 3"},
		`[{"drop": ["a", "s"]}]`:   {"10", "20", "30"},
		`[{"rename": {"a": "b", "b": "a"}}, {"filter": "a = 10"}, {"select": ["b"]}]`:              {"1"},
		`[{"filter": "a = 1"}, {"with_columns": ["b AS a", "a AS b"]}]`:                            {"10 1 x"},
		`[{"filter": "a = 1"}, {"with_columns": ["a + b AS c", "c * 2 AS d"]}, {"select": ["d"]}]`: {"22"},
		`[{"with_columns": ["7 AS seven"]}, {"select": ["seven"]}]`:                                {"7", "7", "7"},
	} {
		t.Run(text, func(t *testing.T) {
			w := newWorker(t, nil)
			rows, report, err := w.run(text, w.fromJSON(schemaOf(t, "a: int64, b: int64, s: string"), input), steps.RunOptions{})
			require.NoError(t, err)
			require.Equal(t, want, rows)
			require.Equal(t, steps.Report{RowsIn: 3, RowsOut: int64(len(want))}, report)
		})
	}
}

func TestSchemaIsKnownWithoutRunning(t *testing.T) {
	program, err := steps.Compile(parse(t, `[
		{"map": {"transform": "f", "inputs": ["image"], "outputs": [{"name": "boxes", "type": "list<float32>"}, {"name": "a", "type": "bool"}]}},
		{"rename": {"b": "c"}}, {"drop": ["image", "unused"]}]`), schemaOf(t, "a: int64, image: binary, b: string, unused: binary"))
	require.NoError(t, err)
	require.Equal(t, schemaOf(t, "a: bool, c: string, boxes: list<float32>").String(), program.Schema().String())
	require.Equal(t, []string{"image", "b"}, program.Columns())
}

func TestMistakesWithoutASchema(t *testing.T) {
	for text, problem := range map[string]string{
		`[{}]`: "step 1 must have exactly one",
		`[{"drop": ["a"]}, {"filter": "a", "drop": ["a"]}]`:                        "has drop and filter",
		`[{"filter": "a >"}]`:                                                      "step 1 (filter)",
		`[{"with_columns": ["1 AS a", "2 AS a"]}]`:                                 `"a" is named twice`,
		`[{"with_columns": ["1 AS __shard_id"]}]`:                                  "reserved",
		`[{"rename": {"a": "c", "b": "c"}}]`:                                       `"c" is named twice`,
		`[{"rename": {"a": "__source_row_id"}}]`:                                   "reserved",
		`[{"map": {}}]`:                                                            "transform is required",
		mapToY(`"batch_size": -1`):                                                 "batch_size",
		mapToY(`"concurrency": 100000`):                                            "concurrency",
		mapToY(`"timeout": "-1s"`):                                                 "timeout",
		mapToY(`"on_error": "ignore"`):                                             "fail or skip",
		`[{"map": {"transform": "f", "outputs": [{"name": "y", "type": "int"}]}}]`: `output "y": type "int"`,
	} {
		_, err := spec.Parse(parse(t, text))
		requireFailure(t, err, failure.Invalid, problem)
	}
}

func TestMistakesAgainstASchema(t *testing.T) {
	for text, problem := range map[string]string{
		`[{"select": ["captoin"]}]`:                `did you mean "caption"`,
		`[{"drop": ["id"]}, {"filter": "id > 1"}]`: "step 2 (filter)",
		`[{"filter": "id + 1"}]`:                   "step 1 (filter)",
		`[{"drop": ["id", "caption"]}]`:            "no column",
		`[{"rename": {"id": "caption"}}]`:          "that column exists",
		mapToY(`"inputs": ["image"]`):              `inputs: unknown column "image"`,
	} {
		_, err := steps.Compile(parse(t, text), schemaOf(t, "id: int64, caption: string"))
		requireFailure(t, err, failure.Invalid, problem)
	}
	for _, hidden := range []string{"__source_row_id", "__shard_id"} {
		_, err := steps.Compile(nil, schemaOf(t, hidden+": uint64"))
		requireFailure(t, err, failure.Invalid, hidden, "reserved")
	}
}
