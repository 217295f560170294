// Package memo lets a function of single rows keep the results that it had when a call failed, for the calls that
// repeat it. Otherwise a batch of a thousand requests would start over at each one that is throttled, and never end.
package memo

import (
	"context"
	"slices"
	"sync"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
)

// Owner tells one function's results from another's, by its address.
type Owner byte

// Memo holds results for the rows of one batch, whose parts may be sent in several calls. The zero value is empty.
type Memo struct {
	mu      sync.Mutex // a call that has timed out may still be running
	results map[key]any
}

type key struct {
	owner *Owner
	rowID uint64
}

// Len counts the rows that have been saved.
func (m *Memo) Len() int {
	m.mu.Lock()
	defer m.mu.Unlock()
	return len(m.results)
}

type offer struct {
	memo  *Memo
	batch arrow.RecordBatch
	ids   *array.Uint64
}

// Offer returns the context for a call on a batch, whose rows have these IDs.
func (m *Memo) Offer(ctx context.Context, batch arrow.RecordBatch, ids *array.Uint64) context.Context {
	return context.WithValue(ctx, offer{}, offer{m, batch, ids})
}

// View is one function's part of a memo, by the rows of one call.
type View[T any] struct {
	offer
	owner   *Owner
	isEmpty bool
}

// Open returns a view that keeps nothing, unless batch is the one that the worker sent. One that a wrapper has made
// may hold other values under the same IDs.
func Open[T any](ctx context.Context, owner *Owner, batch arrow.RecordBatch) View[T] {
	if o, _ := ctx.Value(offer{}).(offer); o.memo != nil && o.batch == batch {
		return View[T]{o, owner, o.memo.Len() == 0}
	}
	return View[T]{isEmpty: true}
}

// Results returns what an earlier call saved for a row.
func (v View[T]) Results(row int) ([]T, bool) {
	if v.isEmpty {
		return nil, false
	}
	v.memo.mu.Lock()
	defer v.memo.mu.Unlock()
	results, found := v.memo.results[key{v.owner, v.ids.Value(row)}].([]T)
	return results, found
}

// SaveRow keeps the one result of a row.
func (v View[T]) SaveRow(row int, result T) {
	if v.memo == nil {
		return
	}
	v.memo.mu.Lock()
	defer v.memo.mu.Unlock()
	if v.memo.results == nil {
		v.memo.results = map[key]any{}
	}
	v.memo.results[key{v.owner, v.ids.Value(row)}] = []T{result}
}

// Save keeps the results of the first rows. Sources has the row of each result, in ascending order.
func (v View[T]) Save(rows int, results []T, sources []int32) {
	if v.memo == nil {
		return
	}
	v.memo.mu.Lock()
	defer v.memo.mu.Unlock()
	if v.memo.results == nil {
		v.memo.results = map[key]any{}
	}
	for row, start := 0, 0; row < rows; row++ {
		end, _ := slices.BinarySearch(sources, int32(row+1))
		v.memo.results[key{v.owner, v.ids.Value(row)}], start = results[start:end], end
	}
}
