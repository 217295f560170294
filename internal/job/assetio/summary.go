package assetio

import (
	"context"
	"fmt"
	"strconv"
	"strings"

	"github.com/zeebo/xxh3"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/foundation/storage"
)

const summaryVersion = 1

// Summary describes what one [Writer] stored. Its size does not depend on how much that was.
type Summary struct {
	Version int   `json:"version"`
	Assets  int64 `json:"assets"`
	Objects int64 `json:"objects"` // files or blocks
	Bytes   int64 `json:"bytes"`
	// Digest is the sum of a hash of each object's name and size, and so does not depend on their order.
	Digest      uint64 `json:"digest,string"`
	SetNull     int64  `json:"set_null,omitempty"`
	RowsDropped int64  `json:"rows_dropped,omitempty"`
}

func (s *Summary) addObject(name string, size int64) {
	s.Objects++
	s.Bytes += size
	s.Digest += xxh3.HashString(name + "/" + strconv.FormatInt(size, 10))
}

// Verify fails with [failure.MissingCoverage] unless dirURI holds exactly the objects that the summary
// counted, each with its size. It lists the folder and reads nothing.
func Verify(ctx context.Context, dirURI string, summary Summary) error {
	if summary.Version != summaryVersion {
		return failure.Unsupported.Errorf("the assets in %s were recorded in format %d, which this build does not know", dirURI, summary.Version)
	}
	if summary.Objects == 0 {
		return nil
	}
	store, err := storage.Open(ctx, dirURI)
	if err != nil {
		return err
	}
	objects, err := storage.Walk(ctx, store, "")
	if err != nil {
		return fmt.Errorf("verify assets: %w", err)
	}
	var found Summary
	for _, object := range objects {
		if !strings.HasPrefix(object.Key, ".") { // such as what a file browser leaves
			found.addObject(object.Key, object.Size)
		}
	}
	if found.Objects != summary.Objects || found.Digest != summary.Digest {
		return failure.MissingCoverage.Errorf("the assets in %s are not those that were written: it has %d objects of %d bytes, and had %d of %d",
			store.URI(""), found.Objects, found.Bytes, summary.Objects, summary.Bytes)
	}
	return nil
}
