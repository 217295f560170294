package flow

import (
	"context"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/lanceflow/lanceflow/internal/job/assetio"
)

// This file serves those who pass a sample of rows through a flow, outside any job.

// MoveAssets stores the assets of rows in a folder other than the target's, and returns the rows that name them.
func (p *Plan) MoveAssets(ctx context.Context, rows arrow.RecordBatch, folder string) (arrow.RecordBatch, error) {
	assets, err := assetio.NewWriter(ctx, folder, rows.Schema(), assetOptions(p.Stage.Write))
	if err != nil {
		return nil, err
	}
	defer assets.Abort()
	if rows, err = assets.Rewrite(rows); err == nil {
		_, err = assets.Close()
	}
	return rows, err
}
