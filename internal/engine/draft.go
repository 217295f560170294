package engine

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/lanceflow/lanceflow/dataset"
	"github.com/lanceflow/lanceflow/expr"
	"github.com/lanceflow/lanceflow/internal/arrowx"
	"github.com/lanceflow/lanceflow/internal/definition"
	"github.com/lanceflow/lanceflow/internal/failure"
	"github.com/lanceflow/lanceflow/internal/ledger"
	"github.com/lanceflow/lanceflow/internal/protocol"
	"github.com/lanceflow/lanceflow/internal/sink"
	"github.com/lanceflow/lanceflow/internal/text"
	"github.com/lanceflow/lanceflow/pipeline"
)

// draft is a stage's plan before anything is written.
type draft struct {
	header
	shards []dataset.Shard
	// source is the dataset as it was opened, reads the columns taken from it, and rows what the steps give.
	source *dataset.Dataset
	reads  []string
	rows   *arrow.Schema
	sink   *sink.Sink
}

// earlierPlan is what planning again takes over from the stage's last plan.
type earlierPlan struct {
	header *header
	shards []dataset.Shard
}

func (e *Engine) lastPlan(ctx context.Context, stage *ledger.Stage) (earlierPlan, error) {
	var earlier earlierPlan
	if stage == nil {
		return earlier, nil
	}
	number, err := stage.LatestPlan(ctx)
	if number == 0 || err != nil {
		return earlier, err
	}
	stored, err := ledger.LoadPlan[header](ctx, stage, number)
	var entries []entry
	if err == nil {
		earlier.header = &stored.Header
		entries, err = e.entries(ctx, stage, stored.Pages, 0, stored.Header.Shards)
	}
	if err != nil && !ledger.Lost(err) { // without it, receipts are still found by their keys
		return earlier, err
	}
	for _, entry := range entries {
		earlier.shards = append(earlier.shards, *entry.Shard)
	}
	return earlier, nil
}

// draftSource pins and divides a stage's source, and checks the steps against it.
func draftSource(ctx context.Context, request protocol.PlanRequest, earlier earlierPlan) (*draft, error) {
	stage := request.Stage
	d := &draft{header: header{Stage: stage, Pin: request.Pin}}
	var err error
	if d.source, err = openSource(ctx, request, earlier.header); err != nil {
		return nil, err
	}
	options, input, err := d.scan(ctx)
	if err != nil {
		return nil, err
	}
	scanner, err := d.source.Scanner(options)
	if err != nil {
		return nil, err
	}
	sizes := dataset.ShardOptions{
		NumShards: stage.Read.NumShards, TargetBytes: int64(stage.Read.TargetShardBytes), TargetRows: stage.Read.TargetShardRows,
		Keep: earlier.shards, IgnoreDeletions: d.addsColumns(),
	}
	planned, err := scanner.Plan(ctx, sizes)
	if err != nil {
		return nil, err
	}
	d.Source, d.shards, d.Shards, d.Scan = planned.Source, planned.Shards, len(planned.Shards), planned.Stats
	d.reads = append(append([]string{}, arrowx.FieldNames(d.Source.Schema())...), expr.Columns(options.Filter)...)
	if ignored := d.source.Ignored(); len(ignored) > 0 {
		d.Warnings = append(d.Warnings, fmt.Sprintf("passed over %d files that are not %s, such as %s",
			len(ignored), d.source.Format(), text.Shorten(strings.Join(ignored[:min(len(ignored), 3)], ", "), 500)))
	}
	input = cmp.Or(input, d.Source.Schema())
	program, err := compile(stage, input)
	if err != nil {
		return nil, err
	}
	d.Input, d.rows = arrowx.MarshalSchema(input), program.Schema()
	return d, nil
}

// scan says what to read. Of a Lance dataset, whose columns are known by now, it reads only those that
// the steps use: the others cost nothing, and may be rewritten meanwhile. It then returns the steps' input too.
func (d *draft) scan(ctx context.Context) (dataset.ScanOptions, *arrow.Schema, error) {
	if d.source.Version() == 0 {
		if d.addsColumns() {
			return dataset.ScanOptions{}, nil, failure.Invalid.Errorf("add_columns needs a Lance dataset, and %s is not one", d.Stage.Write.URI)
		}
		options, err := scanOptions(d.Stage, nil)
		return options, nil, err
	}
	schema, err := d.source.Schema(ctx)
	if err != nil {
		return dataset.ScanOptions{}, nil, err
	}
	return scanKnown(d.Stage, schema)
}

func scanKnown(stage pipeline.Stage, schema *arrow.Schema) (options dataset.ScanOptions, input *arrow.Schema, err error) {
	if options, err = scanOptions(stage, schema); err != nil {
		return options, nil, err
	}
	if input, err = project(schema, stage.Read.Columns, "read.columns"); err != nil {
		return options, nil, err
	}
	program, err := compile(stage, input)
	if err != nil {
		return options, nil, err
	}
	options.Columns = append([]string{}, program.Columns()...)
	return options, input, nil
}

// planSink checks the target as it is now.
func (d *draft) planSink(ctx context.Context) (err error) {
	if d.sink, err = sink.Plan(ctx, d.Stage.Write, d.rows, sink.Basis{Version: d.Source.Version(), Inputs: d.reads}); err != nil {
		return err
	}
	d.Sink, d.Warnings = d.sink.Layout(), append(d.Warnings, d.sink.Warnings()...)
	if !slices.ContainsFunc(d.shards, func(shard dataset.Shard) bool { return shard.Rows() != 0 }) {
		if err := refuseEmpty(d.Stage, 0, 0); err != nil {
			return err
		}
	}
	if limit := d.Stage.Read.MaxRows; strict(d.Stage) && limit > 0 {
		var live int64
		for _, fragment := range d.source.Fragments() {
			live += fragment.Rows
		}
		return refuseOmitted(live - min(limit, live))
	}
	return nil
}

func draftStage(ctx context.Context, request protocol.PlanRequest, earlier earlierPlan) (*draft, error) {
	d, err := draftSource(ctx, request, earlier)
	if err != nil {
		return nil, err
	}
	return d, d.planSink(ctx)
}

// sharedKey covers all that decides an entry's output, apart from its source rows.
func (d *draft) sharedKey() string {
	return ledger.Digest(definition.UntunedSteps(d.Stage.Steps), d.sink.Fingerprint())
}
