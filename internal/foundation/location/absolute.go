package location

import (
	"fmt"
	"os"
	"path/filepath"
)

// ParseAbs is [Parse], with a relative path resolved against the working directory.
func ParseAbs(uri string) (Location, error) {
	l, err := Parse(uri)
	if err != nil || !l.IsLocal() {
		return l, err
	}
	if !filepath.IsAbs(l.Path) {
		dir, err := os.Getwd()
		if err != nil {
			return l, fmt.Errorf("resolve %s: %w", uri, err)
		}
		l.Path = Resolve(dir, l.Path)
	}
	return l, nil
}

// Absolute returns the spelling of uri that means the same in every process.
func Absolute(uri string) (string, error) {
	l, err := ParseAbs(uri)
	return l.String(), err
}

// Resolve joins a local folder and a relative path. As in every other program, a leading ".."
// leaves the real folder, not the symbolic link by which it was reached.
func Resolve(dir, relative string) string {
	if !filepath.IsLocal(relative) {
		if target, err := filepath.EvalSymlinks(dir); err == nil {
			dir = target
		}
	}
	return filepath.Join(dir, relative)
}
