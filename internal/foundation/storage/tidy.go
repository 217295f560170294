package storage

import (
	"os"
	"path/filepath"

	"github.com/lanceflow/lanceflow/internal/foundation/location"
)

// RemoveEmptyFolders tries to remove the local folders, at and below each of dirs, that hold no file.
func RemoveEmptyFolders(store Store, dirs ...string) {
	for _, dir := range dirs {
		if uri := store.URI(dir); location.IsLocal(uri) {
			removeEmptyTree(uri)
		}
	}
}

func removeEmptyTree(name string) {
	entries, _ := os.ReadDir(name)
	for _, entry := range entries {
		if entry.IsDir() {
			removeEmptyTree(filepath.Join(name, entry.Name()))
		}
	}
	removeEmptyFolder(name)
}
