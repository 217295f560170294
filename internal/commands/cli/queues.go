package cli

import (
	"context"
	"fmt"
	"io"
	"time"

	"go.temporal.io/api/enums/v1"
	"go.temporal.io/sdk/client"

	"github.com/lanceflow/lanceflow/pipeline"
)

const queueCheckInterval = 10 * time.Second

// queueWatch explains a job that stands still for want of workers.
type queueWatch struct {
	client client.Client
	out    io.Writer
	// own is the workflow's queue.
	own    string
	stages []pipeline.Stage

	warned    map[string]bool
	checkedAt time.Time
}

// neededQueues lists the workflow's task queue, and then those of the stages.
func neededQueues(own string, stages []pipeline.Stage) []string {
	queues, seen := []string{own}, map[string]bool{"": true, own: true}
	for _, stage := range stages {
		if !seen[stage.TaskQueue] {
			queues, seen[stage.TaskQueue] = append(queues, stage.TaskQueue), true
		}
	}
	return queues
}

// check warns about each queue that the stages from this one on need and that nobody polls, once for each absence.
func (q *queueWatch) check(ctx context.Context, stage int) {
	if time.Since(q.checkedAt) < queueCheckInterval {
		return
	}
	absent := map[string]bool{}
	for _, queue := range neededQueues(q.own, q.stages[min(stage, len(q.stages)):]) {
		if absent[queue] = unserved(ctx, q.client, queue); absent[queue] && !q.warned[queue] {
			fmt.Fprintf(q.out, "warning: no worker polls the task queue %q, so the job will wait; start one with lanceflow worker --task-queue %[1]q\n", queue)
		}
	}
	q.warned, q.checkedAt = absent, time.Now()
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
