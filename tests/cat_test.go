package tests

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/internal/testkit/arrowtest"
)

func TestCatFormats(t *testing.T) {
	w := newWorkspace(t)
	w.writeParquet("raw", 3, 10)
	w.officialDataset("table.lance", "2.1", 3, 10)
	w.env = append(w.env, "COLUMNS=80")
	for _, uri := range []string{"raw", "raw/*.parquet", "table.lance"} {
		require.Equal(t, "id  text\n--  -----\n 0  row 0\n 1  row 1\n", w.lanceflow("cat", uri, "--limit", "2"))
		require.Equal(t, `{"text":"row 9"}`+"\n"+`{"text":"row 18"}`+"\n",
			w.lanceflow("cat", uri, "--format", "jsonl", "--columns", "text", "--filter", "id > 0 AND id % 9 = 0", "--limit", "2"))
		require.Empty(t, w.lanceflow("cat", uri, "--format", "jsonl", "--limit", "0"))
		stream := w.write("out.arrows", w.lanceflow("cat", uri, "--format", "arrow"))
		arrowtest.RequireSame(t, rowsTable(0, 30), arrowtest.ReadIPC(t, stream))
	}
	w.write("export", "a,b\n1,x\n")
	require.Equal(t, `{"a":1,"b":"x"}`+"\n", w.lanceflow("cat", "export", "--input-format", "csv", "--format", "jsonl"))
}

func TestCatMistakes(t *testing.T) {
	w := newWorkspace(t)
	w.writeParquet("raw", 2, 10)
	w.write("bad.parquet", "not parquet")
	for _, c := range []struct {
		status  int
		message string
		args    []string
	}{
		{2, "use table, jsonl or arrow", []string{"raw", "--format", "xml"}},
		{2, "cannot be negative", []string{"raw", "--limit", "-1"}},
		{2, "at least one name", []string{"raw", "--columns", ""}},
		{2, `did you mean "text"`, []string{"raw", "--columns", "id,txet"}},
		{2, `did you mean "text"`, []string{"raw", "--filter", "txet = ''", "--limit", "1"}},
		{2, "syntax error", []string{"raw", "--filter", "id >"}},
		{2, "only a Lance dataset has versions", []string{"raw", "--version", "1"}},
		{1, "division by zero", []string{"raw", "--filter", "1 / id > 0"}},
		{1, "absent", []string{"absent"}},
		{1, "bad.parquet", []string{"bad.parquet"}},
	} {
		failed := w.start(append([]string{"cat"}, c.args...)...).exits(c.status)
		require.Contains(t, failed.stderr.String(), c.message)
		require.Empty(t, failed.stdout.String())
	}
}

func TestCatIntoClosedPipe(t *testing.T) {
	w := newWorkspace(t)
	w.writeParquet("raw", 1, 200_000)
	binary, err := builtBinary()
	require.NoError(t, err)
	for _, format := range []string{"table", "jsonl", "arrow"} {
		piped := w.startProgram("bash", "-o", "pipefail", "-c", `"$0" cat raw --format "$1" | head -c 1`, binary, format).exits(0)
		require.Empty(t, piped.stderr.String())
	}
}
