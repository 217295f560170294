package storage

import (
	"fmt"
	"io/fs"
	"os"
	"syscall"
)

func startWriteBack(*os.File, int64, int64) {}

func changeTime(stat fs.FileInfo) int64 { return stat.Sys().(*syscall.Stat_t).Ctimespec.Nano() }

func folderIdentity(stat fs.FileInfo) string {
	sys := stat.Sys().(*syscall.Stat_t)
	return fmt.Sprintf("%x:%x", sys.Dev, sys.Ino)
}
