package engine

import (
	"context"
	"errors"
	"os"
	"slices"
	"strings"

	"github.com/lanceflow/lanceflow/internal/foundation/storage"
	"github.com/lanceflow/lanceflow/internal/job/definition"
	"github.com/lanceflow/lanceflow/internal/job/kind"
	"github.com/lanceflow/lanceflow/internal/job/ledger"
	"github.com/lanceflow/lanceflow/internal/job/protocol"
	"github.com/lanceflow/lanceflow/internal/job/steps"
)

// The most of a whole stage that a preview tries out.
const trialBytes, trialUnits = 1 << 30, 64

// countChanges fills in a preview's counts of rows. It leaves them if the stage is large or calls a transform.
func countChanges(ctx context.Context, work kind.Work, changes *kind.Changes) error {
	if stage := work.Common().Stage; len(definition.Maps(stage)) > 0 || stage.Write.Assets != nil || len(stage.Write.Blobs) > 0 {
		return nil
	}
	receipts, err := tryOut(ctx, work, func(phases [][]kind.Shard) ([]kind.Unit, bool) {
		units := kind.UnitsOf(slices.Concat(phases...))
		return units, bytesOf(units) <= trialBytes && len(units) <= trialUnits
	})
	if protocol.PlanOutdated.Is(err) { // the run will plan again
		return nil
	} else if receipts == nil || err != nil {
		return err
	}
	claim := newClaim(work)
	result := &claim.Result
	changes.Inserted, changes.Updated, changes.Deleted, changes.Unchanged = &result.RowsInserted, &result.RowsUpdated, &result.RowsDeleted, &result.RowsUnchanged
	return work.Sum(&claim, receipts)
}

// estimate returns nil if the work is no [kind.Estimator], or is too large.
func estimate(ctx context.Context, work kind.Work) (*kind.Staleness, error) {
	estimator, ok := work.(kind.Estimator)
	if !ok {
		return nil, nil
	}
	receipts, err := tryOut(ctx, work, func(phases [][]kind.Shard) ([]kind.Unit, bool) {
		steps := work.Describe().StepsPhase
		return kind.UnitsOf(slices.Concat(phases[:steps]...)), bytesOf(kind.UnitsOf(phases[steps]))+estimator.BlobBytes() <= kind.EstimateBytes
	})
	if receipts == nil || err != nil {
		return nil, err
	}
	return new(estimator.Estimate(receipts)), nil
}

func bytesOf(units []kind.Unit) (bytes int64) {
	for _, unit := range units {
		bytes += unit.Bytes()
	}
	return bytes
}

// tryOut does the chosen units, with a ledger in a temporary folder and all other writes discarded. It returns nil if choose declines.
func tryOut(ctx context.Context, work kind.Work, choose func(phases [][]kind.Shard) ([]kind.Unit, bool)) ([]kind.Receipt, error) {
	dir, err := os.MkdirTemp("", "lanceflow-plan-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	stage, err := ledger.OpenStage(ctx, protocol.StageRef{Job: "trial", Target: dir, ID: definition.Hash(dir)[:16]})
	if err != nil {
		return nil, err
	}
	phases, err := planPhases(ctx, stage, work)
	if err != nil {
		return nil, err
	}
	units, isWorthIt := choose(phases)
	if !isWorthIt {
		return nil, nil
	}

	ctx = storage.WithWrapper(ctx, func(store storage.Store) storage.Store {
		if strings.HasPrefix(store.URI(""), stage.URI()) {
			return store
		}
		return readOnly{store}
	})
	all := kind.UnitsOf(slices.Concat(phases...))
	runtime, receipts := steps.NewRuntime(nil, nil), make([]kind.Receipt, len(units))
	defer runtime.Close()
	for i, unit := range units {
		receipts[i], err = work.Run(ctx, unit, kind.Attempt{
			Name: stage.NewAttempt(), Stage: stage, Index: i, Runtime: runtime,
			Units: func(context.Context) ([]kind.Unit, error) { return all, nil }, Progress: func(protocol.Heartbeat) {},
		})
		if err == nil {
			_, err = ledger.PutReceipt(ctx, stage, unit.ReceiptSlot().Receipt, receipts[i])
		}
		if err != nil {
			return nil, err
		}
	}
	return receipts, nil
}

// readOnly takes new objects and forgets them.
type readOnly struct{ storage.Store }

func (readOnly) Create(context.Context, string, storage.WriteOptions) (storage.Writer, error) {
	return discarded{}, nil
}

func (readOnly) PutIfAbsent(context.Context, string, []byte) error { return errors.ErrUnsupported }
func (readOnly) Copy(context.Context, string, string) error        { return errors.ErrUnsupported }
func (readOnly) Delete(context.Context, string) error              { return nil }

type discarded struct{}

func (discarded) Write(data []byte) (int, error) { return len(data), nil }
func (discarded) Commit() error                  { return nil }
func (discarded) Abort()                         {}
