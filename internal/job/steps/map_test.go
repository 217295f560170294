package steps_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/job/steps"
	"github.com/lanceflow/lanceflow/transform"
)

var double = transform.Rows(func(_ context.Context, row xRow) (yRow, error) { return yRow{2 * row.X}, nil })

// unruly delays each call and shuffles its result. The repeats of a row stay in order.
func unruly(seed uint64, inner transform.Func) transform.Func {
	return func(ctx context.Context, batch arrow.RecordBatch) (arrow.RecordBatch, error) {
		first := batch.Column(int(batch.NumCols()) - 2).(*array.Uint64).Value(0)
		rng := rand.New(rand.NewPCG(seed, first))
		time.Sleep(time.Duration(rng.IntN(3000)) * time.Millisecond)
		result, err := inner(ctx, batch)
		if err != nil {
			return nil, err
		}
		defer result.Release()
		ids := result.Column(int(result.NumCols()) - 1).(*array.Uint64).Values()
		shuffled := slices.Clone(ids)
		rng.Shuffle(len(ids), func(i, j int) { shuffled[i], shuffled[j] = shuffled[j], shuffled[i] })
		order, taken := make([]int32, len(ids)), map[uint64]int{}
		for i, id := range shuffled {
			order[i] = int32(slices.Index(ids, id) + taken[id])
			taken[id]++
		}
		return arrowx.TakeBatch(nil, result, order)
	}
}

func TestShuffledDroppedDelayedAndRepeatedRows(t *testing.T) {
	for seed := range uint64(150) {
		synctest.Test(t, func(t *testing.T) {
			rng := rand.New(rand.NewPCG(seed, 0))
			roll := func(value int64, sides int) int { return rand.New(rand.NewPCG(seed, uint64(value))).IntN(sides) }
			// Each map turns a value into none to three others, or fails on it.
			expand := func(value int64) ([]yRow, error) {
				if roll(value, 23) == 7 {
					return nil, fmt.Errorf("bad value %d", value)
				}
				return []yRow{{value*10 + 1}, {value*10 + 2}, {value*10 + 3}}[:roll(value+1, 4)], nil
			}
			w := newWorker(t, transform.Registry{
				"f": unruly(seed, transform.Expand(func(_ context.Context, row xRow) ([]yRow, error) { return expand(row.X) })),
				"g": unruly(seed, transform.Expand(func(_ context.Context, row yRow) ([]yRow, error) { return expand(row.Y) })),
			})
			step := func(name string) string {
				return fmt.Sprintf(`{"map": {"transform": %q, "outputs": [{"name": "y", "type": "int64"}], "batch_size": %d, "concurrency": %d, "on_error": "skip"}}`,
					name, 1+rng.IntN(30), 1+rng.IntN(4))
			}
			text := `[{"filter": "x % 40 < 25"},` + step("f") + `, {"filter": "y % 7 != 0"},` + step("g") + `]`

			total := int64(rng.IntN(200))
			var want []string
			prefixes := []steps.Report{{Maps: []steps.MapReport{{Transform: "f"}, {Transform: "g"}}}}
			for x := range total {
				report := prefixes[x].Plus(steps.Report{RowsIn: 1})
				apply := func(step int, value int64) []yRow {
					results, err := expand(value)
					if err != nil {
						report.RowsSkipped++
						report.Maps[step].Skipped++
					} else {
						report.Maps[step].Accepted++
					}
					return results
				}
				if x%40 < 25 {
					for _, middle := range apply(0, x) {
						if middle.Y%7 == 0 {
							continue
						}
						for _, last := range apply(1, middle.Y) {
							want = append(want, fmt.Sprint(x, last.Y))
						}
					}
				}
				report.RowsOut = int64(len(want))
				prefixes = append(prefixes, report)
			}

			var rows []string
			var last int64
			requirePrefix := func(done steps.Report) {
				require.Len(t, done.FirstErrors, int(min(done.RowsSkipped, 5)))
				done.FirstErrors = nil
				require.Equal(t, prefixes[done.RowsIn], done, "seed %d", seed)
				require.Len(t, rows, int(done.RowsOut), "seed %d", seed)
			}
			report, err := w.stream(t.Context(), text, w.counting(0, total, 1+rng.Int64N(50)), steps.RunOptions{Progress: func(done steps.Report) error {
				require.Greater(t, done.RowsIn, last)
				last = done.RowsIn
				requirePrefix(done)
				return nil
			}}, appendTo(&rows))
			require.NoError(t, err, "seed %d", seed)
			require.Equal(t, want, rows, "seed %d", seed)
			require.Equal(t, [2]int64{total, total}, [2]int64{last, report.RowsIn})
			requirePrefix(report)
		})
	}
}

