package tests

import (
	"fmt"
	"strconv"
	"strings"
	"syscall"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/internal/testkit/arrowtest"
	"github.com/lanceflow/lanceflow/internal/testkit/oracle"
	"github.com/lanceflow/lanceflow/pipeline"
)

const (
	// stageIDs, times a stage's position, is added to the ids that it shows the probe, to tell the stages apart.
	stageIDs = 10_000
	// fileRows is the size of each input file.
	fileRows = 10
)

// chaosJobs have every kind of stage between them.
var chaosJobs = []struct {
	name    string
	prepare func(*chaos) chaosJob
}{{"backfill", backfillJob}, {"changes", changesJob}, {"upkeep", upkeepJob}, {"export", exportJob}}

// chaosJob is a pipeline whose every stage commits once, to out.lance or to the set of files in export.
type chaosJob struct {
	stages []string
	// versions are those that the stages make.
	versions        []uint64
	versionsRemoved int
	// shardOf returns the shard in which a stage shows the probe a row. It is nil if hashes decide that.
	shardOf func(stage, id int) int
	// verify runs once out.lance has been downloaded, and gets its rows.
	verify func(results []pipeline.StageResult, table arrow.Table)
}

func chaosPipeline(stages ...string) string {
	const tuning = ", heartbeat_timeout: 3s, max_attempts: 20, checkpoint_interval: 20ms"
	return oneStage(strings.Join(stages, tuning+"}\n  - {") + tuning)
}

// chaosProbe is the steps that give a row of a stage the column doubled, of the id that they show the probe.
func chaosProbe(stage int) string {
	return fmt.Sprintf(`{with_columns: ["id + %[1]d AS id"]},
      {map: {transform: probe, inputs: [id], outputs: [{name: doubled, type: int64}], batch_size: 4, params: {delay: 0.02}}},
      {with_columns: ["id - %[1]d AS id"]}`, stage*stageIDs)
}

// backfillJob creates a table, and adds a column to it.
func backfillJob(c *chaos) chaosJob {
	// Halved fragments need assembling, and the largest jobs run in child workflows.
	files, shardRows := 4+c.rng.IntN(5), []int{fileRows, 5 << c.rng.IntN(2)}
	if c.round%50 == 49 {
		files, shardRows[1] = 101, 5
	}
	c.writeParquet("in", files, fileRows)
	c.upload(c.store, "in")
	return chaosJob{
		versions: []uint64{1, 2},
		stages: []string{
			fmt.Sprintf(`name: ingest, read: {uri: "%[1]s/in", target_shard_bytes: 1}, steps: [%[2]s], write: {uri: "%[1]s/out.lance"}`, c.root, chaosProbe(0)),
			fmt.Sprintf(`name: enrich, read: {uri: "%[1]s/out.lance", columns: [id], target_shard_rows: %[3]d}, steps: [%[2]s, {rename: {doubled: shifted}}],
      write: {uri: "%[1]s/out.lance", columns: [shifted], mode: add_columns}`, c.root, chaosProbe(1), shardRows[1]),
		},
		shardOf: func(stage, id int) int { return id / shardRows[stage] },
		verify: func(results []pipeline.StageResult, table arrow.Table) {
			for _, result := range results {
				require.EqualValues(c.t, files*fileRows, result.RowsWritten)
			}
			for _, name := range []string{"id", "text"} {
				require.Equal(c.t, column(c.t, rowsTable(0, files*fileRows), name), column(c.t, table, name))
			}
			requireColumn(c.t, table, "doubled", doubled)
			requireColumn(c.t, table, "shifted", func(id int) any { return doubled(id + stageIDs) })
		},
	}
}

