package steps

import (
	"context"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/cenkalti/backoff/v5"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/job/steps/child"
	"github.com/lanceflow/lanceflow/internal/job/steps/fatal"
	"github.com/lanceflow/lanceflow/internal/job/steps/later"
	"github.com/lanceflow/lanceflow/internal/job/steps/memo"
)

const (
	maxPause = time.Minute
	// maxWaiting is how long one call may go on asking to wait, before its attempt fails and so shows in Temporal.
	maxWaiting = time.Hour
)

// caller makes the calls for the rows of one batch.
type caller struct {
	*mapper
	memo *memo.Memo
}

func (m *mapper) newCaller() caller { return caller{m, &memo.Memo{}} }

func isPermanent(err error) bool {
	_, permanent := failure.KindOf(err)
	return permanent
}

// insist makes a call, with the step's retries. It says how long the transform took over the last.
// A process that fails for good is replaced, in case it is what is broken.
func (c caller) insist(input arrow.RecordBatch) (answer, time.Duration, error) {
	pauses := c.pauses()
	for attempt := 1; ; attempt++ {
		finished := c.memo.Len()
		repeats := func(err error) bool { return attempt < c.call.Attempts && !isPermanent(err) && !fatal.Is(err) }
		result, spent, err := c.ask(input, repeats)
		if c.memo.Len() > finished && c.call.Attempts > 1 { // it got further, so this is a row's first failure
			attempt = 1
			pauses.Reset()
		}
		if err == nil || !repeats(err) || c.run.ctx.Err() != nil {
			return result, spent, err
		}
		c.model.retries.Do(func() { c.model.log.Warn("A call failed, and is made again: " + causeOf(err)) })
		if err := c.sleep(pauses.NextBackOff()); err != nil {
			return answer{}, 0, err
		}
	}
}

// ask makes a call, again for as long as the transform asks to wait. KeepAfter is as in [child.Call].
func (c caller) ask(input arrow.RecordBatch, keepAfter func(error) bool) (result answer, spent time.Duration, err error) {
	ctx := c.memo.Offer(c.run.ctx, input, column(input, rowIDField.Name).(*array.Uint64))
	call := child.Call{
		Batch: input, Processes: c.call.Concurrency, Timeout: c.call.Timeout,
		KeepAfter: func(err error) bool {
			_, waits := later.Wait(err)
			return waits || keepAfter(err)
		},
		Accept: func(reply arrow.RecordBatch) (err error) {
			result, err = c.accept(input, reply)
			return err
		},
	}
	pauses, since := c.pauses(), time.Now()
	for outages := 0; ; {
		finished := c.memo.Len()
		spent, err = c.model.do(ctx, call)
		if fatal.IsOutage(err) {
			if outages++; outages < c.call.Attempts {
				err = later.Mark(err, 0)
			}
		}
		wait, waits := later.Wait(err)
		if !waits {
			return result, spent, err
		}
		if c.memo.Len() > finished {
			since = time.Now()
			pauses.Reset()
		}
		if waited := time.Since(since); waited >= maxWaiting {
			return answer{}, spent, fatal.Mark(fmt.Errorf("still asks to wait after %s: %s", waited.Round(time.Minute), err.Error()))
		}
		if wait <= 0 {
			wait = pauses.NextBackOff()
		} else { // calls that were refused together must not come back together
			wait = max(wait, wait+rand.N(min(wait/4, maxPause)+1))
		}
		c.model.waits.Do(func() { c.model.log.Info(fmt.Sprintf("Waiting %s: %s", wait.Round(time.Millisecond), causeOf(err))) })
		if err := c.sleep(wait); err != nil {
			return answer{}, 0, err
		}
	}
}

func (m *mapper) pauses() *backoff.ExponentialBackOff {
	return &backoff.ExponentialBackOff{InitialInterval: m.call.Backoff, Multiplier: 2, RandomizationFactor: 0.25, MaxInterval: max(maxPause, m.call.Backoff)}
}

func (m *mapper) sleep(pause time.Duration) error {
	select {
	case <-time.After(pause):
	case <-m.run.ctx.Done():
	}
	return context.Cause(m.run.ctx)
}
