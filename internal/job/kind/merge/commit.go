package merge

import (
	"context"
	"slices"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/rowkey"
	"github.com/lanceflow/lanceflow/internal/foundation/storage"
	"github.com/lanceflow/lanceflow/internal/job/kind"
	"github.com/lanceflow/lanceflow/internal/job/kind/mutation"
	"github.com/lanceflow/lanceflow/internal/job/ledger"
	"github.com/lanceflow/lanceflow/internal/job/shuffle"
	"github.com/lanceflow/lanceflow/lanceio"
)

func (p *plan) Sum(claim *ledger.Claim, receipts []kind.Receipt) error {
	if err := p.Plan.Sum(claim, receipts); err != nil || p.options().AllowMassDelete {
		return err
	}
	var missing int64
	for _, receipt := range receipts {
		missing += receipt.(*mutation.Receipt).Missing
	}
	isEmpty := claim.Result.RowsWritten+claim.Result.RowsUnchanged == 0
	return mutation.RefuseMassDelete(p.Stage, isEmpty && missing > 0, missing, p.TableRows, "rows")
}

// Commit gets past others' commits that leave the matched rows alone, and removes the rows that they added with our keys.
func (p *plan) Commit(ctx context.Context, stage *ledger.Stage, units []kind.Unit, receipts []kind.Receipt, properties map[string]string) (kind.Landed, error) {
	var matched lanceio.RowSet
	var sources []shuffle.File
	for i, receipt := range receipts {
		r := receipt.(*mutation.Receipt)
		matched.AddAll(r.Unchanged)
		if matched.AddAll(r.Deleted); units[i].(*mutation.Shard).Task == mutation.Read {
			sources = append(sources, r.Records)
		}
	}
	return p.Publish(ctx, stage, units, receipts, properties, func(ctx context.Context, read, latest *lanceio.Dataset, deleted lanceio.RowSet) (lanceio.RowSet, error) {
		lost, err := latest.Lost(ctx, read, matched, arrowx.FieldNames(latest.Schema()))
		if err == nil && !lost.IsZero() {
			err = mutation.Conflict(latest, "rows that the merge had matched have been changed, moved or deleted")
		}
		if err != nil || len(sources) == 0 {
			return deleted, err
		}
		rivals, err := p.rivals(ctx, stage, read, latest, sources)
		rivals.AddAll(deleted)
		return rivals, err
	})
}

// rivals finds the rows that have come to have one of the source's keys since the table was scanned.
func (p *plan) rivals(ctx context.Context, stage *ledger.Stage, read, latest *lanceio.Dataset, sources []shuffle.File) (rivals lanceio.RowSet, _ error) {
	fragments := latest.FragmentsSince(read, p.options().Key)
	if len(fragments) == 0 {
		return rivals, nil
	}
	scratch, err := storage.Open(ctx, stage.ScratchURI())
	if err != nil {
		return rivals, err
	}
	sieve, err := p.loadSieve(ctx, scratch, sources)
	if err != nil {
		return rivals, err
	}
	suspects, held := map[rowkey.Key][]uint64{}, int64(0)
	err = p.eachKey(ctx, latest, fragments, func(key rowkey.Key, address uint64) error {
		if !sieve.MayHave(key) {
			return nil
		} else if held++; held > heldKeys {
			return mutation.Conflict(latest, "too many rows have been added or moved to match them in the commit")
		}
		suspects[key] = append(suspects[key], address)
		return nil
	})
	if err != nil || held == 0 {
		return rivals, err
	}
	err = shuffle.Read(ctx, scratch, sources, 0, hashParts, func(record shuffle.Record) error {
		for _, address := range suspects[record.Key] {
			rivals.Add(address)
		}
		return nil
	})
	written := p.Dataset.Schema()
	hasOtherColumns := slices.ContainsFunc(arrowx.FieldNames(latest.Schema()), func(name string) bool { return !written.HasField(name) })
	// Deleting a rival would lose its values in those, and a source that is the table would now have the rival too.
	if err == nil && !rivals.IsZero() && (hasOtherColumns || readsLatestTarget(p.Stage)) {
		err = mutation.Conflict(latest, "rows with the merge's keys have been added")
	}
	return rivals, err
}
