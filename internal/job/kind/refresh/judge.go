package refresh

import (
	"context"
	"errors"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/lanceflow/lanceflow/expr"
	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/rowkey"
	"github.com/lanceflow/lanceflow/internal/job/flow"
	"github.com/lanceflow/lanceflow/internal/job/kind"
	"github.com/lanceflow/lanceflow/lanceio"
)

// The most that planning reads by itself, so that a small change which leaves no row stale costs no shard and no version.
const probeFragments, probeBytes = 64, 256 << 20

// verdict is what a live row needs.
type verdict uint8

const (
	// These need nothing.
	current verdict = iota
	currentFailure
	// These get a value without a result: their own, or the fill.
	kept
	cleared
	// These are stale.
	neverComputed
	inputsChanged
	stepsChanged
	outputsChanged
	failedBefore
	verdicts
)

// hashStored hashes columns as they are stored. A fragment without a file for them reads null even where a file could not.
func (p *plan) hashStored(rows arrow.RecordBatch, names []string) []uint64 {
	columns := columnsOf(rows, names)
	for i, column := range columns {
		column.Retain()
		columns[i] = p.files.Storable(names[i], column)
		defer columns[i].Release()
	}
	return hashRows(columns, int(rows.NumRows()))
}

// hasOutputs reports whether the table has all of them.
func (p *plan) hasOutputs() bool {
	return !slices.ContainsFunc(p.outputs, func(name string) bool { return !slices.Contains(p.Existing, name) })
}

// judgedColumns are those that decide a verdict.
func (p *plan) judgedColumns() []string {
	columns := slices.Concat([]string{}, p.Inputs, expr.Columns(p.filter))
	if p.hasOutputs() {
		columns = append(columns, p.outputs...)
	}
	if slices.Contains(p.Existing, p.State) {
		columns = append(columns, p.State)
	}
	slices.Sort(columns)
	return slices.Compact(columns)
}

// judge hands on each live row of some fragments.
func (p *plan) judge(ctx context.Context, fragments []uint64, use func(address uint64, key rowkey.Key, v verdict) error) error {
	table, err := p.table(ctx)
	if err != nil {
		return err
	}
	var filter *expr.Program
	if !p.filter.IsZero() {
		if filter, err = expr.BindFilter(p.filter, table.Schema()); err != nil {
			return err
		}
	}
	scan, err := table.Scan(ctx, lanceio.ScanOptions{Columns: p.judgedColumns(), Fragments: fragments, RowAddress: true, Allocator: arrowx.Pool})
	if err != nil {
		return err
	}
	retries := p.retriesFailed()
	return rowkey.EachBatch(scan, func(rows arrow.RecordBatch, addresses []uint64) (err error) {
		var mask *array.Boolean
		if filter != nil {
			passes, err := filter.Eval(ctx, arrowx.Pool, rows)
			if err != nil {
				return err
			}
			defer passes.Release()
			mask = passes.(*array.Boolean)
		}
		states, outputs := p.statesOf(rows), make([]uint64, len(addresses))
		isSelected := func(row int) bool { return mask == nil || mask.IsValid(row) && mask.Value(row) }
		keys, err := p.readKeys(ctx, table, rows, func(row int) bool { return isSelected(row) || states[row].has(present) })
		if p.hasOutputs() {
			outputs = p.hashStored(rows, p.outputs)
		}
		for row := 0; row < len(addresses) && err == nil; row++ {
			err = use(addresses[row], keys[row], p.verdictOf(states[row], keys[row], outputs[row], isSelected(row), retries))
		}
		return err
	})
}

// verdictOf takes the hash of the row's outputs, which is 0 if the table lacks any.
func (p *plan) verdictOf(s state, key rowkey.Key, outputs uint64, isSelected, retries bool) verdict {
	isIntact, isOfOtherInputs := s.outputs == outputs, s.has(present) && s.tag == p.tag() && s.key != key
	switch {
	case !isSelected:
		// A value of other steps stays, since it may be another stage's, or cost much to lose to a trial on a few rows.
		lacksFill := !s.has(present) && outputs != 0 && (outputs == p.nullHash || outputs == p.LastFill) && outputs != p.fillHash
		if isOfOtherInputs && isIntact || lacksFill {
			return cleared
		}
		return current
	case !s.has(present) && p.Keeps && outputs != p.nullHash && outputs != p.fillHash:
		return kept
	case !s.has(present):
		return neverComputed
	case isOfOtherInputs:
		return inputsChanged
	case s.key != key:
		return stepsChanged
	case s.has(failed) && retries:
		return failedBefore
	case !isIntact || s.has(omitted) && outputs != p.fillHash:
		return outputsChanged
	case s.has(failed):
		return currentFailure
	}
	return current
}

// judgedBytes returns the size of the files that judging a fragment reads from.
func judgedBytes(fragment lanceio.Fragment, columns []string) (size int64) {
	for _, file := range fragment.Files {
		if slices.ContainsFunc(file.Columns, func(name string) bool { return slices.Contains(columns, name) }) {
			size += file.Size
		}
	}
	return size
}

// unsettledFragments returns those that may have a row to write.
func (w *drafting) unsettledFragments(ctx context.Context, last *record) (_ []lanceio.Fragment, err error) {
	if w.latest.NumRows() == 0 {
		return nil, nil
	}
	marker, retries, columns := w.newMarker(w.latest, last), w.retriesFailed(), w.judgedColumns()
	fragments := slices.DeleteFunc(w.latest.Fragments(), func(fragment lanceio.Fragment) bool {
		known := marker.recall(fragment)
		return !w.files.FillsNew() && (known == settled || known == settledWithFailures && !retries)
	})
	var size int64
	var ids []uint64
	for _, fragment := range fragments {
		size, ids = size+judgedBytes(fragment, columns), append(ids, fragment.ID)
	}
	w.blobBytes, err = flow.BlobInputsOf(w.latest, w.Inputs).Bytes(ctx, ids, kind.EstimateBytes)
	if err != nil || w.files.FillsNew() || len(fragments) > probeFragments || size+w.blobBytes > probeBytes {
		return fragments, err
	}
	w.Probed = map[uint64]standing{}
	for _, fragment := range fragments {
		found := settled
		err := w.judge(ctx, []uint64{fragment.ID}, func(_ uint64, _ rowkey.Key, v verdict) error {
			if v == currentFailure {
				found = settledWithFailures
			} else if v != current {
				return errFound
			}
			return nil
		})
		if err == nil {
			w.Probed[fragment.ID] = found
		} else if !errors.Is(err, errFound) {
			return nil, err
		}
	}
	return slices.DeleteFunc(fragments, func(fragment lanceio.Fragment) bool { return w.Probed[fragment.ID] != unsettled }), nil
}
