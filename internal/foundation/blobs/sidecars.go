package blobs

import (
	"context"
	"fmt"
	"math/bits"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/lanceflow/lanceflow/internal/foundation/storage"
)

const (
	sidecarSuffix     = ".blob"
	deleteConcurrency = 16
)

// SidecarDir returns the folder of a data file's sidecars, given its key or URI.
func SidecarDir(dataFile string) string { return strings.TrimSuffix(dataFile, ".lance") }

// SidecarOf returns the key or URI of a sidecar. Its name is its id in binary, lowest bit first.
func SidecarOf(dataFile string, id uint32) string {
	return fmt.Sprintf("%s/%032b%s", SidecarDir(dataFile), bits.Reverse32(id), sidecarSuffix)
}

// Sidecars lists those of a data file, by their keys in the same store.
func Sidecars(ctx context.Context, store storage.Store, dataFile string) ([]storage.Info, error) {
	dir := SidecarDir(dataFile)
	if dir == dataFile || dir == "" || strings.HasSuffix(dir, "/") {
		return nil, nil
	}
	infos, err := store.List(ctx, dir)
	return slices.DeleteFunc(infos, func(info storage.Info) bool { return info.IsDir || !strings.HasSuffix(info.Key, sidecarSuffix) }), err
}

// DeleteSidecars removes those of a data file, and then their folder if that is empty.
func DeleteSidecars(ctx context.Context, store storage.Store, dataFile string) error {
	sidecars, err := Sidecars(ctx, store, dataFile)
	if err != nil || len(sidecars) == 0 {
		return err
	}
	var group errgroup.Group
	group.SetLimit(deleteConcurrency)
	for _, sidecar := range sidecars {
		group.Go(func() error { return store.Delete(ctx, sidecar.Key) })
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return store.Delete(ctx, SidecarDir(dataFile))
}

// MissingSidecars says how a data file's sidecars differ from the count and total size that were written, or returns "".
func MissingSidecars(ctx context.Context, store storage.Store, dataFile string, count int, size int64) (string, error) {
	if count == 0 {
		return "", nil
	}
	sidecars, err := Sidecars(ctx, store, dataFile)
	var found int64
	for _, sidecar := range sidecars {
		found += sidecar.Size
	}
	if err != nil || len(sidecars) == count && found == size {
		return "", err
	}
	return fmt.Sprintf("%s has %d blob files of %d bytes, not the %d of %d bytes that were written",
		store.URI(SidecarDir(dataFile)), len(sidecars), found, count, size), nil
}
