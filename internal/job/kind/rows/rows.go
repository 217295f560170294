// Package rows is the kind of stage that creates, overwrites or appends to a Lance dataset.
package rows

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/job/flow"
	"github.com/lanceflow/lanceflow/internal/job/kind"
	"github.com/lanceflow/lanceflow/internal/job/kind/files"
	"github.com/lanceflow/lanceflow/internal/job/lancetarget"
	"github.com/lanceflow/lanceflow/internal/job/ledger"
	"github.com/lanceflow/lanceflow/internal/job/protocol"
	"github.com/lanceflow/lanceflow/internal/job/provenance"
	"github.com/lanceflow/lanceflow/lanceio"
	"github.com/lanceflow/lanceflow/pipeline"
)

// Kind implements [kind.Kind].
type Kind struct{}

type plan struct {
	flow.Plan
	Sink layout `json:"sink"`

	// draft is set until the plan is stored.
	draft *flow.Draft
}

// layout is what planning decided about the target.
type layout struct {
	Rows    []byte             `json:"rows"`
	Dataset *lanceio.WritePlan `json:"dataset"`
}

// Draft implements [kind.Kind].
func (Kind) Draft(ctx context.Context, request kind.Request) (*kind.Draft, error) {
	return flow.DraftStage(ctx, request, &writes{})
}

// Load implements [kind.Kind].
func (Kind) Load(stored json.RawMessage) (kind.Plan, error) {
	p := &plan{}
	if err := ledger.Decode(stored, p); err != nil {
		return nil, err
	}
	return p, p.Attach(flow.DatasetTarget(p.Sink.Rows, p.Sink.Dataset))
}

// Find implements [kind.Kind].
func (Kind) Find(ctx context.Context, stage *ledger.Stage, claim ledger.Claim) (*kind.Landed, error) {
	return lancetarget.Find(ctx, lanceio.FindRowsCommit, stage, claim)
}

// Properties implements [kind.Kind].
func (Kind) Properties(ctx context.Context, stage *ledger.Stage, _ ledger.Claim, version uint64) (map[string]string, bool, error) {
	history, err := lancetarget.HistorySince(ctx, stage.Target(), version-1)
	return history.Properties(stage), true, err
}

// Review implements [kind.Kind].
func (Kind) Review(ctx context.Context, skipped kind.Skipped, result *pipeline.StageResult) {
	flow.ReviewDataset(ctx, skipped, result)
}

// writes holds the table that Open has found for an append.
type writes struct{ table *lanceio.Dataset }

func (w *writes) Open(ctx context.Context, request kind.Request) (*flow.Draft, error) {
	pin, err := flow.PinOf(request)
	if err != nil {
		return nil, err
	}
	// An overwrite from an older version of its target would undo the commits since.
	pin.Released = pin.Released || overwritesLatest(request.Stage)
	if request.Stage.Write.Mode.Kind != pipeline.ModeAppend {
		return flow.DivideAt(ctx, pin, flow.Selection{})
	}
	if err := w.openTable(ctx, request.Stage.Write.URI); err != nil {
		return nil, err
	}
	return flow.DivideAt(ctx, pin, flow.Selection{Types: flow.TypesIn(request, w.table, nil), KeepsCastable: true, AllowBlank: true})
}

func (w *writes) Plan(ctx context.Context, d *flow.Draft, incoming *arrow.Schema) (_ kind.Work, _ *arrow.Schema, err error) {
	write := d.Stage.Write
	params := lancetarget.Params(write.Params)
	if params.ReadVersion, err = basis(ctx, d); err != nil {
		return nil, nil, err
	}
	params.RequireUnchanged = params.ReadVersion != 0
	p := &plan{Plan: d.Plan, Sink: layout{Rows: arrowx.MarshalSchema(cmp.Or(d.Rows, arrow.NewSchema(nil, nil)))}, draft: d}
	if write.Mode.Kind == pipeline.ModeAppend {
		p.Sink.Dataset, err = w.planAppend(ctx, write, incoming, params)
	} else {
		p.Sink.Dataset, err = lanceio.PlanWrite(ctx, write.URI, lanceio.Mode(write.Mode.Kind), incoming, params)
	}
	if err != nil {
		return nil, nil, err
	}
	if p.Sink.Dataset.ReadVersion() == 0 {
		if err := files.RefuseSet(ctx, write.URI); err != nil {
			return nil, nil, err
		}
	}
	p.Warnings = append(p.Warnings, p.Sink.Dataset.Warnings()...)
	return p, p.Sink.Dataset.Schema(), p.Attach(flow.DatasetTarget(p.Sink.Rows, p.Sink.Dataset))
}

func (*writes) Forecast(write pipeline.Write, incoming *arrow.Schema, before kind.Forecast) (*arrow.Schema, *kind.Forecast, error) {
	return flow.ForecastRows(write, incoming, before)
}

func (p *plan) Phase(_ context.Context, earlier [][]kind.Shard) ([]kind.Shard, error) {
	// The last two values are part of every stored key.
	return p.draft.OnePhase(earlier, p.draft.SharedKey(p.Sink.Dataset.Fingerprint(), nil, false)), nil
}

func (p *plan) Run(ctx context.Context, unit kind.Unit, attempt kind.Attempt) (kind.Receipt, error) {
	w, err := p.Sink.Dataset.NewWriter(ctx, attempt.Name, lancetarget.WriterOptions(p.Stage.Write.IO, attempt.Index))
	if err != nil {
		return nil, err
	}
	return p.RunShard(ctx, unit.(*flow.Shard), attempt, fragmentWriter{w}, flow.RunOptions{})
}

// fragmentWriter writes one fragment or several.
type fragmentWriter struct{ *lanceio.Writer }

func (w fragmentWriter) Finish(output *flow.Output) (err error) {
	output.Files, err = w.Close()
	return err
}

// ExplainGap puts lost files down to Lance's clean-up if the dataset has moved on, since that spares files newer than its latest version.
func (p *plan) ExplainGap(ctx context.Context, _ []kind.Unit, onlyFiles bool, gap error) error {
	if onlyFiles && p.Stage.Read.Version == "" {
		if latest, _ := lancetarget.Version(ctx, p.Stage.Write.URI); latest > p.Sink.Dataset.ReadVersion() {
			return protocol.PlanOutdated.Errorf("%w", gap)
		}
	}
	return gap
}

func (p *plan) Commit(ctx context.Context, stage *ledger.Stage, _ []kind.Unit, receipts []kind.Receipt, properties map[string]string) (kind.Landed, error) {
	extent := provenance.Table
	if p.Stage.Write.Mode.Kind == pipeline.ModeAppend {
		extent = provenance.Some
	}
	metadata, err := lancetarget.Provenance(ctx, p.Sink.Dataset, p.Stage, extent)
	if err != nil {
		return kind.Landed{}, err
	}
	landed, err := lancetarget.Commit(ctx, p.Sink.Dataset, stage, lanceio.Change{Files: flow.Files(receipts), Metadata: metadata}, properties)
	_, refused := errors.AsType[*kind.Refusal](err)
	overwritesSource := p.Stage.Write.Mode.Kind == pipeline.ModeOverwrite && flow.ReadsTarget(p.Stage)
	switch {
	case !refused || !failure.Conflict.Is(err) || !overwritesSource:
		return landed, err
	case p.Stage.Read.Version != "":
		return landed, fmt.Errorf("%w; nothing was published: remove read.version to keep that commit, or run again to replace it", err)
	}
	return landed, fmt.Errorf("%w; nothing was published, and the next run starts from the latest version", err)
}
