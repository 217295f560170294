package tests

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/internal/testkit/arrowtest"
	"github.com/lanceflow/lanceflow/internal/testkit/oracle"
	"github.com/lanceflow/lanceflow/internal/testkit/testenv"
	"github.com/lanceflow/lanceflow/lanceio"
)

var rowsSchema = arrow.NewSchema([]arrow.Field{
	{Name: "id", Type: arrow.PrimitiveTypes.Int64, Nullable: true},
	{Name: "text", Type: arrow.BinaryTypes.String, Nullable: true},
}, nil)

// rows has the ids [first, end), each with the text "row ID".
func rows(first, end int) []arrow.RecordBatch {
	builder := array.NewRecordBuilder(memory.DefaultAllocator, rowsSchema)
	for id := first; id < end; id++ {
		builder.Field(0).(*array.Int64Builder).Append(int64(id))
		builder.Field(1).(*array.StringBuilder).Append(fmt.Sprint("row ", id))
	}
	return []arrow.RecordBatch{builder.NewRecordBatch()}
}

func rowsTable(first, end int) arrow.Table { return arrowtest.Table(rowsSchema, rows(first, end)...) }

// writeParquet fills a folder with files of consecutive rows, from id 0 on.
func (w *workspace) writeParquet(folder string, files, rowsPerFile int) {
	for file := range files {
		arrowtest.WriteParquet(w.t, w.path(folder, fmt.Sprintf("part-%04d.parquet", file)), rowsTable(file*rowsPerFile, (file+1)*rowsPerFile), 0)
	}
}

// officialDataset has LanceDB write fragments of consecutive rows, from id 0 on, and returns its path.
func (w *workspace) officialDataset(name, fileVersion string, fragments, rowsPerFragment int) string {
	db := oracle.LanceDB(w.t)
	db.Do(w.t, "create", w.path(name), rows(0, rowsPerFragment), map[string]any{"file_version": fileVersion})
	for fragment := 1; fragment < fragments; fragment++ {
		db.Do(w.t, "append", w.path(name), rows(fragment*rowsPerFragment, (fragment+1)*rowsPerFragment), nil)
	}
	return w.path(name)
}

// official returns a dataset's latest rows as LanceDB reads them.
func official(t *testing.T, uri string) arrow.Table { return oracle.LanceDB(t).Dump(t, uri, 0) }

// column spells each value of a column, with "(null)" for null.
func column(t *testing.T, table arrow.Table, name string) []string {
	t.Helper()
	indices := table.Schema().FieldIndices(name)
	require.Len(t, indices, 1, "column %s in %s", name, table.Schema())
	values := []string{}
	for _, chunk := range table.Column(indices[0]).Data().Chunks() {
		for i := range chunk.Len() {
			values = append(values, chunk.ValueStr(i))
		}
	}
	return values
}

// requireColumn checks a column on every row against a function of the row's id, which returns nil for null.
func requireColumn(t *testing.T, table arrow.Table, name string, want func(id int) any) {
	t.Helper()
	values := column(t, table, name)
	for i, text := range column(t, table, "id") {
		id, err := strconv.Atoi(text)
		require.NoError(t, err)
		expected := array.NullValueStr
		if value := want(id); value != nil {
			expected = fmt.Sprint(value)
		}
		require.Equal(t, expected, values[i], "%s of id %d", name, id)
	}
}

func doubled(id int) any { return 2 * id }

func latestVersion(t *testing.T, uri string) uint64 {
	t.Helper()
	ds, err := lanceio.Open(t.Context(), uri)
	require.NoError(t, err)
	return ds.Version()
}

// requireNoStrays checks that a local dataset's data folder holds just what its versions name, and that no work is left.
func requireNoStrays(t *testing.T, uri string) {
	t.Helper()
	named := map[string]bool{}
	latest, err := lanceio.Open(t.Context(), uri)
	require.NoError(t, err)
	versions, err := latest.Versions(t.Context())
	require.NoError(t, err)
	for _, version := range versions {
		ds, err := lanceio.Open(t.Context(), uri, lanceio.AtVersion(version.Version))
		require.NoError(t, err)
		for _, fragment := range ds.Fragments() {
			for _, file := range fragment.Files {
				named[file.URI] = true
			}
		}
	}
	for _, path := range filesBelow(t, uri) {
		require.False(t, strings.Contains(strings.TrimPrefix(path, uri), "/work/"), "%s is left", path)
		require.True(t, named[path] || filepath.Dir(path) != filepath.Join(uri, "data"), "no version names %s", path)
	}
}

// requireNoTemporaries requires that no unfinished write is left below a folder.
func requireNoTemporaries(t *testing.T, dir string) {
	t.Helper()
	for _, path := range filesBelow(t, dir) {
		require.NotContains(t, path, "/.tmp-")
	}
}

func filesBelow(t *testing.T, dir string) (paths []string) {
	t.Helper()
	require.NoError(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			paths = append(paths, path)
		}
		return err
	}))
	return paths
}

// probeTransform declares transforms/probe.py, for the top of a pipeline file.
func probeTransform(t *testing.T) string {
	return fmt.Sprintf("transforms: {probe: {command: [%q, %q]}}\n", testenv.Tool(t, "python"), filepath.Join(testenv.Root(), "tests", "transforms", "probe.py"))
}

// probeStep calls the probe, with more keys for the map.
func probeStep(keys string) string {
	return "steps: [{map: {transform: probe, inputs: [id], outputs: [{name: doubled, type: int64}], " + keys + "}}]"
}

// hold makes the probe wait at the rows from this id on, until release.
func (w *workspace) hold(id int) {
	w.remove("held")
	w.write("hold", strconv.Itoa(id))
}

func (w *workspace) awaitHeld(run *process) {
	w.t.Helper()
	w.await("the probe to be held", func() bool { return len(w.glob("held")) > 0 || !run.running() })
	require.True(w.t, run.running(), run.stderr.String())
}

func (w *workspace) release() { w.remove("hold") }

// seen returns how often the probe has computed each id.
func (w *workspace) seen() map[int]int {
	text, _ := os.ReadFile(w.path("seen"))
	counts := map[int]int{}
	for word := range strings.FieldsSeq(string(text)) {
		id, err := strconv.Atoi(word)
		require.NoError(w.t, err)
		counts[id]++
	}
	return counts
}

// requireSeenOnce checks that the probe computed exactly the ids [0, end), once each.
func (w *workspace) requireSeenOnce(end int) {
	w.t.Helper()
	seen := w.seen()
	require.Len(w.t, seen, end)
	for id := range end {
		require.Equal(w.t, 1, seen[id], "times that id %d was computed", id)
	}
}

// receipts lists the receipts of a target's unfinished stages.
func (w *workspace) receipts(target string) []string {
	return w.glob(target + "/_jobs/*/stages/*/work/receipts/[0-9a-f]*.json")
}
