package table

import (
	"context"

	"golang.org/x/sync/errgroup"
)

// Each runs a request for every item, several at a time, and stops at the first error.
func Each[T any](ctx context.Context, items []T, request func(context.Context, T) error) error {
	_, err := gather(ctx, items, func(ctx context.Context, item T) (struct{}, error) { return struct{}{}, request(ctx, item) })
	return err
}

// gather is [Each] with results, which come in the order of the items.
func gather[T, R any](ctx context.Context, items []T, request func(context.Context, T) (R, error)) ([]R, error) {
	results := make([]R, len(items))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelRequests)
	for i, item := range items {
		group.Go(func() (err error) {
			if err = ctx.Err(); err == nil {
				results[i], err = request(ctx, item)
			}
			return err
		})
	}
	return results, group.Wait()
}
