package cli

import (
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// dropStartupPages unmaps the executable's code and constants, which come back from the page cache as they are used.
// Starting a thousand packages and a server touches over 100 MiB of them, and a job needs about half.
func dropStartupPages() {
	self, _ := os.Executable()
	maps, _ := os.ReadFile("/proc/self/smaps")
	var start, end uintptr
	readOnly := false
	for line := range strings.Lines(string(maps)) {
		fields := strings.Fields(line)
		switch {
		case len(fields) < 2:
		case !strings.HasSuffix(fields[0], ":"):
			_, err := fmt.Sscanf(fields[0], "%x-%x", &start, &end)
			readOnly = err == nil && (fields[1] == "r-xp" || fields[1] == "r--p") && strings.HasSuffix(line, " "+self+"\n")
		case readOnly && fields[0] == "Anonymous:" && fields[1] == "0": // A loader or a debugger has changed none of it.
			_, _, _ = unix.Syscall(unix.SYS_MADVISE, start, end-start, unix.MADV_DONTNEED)
		}
	}
}
