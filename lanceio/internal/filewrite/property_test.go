package filewrite

import (
	"flag"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/internal/testkit/arrowtest"
	"github.com/lanceflow/lanceflow/internal/testkit/oracle"
	"github.com/lanceflow/lanceflow/internal/testkit/testenv"
	"github.com/lanceflow/lanceflow/lanceio/internal/schema"
)

var (
	seeds     = flag.Uint64("seeds", 40, "random schemas per file version")
	firstSeed = flag.Uint64("first-seed", 0, "the seed of the first random schema")
)

func randomFile(t *testing.T, version schema.Version, seed uint64) written {
	rng := newRNG(seed)
	s := arrowtest.RandomSchema(rng, version.String())
	batches := make([]arrow.RecordBatch, 1+rng.IntN(4))
	for i := range batches {
		batches[i] = arrowtest.RandomBatch(rng, s, 1+rng.IntN([]int{3, 100, 100, 2500}[rng.IntN(4)]))
	}
	return write(t, Options{
		Version:          version,
		PageBytes:        []int64{0, 0, 1 << 10, 40 << 10}[rng.IntN(4)],
		MaxBufferedBytes: []int64{0, 0, 20 << 10}[rng.IntN(3)],
	}, batches...)
}

func TestOfficialLanceReadsRandomSchemas(t *testing.T) {
	forVersions(t, versions, func(t *testing.T, version schema.Version) {
		for seed := *firstSeed; seed < *firstSeed+*seeds; seed++ {
			t.Run(fmt.Sprint(seed), func(t *testing.T) { randomFile(t, version, seed).requireReadBy(t, oracle.LanceDB(t)) })
		}
	})
}

func TestPylanceReadsRandomSchemas(t *testing.T) {
	forVersions(t, versions[:2], func(t *testing.T, version schema.Version) {
		for seed := *firstSeed; seed < *firstSeed+*seeds; seed++ {
			t.Run(fmt.Sprint(seed), func(t *testing.T) {
				file := randomFile(t, version, seed)
				// In 2.1 it loses rows where lists of lists have no values at all, whoever wrote them.
				if version == schema.V2_0 || listDepth(arrow.StructOf(file.rows.Schema().Fields()...)) < 2 {
					file.requireReadBy(t, oracle.Pylance(t))
				}
			})
		}
	})
}

func listDepth(t arrow.DataType) (depth int) {
	if nested, ok := t.(arrow.NestedType); ok {
		for _, child := range nested.Fields() {
			depth = max(depth, listDepth(child.Type))
		}
	}
	if t.ID() == arrow.LIST || t.ID() == arrow.LARGE_LIST {
		depth++
	}
	return depth
}

// The corpus has every type, and every kind of lance-encoding:* metadata, that official Lance writes in each version.
func TestOfficialLanceReadsTheCorpusRewritten(t *testing.T) {
	corpus := testenv.Shared(t, "conformance", "corpus")
	forVersions(t, versions, func(t *testing.T, version schema.Version) {
		cases, err := filepath.Glob(filepath.Join(corpus, "*-lancedb-"+version.String()))
		require.NoError(t, err)
		require.NotEmpty(t, cases)
		for _, dir := range cases {
			name := filepath.Base(dir)
			rows := arrowtest.ReadIPC(t, filepath.Join(dir, "expected.arrow"))
			if rows.NumRows() == 0 || strings.HasPrefix(name, "blob") {
				continue
			}
			t.Run(name, func(t *testing.T) {
				write(t, Options{Version: version}, arrowtest.Batches(rows)...).requireReadBy(t, oracle.LanceDB(t))
			})
		}
	})
}