// changesJob syncs new, changed and removed files into a table, merges rows into it, and deletes every third.
func changesJob(c *chaos) chaosJob {
	t, files := c.t, 3+c.rng.IntN(3)
	synced := files * fileRows
	// The merge updates the last rows, and adds more. A column of its own makes its commit another kind of transaction.
	firstMerged, end, merged := synced-15, synced+15, []string{"doubled", "shifted"}[c.rng.IntN(2)]
	sync := fmt.Sprintf(`name: sync, read: {uri: "%[1]s/in", target_shard_bytes: 1}, steps: [%[2]s],
      write: {uri: "%[1]s/out.lance", mode: sync, params: {enable_stable_row_ids: %[3]t}}`, c.root, chaosProbe(0), c.round%2 == 0)

	// Of the files that the table has taken in, the first stays, the second changes and the third goes.
	c.writeParquet("in", 1, fileRows)
	arrowtest.WriteParquet(t, c.path("in", "part-0001.parquet"), rowsTable(900, 907), 0)
	arrowtest.WriteParquet(t, c.path("in", "gone.parquet"), rowsTable(907, 909), 0)
	c.upload(c.store, "in")
	c.runCalmly(sync)
	require.NoError(t, c.store.Delete(t.Context(), "in/gone.parquet"))
	c.remove("in")
	c.writeParquet("in", files, fileRows)
	c.remove("in/part-0000.parquet")
	c.upload(c.store, "in")
	for first := firstMerged; first < end; first += fileRows {
		arrowtest.WriteParquet(t, c.path("edits", fmt.Sprintf("%04d.parquet", first)), rowsTable(first, first+fileRows), 0)
	}
	c.upload(c.store, "edits")

	fragmentOf := map[int]int{} // by its place in the version that the delete reads
	return chaosJob{
		versions: []uint64{2, 3, 4},
		stages: []string{
			sync,
			fmt.Sprintf(`name: merge, read: {uri: "%[1]s/edits", target_shard_bytes: 1}, steps: [%[2]s, {with_columns: ["doubled AS %[3]s"]}],
      write: {uri: "%[1]s/out.lance", columns: [id, %[3]s], mode: {merge: {key: [id]}}}`, c.root, chaosProbe(1), merged),
			fmt.Sprintf(`name: delete, read: {uri: "%[1]s/out.lance", columns: [id], target_shard_bytes: 1, target_shard_rows: %[3]d},
      steps: [%[2]s, {filter: "(doubled / 2 - %[4]d) %% 3 = 0"}], write: {uri: "%[1]s/out.lance", mode: delete}`, c.root, chaosProbe(2), fileRows, 2*stageIDs),
		},
		shardOf: func(stage, id int) int {
			return []int{id/fileRows - 1, (id - firstMerged) / fileRows, fragmentOf[id]}[stage]
		},
		verify: func(results []pipeline.StageResult, table arrow.Table) {
			require.Equal(t, []string{
				fmt.Sprintf("files +%d ~1 -1 =1, rows +%d ~0 -9 =10", files-2, synced-fileRows), "rows +15 ~15 -0 =0", fmt.Sprintf("rows +0 ~0 -%d =0", (end+2)/3),
			}, changeCounts(results))
			var ids []string
			for id := range end {
				if id%3 != 0 {
					ids = append(ids, strconv.Itoa(id))
				}
			}
			require.ElementsMatch(t, ids, column(t, table, "id"))
			within := func(first, end int, value func(id int) any) func(int) any {
				return func(id int) any {
					if id < first || id >= end {
						return nil
					}
					return value(id)
				}
			}
			requireColumn(t, table, "text", within(0, synced, rowText))
			requireColumn(t, table, "_source_file", within(0, synced, func(id int) any { return fmt.Sprintf("%s/in/part-%04d.parquet", c.root, id/fileRows) }))
			requireColumn(t, table, merged, func(id int) any {
				if id >= firstMerged {
					return doubled(id + stageIDs)
				} else if merged == "doubled" {
					return doubled(id)
				}
				return nil
			})
			require.Len(t, c.glob("out.lance/_file_lists/*"), 2)
			require.Contains(t, c.lanceflow("plan", c.write("sync.yaml", probeTransform(t)+chaosPipeline(sync))), fmt.Sprintf("0 added, 0 changed, 0 removed, %d unchanged", files))

			before, err := oracle.LanceDB(t).Read("dump", c.path("out.lance"), map[string]any{"version": 3, "columns": []string{"id", "_rowaddr"}})
			require.NoError(t, err)
			addresses, places := column(t, before, "_rowaddr"), map[int]int{}
			for row, text := range column(t, before, "id") {
				id, _ := strconv.Atoi(text)
				address, _ := strconv.Atoi(addresses[row])
				if _, isKnown := places[address>>32]; !isKnown {
					places[address>>32] = len(places)
				}
				fragmentOf[id] = places[address>>32]
			}
		},
	}
}

