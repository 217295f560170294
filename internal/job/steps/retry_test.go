package steps_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/job/steps"
	"github.com/lanceflow/lanceflow/transform"
)

// policies are the three things that a step may do with a bad row.
var policies = []string{`"on_error": "fail"`, `"on_error": "skip"`, `"error_column": "why"`}

// guarded doubles x, unless check fails the call as a whole. It sees one call at a time.
func guarded(check func(xs []int64) error) transform.Func {
	var mu sync.Mutex
	return func(ctx context.Context, batch arrow.RecordBatch) (arrow.RecordBatch, error) {
		mu.Lock()
		defer mu.Unlock()
		if err := check(batch.Column(0).(*array.Int64).Values()); err != nil {
			return nil, err
		}
		return double(ctx, batch)
	}
}

// requireDoubled requires the rows from 0 to end, none of them failed.
func requireDoubled(t *testing.T, rows []string, end int, context ...any) {
	t.Helper()
	require.Len(t, rows, end, context...)
	for x, row := range rows {
		require.Equal(t, fmt.Sprint(x, 2*x), strings.TrimSuffix(row, " (null)"), context...)
	}
}

func TestRetriesBackOffWithJitter(t *testing.T) {
	for _, policy := range policies {
		synctest.Test(t, func(t *testing.T) {
			var calls []time.Time
			w := workerWith(t, guarded(func([]int64) error {
				calls = append(calls, time.Now())
				return errors.New("no answer")
			}))
			_, report, err := w.run(mapToY(policy+`, "retry": {"attempts": 6, "backoff": "10s"}`), w.counting(0, 1, 1), steps.RunOptions{})
			require.True(t, err != nil || report.AllFailed())
			require.Len(t, calls, 6)
			for i, seconds := range []float64{10, 20, 40, 60, 60} {
				pause := calls[i+1].Sub(calls[i]).Seconds()
				require.InEpsilon(t, seconds, pause, 0.25)
				require.NotEqual(t, seconds, pause)
			}
		})
	}
}

func TestWhatIsNotRetried(t *testing.T) {
	for settings, cause := range map[string]error{"": transform.Permanent(errors.New("never")), `, "retry": {"attempts": 1}`: errors.New("once")} {
		for _, policy := range policies {
			calls := 0
			w := workerWith(t, guarded(func([]int64) error { calls++; return cause }))
			_, _, _ = w.run(mapToY(policy+settings), w.counting(0, 1, 1), steps.RunOptions{})
			require.Equal(t, 1, calls)
		}
	}
}

func TestAWaitUsesNoAttemptAndMakesNoBadRow(t *testing.T) {
	for _, policy := range policies {
		for _, c := range []struct {
			refusal     error
			least, most time.Duration
		}{
			{transform.RetryAfter(errors.New("429"), time.Minute), 30 * time.Minute, 38 * time.Minute},
			{transform.Permanent(fmt.Errorf("embedding: %w", transform.RetryAfter(nil, time.Second))), 30 * time.Second, 38 * time.Second},
			{transform.RetryAfter(nil, 0), 15 * time.Minute, 30 * time.Minute},
		} {
			synctest.Test(t, func(t *testing.T) {
				var sizes []int
				w, began := workerWith(t, guarded(func(xs []int64) error {
					if sizes = append(sizes, len(xs)); len(sizes) <= 30 {
						return c.refusal
					}
					return nil
				})), time.Now()
				requireDoubled(t, w.rows(mapToY(policy+`, "retry": {"attempts": 1}, "timeout": "1s"`), w.counting(0, 10, 10)), 10)
				require.Len(t, sizes, 31)
				require.Equal(t, 10, sizes[30], "the batch is not halved")
				require.WithinRange(t, time.Now(), began.Add(c.least), began.Add(c.most))
			})
		}
	}
}

func TestEndlessWaitingFailsTheAttempt(t *testing.T) {
	for _, policy := range policies {
		synctest.Test(t, func(t *testing.T) {
			w := workerWith(t, guarded(func([]int64) error { return transform.RetryAfter(errors.New("over quota"), time.Minute) }))
			requireFailure(t, w.failure(mapToY(policy), w.counting(0, 10, 10)), "", "still asks to wait after 1h", "over quota")

			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			began := time.Now()
			_, err := w.stream(ctx, mapToY(policy), w.counting(0, 10, 10), steps.RunOptions{}, nil)
			require.ErrorIs(t, err, context.DeadlineExceeded)
			require.Equal(t, time.Second, time.Since(began))
		})
	}
}

func TestFlakyAndThrottledCallsLoseNoRow(t *testing.T) {
	for seed := range uint64(90) {
		synctest.Test(t, func(t *testing.T) {
			rng, faults, paid := rand.New(rand.NewPCG(seed, 0)), rand.New(rand.NewPCG(seed, 1)), 0
			failures := map[int64]int{} // no row is unlucky four times
			w := workerWith(t, unruly(seed, guarded(func(xs []int64) error {
				switch fault := faults.IntN(4); {
				case fault == 0:
					return transform.RetryAfter(nil, time.Second)
				case fault == 1 && failures[xs[0]] < 3:
					failures[xs[0]]++
					return errors.New("connection reset")
				}
				paid += len(xs)
				return nil
			})))
			policy, total := policies[seed%3], rng.IntN(150)
			step := mapToY(fmt.Sprintf(`%s, "batch_size": %d, "concurrency": %d`, policy, 1+rng.IntN(20), 1+rng.IntN(4)))
			requireDoubled(t, w.rows(step, w.counting(0, int64(total), 1+rng.Int64N(40))), total, "seed %d", seed)
			if policy == policies[0] { // the others may check the transform's health with a row
				require.Equal(t, total, paid, "seed %d", seed)
			}
		})
	}
}

