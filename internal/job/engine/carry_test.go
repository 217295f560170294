package engine

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/internal/testkit/testenv"
	"github.com/lanceflow/lanceflow/transform"
)

// maintain compacts with our own stage, and removes what versions it may.
func (l *liveTable) maintain() {
	l.runnerOf(strings.Replace(maintainStage, "~/t.lance", l.uri, 1)).named("maintain").run()
}

// shuffle commits a Rewrite that joins all fragments, with the rows in another order.
func (l *liveTable) shuffle(rowsPerFragment int) {
	l.pylance(`import random
from lance.fragment import write_fragments
rows = ds.to_table()
order = random.Random(1).sample(range(len(rows)), len(rows))
old = [fragment.metadata for fragment in ds.get_fragments()]
new = write_fragments(rows.take(order), ds, max_rows_per_file=` + fmt.Sprint(rowsPerFragment) + `)
rewrite = lance.LanceOperation.Rewrite([lance.LanceOperation.RewriteGroup(old, new)], [])
lance.LanceDataset.commit(ds.uri, rewrite, read_version=ds.version)`)
}

func TestBackfillOf3600RowsComputes3600(t *testing.T) {
	t.Parallel()
	for name, compact := range map[string]func(*liveTable){
		"ours":     (*liveTable).maintain,
		"official": func(l *liveTable) { l.do("purge") }, // the old version goes too
	} {
		for i, read := range []string{"", "'target_shard_rows': 500", "'num_shards': 1"} {
			l := createLiveTable(t, map[string]any{"file_version": fmt.Sprint("2.", i), "stable_row_ids": i == 1}, 600, 600, 600, 600, 600, 600)
			result := l.runner(backfill{read: read, mode: "strict"}).finish(2, func() { compact(l) })
			require.Equal(t, "0-3599", l.takeComputed(), name, read)
			require.Equal(t, []int64{3600, 3600, 3600}, []int64{result.RowsRead, result.RowsWritten, result.RowsReused})
			l.requireTwiceBelow(l.end)
			l.requireNoWork()
		}
	}
}

// The key files are too many for one task, the results for one window, and their order is lost.
func TestCarryingInSeveralTasks(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	l := newLiveTable(t, slices.Repeat([]int{2000}, 10)...)
	job := backfill{read: "'target_shard_rows': 50"}
	l.runner(job).upToCommit()
	l.shuffle(15000)
	l.forget()
	job.read = ""
	r := l.runner(job)
	require.Equal(t, []int{4, 1, 2}, r.open().First.Phases()[:3])
	r.finish(1, nil)
	require.Equal(t, "0-19999", l.takeComputed())
	l.requireTwiceBelow(l.end)
}

func TestResultsFollowRowsThatAreReordered(t *testing.T) {
	t.Parallel()
	for _, read := range shardings {
		l := newLiveTable(t, 50, 50, 50)
		l.runner(backfill{read: read}).finish(2, func() {
			l.update("id BETWEEN 40 AND 59")
			l.do("delete", "where", "id % 7 = 0")
			l.append(10)
			l.shuffle(70)
			l.forget()
		})
		require.Equal(t, "0-39 40-41x2 42-42 43-48x2 49-49 50-55x2 56-56 57-59x2 60-159", l.takeComputed(), read)
		l.requireTwiceBelow(l.end)
	}
}

func TestEachModeCarriesItsResults(t *testing.T) {
	t.Parallel()
	for mode, want := range map[string]func(id, n int) any{
		"'fill': -1": func(id, n int) any {
			return map[bool]any{true: -1, false: 2 * n}[id%10 == 9 || id >= 90]
		},
		"'only_missing': true": func(id, n int) any {
			return map[bool]any{true: 7, false: map[bool]any{false: 2 * n}[id%10 == 9 || id >= 90]}[id%4 == 0]
		},
		"'replace': true, 'fill': -1": func(id, n int) any {
			if id >= 90 {
				return map[bool]any{true: 7}[id%4 == 0]
			}
			return map[bool]any{true: -1, false: 2 * n}[id%10 == 9]
		},
	} {
		for _, read := range shardings[:2] {
			l, asked := newLiveTable(t, 50, 50), map[int64]int{}
			if mode != "'fill': -1" {
				l.runnerOf("'read': {'uri': '~/data.lance', 'filter': 'id % 4 = 0'}, 'steps': [{'with_columns': ['id - id + 7 AS twice']}], " +
					"'write': {'uri': '~/data.lance', 'columns': ['twice'], 'mode': {'add_columns': {}}}").run()
			}
			l.hook = func(_ context.Context, id int64) error {
				asked[id]++
				return map[bool]error{true: transform.ErrDrop}[id%10 == 9]
			}
			job := backfill{read: strings.TrimSuffix("'filter': 'id < 90', "+read, ", "), call: "'inputs': ['id', 'n'], 'concurrency': 1", mode: mode}
			l.runner(job).finish(2, func() { l.do("compact") })
			for id, times := range asked {
				require.Equal(t, 1, times, "%s asks for id %d", mode, id)
			}
			l.requireValues("twice", want)
		}
	}
}

