package columns

import (
	"context"
	"slices"
	"strconv"
	"sync/atomic"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"golang.org/x/sync/errgroup"

	"github.com/lanceflow/lanceflow/dataset"
	"github.com/lanceflow/lanceflow/expr"
	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/job/flow"
	"github.com/lanceflow/lanceflow/internal/job/provenance"
	"github.com/lanceflow/lanceflow/lanceio"
	"github.com/lanceflow/lanceflow/pipeline"
)

const (
	// probeBytes is the most that planning reads to find missing rows. Shards look in the remaining fragments.
	probeBytes       = 4 << 30
	probeConcurrency = 16
)

// selectMissing narrows a selection to the rows that only_missing computes, and warns if others came from another model.
func selectMissing(ctx context.Context, stage pipeline.Stage, source *dataset.Dataset, selection *flow.Selection) (warnings []string, _ error) {
	table, err := lanceio.Open(ctx, stage.Write.URI, lanceio.AtVersion(source.Version()))
	if err != nil {
		return nil, err
	}
	if selection.Conditions = missingRows(stage.Write, table); selection.Conditions == nil {
		return nil, nil
	}
	filter := expr.And(selection.Conditions...)
	if stage.Read.Filter != "" {
		own, _ := expr.Parse(string(stage.Read.Filter)) // the pipeline has been checked
		filter = expr.And(filter, own)
	}
	p := &probe{table: table, outputs: stage.Write.Columns, columns: expr.Columns(filter)}
	if p.filter, err = expr.BindFilter(filter, table.Schema()); err != nil {
		return nil, err
	}
	fragments := table.Fragments()
	mayHaveRows := make([]bool, len(fragments))
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(probeConcurrency)
	for i, fragment := range fragments {
		group.Go(func() (err error) {
			mayHaveRows[i], err = p.mayHaveRows(groupCtx, fragment)
			return err
		})
	}
	err = group.Wait()
	wanted := map[string]bool{}
	for i, fragment := range fragments {
		wanted[strconv.FormatUint(fragment.ID, 10)] = mayHaveRows[i]
	}
	selection.Candidates = source.Only(func(fragment dataset.Stamp) bool { return wanted[fragment.Name] })
	return provenance.Others(table, stage), err
}

// probe looks for a row that passes a filter, which reads some columns and requires the outputs to be null.
type probe struct {
	table            *lanceio.Dataset
	filter           *expr.Program
	outputs, columns []string
	bytesRead        atomic.Int64
}

func (p *probe) mayHaveRows(ctx context.Context, fragment lanceio.Fragment) (bool, error) {
	for _, output := range p.outputs {
		if may, err := p.table.MayHaveNulls(ctx, fragment.ID, output); !may || err != nil {
			return false, err
		}
	}
	var size int64
	for _, file := range fragment.Files {
		if slices.ContainsFunc(file.Columns, func(name string) bool { return slices.Contains(p.columns, name) }) {
			size += file.Size
		}
	}
	if p.bytesRead.Add(size) > probeBytes {
		return true, nil
	}
	scan, err := p.table.Scan(ctx, lanceio.ScanOptions{
		Columns: p.columns, Fragments: []uint64{fragment.ID}, BatchBytes: 1 << 20, ReadAheadBytes: 2 << 20, Allocator: arrowx.Pool,
	})
	if err != nil {
		return true, err
	}
	defer scan.Release()
	for scan.Next() {
		passes, err := p.filter.Eval(ctx, arrowx.Pool, scan.RecordBatch())
		if err != nil {
			return true, ctx.Err() // the shard reports it
		}
		mask := passes.(*array.Boolean)
		found := false
		for row := 0; row < mask.Len() && !found; row++ {
			found = mask.IsValid(row) && mask.Value(row)
		}
		if passes.Release(); found {
			return true, nil
		}
	}
	return false, scan.Err()
}

// missingRows returns a condition for each of the columns to write that the table has.
func missingRows(write pipeline.Write, table *lanceio.Dataset) (conditions []expr.Expr) {
	for _, field := range table.Schema().Fields() {
		if !slices.Contains(write.Columns, field.Name) {
			continue
		}
		missing := expr.IsNull(expr.Field(field.Name))
		if field.Type.ID() == arrow.STRUCT && flow.LacksNullStructs(table.StorageVersion()) {
			missing = expr.And(nullLeaves(field.Type, field.Name)...)
		}
		conditions = append(conditions, missing)
	}
	return conditions
}

func nullLeaves(t arrow.DataType, path ...string) (conditions []expr.Expr) {
	parent, ok := t.(*arrow.StructType)
	if !ok {
		return []expr.Expr{expr.IsNull(expr.Field(path[0], path[1:]...))}
	}
	for _, field := range parent.Fields() {
		conditions = append(conditions, nullLeaves(field.Type, append(slices.Clip(path), field.Name)...)...)
	}
	return conditions
}
