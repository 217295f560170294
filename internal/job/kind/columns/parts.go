package columns

import (
	"cmp"
	"context"
	"fmt"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/foundation/storage"
	"github.com/lanceflow/lanceflow/internal/job/columnfile"
	"github.com/lanceflow/lanceflow/internal/job/flow"
	"github.com/lanceflow/lanceflow/internal/job/kind"
	"github.com/lanceflow/lanceflow/internal/job/spool"
)

// A part is the computed rows of a range of a fragment, as two files in the scratch folder.
const (
	// partRows has the new columns and the addresses.
	partRows = "rows"
	// partRead is a 64-bit Roaring bitmap of the addresses that were read, when some columns exist already.
	partRead = "read"
)

type partWriter struct {
	ctx   context.Context
	store storage.Store
	name  string
	rows  *spool.Writer
	read  *columnfile.ReadRows
}

func (p *plan) newPartWriter(ctx context.Context, attempt kind.Attempt, read *columnfile.ReadRows) (flow.Writer, error) {
	store, err := storage.Open(ctx, attempt.Stage.ScratchURI())
	return &partWriter{ctx, store, attempt.Name, spool.NewWriter(ctx, store, attempt.Name+".arrow", p.Upload()), read}, err
}

func (w *partWriter) Write(batch arrow.RecordBatch) error { return w.rows.Write(batch) }
func (w *partWriter) Abort()                              { w.rows.Abort() }

func (w *partWriter) Finish(output *flow.Output) error {
	output.Scratch = map[string]spool.File{}
	rows, err := w.rows.Commit()
	if rows.Name != "" {
		output.Scratch[partRows] = rows
	}
	if err != nil || w.read == nil || w.read.IsEmpty() {
		return err
	}
	w.read.RunOptimize()
	bitmap, err := w.read.MarshalBinary()
	if err != nil {
		return err
	}
	output.Scratch[partRead] = spool.File{Name: w.name + ".read", Size: int64(len(bitmap))}
	return storage.Put(w.ctx, w.store, output.Scratch[partRead].Name, bitmap)
}

func (p *plan) assemble(ctx context.Context, attempt kind.Attempt, work *assembly) (flow.Output, error) {
	var parts []flow.Output
	for _, name := range work.Parts {
		r, missing, err := kind.ReadReceipt(ctx, attempt.Stage, p, name)
		if missing != "" {
			err = cmp.Or(p.requireFragment(ctx, work.Fragment, 0),
				failure.MissingCoverage.Errorf("MissingCoverage: a shard of fragment %d is not accounted for: %s", work.Fragment, missing))
		}
		if err != nil {
			return flow.Output{}, err
		}
		parts = append(parts, r.(*receipt).Output)
	}
	return p.join(ctx, attempt, work.Fragment, parts)
}

// join writes a fragment's file from its parts, in order. Without any, it fills every row.
func (p *plan) join(ctx context.Context, attempt kind.Attempt, fragment uint64, parts []flow.Output) (output flow.Output, err error) {
	store, err := storage.Open(ctx, attempt.Stage.ScratchURI())
	if err != nil {
		return output, err
	}
	read := &columnfile.ReadRows{}
	w, err := p.newColumnWriter(ctx, attempt, fragment, read)
	if err != nil {
		return output, err
	}
	for _, part := range parts {
		if w.PartBytes += part.Scratch[partRows].Size; err == nil {
			err = addRead(ctx, store, part.Scratch[partRead].Name, read)
		}
	}
	for _, part := range parts {
		if err == nil {
			err = spool.Read(ctx, store, part.Scratch[partRows], w.Write)
		}
	}
	if err == nil {
		err = w.Finish(&output)
	}
	if err != nil {
		w.Abort()
	}
	return output, err
}

func addRead(ctx context.Context, store storage.Store, name string, read *columnfile.ReadRows) error {
	if name == "" {
		return nil
	}
	data, err := storage.ReadAll(ctx, store, name)
	if err != nil {
		return err
	}
	var part columnfile.ReadRows
	if err := part.UnmarshalBinary(data); err != nil {
		return fmt.Errorf("reading %s: %w", store.URI(name), err)
	}
	read.Or(&part)
	return nil
}