func TestCheckpointsAreCarriedThroughCompactions(t *testing.T) {
	t.Parallel()
	l := newLiveTable(t, 50, 50, 50)
	l.dieWhenSaved(l.runner(checkpointed), 70, "20")
	l.maintain()
	// The run learns of that only at its commit. The next saves rows beside those that it carries.
	l.dieWhenSaved(l.runner(checkpointed), 100, "30")
	l.append(150)
	l.do("delete", "where", "id IN (3, 83)")
	l.do("compact")
	l.forget()
	result := l.runner(checkpointed).finish(1, nil)
	require.Equal(t, "0-299", l.takeComputed())
	require.Equal(t, []int64{298, 298, 98, 1}, []int64{result.RowsRead, result.RowsWritten, result.RowsReused, int64(result.Shards)})
	l.requireTwiceBelow(l.end)
	l.requireNoWork()
}

func TestRowsThatFailedAreNotCarried(t *testing.T) {
	t.Parallel()
	for _, keys := range []string{"'on_error': 'skip'", "'error_column': 'why'"} {
		l := newLiveTable(t, 50, 50)
		l.hook = func(_ context.Context, id int64) error {
			return map[bool]error{true: errors.New("bad")}[id == 7 || id == 77]
		}
		r := l.runner(backfill{call: "'batch_size': 1, 'retry': {'attempts': 1}, " + keys})
		result := r.finish(2, func() {
			l.do("compact")
			l.hook = func(_ context.Context, id int64) error { return map[bool]error{true: errors.New("bad")}[id == 7] }
		})
		require.Equal(t, []int64{98, 1}, []int64{result.RowsReused, result.RowsSkipped + result.RowsFailed})
		l.requireValues("twice", func(id, n int) any { return map[bool]any{false: 2 * n}[id == 7] })
	}
}

// A transform may draw at random, so equal inputs must not come to share one result.
func TestEqualInputsKeepTheirOwnResults(t *testing.T) {
	t.Parallel()
	l := newLiveTable(t, 40, 40, 40)
	l.do("add_column", "name", "same", "sql", "1")
	var drawn atomic.Int64
	draw := transform.Rows(func(context.Context, struct{}) (twiceRow, error) { return twiceRow{drawn.Add(1)}, nil })
	job := func() *runner {
		p := l.runner(backfill{read: "'target_shard_rows': 30", call: "'inputs': ['same'], 'concurrency': 1"}).request.Pipeline
		return newRunner(t, p, transform.Registry{"twice": draw})
	}
	runUpTo := func(end func(phases []int) int) {
		r := job()
		planned := r.open().First
		for index := range end(planned.Phases()) {
			_, err := r.shard(planned, index)
			require.NoError(t, err)
		}
	}
	runUpTo(func([]int) int { return 3 })
	l.do("compact")
	l.forget()
	runUpTo(func(phases []int) int { return phases[0] + phases[1] + 1 })
	job().finish(1, nil)
	l.requireValues("twice", func(id, _ int) any { return id + 1 })
}

type pictureRow struct {
	Picture []byte `arrow:"picture"`
}

