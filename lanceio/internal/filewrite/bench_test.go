package filewrite

import (
	"io"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/testkit/arrowtest"
	"github.com/lanceflow/lanceflow/lanceio/internal/schema"
)

func BenchmarkWrite(b *testing.B) {
	for _, c := range []struct {
		name, kind string
		rows       int
		shape      shape
	}{
		{"small integers", "int64", 1 << 16, shape{Bits: 20}},
		{"floats with nulls", "float64", 1 << 16, shape{Nulls: 0.1}},
		{"booleans", "bool", 1 << 16, shape{}},
		{"labels", "string", 1 << 16, shape{Distinct: 20}},
		{"text", "string", 1 << 14, shape{MinLength: 5, MaxLength: 50}},
		{"tokens", "list<int32>", 1 << 12, shape{MaxLength: 200, Inner: &shape{Bits: 17}}},
		{"short lists", "list<int32>", 1 << 16, shape{Nulls: 0.1}},
		{"vectors", "fixed_size_list<float32, 768>", 1 << 10, shape{}},
		{"images", "binary", 32, shape{MinLength: 5000, MaxLength: 50_000}},
	} {
		b.Run(c.name, func(b *testing.B) {
			const batches = 16
			batch := batchOf(arrowtest.RandomArray(newRNG(1), parseType(b, c.kind), c.rows, c.shape))
			s := lanceSchema(b, batch.Schema())
			b.SetBytes(batches * arrowx.Bytes(batch))
			b.ReportAllocs()
			for b.Loop() {
				w, err := New(io.Discard, s, Options{Version: schema.V2_2})
				require.NoError(b, err)
				for range batches {
					require.NoError(b, w.Write(batch))
				}
				_, err = w.Close()
				require.NoError(b, err)
			}
		})
	}
}
