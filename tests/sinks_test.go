package tests

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/assets"
	"github.com/lanceflow/lanceflow/internal/testkit/arrowtest"
	"github.com/lanceflow/lanceflow/internal/testkit/oracle"
	"github.com/lanceflow/lanceflow/lanceio"
)

const textAsBytes = `{with_columns: ["CAST(text AS binary) AS media"]}`

func rowText(id int) any { return fmt.Sprint("row ", id) }

func TestSetOfLanceFiles(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t)
	w.writeParquet("in", 3, 10)
	job := func(filter, mode string) string {
		return oneStage("read: {uri: in, target_shard_bytes: 1}, steps: [{filter: " + filter + "}], " +
			"write: {uri: set, format: lance_files, mode: " + mode + ", params: {data_storage_version: 2.1}}")
	}
	requireSet := func(names, ids string) {
		t.Helper()
		var present []string
		for _, path := range w.glob("set/*.lance") {
			present = append(present, filepath.Base(path))
		}
		require.Equal(t, names, strings.Join(present, " "))
		require.Equal(t, ids, strings.TrimSpace(oracle.Python(t, `
import json, pathlib, sys
from lance.file import LanceFileReader
folder = pathlib.Path(sys.argv[1])
files = json.loads((folder / "_manifest.json").read_text())["files"]
print(*(i for file in files for i in LanceFileReader(str(folder / file["name"])).read_all().to_table()["id"].to_pylist()))
`, w.path("set"))))
		require.Equal(t, len(strings.Fields(ids)), strings.Count(w.lanceflow("cat", "set", "--format", "jsonl"), "\n"))
	}
	require.Contains(t, w.fails(job("id < 2", "append")), "no set of Lance files")
	w.run(job("id < 2 OR id > 27", "create"))
	requireSet("part-00000.lance part-00001.lance", "0 1 28 29")
	require.Contains(t, w.fails(job("id < 2", "create")), "already exists")
	require.Contains(t, w.fails(oneStage("read: {uri: in}, write: {uri: set, mode: overwrite}")), "holds a set of Lance files")

	require.EqualValues(t, 2, w.run(job("id = 15", "append"))[0].Version)
	requireSet("part-00000.lance part-00001.lance part-00002.lance", "0 1 28 29 15")
	w.run(job("id = 7", "overwrite"))
	requireSet("part-00003.lance", "7")
	require.Empty(t, w.glob("set/_jobs/*/stages/*/work"))
}

func TestAssetsInEverySink(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t)
	w.writeParquet("in", 2, 10)
	w.run(`
name: job
stages:
  - read: {uri: in, num_shards: 2}
    steps: [` + textAsBytes + `]
    write: {uri: data.lance, assets: {columns: [media]}}
  - read: {uri: data.lance, target_shard_rows: 4}
    steps: [{with_columns: ["media AS packed"]}]
    write: {uri: data.lance, columns: [packed], mode: add_columns, assets: {columns: [packed], layout: blobs, subdir: media/blocks, target_bytes: 12}}
  - read: {uri: data.lance, columns: [id, packed]}
    write: {uri: set, format: lance_files, assets: {columns: [packed], layout: blobs}}
  - read: {uri: set}
    steps: [{with_columns: ["CAST(read_blob(packed) AS string) AS back"]}]
    write: {uri: back.lance}
`)
	requireColumn(t, official(t, w.path("back.lance")), "back", rowText)
	table := official(t, w.path("data.lance"))
	packed := column(t, table, "packed")
	for id, path := range column(t, table, "media") {
		require.True(t, strings.HasPrefix(path, w.path("data.lance", "assets")), path)
		content, err := os.ReadFile(path)
		require.NoError(t, err)
		require.Equal(t, rowText(id), string(content))

		var ref assets.Ref
		require.NoError(t, json.Unmarshal([]byte(packed[id]), &ref))
		require.True(t, strings.HasPrefix(ref.Path, w.path("data.lance", "media", "blocks")), ref.Path)
		content, err = assets.ReadBlob(t.Context(), ref)
		require.NoError(t, err)
		require.Equal(t, rowText(id), string(content))
	}

	// An overwrite leaves the earlier job's assets, which older versions name.
	w.run(oneStage("read: {uri: in, max_rows: 3}, steps: [" + textAsBytes + "], write: {uri: data.lance, mode: overwrite, assets: {columns: [media]}}"))
	require.Len(t, filesBelow(t, w.path("data.lance", "assets")), 23)
}

