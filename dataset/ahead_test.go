package dataset

import (
	"io"
	"runtime"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
)

// growing gives batches of one, two and three rows, and then whatever end does.
type growing struct {
	mem  memory.Allocator
	rows int
	end  func() error
}

func (g *growing) Close() {}

func (g *growing) Next() (arrow.RecordBatch, error) {
	if g.rows++; g.rows > 3 {
		return nil, g.end()
	}
	column := arrowx.Nulls(g.mem, arrow.PrimitiveTypes.Int64, g.rows)
	defer column.Release()
	schema := arrow.NewSchema([]arrow.Field{{Name: "a", Type: column.DataType(), Nullable: true}}, nil)
	return array.NewRecordBatch(schema, []arrow.Array{column}, int64(g.rows)), nil
}

func TestDecodingAheadChangesNothing(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(0))
	for _, cores := range []int{1, 64} {
		runtime.GOMAXPROCS(cores)
		mem := memory.NewCheckedAllocator(memory.DefaultAllocator)
		read := func(batches int64, end func() error) *ahead {
			a := newAhead(&growing{mem: mem, end: end})
			for i := range batches {
				batch, err := a.Next()
				require.NoError(t, err)
				require.Equal(t, i+1, batch.NumRows())
				require.Equal(t, cores > 1, a.next != nil)
				batch.Release()
			}
			return a
		}
		for _, want := range []error{nil, io.ErrUnexpectedEOF} {
			a := read(3, func() error { return want })
			batch, err := a.Next()
			require.Nil(t, batch)
			require.Equal(t, want, err)
			a.Close()
		}
		a := read(3, func() error { panic("damage") })
		require.PanicsWithValue(t, "damage", func() { _, _ = a.Next() })
		a.Close()
		read(1, nil).Close()
		mem.AssertSize(t, 0)
	}
}
