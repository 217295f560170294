// Package merge is the kind of stage that upserts rows by key.
//
// Only keys are shuffled. The first phase parks each shard's rows, and emits a hash of each one's key. The second emits
// those of the table. The third matches them, each shard a range of hashes, and the fourth writes the parked rows accordingly.
package merge

import (
	"context"
	"encoding/json"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/foundation/storage"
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
	if err == nil {
		if draft.Preview.Changes = (&kind.Changes{}); w.comparison != nil {
			draft.Preview.Changes.Files = &w.comparison.Counts
		}
	}
	return draft, err
}

// Load implements [kind.Kind].
func (Kind) Load(stored json.RawMessage) (kind.Plan, error) {
	p := &plan{}
	return p.Load(stored, p)
}

// writes holds what Open has found under only_new_files.
type writes struct {
	table      *lanceio.Dataset
	comparison *filelist.Comparison
}

func (w *writes) Open(ctx context.Context, request kind.Request) (_ *flow.Draft, err error) {
	stage, options := request.Stage, request.Stage.Write.Mode.Merge
	if w.table, err = mutation.Latest(ctx, stage.Write.URI); err != nil {
		return nil, err
	}
	selection := flow.Selection{Types: flow.TypesIn(request, w.table, nil), AllowBlank: true}
	if options.OnlyNewFiles {
		if w.comparison, err = filelist.Compare(ctx, request.Job.Name, stage, w.table, false); err != nil {
			return nil, err
		} else if w.comparison.IsFirst && w.comparison.Listed == 0 {
			return nil, failure.BadInput.Errorf("no files match %s", stage.Read.URI[0])
		}
		return mutation.DivideUnread(ctx, request, w.comparison, selection)
	}
	pin, err := flow.PinOf(request)
	if err != nil {
		return nil, err
	}
	// Rows from an older version of the target would undo the commits since.
	pin.Released = pin.Released || readsLatestTarget(stage)
	if options.DeleteMissing {
		pin.AllowEmpty()
	}
	d, err := flow.DivideAt(ctx, pin, selection)
	if err == nil && len(d.Dataset.EmptyURIs()) > 0 && !options.AllowMassDelete {
		stage.Read.URI = d.Dataset.EmptyURIs()
		err = mutation.RefuseMassDelete(stage, true, 0, 0, "rows")
	}
	return d, err
}

func readsLatestTarget(stage pipeline.Stage) bool {
	return stage.Read.Version == "" && flow.ReadsTarget(stage)
}

func (w *writes) Plan(ctx context.Context, d *flow.Draft, incoming *arrow.Schema) (_ kind.Work, stored *arrow.Schema, err error) {
	p, write := &plan{}, d.Stage.Write
	switch {
	case w.comparison != nil:
		p.Files, p.update = &w.comparison.Counts, &w.comparison.Update
	case d.Source != nil && readsLatestTarget(d.Stage) && storage.SamePlace(d.Source.TableURI(), write.URI):
		w.table, err = lanceio.Open(ctx, write.URI, lanceio.AtVersion(d.Source.Version()))
	default:
		w.table, err = mutation.Latest(ctx, write.URI)
	}
	if err != nil {
		return nil, nil, err
	} else if w.table != nil {
		p.TableRows = w.table.NumRows()
	}
	if stored, err = p.Prepare(ctx, d, incoming, w.table, nil); err == nil && incoming != nil {
		_, err = p.Dataset.KeySchema(write.Mode.Merge.Key)
	}
	return p, stored, err
}

func (*writes) Forecast(write pipeline.Write, incoming *arrow.Schema, before kind.Forecast) (*arrow.Schema, *kind.Forecast, error) {
	for _, name := range write.Mode.Merge.Key {
		if !incoming.HasField(name) {
			return nil, nil, failure.Invalid.Errorf("the key column %q is not in the source%s", name, arrowx.Suggest(name, arrowx.FieldNames(incoming)))
		}
	}
	return mutation.Forecast(write, incoming, before)
}