func TestMissingAssets(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t)
	w.writeParquet("in", 1, 3)
	w.write("media/row 0", "zero")
	w.write("media/row 2", "two")
	job := func(missing string) string {
		return oneStage(fmt.Sprintf(`read: {uri: in}, steps: [{with_columns: ["concat('%s/', text) AS media"]}], `+
			"write: {uri: out.lance, mode: overwrite, assets: {columns: [media], missing: %s}}", w.path("media"), missing))
	}
	require.Contains(t, w.fails(job("error")), "row 1")
	w.run(job("set_null"))
	require.Equal(t, "(null)", column(t, official(t, w.path("out.lance")), "media")[1])
	require.EqualValues(t, 2, w.run(job("drop_row"))[0].RowsWritten)
	require.Equal(t, []string{"0", "2"}, column(t, official(t, w.path("out.lance")), "id"))
	require.Len(t, filesBelow(t, w.path("out.lance", "assets")), 4)
}

func TestWriteParamsReachTheDataset(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t)
	w.writeParquet("in", 1, 100)
	job := func(mode, params string) string {
		return oneStage("name: load, read: {uri: in}, write: {uri: out.lance, mode: " + mode + ", params: {" + params + "}}")
	}
	w.run(job("create", `max_rows_per_file: 40, data_storage_version: 2.0, enable_stable_row_ids: true, enable_v2_manifest_paths: false,
      auto_cleanup: {interval: 1, older_than: 0s}, transaction_properties: {ticket: A-1},
      initial_bases: [{id: 7, name: cold, path: cold}], target_base_names_or_paths: [cold]`))
	uri := w.path("out.lance")
	arrowtest.RequireSame(t, rowsTable(0, 100), official(t, uri))
	require.Equal(t, "2.0 [40, 40, 20] 99 1 A-1 job load", strings.TrimSpace(oracle.Python(t, `
import sys, lance
ds = lance.dataset(sys.argv[1])
properties = ds.read_transaction(1).transaction_properties
print(ds.data_storage_version, [f.physical_rows for f in ds.get_fragments()], ds.to_table(with_row_id=True)["_rowid"][99],
      ds.config()["lance.auto_cleanup.interval"], properties["ticket"], properties["lanceflow.job"], properties["lanceflow.stage"])
`, uri)))
	require.FileExists(t, w.path("out.lance", "_versions", "1.manifest"))
	require.Len(t, w.glob("cold/*.lance"), 3)
	require.Contains(t, w.lanceflow("inspect", uri), "A-1")

	require.Contains(t, w.fails(job("append", "data_storage_version: 2.2")), "2.0")
	result := w.run(job("append", "skip_auto_cleanup: true, enable_v2_manifest_paths: true, target_bases: [7], max_bytes_per_file: 1, max_rows_per_group: 50"))[0]
	require.Len(t, result.Warnings, 1)
	require.Len(t, w.glob("cold/*.lance"), 5)
	require.Len(t, w.glob("out.lance/_versions/*.manifest"), 2)

	w.run(job("append", ""))
	_, err := lanceio.Open(t.Context(), uri, lanceio.AtVersion(2))
	require.ErrorIs(t, err, lanceio.ErrNotFound)
	require.EqualValues(t, 300, official(t, uri).NumRows())
}
