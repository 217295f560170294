// Package columns is the kind of stage that adds columns to the rows of a Lance dataset, or gives them new values.
//
// Its first phase computes rows. A shard of whole fragments writes their files, and one of a range writes a part.
// In the second phase, an assembly writes the file of each fragment that has parts, or that only the fill reaches.
// A plan that carries earlier results to rows that have moved begins with two more phases.
package columns

import (
	"context"
	"encoding/json"
	"sync"

	"github.com/lanceflow/lanceflow/internal/foundation/rowset"
	"github.com/lanceflow/lanceflow/internal/job/columnfile"
	"github.com/lanceflow/lanceflow/internal/job/definition"
	"github.com/lanceflow/lanceflow/internal/job/flow"
	"github.com/lanceflow/lanceflow/internal/job/kind"
	"github.com/lanceflow/lanceflow/internal/job/ledger"
	"github.com/lanceflow/lanceflow/internal/job/shuffle"
	"github.com/lanceflow/lanceflow/lanceio"
	"github.com/lanceflow/lanceflow/pipeline"
)

// Kind implements [kind.Kind].
type Kind struct{}

type plan struct {
	flow.Plan
	Sink layout `json:"sink"`
	// Steady are the IDs of the fragments that all the stage's plans have had. Early plans lack it.
	Steady *rowset.Set `json:"steady,omitempty"`
	// StepsPhase is the phase that computes. BlobsVersion is the oldest in which the phases before it read blobs, or 0.
	StepsPhase   int    `json:"steps_phase,omitempty"`
	BlobsVersion uint64 `json:"blobs_version,omitempty"`

	files *columnfile.Layout
	// draft and computing, the shards of that phase, are set until the plan is stored.
	draft     *flow.Draft
	computing []kind.Shard
	tasks     kind.Lazy[*tasks]
	pairs     kind.Lazy[[]shuffle.File]

	mu        sync.Mutex
	pinned    *lanceio.Dataset
	fragments map[uint64]lanceio.Fragment
	latest    latestLook
}

// layout is what planning decided about the target.
type layout struct {
	Rows    []byte             `json:"rows"`
	Dataset *lanceio.WritePlan `json:"dataset"`
	// Existing are the columns that the dataset has already.
	Existing []string `json:"existing,omitempty"`
}

func (p *plan) attach() (err error) {
	if p.files, err = columnfile.NewLayout(p.Stage.Write, p.Sink.Dataset, p.Sink.Existing); err != nil {
		return err
	}
	return p.Attach(flow.DatasetTarget(p.Sink.Rows, p.Sink.Dataset))
}

// Describe implements [kind.Plan].
func (p *plan) Describe() kind.Description {
	d := p.Plan.Describe()
	d.SourcePhase, d.StepsPhase, d.EarlierVersion = p.StepsPhase, p.StepsPhase, p.BlobsVersion
	return d
}

// base returns the version that the columns are computed for.
func (p *plan) base(ctx context.Context) (*lanceio.Dataset, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.pinned == nil {
		base, err := lanceio.Open(ctx, p.Stage.Write.URI, lanceio.AtVersion(p.Sink.Dataset.ReadVersion()))
		if err != nil {
			return nil, err
		}
		p.setBase(base)
	}
	return p.pinned, nil
}

func (p *plan) setBase(base *lanceio.Dataset) {
	p.pinned, p.fragments = base, map[uint64]lanceio.Fragment{}
	for _, fragment := range base.Fragments() {
		p.fragments[fragment.ID] = fragment
	}
}

func (p *plan) newColumnWriter(ctx context.Context, attempt kind.Attempt, fragment uint64, read *columnfile.ReadRows) (*columnfile.Writer, error) {
	base, err := p.base(ctx)
	if err != nil {
		return nil, err
	}
	return p.files.NewWriter(ctx, attempt, base, p.fragments[fragment], read)
}

// needsAllRows reports whether an omitted row fails the stage.
func (p *plan) needsAllRows() bool { return p.Stage.Write.Mode.AddColumns == nil }

// fillKey stands for the fill, which the units' keys leave out. It is empty for null.
func (p *plan) fillKey() string {
	if options := p.Stage.Write.Mode.AddColumns; options != nil && options.Fill != nil {
		return definition.Hash(options.Fill)
	}
	return ""
}

// Draft implements [kind.Kind].
func (Kind) Draft(ctx context.Context, request kind.Request) (*kind.Draft, error) {
	return flow.DraftStage(ctx, request, writes{})
}

// Load implements [kind.Kind].
func (Kind) Load(stored json.RawMessage) (kind.Plan, error) {
	p := &plan{}
	if err := ledger.Decode(stored, p); err != nil {
		return nil, err
	}
	return p, p.attach()
}

// Review implements [kind.Kind].
func (Kind) Review(ctx context.Context, skipped kind.Skipped, result *pipeline.StageResult) {
	flow.ReviewDataset(ctx, skipped, result)
}
