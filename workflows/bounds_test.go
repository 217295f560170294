package workflows

import (
	"encoding/json"
	"math"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/internal/job/protocol"
)

// The events that each thing adds to a history, when every one gets a workflow task, which is three, to itself.
const (
	activityEvents = 3 + 3
	childEvents    = 3 + 2*3
	receivedEvents = 1 + 3
	sentEvents     = 2 + 3
	markerEvents   = 2
	frameEvents    = 5 + markerEvents
	maxEvents      = 10_000
)

// tree is the workflows below a group.
type tree struct{ workflows, depth, events, slots int }

func measure(t *testing.T, g group) tree {
	own := frameEvents + g.Reports*sentEvents
	if g.size() <= leafShards {
		return tree{1, 1, own + (1+g.size())*activityEvents, min(g.Slots, g.size())}
	}
	children, lanes := g.split()
	whole, next := tree{workflows: 1}, g.First
	laneSlots := make([]int, lanes)
	for i, child := range children {
		if child.First != next || child.size() == 0 || child.size() == g.size() || child.Slots == 0 {
			t.Fatalf("%+v has the child %+v", g, child)
		}
		next, own = child.End, own+childEvents+child.Reports*receivedEvents
		below := measure(t, child)
		laneSlots[i%lanes] = max(laneSlots[i%lanes], below.slots)
		whole.workflows, whole.depth, whole.events = whole.workflows+below.workflows, max(whole.depth, below.depth+1), max(whole.events, below.events)
	}
	require.Equal(t, g.End, next)
	for _, slots := range laneSlots {
		whole.slots += slots
	}
	whole.events = max(whole.events, own)
	return whole
}

func TestHistoriesAreBoundedAtAnySize(t *testing.T) {
	for _, shards := range []int{1, 500, 501, 10_000, 32_000, 32_001, 100_000, 1_000_000, 50_000_000} {
		for _, slots := range []int{1, 31, 33, 100, 256, 1100, 5000, math.MaxInt32} {
			below := measure(t, group{Range: protocol.Range{End: shards}, Slots: slots, Reports: rootReports})
			require.Less(t, below.events, maxEvents, "%d shards, %d slots", shards, slots)
			require.LessOrEqual(t, below.slots, slots)
			if slots == 256 {
				t.Logf("%d shards: %+v", shards, below)
			}
		}
	}

	// Shards are sent back until requeueHistory, and may then all be still to run.
	require.Less(t, requeueHistory+leafShards*activityEvents+rootReports*sentEvents, maxEvents)

	// The job's own history takes in shards or reports only while it is short. After that, each
	// of the most stages that a pipeline may have can still go through every plan, with the most phases of any kind.
	const stages, phases = 32, 5
	const planEvents = 2*activityEvents + phases*childEvents
	fine := max(2*roomyHistory+rootReports*receivedEvents, requeueHistory+(1+protocol.InlineShards)*activityEvents)
	require.Less(t, fine+stages*(2*planEvents+activityEvents), maxEvents)
	require.Less(t, fine+stages*(maxPlans*planEvents+activityEvents), 2*maxEvents)
}

func TestPayloadsAreBoundedAtAnySize(t *testing.T) {
	const shards, labelBytes = 1_000_000_000, 165
	name := strings.Repeat("n", 200)
	g := group{
		Range:     protocol.Range{Plan: protocol.PlanRef{Stage: protocol.StageRef{Job: name, Name: name, Target: strings.Repeat("t", 2048)}}, First: shards, End: shards},
		TaskQueue: name,
	}
	var pending protocol.Pending
	var result groupResult
	for i := range leafShards {
		shard := protocol.PendingShard{Index: shards + i, Label: strings.Repeat("l", labelBytes)}
		pending.Shards = append(pending.Shards, shard)
		cause := strings.Repeat("\"", maxCauseBytes)
		result.add(groupResult{Failed: shards, Failures: []shardFailure{{shard, "BadInput", cause}}, Outdated: cause})
	}
	for _, payload := range []any{g, pending, result} {
		data, err := json.Marshal(payload)
		require.NoError(t, err)
		require.Less(t, len(data), 128<<10, "%T", payload)
	}
}