func TestHiddenColumns(t *testing.T) {
	type identity struct {
		ID    uint64 `arrow:"__source_row_id"`
		Shard uint64 `arrow:"__shard_id"`
	}
	w := workerWith(t, transform.Rows(func(_ context.Context, row identity) (yRow, error) { return yRow{int64(row.Shard*1000 + row.ID)}, nil }))
	text := `[{"filter": "x != 1"},` + mapToY("")[1:]
	rows, _, err := w.run(text, w.counting(0, 3, 2), steps.RunOptions{ShardID: 7, FirstRow: 100})
	require.NoError(t, err)
	require.Equal(t, []string{"0 7100", "2 7102"}, rows)

	addressed := w.fromJSON(schemaOf(t, "x: int64, __source_row_id: uint64"),
		`[{"x": 0, "__source_row_id": 5}, {"x": 1, "__source_row_id": 6}, {"x": 2, "__source_row_id": 40}]`)
	rows, _, err = w.run(text, addressed, steps.RunOptions{ShardID: 1, RowIDs: true})
	require.NoError(t, err)
	require.Equal(t, []string{"0 1005 5", "2 1040 40"}, rows)
}

func TestBatchSizeConcurrencyAndBackpressure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var mu sync.Mutex
		sizes, inFlight, peak, seen := map[int64]int{}, 0, 0, int64(0)
		w := workerWith(t, transform.Func(func(ctx context.Context, batch arrow.RecordBatch) (arrow.RecordBatch, error) {
			mu.Lock()
			sizes[batch.NumRows()]++
			inFlight++
			peak, seen = max(peak, inFlight), seen+batch.NumRows()
			mu.Unlock()
			time.Sleep(time.Second)
			mu.Lock()
			inFlight--
			mu.Unlock()
			return double(ctx, batch)
		}))
		var emitted int64
		_, err := w.stream(t.Context(), mapToY(`"batch_size": 10, "concurrency": 3`), w.counting(0, 1005, 7), steps.RunOptions{}, func(batch arrow.RecordBatch) error {
			if emitted == 0 {
				time.Sleep(5 * time.Second)
				require.LessOrEqual(t, w.mem.(interface{ CurrentAlloc() int }).CurrentAlloc(), 8<<10)
				mu.Lock()
				defer mu.Unlock()
				require.EqualValues(t, 60, seen, "a stalled writer stalls the transform")
			}
			emitted += batch.NumRows()
			return nil
		})
		require.NoError(t, err)
		require.Equal(t, map[int64]int{10: 100, 5: 1}, sizes)
		require.Equal(t, 3, peak)
		require.EqualValues(t, 1005, emitted)
	})
}

func TestRepeatsOfALargeRowComeInBoundedBatches(t *testing.T) {
	w := workerWith(t, transform.Expand(func(context.Context, struct{}) ([]yRow, error) { return make([]yRow, 150), nil }))
	video := w.fromJSON(schemaOf(t, "video: string"), `[{"video": "`+strings.Repeat("v", 1<<20)+`"}]`)
	report, err := w.stream(t.Context(), mapToY(""), video, steps.RunOptions{}, func(batch arrow.RecordBatch) error {
		require.Less(t, arrowx.Bytes(batch), int64(66<<20))
		return nil
	})
	require.NoError(t, err)
	require.EqualValues(t, 150, report.RowsOut)
}

func replying(t *testing.T, fields, rows string) transform.Func {
	return func(context.Context, arrow.RecordBatch) (arrow.RecordBatch, error) {
		batch, _, err := array.RecordFromJSON(arrowx.Pool, schemaOf(t, fields), strings.NewReader(rows))
		return batch, err
	}
}

