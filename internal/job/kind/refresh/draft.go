package refresh

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/lanceflow/lanceflow/dataset"
	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/foundation/rowkey"
	"github.com/lanceflow/lanceflow/internal/job/columnfile"
	"github.com/lanceflow/lanceflow/internal/job/definition"
	"github.com/lanceflow/lanceflow/internal/job/flow"
	"github.com/lanceflow/lanceflow/internal/job/kind"
	"github.com/lanceflow/lanceflow/internal/job/lancetarget"
	"github.com/lanceflow/lanceflow/lanceio"
	"github.com/lanceflow/lanceflow/pipeline"
)

// Draft implements [kind.Kind]. It always plans on the latest version: results are found by their keys, so moving on loses none.
func (Kind) Draft(ctx context.Context, request kind.Request) (*kind.Draft, error) {
	return flow.DraftStage(ctx, request, &drafting{})
}

type drafting struct {
	*plan
	latest  *lanceio.Dataset
	records map[string]*record
}

func (w *drafting) Open(ctx context.Context, request kind.Request) (*flow.Draft, error) {
	stage := request.Stage
	source, err := flow.OpenNamed(ctx, stage.Read)
	if err != nil {
		return nil, err
	} else if source.Version() == 0 {
		return nil, failure.Invalid.Errorf("add_columns needs a Lance dataset, and %s is not one", stage.Write.URI)
	}
	if w.latest, err = lanceio.Open(ctx, stage.Write.URI, lanceio.AtVersion(source.Version())); err != nil {
		return nil, err
	}
	if w.records, err = recordsOf(w.latest); err != nil {
		return nil, err
	}
	w.plan = &plan{State: stateColumn(stage.Write, w.latest.Schema())}
	w.base.Set(w.latest)

	// The budget counts rows that reach the steps, and shards follow from what is stale now.
	unbounded := request
	unbounded.Stage.Read.MaxRows, unbounded.Last = 0, nil
	divide := func(fragments map[string]bool) (*flow.Draft, error) {
		some := source.Only(func(fragment dataset.Stamp) bool { return fragments[fragment.Name] })
		return flow.Divide(ctx, unbounded, source, flow.Selection{Columns: w.visibleColumns(stage), Candidates: some})
	}
	d, err := divide(nil)
	if err == nil {
		d.Stage, d.Read.Stamps = stage, nil // history tells what has changed since, and a claim need not grow with the table
		err = w.planTarget(ctx, d)
	}
	if err != nil {
		return nil, err
	}
	stale, err := w.unsettledFragments(ctx, w.records[w.State])
	if err != nil || len(stale) == 0 {
		return d, err
	}
	names := map[string]bool{}
	for _, fragment := range stale {
		names[strconv.FormatUint(fragment.ID, 10)] = true
	}
	divided, err := divide(names)
	if err != nil {
		return nil, err
	}
	d.Parts, d.Scan, w.Scan = divided.Parts, divided.Scan, divided.Scan
	return d, w.listShards(ctx, request, stale, d.Parts)
}

func (w *drafting) Plan(context.Context, *flow.Draft, *arrow.Schema) (kind.Work, *arrow.Schema, error) {
	return w.plan, w.Dataset.Schema(), nil
}

func (*drafting) Forecast(write pipeline.Write, incoming *arrow.Schema, target kind.Forecast) (*arrow.Schema, *kind.Forecast, error) {
	state := arrow.Field{Name: stateColumn(write, target.Schema), Type: stateType, Nullable: true}
	stored, err := flow.Storable(write, arrow.NewSchema(append(incoming.Fields(), state), nil), target.FileVersion)
	if err != nil {
		return nil, nil, err
	}
	others := slices.DeleteFunc(target.Schema.Fields(), func(field arrow.Field) bool { return stored.HasField(field.Name) })
	target.Schema = flow.Extend(arrow.NewSchema(others, nil), stored)
	_, err = columnfile.Fills(write, stored)
	return stored, &target, err
}

// stateColumn keeps its name when write.columns is reordered or extended.
func stateColumn(write pipeline.Write, table *arrow.Schema) string {
	first := slices.IndexFunc(write.Columns, func(name string) bool { return table.HasField(statePrefix + name) })
	return statePrefix + write.Columns[max(first, 0)]
}

