package child

import (
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// dieWithParent covers the moment before the watchdog starts, and systems without a shell to run it.
func dieWithParent(attributes *syscall.SysProcAttr) { attributes.Pdeathsig = syscall.SIGKILL }

// widenPipes spares large batches a context switch for every 64 KiB. The kernel may refuse.
func widenPipes(pipes ...*os.File) {
	for _, pipe := range pipes {
		if raw, err := pipe.SyscallConn(); err == nil {
			_ = raw.Control(func(fd uintptr) { _, _ = unix.FcntlInt(fd, unix.F_SETPIPE_SZ, 1<<20) })
		}
	}
}
