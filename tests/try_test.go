package tests

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestTry(t *testing.T) {
	w := newWorkspace(t)
	w.write("in/a.jsonl", `{"id": 1, "text": "\u001b[2Jone"}`+"\n"+`{"id": 2, "text": "two"}`+"\n"+`{"id": 3, "text": "three"}`+"\n")
	text := probeTransform(t) + `name: job
stages:
  - name: load
    read: {uri: in}
    write: {uri: "${OUT}", mode: sync}
  - name: double
    read: {uri: "${OUT}"}
    steps: [{map: {transform: probe, inputs: [id], outputs: [{name: doubled, type: int64}]}}]
    write: {uri: "${OUT}", columns: [doubled], mode: {add_columns: {only_missing: true}}}
  - name: prune
    read: {uri: "${OUT}", filter: "doubled = 4"}
    write: {uri: "${OUT}", mode: delete}
  - name: export
    read: {uri: "${OUT}"}
    write: {uri: copy.lance, mode: overwrite}
`
	try := []string{"try", w.write("pipeline.yaml", text), "--set", "OUT=out.lance"}
	w.env = []string{"TEMPORAL_ADDRESS=127.0.0.1:1", "COLUMNS=24"}

	printed := w.lanceflow(append(try, "--rows", "2")...)
	require.Regexp(t, `Stage double: add_columns .*/out.lance\n  2 rows in, 2 out; \S+s per row, after \S+s to warm up\nid  doubled\n--  -------\n 1        2\n 2        4\n`, printed)
	require.Contains(t, printed, "1 row in, 1 to delete")
	require.Contains(t, printed, `\u001b[2Jone`)
	require.NotContains(t, printed, "\x1b")
	_, exported, _ := strings.Cut(printed, "Stage export")
	require.Contains(t, exported, "doubled", "a narrow screen hides no column")
	require.Equal(t, []string{w.path("in"), w.path("pipeline.yaml"), w.path("seen")}, w.glob("*"))

	// With all the rows, the last stage shows what a run writes.
	tried := decode[struct {
		Stages []struct{ Rows []json.RawMessage }
	}](w.start(append(try, "--json")...))
	w.env = nil
	w.run(text, "--set", "OUT=out.lance")
	written := strings.Split(strings.TrimSpace(w.lanceflow("cat", "copy.lance", "--format", "jsonl")), "\n")
	require.Len(t, tried.Stages[3].Rows, len(written))
	for i, row := range written {
		require.JSONEq(t, row, string(tried.Stages[3].Rows[i]))
	}

	w.write("pipeline.yaml", strings.Replace(text, "probe.py", "gone.py", 1))
	failed := w.start(try...).exits(1)
	require.Regexp(t, `stage "double": transform "probe" cannot find its script: .*gone.py`, failed.stderr.String())
	require.Empty(t, failed.stdout.String())
	w.start(append(try, "--rows", "0")...).exits(2)
}