func TestAnOutageOfAnyLengthMakesNoBadRow(t *testing.T) {
	for outage := 100 * time.Millisecond; outage < 6*time.Second; outage += 100 * time.Millisecond {
		for _, size := range []int{1, 3, 50} {
			synctest.Test(t, func(t *testing.T) {
				var ends time.Time
				w := workerWith(t, guarded(func(xs []int64) error {
					if ends.IsZero() && xs[0] > 0 {
						ends = time.Now().Add(outage)
					}
					if time.Now().Before(ends) {
						return errors.New("connection refused")
					}
					return nil
				}))
				rows, _, err := w.run(mapToY(fmt.Sprint(`"error_column": "why", "batch_size": `, size)), w.counting(0, 100, 100), steps.RunOptions{})
				if err == nil || outage < time.Second {
					requireDoubled(t, rows, 100, "%s, batches of %d", outage, size)
				} else {
					requireFailure(t, err, "", "has stopped working")
				}
			})
		}
	}
}

func TestBadRowsShareTheirPauses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, began := workerWith(t, transform.Rows(func(_ context.Context, row xRow) (yRow, error) {
			if row.X%10 == 5 {
				return yRow{}, errors.New("corrupt")
			}
			return yRow{}, nil
		})), time.Now()
		require.Len(t, w.rows(mapToY(`"on_error": "skip"`), w.counting(0, 1000, 1000)), 900)
		require.Less(t, time.Since(began), 3*time.Second)
	})
}

func TestAFunctionOfRowsGoesOnFromTheRowThatFailed(t *testing.T) {
	for _, policy := range policies {
		synctest.Test(t, func(t *testing.T) {
			requests, paid := 0, 0
			w := workerWith(t, transform.Expand(func(_ context.Context, row xRow) ([]yRow, error) {
				if requests++; requests%10 == 0 {
					return nil, transform.RetryAfter(nil, time.Minute)
				} else if requests%7 == 0 {
					return nil, errors.New("connection reset")
				} else if paid++; row.X >= 1000 {
					return nil, transform.ErrDrop
				}
				return []yRow{{2 * row.X}}, nil
			}))
			requireDoubled(t, w.rows(mapToY(policy), w.counting(0, 1024, 1024)), 1000)
			require.Equal(t, 1024, paid, policy)
		})
	}
}

func TestResultsAreNotMixedUpByAWrapper(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		hasFailed := false
		increment := transform.Rows(func(_ context.Context, row xRow) (xRow, error) {
			if row.X == 4 && !hasFailed {
				hasFailed = true
				return xRow{}, errors.New("connection reset")
			}
			return xRow{row.X + 1}, nil
		})
		w := workerWith(t, transform.Func(func(ctx context.Context, batch arrow.RecordBatch) (arrow.RecordBatch, error) {
			once, err := increment(ctx, batch)
			if err != nil {
				return nil, err
			}
			defer once.Release()
			return increment(ctx, once)
		}))
		require.Equal(t, []string{"5", "6", "7"}, w.rows(`[{"map": {"transform": "f", "outputs": [{"name": "x", "type": "int64"}]}}]`, w.counting(3, 6, 3)))
	})
}

func TestPythonAsksToWait(t *testing.T) {
	w := workerWith(t, python(t, `
import datetime
from lanceflow_transform import RetryLater, serve
waits = [0.001, "0.002", None, "Wed, 21 Oct 2026 07:28:00 GMT", float("nan"), -1, datetime.timedelta(milliseconds=1)]
calls = 0
def f(batch):
    global calls
    calls += 1
    if calls % 8:
        raise RetryLater(waits[calls % 8 - 1])
    return {"y": [2 * x for x in batch["x"].to_pylist()]}
serve(f)`))
	for _, policy := range policies {
		requireDoubled(t, w.rows(mapToY(policy+`, "retry": {"attempts": 1, "backoff": "1ms"}`), w.counting(0, 4, 4)), 4)
	}
}

func TestRetriesKeepAProcessThatLivesAndReplaceOneThatDied(t *testing.T) {
	w := workerWith(t, withHelper(t, fmt.Sprintf(`
f.calls = getattr(f, "calls", 0) + 1
if not os.path.exists(%[1]q):
    open(%[1]q, "w").close()
    os._exit(1)
assert f.calls > 2
return {"y": [f.calls]}`, t.TempDir()+"/crashed")))
	require.Equal(t, []string{"0 3"}, w.rows(mapToY(`"retry": {"backoff": "1ms"}`), w.counting(0, 1, 1)))
}

func TestRetrySettingsAreChecked(t *testing.T) {
	_, err := steps.Compile(parse(t, mapToY(`"retry": {"attempts": -1}`)), xSchema)
	requireFailure(t, err, failure.Invalid, "retry: attempts")
}
