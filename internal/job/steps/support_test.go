package steps_test

import (
	"context"
	"encoding/json"
	"log/slog"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/job/steps"
	"github.com/lanceflow/lanceflow/internal/testkit/arrowtest"
	"github.com/lanceflow/lanceflow/pipeline"
	"github.com/lanceflow/lanceflow/transform"
)

var xSchema = arrow.NewSchema([]arrow.Field{{Name: "x", Type: arrow.PrimitiveTypes.Int64}}, nil)

type xRow struct {
	X int64 `arrow:"x"`
}

type yRow struct {
	Y int64 `arrow:"y"`
}

func parse(t testing.TB, text string) []pipeline.Step {
	t.Helper()
	var list []pipeline.Step
	require.NoError(t, json.Unmarshal([]byte(text), &list))
	return list
}

// mapToY is one map step that calls f for y, with further settings as JSON members.
func mapToY(settings string) string {
	return `[{"map": {` + strings.TrimSuffix(`"transform": "f", "outputs": [{"name": "y", "type": "int64"}], `+settings, ", ") + `}}]`
}

// worker is a runtime whose runs must free all their memory by the end of the test.
type worker struct {
	*steps.Runtime
	t   testing.TB
	mem memory.Allocator
}

func newWorker(t testing.TB, transforms transform.Registry) worker {
	mem := memory.NewCheckedAllocator(memory.NewGoAllocator())
	runtime := steps.NewRuntime(transforms, slog.New(slog.DiscardHandler))
	t.Cleanup(func() {
		runtime.Close()
		mem.AssertSize(t, 0)
	})
	return worker{runtime, t, mem}
}

func workerWith(t testing.TB, f transform.Transform) worker {
	return newWorker(t, transform.Registry{"f": f})
}

// counting streams x from start up to end, in batches of perBatch.
func (w worker) counting(start, end, perBatch int64) array.RecordReader {
	return array.ReaderFromIter(xSchema, func(yield func(arrow.RecordBatch, error) bool) {
		builder := array.NewRecordBuilder(w.mem, xSchema)
		defer builder.Release()
		for x := start; x < end; x++ {
			builder.Field(0).(*array.Int64Builder).Append(x)
			if ((x-start+1)%perBatch == 0 || x == end-1) && !yield(builder.NewRecordBatch(), nil) {
				return
			}
		}
	})
}

func (w worker) fromJSON(schema *arrow.Schema, text string) array.RecordReader {
	batch, _, err := array.RecordFromJSON(w.mem, schema, strings.NewReader(text))
	require.NoError(w.t, err)
	defer batch.Release()
	return arrowtest.Reader(w.t, schema, batch)
}

func (w worker) stream(ctx context.Context, text string, in array.RecordReader, options steps.RunOptions, emit func(arrow.RecordBatch) error) (steps.Report, error) {
	w.t.Helper()
	defer in.Release()
	fields := in.Schema().Fields()
	if options.RowIDs {
		fields = fields[:len(fields)-1]
	}
	program, err := steps.Compile(parse(w.t, text), arrow.NewSchema(fields, nil))
	require.NoError(w.t, err)
	options.Allocator = w.mem
	return w.Run(ctx, program, in, options, emit)
}

// run returns each output row as its values with spaces between.
func (w worker) run(text string, in array.RecordReader, options steps.RunOptions) (rows []string, report steps.Report, err error) {
	w.t.Helper()
	report, err = w.stream(w.t.Context(), text, in, options, appendTo(&rows))
	return rows, report, err
}

func (w worker) rows(text string, in array.RecordReader) []string {
	w.t.Helper()
	rows, _, err := w.run(text, in, steps.RunOptions{})
	require.NoError(w.t, err)
	return rows
}

func (w worker) failure(text string, in array.RecordReader) error {
	w.t.Helper()
	_, _, err := w.run(text, in, steps.RunOptions{})
	require.Error(w.t, err)
	return err
}

func appendTo(rows *[]string) func(arrow.RecordBatch) error {
	return func(batch arrow.RecordBatch) error {
		for i := range int(batch.NumRows()) {
			var values []string
			for _, column := range batch.Columns() {
				values = append(values, strings.Clone(column.ValueStr(i)))
			}
			*rows = append(*rows, strings.Join(values, " "))
		}
		return nil
	}
}

// requireFailure checks an error's kind, which is empty for one that is retried, and its text.
func requireFailure(t *testing.T, err error, kind failure.Kind, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		require.ErrorContains(t, err, phrase)
	}
	got, _ := failure.KindOf(err)
	require.Equal(t, kind, got, "%v", err)
}
