package cli

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"go.temporal.io/api/enums/v1"
	"go.temporal.io/api/serviceerror"
	"go.temporal.io/api/workflowservice/v1"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/converter"

	"github.com/lanceflow/lanceflow/internal/protocol"
	"github.com/lanceflow/lanceflow/internal/text"
	"github.com/lanceflow/lanceflow/pipeline"
	"github.com/lanceflow/lanceflow/starter"
)

// watcher follows a job on the console.
type watcher struct {
	client  client.Client
	job     *starter.Job
	console *console
	note    func(pipeline.Progress)
	// reported holds the causes of retries that have been shown.
	reported map[string]bool
	// lookedAt is when a child workflow was last examined.
	lookedAt time.Time
}

// watch shows a job's progress until it ends, and hands each report to note, if there is one.
func watch(ctx context.Context, c client.Client, job *starter.Job, out *console, note func(pipeline.Progress)) (pipeline.Result, error) {
	w := watcher{client: c, job: job, console: out, note: note, reported: map[string]bool{}}
	polling, stop := context.WithCancel(ctx)
	var poller sync.WaitGroup
	poller.Go(func() { w.poll(polling) })
	defer out.finish()
	defer poller.Wait()
	defer stop()
	for {
		result, err := job.Wait(ctx)
		if ctx.Err() != nil || !unreachable(err) {
			return result, err
		}
		w.reportOnce("waiting for the Temporal server to come back")
		time.Sleep(time.Second)
	}
}

func (w *watcher) poll(ctx context.Context) {
	interval := time.Second
	if w.console.terminal {
		interval = 250 * time.Millisecond
	}
	answered := false
	for wait := 100 * time.Millisecond; ; wait = interval {
		select {
		case <-ctx.Done():
			return
		case <-time.After(wait):
		}
		// A query fails while no worker is there to answer, and the next one will do as well.
		progress, err := w.job.Progress(ctx)
		if err != nil {
			if answered {
				w.reportNoWorker(ctx)
			}
			continue
		}
		answered = true
		if w.note != nil {
			w.note(progress)
		}
		if i := slices.IndexFunc(progress.Stages, func(s pipeline.StageProgress) bool { return s.State != pipeline.StageDone }); i >= 0 {
			w.console.show(w.withRunningShards(ctx, progress.Stages[i]))
		}
	}
}

// withRunningShards adds the progress in heartbeats, and reports why activities are being retried.
func (w *watcher) withRunningShards(ctx context.Context, stage pipeline.StageProgress) pipeline.StageProgress {
	description, err := w.client.DescribeWorkflowExecution(ctx, w.job.ID(), w.job.RunID())
	if err != nil {
		return stage
	}
	w.reportRetries(ctx, stage.Name, description)
	for _, activity := range description.GetPendingActivities() {
		var beat protocol.Heartbeat
		if activity.GetState() == enums.PENDING_ACTIVITY_STATE_STARTED && converter.GetDefaultDataConverter().FromPayloads(activity.GetHeartbeatDetails(), &beat) == nil {
			stage.RowsWritten += beat.RowsWritten
			stage.BytesDone = min(stage.BytesDone+beat.BytesDone, stage.Bytes)
		}
	}
	return stage
}

// reportRetries looks at one child on each level, which is enough to show a fault that many shards have.
func (w *watcher) reportRetries(ctx context.Context, stage string, description *workflowservice.DescribeWorkflowExecutionResponse) {
	for _, activity := range description.GetPendingActivities() {
		if cause := activity.GetLastFailure().GetMessage(); cause != "" {
			w.reportOnce(fmt.Sprintf("%s: trying again after: %s", stage, text.Terminal(text.Shorten(cause, 500))))
		}
	}
	if children := description.GetPendingChildren(); len(children) > 0 && time.Since(w.lookedAt) > 2*time.Second {
		child := children[rand.IntN(len(children))]
		if description, err := w.client.DescribeWorkflowExecution(ctx, child.GetWorkflowId(), child.GetRunId()); err == nil {
			w.reportRetries(ctx, stage, description)
		}
		w.lookedAt = time.Now()
	}
}

// reportNoWorker explains a job that stands still because its workers have gone.
func (w *watcher) reportNoWorker(ctx context.Context) {
	description, err := w.client.DescribeWorkflowExecution(ctx, w.job.ID(), w.job.RunID())
	if queue := description.GetWorkflowExecutionInfo().GetTaskQueue(); err == nil && unserved(ctx, w.client, queue) {
		w.reportOnce(fmt.Sprintf("warning: no worker polls the task queue %q any more, so the job waits for one", queue))
	}
}

func (w *watcher) reportOnce(line string) {
	const most = 20
	w.console.mu.Lock()
	fresh := !w.reported[line] && len(w.reported) < most
	if fresh {
		w.reported[line] = true
	}
	w.console.mu.Unlock()
	if fresh {
		fmt.Fprintln(w.console, line)
	}
}

// unserved reports whether no worker has polled a task queue lately.
func unserved(ctx context.Context, c client.Client, queue string) bool {
	// Every worker polls for workflow tasks, even while its activity slots are full.
	description, err := c.DescribeTaskQueue(ctx, queue, enums.TASK_QUEUE_TYPE_WORKFLOW)
	if err != nil {
		return false
	}
	for _, poller := range description.GetPollers() {
		// Temporal remembers a poller for five minutes, and a live one returns within one.
		if time.Since(poller.GetLastAccessTime().AsTime()) < 90*time.Second {
			return false
		}
	}
	return true
}

// unreachable tells a lost connection from the job's own failure.
func unreachable(err error) bool {
	_, down := errors.AsType[*serviceerror.Unavailable](err)
	_, slow := errors.AsType[*serviceerror.DeadlineExceeded](err)
	return down || slow || errors.Is(err, context.DeadlineExceeded)
}
