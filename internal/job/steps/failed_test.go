package steps_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/job/steps"
	"github.com/lanceflow/lanceflow/transform"
)

var keeping = mapToY(`"error_column": "why"`)

func TestFailedRowsAreKeptAmongDroppedAndRepeatedOnes(t *testing.T) {
	for seed := range uint64(60) {
		synctest.Test(t, func(t *testing.T) {
			rng := rand.New(rand.NewPCG(seed, 0))
			const fails = 3
			fates := make([]int, 1+rng.IntN(80)) // else how often the row comes back
			var want []string
			var failed int64
			for x := range fates {
				if fates[x] = rng.IntN(4); fates[x] == fails {
					want, failed = append(want, fmt.Sprint(x, " (null) bad ", x)), failed+1
					continue
				}
				for y := range fates[x] {
					want = append(want, fmt.Sprint(x, y, " (null)"))
				}
			}
			w := workerWith(t, unruly(seed, transform.Expand(func(_ context.Context, row xRow) ([]yRow, error) {
				if fates[row.X] == fails {
					return nil, fmt.Errorf("bad %d\ndetails", row.X)
				}
				return []yRow{{0}, {1}}[:fates[row.X]], nil
			})))
			step := mapToY(fmt.Sprintf(`"error_column": "why", "batch_size": %d, "concurrency": %d`, 1+rng.IntN(20), 1+rng.IntN(3)))
			rows, report, err := w.run(step, w.counting(0, int64(len(fates)), 1+rng.Int64N(30)), steps.RunOptions{})
			require.NoError(t, err, "seed %d", seed)
			require.Equal(t, want, rows, "seed %d", seed)
			require.Equal(t, []int64{failed, 0}, []int64{report.RowsFailed, report.RowsSkipped})
			require.Len(t, report.FirstErrors, int(min(failed, 5)))
		})
	}
}

func TestACauseIsAlwaysText(t *testing.T) {
	w := workerWith(t, transform.Rows(func(_ context.Context, row xRow) (yRow, error) {
		return yRow{}, transform.Permanent(errors.New([]string{"", "\ncaf\xe9"}[row.X]))
	}))
	require.Equal(t, []string{"0 (null) failed without a message", "1 (null) caf?"}, w.rows(keeping, w.counting(0, 2, 2)))
}

func TestAnErrorColumnExcusesAFewRowsButNoBrokenTransform(t *testing.T) {
	w := workerWith(t, failingOn(0, func(int64) bool { return true }))
	_, few, err := w.run(keeping, w.counting(0, 7, 7), steps.RunOptions{})
	require.NoError(t, err)
	require.NoError(t, few.Err(0))
	requireFailure(t, few.Plus(few).Err(0), failure.Transform, "failed on every row (14), which error_column does not excuse")
	require.NoError(t, few.Plus(few).Err(7))
}
