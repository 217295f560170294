package tests

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/internal/testkit/arrowtest"
)

// oddFolder has what a URI or a glob would read otherwise.
const oddFolder = `a b%20#?[x]{a,b}*é`

func TestPipelineInAnOddlyNamedFolder(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t)
	w.writeParquet(oddFolder+"/in", 2, 5)
	w.lanceflow("run", w.write(oddFolder+"/pipeline.yaml", `
name: job
stages:
  - read: {uri: "in/*.parquet"}
    steps: [{with_columns: ["CAST(text AS binary) AS text"]}]
    write: {uri: set, format: lance_files, assets: {columns: [text]}}
  - read: {uri: set}
    steps: [{with_columns: ["CAST(read_blob(text) AS string) AS text"]}]
    write: {uri: out.lance, params: {initial_bases: [{id: 1, path: cold}], target_bases: [1]}}
`))
	arrowtest.RequireSame(t, rowsTable(0, 10), official(t, w.path(oddFolder, "out.lance")))
}

func TestDemoSparesADatasetInAnOddlyNamedFolder(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t)
	w.write(oddFolder+"/photos.lance/mine", "")
	require.Contains(t, w.start("demo", oddFolder).exits(1).stderr.String(), "is not the demo's")
}

func TestContinuedRunRemovesWhatTheKilledOneHalfWrote(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t)
	job := probedIngest(w, "", "create")
	stopAfterThreeShards(w, job).kill()
	for _, dir := range append(w.glob("out.lance/_jobs/*/requests"), w.path("out.lance/_versions"), w.path("out.lance/_transactions")) {
		require.NoError(t, os.MkdirAll(dir, 0o777))
		require.NoError(t, os.WriteFile(filepath.Join(dir, ".tmp-record-0123"), nil, 0o666))
	}
	w.release()
	w.run(job)
	requireNoTemporaries(t, w.path("out.lance"))
	require.Contains(t, w.lanceflow("gc", "out.lance", "--older-than", "1d"), "removed 0 files")
}
