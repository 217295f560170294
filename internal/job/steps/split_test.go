package steps_test

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/job/steps"
	"github.com/lanceflow/lanceflow/transform"
)

func textSchema(t *testing.T, spelling string) *arrow.Schema {
	text, err := arrowx.ParseType(spelling)
	require.NoError(t, err)
	return arrow.NewSchema([]arrow.Field{{Name: "text", Type: text, Nullable: true}, xSchema.Field(0)}, nil)
}

func TestChunk(t *testing.T) {
	const rows = `[{"x": 1, "text": "\ufeffÉté.\r\n\r\nHiver."}, {"x": 2}, {"x": 3, "text": " \n"}, {"x": 4, "text": "Fin."}]`
	const step = `{"chunk": {"column": "text", "size": 8}}`
	w := newWorker(t, nil)
	for _, spelling := range []string{"string", "large_string", "dictionary<int8, string>"} {
		require.Equal(t, []string{"Été. 1 0 1 5", "Hiver. 1 1 9 15", "Fin. 4 0 0 4"}, w.rows("["+step+"]", w.fromJSON(textSchema(t, spelling), rows)))
	}
	require.Equal(t, []string{"0", "1", "0"}, w.rows("["+step+`, {"select": ["chunk_index"]}]`, w.fromJSON(textSchema(t, "string"), rows)))
	require.Empty(t, w.rows("["+step+"]", w.fromJSON(textSchema(t, "null"), `[{"x": 1}]`)))

	for list, phrase := range map[string]string{
		`{"chunk": {"size": 8}}`:                                 "step 1 (chunk): column is required",
		`{"chunk": {"column": "text"}}`:                          "size is required",
		`{"chunk": {"column": "text", "size": 8, "overlap": 8}}`: "from 0 to 7, not 8",
		`{"chunk": {"column": "txet", "size": 8}}`:               `unknown column "txet"`,
		`{"chunk": {"column": "x", "size": 8}}`:                  `column "x" is int64, not text`,
		step + ", " + step:                                       `step 2 (chunk): it adds the column "chunk_index"`,
	} {
		_, err := steps.Compile(parse(t, "["+list+"]"), textSchema(t, "string"))
		requireFailure(t, err, failure.Invalid, phrase)
	}
}

// A checkpoint relies on this: progress is reported only when the output is that of whole rows.
func TestChunksOfOneRowSpanBatches(t *testing.T) {
	const perRow, call = 3000, `{"map": {"transform": "f", "inputs": ["x"], "outputs": [{"name": "y", "type": "int64"}], "batch_size": 700}}, `
	double := transform.Rows(func(_ context.Context, in xRow) (yRow, error) { return yRow{2 * in.X}, nil })
	var rows []string
	for x := range 7 {
		rows = append(rows, fmt.Sprintf(`{"x": %d, "text": %q}`, x, strings.Repeat("word ", perRow)))
	}
	const step, keep = `{"chunk": {"column": "text", "size": 4}}, `, `{"with_columns": ["text AS whole"]}, `
	for _, list := range []string{step, step + call, call + step, keep + step, keep + step + call} {
		w, emitted, reports := workerWith(t, double), int64(0), 0
		options := steps.RunOptions{Progress: func(done steps.Report) error {
			reports++
			require.Equal(t, []int64{done.RowsIn * perRow, done.RowsIn * perRow}, []int64{done.RowsOut, emitted}, list)
			return nil
		}}
		in := w.fromJSON(textSchema(t, "string"), "["+strings.Join(rows, ",")+"]")
		report, err := w.stream(t.Context(), "["+strings.TrimSuffix(list, ", ")+"]", in, options, func(batch arrow.RecordBatch) error {
			require.Less(t, arrowx.Bytes(batch), int64(16<<20))
			require.Equal(t, fmt.Sprint(emitted/perRow, " ", emitted%perRow),
				batch.Column(1).ValueStr(0)+" "+batch.Column(batch.Schema().FieldIndices("chunk_index")[0]).ValueStr(0))
			emitted += batch.NumRows()
			return nil
		})
		require.NoError(t, err)
		require.Equal(t, []int64{7, 7 * perRow}, []int64{report.RowsIn, report.RowsOut})
		require.Equal(t, strings.Contains(list, "map"), reports > 1, list)
	}
}
