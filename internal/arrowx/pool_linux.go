package arrowx

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// preferHugePages spares a large new block most of its page faults and misses in the address cache.
func preferHugePages(block []byte) {
	const hugePage = 2 << 20
	if len(block) >= hugePage/2 {
		start := uintptr(unsafe.Pointer(unsafe.SliceData(block))) &^ (hugePage - 1)
		_, _, _ = unix.Syscall(unix.SYS_MADVISE, start, uintptr(len(block)+2*hugePage-1)&^(hugePage-1), unix.MADV_HUGEPAGE)
	}
}
