package storage

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"
)

// startWriteBack is only a hint: the final sync reports any failure.
func startWriteBack(file *os.File, offset, length int64) {
	_ = unix.SyncFileRange(int(file.Fd()), offset, length, unix.SYNC_FILE_RANGE_WRITE)
}

// bypassCache turns direct I/O on or off. Only local disks qualify: over a network each write would wait for its reply.
func bypassCache(file *os.File, on bool) error {
	var system unix.Statfs_t
	if err := unix.Fstatfs(int(file.Fd()), &system); err != nil {
		return err
	} else if system.Type != unix.EXT4_SUPER_MAGIC && system.Type != unix.XFS_SUPER_MAGIC {
		return errors.ErrUnsupported
	}
	flags := 0
	if on {
		flags = unix.O_DIRECT
	}
	_, err := unix.FcntlInt(file.Fd(), unix.F_SETFL, flags)
	return err
}

// newBlock asks for huge pages, which the kernel can hand to a disk at a fraction of the cost.
func newBlock() *block {
	mapped, err := unix.Mmap(-1, 0, blockBytes, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		return &block{make([]byte, 0, blockBytes)}
	}
	_ = unix.Madvise(mapped, unix.MADV_HUGEPAGE)
	b := &block{mapped[:0]}
	runtime.AddCleanup(b, func(mapped []byte) { _ = unix.Munmap(mapped) }, mapped)
	return b
}

func changeTime(stat fs.FileInfo) int64 { return stat.Sys().(*syscall.Stat_t).Ctim.Nano() }

func folderIdentity(stat fs.FileInfo) string {
	sys := stat.Sys().(*syscall.Stat_t)
	return fmt.Sprintf("%x:%x", sys.Dev, sys.Ino)
}
