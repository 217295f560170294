package merge

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/internal/job/definition"
	"github.com/lanceflow/lanceflow/internal/job/engine"
	"github.com/lanceflow/lanceflow/internal/job/kind"
	"github.com/lanceflow/lanceflow/internal/job/protocol"
	"github.com/lanceflow/lanceflow/internal/job/steps"
	"github.com/lanceflow/lanceflow/internal/testkit/oracle"
	"github.com/lanceflow/lanceflow/pipeline"
)

type onlyMerge struct{}

func (onlyMerge) For(string, pipeline.ModeKind) (kind.Kind, error) { return Kind{}, nil }

func (onlyMerge) FirstNaming(context.Context, string, uint64, func(string) bool) (uint64, error) {
	return 0, nil
}

// runMerge runs a job of one stage up to its commit, and returns how many shards it had in all phases.
func runMerge(t *testing.T, name, stage string) (*pipeline.StageResult, int) {
	p, err := definition.Parse(fmt.Appendf(nil, `{"name": %q, "stages": [%s]}`, name, stage))
	require.NoError(t, err)
	runtime := steps.NewRuntime(nil, nil)
	defer runtime.Close()
	e := engine.New(onlyMerge{}, runtime, nil)
	opened, err := e.OpenJob(t.Context(), protocol.OpenRequest{Pipeline: p, Request: name})
	require.NoError(t, err)
	commit := protocol.CommitRequest{Job: opened.Job, Plan: opened.First.Plan, Stage: &p.Stages[0], Definition: definition.Digest(p.Stages[0]), Run: name}
	for index := range opened.First.Total() {
		tally, err := e.RunShard(t.Context(), protocol.ShardRequest{Plan: commit.Plan, Index: index}, func(protocol.Heartbeat) {})
		require.NoError(t, err)
		commit.Tally.Add(tally)
	}
	result, err := e.CommitStage(t.Context(), commit)
	require.NoError(t, err)
	return result, opened.First.Total()
}

// JSON Lines do not tell their rows, and these are short. So planning counts on few keys, and matching takes several passes.
func TestMatchingInManyShardsAndPasses(t *testing.T) {
	defer func(held, sieved int64) { heldKeys, sieveKeys = held, sieved }(heldKeys, sieveKeys)
	for seed := range uint64(4) {
		heldKeys, sieveKeys = 10, []int64{0, 1000}[seed%2]
		rng, dir, deletesMissing := rand.New(rand.NewPCG(seed, 0)), t.TempDir(), seed/2 == 1
		uri, model := filepath.Join(dir, "t.lance"), map[int64]int64{}
		for round := range 2 {
			source := map[int64]int64{}
			for file := range 3 {
				var lines strings.Builder
				for range 100 {
					id, n := rng.Int64N(300), rng.Int64N(3)
					source[id] = n
					fmt.Fprintf(&lines, "{\"k\":%d,\"n\":%d}\n", id, n)
				}
				require.NoError(t, os.WriteFile(filepath.Join(dir, fmt.Sprint(file, ".jsonl")), []byte(lines.String()), 0o666))
			}
			want := map[string]int64{"inserted": 0, "updated": 0, "unchanged": 0, "deleted": 0}
			for id := range model {
				if _, isKept := source[id]; !isKept && deletesMissing {
					delete(model, id)
					want["deleted"]++
				}
			}
			for id, n := range source {
				if old, exists := model[id]; !exists {
					want["inserted"]++
				} else if old != n {
					want["updated"]++
				} else {
					want["unchanged"]++
				}
				model[id] = n
			}

			r, shards := runMerge(t, fmt.Sprint("round-", round), fmt.Sprintf(`{"read": {"uri": %q, "target_shard_bytes": 1},
				"write": {"uri": %q, "mode": {"merge": {"key": ["k"], "delete_missing": %t}}}}`, filepath.Join(dir, "*.jsonl"), uri, deletesMissing))
			require.Greater(t, shards, 10, "three read, three write, and the rest match")
			require.Equal(t, want, map[string]int64{"inserted": r.RowsInserted, "updated": r.RowsUpdated, "unchanged": r.RowsUnchanged, "deleted": r.RowsDeleted})
		}

		table, got := oracle.LanceDB(t).Dump(t, uri, 0), map[int64]int64{}
		for i, ids := range table.Column(0).Data().Chunks() {
			for row := range ids.Len() {
				got[ids.(*array.Int64).Value(row)] = table.Column(1).Data().Chunk(i).(*array.Int64).Value(row)
			}
		}
		require.Equal(t, model, got, "seed %d", seed)
		require.EqualValues(t, len(model), table.NumRows())
	}
}
