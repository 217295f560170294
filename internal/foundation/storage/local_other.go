//go:build !linux && !darwin

package storage

import (
	"errors"
	"io/fs"
	"os"
)

func startWriteBack(*os.File, int64, int64) {}

func bypassCache(*os.File, bool) error { return errors.ErrUnsupported }

func newBlock() *block { return &block{make([]byte, 0, blockBytes)} }

func changeTime(fs.FileInfo) int64 { return 0 }

// Without an identity, a loop of links ends at the system's own limit on them.
func folderIdentity(fs.FileInfo) string { return "" }

// LocalFolder is a shortcut that this system lacks.
type LocalFolder struct{}

// OpenLocalFolder returns nil.
func OpenLocalFolder(Store) *LocalFolder { return nil }

// Read reports false.
func (*LocalFolder) Read(string, []byte, string) bool { return false }

// Close does nothing.
func (*LocalFolder) Close() {}
