package engine

import (
	"context"
	"fmt"
	"time"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/lanceflow/lanceflow/internal/ledger"
	"github.com/lanceflow/lanceflow/internal/spool"
	"github.com/lanceflow/lanceflow/internal/steps"
	"github.com/lanceflow/lanceflow/internal/storage"
)

// checkpoint is the stored output of a span of a shard's rows, as it leaves the steps.
// Assets are still in the rows, so a checkpoint depends on no other file.
type checkpoint struct {
	Rows   spool.File   `json:"rows"`
	Report steps.Report `json:"report"`
	// SourceVersion is set under add-columns, where one key serves versions whose live rows differ.
	SourceVersion uint64 `json:"source_version,omitempty"`
}

// saver checkpoints the output of an attempt that has a map step.
type saver struct {
	ctx     context.Context
	attempt *attempt
	store   storage.Store
	version uint64
	// resumed covers the rows that checkpoints had, and saved those of this run that they have since.
	resumed, saved steps.Report
	savedAt        time.Time
	unsaved        *spool.Writer
}

// resume writes the output that earlier attempts saved, and moves the input past its rows.
func (a *attempt) resume(ctx context.Context, in *input, write func(arrow.RecordBatch) error) (*saver, error) {
	store, err := storage.Open(ctx, a.Scratch)
	if err != nil {
		return nil, err
	}
	s := &saver{ctx: ctx, attempt: a, store: store}
	if a.plan.Header.addsColumns() {
		s.version = a.plan.Header.Source.Version()
	}
	checkpoints, rows, err := ledger.Checkpoints(ctx, a.stage, a.entry.Receipt, func(c checkpoint) (bool, error) {
		if c.SourceVersion != s.version || !skipsStand(c.Report, a.plan.Header.Stage) {
			return false, nil
		}
		return c.Rows.Exists(ctx, store)
	})
	if err != nil {
		return nil, err
	}
	if err := in.skip(rows); err != nil {
		return nil, err
	}
	for _, c := range checkpoints {
		if err := spool.Read(ctx, store, c.Rows, write); err != nil {
			return nil, fmt.Errorf("reading the checkpoint %s: %w", store.URI(c.Rows.Name), err)
		}
		s.resumed = s.resumed.Plus(c.Report)
	}
	s.startSpan()
	return s, nil
}

func (s *saver) startSpan() {
	name := fmt.Sprintf("%s-from-%d.arrow", s.attempt.Name, s.resumed.RowsIn+s.saved.RowsIn)
	s.unsaved, s.savedAt = spool.NewWriter(s.ctx, s.store, name, s.attempt.plan.sink.SpoolUpload()), time.Now()
}

func (s *saver) keep(batch arrow.RecordBatch) error { return s.unsaved.Write(batch) }

func (s *saver) abort() { s.unsaved.Abort() }

// reached saves the output so far, which is that of the rows in done, if the interval has passed.
func (s *saver) reached(done steps.Report) error {
	if done.RowsIn == s.saved.RowsIn || time.Since(s.savedAt) < time.Duration(s.attempt.plan.Header.Stage.CheckpointInterval) {
		return nil
	}
	rows, err := s.unsaved.Commit()
	if err != nil {
		return err
	}
	span := ledger.Span{First: s.resumed.RowsIn + s.saved.RowsIn, End: s.resumed.RowsIn + done.RowsIn}
	if err := ledger.PutCheckpoint(s.ctx, s.attempt.stage, s.attempt.entry.Receipt, span, checkpoint{rows, since(done, s.saved), s.version}); err != nil {
		return err
	}
	s.saved = steps.Report{}.Plus(done)
	s.startSpan()
	return nil
}

// since returns what a run's report has gained over an earlier one.
func since(now, then steps.Report) steps.Report {
	gained := steps.Report{
		RowsIn: now.RowsIn - then.RowsIn, RowsOut: now.RowsOut - then.RowsOut, RowsSkipped: now.RowsSkipped - then.RowsSkipped,
		FirstErrors: now.FirstErrors[min(len(then.FirstErrors), len(now.FirstErrors)):],
	}
	for i, m := range now.Maps {
		if i < len(then.Maps) {
			m.Accepted, m.Skipped = m.Accepted-then.Maps[i].Accepted, m.Skipped-then.Maps[i].Skipped
		}
		gained.Maps = append(gained.Maps, m)
	}
	return gained
}
