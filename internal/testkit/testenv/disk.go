package testenv

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

// Disk is a small file system that a test can fill.
type Disk struct {
	// Dir is where it is mounted.
	Dir string
	t   testing.TB
}

// SmallDisk mounts a tmpfs of this size until the test ends. That takes Linux, and root.
func SmallDisk(t testing.TB, bytes int) Disk {
	t.Helper()
	dir, err := filepath.EvalSymlinks(t.TempDir())
	require.NoError(t, err)
	if output, err := exec.Command("mount", "-t", "tmpfs", "-o", fmt.Sprint("size=", bytes), "tmpfs", dir).CombinedOutput(); err != nil {
		Missing(t, "the right to mount a tmpfs", fmt.Sprintf("run the test as root on Linux (%v: %s)", err, output))
	}
	t.Cleanup(func() {
		output, err := exec.Command("umount", "--lazy", dir).CombinedOutput()
		require.NoError(t, err, "%s", output)
	})
	return Disk{dir, t}
}

func (d Disk) filler() string { return filepath.Join(d.Dir, ".filler") }

// Fill takes all the space that is left. Empty files and folders can still be made.
func (d Disk) Fill() {
	d.t.Helper()
	file, err := os.OpenFile(d.filler(), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o666)
	require.NoError(d.t, err)
	defer file.Close()
	for block := make([]byte, 64<<10); err == nil; {
		_, err = file.Write(block)
	}
	require.ErrorIs(d.t, err, syscall.ENOSPC)
}

// Free gives back what Fill took.
func (d Disk) Free() {
	d.t.Helper()
	require.NoError(d.t, os.Remove(d.filler()))
}
