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

// heartbeat tells Temporal that the worker is alive, however long one call or read takes.
// An activity that ends before the first beat costs none.
//
// Beats go through the client. The SDK's own either wait for most of the timeout, which delays
// progress and cancellation, or cancel the activity as soon as the server is briefly away.
func heartbeat(ctx context.Context, latest *progress) {
	info := activity.GetInfo(ctx)
	interval := min(max(info.HeartbeatTimeout/4, 100*time.Millisecond), 2*time.Second)
	for wait := interval / 2; ; wait = interval {
		select {
		case <-ctx.Done():
			return
		case <-time.After(wait):
		}
		brief, cancel := context.WithTimeout(ctx, max(info.HeartbeatTimeout/2, time.Second))
		err := activity.GetClient(ctx).RecordActivityHeartbeat(brief, info.TaskToken, latest.Load())
		cancel()
		if unwanted(err) {
			activity.RecordHeartbeat(ctx, latest.Load()) // the SDK gets the same answer, and cancels ctx
		}
	}
}

// unwanted reports whether the answer to a heartbeat tells the attempt to stop.
func unwanted(err error) bool {
	_, gone := errors.AsType[*serviceerror.NotFound](err)
	return gone || temporal.IsCanceledError(err) || errors.Is(err, activity.ErrActivityPaused) || errors.Is(err, activity.ErrActivityReset)
}
