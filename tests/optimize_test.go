package tests

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/internal/foundation/storage"
	"github.com/lanceflow/lanceflow/internal/testkit/oracle"
	"github.com/lanceflow/lanceflow/internal/testkit/s3test"
	"github.com/lanceflow/lanceflow/pipeline"
)

func TestOptimize(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t)
	db, uri := oracle.LanceDB(t), w.officialDataset("data.lance", "2.1", 4, 10)
	db.Do(t, "scalar_index", uri, nil, map[string]any{"name": "id"})
	db.Do(t, "delete", uri, nil, map[string]any{"where": "id = 3"})
	require.Contains(t, w.lanceflow("inspect", "data.lance"), "4 fragments to rewrite, with 1 deleted row")
	require.Contains(t, w.lanceflow("optimize", "data.lance", "--dry-run", "--keep-versions", "2"), "Maintenance: 4 fragments into 1, without 1 deleted row; 4 versions to be removed (")
	require.Contains(t, w.start("gc", "data.lance", "--dry-run", "--older-than", "0s").exits(0).stderr.String(), "would also remove 5 versions (")
	require.Empty(t, w.glob("data.lance/_jobs"))

	require.Contains(t, w.lanceflow("optimize", "data.lance", "--older-than", "0s"), "optimize: 4 fragments into 1, without 1 deleted row; 7 versions removed (")
	found, err := db.Read("dump", uri, map[string]any{"where": "id BETWEEN 2 AND 4"})
	require.NoError(t, err)
	require.Equal(t, []string{"2", "4"}, column(t, found, "id"))
	require.Len(t, w.glob("data.lance/data/*"), 1)
	require.NotContains(t, w.lanceflow("inspect", "data.lance"), "Due")

	db.Do(t, "append", uri, rows(40, 42), nil)
	require.Regexp(t, `id_idx +id +btree +1 +2\n`, w.lanceflow("inspect", "data.lance"))
	indexing := []string{"optimize", "data.lance", "--no-compact", "--index", "id=btree", "--index", "text=btree"}
	require.Contains(t, w.lanceflow(append(indexing, "--dry-run")...), "index id_idx to be extended with 2 rows; index text_idx to be built with 41 rows")
	require.Contains(t, w.lanceflow(indexing...), "index id_idx extended with 2 rows; index text_idx built with 41 rows")
	require.Contains(t, w.start("optimize", "data.lance", "--index", "text=fts").exits(1).stderr.String(), "only official Lance builds fts indexes")

	idle := w.run("name: job\nstages: [{maintain: {uri: data.lance, compact: {}, cleanup: {older_than: 7d}}}]")[0]
	require.Equal(t, []any{false, uint64(10), 0}, []any{idle.Committed, idle.Version, idle.Shards})
	w.start("optimize", "data.lance", "--no-cleanup", "--older-than", "1d").exits(2)
	w.start("optimize", "data.lance", "--target-rows", "-1").exits(2)
	w.start("optimize", "absent.lance").exits(1)
	require.Empty(t, w.glob("absent.lance"))
	require.Contains(t, w.lanceflow("try", w.write("only.yaml", oneStage("maintain: {uri: data.lance, compact: {}}"))), "nothing to try")
	w.start("plan", w.write("both.yaml", oneStage("maintain: {uri: data.lance, compact: {}}, read: {uri: data.lance}"))).exits(2)
}

func TestGCOfAnAbandonedCreate(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t)
	w.writeParquet("in", 1, 10)
	const failing = `steps: [{with_columns: ["CAST(text AS int64) AS n"]}], read: {uri: in}`
	w.start("run", w.write("create.yaml", oneStage(failing+", write: {uri: db/new.lance}"))).exits(1)
	require.Contains(t, w.start("inspect", "db/new.lance").exits(1).stderr.String(), `the job "job" is unfinished there`)
	require.NotContains(t, w.lanceflow("gc", "db/new.lance"), "nothing was ever published")
	require.Contains(t, w.lanceflow("gc", "db/new.lance", "--older-than", "0s"), "nothing was ever published")
	require.Empty(t, w.glob("db/*"))

	w.run(oneStage("read: {uri: in}, write: {uri: db/new.lance}"))
	w.start("run", w.write("overwrite.yaml", oneStage(failing+", write: {uri: db/new.lance, mode: overwrite}"))).exits(1)
	require.Contains(t, w.lanceflow("inspect", "db/new.lance"), "Unfinished jobs")
	w.lanceflow("gc", "db/new.lance", "--older-than", "0s")
	require.NotContains(t, w.lanceflow("inspect", "db/new.lance"), "Unfinished jobs")
}

func TestOptimizeDuringABackfillOnS3(t *testing.T) {
	server := s3test.Start(t)
	server.Setenv(t)
	w, bucket := newWorkspace(t), server.Bucket(t)
	uri := bucket + "/data.lance"
	w.writeParquet("in", 6, 600)
	w.run(oneStage("read: {uri: in, target_shard_bytes: 1}, write: {uri: " + uri + "}"))
	job := probeTransform(t) + oneStage("read: {uri: "+uri+"}, "+probeStep("batch_size: 100")+", write: {uri: "+uri+", columns: [doubled], mode: add_columns}, max_in_flight: 1")
	// Shards start in any order, unless only one is out. So three have finished, and the fourth will.
	w.hold(2000)
	run := w.startRun(job)
	w.awaitHeld(run)
	require.Contains(t, w.lanceflow("optimize", uri, "--older-than", "0s"), "6 fragments into 1")
	w.release()
	require.GreaterOrEqual(t, decode[pipeline.Result](run).Stages[0].RowsReused, int64(2400))
	w.requireSeenOnce(3600)
	require.Contains(t, w.lanceflow("optimize", uri, "--older-than", "0s"), "2 versions removed")
	requireColumn(t, official(t, uri), "doubled", doubled)

	w.fails(oneStage(`read: {uri: in}, steps: [{with_columns: ["CAST(text AS int64) AS n"]}], write: {uri: ` + bucket + "/new.lance}"))
	require.Contains(t, w.lanceflow("gc", bucket+"/new.lance", "--older-than", "0s"), "nothing was ever published")
	store, err := storage.Open(t.Context(), bucket)
	require.NoError(t, err)
	left, err := storage.Walk(t.Context(), store, "new.lance")
	require.NoError(t, err)
	require.Empty(t, left)
}
