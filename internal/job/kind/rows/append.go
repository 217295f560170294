package rows

import (
	"context"
	"errors"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/lanceflow/lanceflow/internal/job/flow"
	"github.com/lanceflow/lanceflow/internal/job/kind"
	"github.com/lanceflow/lanceflow/lanceio"
	"github.com/lanceflow/lanceflow/pipeline"
)

// openTable leaves it to the write's plan to say that there is none.
func (w *writes) openTable(ctx context.Context, uri string) (err error) {
	if w.table, err = lanceio.Open(ctx, uri); errors.Is(err, lanceio.ErrNotFound) {
		return nil
	}
	return err
}

// planAppend lets the rows give a type to a column that has had only nulls. Incoming is nil if there are no rows.
func (w *writes) planAppend(ctx context.Context, write pipeline.Write, incoming *arrow.Schema, params lanceio.WriteParams) (*lanceio.WritePlan, error) {
	if w.table == nil {
		if err := w.openTable(ctx, write.URI); err != nil {
			return nil, err
		}
	}
	stored := arrow.NewSchema(nil, nil)
	if w.table != nil {
		stored = flow.StoredSchema(w.table)
	}
	if incoming == nil {
		return lanceio.PlanWrite(ctx, write.URI, lanceio.Append, stored, params)
	} else if flow.WithTypesOf(incoming, stored) == stored {
		return lanceio.PlanWrite(ctx, write.URI, lanceio.Append, incoming, params)
	}
	// An update would also take the new columns that an append refuses.
	if err := flow.CheckAppend(write, incoming, kind.Forecast{Schema: stored, FileVersion: w.table.StorageVersion()}); err != nil {
		return nil, err
	}
	params.ReadVersion = w.table.Version()
	return lanceio.PlanWrite(ctx, write.URI, lanceio.Update, incoming, params)
}
