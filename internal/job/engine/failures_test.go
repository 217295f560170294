package engine

import (
	"context"
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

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
