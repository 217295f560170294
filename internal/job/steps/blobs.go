package steps

import (
	"context"
	"fmt"
	"sync/atomic"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/lanceflow/lanceflow/expr"
	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/job/assetio"
	"github.com/lanceflow/lanceflow/internal/job/steps/spec"
)

const (
	firstBlobRows = 4
	maxBlobRows   = 1024
	blobBytes     = spec.ChunkBytes / 2
)

// bytesReadKey finds, in a run's context, the *atomic.Int64 that counts what read_blob has returned.
type bytesReadKey struct{}

// withReadBlob offers read_blob to one of a step's expressions, and notes whether it is used.
func (o *op) withReadBlob() expr.Option {
	return expr.WithFunction("read_blob", expr.Function{
		Type: func(args []arrow.DataType) (arrow.DataType, error) {
			if len(args) != 1 {
				return nil, fmt.Errorf("read_blob takes one argument, not %d", len(args))
			}
			o.readsBlobs = true
			return assetio.ReadType(args[0])
		},
		Eval: func(ctx context.Context, mem memory.Allocator, args []arrow.Array) (arrow.Array, error) {
			blobs, err := assetio.Read(ctx, mem, args[0])
			if err == nil {
				ctx.Value(bytesReadKey{}).(*atomic.Int64).Add(arrowx.ArrayBytes(blobs))
			}
			return blobs, err
		},
	})
}

// paceBlobs feeds a step that reads blobs a few rows at a time, since a small batch of paths may name gigabytes.
// The size of the blobs in one slice decides the length of the next.
func (r *run) paceBlobs(step receiver) receiver {
	rows := int64(firstBlobRows)
	return func(c chunk) error {
		if c.rows == nil {
			return step(c)
		}
		for start := int64(0); start < c.rows.NumRows(); {
			end := min(start+rows, c.rows.NumRows())
			through := c.through
			if end < c.rows.NumRows() {
				through = 0 // Without a map there are no positions, and progress waits for the last slice.
				if len(r.mappers) > 0 {
					through = positions(c.rows)[end]
				}
			}
			before := r.bytesRead.Load()
			if err := pass(step, c.rows.NewSlice(start, end), through); err != nil {
				return err
			}
			perRow := (r.bytesRead.Load()-before)/(end-start) + 1
			rows = max(1, min(2*rows, maxBlobRows, blobBytes/perRow))
			start = end
		}
		return nil
	}
}
