// Package deletion is the kind of stage that removes the rows of a table that come out of its steps.
package deletion

import (
	"context"
	"encoding/json"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/foundation/storage"
	"github.com/lanceflow/lanceflow/internal/job/definition"
	"github.com/lanceflow/lanceflow/internal/job/flow"
	"github.com/lanceflow/lanceflow/internal/job/kind"
	"github.com/lanceflow/lanceflow/internal/job/kind/mutation"
	"github.com/lanceflow/lanceflow/internal/job/lancetarget"
	"github.com/lanceflow/lanceflow/lanceio"
	"github.com/lanceflow/lanceflow/pipeline"
)

// Kind implements [kind.Kind].
type Kind struct{ mutation.Commits }

type plan struct {
	mutation.Plan
	// Epoch is the version from which receipts hold. A restore can bring back rows that they never saw.
	Epoch uint64 `json:"epoch"`
}

// Draft implements [kind.Kind].
func (Kind) Draft(ctx context.Context, request kind.Request) (*kind.Draft, error) {
	draft, err := flow.DraftStage(ctx, request, writes{})
	if err == nil {
		draft.Preview.Output, draft.Preview.Changes = nil, &kind.Changes{Inserted: new(int64(0)), Updated: new(int64(0))}
	}
	return draft, err
}

// Load implements [kind.Kind].
func (Kind) Load(stored json.RawMessage) (kind.Plan, error) {
	p := &plan{}
	return p.Load(stored, p)
}

type writes struct{}

func (writes) Open(ctx context.Context, request kind.Request) (*flow.Draft, error) {
	stage := request.Stage
	pin, err := flow.PinOf(request)
	if err != nil {
		return nil, err
	}
	// Only a transform's finished work, or a version that this run has committed, is a reason to stay behind.
	isFirstPlanOfRun, hasWork := request.Awaited != nil, request.Last != nil && len(definition.Maps(stage)) > 0
	pin.Released = pin.Released || stage.Read.Version == "" && (request.Follow || isFirstPlanOfRun && !hasWork)
	d, err := flow.DivideAt(ctx, pin, flow.Selection{IgnoreDeletions: true, JoinsFragments: true, Shape: flow.NoColumns})
	switch {
	case err != nil:
		return nil, err
	case d.Source.Version() == 0:
		return nil, failure.Invalid.Errorf("delete needs a Lance dataset, and %s is not one", stage.Write.URI)
	case !storage.SamePlace(d.Source.TableURI(), stage.Write.URI):
		return nil, failure.Invalid.Errorf("read.version: the tag %q is on a branch; to delete there, read and write %s", stage.Read.Version, d.Source.TableURI())
	}
	return d, nil
}

func (writes) Plan(ctx context.Context, d *flow.Draft, _ *arrow.Schema) (kind.Work, *arrow.Schema, error) {
	var version uint64
	if d.Source != nil { // or else it waits for a stage that writes into the table's folder
		version = d.Source.Version()
	}
	table, err := lanceio.Open(ctx, d.Stage.Write.URI, lanceio.AtVersion(version))
	if err != nil {
		return nil, nil, err
	}
	p := &plan{Epoch: table.Version()}
	if d.Request.Last != nil {
		if last, ok := d.Request.Last.Plan.(*plan); ok && last.Dataset.ReadVersion() <= table.Version() {
			history, err := lancetarget.HistoryOf(ctx, table, last.Dataset.ReadVersion())
			if err != nil {
				return nil, nil, err
			} else if !history.Has("Restore") {
				p.Epoch = last.Epoch
			}
		}
	}
	stored, err := p.Prepare(ctx, d, nil, table, nil)
	return p, stored, err
}

func (writes) Forecast(_ pipeline.Write, _ *arrow.Schema, before kind.Forecast) (*arrow.Schema, *kind.Forecast, error) {
	return nil, &before, nil
}

func (p *plan) Phase(_ context.Context, earlier [][]kind.Shard) ([]kind.Shard, error) {
	return p.Phases(earlier, p.Epoch, nil), nil
}

func (p *plan) Run(ctx context.Context, unit kind.Unit, attempt kind.Attempt) (kind.Receipt, error) {
	w := &addressWriter{}
	written, err := p.RunShard(ctx, &unit.(*mutation.Shard).Shard, attempt, w, flow.RunOptions{Addresses: true})
	return &mutation.Receipt{Receipt: *written, Deleted: w.rows}, err
}

// addressWriter keeps the last column of each batch.
type addressWriter struct{ rows lanceio.RowSet }

func (w *addressWriter) Write(batch arrow.RecordBatch) error {
	for _, address := range batch.Column(int(batch.NumCols()) - 1).(*array.Uint64).Uint64Values() {
		w.rows.Add(address)
	}
	return nil
}

func (*addressWriter) Finish(*flow.Output) error { return nil }
func (*addressWriter) Abort()                    {}
