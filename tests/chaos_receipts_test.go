package tests

import (
	"encoding/json"
	"errors"
	"io/fs"
	"net/http"
	"path"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/internal/foundation/storage"
	"github.com/lanceflow/lanceflow/internal/job/ledger"
	"github.com/lanceflow/lanceflow/internal/testkit/s3test"
)

// receiptTracker counts the attempts that begin while their shard is unfinished. An attempt begins by asking for
// its receipt. If a shard's rows were computed more often than that, a finished shard was computed again.
type receiptTracker struct {
	t      *testing.T
	store  storage.Store
	stages int
	// plans has each stage's receipts in the order of its shards.
	plans      [][]string
	unfinished map[string]int
	stored     map[string]bool
}

func newReceiptTracker(t *testing.T, store storage.Store, stages int) receiptTracker {
	return receiptTracker{t: t, store: store, stages: stages, unfinished: map[string]int{}, stored: map[string]bool{}}
}

// observe looks at a request before the store does, and reports whether it asks for a receipt.
func (r *receiptTracker) observe(request s3test.Request, key string) bool {
	work, _, isReceipt := strings.Cut(key, "/receipts/")
	if !isReceipt || request.IsProbe() {
		return false
	}
	if request.Conditional {
		r.stored[key] = true
	}
	if request.Method != http.MethodGet {
		return false
	}
	if _, known := r.unfinished[key]; !known {
		r.readPlan(work)
		require.Contains(r.t, r.unfinished, key, "a receipt that the stage's first plan lacks")
	}
	if _, err := r.store.Stat(r.t.Context(), key); errors.Is(err, fs.ErrNotExist) {
		r.unfinished[key]++
	} else {
		require.NoError(r.t, err)
	}
	return true
}

func (r *receiptTracker) readPlan(work string) {
	require.Less(r.t, len(r.plans), r.stages, "planning again changed the shards")
	var plan struct{ Record ledger.Plan[any] }
	var page struct {
		Record []struct{ Receipt ledger.ReceiptName }
	}
	r.read(work+"/plans/000001.json", &plan)
	r.read(work+"/plans/shards-"+plan.Record.Pages+"/000000.json", &page)
	var keys []string
	for _, entry := range page.Record {
		key := path.Join(work, "receipts", entry.Receipt.String()+".json")
		keys, r.unfinished[key] = append(keys, key), 0
	}
	r.plans = append(r.plans, keys)
}

func (r *receiptTracker) read(key string, record any) {
	data, err := storage.ReadAll(r.t.Context(), r.store, key)
	require.NoError(r.t, err)
	require.NoError(r.t, json.Unmarshal(data, record))
}

// hasReached reports whether a share of a stage's shards have finished. None have once the stage before has.
func (r *receiptTracker) hasReached(stage, percent int) bool {
	if percent == 0 {
		return stage == 0 || r.hasReached(stage-1, 100)
	} else if stage >= len(r.plans) {
		return false
	}
	finished := 0
	for _, key := range r.plans[stage] {
		if r.stored[key] {
			finished++
		}
	}
	return 100*finished >= percent*len(r.plans[stage])
}

// attempts returns the counts by stage and shard.
func (r *receiptTracker) attempts() [][]int {
	require.Len(r.t, r.plans, r.stages)
	counts := make([][]int, r.stages)
	for stage, keys := range r.plans {
		for _, key := range keys {
			counts[stage] = append(counts[stage], r.unfinished[key])
		}
	}
	return counts
}
