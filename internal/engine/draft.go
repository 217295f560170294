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
	"github.com/lanceflow/lanceflow/internal/storage"
	"github.com/lanceflow/lanceflow/internal/text"
	"github.com/lanceflow/lanceflow/pipeline"
)

// draft is a stage's plan before anything is written.
type draft struct {
	header
	shards []dataset.Shard
	// byFragment divides the add-columns shards that have several fragments.
	byFragment map[uint64]*dataset.Shard
	// source is the dataset as it was opened, reads the columns taken from it, and rows what the steps give.
	source *dataset.Dataset
	reads  []string
	rows   *arrow.Schema
	sink   *sink.Sink
	// earlier are the job's stages so far.
	earlier begun
	// setVersion is that of a set of files which the stage overwrites and may read, from before it was listed.
	setVersion uint64
}

// earlierPlan is what planning again takes over from the stage's last plan.
type earlierPlan struct {
	stage  *ledger.Stage
	header *header
	// finished are the shards that have receipts.
	shards, finished []dataset.Shard
	// failed is set if work on it failed, and stalled if it was a resume that finished no shard.
	failed, stalled bool
}

func (e *Engine) lastPlan(ctx context.Context, stages begun, definition pipeline.Stage) (earlier earlierPlan, err error) {
	place, err := stages.place(ctx, definition)
	if place.current == nil || err != nil {
		return earlier, err
	}
	stage := place.current.stage
	earlier.stage = stage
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
	if earlier.failed, err = stage.HasFailed(ctx, number); err != nil {
		return earlier, err
	}
	receipts, err := stage.Receipts(ctx)
	earlier.stalled = number > 1
	for _, entry := range entries {
		earlier.shards = append(earlier.shards, *entry.Shard)
		for _, unit := range entry.units() {
			if generation, found := receipts[unit.Receipt.Key]; found {
				earlier.finished = append(earlier.finished, *unit.Shard)
				earlier.stalled = earlier.stalled && (unit.Reused != nil || generation < unit.Receipt.Generation)
			}
		}
	}
	return earlier, err
}

// kept returns the shards that stay as they are. Unfinished ones may have checkpoints, but give way to new sizes.
func (p earlierPlan) kept(read pipeline.Read) []dataset.Shard {
	sizes := func(r pipeline.Read) [3]int64 {
		return [3]int64{int64(r.NumShards), int64(r.TargetShardBytes), r.TargetShardRows}
	}
	if p.header != nil && sizes(p.header.Stage.Read) != sizes(read) {
		return p.finished
	}
	return p.shards
}

// sameInput hides the columns that others have added since an add-columns stage began.
// A map without inputs would take them in, and every shard would have to run again.
func (p earlierPlan) sameInput(stage pipeline.Stage, schema *arrow.Schema) (pipeline.Stage, error) {
	uses := func(s pipeline.Stage) string {
		return ledger.Digest(s.Read.Columns, definition.UntunedSteps(s.Steps), s.Write.Columns)
	}
	if p.header == nil || !p.header.addsColumns() || stage.Read.Columns != nil || uses(p.header.Stage) != uses(stage) {
		return stage, nil
	}
	input, err := arrowx.UnmarshalSchema(p.header.Input)
	if err == nil {
		stage.Read.Columns = slices.DeleteFunc(arrowx.FieldNames(input), func(name string) bool { return !schema.HasField(name) })
	}
	return stage, err
}

