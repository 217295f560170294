package engine

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func exportOf(s site, name, source, keys string) *runner {
	r := newRunner(s.t, s.pipeline("'read': {'uri': '~/"+source+"'}, 'write': {'uri': '~/set', "+keys+"}"), nil)
	r.request.Pipeline.Name = name
	return r
}

func TestOverwriteOfParquetFromItselfUndoesNoCommit(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	const overwrite = "'format': 'parquet', 'mode': 'overwrite'"
	exportOf(s, "other", "in", overwrite).run()
	_ = exportOf(s, "job", "set", overwrite).through(before("put", "/outcome/", func() {
		exportOf(s, "other", "in", "'format': 'parquet', 'mode': 'append'").run()
	})).fails("would be undone")
	exportOf(s, "job", "set", overwrite).withID().run()
	require.Equal(t, appendedOnce, s.column("set", "id"))
}

func TestAnUnfinishedExportShowsNoParquet(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	var unfinished []string
	exportOf(s, "job", "in", "'format': 'parquet'").through(before("put", "/outcome/", func() { unfinished = s.files("set") })).run()
	require.True(t, slices.ContainsFunc(unfinished, func(path string) bool { return strings.HasSuffix(path, ".staged") }))
	for _, path := range unfinished {
		require.True(t, strings.HasPrefix(path, s.path("set")+"/_") && !strings.HasSuffix(path, ".parquet"), path)
	}

	// As in the middle of an overwrite, the folder holds a file that the manifest does not list.
	require.NoError(t, os.Link(s.path("set/part-00000.parquet"), s.path("set/part-00009.parquet")))
	require.Equal(t, idRange(0, 30), s.column("set", "id"))
}

func TestAFolderHoldsOneFormat(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ first, second, want string }{
		{"parquet", "lance_files", "holds a set of Parquet files; write there with format: parquet"},
		{"parquet", "lance", "holds a set of Parquet files, not a dataset"},
		{"lance_files", "parquet", "holds a set of Lance files"},
		{"lance", "parquet", "not a set of Parquet files"},
	} {
		s := newSite(t)
		exportOf(s, "first", "in", "'format': '"+c.first+"'").run()
		_ = exportOf(s, "second", "in", "'format': '"+c.second+"', 'mode': 'overwrite'").fails(c.want)
	}

	s := newSite(t)
	require.NoError(t, os.Mkdir(s.path("set"), 0o777))
	require.NoError(t, os.Link(s.path("in/0.parquet"), s.path("set/theirs.parquet")))
	_ = exportOf(s, "job", "in", "'format': 'parquet', 'mode': 'overwrite'").fails("theirs.parquet is there already")
}
