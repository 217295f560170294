package dataset_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/dataset"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/testkit/arrowtest"
)

func rowsOf(plan *dataset.Plan) (rows []int64) {
	for _, shard := range plan.Shards {
		rows = append(rows, shard.Rows())
	}
	return rows
}

func TestShardSizes(t *testing.T) {
	dir := fourFiles(t)
	fileBytes := job{uri: dir, shard: dataset.ShardOptions{NumShards: 4}}.plan(t).Shards[3].Bytes()
	for _, c := range []struct {
		options dataset.ShardOptions
		rows    string
	}{
		{dataset.ShardOptions{}, "[400]"},
		{dataset.ShardOptions{NumShards: 4}, "[100 100 100 100]"},
		{dataset.ShardOptions{NumShards: 8}, "[50 50 50 50 50 50 50 50]"},
		{dataset.ShardOptions{NumShards: 99}, "[25" + strings.Repeat(" 25", 15) + "]"},
		{dataset.ShardOptions{TargetBytes: 1}, "[25" + strings.Repeat(" 25", 15) + "]"},
		{dataset.ShardOptions{TargetBytes: fileBytes * 5 / 2}, "[200 200]"},
		{dataset.ShardOptions{TargetRows: 150}, "[100 100 100 100]"},
		{dataset.ShardOptions{TargetRows: 80}, "[75 75 75 75 75 25]"},
		{dataset.ShardOptions{NumShards: 2, TargetRows: 100}, "[100 100 100 100]"},
	} {
		j := job{uri: dir, shard: c.options}
		plan := j.plan(t)
		require.Equal(t, c.rows, fmt.Sprint(rowsOf(plan)), "%+v", c.options)
		require.Equal(t, sequence(0, 400), idsOf(j.read(t, plan)))
	}
	require.Equal(t, []string{"k=0/f0.parquet row groups 0-2", "k=0/f0.parquet row groups 3-3 and 1 more"},
		labelsOf(job{uri: dir, shard: dataset.ShardOptions{TargetRows: 80}}.plan(t))[:2])
}

func TestManyFilesKeepShardsAndSourceSmall(t *testing.T) {
	const files = 1200
	dir := t.TempDir()
	for i := range int64(files) {
		writeFile(t, filepath.Join(dir, fmt.Sprintf("part-%05d.jsonl", i)), idLines(i, i+1))
	}
	var done []int64
	j := job{uri: dir, shard: dataset.ShardOptions{Progress: func(n, total int) {
		if total == files {
			done = append(done, int64(n))
		}
	}}}
	plan := j.plan(t)
	require.Equal(t, sequence(1, files+1), done)
	require.Len(t, plan.Shards, 3)
	require.Equal(t, sequence(0, files), idsOf(j.read(t, plan)))
	for value, limit := range map[json.Marshaler]int{plan.Source: 500, &plan.Shards[0]: 80_000} {
		encoded, err := value.MarshalJSON()
		require.NoError(t, err)
		require.Less(t, len(encoded), limit)
	}
}

func TestMaxRowsEndsThePlan(t *testing.T) {
	j := job{uri: fourFiles(t), shard: dataset.ShardOptions{TargetRows: 100}}
	whole := keysOf(j.plan(t))

	j.scan.MaxRows = 130
	plan := j.plan(t)
	require.Equal(t, []int64{100, 50}, rowsOf(plan))
	require.EqualValues(t, 30, plan.Shards[1].Limit())
	require.Equal(t, whole[0], keysOf(plan)[0])
	require.NotContains(t, whole, keysOf(plan)[1])

	j.scan.MaxRows = 200
	require.Equal(t, whole[:2], keysOf(j.plan(t)))

	j.scan = dataset.ScanOptions{MaxRows: 14, Filter: where(t, "id % 10 = 0")}
	plan = j.plan(t)
	require.EqualValues(t, 4, plan.Shards[1].Limit())
	require.Equal(t, dataset.Stats{FragmentsScanned: 2, RowGroupsSelected: 8}, plan.Stats)
}

func TestFindingTheCutReadsOnlyTheFiltersColumns(t *testing.T) {
	var rows []string
	for id := range 4 {
		var noise strings.Builder
		for i := range 50_000 {
			fmt.Fprintf(&noise, "%x", uint64(id*50_000+i)*0x9e3779b97f4a7c15)
		}
		rows = append(rows, fmt.Sprintf(`{"id":%d,"blob":"%s"}`, id, &noise))
	}
	dir := parquetFiles(t, "a.parquet", "id: int64, blob: string", "["+strings.Join(rows, ",")+"]")
	var watcher spy
	plan, err := job{uri: dir, scan: dataset.ScanOptions{MaxRows: 1, Filter: where(t, "id % 2 = 1")}}.tryPlan(watcher.watch(t.Context()))
	require.NoError(t, err)
	require.Less(t, int64(watcher.bytes), plan.Shards[0].Bytes()/4)
}

