package cli

import (
	"context"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"go.temporal.io/api/enums/v1"
	"go.temporal.io/api/taskqueue/v1"
	"go.temporal.io/api/workflowservice/v1"
	"go.temporal.io/sdk/client"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/lanceflow/lanceflow/pipeline"
)

// lastPolls is a server whose queues are all served, but for those that were last polled at these times.
type lastPolls struct {
	client.Client
	at map[string]time.Time
}

func (l lastPolls) DescribeTaskQueue(_ context.Context, queue string, _ enums.TaskQueueType) (*workflowservice.DescribeTaskQueueResponse, error) {
	at, left := l.at[queue]
	if !left {
		at = time.Now()
	}
	return &workflowservice.DescribeTaskQueueResponse{Pollers: []*taskqueue.PollerInfo{{LastAccessTime: timestamppb.New(at)}}}, nil
}

func TestQueuesThatLoseTheirWorkersAreReportedOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		server := lastPolls{at: map[string]time.Time{"finished": time.Now(), "gpu": time.Now()}}
		queues := queueWatch{client: server, out: &out, own: "own", stages: []pipeline.Stage{{TaskQueue: "finished"}, {TaskQueue: "gpu"}}}
		queues.check(t.Context(), 0)
		require.Empty(t, out.String())
		for range 10 {
			time.Sleep(time.Minute)
			queues.check(t.Context(), 1)
		}
		require.Regexp(t, `^warning: no worker polls the task queue "gpu".*\n$`, out.String())
	})
}
