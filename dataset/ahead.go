package dataset

import (
	"runtime"
	"sync/atomic"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/lanceflow/lanceflow/dataset/internal/format"
)

// openStreams counts the files that this process is reading, each of which keeps about one core busy.
var openStreams atomic.Int64

// ahead decodes the next batch while its caller works on the last, whenever a core is spare.
// With none spare that would only move the batch from one core's cache to another's.
type ahead struct {
	batches format.Batches
	next    chan decoded // nil unless a batch is under way
}

type decoded struct {
	batch    arrow.RecordBatch
	err      error
	panicked any
}

func newAhead(batches format.Batches) *ahead {
	openStreams.Add(1)
	return &ahead{batches: batches}
}

func (a *ahead) Next() (arrow.RecordBatch, error) {
	var d decoded
	if a.next == nil {
		d.batch, d.err = a.batches.Next()
	} else if d, a.next = <-a.next, nil; d.panicked != nil {
		panic(d.panicked)
	}
	if d.batch != nil && d.err == nil && openStreams.Load() < int64(runtime.GOMAXPROCS(0)) {
		a.next = make(chan decoded, 1)
		go a.decode(a.next)
	}
	return d.batch, d.err
}

// decode hands a panic to the caller, who may be able to survive it.
func (a *ahead) decode(to chan<- decoded) {
	var d decoded
	defer func() {
		d.panicked = recover()
		to <- d
	}()
	d.batch, d.err = a.batches.Next()
}

func (a *ahead) Close() {
	if a.next != nil {
		if unused := <-a.next; unused.batch != nil {
			unused.batch.Release()
		}
	}
	a.batches.Close()
	openStreams.Add(-1)
}
