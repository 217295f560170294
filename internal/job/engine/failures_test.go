package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/job/protocol"
	"github.com/lanceflow/lanceflow/transform"
)

// rejecting is a hook that fails for good on some ids.
func rejecting(ids ...int64) func(context.Context, int64) error {
	return func(_ context.Context, id int64) error {
		if slices.Contains(ids, id) {
			return transform.Permanent(fmt.Errorf("cannot read %d", id))
		}
		return nil
	}
}

// requireFailed checks that just these rows have a cause in place of a value.
func (l *liveTable) requireFailed(ids ...int) {
	l.t.Helper()
	l.requireValues("twice", func(id, n int) any {
		if slices.Contains(ids, id) {
			return nil
		}
		return 2 * n
	})
	l.requireValues("why", func(id, _ int) any {
		if slices.Contains(ids, id) {
			return fmt.Sprint("cannot read ", id)
		}
		return nil
	})
}

func TestErrorColumnUnderAddColumns(t *testing.T) {
	t.Parallel()
	const call = "'error_column': 'why'"
	l := newLiveTable(t, 20, 20)
	l.hook = rejecting(3, 25, 40)
	result := l.runner(backfill{call: call, mode: "strict"}).finish(1, nil)
	require.Equal(t, []int64{40, 2, 0}, []int64{result.RowsWritten, result.RowsFailed, result.RowsSkipped})
	require.Contains(t, result.FirstErrors[1], "cannot read 25")
	l.requireFailed(3, 25)

	// A failed row is not missing, and a run may meet nothing but bad rows.
	l.append(1)
	result = l.runner(backfill{call: call, mode: "'only_missing': true, 'fill': 7"}).finish(1, nil)
	require.Equal(t, []int64{1, 1}, []int64{result.RowsRead, result.RowsFailed})
	l.requireFailed(3, 25, 40)

	l.hook = rejecting(25)
	result = l.runner(backfill{read: "'filter': 'why IS NOT NULL'", call: call, mode: replace}).finish(1, nil)
	require.Equal(t, []int64{3, 1}, []int64{result.RowsRead, result.RowsFailed})
	l.requireFailed(25)

	l.hook = rejecting(idRange(0, 41)...)
	_, _, err := l.runner(backfill{call: call, mode: replace}).follow(nil)
	require.ErrorContains(t, err, "failed on every row (41)")
	l.requireFailed(25)
}

func TestErrorColumnInNewRows(t *testing.T) {
	t.Parallel()
	type boxed struct {
		Box twiceRow `arrow:"box"`
	}
	l := newLiveTable(t, 4)
	l.hook = rejecting(2)
	box := transform.Rows(func(ctx context.Context, row nRow) (boxed, error) {
		result, err := l.twice(ctx, row)
		return boxed{result}, err
	})
	for i, c := range []struct{ mode, version, failed string }{
		{"'create'", "2.0", `{"twice":null}`}, {"'overwrite'", "2.2", "(null)"}, {"{'merge': {'key': ['id']}}", "2.0", `{"twice":null}`},
	} {
		out := &liveTable{site: l.site, uri: l.path(fmt.Sprint(i, ".lance")), db: l.db}
		stage := fmt.Sprintf("'read': {'uri': '~/data.lance'}, 'write': {'uri': '%s', 'mode': %s, 'columns': ['id', 'box'], 'params': {'data_storage_version': '%s'}}, "+
			"'steps': [{'map': {'transform': 'box', 'outputs': [{'name': 'box', 'type': 'struct<twice: int64>'}], 'error_column': 'why'}}]", out.uri, c.mode, c.version)
		require.EqualValues(t, 1, newRunner(t, l.pipeline(stage), transform.Registry{"box": box}).run()[0].RowsFailed)
		require.Equal(t, map[string][]string{
			"id": {"0", "1", "2", "3"}, "box": {`{"twice":0}`, `{"twice":2}`, c.failed, `{"twice":6}`}, "why": {"(null)", "(null)", "cannot read 2", "(null)"},
		}, out.spelled(), c.mode)
	}
}

