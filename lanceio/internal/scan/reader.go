package scan

import (
	"context"
	"sync/atomic"

	"github.com/apache/arrow-go/v18/arrow"
)

// maxAhead bounds the fragments that are opened before their turn, which hides the latency of small ones.
const maxAhead = 8

// reader joins the batches of a scan's fragments, in order.
type reader struct {
	refs   atomic.Int64
	ctx    context.Context
	cancel context.CancelFunc
	scan   *scan
	tasks  []task
	// started holds the current fragment and then those ahead. budget is what is left of the read-ahead bytes.
	started []*startedFragment
	budget  int64

	batch arrow.RecordBatch
	err   error
}

// startedFragment is opened in the background. Its other fields are set when ready is closed.
type startedFragment struct {
	cost   int64
	ready  chan struct{}
	reader *fragmentReader
	err    error
}

func newReader(ctx context.Context, s *scan, tasks []task) *reader {
	r := &reader{scan: s, tasks: tasks, budget: s.ReadAheadBytes}
	r.ctx, r.cancel = context.WithCancel(ctx)
	r.refs.Store(1)
	return r
}

func (r *reader) Next() bool {
	if r.dropBatch(); r.err != nil {
		return false
	}
	for r.err == nil {
		if r.startMore(); len(r.started) == 0 {
			return false
		}
		current := r.started[0]
		<-current.ready
		if r.err = current.err; r.err == nil {
			r.batch, r.err = current.reader.next(r.ctx)
		}
		if r.batch != nil {
			return true
		}
		r.closeFirst()
	}
	r.err = r.scan.table.ExplainMissing(r.ctx, r.scan.manifest, r.err)
	r.stop()
	return false
}

// startMore opens the next fragments while their share of the read-ahead fits. Each may use up to half of it.
func (r *reader) startMore() {
	for len(r.tasks) > 0 && len(r.started) <= maxAhead {
		t := r.tasks[0]
		share := r.scan.ReadAheadBytes
		if len(r.tasks)+len(r.started) > 1 {
			share = max(share/2, 1)
		}
		f := &startedFragment{cost: min(share, fileBytes(t, share)), ready: make(chan struct{})}
		if f.cost > r.budget && len(r.started) > 0 {
			return
		}
		r.tasks, r.started, r.budget = r.tasks[1:], append(r.started, f), r.budget-f.cost
		go func() {
			defer close(f.ready)
			f.reader, f.err = r.scan.openFragment(r.ctx, t, share)
		}()
	}
}

// fileBytes sums the sizes of a fragment's files, with a guess for those that the manifest does not record.
func fileBytes(t task, guess int64) int64 {
	var total int64
	for _, file := range t.fragment.Files {
		if size := int64(file.Size); size > 0 {
			total += min(size, guess)
		} else {
			total += guess
		}
	}
	return total
}

func (r *reader) closeFirst() {
	first := r.started[0]
	if <-first.ready; first.reader != nil {
		first.reader.close()
	}
	r.started[0] = nil
	r.started, r.budget = r.started[1:], r.budget+first.cost
}

func (r *reader) stop() {
	r.cancel()
	for r.tasks = nil; len(r.started) > 0; {
		r.closeFirst()
	}
}

func (r *reader) dropBatch() {
	if r.batch != nil {
		r.batch.Release()
		r.batch = nil
	}
}

func (r *reader) Schema() *arrow.Schema          { return r.scan.output }
func (r *reader) RecordBatch() arrow.RecordBatch { return r.batch }
func (r *reader) Record() arrow.RecordBatch      { return r.batch }
func (r *reader) Err() error                     { return r.err }
func (r *reader) Retain()                        { r.refs.Add(1) }

func (r *reader) Release() {
	if r.refs.Add(-1) == 0 {
		r.dropBatch()
		r.stop()
	}
}
