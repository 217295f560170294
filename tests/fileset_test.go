package tests

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAppendToASetThatLostAFileIsRefused(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t)
	w.writeParquet("in", 1, 5)
	job := func(mode string) string {
		return oneStage("read: {uri: in}, write: {uri: set, format: lance_files, mode: " + mode + "}")
	}
	w.run(job("create"))
	require.NoError(t, os.Rename(w.path("set", "part-00000.lance"), w.path("moved")))
	require.Contains(t, w.fails(job("append")), "part-00000.lance belongs to the set, and is gone")
	require.Empty(t, w.glob("set/*.lance"))

	require.NoError(t, os.Rename(w.path("moved"), w.path("set", "part-00000.lance")))
	require.Equal(t, 1, w.run(job("append"))[0].ShardsReused)
	require.Equal(t, 10, strings.Count(w.lanceflow("cat", "set", "--format", "jsonl"), "\n"))
}
