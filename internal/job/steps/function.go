package steps

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"slices"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/job/steps/child"
	"github.com/lanceflow/lanceflow/internal/job/steps/fatal"
	"github.com/lanceflow/lanceflow/transform"
)

// returnGrace is how long a Go transform has to notice that its context has ended, before it is left behind.
const returnGrace = time.Second

var errStopping = errors.New("the worker is stopping")

// function is a Go transform with one version and params.
type function struct {
	life   context.Context
	source transform.Transform
	config transform.Config

	mu    sync.Mutex
	setup *outcome[transform.Func]
}

// outcome is the result of users' code that runs on a goroutine of its own.
type outcome[T any] struct {
	done  chan struct{}
	value T
	err   error
}

// isolate runs fn so that neither a panic nor a hang takes its caller along.
func isolate[T any](fn func() (T, error)) *outcome[T] {
	o := &outcome[T]{done: make(chan struct{}), err: errors.New("ended its goroutine without returning")}
	go func() {
		defer close(o.done)
		defer func() {
			if cause := recover(); cause != nil {
				o.err = fmt.Errorf("panicked: %v\n%.4000s", cause, debug.Stack())
			}
		}()
		o.value, o.err = fn()
	}()
	return o
}

// ready returns the function, setting it up if nobody has. A set-up goes on when those who wait for it give up.
func (f *function) ready(ctx context.Context, timeout time.Duration) (transform.Func, error) {
	if fn, plain := f.source.(transform.Func); plain {
		return fn, nil
	}
	f.mu.Lock()
	if f.setup == nil {
		f.setup = isolate(func() (transform.Func, error) { return f.source.(transform.Setup)(f.life, f.config) })
	}
	setup := f.setup
	f.mu.Unlock()
	select {
	case <-setup.done:
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	case <-time.After(timeout):
		return nil, fmt.Errorf("timed out after %s", timeout)
	}
	if setup.err == nil && setup.value != nil {
		return setup.value, nil
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.setup == setup {
		f.setup = nil
	}
	if setup.err == nil {
		return nil, fatal.Contractf("it returned no function")
	}
	return nil, setup.err
}

// do is [child.Pool.Do] for a Go transform.
func (f *function) do(ctx context.Context, call child.Call) (time.Duration, error) {
	fn, err := f.ready(ctx, call.Timeout)
	if err != nil {
		return 0, fatal.Mark(fmt.Errorf("failed to set up: %w", err))
	}
	began := time.Now()
	reply, err := callWithTimeout(ctx, fn, call.Batch, call.Timeout)
	if err == nil {
		defer reply.Release()
		if err = checkText(reply, call.Batch); err == nil {
			err = call.Accept(reply)
		}
	}
	return time.Since(began), err
}

// checkText refuses what a Go string can hold but Arrow's cannot. Once stored, it would make the column unreadable.
func checkText(reply, input arrow.RecordBatch) error {
	for i, values := range reply.Columns() {
		if slices.Contains(input.Columns(), values) {
			continue
		}
		if text, found := invalidText(values.Data()); found {
			return failure.Transform.Errorf("returned text that is not UTF-8 in column %q: %.60q (was a string cut within a character? Raw bytes need a []byte)",
				reply.ColumnName(i), text)
		}
	}
	return nil
}

func invalidText(data arrow.ArrayData) (text string, found bool) {
	values := array.MakeFromData(data)
	defer values.Release()
	switch values := values.(type) {
	case array.StringLike:
		for i := range values.Len() {
			if values.IsValid(i) && !utf8.ValidString(values.Value(i)) {
				return values.Value(i), true
			}
		}
	case *array.Dictionary:
		return invalidText(values.Dictionary().Data())
	case array.ExtensionArray:
		return invalidText(values.Storage().Data())
	}
	for _, child := range data.Children() {
		if text, found := invalidText(child); found {
			return text, true
		}
	}
	return "", false
}

func callWithTimeout(parent context.Context, fn transform.Func, batch arrow.RecordBatch, timeout time.Duration) (arrow.RecordBatch, error) {
	ctx, cancel := context.WithTimeout(parent, timeout)
	defer cancel()
	batch.Retain() // The call may outlast us.
	call := isolate(func() (arrow.RecordBatch, error) {
		defer batch.Release()
		reply, err := fn(ctx, batch)
		switch {
		case err != nil:
			return nil, err
		case reply == nil:
			return nil, fatal.Contractf("returned neither a batch nor an error")
		case reply == batch:
			reply.Retain()
		}
		return reply, nil
	})
	select {
	case <-call.done:
		if call.err == nil || ctx.Err() == nil {
			return call.value, call.err
		}
	case <-ctx.Done():
	}
	discard := isolate(func() (struct{}, error) {
		if <-call.done; call.value != nil {
			call.value.Release()
		}
		return struct{}{}, nil
	})
	select {
	case <-discard.done:
	case <-time.After(returnGrace):
	}
	if parent.Err() != nil {
		return nil, context.Cause(parent)
	}
	return nil, fmt.Errorf("timed out: no result for a batch of %d rows within %s", batch.NumRows(), timeout)
}
