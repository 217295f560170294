package lanceio

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/google/uuid"

	"github.com/lanceflow/lanceflow/expr"
	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/blobs"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/foundation/rowkey"
)

// maxPlans bounds how often a delete or a merge starts again because of others' commits.
const maxPlans = 8

// Delete removes the rows for which filter is true, as one version. If there are none, it adds no version.
// It starts again if someone else moves or changes those rows meanwhile, unless params names a ReadVersion.
func Delete(ctx context.Context, uri string, filter expr.Expr, params WriteParams) (ChangeResult, error) {
	if filter.IsZero() {
		return ChangeResult{}, failure.Invalid.Errorf("a delete needs a filter: TRUE removes every row")
	}
	return changeInTurn(ctx, uri, nil, params, func(_ *WritePlan, read *Dataset, _ string) (change Change, err error) {
		if read == nil {
			return change, failure.BadInput.Errorf("the dataset %s %w", uri, ErrNotFound)
		}
		program, err := expr.BindFilter(filter, read.Schema())
		if err != nil {
			return change, err
		}
		columns := append([]string{}, expr.Columns(filter)...)
		err = read.eachBatch(ctx, nil, columns, func(rows arrow.RecordBatch, addresses []uint64) error {
			mask, err := program.Eval(ctx, arrowx.Pool, rows)
			if err != nil {
				return err
			}
			defer mask.Release()
			for row, address := range addresses {
				if mask.IsValid(row) && mask.(*array.Boolean).Value(row) {
					change.Delete.Add(address)
				}
			}
			return nil
		})
		change.Rebase = func(ctx context.Context, read, latest *Dataset) (RowSet, error) {
			return change.Delete, latest.requireIntact(ctx, read, change.Delete, columns)
		}
		return change, err
	})
}

// MergeParams says how [Merge] matches and writes rows.
type MergeParams struct {
	// Key names the columns that identify a row. They must hold no null.
	Key []string
	// DeleteMissing removes the rows whose keys the source lacks.
	DeleteMissing bool
	WriteParams
}

// MergeResult counts what a [Merge] did. RowsDeleted leaves out the old forms of the updated rows.
type MergeResult struct {
	ChangeResult
	RowsInserted, RowsUpdated, RowsUnchanged int64
}

// Merge upserts rows as one version, and creates the dataset if need be. Of rows with one key the last wins, and afterwards
// the dataset has each of their keys once. Columns that they lack keep their values, and a row that would not change is
// not rewritten. It holds all of rows in memory, and does not release the reader.
func Merge(ctx context.Context, uri string, rows array.RecordReader, params MergeParams) (result MergeResult, err error) {
	if len(params.Key) == 0 {
		return result, failure.Invalid.Errorf("a merge needs a key")
	}
	var batches []arrow.RecordBatch
	for rows.Next() {
		batch := rows.RecordBatch()
		batch.Retain()
		defer batch.Release()
		batches = append(batches, batch)
	}
	if err := rows.Err(); err != nil {
		return result, err
	}
	var merged Merged
	result.ChangeResult, err = changeInTurn(ctx, uri, rows.Schema(), params.WriteParams, func(plan *WritePlan, read *Dataset, prefix string) (change Change, err error) {
		merged, change, err = merge(ctx, plan, read, prefix, batches, params)
		return change, err
	})
	if err != nil {
		return MergeResult{}, err
	}
	result.RowsInserted, result.RowsUpdated, result.RowsUnchanged = merged.Inserted, merged.Updated.Len(), merged.Unchanged.Len()
	result.RowsDeleted = max(result.RowsDeleted-result.RowsUpdated, 0)
	return result, nil
}

// KeySchema returns the columns of a merge's key, in the types that the plan stores them in.
func (p *WritePlan) KeySchema(key []string) (*arrow.Schema, error) {
	columns := p.Schema()
	fields := make([]arrow.Field, len(key))
	for i, name := range key {
		found, ok := columns.FieldsByName(name)
		switch {
		case !ok:
			return nil, failure.Invalid.Errorf("the key column %q is not in the source%s", name, arrowx.Suggest(name, arrowx.FieldNames(columns)))
		case p.plan.ReadVersion != 0 && p.plan.Adds(name):
			return nil, failure.Invalid.Errorf("the key column %q is not in %s, so no row there can match", name, p.plan.URI)
		case blobs.IsMarked(found[0]):
			return nil, failure.Invalid.Errorf("the key column %q holds blobs, which cannot be a key", name)
		case slices.Contains(key[:i], name):
			return nil, failure.Invalid.Errorf("the key names column %q twice", name)
		}
		fields[i] = found[0]
	}
	return arrow.NewSchema(fields, nil), nil
}

