package engine

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/google/uuid"
	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/job/kind"
	"github.com/lanceflow/lanceflow/internal/testkit/arrowtest"
	"github.com/lanceflow/lanceflow/internal/testkit/testenv"
	"github.com/lanceflow/lanceflow/lanceio"
	"github.com/lanceflow/lanceflow/pipeline"
	"github.com/lanceflow/lanceflow/transform"
)

var modelA, modelB = refresher{version: "a"}, refresher{version: "b"}

func failingOn(values ...int64) func(int64) error {
	return func(n int64) error {
		if slices.Contains(values, n) {
			return transform.Permanent(fmt.Errorf("bad %d", n))
		}
		return nil
	}
}

func TestRefreshComputesOnlyWhatIsStale(t *testing.T) {
	f := newRefreshing(t, nil, []int{1, 2, 1}, []int{2, -1, -2, 3})
	require.Equal(t, kind.Staleness{Compute: 5, Reuse: 2, New: 7}, f.staleness(modelA))
	result := f.refresh(modelA, "a1 a2 a-1 a-2 a3", "a1 a2 a1 a2 _ _ a3")
	require.Equal(t, []int64{5, 4, 2, 2}, []int64{result.RowsRead, result.RowsWritten, result.RowsReused, int64(result.Shards)})
	f.requireIdle(modelA)
	f.job(modelA).neverOpening("/data/").run()
	f.requireIdle(refresher{version: "a", read: "'target_shard_rows': 1", call: "'concurrency': 3, 'timeout': '1m', 'on_error': 'skip'"})

	f.add(3, 4, -1, -2)
	f.set("id = 0", "n", "5")
	f.set("id = 1", "n", "1")
	f.set("id = 6", "out", "'mine'")
	require.Equal(t, kind.Staleness{Compute: 2, Reuse: 5, New: 4, InputsChanged: 2, OutputsChanged: 1}, f.staleness(modelA))
	f.refresh(modelA, "a4 a5", "a5 a1 a1 a2 _ _ a3 a3 a4 _ _")

	f.do("compact")
	f.requireIdle(modelA)
	f.set("n = 1", "id", "id")
	f.do("delete", "where", "id > 6")
	f.requireIdle(modelA)

	require.Equal(t, kind.Staleness{Compute: 6, Reuse: 1, StepsChanged: 7}, f.staleness(modelB))
	require.EqualValues(t, 6, f.job(modelB).run()[0].RowsRead)
	require.Equal(t, "b5 b1 b1 b2 _ _ b3", f.values("out"))
	require.EqualValues(t, 6, f.job(refresher{version: "b", call: "'params': {'k': 1}"}).run()[0].RowsRead)
}

func TestRefreshAfterSyncPaysOnlyForNewText(t *testing.T) {
	f := newRefreshing(t, nil)
	job, next := []any{syncStage(), modelA}, f.newRows
	f.put("in/a.jsonl", next(1, 2, 3)...)
	f.put("in/b.jsonl", next(4)...)
	f.job(job...).run()
	require.Equal(t, "a1 a2 a3 a4", f.takeAsked())
	f.requireIdle(job...)

	f.remove("in/a.jsonl")
	f.put("in/renamed.jsonl", next(1, 2, 3)...)
	f.put("in/b.jsonl", next(4, 5)...)
	require.Equal(t, kind.Staleness{}, f.staleness(job...), "as the table is now")
	require.EqualValues(t, 4, f.job(job...).run()[1].RowsReused)
	require.Equal(t, "a5", f.takeAsked())
	require.Equal(t, "a1 a2 a3 a4 a5", f.values("out"))

	// The last commit is the cache, however many runs have passed since.
	f.remove("in/renamed.jsonl")
	f.job(job...).run()
	f.put("in/back.jsonl", next(2)...)
	f.job(job...).run()
	require.Empty(t, f.takeAsked())

	f.put("in/b.jsonl", next(4, 6)...)
	f.job(syncStage()).run()
	f.do("purge")
	f.refresh(modelA, "a4 a6", "a2 a4 a6")
}

