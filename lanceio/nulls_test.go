package lanceio_test

import (
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/internal/testkit/arrowtest"
	"github.com/lanceflow/lanceflow/internal/testkit/oracle"
	"github.com/lanceflow/lanceflow/lanceio"
)

func TestMetadataNeverHidesANull(t *testing.T) {
	var proofs [2]int
	for seed := range uint64(40) {
		rng, version, uri := rand.New(rand.NewPCG(seed, 4)), fmt.Sprint("2.", 1+seed/2%2), filepath.Join(t.TempDir(), "t.lance")
		schema := arrowtest.RandomSchema(rng, version)
		batch := arrowtest.RandomBatch(rng, schema, 1+rng.IntN(20))
		if seed%2 == 0 {
			_, err := lanceio.Write(t.Context(), uri, arrowtest.Reader(t, schema, batch), lanceio.Create, lanceio.WriteParams{DataStorageVersion: version})
			require.NoError(t, err)
		} else if _, err := oracle.LanceDB(t).Call("create", uri, []arrow.RecordBatch{batch}, map[string]any{"file_version": version}); err != nil {
			continue // Node's Arrow lacks some types, and proofs counts those that were written
		}
		ds, err := lanceio.Open(t.Context(), uri)
		require.NoError(t, err)
		for i, field := range schema.Fields() {
			may, err := ds.MayHaveNulls(t.Context(), 0, field.Name)
			require.NoError(t, err)
			if !may {
				proofs[seed%2]++
				require.Zero(t, batch.Column(i).NullN(), "seed %d, %v", seed, field)
			}
		}
	}
	require.Greater(t, min(proofs[0], proofs[1]), 5)
}
