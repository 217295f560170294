//go:build unix

package embedded

import (
	"fmt"
	"math"
	"syscall"

	"github.com/dustin/go-humanize"
)

func openFilesLimit() string {
	var limit syscall.Rlimit
	if syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit) != nil {
		return ""
	}
	return fmt.Sprintf("the limit on open files is %d (ulimit -n)", limit.Cur)
}

// fileSizeLimit is empty when there is none.
func fileSizeLimit() string {
	var limit syscall.Rlimit
	if syscall.Getrlimit(syscall.RLIMIT_FSIZE, &limit) != nil || limit.Cur >= math.MaxInt64 {
		return ""
	}
	return fmt.Sprintf("the limit on a file's size is %s (ulimit -f)", humanize.IBytes(limit.Cur))
}
