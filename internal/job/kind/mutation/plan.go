// Package mutation is what the kinds of stage that change a table's rows share: sync, merge and delete.
//
// Their first phase passes the source through the steps, and does not depend on the table's rows. The later phases work out
// what that means for one version of the table. So when a commit cannot get past someone else's, a new plan repeats only those.
package mutation

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/location"
	"github.com/lanceflow/lanceflow/internal/job/filelist"
	"github.com/lanceflow/lanceflow/internal/job/flow"
	"github.com/lanceflow/lanceflow/internal/job/kind"
	"github.com/lanceflow/lanceflow/internal/job/kind/files"
	"github.com/lanceflow/lanceflow/internal/job/lancetarget"
	"github.com/lanceflow/lanceflow/internal/job/ledger"
	"github.com/lanceflow/lanceflow/internal/job/protocol"
	"github.com/lanceflow/lanceflow/lanceio"
	"github.com/lanceflow/lanceflow/pipeline"
)

// Plan is the part of a [kind.Plan] that concerns the table. A kind's own plan embeds it.
type Plan struct {
	flow.Plan
	// Rows is the schema that leaves the steps.
	Rows    []byte             `json:"rows"`
	Dataset *lanceio.WritePlan `json:"dataset"`
	// Files is set if the stage keeps a list of them.
	Files *pipeline.FileCounts `json:"files,omitempty"`

	// Draft is set until the plan is stored.
	Draft *flow.Draft `json:"-"`

	table kind.Lazy[*lanceio.Dataset]
}

// Latest opens a table, or returns nil if there is none.
func Latest(ctx context.Context, uri string) (*lanceio.Dataset, error) {
	table, err := lanceio.Open(ctx, uri)
	if errors.Is(err, lanceio.ErrNotFound) {
		return nil, files.RefuseSet(ctx, uri)
	}
	return table, err
}

// Prepare plans the write of a draft's rows to a version of the table, which is nil if there is none. It returns the stored columns.
func (p *Plan) Prepare(ctx context.Context, d *flow.Draft, incoming *arrow.Schema, table *lanceio.Dataset, drop []string) (_ *arrow.Schema, err error) {
	p.Plan, p.Draft = d.Plan, d
	params := lancetarget.Params(d.Stage.Write.Params)
	if params.DropColumns = drop; table != nil {
		params.ReadVersion = table.Version()
		p.table.Set(table)
		if err := checkTypes(d, incoming, flow.StoredSchema(table), drop); err != nil {
			return nil, err
		}
	}
	if p.Dataset, err = lanceio.PlanWrite(ctx, d.Stage.Write.URI, lanceio.Update, incoming, params); err != nil {
		return nil, err
	} else if table == nil && p.Dataset.ReadVersion() != 0 {
		return nil, fmt.Errorf("%s was created while the stage was being planned", d.Stage.Write.URI) // which a retry cures
	}
	if p.Warnings = slices.Concat(p.Warnings, p.Dataset.Warnings(), warnOfUntyped(d, incoming, table)); d.Rows != nil {
		p.Rows = arrowx.MarshalSchema(d.Rows)
	}
	target := flow.DatasetTarget(p.Rows, p.Dataset)
	target.Dropped = drop
	return p.Dataset.Schema(), p.Attach(target)
}

// Forecast is [flow.Writes.Forecast] for rows whose new columns join the table.
func Forecast(write pipeline.Write, incoming *arrow.Schema, before kind.Forecast) (*arrow.Schema, *kind.Forecast, error) {
	stored, err := flow.Storable(write, incoming, before.FileVersion)
	if err != nil {
		return nil, nil, err
	}
	before.Schema = flow.Extend(before.Schema, stored)
	return stored, &before, nil
}

// Load is [kind.Kind.Load], into a plan that embeds p.
func (p *Plan) Load(stored json.RawMessage, whole kind.Plan) (kind.Plan, error) {
	if err := ledger.Decode(stored, whole); err != nil {
		return nil, err
	}
	return whole, p.Attach(flow.DatasetTarget(p.Rows, p.Dataset))
}

// Describe implements [kind.Plan].
func (p *Plan) Describe() kind.Description {
	d := p.Plan.Describe()
	if d.Result.Files = p.Files; p.Files != nil {
		// The table's list says what was read, so the ledger need not repeat that in every run.
		d.Places, d.Input = append(slices.Clip(d.Places), location.Join(p.Stage.Write.URI, filelist.Folder)), nil
	}
	return d
}

// Table returns the version that the plan is for, or nil if it creates the table.
func (p *Plan) Table(ctx context.Context) (*lanceio.Dataset, error) {
	if p.Dataset.ReadVersion() == 0 {
		return nil, nil
	}
	return p.table.Get(func() (*lanceio.Dataset, error) {
		return lanceio.Open(ctx, p.Stage.Write.URI, lanceio.AtVersion(p.Dataset.ReadVersion()))
	})
}

// BlameVersion asks for a new plan if someone's clean-up has taken the version of the table that a unit was reading.
func BlameVersion(err error) error {
	if errors.Is(err, lanceio.ErrNotFound) {
		return protocol.PlanOutdated.Errorf("%v", err)
	}
	return err
}

// ExplainGap implements [kind.Plan]. Lost files are put down to Lance's clean-up if the table has moved on.
func (p *Plan) ExplainGap(ctx context.Context, _ []kind.Unit, onlyFiles bool, gap error) error {
	if latest, _ := lancetarget.Version(ctx, p.Stage.Write.URI); onlyFiles && latest > p.Dataset.ReadVersion() {
		return protocol.PlanOutdated.Errorf("%w", gap)
	}
	return gap
}
