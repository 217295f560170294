package tests

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/internal/testkit/testenv"
)

func TestProgressBarKeepsToOneLine(t *testing.T) {
	t.Parallel()
	if _, err := exec.LookPath("tmux"); err != nil {
		testenv.Missing(t, "tmux", "install it on PATH")
	}
	w := newWorkspace(t)
	w.env = []string{"TMUX="}
	binary, err := builtBinary()
	require.NoError(t, err)
	job := w.write("pipeline.yaml", probeTransform(t)+strings.Replace(servedIngest(w, ""), "ingest", "ingest the captions of 二〇二六", 1))
	tmux := func(args ...string) string {
		return w.startProgram("tmux", append([]string{"-u", "-f", "/dev/null", "-S", "tmux.sock"}, args...)...).exits(0).stdout.String()
	}
	awaitScreen := func(text string) (screen string) {
		w.await(text, func() bool {
			screen = strings.TrimSpace(tmux("capture-pane", "-p"))
			return strings.Contains(screen, text)
		})
		return screen
	}

	w.hold(20)
	tmux("new-session", "-d", "-x", "72", "-y", "20", fmt.Sprintf("'%s' run '%s'; sleep 600", binary, job))
	defer tmux("kill-session")
	awaitScreen("2/5 shards")
	w.hold(40)
	screen := awaitScreen("4/5 shards")
	require.Regexp(t, `^(.*: planning\n)?ingest .*…: 4/5 shards.* \d+% \|.+\| +\[.*\]$`, screen)
	w.release()
	require.NotContains(t, awaitScreen("wrote 50 rows"), "%")
}
