package flow

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/storage"
	"github.com/lanceflow/lanceflow/internal/job/ledger"
	"github.com/lanceflow/lanceflow/internal/job/protocol"
	"github.com/lanceflow/lanceflow/internal/job/spool"
	"github.com/lanceflow/lanceflow/internal/job/steps"
	"github.com/lanceflow/lanceflow/internal/job/steps/spec"
)

// checkpoint is the stored output of a span of a shard's rows, as it leaves the steps.
// Assets are still in the rows, so a checkpoint depends on no other file.
type checkpoint struct {
	Rows   spool.File   `json:"rows"`
	Report steps.Report `json:"report"`
}

const (
	// saveGrace is how long an attempt that is told to stop may go on saving. A worker waits four seconds for it.
	saveGrace = 3 * time.Second
	// maxHeldBytes bounds the output that is held until its input rows have given all of theirs.
	maxHeldBytes = 2 * spec.ChunkBytes
)

// saver checkpoints the output of an attempt that has a map step. A timer drives it,
// so that finished rows are saved while a slow call is still out. So does a failure.
type saver struct {
	ctx   context.Context
	end   func()
	run   *run
	store storage.Store
	name  ledger.ReceiptName
	// resumed covers the rows that checkpoints had.
	resumed steps.Report

	mu sync.Mutex
	// done covers the rows of this run whose output is whole, and saved those of them that checkpoints have.
	done, saved steps.Report
	unsaved     *spool.Writer
	// held is output of rows past done. Where a step repeats rows, there nearly always is some.
	held      []arrow.RecordBatch
	heldBytes int64
	// ahead is set while unsaved holds output of rows past done, and due once the interval has passed.
	ahead, due, stopped bool
	timer               *time.Timer
	err                 error
}

// resume writes the output that earlier attempts saved, and moves the input past its rows.
func (r *run) resume(ctx context.Context, in *input, write func(arrow.RecordBatch) error) (s *saver, err error) {
	// The name leaves out the receipt's generation, so that checkpoints outlive a data file that vanishes.
	s = &saver{run: r, name: ledger.ReceiptName{Key: cmp.Or(r.CheckpointKey, r.shard.Receipt.Key)}}
	if s.store, err = storage.Open(ctx, r.Stage.ScratchURI()); err != nil {
		return nil, err
	}
	checkpoints, rows, err := ledger.Checkpoints(ctx, r.Stage, s.name, func(c checkpoint) (bool, error) {
		if !r.canUse(c.Report) {
			return false, nil
		}
		return c.Rows.Exists(ctx, s.store)
	})
	if err != nil {
		return nil, err
	}
	if err := in.skip(rows); err != nil {
		return nil, err
	}
	for _, c := range checkpoints {
		if err := spool.Read(ctx, s.store, c.Rows, write); err != nil {
			return nil, fmt.Errorf("reading the checkpoint %s: %w", s.store.URI(c.Rows.Name), err)
		}
		s.resumed = s.resumed.Plus(c.Report)
	}
	s.ctx, s.end = WithSaveGrace(ctx)
	s.mu.Lock()
	defer s.mu.Unlock()
	// Most shards end before their first checkpoint, and must not pay for an upload.
	s.startSpan(stagingStore{s.store})
	return s, nil
}

func (r *run) canUse(report steps.Report) bool {
	return r.plan.allowsSkips(report) && (!r.NeedsAllRows || report.RowsOut >= report.RowsIn)
}

// WithSaveGrace returns a context for saving finished output, which ends a little after its parent.
func WithSaveGrace(parent context.Context) (context.Context, func()) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(parent))
	detach := context.AfterFunc(parent, func() { time.AfterFunc(saveGrace, cancel) })
	return ctx, func() {
		detach()
		cancel()
	}
}

// SaveInterval is how often finished output is saved. An attempt that times out must have saved some, or it counts against max_attempts.
func (p *Plan) SaveInterval() time.Duration {
	return time.Duration(min(p.Stage.CheckpointInterval, p.Stage.ShardTimeout/2))
}

func (s *saver) startSpan(store storage.Store) {
	name := fmt.Sprintf("%s-from-%d.arrow", s.run.Name, s.resumed.RowsIn+s.saved.RowsIn)
	upload := s.run.plan.Upload()
	upload.Concurrency = max(upload.Concurrency/4, 1) // it shares the shard's memory with its data file and assets
	s.unsaved, s.due = spool.NewWriter(s.ctx, store, name, upload), false
	s.timer = time.AfterFunc(s.run.plan.SaveInterval(), func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.due = true
		s.saveIfDue()
	})
}

func (s *saver) keep(batch arrow.RecordBatch) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.run.Journal != nil {
		s.run.Journal.Emitted(batch)
	}
	batch.Retain()
	s.held, s.heldBytes = append(s.held, batch), s.heldBytes+arrowx.Bytes(batch)
	if s.heldBytes > maxHeldBytes {
		s.ahead = true
		s.writeHeld()
	}
	return s.err
}

func (s *saver) writeHeld() {
	for _, batch := range s.held {
		if s.err == nil && !s.stopped {
			s.err = s.unsaved.Write(batch)
		}
		batch.Release()
	}
	s.held, s.heldBytes = nil, 0
}

// reached notes that the output so far is that of the rows in done.
func (s *saver) reached(done steps.Report) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.writeHeld()
	if s.run.Journal != nil {
		s.run.Journal.Reached(done.Since(s.done))
	}
	s.done, s.ahead = done, false
	s.saveIfDue()
	return s.err
}

// endJournal tells it where a finished shard's last output is, and reports false if only a checkpoint can hold that.
func (s *saver) endJournal(output Output) bool {
	if s.run.Journal == nil {
		return true
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	file, ok := s.run.Journal.ReadBack(output)
	if ok {
		_ = s.run.Journal.Saved(s.ctx, s.store, file) // without it, a compaction costs these rows
	}
	return ok
}

// stop ends the saver. After a failure it tries to save what is finished, which only spares the next attempt some calls.
func (s *saver) stop(savesRest bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.due = savesRest
	s.saveIfDue()
	s.stopped = true
	s.writeHeld()
	s.timer.Stop()
	s.unsaved.Abort()
	s.end()
}

func (s *saver) saveIfDue() {
	isRunning, hasNewWholeRows := !s.stopped && s.err == nil, !s.ahead && s.done.RowsIn > s.saved.RowsIn
	// A transform that has failed on every row so far is probably about to be repaired.
	if s.due && isRunning && hasNewWholeRows && !s.resumed.Plus(s.done).AllFailed() && s.run.canUse(s.done) {
		s.err = s.save()
	}
}

func (s *saver) save() error {
	rows, err := s.unsaved.Commit()
	if err != nil {
		return err
	}
	if s.run.Journal != nil {
		if err := s.run.Journal.Saved(s.ctx, s.store, rows.Name); err != nil {
			return err
		}
	}
	span := ledger.Span{First: s.resumed.RowsIn + s.saved.RowsIn, End: s.resumed.RowsIn + s.done.RowsIn}
	if err := ledger.PutCheckpoint(s.ctx, s.run.Stage, s.name, span, checkpoint{rows, s.done.Since(s.saved)}); err != nil {
		return err
	}
	s.saved = s.done
	s.run.report(func(beat *protocol.Heartbeat) { beat.Saved = true })
	s.timer.Stop()
	s.startSpan(s.store)
	return nil
}