func TestRefreshFollowsAChain(t *testing.T) {
	f := newRefreshing(t, nil, []int{1, 2})
	second := "'name': 'loud', 'read': {'uri': '~/t.lance'}, 'steps': [{'with_columns': ['upper(out) AS loud']}], " +
		"'write': {'uri': '~/t.lance', 'columns': ['loud'], 'mode': {'add_columns': {'refresh': true}}}"
	f.job(modelA, second).run()
	f.set("id = 0", "n", "3")
	require.EqualValues(t, 1, f.job(modelA, second).run()[1].RowsRead)
	require.Equal(t, "A3 A2", f.values("loud"))
	f.job(modelB, second).run()
	require.Equal(t, "B3 B2", f.values("loud"))
	f.requireIdle(modelB, second)

	// A map without inputs takes neither later columns nor what derives from its own.
	all := strings.Replace(modelA.String(), "'inputs': ['n'], ", "", 1)
	f.job(all, second).run()
	f.job("'read': {'uri': '~/t.lance'}, 'steps': [{'with_columns': ['1 AS one']}], 'write': {'uri': '~/t.lance', 'columns': ['one'], 'mode': 'add_columns'}").run()
	f.requireIdle(all, second)

	f.do("delete", "where", "true")
	for _, name := range []string{"out", "loud", "_refresh_out", "_refresh_loud"} {
		f.do("drop_column", "name", name)
	}
	f.job(modelA, second).run()
	f.requireIdle(modelA, second)
}

func TestRefreshReplacesAColumnOfAnotherType(t *testing.T) {
	f := newRefreshing(t, nil, []int{1, 2}, []int{3})
	f.refresh(modelA, "a1 a2 a3", "a1 a2 a3")
	f.do("scalar_index", "name", "out")
	result := f.refresh(refresher{version: "a", read: "'max_rows': 2", then: "{'with_columns': ['n * 1.5 AS out']}"}, "a1 a2", "1.5 3 _")
	require.Contains(t, f.columns(), "out:float64")
	require.Regexp(t, `"out" is made anew as float64, in place of string.*index "out_idx"`, strings.Join(result.Warnings, " "))
}

func TestRefreshAsksAboutValuesOfUnknownOrigin(t *testing.T) {
	f := newRefreshing(t, nil, []int{1, 2}, []int{3})
	other := func(version, mode string) {
		f.job(strings.Replace(refresher{version: version, read: "'filter': 'n < 3'"}.String(), "'refresh': true", mode, 1)).run()
		f.takeAsked()
	}
	other("old", "'fill': 'none'")
	version := f.version()
	_, err := f.job(modelA).try()
	require.True(t, failure.Conflict.Is(err), err)
	require.ErrorContains(t, err, `column "out" of `+f.uri+` holds values of unknown origin`)
	require.Equal(t, version, f.version())

	keep := refresher{version: "a", mode: "'existing': 'keep', 'fill': 'none'"}
	require.Equal(t, kind.Staleness{Compute: 1, Reuse: 2, New: 1, Kept: 2}, f.staleness(keep))
	f.refresh(keep, "a3", "old1 old2 a3")
	f.requireIdle(keep)
	f.official("append", nil, "{'id': 3, 'n': 4, 'out': 'given'}")
	f.end++
	f.refresh(keep, "a4", "old1 old2 a3 a4")

	f.do("restore", "version", version)
	f.refresh(refresher{version: "a", mode: "'existing': 'recompute'"}, "a1 a2 a3", "a1 a2 a3")

	// What a replace wrote is not taken for the refresh's own, even when that has to be paid for.
	other("x", "'replace': true")
	f.do("purge")
	f.refresh(modelA, "a1 a2", "a1 a2 a3")

	f.do("drop_column", "name", "out")
	f.refresh(modelA, "", "a1 a2 a3")

	f.job("'read': {'uri': '~/t.lance'}, 'write': {'uri': '~/copy.lance'}").run()
	require.False(t, f.job(strings.ReplaceAll(modelA.String(), "t.lance", "copy.lance")).run()[0].Committed)
}