func TestAssetsAndBlobsAreCarried(t *testing.T) {
	t.Parallel()
	for _, stored := range []string{"'assets': {'columns': ['picture']}", "'blobs': ['picture']"} {
		c := newChanging(t)
		for i, letter := range []string{"a", "b", "c"} {
			c.put(fmt.Sprintf("in/%d.jsonl", i), c.listing(i, letter, []int{3, 3, packedBytes}[i]))
		}
		c.job(withBlobs(stageOf("'uri': '~/in', 'target_shard_bytes': 1", "'create'"), "file")).run()
		paint := transform.Rows(func(_ context.Context, row pictureRow) (pictureRow, error) {
			c.calls.Add(1)
			return pictureRow{slices.Concat(row.Picture, row.Picture)}, nil
		})
		r := newRunner(t, c.pipeline(stageOf("'uri': '~/t.lance'", "'add_columns', 'columns': ['picture'], "+stored,
			"'steps': [{'with_columns': ['read_blob(file) AS picture']}, "+
				"{'map': {'transform': 'paint', 'inputs': ['picture'], 'outputs': [{'name': 'picture', 'type': 'binary'}]}}]")), transform.Registry{"paint": paint})
		r.finish(2, c.maintain)
		require.EqualValues(t, 3, c.calls.Load())

		c.job("'read': {'uri': '~/t.lance'}, 'steps': [{'with_columns': ['read_blob(picture) AS copy']}], 'write': {'uri': '~/copy.lance', 'columns': ['id', 'copy'], 'blobs': ['copy']}").run()
		require.Equal(t, []string{"0 a*6", "1 b*6", "2 c*140000"}, c.blobs("copy.lance", "copy"))
		if strings.Contains(stored, "assets") {
			require.Len(t, c.files("t.lance/assets"), 3)
		}
	}
}

func TestCarryingSurvivesFaults(t *testing.T) {
	t.Parallel()
	for seed := range uint64(6) {
		l, random := newLiveTable(t, 50, 50, 50), rand.New(rand.NewPCG(seed, 0))
		job := backfill{read: shardings[seed%3]}
		l.runner(job).upToCommit()
		l.maintain()
		l.forget()
		r := l.runner(job)
		for err := errLost; err != nil; {
			var calls atomic.Int64
			fatal := random.Int64N(500)
			_, err = r.through(func(_, _ string, do func() error) error {
				if calls.Add(1) > fatal {
					return errLost
				}
				return do()
			}).try()
			require.True(t, err == nil || errors.Is(err, errLost), err)
			if errors.Is(err, errLost) && random.IntN(8) == 0 {
				_, err = r.try()
				require.NoError(t, err)
			}
		}
		require.Equal(t, "0-149", l.takeComputed())
		l.requireTwiceBelow(l.end)
	}
}

func TestRefreshKeepsItsWorkThroughACompaction(t *testing.T) {
	f := newRefreshing(t, nil, []int{1, 2}, []int{3, 4})
	f.job(modelA).finish(2, f.maintain)
	require.Equal(t, "a1 a2 a3 a4", f.takeAsked())
	f.add(5, 6, 7, 8)
	f.job(modelA).finish(2, func() { f.do("purge") })
	require.Equal(t, "a5 a6 a7 a8", f.takeAsked())
	require.Equal(t, "a1 a2 a3 a4 a5 a6 a7 a8", f.values("out"))
}

func TestRefreshKnowsBlobsByTheirBytes(t *testing.T) {
	t.Parallel()
	c := newChanging(t)
	measure := transform.Rows(func(_ context.Context, row pictureRow) (twiceRow, error) {
		c.calls.Add(1)
		return twiceRow{2 * int64(len(row.Picture))}, nil
	})
	run := func(calls int) {
		t.Helper()
		newRunner(t, c.pipeline(withBlobs(syncStage(), "file"), stageOf("'uri': '~/t.lance'", "{'add_columns': {'refresh': true}}, 'columns': ['twice']",
			"'steps': [{'with_columns': ['read_blob(file) AS picture']}, {'map': {'transform': 'measure', 'inputs': ['picture'], 'outputs': [{'name': 'twice', 'type': 'int64'}]}}]"),
			maintainStage), transform.Registry{"measure": measure}).run()
		require.EqualValues(t, calls, c.calls.Swap(0))
	}
	for i, letter := range []string{"a", "b", "c", "d"} {
		c.put(fmt.Sprintf("in/%d.jsonl", i), c.listing(2*i, letter, packedBytes), c.listing(2*i+1, letter+letter, i))
		run(2)
	}
	c.do("purge")
	version := c.version()
	run(0)
	require.Equal(t, version, c.version())
	c.put("in/0.jsonl", c.listing(0, "e", packedBytes), c.listing(1, "aa", 0))
	run(1)
}
