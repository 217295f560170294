package steps_test

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/internal/job/steps"
	"github.com/lanceflow/lanceflow/internal/testkit/testenv"
	"github.com/lanceflow/lanceflow/transform"
)

// stubborn starts a grandchild, writes both process IDs to a file, and then runs the rest of a script.
// Neither of them ends with its input, or on SIGTERM.
func stubborn(pidFile, rest string) transform.Transform {
	return transform.Command([]string{"sh", "-c", `trap '' TERM HUP; sleep 120 & echo $$ $! >"$0"; ` + rest, pidFile}, "")
}

func awaitPIDs(t *testing.T, pidFile string) (pids []string) {
	require.Eventually(t, func() bool {
		text, _ := os.ReadFile(pidFile)
		pids = strings.Fields(string(text))
		return len(pids) == 2
	}, 30*time.Second, 10*time.Millisecond)
	return pids
}

func requireGone(t *testing.T, pids []string) {
	for _, pid := range pids {
		require.Eventually(t, func() bool {
			stat, err := os.ReadFile("/proc/" + pid + "/stat")
			return err != nil || strings.Contains(string(stat), ") Z ")
		}, 30*time.Second, 10*time.Millisecond, "process %s lives on", pid)
	}
}

const passThrough = `[{"map": {"transform": "f"}}]`

func TestNoProcessOutlivesClose(t *testing.T) {
	testenv.Slow(t)
	pidFile := filepath.Join(t.TempDir(), "pids")
	w := workerWith(t, stubborn(pidFile, "cat; wait"))
	require.Len(t, w.rows(passThrough, w.counting(0, 3, 3)), 3)
	w.Close()
	requireGone(t, awaitPIDs(t, pidFile))
}

func TestNoProcessOutlivesACrashOrACancelledCall(t *testing.T) {
	pidFile := filepath.Join(t.TempDir(), "pids")
	w := workerWith(t, stubborn(pidFile, "exit 1"))
	require.ErrorContains(t, w.failure(passThrough, w.counting(0, 3, 3)), "exit status 1")
	requireGone(t, awaitPIDs(t, pidFile))

	pidFile = filepath.Join(t.TempDir(), "pids")
	w = workerWith(t, stubborn(pidFile, "wait"))
	ctx, cancel := context.WithCancel(t.Context())
	ended := make(chan error)
	go func() {
		_, err := w.stream(ctx, passThrough, w.counting(0, 3, 3), steps.RunOptions{}, nil)
		ended <- err
	}()
	pids := awaitPIDs(t, pidFile)
	cancel()
	require.ErrorIs(t, <-ended, context.Canceled)
	requireGone(t, pids)
}

func TestAChildThatDiedIdleIsReplaced(t *testing.T) {
	pidFile := filepath.Join(t.TempDir(), "pids")
	w := workerWith(t, stubborn(pidFile, "exec cat"))
	require.Len(t, w.rows(passThrough, w.counting(0, 3, 3)), 3)
	pids := awaitPIDs(t, pidFile)
	require.NoError(t, exec.Command("sh", "-c", "kill -9 "+pids[0]).Run())
	requireGone(t, pids)
	require.Len(t, w.rows(passThrough, w.counting(0, 3, 3)), 3)
}

func TestNoProcessOutlivesAKilledWorker(t *testing.T) {
	const pidFileVariable = "STEPS_TEST_PID_FILE"
	if pidFile := os.Getenv(pidFileVariable); pidFile != "" {
		w := workerWith(t, stubborn(pidFile, "cat; wait"))
		fmt.Println(w.rows(passThrough, w.counting(0, 3, 3)))
		time.Sleep(time.Minute)
		return
	}
	pidFile := filepath.Join(t.TempDir(), "pids")
	victim := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	victim.Env = append(os.Environ(), pidFileVariable+"="+pidFile)
	output, err := victim.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, victim.Start())
	line, err := bufio.NewReader(output).ReadString('\n')
	require.NoError(t, err)
	require.Equal(t, "[0 1 2]\n", line)
	require.NoError(t, victim.Process.Kill())
	require.Error(t, victim.Wait())
	requireGone(t, awaitPIDs(t, pidFile))
}