func TestRefreshKeepsToItsBudget(t *testing.T) {
	f := newRefreshing(t, nil, []int{1, 2, 3}, []int{1, 4, 5, 4})
	budget := refresher{version: "a", read: "'max_rows': 2, 'target_shard_rows': 2"}
	require.Equal(t, kind.Staleness{Compute: 2, Pending: 3, Reuse: 2, New: 7}, f.staleness(budget))
	require.EqualValues(t, 4, f.refresh(budget, "a1 a2", "a1 a2 _ a1 _ _ _").RowsPending)

	// Planning again spends no more.
	f.job(budget).beforeCommit(func() { f.do("compact") }).run()
	require.Equal(t, "a3 a4", f.takeAsked())
	require.Zero(t, f.refresh(budget, "a5", "a1 a2 a3 a1 a4 a5 a4").RowsPending)
	f.requireIdle(budget)
}

func TestRefreshWithAFilterAndAFill(t *testing.T) {
	f := newRefreshing(t, map[string]any{"file_version": "2.0"}, []int{1, 12, -1}, []int{13})
	small := refresher{version: "a", read: "'filter': 'n < 10'", mode: "'fill': 'no'"}
	f.refresh(small, "a1 a-1", "a1 no no no")
	f.requireIdle(small)
	f.add(2, 14)
	f.set("id = 0", "n", "11")
	f.refresh(small, "a2", "no no no no a2 no")
	small.mode = "'fill': 'none'"
	f.refresh(small, "", "none none none none a2 none")

	large := refresher{version: "b", read: "'filter': 'n > 12'", mode: "'fill': 'none'"}
	f.refresh(large, "b13 b14", "none none none b13 a2 b14")
	f.requireIdle(small)
	f.requireIdle(large)
}

func TestRefreshTriesFailedRowsOnlyWhenAsked(t *testing.T) {
	f := newRefreshing(t, nil, []int{1, 2}, []int{3, 2})
	keeping := refresher{version: "a", call: "'error_column': 'why'"}
	f.fails, f.rechecks = failingOn(2, 4), true
	require.EqualValues(t, 2, f.refresh(keeping, "a1 a3", "a1 _ a3 _").RowsFailed)
	require.Equal(t, "_ bad 2 _ bad 2", f.values("why"))
	f.requireIdle(keeping)
	f.add(4)
	f.refresh(keeping, "", "a1 _ a3 _ _")

	f.fails, keeping.mode = failingOn(4), "'retry_failed': true"
	require.Equal(t, kind.Staleness{Compute: 2, Reuse: 1, Failed: 3}, f.staleness(keeping))
	f.refresh(keeping, "a2", "a1 a2 a3 a2 _")
	require.Equal(t, "_ _ _ _ bad 4", f.values("why"))

	// A skipped row is a failed one too, and one bad new row does not stop a stage that has worked.
	skipping := refresher{version: "a", call: "'on_error': 'skip'"}
	f.fails = failingOn(5)
	f.add(5)
	require.EqualValues(t, 1, f.refresh(skipping, "", "a1 a2 a3 a2 _ _").RowsSkipped)
	f.requireIdle(skipping)
	f.fails = nil
	f.refresh(modelA, "a4 a5", "a1 a2 a3 a2 a4 a5")

	f.fails, skipping.version = failingOn(1, 2, 3, 4, 5), "b"
	_, err := f.job(skipping).try()
	require.ErrorContains(t, err, "failed on every row")
	f.fails = nil
	require.EqualValues(t, 5, f.job(skipping).run()[0].RowsWritten)
}

func TestRefreshNeverPaysTwiceAfterAFailure(t *testing.T) {
	for name, repair := range map[string]func(f *refreshing, stage *refresher){
		"the model":       func(f *refreshing, _ *refresher) { f.fails = nil },
		"the row":         func(f *refreshing, _ *refresher) { f.set("n = 4", "n", "1"); f.do("compact"); f.do("purge") },
		"an error column": func(_ *refreshing, stage *refresher) { stage.call = "'error_column': 'why'" },
		"an overwrite":    func(f *refreshing, _ *refresher) { f.official("overwrite", nil, f.newRows(5, 3, 2, 1)...) },
	} {
		t.Run(name, func(t *testing.T) {
			f, stage := newRefreshing(t, nil, []int{1}, []int{2, 3, 4, 5}), modelA
			f.fails = failingOn(4)
			_, err := f.job(stage).try()
			require.ErrorContains(t, err, "bad 4")
			require.Equal(t, "a1 a2 a3", f.takeAsked())
			repair(f, &stage)
			f.job(stage).run()
			require.Equal(t, "a5", strings.TrimPrefix(f.takeAsked(), "a4 "))
			f.requireIdle(stage)
		})
	}
}

