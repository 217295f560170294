package steps_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/transform"
)

func TestIdleProcessesAreBounded(t *testing.T) {
	dir := t.TempDir()
	w := workerWith(t, transform.Command([]string{"sh", "-c", "echo $$ >>pids; exec cat"}, dir))
	run := func(models ...int) {
		var list []string
		for _, model := range models {
			list = append(list, fmt.Sprintf(`{"map": {"transform": "f", "params": {"model": %d}}}`, model))
		}
		require.Len(t, w.rows("["+strings.Join(list, ",")+"]", w.counting(0, 1, 1)), 1)
	}
	// requireProcesses takes a character for each that was started: + if it lives.
	requireProcesses := func(want string) {
		require.EventuallyWithT(t, func(t *assert.CollectT) {
			pids, _ := os.ReadFile(filepath.Join(dir, "pids"))
			var got string
			for pid := range strings.FieldsSeq(string(pids)) {
				if _, err := os.Stat("/proc/" + pid); err == nil {
					got += "+"
				} else {
					got += "-"
				}
			}
			require.Equal(t, want, got)
		}, time.Minute, 5*time.Millisecond)
	}
	for _, model := range []int{0, 1, 2, 3, 0, 4, 5} {
		run(model)
	}
	requireProcesses("+--+++")
	run(6, 7, 8, 9, 10)
	run(6, 7, 8, 9, 10)
	requireProcesses("------+++++")
}
