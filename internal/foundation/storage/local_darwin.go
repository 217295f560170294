package storage

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"syscall"
)

func startWriteBack(*os.File, int64, int64) {}

func bypassCache(*os.File, bool) error { return errors.ErrUnsupported }

func newBlock() *block { return &block{make([]byte, 0, blockBytes)} }

func changeTime(stat fs.FileInfo) int64 { return stat.Sys().(*syscall.Stat_t).Ctimespec.Nano() }

func folderIdentity(stat fs.FileInfo) string {
	sys := stat.Sys().(*syscall.Stat_t)
	return fmt.Sprintf("%x:%x", sys.Dev, sys.Ino)
}
