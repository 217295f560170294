package engine

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/pipeline"
)

const (
	compactStage  = "'name': 'maintain', 'maintain': {'uri': '~/t.lance', 'compact': {}}"
	maintainStage = "'name': 'maintain', 'maintain': {'uri': '~/t.lance', 'compact': {}, 'cleanup': {'keep_versions': 1}}"
)

func (r *runner) named(name string) *runner {
	r.request.Pipeline.Name = name
	return r
}

func TestMaintenanceKeepsTheStateOfSyncAndRefresh(t *testing.T) {
	f := newRefreshing(t, nil)
	job := []any{syncStage(), modelA, maintainStage}
	for hour := range 40 {
		f.put(fmt.Sprintf("in/%d.jsonl", hour), f.newRows(2*hour, 2*hour+1)...)
		if hour > 0 {
			f.put("in/0.jsonl", f.newRows(0, 1)...)
		}
		require.EqualValues(t, min(hour, 1), f.job(job...).run()[0].Files.Changed)
		require.Equal(t, fmt.Sprintf("a%d a%d", 2*hour, 2*hour+1), f.takeAsked())
		require.Len(t, f.files("t.lance/_versions"), 1)
		require.LessOrEqual(t, len(f.files("t.lance/_file_lists")), 16)
		require.Less(t, len(f.files("t.lance/data")), 16)
	}
	f.requireIdle(job...)
	require.Len(t, f.read(map[string]any{"where": "out = concat('a', n)"}), 80)
}

func TestMaintenanceSaysWhatItDoes(t *testing.T) {
	f := newRefreshing(t, nil, []int{1, 2}, []int{3, 4}, []int{5})
	f.do("tag", "name", "kept")
	f.do("delete", "where", "n = 1")
	inspect := func(stage string) pipeline.Maintenance {
		r := f.job(stage)
		previews, err := r.engine.Preview(r.ctx, r.request.Pipeline)
		require.NoError(t, err)
		return *previews[0].Preview.Maintenance
	}
	cleanup := func(keys string) string { return "'maintain': {'uri': '~/t.lance', 'cleanup': {" + keys + "}}" }
	require.Zero(t, inspect(cleanup("")))
	require.Zero(t, inspect(cleanup("'older_than': '1h', 'keep_versions': 1")))
	require.Equal(t, 1, inspect(cleanup("'keep_versions': 3")).VersionsRemoved)

	due := inspect(compactStage)
	require.Equal(t, pipeline.Maintenance{FragmentsRemoved: 3, FragmentsAdded: 1, RowsPurged: 1}, due)
	require.Equal(t, due, *f.job(compactStage).run()[0].Maintenance)

	size := func() (bytes int64) {
		for _, path := range f.files("t.lance") {
			if info, err := os.Stat(path); err == nil && !strings.Contains(path, "/_jobs/") {
				bytes += info.Size()
			}
		}
		return bytes
	}
	due, before := inspect(cleanup("'older_than': '0s'")), size()
	require.Equal(t, due, *f.job(cleanup("'older_than': '0s'")).run()[0].Maintenance)
	require.Equal(t, []int64{3, before - size()}, []int64{int64(due.VersionsRemoved), due.BytesRemoved})
	require.Len(t, f.read(map[string]any{"version": 3}), 5)
	require.Equal(t, "2 3 4 5", f.values("n"))
}

func TestCleanUpSparesWhatAnUnfinishedJobNeeds(t *testing.T) {
	f := newRefreshing(t, nil, []int{1}, []int{2})
	f.fails = failingOn(2)
	backfill := modelA.inMode("")
	_, err := f.job(backfill).named("backfill").try()
	require.Error(t, err)
	f.add(3)
	result := f.job(maintainStage).run()[0]
	require.Equal(t, 1, result.Maintenance.VersionsRemoved)
	require.Contains(t, result.Warnings[0], `the unfinished job "backfill" needs version 2`)

	_, err = f.job(backfill).engine.Collect(t.Context(), f.uri, time.Now().Add(time.Hour), false)
	require.NoError(t, err)
	require.Empty(t, f.job(maintainStage).run()[0].Warnings)
	require.Len(t, f.files("t.lance/_versions"), 1)
}

func TestCleanUpRunsAlthoughACompactionFails(t *testing.T) {
	f := newRefreshing(t, nil, []int{1}, []int{2}, []int{3}, []int{4}, []int{5}, []int{6})
	stage, creates := strings.Replace(maintainStage, "'compact': {}", "'compact': {'target_rows': 3}", 1), 0
	_, err := f.job(stage).through(func(op, uri string, do func() error) error {
		if op == "create" && strings.Contains(uri, "/data/") {
			if creates++; creates == 2 {
				return errors.New("no room")
			}
		}
		return do()
	}).try()
	require.ErrorContains(t, err, "no room")
	require.Len(t, f.files("t.lance/_versions"), 1)

	f.add(7, 8)
	result := f.job(stage).run()[0]
	require.Equal(t, []int{2, 1, 6}, []int{result.Shards, result.ShardsReused, result.Maintenance.FragmentsRemoved})
	require.Equal(t, "1 2 3 4 5 6 7 8", f.values("n"))
	require.Len(t, f.files("t.lance/data"), 3)
}

func TestCleanUpRemovesTheAssetsThatNoRowNames(t *testing.T) {
	for layout, files := range map[string][]int{"files": {30, 15}, "blobs": {3, 2}} {
		s := newSite(t)
		run := func(stages ...string) { newRunner(t, s.pipeline(stages...), nil).run() }
		run("'read': {'uri': '~/in', 'target_shard_bytes': 1}, 'write': {'uri': '~/t.lance', 'assets': {'columns': ['image'], 'layout': '"+layout+"'}}", maintainStage)
		require.Len(t, s.files("t.lance/assets"), files[0])
		require.NoError(t, os.WriteFile(s.path("t.lance/assets/mine.txt"), nil, 0o666))
		run(deleteStage("{'filter': 'id < 15'}"), maintainStage)
		require.Len(t, s.files("t.lance/assets"), files[1]+1)
		require.Len(t, s.glob("t.lance/assets/*"), 3, "no empty folder is left")
		run("'read': {'uri': '~/t.lance'}, 'steps': [{'with_columns': ['length(read_blob(image)) AS bytes']}], 'write': {'uri': '~/sizes.lance'}")
		require.Len(t, s.column("sizes.lance", "id"), 15)
	}
}
