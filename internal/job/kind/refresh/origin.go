package refresh

import (
	"context"
	"errors"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/foundation/rowkey"
	"github.com/lanceflow/lanceflow/lanceio"
	"github.com/lanceflow/lanceflow/pipeline"
)

// settleOrigin refuses to overwrite, or to vouch for, values that no refresh wrote, until the pipeline says which.
func (w *drafting) settleOrigin(ctx context.Context) error {
	write, choice, last := w.Stage.Write, w.options().Existing, w.records[w.State]
	unknown, err := w.unknownColumn(ctx)
	joinsOthers := unknown != "" && slices.Contains(w.Existing, w.State)
	w.LeavesUnknown = w.Stage.Read.Filter != "" && (unknown != "" || last != nil && last.HasUnknown)
	// Each filter has a first run of its own. An edit of the steps has made all values out of date.
	isEdited := last.find(func(s selection) bool { return s.Stage == w.Stage.Name && s.Definition != definitionOf(w.Stage) }) != nil
	if unknown == "" && last != nil && last.HasUnknown && last.of(w.Stage) == nil && !isEdited {
		unknown = w.outputs[0]
	}
	lacking := slices.IndexFunc(w.outputs, func(output string) bool { return !slices.Contains(w.Existing, output) })
	switch {
	case err != nil || unknown == "" || choice == pipeline.ExistingRecompute:
		return err
	case choice != pipeline.ExistingKeep:
		return failure.Conflict.Errorf("column %q of %s holds values of unknown origin; "+
			"beside refresh, set existing: keep if these steps made them from the present inputs, or else existing: recompute", unknown, write.URI)
	case lacking >= 0:
		return failure.Conflict.Errorf("existing: keep needs all the columns, and %s lacks %q, or has it in another type; use existing: recompute", write.URI, w.outputs[lacking])
	case joinsOthers:
		return failure.Conflict.Errorf("existing: keep is for a first refresh, and column %q joins others that have had one; use existing: recompute", unknown)
	}
	w.Keeps = true
	return nil
}

// unknownColumn returns one of the columns to write that holds values, although no refresh has written it, or "".
func (w *drafting) unknownColumn(ctx context.Context) (string, error) {
	for _, name := range w.Stage.Write.Columns {
		if w.latest.Schema().HasField(name) && !w.isOurs(name) {
			if holds, err := w.holdsValues(ctx, name); holds || err != nil {
				return name, err
			}
		}
	}
	return "", nil
}

// isOurs reports whether a refresh has written a column. A copy of the rows has the state column, but no record.
func (w *drafting) isOurs(name string) bool {
	for _, r := range w.records {
		if slices.Contains(r.Columns, name) {
			return true
		}
	}
	schema := w.latest.Schema()
	return schema.HasField(statePrefix+name) || schema.HasField(w.State) && w.records[w.State] == nil
}

var errFound = errors.New("found")

// holdsValues reports whether any row has something other than null or the fill.
func (w *drafting) holdsValues(ctx context.Context, name string) (bool, error) {
	old, _ := w.latest.Schema().FieldsByName(name)
	null := w.files.Storable(name, arrowx.Nulls(nil, old[0].Type, 1))
	empty := hashRows([]arrow.Array{null}, 1)
	if slices.Contains(w.Existing, name) {
		empty = append(empty, hashRows([]arrow.Array{w.files.Fill(name)}, 1)...)
	}
	scan, err := w.latest.Scan(ctx, lanceio.ScanOptions{Columns: []string{name}, RowAddress: true, Allocator: arrowx.Pool})
	if err != nil {
		return false, err
	}
	err = rowkey.EachBatch(scan, func(rows arrow.RecordBatch, addresses []uint64) error {
		if slices.ContainsFunc(w.hashStored(rows, []string{name}), func(hash uint64) bool { return !slices.Contains(empty, hash) }) {
			return errFound
		}
		return nil
	})
	if errors.Is(err, errFound) {
		return true, nil
	}
	return false, err
}
