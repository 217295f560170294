package oracle

import (
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/internal/testkit/arrowtest"
)

func TestOraclesReadWhatTheyWrote(t *testing.T) {
	schema := arrow.NewSchema([]arrow.Field{
		{Name: "n", Type: arrow.PrimitiveTypes.Int64, Nullable: true},
		{Name: "words", Type: arrow.ListOf(arrow.BinaryTypes.String), Nullable: true},
	}, nil)
	rng := rand.New(rand.NewPCG(1, 2))
	shape := arrowtest.Shape{Nulls: 0.2, Sliced: true}
	first, second := arrowtest.ShapedBatch(rng, schema, 20, shape), arrowtest.ShapedBatch(rng, schema, 10, shape)
	for _, o := range []*Oracle{LanceDB(t), Pylance(t)} {
		t.Run(o.Name(), func(t *testing.T) {
			uri := filepath.Join(t.TempDir(), "data.lance")
			require.EqualValues(t, 1, o.Do(t, "create", uri, []arrow.RecordBatch{first}, nil))
			require.EqualValues(t, 2, o.Do(t, "append", uri, []arrow.RecordBatch{second}, nil))
			arrowtest.RequireSame(t, arrowtest.Table(schema, first), o.Dump(t, uri, 1))
			arrowtest.RequireSame(t, arrowtest.Table(schema, first, second), o.Dump(t, uri, 0))
			arrowtest.RequireSame(t, arrowtest.Table(schema, first.NewSlice(3, 5), second.NewSlice(9, 10)), o.Take(t, uri, []int{3, 4, 29}))

			rows, err := o.Read("dump", uri, map[string]any{"offset": 18, "limit": 5})
			require.NoError(t, err)
			arrowtest.RequireSame(t, arrowtest.Table(schema, first.NewSlice(18, 20), second.NewSlice(0, 3)), rows)

			o.Do(t, "hold", uri, nil, nil)
			o.Do(t, "append", uri, []arrow.RecordBatch{first}, nil)
			rows, err = o.Read("dump", uri, map[string]any{"held": true})
			require.NoError(t, err)
			require.EqualValues(t, 30, rows.NumRows())

			_, err = o.Call("juggle", uri, nil, nil)
			require.ErrorContains(t, err, "unknown operation juggle")
		})
	}
}

func TestSearchAndIndexes(t *testing.T) {
	schema := arrow.NewSchema([]arrow.Field{{Name: "v", Type: arrow.FixedSizeListOf(4, arrow.PrimitiveTypes.Float32)}}, nil)
	batch := arrowtest.ShapedBatch(rand.New(rand.NewPCG(1, 2)), schema, 600, arrowtest.Shape{Finite: true})
	o, uri := LanceDB(t), filepath.Join(t.TempDir(), "data.lance")
	o.Do(t, "create", uri, []arrow.RecordBatch{batch}, nil)
	o.Do(t, "vector_index", uri, nil, map[string]any{"name": "v"})
	require.Equal(t, []string{"v_idx"}, o.Indexes(t, uri))
	rows, err := o.Read("search", uri, map[string]any{"name": "v", "vector": []float32{1, 2, 3, 4}, "limit": 3})
	require.NoError(t, err)
	require.EqualValues(t, 3, rows.NumRows())
}

func TestRandomBatchesAreValidArrow(t *testing.T) {
	t.Setenv("TMPDIR", t.TempDir())
	var paths []string
	for seed := range uint64(200) {
		rng := rand.New(rand.NewPCG(seed, 0))
		batch := arrowtest.RandomBatch(rng, arrowtest.RandomSchema(rng, "2.2"), 40)
		path, err := writeTemporary([]arrow.RecordBatch{batch})
		require.NoError(t, err)
		require.Empty(t, arrowtest.Diff(arrowtest.Table(batch.Schema(), batch), arrowtest.ReadIPC(t, path)), "seed %d", seed)
		paths = append(paths, path)
	}
	require.Equal(t, fmt.Sprintln(len(paths)), Python(t, `
import sys
from lanceconf.arrowio import read_arrow
print(len([read_arrow(path).validate(full=True) for path in sys.argv[1:]]))`, paths...))
}
