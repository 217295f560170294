// Package child runs transforms as child processes that speak Arrow IPC.
package child

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/lanceflow/lanceflow/internal/job/steps/fatal"
)

// idleLifetime frees the memory, often a GPU's, of a model that no job uses any more.
const idleLifetime = 30 * time.Minute

// maxPlans is far more than the stages that use one model at a time.
const maxPlans = 256

// Pool keeps warm processes of one program, all with the same environment and input schema.
type Pool struct {
	life    context.Context
	program Program
	env     []string
	log     *slog.Logger

	mu      sync.Mutex
	busy    int
	waiting []*waiter
	idle    []*process
	closed  bool
	running sync.WaitGroup

	plans   []string // those that have had their Refresh
	stamps  []string
	edition int // counts the changes of stamps
}

type waiter struct {
	limit    int
	admitted chan struct{}
}

// NewPool starts no process yet. Calls in flight are abandoned when life ends.
func NewPool(life context.Context, program Program, env []string, log *slog.Logger) *Pool {
	return &Pool{life: life, program: program, env: env, log: log}
}

// Call is one batch for a process.
type Call struct {
	Batch arrow.RecordBatch
	// Processes is the most that may be busy, this call's included.
	Processes int
	// Timeout runs from when the call gets its turn, and covers the start of a new process.
	Timeout time.Duration
	// KeepAfter says whether to keep a process that reports an error and lives on.
	KeepAfter func(error) bool
	// Accept takes what it needs from the reply.
	Accept func(reply arrow.RecordBatch) error
}

// Do makes a call, and returns how long it had a process. An error ends with the last lines of that process's stderr.
func (p *Pool) Do(ctx context.Context, call Call) (time.Duration, error) {
	if err := p.enter(ctx, call.Processes); err != nil {
		return 0, err
	}
	defer p.leave()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(p.life, func() { cancel(errClosed) })()

	began := time.Now()
	worker, reply, err := p.exchange(ctx, call)
	if err != nil {
		return time.Since(began), err
	}
	defer reply.Release()
	if err = reportedError(reply.Schema()); err == nil {
		err = call.Accept(reply)
	}
	if err != nil {
		worker.stderr.noteFailure()
	}
	if err == nil || !fatal.Is(err) && call.KeepAfter(err) {
		p.put(worker)
	} else {
		worker.stop(exitGrace)
	}
	return time.Since(began), worker.stderr.attach(err)
}

// exchange gets a reply from some process. One that ended between calls is replaced, which fails no call.
func (p *Pool) exchange(ctx context.Context, call Call) (*process, arrow.RecordBatch, error) {
	for {
		worker, err := p.take()
		if err != nil {
			return nil, nil, err
		}
		reply, err := worker.exchange(ctx, call.Batch, call.Timeout)
		if err == nil {
			return worker, reply, nil
		}
		worker.stderr.noteFailure()
		worker.stop(0)
		if !worker.warm || !worker.ignoredBatch || !errors.Is(err, errExited) {
			return nil, nil, worker.explain(err)
		}
		p.log.Warn("A transform's process ended between batches; starting another", "status", worker.cmd.ProcessState.String())
	}
}

var errClosed = fatal.Mark(errors.New("the worker is stopping"))

// enter waits, first come first served, until fewer than limit processes are busy.
func (p *Pool) enter(ctx context.Context, limit int) error {
	w := &waiter{limit, make(chan struct{})}
	p.mu.Lock()
	p.waiting = append(p.waiting, w)
	p.admit()
	p.mu.Unlock()
	select {
	case <-w.admitted:
		return nil
	case <-ctx.Done():
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if i := slices.Index(p.waiting, w); i >= 0 {
		p.waiting = slices.Delete(p.waiting, i, i+1)
	} else {
		p.busy--
	}
	p.admit()
	return context.Cause(ctx)
}

func (p *Pool) leave() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.busy--
	p.admit()
}

func (p *Pool) admit() {
	for len(p.waiting) > 0 && p.busy < p.waiting[0].limit {
		p.busy++
		close(p.waiting[0].admitted)
		p.waiting = p.waiting[1:]
	}
}

// take returns an idle process, or else a new one.
func (p *Pool) take() (*process, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		return nil, errClosed
	}
	if len(p.idle) > 0 {
		worker := p.idle[len(p.idle)-1]
		p.idle = p.idle[:len(p.idle)-1]
		worker.expiry.Stop()
		return worker, nil
	}
	worker, err := start(p.program, p.env, p.log, &p.running)
	if err != nil {
		return nil, fatal.Mark(fmt.Errorf("could not start: %w", err))
	}
	worker.edition = p.edition
	return worker, nil
}

func (p *Pool) put(worker *process) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed || worker.edition != p.edition {
		go worker.stop(exitGrace)
		return
	}
	p.idle = append(p.idle, worker)
	worker.expiry = time.AfterFunc(idleLifetime, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		if i := slices.Index(p.idle, worker); i >= 0 {
			p.idle = slices.Delete(p.idle, i, i+1)
			go worker.stop(exitGrace)
		}
	})
}

// Refresh replaces all processes if the program has been edited, lest one stage mix its old and new code.
// It looks once for each plan, because an argument may also name a file that the program writes.
func (p *Pool) Refresh(plan string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if slices.Contains(p.plans, plan) {
		return
	}
	p.plans = append(p.plans[max(0, len(p.plans)+1-maxPlans):], plan)
	if stamps := p.program.stamps(); !slices.Equal(stamps, p.stamps) {
		p.stamps = stamps
		p.edition++
		p.stopIdle()
	}
}

// Retire stops the idle processes, so that the next call runs the program as it is then.
func (p *Pool) Retire() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.stopIdle()
}

// HasIdle reports whether any process is waiting for a call.
func (p *Pool) HasIdle() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.idle) > 0
}

func (p *Pool) stopIdle() {
	for _, worker := range p.idle {
		worker.expiry.Stop()
		go worker.stop(exitGrace)
	}
	p.idle = nil
}

// Close returns once every process has ended. End the pool's life first, or it waits for the calls in flight.
func (p *Pool) Close() {
	p.mu.Lock()
	p.closed = true
	p.mu.Unlock()
	p.Retire()
	p.running.Wait()
}
