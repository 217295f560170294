package engine

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/internal/foundation/storage"
	"github.com/lanceflow/lanceflow/internal/job/catalog"
	"github.com/lanceflow/lanceflow/internal/job/definition"
	"github.com/lanceflow/lanceflow/internal/job/kind"
	"github.com/lanceflow/lanceflow/internal/job/ledger"
	"github.com/lanceflow/lanceflow/pipeline"
)

// counting is the least kind that is unlike the real ones: it has no source, three phases and two commits.
// Each unit's number is one more than the sum of the phase before, and the last is published as two files.
type counting struct{}

type testKinds struct{ catalog.Kinds }

func (k testKinds) For(format string, mode pipeline.ModeKind) (kind.Kind, error) {
	if format == "count" {
		return counting{}, nil
	}
	return k.Kinds.For(format, mode)
}

func countingJob(s site) pipeline.Pipeline {
	return pipeline.Pipeline{Name: "job", Stages: []pipeline.Stage{{Name: "count", Write: pipeline.Write{URI: s.path("count"), Format: "count"}}}}
}

func (s site) requireCounted() {
	commits, _ := filepath.Glob(s.path("count/commit-*"))
	require.Len(s.t, commits, 2)
	for _, path := range commits {
		text, err := os.ReadFile(path)
		require.NoError(s.t, err)
		require.Regexp(s.t, `"count":"7"`, string(text))
	}
}

type countingPlan struct{ kind.Header }

type countingShard struct {
	kind.Slot
	After []ledger.ReceiptName
}

type countingReceipt struct {
	Attempt string
	Count   int64
}

func (s *countingShard) Label() string                     { return s.Receipt.Key }
func (s *countingShard) Units() []kind.Unit                { return []kind.Unit{s} }
func (s *countingShard) Bytes() int64                      { return 0 }
func (r *countingReceipt) Summary() (string, int64, int64) { return r.Attempt, 0, r.Count }

func (counting) Draft(_ context.Context, request kind.Request) (*kind.Draft, error) {
	return &kind.Draft{Work: &countingPlan{kind.Header{Stage: request.Stage}}}, nil
}

func (counting) Load(stored json.RawMessage) (kind.Plan, error) {
	p := &countingPlan{}
	return p, ledger.Decode(stored, p)
}

func countingCommit(stage *ledger.Stage, n int) string {
	return fmt.Sprint("commit-", ledger.TransactionUUID(stage.ID()), "-", n)
}

func (k counting) Find(ctx context.Context, stage *ledger.Stage, claim ledger.Claim) (*kind.Landed, error) {
	if _, _, err := k.Properties(ctx, stage, claim, 2); errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return &kind.Landed{Version: 2, Committed: true}, nil
}

func (counting) Properties(ctx context.Context, stage *ledger.Stage, _ ledger.Claim, _ uint64) (properties map[string]string, _ bool, _ error) {
	store, err := storage.Open(ctx, stage.Target())
	if err != nil {
		return nil, false, err
	}
	data, err := storage.ReadAll(ctx, store, countingCommit(stage, 2))
	if err == nil {
		err = json.Unmarshal(data, &properties)
	}
	return properties, true, err
}

func (counting) Review(context.Context, kind.Skipped, *pipeline.StageResult) {}

func (*countingPlan) Describe() kind.Description              { return kind.Description{Portable: true} }
func (*countingPlan) NewShard() kind.Shard                    { return &countingShard{} }
func (*countingPlan) NewReceipt() kind.Receipt                { return &countingReceipt{} }
func (*countingPlan) Holds(kind.Unit, kind.Receipt) bool      { return true }
func (*countingPlan) Sum(*ledger.Claim, []kind.Receipt) error { return nil }

func (*countingPlan) Missing(context.Context, *ledger.Stage, kind.Receipt) (string, error) {
	return "", nil
}

func (*countingPlan) ExplainGap(_ context.Context, _ []kind.Unit, _ bool, gap error) error {
	return gap
}

func (*countingPlan) Phase(_ context.Context, earlier [][]kind.Shard) (shards []kind.Shard, _ error) {
	for i := range []int{2, 2, 1, 0}[len(earlier)] {
		shard := &countingShard{}
		for _, unit := range kind.UnitsOf(slices.Concat(earlier[max(len(earlier)-1, 0):]...)) {
			shard.After = append(shard.After, unit.ReceiptSlot().Receipt)
		}
		shard.Receipt.Key = definition.Hash(i, shard.After)
		shards = append(shards, shard)
	}
	return shards, nil
}

func (*countingPlan) Run(ctx context.Context, unit kind.Unit, attempt kind.Attempt) (kind.Receipt, error) {
	own := &countingReceipt{attempt.Name, 1}
	for _, name := range unit.(*countingShard).After {
		var earlier countingReceipt
		if err := ledger.GetReceipt(ctx, attempt.Stage, name, &earlier); err != nil {
			return nil, err
		}
		own.Count += earlier.Count
	}
	return own, nil
}

func (*countingPlan) Commit(ctx context.Context, stage *ledger.Stage, _ []kind.Unit, receipts []kind.Receipt, properties map[string]string) (kind.Landed, error) {
	properties["count"] = fmt.Sprint(receipts[len(receipts)-1].(*countingReceipt).Count)
	data, _ := json.Marshal(properties)
	store, err := storage.Open(ctx, stage.Target())
	for n := 1; n <= 2 && err == nil; n++ {
		if err = store.PutIfAbsent(ctx, countingCommit(stage, n), data); errors.Is(err, fs.ErrExist) {
			err = nil
		}
	}
	return kind.Landed{Version: 2, Committed: true}, err
}
