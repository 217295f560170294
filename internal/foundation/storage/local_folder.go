//go:build linux || darwin

package storage

import "golang.org/x/sys/unix"

// LocalFolder reads small files with four system calls each, and no garbage. Package os takes twice the CPU.
type LocalFolder struct{ descriptor int }

// OpenLocalFolder returns nil unless the store is a folder that no confinement wraps.
func OpenLocalFolder(store Store) *LocalFolder {
	local, ok := store.(localStore)
	if !ok {
		return nil
	}
	descriptor, err := unix.Open(local.root, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil
	}
	return &LocalFolder{descriptor}
}

// Read fills content, and reports whether that is all of a file with this stamp. If not, [Store.Open] tells why.
func (f *LocalFolder) Read(name string, content []byte, stamp string) bool {
	if f == nil {
		return false
	}
	file, err := unix.Openat(f.descriptor, name, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return false
	}
	defer unix.Close(file)
	var stat unix.Stat_t
	if n, err := unix.Pread(file, content, 0); err != nil || n != len(content) || unix.Fstat(file, &stat) != nil {
		return false
	}
	return stat.Mode&unix.S_IFMT == unix.S_IFREG && stat.Size == int64(len(content)) &&
		string(appendStamp(make([]byte, 0, maxStampBytes), stat.Size, stat.Mtim.Nano(), stat.Ctim.Nano())) == stamp
}

// Close may be called on nil.
func (f *LocalFolder) Close() {
	if f != nil {
		_ = unix.Close(f.descriptor) // nothing was written
	}
}
