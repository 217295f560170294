package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"go.temporal.io/api/serviceerror"
	"go.temporal.io/sdk/client"

	"github.com/lanceflow/lanceflow/internal/foundation/text"
	"github.com/lanceflow/lanceflow/pipeline"
	"github.com/lanceflow/lanceflow/starter"
)

// watcher follows a job on the console.
type watcher struct {
	client  client.Client
	job     *starter.Job
	console *console
	note    func(pipeline.Progress)
	// queues is nil for a local run.
	queues *queueWatch
	// reported holds the causes of retries that have been shown.
	reported map[string]bool
	// lookedAt is when the child workflows were last examined.
	lookedAt time.Time
}

// watch shows a job's progress until it ends. It hands each report to note and checks the queues, unless they are nil.
func watch(ctx context.Context, c client.Client, job *starter.Job, out *console, note func(pipeline.Progress), queues *queueWatch) (pipeline.Result, error) {
	w := watcher{client: c, job: job, console: out, note: note, queues: queues, reported: map[string]bool{}}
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

// pollInterval is short for the process's own server. Another may bill and limit queries, so it is asked less often the longer a job takes.
func pollInterval(isRemote, isTerminal bool, watched time.Duration) time.Duration {
	switch {
	case isRemote && isTerminal:
		return min(max(watched/3, time.Second), 10*time.Second)
	case isRemote:
		return min(max(watched/2, time.Second), 30*time.Second)
	case isTerminal:
		return 250 * time.Millisecond
	}
	return time.Second
}

func (w *watcher) poll(ctx context.Context) {
	stage, start := 0, time.Now()
	for wait := 100 * time.Millisecond; ; wait = pollInterval(w.queues != nil, w.console.terminal, time.Since(start)) {
		select {
		case <-ctx.Done():
			return
		case <-time.After(wait):
		}
		if w.queues != nil {
			w.queues.check(ctx, stage)
		}
		// A query fails while no worker is there to answer, and the next one will do as well.
		progress, err := w.job.Progress(ctx)
		if err != nil {
			continue
		}
		if w.note != nil {
			w.note(progress)
		}
		if i := slices.IndexFunc(progress.Stages, func(s pipeline.StageProgress) bool { return s.State != pipeline.StageDone }); i >= 0 {
			stage = i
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
	// A child's shards are left out of the counts, since it reports those that finish only now and then.
	own := description.GetPendingActivities()
	retries := retriesOf(own)
	if len(description.GetPendingChildren()) > 0 && time.Since(w.lookedAt) > 5*time.Second {
		retries, w.lookedAt = retriesOf(pendingActivities(ctx, w.client, w.job.ID(), w.job.RunID())), time.Now()
	}
	for _, r := range retries {
		w.reportOnce(fmt.Sprintf("%s: trying again after: %s", stage.Name, text.Terminal(firstLine(r.Error))))
	}
	return withHeartbeats(stage, own)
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

// unreachable tells a lost connection from the job's own failure.
func unreachable(err error) bool {
	_, down := errors.AsType[*serviceerror.Unavailable](err)
	_, slow := errors.AsType[*serviceerror.DeadlineExceeded](err)
	return down || slow || errors.Is(err, context.DeadlineExceeded)
}
