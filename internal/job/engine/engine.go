// Package engine does the work of a job: it opens it, plans stages, runs shards, commits and cleans up.
// It knows nothing of Temporal, and of a stage only what package kind says.
// Every method may run twice, late, or beside another runner of the same job.
package engine

import (
	"context"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/lanceflow/lanceflow/internal/job/definition"
	"github.com/lanceflow/lanceflow/internal/job/kind"
	"github.com/lanceflow/lanceflow/internal/job/steps"
	"github.com/lanceflow/lanceflow/pipeline"
)

// requestConcurrency is the number of small storage requests in flight.
const requestConcurrency = 32

// Engine is shared by the activities of one process.
type Engine struct {
	kinds   kind.Catalog
	runtime *steps.Runtime
	queues  []string
	plans   recent[*storedPlan]
	pages   recent[[]kind.Shard]
}

// New returns an engine that runs transforms on runtime. It checks up front that it has the
// transforms of the stages that run on its own queues. An engine that runs no shard needs neither.
func New(kinds kind.Catalog, runtime *steps.Runtime, queues []string) *Engine {
	return &Engine{kinds: kinds, runtime: runtime, queues: queues, plans: recent[*storedPlan]{most: 8}, pages: recent[[]kind.Shard]{most: 32}}
}

func (e *Engine) kindOf(stage pipeline.Stage) (kind.Kind, error) {
	return e.kinds.For(stage.Write.Format, definition.KindOf(stage.Write))
}

// each calls do for 0 to n-1, several at once, and stops at the first error.
func each(ctx context.Context, n int, do func(ctx context.Context, i int) error) error {
	group, inner := errgroup.WithContext(ctx)
	group.SetLimit(requestConcurrency)
	for i := 0; i < n && inner.Err() == nil; i++ {
		group.Go(func() error { return do(inner, i) })
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return ctx.Err()
}

// recent keeps the last few immutable records that were loaded, so that shards need not read them again.
type recent[V any] struct {
	most   int
	mu     sync.Mutex
	keys   []any
	values []V
}

func (r *recent[V]) get(key any, load func() (V, error)) (V, error) {
	r.mu.Lock()
	if i := slices.Index(r.keys, key); i >= 0 {
		defer r.mu.Unlock()
		return r.values[i], nil
	}
	r.mu.Unlock()
	value, err := load()
	if err == nil {
		r.mu.Lock()
		defer r.mu.Unlock()
		oldest := max(0, len(r.keys)+1-r.most)
		r.keys, r.values = append(slices.Delete(r.keys, 0, oldest), key), append(slices.Delete(r.values, 0, oldest), value)
	}
	return value, err
}
