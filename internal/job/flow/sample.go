package flow

import (
	"context"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/lanceflow/lanceflow/internal/job/assetio"
)

// This file serves those who pass a sample of rows through a flow, outside any job.

// MoveAssets stores the assets of rows in a folder other than the target's, and returns the rows that name them.
func (p *Plan) MoveAssets(ctx context.Context, rows arrow.RecordBatch, folder string) (arrow.RecordBatch, error) {
	return moveOut(ctx, rows, folder, assetOptions(p.Stage.Write))
}

// MoveBlobs is [Plan.MoveAssets] for blob columns, which a scan gives as the same references as packed assets.
func (p *Plan) MoveBlobs(ctx context.Context, rows arrow.RecordBatch, folder string) (arrow.RecordBatch, error) {
	if _, err := afterBlobs(p.Stage.Write, rows.Schema()); err != nil {
		return nil, err
	}
	return moveOut(ctx, rows, folder, assetio.Options{Columns: p.Stage.Write.Blobs, Layout: "blobs"})
}

func moveOut(ctx context.Context, rows arrow.RecordBatch, folder string, options assetio.Options) (arrow.RecordBatch, error) {
	assets, err := assetio.NewWriter(ctx, folder, rows.Schema(), options)
	if err != nil {
		return nil, err
	}
	defer assets.Abort()
	if rows, err = assets.Rewrite(rows); err == nil {
		_, err = assets.Close()
	}
	return rows, err
}
