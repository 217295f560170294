// Package protocol holds the names and payloads that pass between workflows and activities.
// They live in running jobs' histories: add fields, and never rename one or change its meaning.
package protocol

import (
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/pipeline"
)

// The activity types.
const (
	OpenJob     = "LanceOpenJob"
	PlanStage   = "LancePlanStage"
	ListShards  = "LanceListShards"
	RunShard    = "LanceRunShard"
	CommitStage = "LanceCommitStage"
	CleanUp     = "LanceCleanUp"
	FinishJob   = "LanceFinishJob"
)

// RunOptions is the workflow's second argument, which callers may leave out.
type RunOptions struct {
	// Fresh abandons an unfinished job and starts over.
	Fresh bool `json:"fresh,omitempty"`
	// Request names a run across workflows. The default is the same for a workflow's retries and resets.
	Request string `json:"request,omitempty"`
}

// PlanOutdated is a failure that planning again on the dataset's latest version cures.
const PlanOutdated failure.Kind = "PlanOutdated"

// WorkerStopped is the type of the failure of an attempt that its worker's shutdown cut short.
const WorkerStopped = "WorkerStopped"

// InlineShards is the most shards whose list comes back with the plan.
const InlineShards = 200

// OpenRequest starts or continues a job.
type OpenRequest struct {
	Pipeline pipeline.Pipeline `json:"pipeline"`
	Request  string            `json:"request"`
	Fresh    bool              `json:"fresh,omitempty"`
	// Retries is the request that this one goes on from, if that has a job and this one has none.
	Retries string `json:"retries,omitempty"`
}

// Opened is the state in which a job was found.
type Opened struct {
	Job JobRef `json:"job"`
	// Completed is set when there is nothing to run.
	Completed *pipeline.Result `json:"completed,omitempty"`
	// Done has the result of each stage that has committed, by position.
	Done []*pipeline.StageResult `json:"done,omitempty"`
	// Rounds has the [StageRef.Round] of each stage, if any is above 0.
	Rounds []int `json:"rounds,omitempty"`
	// First is the plan of the first other stage.
	First *Planned `json:"first,omitempty"`
}

// Round returns the round in which the stage at a position runs.
func (o *Opened) Round(position int) int {
	if position < len(o.Rounds) {
		return o.Rounds[position]
	}
	return 0
}

// PlanRequest plans one stage.
type PlanRequest struct {
	Job      JobRef         `json:"job"`
	Position int            `json:"position"`
	Stage    pipeline.Stage `json:"stage"`
	// Round is as in [StageRef].
	Round int `json:"round,omitempty"`
	// Pin is the version of the source that an earlier stage committed, or 0.
	Pin uint64 `json:"pin,omitempty"`
	// Follow moves the pin to the latest version.
	Follow bool `json:"follow,omitempty"`
	// Run is as in [CommitRequest].
	Run string `json:"-"`
}

// Planned refers to a stored plan.
type Planned struct {
	Plan PlanRef `json:"plan"`
	// Done is set, and nothing was planned, when the stage turns out to have committed.
	Done *pipeline.StageResult `json:"done,omitempty"`
	// Shards, SecondPhase and LaterPhases count the shards of each phase: see [Planned.Phases].
	Shards      int   `json:"shards"`
	SecondPhase int   `json:"assemblies,omitempty"`
	LaterPhases []int `json:"later_phases,omitempty"`
	// StepsPhase is the one that runs the steps.
	StepsPhase int `json:"steps_phase,omitempty"`
	// Bytes is what the tallies of all shards will add up to.
	Bytes int64 `json:"bytes"`
	// Inline saves a small stage the call to ListShards.
	Inline *Pending `json:"inline,omitempty"`
}

// Phases returns the number of shards in each phase. They are numbered through, and a phase may use the receipts of those before.
func (p *Planned) Phases() []int { return append([]int{p.Shards, p.SecondPhase}, p.LaterPhases...) }

// Total counts the shards of all phases.
func (p *Planned) Total() (shards int) {
	for _, count := range p.Phases() {
		shards += count
	}
	return shards
}

// Range is the shards [First, End) of a plan.
type Range struct {
	Plan  PlanRef `json:"plan"`
	First int     `json:"first"`
	End   int     `json:"end"`
}

// Pending splits a range into what must run and what an earlier run finished.
type Pending struct {
	Shards []PendingShard `json:"shards,omitempty"`
	Reused Tally          `json:"reused"`
}

// PendingShard is a shard without a receipt.
type PendingShard struct {
	Index int    `json:"index"`
	Label string `json:"label"`
}

// ShardRequest runs one shard of a plan.
type ShardRequest struct {
	Plan  PlanRef `json:"plan"`
	Index int     `json:"index"`
}

// Heartbeat is a running shard's progress.
type Heartbeat struct {
	RowsRead    int64 `json:"rows_read"`
	RowsWritten int64 `json:"rows_written"`
	RowsFailed  int64 `json:"rows_failed,omitempty"`
	// BytesDone is the part of the input that is through the steps.
	BytesDone int64 `json:"bytes_done"`
	// Saved is set once the attempt has stored a checkpoint or a receipt, which the next will not compute again.
	Saved bool `json:"saved,omitempty"`
	// SavedBefore counts the activity's earlier attempts that had, when they were killed or timed out.
	SavedBefore int `json:"saved_before,omitempty"`
}

// Refund counts the activity's attempts, up to this beat, that do not count against max_attempts.
func (h Heartbeat) Refund() int {
	if h.Saved {
		return h.SavedBefore + 1
	}
	return h.SavedBefore
}

// Tally sums up finished shards, in any order and grouping.
type Tally struct {
	Shards      int   `json:"shards"`
	Reused      int   `json:"reused,omitempty"`
	RowsRead    int64 `json:"rows_read"`
	RowsWritten int64 `json:"rows_written"`
	RowsFailed  int64 `json:"rows_failed,omitempty"`
	Bytes       int64 `json:"bytes"`
	// Digest is the wrapping sum of the receipts' hashes.
	Digest uint64 `json:"digest,string"`
}

// Add counts other in.
func (t *Tally) Add(other Tally) {
	t.Shards += other.Shards
	t.Reused += other.Reused
	t.RowsRead += other.RowsRead
	t.RowsWritten += other.RowsWritten
	t.RowsFailed += other.RowsFailed
	t.Bytes += other.Bytes
	t.Digest += other.Digest
}

// CommitRequest commits a plan whose shards the workflow has seen finish.
type CommitRequest struct {
	Plan PlanRef `json:"plan"`
	// Position and Definition tell this run's stage from a different one that another runner committed.
	Position   int    `json:"position"`
	Definition string `json:"definition"`
	Tally      Tally  `json:"tally"`
	// Job and Stage serve to say what this run has not read, if another has committed the stage.
	Job   JobRef          `json:"job,omitzero"`
	Stage *pipeline.Stage `json:"stage,omitempty"`
	// Run is the workflow's run ID, which tells its own commit from one that another run made. The activity fills it in.
	Run string `json:"-"`
}

// FinishRequest records a job as completed.
type FinishRequest struct {
	Job JobRef `json:"job"`
	End End    `json:"end"`
}

// End is a completed job's result, with a digest of each stage's definition.
type End struct {
	Definitions []string         `json:"definitions,omitempty"`
	Result      *pipeline.Result `json:"result,omitempty"`
}
