// Package assets reads the assets that a pipeline has packed into blocks.
package assets

import (
	"context"

	"github.com/lanceflow/lanceflow/internal/job/assetio"
)

// Ref locates one asset: Size bytes from Offset in the file at Path.
// It mirrors a column written with the layout "blobs".
type Ref struct {
	// Path is an absolute local path, or a file://, s3://, gs:// or az:// URI.
	Path   string `json:"path"`
	Offset uint64 `json:"offset"`
	Size   uint64 `json:"size"`
}

// ReadBlob returns exactly the bytes that ref names, and fetches no others. It fails if they pass the end
// of the file, and with an error that matches [io/fs.ErrNotExist] if the file is absent.
// Endpoints and credentials come from the environment.
func ReadBlob(ctx context.Context, ref Ref) ([]byte, error) {
	return assetio.ReadRange(ctx, ref.Path, ref.Offset, ref.Size)
}