// upkeepJob refreshes a column of an official table, compacts the table and indexes it.
func upkeepJob(c *chaos) chaosJob {
	t, db, uri, total := c.t, oracle.LanceDB(c.t), c.path("out.lance"), 4*fileRows
	schema := arrow.NewSchema([]arrow.Field{{Name: "id", Type: arrow.PrimitiveTypes.Int64}, {Name: "v", Type: arrow.FixedSizeListOf(2, arrow.PrimitiveTypes.Float32)}}, nil)
	for first, op := 0, "create"; first < total; first, op = first+fileRows, "append" {
		var lines []string
		for id := first; id < first+fileRows; id++ {
			lines = append(lines, fmt.Sprintf(`{"id": %[1]d, "v": [%[1]d, 0]}`, id))
		}
		batch, _, err := array.RecordFromJSON(memory.DefaultAllocator, schema, strings.NewReader("["+strings.Join(lines, ",")+"]"))
		require.NoError(t, err)
		db.Do(t, op, uri, []arrow.RecordBatch{batch}, map[string]any{"stable_row_ids": c.round%2 == 0})
	}
	c.upload(c.store, "out.lance")
	c.remove("out.lance")
	return chaosJob{
		versions: []uint64{5, 6, 7},
		stages: []string{
			fmt.Sprintf(`name: refresh, read: {uri: "%[1]s/out.lance", target_shard_rows: 10},
      steps: [{map: {transform: probe, inputs: [id], outputs: [{name: doubled, type: int64}], batch_size: 4, params: {delay: 0.02}}}],
      write: {uri: "%[1]s/out.lance", columns: [doubled], mode: {add_columns: {refresh: true}}}`, c.root),
			fmt.Sprintf(`name: compact, maintain: {uri: "%s/out.lance", compact: {target_rows: 21}}`, c.root),
			fmt.Sprintf(`name: index, maintain: {uri: "%s/out.lance", indexes: [{column: v, type: ivf_flat, partitions: 2}, {column: doubled, type: btree}]}`, c.root),
		},
		verify: func(results []pipeline.StageResult, table arrow.Table) {
			require.EqualValues(t, total, table.NumRows())
			requireColumn(t, table, "doubled", doubled)
			require.ElementsMatch(t, []string{"v_idx", "doubled_idx"}, db.Indexes(t, uri))
			require.Len(t, c.glob("out.lance/_indices/*"), 2)
			near, err := db.Read("search", uri, map[string]any{"name": "v", "vector": []float32{17.2, 0}, "limit": 3, "where": "doubled > 33"})
			require.NoError(t, err)
			require.Equal(t, []string{"17", "18", "19"}, column(t, near, "id"))
		},
	}
}

// exportJob appends to a table, replaces a set of files with its rows, and then compacts it and removes its old versions.
func exportJob(c *chaos) chaosJob {
	t, files, format := c.t, 3+c.rng.IntN(3), []string{"parquet", "lance_files"}[c.round%2]
	params := map[string]string{"lance_files": `, params: {data_storage_version: "2.1"}`}[format] // which pylance reads
	stages := []string{
		fmt.Sprintf(`name: append, read: {uri: "%[1]s/in", target_shard_bytes: 1}, steps: [%[2]s], write: {uri: "%[1]s/out.lance", mode: append}`, c.root, chaosProbe(0)),
		fmt.Sprintf(`name: export, read: {uri: "%[1]s/out.lance", columns: [id]}, steps: [%[2]s], write: {uri: "%[1]s/export", format: %[3]s, mode: overwrite%[4]s}`,
			c.root, chaosProbe(1), format, params),
		fmt.Sprintf(`name: tidy, maintain: {uri: "%s/out.lance", compact: {target_rows: 21}, cleanup: {older_than: 0s}}`, c.root),
	}
	c.writeParquet("in", 1, fileRows)
	c.upload(c.store, "in")
	c.runCalmly(strings.Replace(stages[0], "mode: append", "mode: create", 1), stages[1])
	c.writeParquet("in", files, fileRows)
	c.remove("in/part-0000.parquet")
	require.NoError(t, c.store.Delete(t.Context(), "in/part-0000.parquet"))
	c.upload(c.store, "in")
	return chaosJob{
		stages: stages, versions: []uint64{2, 2, 3}, versionsRemoved: 2,
		shardOf: func(stage, id int) int { return id/fileRows - 1 + stage },
		verify: func(_ []pipeline.StageResult, table arrow.Table) {
			ids := column(t, rowsTable(0, files*fileRows), "id")
			require.ElementsMatch(t, ids, column(t, table, "id"))
			requireColumn(t, table, "doubled", doubled)

			c.lanceflow("gc", c.root+"/export", "--older-than", "0s")
			c.download(c.store, "export")
			require.Len(t, c.glob("export/[^_]*"), files)
			require.Empty(t, c.glob("export/_jobs/*/stages/*/work"))
			requireNoTemporaries(t, c.path("export"))
			want := ""
			for id := range files * fileRows {
				want += fmt.Sprintln(id, doubled(id+stageIDs))
			}
			require.Equal(t, want, oracle.Python(t, `
import json, sys
folder, format = sys.argv[1:]
if format == "parquet":
    from pyarrow.parquet import read_table
else:
    from lance.file import LanceFileReader
    read_table = lambda path: LanceFileReader(path).read_all().to_table()
for file in json.load(open(folder + "/_manifest.json"))["files"]:
    for row in read_table(folder + "/" + file["name"]).to_pylist():
        print(row["id"], row["doubled"])`, c.path("export"), format))
		},
	}
}

// runCalmly runs a job on a worker that nothing happens to, and forgets what the probe saw.
func (c *chaos) runCalmly(stages ...string) {
	direct := *c.workspace
	direct.env = append(c.s3.Env(), c.env...)
	worker := direct.probeWorker()
	c.run(chaosPipeline(stages...))
	worker.signal(syscall.SIGTERM)
	worker.exits(0)
	c.remove("seen")
}