func TestAFailingShardSavesItsFinishedOutput(t *testing.T) {
	t.Parallel()
	l := newLiveTable(t, 100)
	job := backfill{call: "'batch_size': 10"}
	attempt := func(r *runner) (saved bool, err error) {
		_, err = r.engine.RunShard(r.ctx, protocol.ShardRequest{Plan: r.open().First.Plan}, func(beat protocol.Heartbeat) { saved = beat.Saved })
		return saved, err
	}

	l.hook = rejecting(37)
	for _, isFirst := range []bool{true, false} {
		saved, err := attempt(l.runner(job))
		require.ErrorContains(t, err, `transform "twice": row 37 of fragment 0 (id=37, n=37): cannot read 37`)
		require.Equal(t, isFirst, saved)
	}

	stopped := l.runner(job)
	ctx, stop := context.WithCancel(stopped.ctx)
	written := make(chan struct{})
	noteWritten := sync.OnceFunc(func() { close(written) })
	stopped.ctx, l.hook = ctx, func(ctx context.Context, id int64) error {
		if id == 67 {
			<-written
			stop()
		}
		return ctx.Err()
	}
	_, err := stopped.engine.RunShard(ctx, protocol.ShardRequest{Plan: stopped.open().First.Plan}, func(beat protocol.Heartbeat) {
		if beat.RowsWritten == 67 && !beat.Saved {
			noteWritten()
		}
	})
	require.ErrorIs(t, err, context.Canceled)

	l.hook = nil
	saved, err := attempt(l.runner(job).through(once("commit", "data.lance/data/", func(func() error) error { return errors.New("disk full") })))
	require.ErrorContains(t, err, "disk full")
	require.True(t, saved)

	job.call += ", 'retry': {'attempts': 9}"
	l.runner(job).finish(1, nil)
	require.Equal(t, "0-99", l.takeComputed())
	l.requireTwiceBelow(l.end)
	l.requireNoWork()
}

func TestAFailureAmongTheRepeatsOfARowSavesTheRowsBefore(t *testing.T) {
	t.Parallel()
	s, calls, hasFailed := newSite(t), map[int64]int{}, false
	transforms := transform.Registry{
		"split": transform.Expand(func(_ context.Context, row idRow) ([]idRow, error) {
			return []idRow{{3 * row.ID}, {3*row.ID + 1}, {3*row.ID + 2}}, nil
		}),
		"embed": transform.Rows(func(_ context.Context, row idRow) (idRow, error) {
			if row.ID == 44 && !hasFailed {
				return row, transform.Permanent(errors.New("too long"))
			}
			calls[row.ID]++
			return row, nil
		}),
	}
	const settings = "'inputs': ['id'], 'outputs': [{'name': 'id', 'type': 'int64'}], 'batch_size': 7"
	p := s.pipeline("'read': {'uri': '~/in'}, 'write': {'uri': '~/out.lance'}, " +
		"'steps': [{'map': {'transform': 'split', " + settings + "}}, {'map': {'transform': 'embed', " + settings + "}}]")
	_, err := newRunner(t, p, transforms).try()
	require.ErrorContains(t, err, "row 14 (in "+s.path("in/1.parquet")+"; id=44): too long")
	hasFailed = true
	newRunner(t, p, transforms).run()
	s.requireDataset(1, idRange(0, 90))
	for id, times := range calls {
		require.Equal(t, id == 42 || id == 43, times == 2, "id %d was computed %d times", id, times)
	}
}

func TestOutputThatCannotBeStoredIsNotSaved(t *testing.T) {
	t.Parallel()
	type boxed struct {
		Box *twiceRow `arrow:"box"`
	}
	l, isRepaired := newLiveTable(t, 20), false
	box := transform.Rows(func(_ context.Context, row nRow) (boxed, error) {
		if row.ID == 3 && !isRepaired {
			return boxed{}, nil
		}
		return boxed{&twiceRow{}}, nil
	})
	p := l.pipeline("'read': {'uri': '~/data.lance'}, 'write': {'uri': '~/out.lance', 'params': {'data_storage_version': '2.0'}}, " +
		"'steps': [{'map': {'transform': 'box', 'outputs': [{'name': 'box', 'type': 'struct<twice: int64>'}], 'batch_size': 2}}]")
	_, err := newRunner(t, p, transform.Registry{"box": box}).try()
	require.ErrorContains(t, err, "null struct")
	isRepaired = true
	newRunner(t, p, transform.Registry{"box": box}).run()
	l.requireDataset(1, idRange(0, 20))
}

func TestSkipIsRefusedWhereEveryRowNeedsAValue(t *testing.T) {
	t.Parallel()
	l := newLiveTable(t, 5)
	_, err := l.runner(backfill{call: "'on_error': 'skip'", mode: "strict"}).try()
	require.True(t, failure.Invalid.Is(err), "%v", err)
	require.ErrorContains(t, err, "use error_column")
	require.Empty(t, l.files("data.lance/_jobs"))
}
