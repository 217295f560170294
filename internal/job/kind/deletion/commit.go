package deletion

import (
	"context"
	"slices"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/rowkey"
	"github.com/lanceflow/lanceflow/internal/job/kind"
	"github.com/lanceflow/lanceflow/internal/job/kind/mutation"
	"github.com/lanceflow/lanceflow/internal/job/lancetarget"
	"github.com/lanceflow/lanceflow/internal/job/ledger"
	"github.com/lanceflow/lanceflow/lanceio"
)

// maxFollowed bounds the rows that a commit follows through others' commits. Beyond it, the stage reads the moved rows again.
const maxFollowed = 4 << 20

func (p *plan) Commit(ctx context.Context, stage *ledger.Stage, units []kind.Unit, receipts []kind.Receipt, properties map[string]string) (kind.Landed, error) {
	return p.Publish(ctx, stage, units, receipts, properties, p.rebase)
}

func (p *plan) rebase(ctx context.Context, read, latest *lanceio.Dataset, deleted lanceio.RowSet) (lanceio.RowSet, error) {
	inputs := p.Read.Columns
	lost, err := latest.Lost(ctx, read, deleted, inputs)
	if err != nil || lost.IsZero() {
		return deleted, err
	}
	history, err := lancetarget.HistoryOf(ctx, latest, read.Version())
	if err != nil {
		return deleted, err
	}
	rest, mayHaveChanged := deleted.Without(lost), history.Has("Update", "Merge", "Project", "DataReplacement")
	if !mayHaveChanged && !history.Has("Rewrite") {
		return rest, nil // someone else has deleted them
	}
	conflict := mutation.Conflict(latest, "rows that the stage deletes have been changed or moved")
	hasInputs := !slices.ContainsFunc(inputs, func(name string) bool { return !latest.Schema().HasField(name) })
	// A filter alone is cheap to run again.
	if isWorthIt := p.HasMap() || p.Stage.Read.Version != ""; !isWorthIt || !hasInputs || lost.Len() > maxFollowed {
		return rest, conflict
	}
	found, isAmbiguous, err := follow(ctx, read, latest, lost, inputs)
	if err == nil && (isAmbiguous || mayHaveChanged && found.Len() < lost.Len()) {
		err = conflict
	}
	rest.AddAll(found)
	return rest, err
}

// follow finds rows that have moved by the values that decided their fate, since a compaction need not keep their order.
// It is ambiguous if more rows have those values than were lost.
func follow(ctx context.Context, read, latest *lanceio.Dataset, lost lanceio.RowSet, inputs []string) (found lanceio.RowSet, isAmbiguous bool, err error) {
	eachKey := func(table *lanceio.Dataset, options lanceio.ScanOptions, use func(rowkey.Key, uint64)) error {
		options.Columns, options.RowAddress, options.Allocator = append([]string{}, inputs...), true, arrowx.Pool
		scan, err := table.Scan(ctx, options)
		if err != nil {
			return err
		}
		return rowkey.EachBatch(scan, rowkey.Keyed(func(key rowkey.Key, address uint64) error {
			use(key, address)
			return nil
		}))
	}
	var ranges []lanceio.RowRange
	for _, fragment := range lost.Fragments() {
		for start, end := range lost.Offsets(fragment).Ranges() {
			ranges = append(ranges, lanceio.RowRange{Fragment: fragment, Start: int64(start), End: int64(end)})
		}
	}
	wanted := map[rowkey.Key]int{}
	if err := eachKey(read, lanceio.ScanOptions{Ranges: ranges}, func(key rowkey.Key, _ uint64) { wanted[key]++ }); err != nil {
		return found, false, err
	}
	err = eachKey(latest, lanceio.ScanOptions{Fragments: latest.FragmentsSince(read, inputs)}, func(key rowkey.Key, address uint64) {
		if count, isWanted := wanted[key]; isWanted {
			wanted[key], isAmbiguous = count-1, isAmbiguous || count == 0
			found.Add(address)
		}
	})
	return found, isAmbiguous, err
}