// draftSource pins and divides a stage's source, and checks the steps against it.
func draftSource(ctx context.Context, request protocol.PlanRequest, stages begun, earlier earlierPlan) (_ *draft, err error) {
	stage := request.Stage
	d := &draft{header: header{Stage: stage, Position: request.Position, Pin: request.Pin}, earlier: stages}
	if write := stage.Write; d.overwrites() && write.Format == pipeline.FormatLanceFiles &&
		slices.ContainsFunc(stage.Read.URI, func(uri string) bool { return reaches(storage.Real(uri), storage.Real(write.URI)) }) {
		if d.setVersion, err = sink.Version(ctx, write); err != nil {
			return nil, err
		}
	}
	var isPinned bool
	if d.source, isPinned, err = openSource(ctx, request, earlier); err != nil {
		return nil, err
	}
	options, input, err := d.scan(ctx, earlier)
	if err != nil {
		return nil, err
	}
	scanner, err := d.source.Scanner(options)
	if err != nil {
		return nil, err
	}
	sizes := dataset.ShardOptions{
		NumShards: stage.Read.NumShards, TargetBytes: int64(stage.Read.TargetShardBytes), TargetRows: stage.Read.TargetShardRows,
		Keep: earlier.kept(stage.Read), IgnoreDeletions: d.addsColumns(),
	}
	planned, err := scanner.Plan(ctx, sizes)
	if err != nil {
		return nil, err
	}
	if table := planned.Source.TableURI(); d.addsColumns() && !storage.SamePlace(table, stage.Write.URI) {
		return nil, failure.Invalid.Errorf("read.version: the tag %q is on a branch, and columns computed there cannot be added to the main line; "+
			"to add them to the branch, read and write %s", stage.Read.Version, table)
	}
	d.Source, d.shards, d.Shards, d.Scan = planned.Source, planned.Shards, len(planned.Shards), planned.Stats
	if d.addsColumns() && slices.ContainsFunc(d.shards, func(shard dataset.Shard) bool { return len(shard.Fragments()) > 1 }) {
		if d.byFragment, err = shardPerFragment(ctx, scanner); err != nil {
			return nil, err
		}
	}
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
	if err := d.recordInput(); err != nil || d.addsColumns() { // which counts the rows that it leaves as pending
		return d, err
	}
	if version := d.Source.Version(); d.Pin != 0 && version != d.Pin && stage.Read.Version == "" && !d.readsTarget() {
		d.Warnings = append(d.Warnings, fmt.Sprintf("it reads version %d of %s, having failed on version %d, which an earlier stage committed", version, d.Read.Table, d.Pin))
	}
	if isPinned {
		err = d.noteDrift(ctx)
	}
	return d, err
}

func shardPerFragment(ctx context.Context, scanner *dataset.Scanner) (map[uint64]*dataset.Shard, error) {
	planned, err := scanner.Plan(ctx, dataset.ShardOptions{IgnoreDeletions: true})
	if err != nil {
		return nil, err
	}
	shards := map[uint64]*dataset.Shard{}
	for _, shard := range planned.Shards {
		shards[shard.Fragments()[0]] = &shard
	}
	return shards, nil
}

// scan says what to read. Of a Lance dataset, whose columns are known by now, it reads only those that
// the steps use: the others cost nothing, and may be rewritten meanwhile. It then returns the steps' input too.
func (d *draft) scan(ctx context.Context, earlier earlierPlan) (options dataset.ScanOptions, input *arrow.Schema, err error) {
	if d.source.Version() == 0 {
		if d.addsColumns() {
			return options, nil, failure.Invalid.Errorf("add_columns needs a Lance dataset, and %s is not one", d.Stage.Write.URI)
		}
		options, err = scanOptions(d.Stage.Read)
		return options, nil, err
	}
	schema, err := d.source.Schema(ctx)
	if err != nil {
		return options, nil, err
	}
	stage, err := earlier.sameInput(d.Stage, schema)
	if err != nil {
		return options, nil, err
	}
	if options, input, err = scanKnown(stage, schema); err != nil {
		return options, nil, err
	}
	conditions, err := sink.MissingRows(ctx, stage.Write, d.source.Version(), schema)
	if len(conditions) > 0 {
		if !options.Filter.IsZero() {
			conditions = append(conditions, options.Filter)
		}
		options.Filter = expr.And(conditions...)
	}
	return options, input, err
}

func scanKnown(stage pipeline.Stage, schema *arrow.Schema) (options dataset.ScanOptions, input *arrow.Schema, err error) {
	if options, err = scanOptions(stage.Read); err != nil {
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
func (d *draft) planSink(ctx context.Context) error {
	basis, err := d.basis(ctx)
	if err != nil {
		return err
	}
	if d.sink, err = sink.Plan(ctx, d.Stage.Write, d.rows, basis); err != nil {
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

func (e *Engine) draftStage(ctx context.Context, request protocol.PlanRequest, stages begun) (*draft, error) {
	earlier, err := e.lastPlan(ctx, stages, request.Stage)
	if err != nil {
		return nil, err
	}
	d, err := draftSource(ctx, request, stages, earlier)
	if err != nil {
		return nil, err
	}
	return d, d.planSink(ctx)
}

// sharedKey covers all that decides an entry's output, apart from its source rows.
func (d *draft) sharedKey() string {
	return ledger.Digest(definition.UntunedSteps(d.Stage.Steps), d.sink.Fingerprint())
}
