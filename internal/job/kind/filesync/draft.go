// Package filesync is the kind of stage that makes a table mirror a source of files.
//
// Its phases write the rows of the new and changed files, find the table's rows that name those or the removed files,
// and write the list of files.
package filesync

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/lanceflow/lanceflow/dataset"
	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/blobs"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/job/filelist"
	"github.com/lanceflow/lanceflow/internal/job/flow"
	"github.com/lanceflow/lanceflow/internal/job/kind"
	"github.com/lanceflow/lanceflow/internal/job/kind/mutation"
	"github.com/lanceflow/lanceflow/lanceio"
	"github.com/lanceflow/lanceflow/pipeline"
)

// Kind implements [kind.Kind].
type Kind struct{ mutation.Commits }

// Draft implements [kind.Kind].
func (Kind) Draft(ctx context.Context, request kind.Request) (*kind.Draft, error) {
	w := &writes{}
	draft, err := flow.DraftStage(ctx, request, w)
	if c := w.comparison; err == nil && c != nil {
		draft.Preview.Changes = &kind.Changes{Files: &c.Counts, Updated: new(int64(0)), Deleted: &c.RowsReplaced, Unchanged: &c.RowsUnchanged}
	}
	return draft, err
}

// Load implements [kind.Kind].
func (Kind) Load(stored json.RawMessage) (kind.Plan, error) {
	p := &plan{}
	return p.Load(stored, p)
}

// writes holds what Open has found, unless an earlier stage has yet to write the source.
type writes struct {
	table      *lanceio.Dataset
	comparison *filelist.Comparison
}

func (w *writes) Open(ctx context.Context, request kind.Request) (_ *flow.Draft, err error) {
	stage, options := request.Stage, request.Stage.Write.Mode.Sync
	if w.table, err = mutation.Latest(ctx, stage.Write.URI); err != nil {
		return nil, err
	}
	c, err := filelist.Compare(ctx, request.Job.Name, stage, w.table, !options.KeepRemoved)
	if w.comparison = c; err == nil && !options.KeepRemoved && !options.AllowMassDelete {
		err = refuseMassDelete(stage, c)
	}
	if err != nil {
		return nil, err
	}
	if len(c.Carried) > 0 && c.IsRedo && !c.IsEmpty() {
		c.Warnings = append(c.Warnings, fmt.Sprintf("files that are gone cannot be read again, such as %s: %d in all", c.Carried[0].URI, len(c.Carried)))
	}
	if c.IsFirst && w.table != nil && w.table.NumRows() > 0 && !w.table.Schema().HasField(dataset.SourceFileColumn) && !c.IsEmpty() {
		c.Warnings = append(c.Warnings, fmt.Sprintf("the table's %d rows do not name their files, so they stay beside the synced ones", w.table.NumRows()))
	}
	var redone []string // may take other types
	if c.IsRedo && len(c.Carried) == 0 {
		redone = c.Before.Output
	}
	return mutation.DivideUnread(ctx, request, c, flow.Selection{Shape: flow.WithSourceFile, Types: flow.TypesIn(request, w.table, redone)})
}

func refuseMassDelete(stage pipeline.Stage, c *filelist.Comparison) error {
	if c.Emptied != nil {
		stage.Read.URI = c.Emptied
	}
	if err := mutation.RefuseMassDelete(stage, c.Listed == 0 || c.Emptied != nil, c.Counts.Removed, int64(c.Known), "files"); err != nil {
		return fmt.Errorf("%w, or keep_removed for an inbox", err)
	}
	return nil
}

func (w *writes) Plan(ctx context.Context, d *flow.Draft, incoming *arrow.Schema) (_ kind.Work, stored *arrow.Schema, err error) {
	p := &plan{comparison: w.comparison}
	var outdated []string
	if c := w.comparison; c == nil {
		incoming = withSourceFile(incoming)
		w.table, err = mutation.Latest(ctx, d.Stage.Write.URI)
	} else {
		p.Files, p.RowsUnchanged = &c.Counts, c.RowsUnchanged
		outdated, err = w.outdatedColumns(ctx, incoming)
	}
	if err == nil {
		err = refuseRequired(w.table, incoming, outdated)
	}
	if err != nil {
		return nil, nil, err
	}
	stored, err = p.Prepare(ctx, d, incoming, w.table, outdated)
	return p, stored, err
}

func (*writes) Forecast(write pipeline.Write, incoming *arrow.Schema, before kind.Forecast) (*arrow.Schema, *kind.Forecast, error) {
	return mutation.Forecast(write, withSourceFile(incoming), before)
}

func withSourceFile(schema *arrow.Schema) *arrow.Schema {
	return flow.Extend(schema, arrow.NewSchema([]arrow.Field{{Name: dataset.SourceFileColumn, Type: arrow.BinaryTypes.String, Nullable: true}}, nil))
}

// outdatedColumns returns those that an edit has removed or given another type, if no row of the table outlasts this run.
func (w *writes) outdatedColumns(ctx context.Context, incoming *arrow.Schema) (outdated []string, _ error) {
	c := w.comparison
	if !c.IsRedo || incoming == nil {
		return nil, nil
	}
	for _, stored := range flow.StoredSchema(w.table).Fields() {
		written, isWritten := incoming.FieldsByName(stored.Name)
		if slices.Contains(c.Before.Output, stored.Name) && (!isWritten || !keepsForm(written[0], stored) && stored.Name != dataset.SourceFileColumn) {
			outdated = append(outdated, stored.Name)
		}
	}
	if len(outdated) == 0 {
		return nil, nil
	}
	doomed, _, err := rowsOf(ctx, w.table, nil, c.Replaced())
	if err != nil || doomed.Len() < w.table.NumRows() {
		return nil, err
	}
	return outdated, nil
}

// keepsForm reports whether a column stays as it is stored. One of blobs takes them in any form.
func keepsForm(written, stored arrow.Field) bool {
	if blobs.IsMarked(stored) {
		return flow.Fits(written.Type, stored)
	}
	return arrowx.SameType(written.Type, stored.Type) && !blobs.IsMarked(written)
}

func refuseRequired(table *lanceio.Dataset, incoming *arrow.Schema, dropped []string) error {
	if table == nil || incoming == nil {
		return nil
	}
	for _, field := range table.Schema().Fields() {
		if !field.Nullable && !incoming.HasField(field.Name) && !slices.Contains(dropped, field.Name) {
			return failure.Invalid.Errorf("column %q of %s cannot be null, and the rows lack it", field.Name, table.URI())
		}
	}
	return nil
}
