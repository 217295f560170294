package models

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/lanceflow/lanceflow/pipeline"
	"github.com/lanceflow/lanceflow/transform"
)

// maxHold bounds how long one reply holds back the other requests. They then ask for themselves.
const maxHold = time.Minute

var errPaced = errors.New("keeping to the endpoint's rate limit")

// pacer spaces requests evenly, since servers enforce a minute's limit over seconds.
// It is not a rate.Limiter, which cannot correct a guess at tokens, nor pass a request that is larger than its burst.
type pacer struct {
	endpoint pipeline.Endpoint

	mu sync.Mutex
	// These are when the requests so far will have been paid for, and when the server's own wait ends.
	requests, tokens, held time.Time
}

func newPacer(endpoint pipeline.Endpoint) *pacer { return &pacer{endpoint: endpoint} }

// share returns the part of a minute that an amount takes.
func share(amount, perMinute int64) time.Duration {
	if perMinute <= 0 {
		return 0
	}
	return time.Duration(min(float64(amount)/float64(perMinute), 60) * float64(time.Minute))
}

// wait returns when a request may start. A wait that would eat into the call's timeout is handed to the steps.
func (p *pacer) wait(ctx context.Context, tokens int64) error {
	patience := maxHold
	if deadline, ok := ctx.Deadline(); ok {
		patience = time.Until(deadline) / 10
	}
	delay, booked := p.book(tokens, patience)
	if !booked {
		return transform.RetryAfter(errPaced, delay-patience/2)
	} else if delay <= 0 {
		return nil
	}
	select {
	case <-time.After(delay):
		return nil
	case <-ctx.Done():
		p.correct(-tokens)
		return context.Cause(ctx)
	}
}

func (p *pacer) book(tokens int64, patience time.Duration) (delay time.Duration, booked bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	now := time.Now()
	latest := func(times ...time.Time) time.Time { return slices.MaxFunc(times, time.Time.Compare) }
	requests, spent := latest(now, p.held, p.requests), latest(now, p.held, p.tokens)
	if delay = latest(requests, spent).Sub(now); delay > max(patience, 0) {
		return delay, false
	}
	// Each limit keeps its own time, or else the other would hold on to a guess that is corrected.
	p.requests, p.tokens = requests.Add(share(1, p.endpoint.RequestsPerMinute)), spent.Add(share(tokens, p.endpoint.TokensPerMinute))
	return delay, true
}

// correct charges the tokens that a request took beyond its guess, or returns those that it did not take.
func (p *pacer) correct(tokens int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if now := time.Now(); tokens > 0 && p.tokens.Before(now) {
		p.tokens = now
	}
	p.tokens = p.tokens.Add(share(tokens, p.endpoint.TokensPerMinute))
}

// hold keeps all requests back, since a server that refuses one would refuse the others.
func (p *pacer) hold(wait time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if until := time.Now().Add(min(wait, maxHold)); until.After(p.held) {
		p.held = until
	}
}
