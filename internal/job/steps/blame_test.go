package steps_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/job/steps"
	"github.com/lanceflow/lanceflow/transform"
)

func TestAFailureNamesItsRowAndFinishesThoseBefore(t *testing.T) {
	for seed := range uint64(100) {
		synctest.Test(t, func(t *testing.T) {
			rng := rand.New(rand.NewPCG(seed, 0))
			bad, perFile := rng.Int64N(100), 1+rng.Int64N(30)
			w := newWorker(t, transform.Registry{
				"f": unruly(seed, guarded(func(xs []int64) error {
					if slices.Contains(xs, bad) || slices.Contains(xs, bad+3) {
						return errors.New("cannot decode")
					}
					return nil
				})),
				"g": unruly(seed, transform.Rows(func(_ context.Context, row yRow) (yRow, error) { return row, nil })),
			})
			step := func(name, input string) string {
				return fmt.Sprintf(`{"map": {"transform": %q, "inputs": [%q], "outputs": [{"name": "y", "type": "int64"}], "batch_size": %d, "concurrency": %d}}`,
					name, input, 1+rng.IntN(40), 1+rng.IntN(4))
			}
			in, done := w.counting(0, 100, perFile), steps.Report{}
			rows, _, err := w.run("["+step("f", "x")+","+step("g", "y")+"]", in, steps.RunOptions{
				FirstRow: 1000,
				File:     func(int) string { return "from-" + in.RecordBatch().Column(0).ValueStr(0) },
				Progress: func(now steps.Report) error { done = now; return nil },
			})
			require.EqualError(t, err, fmt.Sprintf(`step 1 (map): transform "f": row %d (in from-%d; x=%d): cannot decode`, 1000+bad, bad-bad%perFile, bad), "seed %d", seed)
			requireDoubled(t, rows, int(bad), "seed %d", seed)
			require.Equal(t, bad, done.RowsIn, "seed %d", seed)
			time.Sleep(time.Minute) // for the calls that were left behind
		})
	}
}

func TestInputsAreShortened(t *testing.T) {
	w := workerWith(t, transform.Func(func(context.Context, arrow.RecordBatch) (arrow.RecordBatch, error) {
		return nil, transform.Permanent(errors.New("no"))
	}))
	in := w.fromJSON(schemaOf(t, "text: string, image: binary, v: list<int8>, s: struct<a: bool, b: string>, __source_row_id: uint64"),
		`[{"text": "a\n`+strings.Repeat("é", 9999)+`z", "image": "AAAA", "v": [1, 2], "s": {"a": true}, "__source_row_id": 8589934597}]`)
	_, _, err := w.run(mapToY(""), in, steps.RunOptions{RowIDs: true})
	require.EqualError(t, err, `step 1 (map): transform "f": row 5 of fragment 2 (text="a\néééééééééééééé…ééééééééééééééz", image=<3 B>, v=<list of 2>, s={true, null}): no`)
}

func TestSlowFailuresAreNotNarrowedDown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, began := workerWith(t, failingOn(25*time.Second, func(x int64) bool { return x == 3 })), time.Now()
		requireFailure(t, w.failure(mapToY(""), w.counting(0, 1024, 1024)), failure.Transform, "one of the 256 rows from row 0 (x=0): cannot decode 3")
		require.Equal(t, 75*time.Second, time.Since(began))
	})
}

func TestABatchThatFailsOnlyAsAWhole(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cause := errors.New("out of memory")
		w := workerWith(t, guarded(func(xs []int64) error {
			if len(xs) > 5 {
				return cause
			}
			return nil
		}))
		requireDoubled(t, w.rows(mapToY(""), w.counting(0, 23, 23)), 23)
		cause = transform.Permanent(cause)
		require.EqualError(t, w.failure(mapToY(""), w.counting(0, 23, 23)), `step 1 (map): transform "f": out of memory`)
	})
}

func TestOneTracebackHoweverOftenACallFails(t *testing.T) {
	for name, f := range map[string]transform.Transform{
		"helper":     withHelper(t, `raise ValueError("bad row")`),
		"crash":      byHand(t, `raise ValueError("bad row")`),
		"bad import": python(t, `raise ValueError("bad row")`),
		"printing": byHand(t, `
import traceback
try: raise ValueError("bad row")
except ValueError: traceback.print_exc()
out = pa.record_batch([], schema=pa.schema([], metadata={"lanceflow.error": "ValueError: bad row", "lanceflow.severity": "passing"}))`),
	} {
		t.Run(name, func(t *testing.T) {
			var log bytes.Buffer
			w := workerWith(t, f)
			w.Runtime = steps.NewRuntime(transform.Registry{"f": f}, slog.New(slog.NewTextHandler(&log, nil)))
			err := w.failure(mapToY(`"retry": {"attempts": 2, "backoff": "1ms"}`), w.counting(0, 1, 1))
			w.Close()
			require.Equal(t, 1, strings.Count(err.Error(), "Traceback"), "%v", err)
			require.NotContains(t, log.String(), "Traceback")
			require.Contains(t, log.String(), "ValueError: bad row")
		})
	}
}

func TestATracebackThatFailsNoCallIsLogged(t *testing.T) {
	f := withHelper(t, `
import traceback
try: 1 / 0
except Exception: traceback.print_exc()
print("going on")
return {"y": xs}`)
	var log bytes.Buffer
	w := workerWith(t, f)
	w.Runtime = steps.NewRuntime(transform.Registry{"f": f}, slog.New(slog.NewTextHandler(&log, nil)))
	w.rows(mapToY(""), w.counting(0, 1, 1))
	w.Close()
	require.Regexp(t, `(?s)Traceback.*File.*ZeroDivisionError.*going on`, log.String())
}