// visibleColumns returns those that a map without inputs gets, or nil if there is no such map. They are the ones that it
// got before, or else all that do not derive from its outputs, so that a new column makes no row stale.
func (w *drafting) visibleColumns(stage pipeline.Stage) []string {
	if !slices.ContainsFunc(definition.Maps(stage), func(m *pipeline.Map) bool { return len(m.Inputs) == 0 }) {
		return nil
	}
	derived, last := slices.Clone(stage.Write.Columns), w.records[w.State]
	for range w.records { // each pass follows the chain at least one stage further
		for _, other := range w.records {
			if slices.ContainsFunc(other.Inputs, func(name string) bool { return slices.Contains(derived, name) }) {
				derived = append(derived, other.Columns...)
			}
		}
	}
	isSameSteps := last.hasRun(stage)
	return slices.DeleteFunc(arrowx.FieldNames(w.latest.Schema()), func(name string) bool {
		return strings.HasPrefix(name, statePrefix) || slices.Contains(derived, name) || isSameSteps && !slices.Contains(last.Inputs, name)
	})
}

// definitionOf leaves out what cannot change a result that succeeded.
func definitionOf(stage pipeline.Stage) string {
	steps := definition.UntunedSteps(stage.Steps)
	for _, step := range steps {
		if step.Map != nil {
			step.Map.ErrorColumn = ""
		}
	}
	return definition.Hash(steps)
}

func digestOf(stage pipeline.Stage, inputs, outputs *arrow.Schema) (digest rowkey.Key) {
	typesOf := func(schema *arrow.Schema, names []string) map[string]string {
		types := map[string]string{}
		for _, name := range names {
			// The width of offsets changes no value.
			types[name] = strings.ReplaceAll(arrowx.FormatType(schema.Field(schema.FieldIndices(name)[0]).Type), "large_", "")
		}
		return types
	}
	text := definition.Hash(definitionOf(stage), typesOf(inputs, arrowx.FieldNames(inputs)), typesOf(outputs, outputsOf(stage)))
	_, _ = fmt.Sscanf(text, "%16x%16x", &digest.High, &digest.Low) // a hash has these digits
	return digest
}

// planTarget decides which columns are new, kept or made anew.
func (w *drafting) planTarget(ctx context.Context, d *flow.Draft) error {
	write, schema := d.Stage.Write, w.latest.Schema()
	for _, name := range d.Reads {
		if slices.Contains(write.Columns, name) || name == w.State {
			return failure.Invalid.Errorf("the filter or the steps read column %q, which the stage writes, so no row could ever be current; "+
				"refresh finds the rows to compute by itself, and replace changes a column in place", name)
		}
	}
	w.plan.Plan, w.Rows = d.Plan, arrowx.MarshalSchema(d.Rows)
	incoming := arrow.NewSchema(append(d.Rows.Fields(), w.stateField()), nil)
	stored, err := flow.Storable(write, incoming, w.latest.StorageVersion())
	if err != nil {
		return err
	}
	w.Inputs, w.Steps = slices.Sorted(slices.Values(arrowx.FieldNames(d.Source.Schema()))), digestOf(d.Stage, d.Source.Schema(), stored)
	w.IsProven = w.records[w.State].hasRun(d.Stage)
	if own := w.records[w.State].of(d.Stage); own != nil {
		w.LastFill = own.Fill
	}
	for _, field := range stored.Fields() {
		switch old, exists := schema.FieldsByName(field.Name); {
		case !exists:
		case canHold(old[0], field):
			w.Existing = append(w.Existing, field.Name)
		case field.Name == w.State:
			return failure.Conflict.Errorf("refresh needs the name %q for its state, and %s has another column of that name", w.State, write.URI)
		default:
			w.Dropped = append(w.Dropped, field.Name)
			w.Warnings = append(w.Warnings, fmt.Sprintf("column %q is made anew as %s, in place of %s",
				field.Name, arrowx.FormatType(field.Type), arrowx.FormatType(old[0].Type)))
		}
	}

	params, mode := lancetarget.Params(write.Params), lanceio.Update // which can add columns to a table without rows
	if params.ReadVersion, params.DropColumns = w.latest.Version(), w.Dropped; w.latest.NumRows() > 0 {
		mode, params.ReplaceColumns, params.InputColumns = lanceio.AddColumns, true, slices.Concat([]string{}, d.Reads, w.Existing)
	}
	if w.Dataset, err = lanceio.PlanWrite(ctx, write.URI, mode, incoming, params); err != nil {
		return err
	}
	if err := w.attach(); err != nil {
		return err
	}
	w.Warnings = append(w.Warnings, w.Dataset.Warnings()...)
	d.Warnings = w.Warnings
	return w.settleOrigin(ctx)
}

// canHold reports whether a column gives back, bit for bit, values of a field's type.
func canHold(column, field arrow.Field) bool {
	extension, _ := column.Metadata.GetValue("ARROW:extension:name")
	return arrowx.SameType(column.Type, field.Type) && extension != "arrow.json"
}
