package workflows

import (
	"fmt"

	"go.temporal.io/sdk/workflow"

	"github.com/lanceflow/lanceflow/internal/foundation/text"
	"github.com/lanceflow/lanceflow/internal/job/protocol"
	"github.com/lanceflow/lanceflow/pipeline"
)

// A large stage is a tree of child workflows, so that no history grows with the job.
// A leaf costs up to 6 events a shard. A branch costs up to 9 a child and 4 a report.
const (
	leafShards    = 500
	maxChildren   = 64
	branchReports = 1000
	// laneSlots is the fewest slots that a child gets. Several children run side by side, so that
	// the last shards of one leave few of the stage's slots idle.
	laneSlots = 32

	reportSignal = "report"
)

// report is a child's progress so far.
type report struct {
	Child  string         `json:"child"`
	Tally  protocol.Tally `json:"tally"`
	Failed int            `json:"failed,omitempty"`
}

// runGroup is the child workflow.
func runGroup(ctx workflow.Context, g group) (groupResult, error) {
	info := workflow.GetInfo(ctx)
	reported := 0
	return g.run(ctx, func(current groupResult) {
		settled := current.Tally.Shards + current.Failed
		if due := settled * g.Reports / g.size(); due > reported && settled < g.size() {
			reported = due
			parent := info.ParentWorkflowExecution
			workflow.SignalExternalWorkflow(ctx, parent.ID, parent.RunID, reportSignal, report{info.WorkflowExecution.ID, current.Tally, current.Failed})
		}
	})
}

func (g group) run(ctx workflow.Context, changed func(groupResult)) (groupResult, error) {
	if g.size() > leafShards {
		children, lanes := g.split()
		return g.runChildren(ctx, children, lanes, changed)
	}
	var pending protocol.Pending
	tuning := pipeline.Stage{MaxAttempts: g.MaxAttempts, HeartbeatTimeout: g.HeartbeatTimeout}
	if err := call(ctx, tuning, g.describe()+": list", protocol.ListShards, g.Range, &pending); err != nil {
		return groupResult{}, err
	}
	return g.runShards(ctx, pending, changed)
}

// split divides the group evenly among children, of which lanes run at once. Child i belongs to lane i % lanes.
func (g group) split() (children []group, lanes int) {
	count := min((g.size()+leafShards-1)/leafShards, maxChildren)
	lanes = min(max(g.Slots/laneSlots, 1), count)
	count = min((count+lanes-1)/lanes, maxChildren/lanes) * lanes
	for i := range count {
		child := g
		child.First, child.End = g.First+g.size()*i/count, g.First+g.size()*(i+1)/count
		child.Slots, child.Reports = g.Slots/lanes, min(25, branchReports/count)
		if i%lanes < g.Slots%lanes {
			child.Slots++
		}
		children = append(children, child)
	}
	return children, lanes
}

func (g group) describe() string {
	return fmt.Sprintf("%s: shards %d to %d", text.Shorten(g.Plan.Stage.Name, 40), g.First, g.End-1)
}

// runChildren runs each lane's children in turn, and adds up their reports and results.
func (g group) runChildren(ctx workflow.Context, children []group, lanes int, changed func(groupResult)) (groupResult, error) {
	var finished groupResult
	var failed error
	running := map[string]report{}
	current := func() groupResult {
		sum := finished
		for _, r := range running { // addition commutes, so the map's order does not matter
			sum.Tally.Add(r.Tally)
			sum.Failed += r.Failed
		}
		return sum
	}

	selector := workflow.NewSelector(ctx)
	selector.AddReceive(workflow.GetSignalChannel(ctx, reportSignal), func(channel workflow.ReceiveChannel, _ bool) {
		var r report
		channel.Receive(ctx, &r)
		if _, known := running[r.Child]; known {
			running[r.Child] = r
		}
	})
	// due has the next child of each idle lane. A lane waits there for as long as nearly all shards fail.
	var due []int
	for lane := range lanes {
		due = append(due, lane)
	}
	for failed == nil {
		for ; len(due) > 0 && !g.hopeless(current()); due = due[1:] {
			i := due[0]
			child := children[i]
			child.Before = g.score(current())
			id, future := child.startChild(ctx)
			running[id] = report{}
			selector.AddFuture(future, func(future workflow.Future) {
				var result groupResult
				delete(running, id)
				if failed = future.Get(ctx, &result); failed != nil {
					return
				}
				finished.add(result)
				if i+lanes < len(children) {
					due = append(due, i+lanes)
				}
			})
		}
		if len(running) == 0 {
			break
		}
		selector.Select(ctx)
		changed(current())
	}
	return finished, failed
}

func (g group) startChild(ctx workflow.Context) (string, workflow.Future) {
	// The run ID keeps the children of a resumed job apart from those of its last run. A reset keeps the original one.
	run := workflow.GetInfo(ctx).OriginalRunID
	id := fmt.Sprintf("%s/%s/plan-%d/shards-%d-%d/%s", g.Plan.Stage.Job, g.Plan.Stage.Name, g.Plan.Number, g.First, g.End-1, run[max(0, len(run)-12):])
	ctx = workflow.WithChildOptions(ctx, workflow.ChildWorkflowOptions{WorkflowID: id, StaticSummary: text.Summary(g.describe())})
	return id, workflow.ExecuteChildWorkflow(ctx, groupType, g)
}
