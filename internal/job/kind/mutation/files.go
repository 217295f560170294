package mutation

import (
	"context"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/job/filelist"
	"github.com/lanceflow/lanceflow/internal/job/flow"
	"github.com/lanceflow/lanceflow/internal/job/kind"
)

// DivideUnread is [flow.Divide] for the files that a table has yet to take in.
func DivideUnread(ctx context.Context, request kind.Request, c *filelist.Comparison, selection flow.Selection) (*flow.Draft, error) {
	d, err := flow.Divide(ctx, request, c.Unread, selection)
	if err != nil {
		return nil, err
	}
	d.Warnings = append(d.Warnings, c.Warnings...)
	if c.Input, c.Output = c.Before.Input, c.Before.Output; d.Source != nil {
		c.Input, c.Output = arrowx.MarshalSchema(d.Source.Columns()), arrowx.FieldNames(d.Rows)
	} else if c.Chain == nil {
		c.Input = nil
	}
	return d, nil
}
