package cli

import (
	"os"
	"runtime"
	"runtime/debug"

	"github.com/lanceflow/lanceflow/internal/commands/ballast"
)

// paceCollector lets garbage grow to 38 MiB plus a fifth of the live heap, unless the environment says otherwise.
// Most of a busy heap is pooled buffers, which cost nothing to mark, so Go's default of doubling it only wastes memory.
func paceCollector() {
	if os.Getenv("GOGC") == "" && os.Getenv("GOMEMLIMIT") == "" {
		debug.SetGCPercent(20)
	} else {
		ballast.Drop()
		runtime.GC() // or the first collection would wait for twice the ballast
	}
}