func merge(ctx context.Context, plan *WritePlan, read *Dataset, prefix string, batches []arrow.RecordBatch, params MergeParams) (merged Merged, change Change, err error) {
	match, addresses, err := matchSource(plan, params.Key, batches)
	if err == nil && read != nil {
		err = read.eachKey(ctx, nil, params.Key, func(key rowkey.Key, address uint64) error {
			if !match.AddTable(key, address) && params.DeleteMissing {
				change.Delete.Add(address)
			}
			return nil
		})
	}
	if err != nil {
		return merged, change, err
	}
	for position, address := range match.Pairs() {
		addresses[position] = address
	}
	merger, err := plan.NewMerger(ctx, prefix, params.Key, WriterOptions{})
	if err != nil {
		return merged, change, err
	}
	defer merger.Abort()
	for _, batch := range batches {
		if err := merger.Write(batch, addresses[:batch.NumRows()]); err != nil {
			return merged, change, err
		}
		addresses = addresses[batch.NumRows():]
	}
	merged, err = merger.Close()
	change.Files = merged.Files
	change.Delete.AddAll(match.Duplicates)
	change.Delete.AddAll(merged.Updated)
	change.Rebase = func(ctx context.Context, read, latest *Dataset) (RowSet, error) {
		columns := arrowx.FieldNames(latest.Schema())
		if err := errors.Join(latest.requireIntact(ctx, read, change.Delete, columns), latest.requireIntact(ctx, read, merged.Unchanged, columns)); err != nil {
			return RowSet{}, err
		}
		return change.Delete, latest.eachKey(ctx, latest.FragmentsSince(read, params.Key), params.Key, func(key rowkey.Key, _ uint64) error {
			if match.Has(key) {
				return latest.conflict("it has a new row with one of the merge's keys")
			}
			return nil
		})
	}
	return merged, change, err
}

// matchSource takes in the source's keys. It returns the address that each row has if the dataset lacks its key.
func matchSource(plan *WritePlan, key []string, batches []arrow.RecordBatch) (_ *rowkey.Match, addresses []uint64, _ error) {
	types, err := plan.KeySchema(key)
	if err != nil {
		return nil, nil, err
	}
	match := rowkey.NewMatch(0)
	for _, batch := range batches {
		keys, nullRow, err := rowkey.Columns(batch, types)
		if nullRow >= 0 {
			return nil, nil, fmt.Errorf("%w in row %d", err, len(addresses)+nullRow+1)
		} else if err != nil {
			return nil, nil, err
		}
		for _, key := range rowkey.Of(keys.Columns(), int(keys.NumRows())) {
			addresses = append(addresses, NewRow)
			if superseded, isDuplicate := match.AddSource(key, uint64(len(addresses)-1)); isDuplicate {
				addresses[superseded] = SkipRow
			}
		}
		keys.Release()
	}
	return match, addresses, nil
}

// changeInTurn plans, computes and commits a change until nobody else's commit is in the way. Read is nil without a dataset.
func changeInTurn(ctx context.Context, uri string, schema *arrow.Schema, params WriteParams, compute func(plan *WritePlan, read *Dataset, prefix string) (Change, error)) (ChangeResult, error) {
	for plans := 1; ; plans++ {
		plan, err := PlanWrite(ctx, uri, Update, schema, params)
		if err != nil {
			return ChangeResult{}, err
		}
		var read *Dataset
		if plan.ReadVersion() != 0 {
			if read, err = Open(ctx, uri, append(params.access(), AtVersion(plan.ReadVersion()))...); err != nil {
				return ChangeResult{}, err
			}
		}
		id := uuid.NewString()
		change, err := compute(plan, read, strings.ReplaceAll(id, "-", ""))
		if err != nil {
			return ChangeResult{}, err
		}
		result, err := plan.CommitChange(ctx, id, change, nil)
		if err == nil || errors.Is(err, ErrOutcomeUnknown) {
			result.Warnings = append(plan.Warnings(), result.Warnings...)
			return result, err
		}
		plan.plan.Remove(ctx, storedFiles(change.Files))
		if conflict, ok := errors.AsType[*ConflictError](err); !ok || !conflict.Retryable || params.ReadVersion != 0 || plans == maxPlans {
			return ChangeResult{}, err
		}
	}
}

func (d *Dataset) conflict(reason string) error {
	return &ConflictError{URI: d.URI(), Version: d.Version(), Operation: "Unknown", Reason: reason, Retryable: true}
}

func (d *Dataset) requireIntact(ctx context.Context, earlier *Dataset, rows RowSet, columns []string) error {
	lost, err := d.Lost(ctx, earlier, rows, columns)
	if err == nil && !lost.IsZero() {
		err = d.conflict("rows that this write relies on have been changed, moved or deleted")
	}
	return err
}

func (d *Dataset) eachBatch(ctx context.Context, fragments []uint64, columns []string, use func(rows arrow.RecordBatch, addresses []uint64) error) error {
	reader, err := d.Scan(ctx, ScanOptions{Columns: columns, Fragments: fragments, RowAddress: true, Allocator: arrowx.Pool})
	if err != nil {
		return err
	}
	return rowkey.EachBatch(reader, use)
}

func (d *Dataset) eachKey(ctx context.Context, fragments []uint64, key []string, use func(key rowkey.Key, address uint64) error) error {
	return d.eachBatch(ctx, fragments, key, rowkey.Keyed(use))
}
