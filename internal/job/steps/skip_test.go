package steps_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/job/steps"
	"github.com/lanceflow/lanceflow/transform"
)

var skipping = mapToY(`"on_error": "skip", "retry": {"backoff": "1ms"}`)

// failingOn fails on the rows that bad picks, after a delay.
func failingOn(delay time.Duration, bad func(x int64) bool) transform.Func {
	return transform.Rows(func(ctx context.Context, row xRow) (yRow, error) {
		if !bad(row.X) {
			return yRow{row.X}, nil
		}
		select {
		case <-time.After(delay):
		case <-ctx.Done():
		}
		return yRow{}, transform.Permanent(fmt.Errorf("cannot decode %d\nsecond line", row.X))
	})
}

func TestSkipBisects(t *testing.T) {
	calls, inner := 0, failingOn(0, func(x int64) bool { return x == 0 || x == 700 })
	w := workerWith(t, transform.Func(func(ctx context.Context, batch arrow.RecordBatch) (arrow.RecordBatch, error) {
		calls++
		return inner(ctx, batch)
	}))
	rows, report, err := w.run(skipping, w.counting(0, 1024, 100), steps.RunOptions{ShardID: 3})
	require.NoError(t, err)
	require.Equal(t, []string{"699 699", "701 701"}, rows[698:700])
	require.Equal(t, steps.Report{
		RowsIn: 1024, RowsOut: 1022, RowsSkipped: 2, Maps: []steps.MapReport{{Transform: "f", Accepted: 1022, Skipped: 2}},
		FirstErrors: []string{`transform "f", shard 3, row 0 (x=0): cannot decode 0`, `transform "f", shard 3, row 700 (x=700): cannot decode 700`},
	}, report)
	require.Less(t, calls, 30)
}

func TestSkipOmitsAVectorOfTheWrongLength(t *testing.T) {
	type vector struct {
		V []float32 `arrow:"v"`
	}
	w := workerWith(t, transform.Rows(func(_ context.Context, row xRow) (vector, error) { return vector{make([]float32, row.X)}, nil }))
	require.Equal(t, []string{"2 [0,0]"},
		w.rows(`[{"map": {"transform": "f", "on_error": "skip", "outputs": [{"name": "v", "type": "fixed_size_list<float32, 2>"}]}}]`, w.counting(1, 4, 3)))
}

func TestTextThatIsNotUTF8IsOneRowsFault(t *testing.T) {
	type cut struct {
		Parts []string `arrow:"parts"`
	}
	w := workerWith(t, transform.Rows(func(_ context.Context, row xRow) (cut, error) { return cut{[]string{"aé"[:row.X]}}, nil }))
	const step = `[{"map": {"transform": "f", "on_error": %q, "outputs": [{"name": "parts", "type": "list<string>"}]}}]`
	requireFailure(t, w.failure(fmt.Sprintf(step, "fail"), w.counting(1, 4, 3)), failure.Transform, `not UTF-8 in column "parts"`)
	require.Equal(t, []string{`1 ["a"]`, `3 ["aé"]`}, w.rows(fmt.Sprintf(step, "skip"), w.counting(1, 4, 3)))
}

func TestOnlyAWholeStageOfBadRowsFails(t *testing.T) {
	w := workerWith(t, failingOn(0, func(x int64) bool { return x < 50 }))
	_, allBad, err := w.run(skipping, w.counting(0, 50, 50), steps.RunOptions{})
	require.NoError(t, err)
	requireFailure(t, allBad.Plus(allBad).Err(0), failure.Transform, "failed on every row (100)", "cannot decode 0")
	_, good, err := w.run(skipping, w.counting(50, 51, 1), steps.RunOptions{})
	require.NoError(t, err)
	require.NoError(t, allBad.Plus(good).Err(0))
}

func TestABrokenTransformIsNoticedSoon(t *testing.T) {
	for _, c := range []struct {
		delay, within time.Duration
		kind          failure.Kind
	}{{time.Second, 40 * time.Second, ""}, {time.Hour, 41 * time.Minute, failure.Transform}} {
		synctest.Test(t, func(t *testing.T) {
			w, began := workerWith(t, failingOn(c.delay, func(int64) bool { return true })), time.Now()
			requireFailure(t, w.failure(skipping, w.counting(0, 1e9, 1000)), c.kind, "failed on every row")
			require.Less(t, time.Since(began), c.within)
		})
	}
}

func TestALongRunOfBadRowsIsSkippedOnceTheTransformHasWorked(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := workerWith(t, failingOn(time.Second, func(x int64) bool { return x < 300 }))
		require.Len(t, w.rows(skipping, w.counting(0, 1000, 1000)), 700, "probing looks past a bad start")
		require.Empty(t, w.rows(skipping, w.counting(0, 300, 300)))
	})
}

func TestATransformThatBreaksMidwayFailsTheAttempt(t *testing.T) {
	for _, total := range []int64{1025, 1e9} {
		calls := 0
		w := workerWith(t, transform.Func(func(ctx context.Context, batch arrow.RecordBatch) (arrow.RecordBatch, error) {
			if calls++; calls > 1 {
				return nil, errors.New("device lost")
			}
			return double(ctx, batch)
		}))
		requireFailure(t, w.failure(skipping, w.counting(0, total, 1000)), "", "has stopped working", "device lost")
		require.Less(t, calls, 25)
	}
}
