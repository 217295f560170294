package activities

import (
	"context"
	"fmt"
	"strings"
	"time"

	"go.temporal.io/sdk/activity"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/job/protocol"
)

// resumePause is the pause before a shard that saved some output and then failed goes on.
const resumePause = time.Second

func (a *Activities) runShard(ctx context.Context, request protocol.ShardRequest) (protocol.Tally, error) {
	start := time.Now()
	tally, err := a.advanceShard(ctx, request)
	metrics := activity.GetMetricsHandler(ctx)
	if err != nil {
		if ctx.Err() == nil {
			metrics.Counter("lanceflow_shard_failures").Inc(1)
		}
		return tally, err
	}
	metrics.Counter("lanceflow_shards").Inc(1)
	metrics.Counter("lanceflow_rows_read").Inc(tally.RowsRead)
	metrics.Counter("lanceflow_rows_written").Inc(tally.RowsWritten)
	metrics.Counter("lanceflow_input_bytes").Inc(tally.Bytes)
	metrics.Timer("lanceflow_shard_duration").Record(time.Since(start))
	activity.GetLogger(ctx).Info("Shard finished", "stage", request.Plan.Stage.Name, "shard", request.Index, "rows", tally.RowsWritten, "took", time.Since(start))
	return tally, nil
}

// advanceShard tries a shard for as long as each try saves some output. Temporal, which counts attempts, sees only
// the first that saves none. Attempts that end without a word are refunded by the workflow, from their heartbeats.
func (a *Activities) advanceShard(ctx context.Context, request protocol.ShardRequest) (protocol.Tally, error) {
	var last protocol.Heartbeat
	_ = activity.GetHeartbeatDetails(ctx, &last) // there are none at first
	latest := ctx.Value(progressKey{}).(*progress)
	report := func(beat protocol.Heartbeat) {
		beat.SavedBefore = last.Refund()
		latest.Store(&beat)
	}
	for {
		report(protocol.Heartbeat{})
		tally, err := a.engine.RunShard(ctx, request, report)
		if err == nil || ctx.Err() != nil {
			return tally, err
		}
		if _, permanent := failure.KindOf(err); permanent || !latest.Load().Saved {
			return tally, err
		}
		cause, _, _ := strings.Cut(err.Error(), "\n")
		a.log.Warn(fmt.Sprintf("%s: shard %d goes on from its saved output after: %s", request.Plan.Stage.Name, request.Index, cause))
		select {
		case <-time.After(resumePause):
		case <-ctx.Done():
			return tally, ctx.Err()
		}
	}
}
