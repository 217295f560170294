package cli

import (
	"os"

	"golang.org/x/sys/unix"
)

// growPipe lets a pipe hold 1 MiB instead of 64 KiB, which spares both ends most of their
// context switches. It does nothing to any other kind of file.
func growPipe(file *os.File) { _, _ = unix.FcntlInt(file.Fd(), unix.F_SETPIPE_SZ, 1<<20) }
