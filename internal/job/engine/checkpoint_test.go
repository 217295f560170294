package engine

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/transform"
)

var checkpointed = backfill{stage: "'checkpoint_interval': '5ms'", call: "'batch_size': 10, 'concurrency': 1"}

func (l *liveTable) checkpoints(target, span string) []string {
	paths, _ := filepath.Glob(l.path(target + "/_jobs/*/stages/*/work/checkpoints/*/" + span + ".json"))
	return paths
}

// dieWhenSaved runs a job whose transform hangs at an id, and ends it once a checkpoint reaches that far into the shard.
func (l *liveTable) dieWhenSaved(r *runner, id int64, rows string) {
	l.t.Helper()
	ctx, die := context.WithCancel(r.ctx)
	defer die()
	target, hook := filepath.Base(r.request.Pipeline.Stages[0].Write.URI), l.hook
	saved := len(l.checkpoints(target, "*-"+rows))
	l.hook = func(ctx context.Context, at int64) error {
		if at == id {
			for deadline := time.Now().Add(time.Minute); len(l.checkpoints(target, "*-"+rows)) == saved && time.Now().Before(deadline); {
				time.Sleep(time.Millisecond)
			}
			die()
			return ctx.Err()
		} else if hook != nil {
			return hook(ctx, at)
		}
		return nil
	}
	r.ctx = ctx
	_, err := r.try()
	require.ErrorIs(l.t, err, context.Canceled)
	l.hook = hook
}

func TestFinishedRowsAreSavedWhileACallHangs(t *testing.T) {
	t.Parallel()
	for read, rows := range map[string]string{"": "70", "'batch_size': 7": "70", "'target_shard_rows': 55": "20"} {
		l := newLiveTable(t, 110)
		l.do("delete", "where", "id < 5")
		job := checkpointed
		job.read = read
		l.dieWhenSaved(l.runner(job), 35, "30")
		l.dieWhenSaved(l.runner(job), 75, rows)
		job.call = "'batch_size': 3"
		result := l.runner(job).finish(1, nil)
		require.Equal(t, []int64{105, 105}, []int64{result.RowsRead, result.RowsWritten})
		require.Equal(t, "5-109", l.takeComputed(), read)
		l.requireTwiceBelow(l.end)
		l.requireNoWork()
	}
}

func TestCheckpointsFollowThePin(t *testing.T) {
	t.Parallel()
	l := newLiveTable(t, 100)
	l.dieWhenSaved(l.runner(checkpointed), 30, "30")
	l.append(10)
	l.forget()
	l.dieWhenSaved(l.runner(checkpointed), 50, "50")
	require.Equal(t, "0-49", l.takeComputed())

	l.do("delete", "where", "id < 10")
	l.forget()
	l.dieWhenSaved(l.runner(checkpointed), 60, "10")
	l.runner(checkpointed).finish(1, nil)
	require.Equal(t, "50-109", l.takeComputed())
	l.requireTwiceBelow(l.end)
}

func TestCheckpointsRememberOmittedRowsUnderReplace(t *testing.T) {
	t.Parallel()
	l := newLiveTable(t, 100)
	l.sql("'batch_size': 10", mode(""), "-id AS twice").run()
	l.hook = func(_ context.Context, id int64) error {
		if id >= 30 && id < 40 {
			return errors.New("unreadable")
		}
		return nil
	}
	job := checkpointed
	job.read, job.call, job.mode = "'filter': 'id >= 20'", job.call+", 'on_error': 'skip'", replace+", 'fill': 7"
	l.dieWhenSaved(l.runner(job), 60, "40")
	l.takeComputed()
	result := l.runner(job).finish(1, nil)
	require.Equal(t, []int64{80, 70, 10}, []int64{result.RowsRead, result.RowsWritten, result.RowsSkipped})
	require.Equal(t, "60-99", l.takeComputed())
	l.requireValues("twice", func(id, n int) any {
		if id < 20 {
			return -id
		} else if id >= 30 && id < 40 {
			return 7
		}
		return 2 * n
	})
}

func TestCheckpointsOfAnotherModelOrWithLostRowsAreNotUsed(t *testing.T) {
	t.Parallel()
	l := newLiveTable(t, 50)
	l.dieWhenSaved(l.runner(checkpointed), 30, "30")
	newer := checkpointed
	newer.call += ", 'version': 'v2'"
	l.dieWhenSaved(l.runner(newer), 20, "20")
	require.Equal(t, "0-19x2 20-29", l.takeComputed())

	files, _ := filepath.Glob(l.path("data.lance/_jobs/*/stages/*/work/files/*.arrow"))
	for _, file := range files {
		require.NoError(t, os.Remove(file))
	}
	l.runner(newer).finish(1, nil)
	require.Equal(t, "0-49", l.takeComputed())
	l.requireTwiceBelow(l.end)
}

func TestCheckpointsOfNewRows(t *testing.T) {
	t.Parallel()
	l := newLiveTable(t, 50)
	repeat := transform.Expand(func(ctx context.Context, row nRow) ([]twiceRow, error) {
		result, err := l.twice(ctx, row)
		return []twiceRow{result, result}[:row.ID%3], err
	})
	copier := func() *runner {
		return newRunner(t, l.pipeline("'read': {'uri': '~/data.lance'}, 'write': {'uri': '~/out.lance'}, "+checkpointed.stage+
			", 'steps': [{'map': {'transform': 'repeat', 'outputs': [{'name': 'twice', 'type': 'int64'}], "+checkpointed.call+"}}]"), transform.Registry{"repeat": repeat})
	}
	l.dieWhenSaved(copier(), 30, "30")
	copier().run()
	require.Equal(t, "0-49", l.takeComputed())
	var ids []int64
	for id := range int64(50) {
		ids = append(ids, []int64{id, id}[:id%3]...)
	}
	l.requireDataset(1, ids)
}

type bulkRow struct {
	Bulk []byte `arrow:"bulk"`
}

func TestLargeOutputIsUploadedOnlyForACheckpoint(t *testing.T) {
	t.Parallel()
	l := newLiveTable(t, 40)
	bulk := transform.Rows(func(ctx context.Context, row nRow) (bulkRow, error) {
		_, err := l.twice(ctx, row)
		return bulkRow{make([]byte, 1<<20)}, err
	})
	r := newRunner(t, l.pipeline("'read': {'uri': '~/data.lance'}, 'write': {'uri': '~/out.lance'}, 'checkpoint_interval': '1h', "+
		"'steps': [{'map': {'transform': 'bulk', 'outputs': [{'name': 'bulk', 'type': 'binary'}], 'batch_size': 4}}]"), transform.Registry{"bulk": bulk})
	r.through(func(op, uri string, do func() error) error {
		if (op == "create" || op == "put") && (strings.Contains(uri, "/work/files/") || strings.Contains(uri, "/checkpoints/")) {
			t.Errorf("a short shard wrote %s", uri)
		}
		return do()
	}).run()
}
