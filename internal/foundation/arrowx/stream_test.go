package arrowx_test

import (
	"bytes"
	"fmt"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/ipc"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
)

func TestStreamKeepsNearlyEqualDictionaries(t *testing.T) {
	for spelling, values := range map[string][]string{
		"dictionary<int32, float64>":                  {`1e-6`, `2e-6`, `2e-6`, `1e-6`},
		"dictionary<int8, string>":                    {`"a"`, `"a\u0000"`},
		"list<struct<d: dictionary<int32, float32>>>": {`[{"d": 1e-6}]`, `[{"d": 2e-6}]`, `[{"d": 3e-6}, {"d": 1}]`, `[]`},
	} {
		dataType, err := arrowx.ParseType(spelling)
		require.NoError(t, err)
		schema := arrow.NewSchema([]arrow.Field{{Name: "v", Type: dataType, Nullable: true}}, nil)
		var stream bytes.Buffer
		var want []arrow.RecordBatch
		writer := arrowx.NewStreamWriter(&stream, schema)
		for _, value := range values {
			batch, _, err := array.RecordFromJSON(memory.DefaultAllocator, schema, strings.NewReader(fmt.Sprintf(`[{"v": %s}]`, value)))
			require.NoError(t, err)
			require.NoError(t, writer.Write(batch))
			require.NoError(t, writer.Write(batch))
			want = append(want, batch, batch)
		}
		require.NoError(t, writer.Close())

		reader, err := ipc.NewReader(&stream)
		require.NoError(t, err)
		for _, batch := range want {
			require.True(t, reader.Next(), reader.Err())
			require.True(t, array.RecordEqual(batch, reader.RecordBatch()), "%v is not %v", reader.RecordBatch(), batch)
		}
		require.False(t, reader.Next())
		require.NoError(t, reader.Err())
		require.Zero(t, stream.Len())
	}
}
