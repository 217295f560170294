package kind

import (
	"context"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/lanceflow/lanceflow/internal/job/ledger"
	"github.com/lanceflow/lanceflow/internal/job/protocol"
	"github.com/lanceflow/lanceflow/pipeline"
)

// Request is what a stage is drafted from.
type Request struct {
	protocol.PlanRequest
	// Last is the stage's newest plan, of any kind, or nil.
	Last *LastPlan
	// Committed are the claims that have landed for the job's other stages, and OwnCommits the UUIDs of all its transactions.
	Committed  []*ledger.Claim
	OwnCommits []string
	// Awaited is nil unless the job is being checked before it runs. It then has each target that an earlier stage
	// has yet to write, with its forecast if one can be made.
	Awaited map[string]*Forecast
}

// LastPlan is what planning again can take over.
type LastPlan struct {
	Plan Plan
	// Shards are those of its source's phase, and Finished their units that have receipts.
	Shards   []Shard
	Finished []Unit
	// Failed is set if work on it failed, and Stalled if it was a resume that finished no unit.
	Failed, Stalled bool
	// Scratch is the folder in which the stage's attempts have left files.
	Scratch string
}

// Draft is a stage that has passed its checks.
type Draft struct {
	Preview Preview
	// After is what the target will hold, if the request had Awaited and that can be known.
	After *Forecast
	// Work is nil if an earlier stage has yet to write the source or the target.
	Work Work
}

// Work is a plan that has yet to be stored.
type Work interface {
	Plan

	// Phase returns the shards that follow the earlier phases, with the keys of their units, or none after the last.
	// A key covers what decides a unit's output. The earlier units have their final receipt names by now.
	Phase(ctx context.Context, earlier [][]Shard) ([]Shard, error)

	// Holds reports whether a receipt with the unit's key, whose files are whole, is still right.
	Holds(unit Unit, receipt Receipt) bool
}

// Forecast is what a target will hold once a stage has committed.
type Forecast struct {
	Format      string
	Schema      *arrow.Schema
	FileVersion string
}

// Preview is what lanceflow plan shows of a stage.
type Preview struct {
	// Input and Output are the columns that are read and stored. They are nil when they cannot be known yet.
	Input, Output *arrow.Schema
	// Waits is set when an earlier stage has yet to write the source, so that there are no shards to show.
	Waits         bool
	Format        string
	SourceVersion uint64
	Shards        []ShardPreview
	Scan          pipeline.ScanStats
	Warnings      []string
	// Changes has the counts of files and rows that planning could tell, for a stage that changes rows.
	Changes *Changes
	// Refresh is what an [Estimator] has told, unless the stage is too large to try out.
	Refresh *Staleness
	// Maintenance is what a maintain stage would do to the table as it is.
	Maintenance *pipeline.Maintenance
}

// Changes are the counts of [pipeline.StageResult], ahead of a run. One that only the run can tell is nil.
type Changes struct {
	Files     *pipeline.FileCounts `json:"files,omitempty"`
	Inserted  *int64               `json:"rows_inserted"`
	Updated   *int64               `json:"rows_updated"`
	Deleted   *int64               `json:"rows_deleted"`
	Unchanged *int64               `json:"rows_unchanged"`
}

// Inspector is a [Work] that can tell what maintenance it would do, at a cost that a run need not pay.
type Inspector interface {
	Inspect(ctx context.Context) (_ pipeline.Maintenance, warnings []string, _ error)
}

// Estimator is a [Work] that can tell, from the receipts of the phases before its steps, what it would do.
type Estimator interface {
	Estimate(receipts []Receipt) Staleness
	// BlobBytes is what those phases read beside their units' bytes. It may stop counting past [EstimateBytes].
	BlobBytes() int64
}

// EstimateBytes is the most that a preview reads for an estimate.
const EstimateBytes = 16 << 30

// Staleness counts the rows that a refresh would write.
type Staleness struct {
	// Compute, Reuse and Pending, which lie beyond the budget, divide them by what becomes of them.
	Compute int64 `json:"compute"`
	Reuse   int64 `json:"reuse"`
	Pending int64 `json:"pending"`
	// The others divide them by cause.
	New            int64 `json:"new"`
	InputsChanged  int64 `json:"inputs_changed"`
	StepsChanged   int64 `json:"steps_changed"`
	OutputsChanged int64 `json:"outputs_changed"`
	Failed         int64 `json:"failed"`
	Kept           int64 `json:"kept"`
}

// ShardPreview has -1 for rows that are not known.
type ShardPreview struct {
	Label       string
	Rows, Bytes int64
}