func TestRefreshRefusals(t *testing.T) {
	f := newRefreshing(t, nil, []int{1})
	f.job(modelA).run()
	for stage, want := range map[string]string{
		refresher{read: "'filter': 'out IS NULL'"}.String():                                                                                           `read column "out", which the stage writes`,
		strings.Replace(modelA.String(), "'columns': ['out']", "'columns': ['out', 'n']", 1):                                                          `read column "n", which the stage writes`,
		strings.Replace(refresher{then: "{'rename': {'out': 'more'}}"}.String(), "['out']", "['more'], 'params': {'data_storage_version': '2.0'}", 1): "data_storage_version",
	} {
		_, err := f.job(stage).try()
		require.True(t, failure.Invalid.Is(err), err)
		require.ErrorContains(t, err, want)
	}
}

// A table too large for planning to read is scanned by shards, once.
func TestRefreshRemembersWhatItHasScanned(t *testing.T) {
	f := newRefreshing(t, nil, make([]int, 70))
	f.job(modelA).run()
	f.job("'read': {'uri': '~/t.lance'}, 'write': {'uri': '~/t.lance', 'mode': 'overwrite', 'params': {'max_rows_per_file': 1}}").run()
	result := f.job(modelA).run()[0]
	require.Equal(t, []any{true, int64(0), int64(0)}, []any{result.Committed, result.RowsRead, result.BytesWritten})
	f.job(modelA).neverOpening("/data/").run()
	require.Len(t, f.read(nil), 70)
}

// Whatever their types, outputs must read back as they were hashed.
func TestRefreshOfRandomColumnsSettles(t *testing.T) {
	for seed := range uint64(12) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			f, rng, version := newRefreshing(t, nil), rand.New(rand.NewPCG(seed, 2)), fmt.Sprint("2.", seed%3)
			schema := arrowtest.RandomSchema(rng, version)
			rows := arrowtest.RandomBatch(rng, schema, 60)
			write := func(batch arrow.RecordBatch, mode lanceio.Mode) {
				_, err := lanceio.Write(t.Context(), f.uri, arrowtest.Reader(t, schema, batch), mode, lanceio.WriteParams{DataStorageVersion: version})
				require.NoError(t, err)
			}
			renames, copies := map[string]string{}, []string{}
			for i, name := range arrowx.FieldNames(schema) {
				renames[name], copies = fmt.Sprint("copy", i), append(copies, fmt.Sprint("copy", i))
			}
			job := func() *runner {
				r := f.job(modelA)
				stage := &r.request.Pipeline.Stages[0]
				stage.Read.Columns, stage.Steps, stage.Write.Columns = arrowx.FieldNames(schema), []pipeline.Step{{Rename: renames}}, copies
				return r
			}
			write(rows.NewSlice(0, 40), lanceio.Create)
			job().run()
			write(rows.NewSlice(20, 60), lanceio.Append)
			require.LessOrEqual(t, job().run()[0].RowsRead, int64(20))
			dump := func(name string) (values []string) {
				table, err := f.db.Read("dump", f.uri, map[string]any{"columns": []string{name}})
				require.NoError(t, err)
				for _, chunk := range table.Column(0).Data().Chunks() {
					for row := range chunk.Len() {
						values = append(values, chunk.ValueStr(row))
					}
				}
				return values
			}
			for name, copied := range renames {
				require.Equal(t, dump(name), dump(copied), name)
			}

			ds, err := lanceio.Open(t.Context(), f.uri)
			require.NoError(t, err)
			plan, err := lanceio.PlanWrite(t.Context(), f.uri, lanceio.Update, nil, lanceio.WriteParams{})
			require.NoError(t, err)
			require.Contains(t, ds.Metadata(), "lanceflow.refresh._refresh_copy0")
			_, err = plan.CommitChange(t.Context(), uuid.NewString(), lanceio.Change{Metadata: map[string]string{"lanceflow.refresh._refresh_copy0": ""}}, nil)
			require.NoError(t, err)
			require.False(t, job().run()[0].Committed, "without its marks, it reads every row")
		})
	}
}

