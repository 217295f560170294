package kind

import (
	"context"

	"golang.org/x/sync/errgroup"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/job/ledger"
	"github.com/lanceflow/lanceflow/internal/job/protocol"
	"github.com/lanceflow/lanceflow/internal/job/steps"
)

// Shard is one activity's work. Its JSON is stored with the plan.
type Shard interface {
	Label() string
	// Units are the parts of it that have a receipt each. Most shards are their own only unit.
	Units() []Unit
}

// Unit is work that has one receipt. It embeds [Slot].
type Unit interface {
	ReceiptSlot() *Slot
	// Bytes is the size of its input.
	Bytes() int64
}

// Slot says where a unit's receipt belongs.
type Slot struct {
	Receipt ledger.ReceiptName `json:"receipt,omitzero"`
	// Reused is set when planning found a receipt that holds.
	Reused *protocol.Tally `json:"reused,omitempty"`
}

// ReceiptSlot implements [Unit].
func (s *Slot) ReceiptSlot() *Slot { return s }

// UnitsOf returns the units of shards, in order.
func UnitsOf(shards []Shard) (units []Unit) {
	for _, shard := range shards {
		units = append(units, shard.Units()...)
	}
	return units
}

// Receipt is the result of one attempt at a unit. Its JSON is stored.
type Receipt interface {
	// Summary names the attempt that made it, and counts its rows.
	Summary() (attempt string, rowsRead, rowsWritten int64)
}

// Attempt is one try at a unit.
type Attempt struct {
	// Name begins the name of everything that it writes.
	Name  string
	Stage *ledger.Stage
	// PlanID differs for each stored plan, and Index is the shard's place in that.
	PlanID string
	Index  int
	// Units loads those of the whole plan, for a unit that needs more of the others than it can list.
	Units    func(context.Context) ([]Unit, error)
	Runtime  *steps.Runtime
	Progress func(protocol.Heartbeat)
}

// NoReceipt is what [ReadReceipt] says is missing when there is none.
const NoReceipt = "it has no receipt"

// ReadReceipt reads a receipt and checks its files. If something is gone, missing says what.
func ReadReceipt(ctx context.Context, stage *ledger.Stage, plan Plan, name ledger.ReceiptName) (_ Receipt, missing string, err error) {
	receipt := plan.NewReceipt()
	if err = ledger.GetReceipt(ctx, stage, name, receipt); ledger.Lost(err) {
		return receipt, NoReceipt, nil
	} else if err == nil {
		missing, err = plan.Missing(ctx, stage, receipt)
	}
	return receipt, missing, err
}

// ReadEarlier reads, in order, the receipts of some shards of an earlier phase, each of which is its own only unit.
func ReadEarlier[R any, S interface {
	Shard
	Unit
}](ctx context.Context, stage *ledger.Stage, shards []S) ([]*R, error) {
	receipts := make([]*R, len(shards))
	var group errgroup.Group
	group.SetLimit(32)
	for i, shard := range shards {
		group.Go(func() error {
			receipts[i] = new(R)
			err := ledger.GetReceipt(ctx, stage, shard.ReceiptSlot().Receipt, receipts[i])
			if ledger.Lost(err) {
				return failure.MissingCoverage.Errorf("MissingCoverage: the receipt of %s is gone; running the job again redoes it: %w", shard.Label(), err)
			}
			return err
		})
	}
	return receipts, group.Wait()
}