func TestBrokenContractsAreNeverSkipped(t *testing.T) {
	const withIDs = "y: int64, __source_row_id: int64"
	for problem, f := range map[string]transform.Func{
		`wrong type for column "y": string, where int64`: replying(t, "y: string", `[{"y": "a"}, {"y": "b"}]`),
		"the float64 value 1.5 does not fit":             replying(t, "y: float64", `[{"y": 1.5}, {"y": 2}]`),
		`did not return the output column "y"`:           replying(t, "z: int64", `[{}, {}]`),
		"returned 1 rows for 2 without __source_row_id":  replying(t, "y: int64", `[{"y": 1}]`),
		"foreign row ID 9":                               replying(t, withIDs, `[{"__source_row_id": 9}]`),
		"value -1":                                       replying(t, withIDs, `[{"__source_row_id": -1}]`),
		"null row ID":                                    replying(t, withIDs, `[{"y": 1}]`),
		"duplicate row ID 1":                             replying(t, withIDs, `[{"__source_row_id": 1}, {"__source_row_id": 0}, {"__source_row_id": 1}]`),
		"neither a batch nor an error":                   func(context.Context, arrow.RecordBatch) (arrow.RecordBatch, error) { return nil, nil },
		`wants the column "y"`:                           transform.Rows(func(_ context.Context, row yRow) (yRow, error) { return row, nil }),
	} {
		w := workerWith(t, f)
		_, _, err := w.run(mapToY(`"on_error": "skip"`), w.counting(0, 2, 2), steps.RunOptions{NoRepeats: true})
		requireFailure(t, err, failure.Transform, `step 1 (map): transform "f"`, problem)
	}
}

func TestFailuresOfGoTransforms(t *testing.T) {
	for problem, c := range map[string]struct {
		kind failure.Kind
		fail func(context.Context) error
	}{
		"try later":           {"", func(context.Context) error { return errors.New("try later") }},
		"never":               {failure.Transform, func(context.Context) error { return transform.Permanent(errors.New("never")) }},
		"panicked: boom":      {"", func(context.Context) error { panic("boom") }},
		"ended its goroutine": {"", func(context.Context) error { runtime.Goexit(); return nil }},
		"timed out":           {"", func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() }},
		"within 10m0s":        {"", func(context.Context) error { time.Sleep(time.Hour); return nil }},
	} {
		synctest.Test(t, func(t *testing.T) {
			w := workerWith(t, transform.Rows(func(ctx context.Context, row xRow) (yRow, error) {
				if row.X == 25 {
					return yRow{}, c.fail(ctx)
				}
				return yRow{}, nil
			}))
			began := time.Now()
			requireFailure(t, w.failure(mapToY(`"batch_size": 10, "concurrency": 2, "retry": {"attempts": 2}`), w.counting(0, 500, 33)), c.kind, problem)
			require.Less(t, time.Since(began), 21*time.Minute)
			time.Sleep(time.Hour)
		})
	}
}

func TestRunEndsOnCancellationAndOnCallersErrors(t *testing.T) {
	w, text, full := workerWith(t, double), mapToY(`"batch_size": 3, "concurrency": 2`), errors.New("disk full")
	ctx, cancel := context.WithCancel(t.Context())
	_, err := w.stream(ctx, text, w.counting(0, 1e9, 10), steps.RunOptions{}, func(arrow.RecordBatch) error { cancel(); return nil })
	require.ErrorIs(t, err, context.Canceled)
	_, err = w.stream(t.Context(), text, w.counting(0, 1e9, 10), steps.RunOptions{}, func(arrow.RecordBatch) error { return full })
	require.ErrorIs(t, err, full)
	_, _, err = w.run(text, w.counting(0, 1e9, 10), steps.RunOptions{Progress: func(steps.Report) error { return full }})
	require.ErrorIs(t, err, full)
	require.ErrorIs(t, w.failure(text, array.ReaderFromIter(xSchema, func(yield func(arrow.RecordBatch, error) bool) { yield(nil, full) })), full)
}

func TestSetUpOncePerVersionAndParams(t *testing.T) {
	var setups atomic.Int32
	var life context.Context
	w := workerWith(t, transform.Setup(func(ctx context.Context, config transform.Config) (transform.Func, error) {
		if life = ctx; setups.Add(1) == 1 {
			return nil, errors.New("no GPU yet")
		}
		var params struct{ Times int64 }
		err := config.DecodeParams(&params)
		return transform.Rows(func(_ context.Context, row xRow) (yRow, error) {
			return yRow{row.X*params.Times + int64(len(config.Version))}, nil
		}), err
	}))
	triple := mapToY(`"params": {"times": 3}, "concurrency": 4, "batch_size": 1, "on_error": "skip"`)
	requireFailure(t, w.failure(triple, w.counting(0, 1, 1)), "", "failed to set up: no GPU yet")
	for range 3 {
		require.Equal(t, []string{"1 3", "2 6", "3 9"}, w.rows(triple, w.counting(1, 4, 3)))
	}
	require.EqualValues(t, 2, setups.Load())
	require.Equal(t, []string{"1 4"}, w.rows(mapToY(`"params": {"times": 4}`), w.counting(1, 2, 1)))
	require.Equal(t, []string{"1 6"}, w.rows(mapToY(`"params": {"times": 4}, "version": "v2"`), w.counting(1, 2, 1)))
	requireFailure(t, w.failure(mapToY(`"params": {"tims": 4}`), w.counting(1, 2, 1)), failure.Invalid, "tims")
	require.NoError(t, life.Err())
	w.Close()
	require.Error(t, life.Err())
}

