package cli

import (
	"os"
	"runtime/debug"
)

// ballast counts as live heap, but is never touched and so takes no memory.
var ballast []byte //nolint:unused // only the collector looks at it

// paceCollector lets garbage grow to 38 MiB plus a fifth of the live heap, unless the environment says otherwise.
// Most of a busy heap is pooled buffers, which cost nothing to mark, so Go's default of doubling it only wastes memory.
func paceCollector() {
	if os.Getenv("GOGC") == "" && os.Getenv("GOMEMLIMIT") == "" {
		ballast = make([]byte, 192<<20)
		debug.SetGCPercent(20)
	}
}
