package expr_test

import (
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/expr"
	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
)

// arrayOf builds an array from a type's spelling and a JSON list.
func arrayOf(t testing.TB, typeName, values string) arrow.Array {
	t.Helper()
	dataType, err := arrowx.ParseType(typeName)
	require.NoError(t, err)
	built, _, err := array.FromJSON(memory.DefaultAllocator, dataType, strings.NewReader(values))
	require.NoError(t, err, "%s %s", typeName, values)
	return built
}

// batchOf builds a batch from lines of the form "name | type | JSON list".
func batchOf(t testing.TB, lines string) arrow.RecordBatch {
	t.Helper()
	var names []string
	var columns []arrow.Array
	for line := range strings.Lines(strings.TrimSpace(lines)) {
		parts := strings.SplitN(strings.TrimSpace(line), " | ", 3)
		names, columns = append(names, parts[0]), append(columns, arrayOf(t, parts[1], parts[2]))
	}
	return namedBatch(names, columns...)
}

func namedBatch(names []string, columns ...arrow.Array) arrow.RecordBatch {
	fields := make([]arrow.Field, len(names))
	for i, name := range names {
		fields[i] = arrow.Field{Name: name, Type: columns[i].DataType(), Nullable: true}
	}
	return array.NewRecordBatch(arrow.NewSchema(fields, nil), columns, int64(columns[0].Len()))
}

func parse(t testing.TB, text string) expr.Expr {
	t.Helper()
	e, err := expr.Parse(text)
	require.NoError(t, err, text)
	return e
}

func bind(t testing.TB, text string, schema *arrow.Schema, opts ...expr.Option) *expr.Program {
	t.Helper()
	program, err := expr.Bind(parse(t, text), schema, opts...)
	require.NoError(t, err, text)
	return program
}

// evaluate runs an expression, and checks at the end of the test that it leaked no memory.
func evaluate(t testing.TB, text string, batch arrow.RecordBatch, opts ...expr.Option) (arrow.Array, error) {
	t.Helper()
	mem := memory.NewCheckedAllocator(memory.DefaultAllocator)
	t.Cleanup(func() { mem.AssertSize(t, 0) })
	program := bind(t, text, batch.Schema(), opts...)
	result, err := program.Eval(t.Context(), mem, batch)
	if err == nil {
		t.Cleanup(result.Release)
		require.True(t, arrow.TypeEqual(program.Type(), result.DataType()), text)
		require.EqualValues(t, batch.NumRows(), result.Len(), text)
	}
	return result, err
}
