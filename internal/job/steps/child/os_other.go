//go:build !linux

package child

import (
	"os"
	"syscall"
)

func dieWithParent(*syscall.SysProcAttr) {}

func widenPipes(...*os.File) {}