func TestKeepVouchesOnlyForSelectedRowsOfAFirstRun(t *testing.T) {
	f := newRefreshing(t, nil, []int{1, 2, 1})
	f.job(refresher{version: "old"}.inMode("")).run()
	f.takeAsked()
	first := refresher{version: "a", read: "'filter': 'id <> 1'", mode: "'existing': 'keep'"}
	f.refresh(first, "", "old1 old2 old1")
	f.add(2)
	f.refresh(first, "a2", "old1 old2 old1 a2")

	second := strings.Replace(refresher{version: "b", read: "'filter': 'id = 1'"}.String(), "'name': 'refresh'", "'name': 'other'", 1)
	_, err := f.job(second).named("other").try()
	require.ErrorContains(t, err, "unknown origin")
	f.refresh(strings.Replace(second, "'refresh': true", "'refresh': true, 'existing': 'keep'", 1), "", "old1 old2 old1 a2")

	// Neither an edit of the steps nor one of the columns is a first run.
	both := strings.Replace(refresher{version: "c", mode: "'existing': 'keep'", then: "{'with_columns': ['n + 1 AS next']}"}.String(), "'columns': ['out']", "'columns': ['next', 'out']", 1)
	f.do("drop_column", "name", "_refresh_out")
	f.do("drop_column", "name", "out")
	f.refresh(both, "c1 c2", "c1 c2 c1 c2")
	f.refresh(refresher{version: "d", mode: "'existing': 'keep'"}, "d1 d2", "d1 d2 d1 d2")
}

func TestStagesThatShareAColumnEachKeepTheirCache(t *testing.T) {
	f := newRefreshing(t, nil)
	odd := strings.Replace(refresher{version: "b", read: "'filter': 'n % 2 = 1'"}.String(), "'name': 'refresh'", "'name': 'odd'", 1)
	job := []any{syncStage(), refresher{version: "a", read: "'filter': 'n % 2 = 0'"}, odd}
	for _, name := range []string{"in/a.jsonl", "in/b.jsonl", "in/c.jsonl"} {
		f.remove("in")
		f.put(name, f.newRows(1, 2)...)
		f.job(job...).run()
	}
	require.Equal(t, "a2 b1", f.takeAsked())
}

func TestRowsThatAlwaysFailDoNotUseUpTheBudget(t *testing.T) {
	f := newRefreshing(t, nil, []int{1, 2, 3, 4, 5})
	f.fails = failingOn(1, 2, 3)
	stage := refresher{version: "a", read: "'max_rows': 2", call: "'error_column': 'why', 'retry': {'attempts': 1}", mode: "'retry_failed': true"}
	for range 3 {
		f.job(stage).run()
	}
	require.Equal(t, "_ _ _ a4 a5", f.values("out"))
	f.fails = failingOn(1, 2)
	for tries := 0; f.values("out") != "_ _ a3 a4 a5"; tries++ {
		require.Less(t, tries, 30)
		require.EqualValues(t, 2, f.job(stage).run()[0].RowsRead)
	}
}

func TestRefreshWritesLargeResultsAfterSmallOnes(t *testing.T) {
	testenv.Slow(t)
	values := slices.Repeat([]int{-2}, 2600)
	for i := 300; i < len(values); i++ {
		values[i] = 1
	}
	f := newRefreshing(t, nil, values)
	r := f.job(modelA)
	r.request.Pipeline.Stages[0].Steps[0].Map.Version = strings.Repeat("v", 1<<20)
	require.EqualValues(t, 2598, r.run()[0].RowsReused)
}
