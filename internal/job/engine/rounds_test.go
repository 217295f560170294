package engine

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
)

const (
	copyOfTable = "'name': 'copy', 'read': {'uri': '~/t.lance', 'columns': ['id']}, 'write': {'uri': '~/copy.lance', 'mode': 'overwrite'}"
	fillTwice   = "'name': 'fill', 'read': {'uri': '~/t.lance'}, 'steps': [" + countingStep + "], " +
		"'write': {'uri': '~/t.lance', 'columns': ['twice'], 'mode': {'add_columns': {'only_missing': true}}}"
	// brokenStage fails at run time, for as long as bad/a.jsonl has a 0.
	brokenStage = "'name': 'last', 'read': {'uri': '~/bad'}, 'steps': [{'with_columns': ['1 % id AS x']}], 'write': {'uri': '~/last.lance', 'mode': 'overwrite'}"
)

func TestBrokenStageDoesNotStopTheIngest(t *testing.T) {
	t.Parallel()
	c := newChanging(t)
	stages := []string{syncStage(), fillTwice, copyOfTable, brokenStage}
	c.put("bad/a.jsonl", "{'id': 0}")
	var want []string
	for id := range 4 {
		c.put(fmt.Sprintf("in/%d.jsonl", id), fmt.Sprintf("{'id': %d}", id))
		switch id {
		case 2:
			c.remove("bad") // now it fails its checks
		case 3:
			stages[0] = syncStage("'name': 'renamed'")
		}
		_, err := c.job(stages...).try()
		require.Error(t, err)
		want = append(want, fmt.Sprintf("file=in/%d.jsonl id=%[1]d twice=%d", id, 2*id))
		c.requireRows(want...)
	}
	c.put("bad/a.jsonl", "{'id': 1}")
	results := c.job(stages...).run()
	require.Equal(t, []bool{false, false, true, true}, []bool{results[0].Skipped, results[1].Skipped, results[2].Skipped, results[2].SourceChanged})
	require.EqualValues(t, 4, c.calls.Load())
	require.Equal(t, []int64{0}, c.column("copy.lance", "id"))
	c.job(stages...).run()
	require.Equal(t, idRange(0, 4), c.column("copy.lance", "id"))
}

func TestStageThatFailsItsChecksStopsOnlyTheFirstJob(t *testing.T) {
	t.Parallel()
	c := newChanging(t)
	c.put("in/a.jsonl", "{'id': 1}")
	_ = c.job(syncStage(), brokenStage).fails("no files match")
	require.Zero(t, c.version())
	c.put("bad/a.jsonl", "{'id': 1}")
	c.job(syncStage(), brokenStage).run()
	c.remove("bad")
	c.put("in/b.jsonl", "{'id': 2}")
	_ = c.job(syncStage(), brokenStage).fails("no files match")
	c.requireRows("file=in/a.jsonl id=1", "file=in/b.jsonl id=2")
}

func TestStagesThatAreRightOnlyOnceAreNotRepeated(t *testing.T) {
	deleteAll := "'name': 'delete', " + deleteStage("")
	for name, test := range map[string]struct {
		stages, rows []string
	}{
		"delete, then append":  {[]string{deleteAll, stageOf("'uri': '~/new'", "'append'")}, []string{"id=4", "id=9"}},
		"archive, then delete": {[]string{copyOfTable, deleteAll}, []string{"id=9"}},
		"a limited delete":     {[]string{stageOf("'uri': '~/t.lance', 'max_rows': 2", "'delete'")}, []string{"id=3 n=30", "id=9"}},
		"a merge into its source": {
			[]string{stageOf("'uri': '~/t.lance'", "{'merge': {'key': ['id']}}", "'steps': [{'with_columns': ['n + 1 AS n']}]")},
			[]string{"id=1 n=11", "id=2 n=21", "id=3 n=31", "id=9"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			c := newMerged(t)
			c.put("new/a.jsonl", "{'id': 4}")
			c.put("bad/a.jsonl", "{'id': 0}")
			_ = c.job(append(test.stages, brokenStage)...).fails("by zero")
			c.official("append", nil, "{'id': 9}")
			c.put("bad/a.jsonl", "{'id': 1}")
			require.True(t, c.job(append(test.stages, brokenStage)...).run()[len(test.stages)-1].Skipped)
			c.requireRows(test.rows...)
		})
	}
}
