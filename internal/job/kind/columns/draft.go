package columns

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/lanceflow/lanceflow/dataset"
	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/foundation/storage"
	"github.com/lanceflow/lanceflow/internal/job/columnfile"
	"github.com/lanceflow/lanceflow/internal/job/definition"
	"github.com/lanceflow/lanceflow/internal/job/flow"
	"github.com/lanceflow/lanceflow/internal/job/kind"
	"github.com/lanceflow/lanceflow/internal/job/lancetarget"
	"github.com/lanceflow/lanceflow/lanceio"
	"github.com/lanceflow/lanceflow/pipeline"
)

type writes struct{}

func (writes) Open(ctx context.Context, request kind.Request) (*flow.Draft, error) {
	stage := request.Stage
	source, err := followPin(ctx, request)
	if err != nil {
		return nil, err
	} else if source.Version() == 0 {
		return nil, failure.Invalid.Errorf("add_columns needs a Lance dataset, and %s is not one", stage.Write.URI)
	}
	schema, err := source.Schema(ctx)
	if err != nil {
		return nil, err
	}
	selection := flow.Selection{IgnoreDeletions: true, JoinsFragments: true}
	if selection.Columns, err = firstInput(request, schema); err != nil {
		return nil, err
	}
	onlyMissing := stage.Write.Mode.AddColumns != nil && stage.Write.Mode.AddColumns.OnlyMissing
	if onlyMissing {
		selection.Candidates = source.Only(func(dataset.Stamp) bool { return false })
	}
	d, err := flow.Divide(ctx, request, source, selection)
	if err == nil && isOnBranch(&d.Plan) {
		return nil, failure.Invalid.Errorf("read.version: the tag %q is on a branch, and columns computed there cannot be added to the main line; "+
			"to add them to the branch, read and write %s", stage.Read.Version, d.Source.TableURI())
	}
	if err != nil || !onlyMissing {
		return d, err
	}
	// The first division has checked the stage, and that the version is one of the target's.
	selection.Candidates = nil
	warnings, err := selectMissing(ctx, stage, source, &selection)
	if err != nil {
		return nil, err
	}
	if d, err = flow.Divide(ctx, request, source, selection); err == nil {
		d.Warnings = append(d.Warnings, warnings...)
	}
	return d, err
}

func isOnBranch(p *flow.Plan) bool {
	return !storage.SamePlace(p.Source.TableURI(), p.Stage.Read.URI[0])
}

// followPin opens the pinned version, or the latest once the stage must move on, even from an explicit one.
func followPin(ctx context.Context, request kind.Request) (*dataset.Dataset, error) {
	read := request.Stage.Read
	pin, err := flow.PinOf(request)
	if err != nil {
		return nil, err
	}
	// Without work to keep, a run has no use for the version that another run committed, whose rows may be gone.
	isFirstPlanOfRun := request.Awaited != nil && request.Last == nil
	follow := request.Follow || isFirstPlanOfRun && read.Version == ""
	if pin.Last != nil && isOnBranch(pin.Last) {
		pin.Last, follow = nil, false
	} else if pin.Last != nil {
		history, err := lancetarget.HistorySince(ctx, request.Stage.Write.URI, pin.Last.Source.Version())
		if err == nil {
			err = finalConflict(ctx, history, request.Stage.Write, addedColumns(request.Last.Plan))
		}
		if err != nil {
			return nil, obsoleteIfReplaced(err, read)
		}
		// The commit that met an unknown operation failed. Receipts vouch for themselves, so a new run can go on.
		follow = follow || history.IsOpaque() && read.Version == ""
	}
	if read.Version != "" {
		source, isOld, err := pin.Open(ctx)
		if isOld && errors.Is(err, lanceio.ErrNotFound) {
			// What vanished may be a version that the stage had moved on to.
			if _, err = flow.OpenNamed(ctx, read); err != nil {
				return nil, fmt.Errorf("%w; remove read.version to go on with the latest version and keep the finished shards", err)
			}
		} else if err != nil || !follow {
			return source, err
		}
		follow = true
	}
	pin.Released = pin.Released || follow
	source, _, err := pin.Open(ctx)
	return source, err
}

// addedColumns returns those that were new to the dataset when a plan was made.
func addedColumns(last kind.Plan) []string {
	added := slices.Clone(last.Common().Stage.Write.Columns)
	if p, ok := last.(*plan); ok {
		added = slices.DeleteFunc(added, func(name string) bool { return slices.Contains(p.Sink.Existing, name) })
	}
	return added
}

// firstInput returns the columns that the stage began with, to hide those that others have added since.
// A map without inputs would take them in, and every shard would have to run again.
func firstInput(request kind.Request, schema *arrow.Schema) ([]string, error) {
	uses := func(s pipeline.Stage) string {
		return definition.Hash(s.Read.Columns, definition.UntunedSteps(s.Steps), s.Write.Columns)
	}
	if request.Last == nil {
		return nil, nil
	}
	last, ok := request.Last.Plan.(*plan)
	if !ok || uses(last.Stage) != uses(request.Stage) {
		return nil, nil
	}
	input, err := arrowx.UnmarshalSchema(last.Input)
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(arrowx.FieldNames(input), func(name string) bool { return !schema.HasField(name) }), nil
}

func (writes) Plan(ctx context.Context, d *flow.Draft, incoming *arrow.Schema) (kind.Work, *arrow.Schema, error) {
	p, err := planTarget(ctx, d.Plan, d.Rows, incoming, d.Source.Version(), d.Reads)
	if err != nil {
		return nil, nil, err
	}
	p.draft = d
	p.noteSteady(d.Request.Last)
	if limit := d.Stage.Read.MaxRows; p.needsAllRows() && limit > 0 {
		err = refuseOmitted(max(p.pinned.NumRows()-limit, 0))
	}
	return p, p.Sink.Dataset.Schema(), err
}

// planTarget checks that a version can take the columns, which are computed from inputs.
func planTarget(ctx context.Context, source flow.Plan, rows, incoming *arrow.Schema, version uint64, inputs []string) (*plan, error) {
	write := source.Stage.Write
	p := &plan{Plan: source, Sink: layout{Rows: arrowx.MarshalSchema(rows)}}
	base, err := lanceio.Open(ctx, write.URI, lanceio.AtVersion(version))
	if err != nil {
		return nil, err
	}
	if p.Sink.Existing, err = existingColumns(write, base.Schema()); err != nil {
		return nil, err
	}
	params := lancetarget.Params(write.Params)
	params.ReadVersion, params.ReplaceColumns = version, keepsValues(write)
	params.InputColumns = append(append([]string{}, inputs...), p.Sink.Existing...) // nil would mean all
	if p.Sink.Dataset, err = lanceio.PlanWrite(ctx, write.URI, lanceio.AddColumns, incoming, params); err != nil {
		return nil, err
	}
	p.Warnings = append(p.Warnings, p.Sink.Dataset.Warnings()...)
	p.setBase(base)
	if err := checkKeepable(base.Schema(), p.Sink.Dataset.Schema()); err != nil {
		return nil, err
	}
	return p, p.attach()
}

func (writes) Forecast(write pipeline.Write, incoming *arrow.Schema, target kind.Forecast) (*arrow.Schema, *kind.Forecast, error) {
	stored, err := flow.Storable(write, incoming, target.FileVersion)
	if err != nil {
		return nil, nil, err
	}
	if _, err = existingColumns(write, target.Schema); err == nil {
		_, err = columnfile.Fills(write, stored)
	}
	target.Schema = flow.Extend(target.Schema, stored)
	return stored, &target, err
}
