// Package builtin is what the steps know of a transform that is part of lanceflow. Unlike a user's, it is told
// the step's columns, chooses its own batches and concurrency, and counts tokens.
package builtin

import (
	"context"
	"sync/atomic"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/lanceflow/lanceflow/pipeline"
	"github.com/lanceflow/lanceflow/transform"
)

// Transform is a built-in transform.
type Transform interface {
	transform.Transform
	// Bind checks a step, and does no I/O. Inputs begin each batch. Before they are known, they have the null type,
	// and are nil if the step does not name them.
	Bind(step *pipeline.Map, inputs []arrow.Field, outputs *arrow.Schema) (*Bound, error)
}

// Bound is a transform for one step.
type Bound struct {
	Call transform.Func
	// BatchRows and Concurrency apply unless the step has its own.
	BatchRows, Concurrency int
	// IsBlank reports whether a row gets nulls without a request. Such a row does not show that a model works.
	IsBlank func(batch arrow.RecordBatch, row int) bool
}

type tokensKey struct{}

// WithTokens returns a context whose calls add to a count.
func WithTokens(ctx context.Context, count *atomic.Int64) context.Context {
	return context.WithValue(ctx, tokensKey{}, count)
}

// AddTokens notes what a model has charged for a request.
func AddTokens(ctx context.Context, tokens int64) {
	if count, ok := ctx.Value(tokensKey{}).(*atomic.Int64); ok {
		count.Add(tokens)
	}
}
