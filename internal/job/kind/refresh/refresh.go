// Package refresh is the kind of stage that keeps columns equal to what its steps give for each row's present inputs.
//
// A state column says from what each row's outputs were computed, so the table is its own cache. The phases scan for
// stale rows, seek results with their keys, match the two, compute one row for each key that is left, and write.
// Only keys are shuffled, and only the computing phase runs the steps.
package refresh

import (
	"context"
	"encoding/json"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/lanceflow/lanceflow/expr"
	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/rowkey"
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
	Rows    []byte             `json:"rows"`
	Dataset *lanceio.WritePlan `json:"dataset"`
	// State names the state column. Existing are the columns to write that the table has, and keeps.
	State    string   `json:"state"`
	Existing []string `json:"existing,omitempty"`
	Dropped  []string `json:"dropped,omitempty"`
	// Inputs are the columns that the steps read, in order of name, and Steps a digest of all else that decides a result.
	Inputs []string   `json:"inputs"`
	Steps  rowkey.Key `json:"steps"`
	// Keeps is set when values of unknown origin are taken as current, and IsProven when these steps have committed before.
	Keeps    bool `json:"keeps,omitempty"`
	IsProven bool `json:"proven,omitempty"`
	// LeavesUnknown is set if such values may lie outside the filter. LastFill is the hash of the fill that those rows were given.
	LeavesUnknown bool   `json:"leaves_unknown,omitempty"`
	LastFill      uint64 `json:"last_fill,omitempty"`
	// Probed are the fragments that planning has read and found current.
	Probed map[uint64]standing `json:"probed,omitempty"`
	// LastCommitted is the earlier version in which results are sought, or 0.
	LastCommitted uint64 `json:"last_committed,omitempty"`
	// Basis stands for all that decides which rows are stale.
	Basis string `json:"basis"`
	// StepsPhase is the phase that computes. It has Computing shards, of which ComputingReused were finished at planning.
	StepsPhase      int `json:"steps_phase,omitempty"`
	Computing       int `json:"computing,omitempty"`
	ComputingReused int `json:"computing_reused,omitempty"`

	// phases is set until the plan is stored, and so is blobBytes, which scanning reads beside the data files.
	phases    [][]*shard
	blobBytes int64

	files  *columnfile.Layout
	filter expr.Expr
	// values are the columns to write but the state, and outputs those of them that are no error column, in order of name.
	values  *arrow.Schema
	outputs []string
	// fillHash and nullHash are the hashes of the outputs of a row that is filled, and of one that nobody wrote.
	fillHash, nullHash uint64

	base   kind.Lazy[*lanceio.Dataset]
	shards kind.Lazy[*layout]
	sieve  kind.Lazy[shuffle.Sieve]
	// scans and matches are the receipts of those tasks.
	scans, matches kind.Lazy[[]*receipt]
}

func (p *plan) options() *pipeline.AddColumns { return p.Stage.Write.Mode.AddColumns }

func (p *plan) attach() (err error) {
	if p.files, err = columnfile.NewLayout(p.Stage.Write, p.Dataset, p.Existing); err != nil {
		return err
	}
	if filter := p.Stage.Read.Filter; filter != "" {
		if p.filter, err = expr.Parse(string(filter)); err != nil {
			return err
		}
	}
	var values []arrow.Field
	for _, name := range p.Stage.Write.Columns {
		stored, _ := p.Dataset.Schema().FieldsByName(name)
		values = append(values, arrow.Field{Name: name, Type: stored[0].Type, Nullable: true})
	}
	p.values, p.outputs = arrow.NewSchema(values, nil), outputsOf(p.Stage)
	var fills, nulls []arrow.Array
	for _, name := range p.outputs {
		fill := p.files.Fill(name)
		fills, nulls = append(fills, fill), append(nulls, p.files.Storable(name, arrowx.Nulls(nil, fill.DataType(), 1)))
	}
	p.fillHash, p.nullHash = hashRows(fills, 1)[0], hashRows(nulls, 1)[0]
	target := flow.DatasetTarget(p.Rows, p.Dataset)
	target.Dropped = p.Dropped
	return p.Attach(target)
}

// outputsOf leaves out the error columns, so that adding one to a stage costs no call.
func outputsOf(stage pipeline.Stage) []string {
	causes := definition.ErrorColumns(stage)
	return slices.DeleteFunc(slices.Sorted(slices.Values(stage.Write.Columns)), func(name string) bool { return slices.Contains(causes, name) })
}

// retriesFailed reports whether a row on which a transform has failed is stale.
func (p *plan) retriesFailed() bool {
	tolerates := func(m *pipeline.Map) bool { return m.OnError == pipeline.OnErrorSkip || m.ErrorColumn != "" }
	return p.options().RetryFailed || !slices.ContainsFunc(definition.Maps(p.Stage), tolerates)
}

// table returns the version that the plan is for.
func (p *plan) table(ctx context.Context) (*lanceio.Dataset, error) {
	return p.base.Get(func() (*lanceio.Dataset, error) {
		return lanceio.Open(ctx, p.Stage.Write.URI, lanceio.AtVersion(p.Dataset.ReadVersion()))
	})
}

// open returns a version of the table.
func (p *plan) open(ctx context.Context, version uint64) (*lanceio.Dataset, error) {
	if version == p.Dataset.ReadVersion() {
		return p.table(ctx)
	}
	return lanceio.Open(ctx, p.Stage.Write.URI, lanceio.AtVersion(version))
}

// Describe implements [kind.Plan].
func (p *plan) Describe() kind.Description {
	d := p.Plan.Describe()
	d.StepsPhase, d.EarlierVersion = p.StepsPhase, p.LastCommitted
	return d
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
