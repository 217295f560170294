package steps_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/job/steps"
	"github.com/lanceflow/lanceflow/transform"
)

func fileWith(t *testing.T, content string) string {
	path := filepath.Join(t.TempDir(), "asset")
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func TestReadBlob(t *testing.T) {
	type blobs struct {
		Whole []byte   `arrow:"whole"`
		Part  []byte   `arrow:"part"`
		Many  [][]byte `arrow:"many"`
	}
	type text struct {
		Text string `arrow:"text"`
	}
	w := workerWith(t, transform.Rows(func(_ context.Context, row blobs) (text, error) { return text{fmt.Sprintf("%s", row)}, nil }))
	schema := schemaOf(t, "path: string, ref: struct<path: string, offset: uint64, size: uint64>, paths: list<string>")
	const pipeline = `[{"with_columns": ["read_blob(path) AS whole", "read_blob(ref) AS part", "read_blob(paths) AS many"]},
		{"map": {"transform": "f", "outputs": [{"name": "text", "type": "string"}]}}, {"select": ["text"]}]`
	input := fmt.Sprintf(`[{"path": %[1]q, "ref": {"path": %[1]q, "offset": 2, "size": 3}, "paths": [%[1]q, %[1]q]}, {}]`, fileWith(t, "abcdef"))
	require.Equal(t, []string{"{abcdef cde [abcdef abcdef]}", "{  []}"}, w.rows(pipeline, w.fromJSON(schema, input)))

	absent := filepath.Join(t.TempDir(), "absent")
	requireFailure(t, w.failure(pipeline, w.fromJSON(schema, fmt.Sprintf(`[{"path": %q}]`, absent))), failure.BadInput, "step 1", absent)
	for _, call := range []string{"read_blob(x)", "read_blob()"} {
		_, err := steps.Compile(parse(t, `[{"with_columns": ["`+call+` AS b"]}]`), xSchema)
		requireFailure(t, err, failure.Invalid, "read_blob")
	}
}

func TestReadBlobTakesFewRowsAtATime(t *testing.T) {
	const read = `[{"with_columns": ["read_blob(path) AS b"]}`
	row := fmt.Sprintf(`{"path": %q}`, fileWith(t, strings.Repeat("b", 4<<20)))
	for _, text := range []string{read + "]", read + `, {"map": {"transform": "f", "inputs": ["path"], "batch_size": 5}}]`} {
		w := workerWith(t, transform.Rows(func(context.Context, struct{}) (yRow, error) { return yRow{}, nil }))
		var emitted int64
		options := steps.RunOptions{Progress: func(done steps.Report) error {
			require.Equal(t, emitted, done.RowsIn)
			return nil
		}}
		in := w.fromJSON(schemaOf(t, "path: string"), "["+strings.Repeat(row+",", 29)+row+"]")
		_, err := w.stream(t.Context(), text, in, options, func(batch arrow.RecordBatch) error {
			require.Less(t, arrowx.Bytes(batch), int64(33<<20))
			emitted += batch.NumRows()
			return nil
		})
		require.NoError(t, err)
		require.EqualValues(t, 30, emitted)
	}
}
