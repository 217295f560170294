package activities

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"go.temporal.io/api/serviceerror"
	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/temporal"

	"github.com/lanceflow/lanceflow/internal/job/protocol"
)

type progressKey struct{}

// progress holds the details of an activity's next heartbeat.
type progress = atomic.Pointer[protocol.Heartbeat]

// promptly is the most that news waits which must reach the server.
const promptly = 2 * time.Second

// beatInterval grows with the timeout, since Temporal Cloud bills and limits heartbeats. Cancellation waits as long.
func beatInterval(timeout, attemptLimit time.Duration) time.Duration {
	brisk := min(max(timeout/4, 100*time.Millisecond), promptly)
	return max(brisk, min(timeout/8, attemptLimit/8, 2*time.Minute))
}

// heartbeat tells Temporal that the worker is alive, however long one call or read takes.
// An activity that ends before the first beat costs none.
//
// Beats go through the client. The SDK's own either wait for most of the timeout, which delays
// progress and cancellation, or cancel the activity as soon as the server is briefly away.
func heartbeat(ctx context.Context, latest *progress) {
	info := activity.GetInfo(ctx)
	interval := beatInterval(info.HeartbeatTimeout, info.StartToCloseTimeout)
	look := min(interval, promptly)
	sentAt, sentSaved := time.Now().Add(-interval/2), false
	for wait := look / 2; ; wait = look {
		select {
		case <-ctx.Done():
			return
		case <-time.After(wait):
		}
		// That output is saved decides whether a killed attempt counts, so it cannot wait.
		beat := latest.Load()
		isSaved := beat != nil && beat.Saved
		if time.Since(sentAt) < interval-look/2 && (sentSaved || !isSaved) {
			continue
		}
		sentAt, sentSaved = time.Now(), isSaved
		brief, cancel := context.WithTimeout(ctx, max(info.HeartbeatTimeout/2, time.Second))
		err := activity.GetClient(ctx).RecordActivityHeartbeat(brief, info.TaskToken, latest.Load())
		cancel()
		if unwanted(err) {
			activity.RecordHeartbeat(ctx, latest.Load()) // the SDK gets the same answer, and cancels ctx
		} else if err != nil {
			sentSaved = false
		}
	}
}

// unwanted reports whether the answer to a heartbeat tells the attempt to stop.
func unwanted(err error) bool {
	_, gone := errors.AsType[*serviceerror.NotFound](err)
	return gone || temporal.IsCanceledError(err) || errors.Is(err, activity.ErrActivityPaused) || errors.Is(err, activity.ErrActivityReset)
}
