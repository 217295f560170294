package spool_test

import (
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/internal/foundation/storage"
	"github.com/lanceflow/lanceflow/internal/job/spool"
)

// The value is larger than any message that Arrow's reader takes by default.
func TestLargeValue(t *testing.T) {
	const size = 300 << 20
	buffers := []*memory.Buffer{nil, memory.NewBufferBytes(arrow.GetBytes([]int32{0, size})), memory.NewBufferBytes(make([]byte, size))}
	value := array.MakeFromData(array.NewData(arrow.BinaryTypes.Binary, 1, buffers, nil, 0, 0))
	want := array.NewRecordBatch(arrow.NewSchema([]arrow.Field{{Name: "v", Type: value.DataType()}}, nil), []arrow.Array{value}, 1)
	store, err := storage.Open(t.Context(), t.TempDir())
	require.NoError(t, err)
	w := spool.NewWriter(t.Context(), store, "rows", storage.WriteOptions{})
	require.NoError(t, w.Write(want))
	file, err := w.Commit()
	require.NoError(t, err)
	var same []bool
	require.NoError(t, spool.Read(t.Context(), store, file, func(got arrow.RecordBatch) error {
		same = append(same, array.RecordEqual(want, got))
		return nil
	}))
	require.Equal(t, []bool{true}, same)
}
