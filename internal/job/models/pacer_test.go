package models

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/internal/job/steps/later"
	"github.com/lanceflow/lanceflow/pipeline"
)

// startsInTenMinutes has 16 callers make requests of 50 ms, on a simulated clock.
func startsInTenMinutes(t *testing.T, endpoint pipeline.Endpoint, guess, actual int64, timeout time.Duration) (starts int) {
	synctest.Test(t, func(t *testing.T) {
		p, end := newPacer(endpoint), time.Now().Add(10*time.Minute)
		var callers sync.WaitGroup
		var mu sync.Mutex
		for range 16 {
			callers.Go(func() {
				for time.Now().Before(end) {
					ctx, cancel := context.WithTimeout(t.Context(), timeout)
					err := p.wait(ctx, guess)
					cancel()
					if wait, waits := later.Wait(err); waits {
						time.Sleep(wait)
					} else if err != nil {
						t.Errorf("pacing used up a call's timeout: %v", err)
					} else if time.Now().Before(end) {
						mu.Lock()
						starts++
						mu.Unlock()
						time.Sleep(50 * time.Millisecond)
						p.correct(actual - guess)
					}
				}
			})
		}
		callers.Wait()
	})
	return starts
}

func TestThePaceIsTheLimit(t *testing.T) {
	for _, c := range []struct {
		requests, tokens, guess, actual int64
		timeout                         time.Duration
		want                            float64
	}{
		{600, 0, 10, 10, time.Minute, 6000},
		{2, 0, 10, 10, time.Second, 20},
		{600, 10_000, 100, 100, 10 * time.Minute, 1000},
		{60, 10_000, 100, 100, 10 * time.Minute, 600},
		{0, 10_000, 100, 50, 10 * time.Minute, 2000},
		{0, 10_000, 100, 200, 10 * time.Minute, 500},
		{6000, 10_000, 100, 50, 10 * time.Minute, 2000},
		{6000, 10_000, 100, 200, 10 * time.Minute, 500},
	} {
		starts := startsInTenMinutes(t, pipeline.Endpoint{RequestsPerMinute: c.requests, TokensPerMinute: c.tokens}, c.guess, c.actual, c.timeout)
		require.InEpsilon(t, c.want, starts, 0.02, "%+v: %d", c, starts)
	}
}

func TestAHoldDelaysEveryRequestForAMinuteAtMost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, start := newPacer(pipeline.Endpoint{}), time.Now()
		p.hold(time.Hour)
		p.hold(time.Second)
		require.NoError(t, p.wait(t.Context(), 1))
		require.Equal(t, time.Minute, time.Since(start))
	})
}

func TestStepsShareTheirDeclarationsPace(t *testing.T) {
	f := newFake(t, plainVectors)
	f.endpoint.RequestsPerMinute = 1
	declared := Embeddings(f.endpoint)
	input, outputs := texts(t, "a"), table(t, "[]", "v list<float32>").Schema()
	for i, model := range []string{"a", "b"} {
		bound, err := declared.Bind(&pipeline.Map{Params: object{"model": model}}, input.Schema().Fields(), outputs)
		require.NoError(t, err)
		ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
		_, err = bound.Call(ctx, input)
		cancel()
		_, waits := later.Wait(err)
		require.Equal(t, i == 1, waits, err)
	}
	require.Len(t, f.seen(), 1)
}