func TestKeyCoversWhatDecidesTheRows(t *testing.T) {
	base := job{uri: fourFiles(t)}
	key := func(change func(*job)) string {
		j := base
		change(&j)
		return keysOf(j.plan(t))[0]
	}
	keys := map[string]bool{}
	for i, change := range []func(*job){
		func(*job) {},
		func(j *job) { j.scan = columns("id") },
		func(j *job) { j.scan = columns("k", "id") },
		func(j *job) { j.scan.Filter = where(t, "id % 2 = 0") },
		func(j *job) { j.scan.Filter = where(t, "id % 2 = 1") },
		func(j *job) { j.scan.MaxRows = 398 },
		func(j *job) { j.scan.MaxRows = 399 },
		func(j *job) { j.open = declare(t, "k: int64") },
		func(j *job) { j.shard.NumShards = 2 },
	} {
		keys[key(change)] = true
		require.Len(t, keys, i+1)
	}
	require.Equal(t, key(func(*job) {}), key(func(j *job) { j.scan.BatchSize = 3 }))
	writeIDs(t, filepath.Join(base.uri, "k=3/f3.parquet"), 1300, 1400, 25)
	require.False(t, keys[key(func(*job) {})])
}

func TestChangedInputFailsItsShard(t *testing.T) {
	j := job{uri: fourFiles(t)}
	path := filepath.Join(j.uri, "k=1/f1.parquet")
	for _, change := range []func(){
		func() { writeIDs(t, path, 100, 199, 25) },
		func() { writeFile(t, path, "no longer Parquet") },
		func() { require.NoError(t, os.Remove(path)) },
	} {
		writeIDs(t, path, 100, 200, 25)
		plan := j.plan(t)
		change()
		_, err := j.tryRead(t.Context(), t, plan)
		requireFailure(t, err, failure.InputChanged, path)
	}
}

func TestFileThatChangesWhileItIsReadFails(t *testing.T) {
	dir := writeFiles(t, "a.jsonl", idLines(0, 10))
	scanner, err := job{uri: dir, scan: dataset.ScanOptions{BatchSize: 2}}.scanner(t.Context())
	require.NoError(t, err)
	reader := scanner.Reader(t.Context())
	require.True(t, reader.Next())
	writeFile(t, filepath.Join(dir, "a.jsonl"), idLines(0, 11))
	_, err = drain(reader)
	requireFailure(t, err, failure.InputChanged, "a.jsonl")
}

func TestKeep(t *testing.T) {
	j := job{uri: fourFiles(t), shard: dataset.ShardOptions{NumShards: 2}}
	first := j.plan(t)
	j.shard = dataset.ShardOptions{TargetRows: 50, Keep: first.Shards}
	require.Equal(t, keysOf(first), keysOf(j.plan(t)))

	// A repaired file dissolves only its own shard, and a new file is packed where it sorts.
	writeIDs(t, filepath.Join(j.uri, "k=3/f3.parquet"), 300, 350, 25)
	writeIDs(t, filepath.Join(j.uri, "k=0/early.parquet"), -10, 0, 0)
	plan := j.plan(t)
	require.Equal(t, []int64{10, 200, 50, 50, 50}, rowsOf(plan))
	require.Equal(t, keysOf(first)[0], keysOf(plan)[1])
	require.Equal(t, sequence(-10, 350), idsOf(j.read(t, plan)))

	// A new file between a shard's two would break the order.
	writeIDs(t, filepath.Join(j.uri, "k=0/late.parquet"), 1000, 1001, 0)
	plan = j.plan(t)
	require.NotContains(t, keysOf(plan), keysOf(first)[0])
	require.EqualValues(t, 1000, idsOf(j.read(t, plan))[110])
}

func TestKeepRangesOfText(t *testing.T) {
	j := job{uri: writeFiles(t, "a.jsonl", idLines(0, 1000)), scan: dataset.ScanOptions{MaxRows: 700}, shard: dataset.ShardOptions{NumShards: 3}}
	first := j.plan(t)
	j.shard = dataset.ShardOptions{TargetBytes: 700, Keep: first.Shards}
	require.Equal(t, keysOf(first), keysOf(j.plan(t)))

	j.scan.MaxRows = 0
	plan := j.plan(t)
	require.Equal(t, keysOf(first)[:2], keysOf(plan)[:2])
	require.Equal(t, sequence(0, 1000), idsOf(j.read(t, plan)))
}

func TestBatchBytesLowersTheBatchSize(t *testing.T) {
	for name, uri := range everyFormat(t) {
		plan := job{uri: uri, scan: dataset.ScanOptions{MaxRows: 100}}.plan(t)
		reader, err := plan.Source.Read(t.Context(), plan.Shards[0], dataset.ReadOptions{BatchBytes: 40, ReadAheadBytes: 1})
		require.NoError(t, err)
		batches, err := drain(reader)
		require.NoError(t, err)
		require.GreaterOrEqual(t, len(batches), 5, name)
		require.Len(t, idsOf(arrowtest.Table(reader.Schema(), batches...)), 100, name)
	}
}

func TestPlanOfANewerBuildIsRefused(t *testing.T) {
	requireFailure(t, json.Unmarshal([]byte(`{"version":2}`), new(dataset.Shard)), failure.Unsupported, "version 2")
	requireFailure(t, json.Unmarshal([]byte(`{"version":2}`), new(dataset.Source)), failure.Unsupported, "version 2")
}