func TestUnknownTransformFailsEvenWithoutRows(t *testing.T) {
	w := newWorker(t, transform.Registry{"embed": double, "detect": double})
	requireFailure(t, w.failure(mapToY(`"on_error": "skip"`), w.counting(0, 0, 1)), failure.Invalid, `unknown transform "f"`, "detect, embed")
}

func TestReturningTheInput(t *testing.T) {
	w := workerWith(t, transform.Func(func(_ context.Context, batch arrow.RecordBatch) (arrow.RecordBatch, error) { return batch, nil }))
	require.Equal(t, []string{"0", "1"}, w.rows(`[{"map": {"transform": "f"}}]`, w.counting(0, 2, 1)))
}

func TestTypedRows(t *testing.T) {
	type in struct {
		Score float64   `arrow:"score"`
		Tags  []string  `arrow:"tags"`
		Note  *string   `arrow:"note"`
		Seen  time.Time `arrow:"seen"`
	}
	type out struct {
		Vector []float32 `arrow:"vector"`
		Note   *string   `arrow:"note"`
		Year   int       `arrow:"year"`
	}
	w := workerWith(t, transform.Rows(func(_ context.Context, row in) (out, error) {
		if row.Score < 0 {
			return out{}, transform.ErrDrop
		}
		return out{[]float32{float32(row.Score), float32(len(row.Tags))}, row.Note, row.Seen.Year()}, nil
	}))
	rows := w.rows(`[{"map": {"transform": "f", "batch_size": 1, "outputs": [{"name": "vector", "type": "fixed_size_list<float32, 2>"},
		{"name": "note", "type": "large_string"}, {"name": "year", "type": "int16"}]}}, {"select": ["vector", "note", "year"]}]`,
		w.fromJSON(schemaOf(t, "score: int32, tags: list<string>, note: string, seen: date32"),
			`[{"score": 5, "tags": ["a", "b"], "note": "n", "seen": "2026-03-04"}, {"score": -1}, {"seen": "9999-12-31"}]`))
	require.Equal(t, []string{"[5,2] n 2026", "[0,0] (null) 9999"}, rows)
}

func TestTypedRowsReturnTimes(t *testing.T) {
	type row struct {
		At *time.Time `arrow:"at"`
	}
	w := workerWith(t, transform.Rows(func(_ context.Context, in row) (row, error) { return in, nil }))
	for declared, values := range map[string]string{
		"timestamp[us, UTC]": `[{"at": "9999-12-31T00:00:00.000001Z"}, {}, {"at": "0001-01-01T00:00:00Z"}]`,
		"timestamp[ns, UTC]": `[{"at": "1969-12-31T23:59:59.000000001Z"}]`,
		"timestamp[s, UTC]":  `[{"at": "2026-01-02T03:04:05Z"}]`,
	} {
		schema := schemaOf(t, "at: "+declared)
		require.Equal(t, w.rows(`[]`, w.fromJSON(schema, values)),
			w.rows(`[{"map": {"transform": "f", "outputs": [{"name": "at", "type": "`+declared+`"}]}}]`, w.fromJSON(schema, values)))
	}
}

func TestTypedRowsRefuseAMisspeltNestedField(t *testing.T) {
	type in struct {
		Boxes []struct{ Width int } `arrow:"boxes"`
	}
	w := workerWith(t, transform.Rows(func(context.Context, in) (yRow, error) { return yRow{}, nil }))
	err := w.failure(mapToY(""), w.fromJSON(schemaOf(t, "boxes: list<struct<width: int32>>"), `[{"boxes": [{"width": 3}]}]`))
	requireFailure(t, err, failure.Transform, `wants the field "boxes.Width"`)
}
