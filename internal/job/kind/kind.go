// Package kind says what a kind of stage owes the engine. Each kind is a package below this one.
//
// The engine stores plans, keeps receipts, checks coverage, claims the commit and cleans up. A kind does the rest.
// Any of its methods may be called twice, late, or beside another runner of the same job.
package kind

import (
	"context"
	"encoding/json"

	"github.com/lanceflow/lanceflow/internal/job/ledger"
	"github.com/lanceflow/lanceflow/pipeline"
)

// Kind is one way of changing a target.
type Kind interface {
	// Draft checks a stage and divides its work. It writes nothing.
	Draft(ctx context.Context, request Request) (*Draft, error)

	// Load restores a plan from the JSON that it was marshalled to.
	Load(stored json.RawMessage) (Plan, error)

	// Find returns the commit of any of the stage's claims if it has landed, and nil if it is certain that
	// none has. Otherwise it fails with a [*Doubt]. A kind that commits several times looks for the last.
	Find(ctx context.Context, stage *ledger.Stage, claim ledger.Claim) (*Landed, error)

	// Properties returns those of the commit that landed as version, or nil if history has lost them.
	// Alone is false if another of the claims from first on may have left a trace in the target too.
	Properties(ctx context.Context, stage *ledger.Stage, first ledger.Claim, version uint64) (_ map[string]string, alone bool, _ error)

	// Review adds to the result of a skipped stage what has changed since it committed. It cannot fail.
	Review(ctx context.Context, skipped Skipped, result *pipeline.StageResult)
}

// Plan is a stage's work on one state of its source and target. It is safe for concurrent use.
// Its JSON is the stored header, so it embeds [Header], and does not grow with the number of shards.
type Plan interface {
	// Common returns the embedded header, and Describe what follows from the rest.
	Common() *Header
	Describe() Description

	// NewShard and NewReceipt return values to decode stored ones into.
	NewShard() Shard
	NewReceipt() Receipt

	// Run does one unit. All that it writes lies in the plan's places or in the stage's scratch folder, under names that
	// begin with the attempt's. It may fail with [ErrSuperseded].
	Run(ctx context.Context, unit Unit, attempt Attempt) (Receipt, error)

	// Missing says what is gone of a receipt's files, or returns "".
	Missing(ctx context.Context, stage *ledger.Stage, receipt Receipt) (string, error)

	// ExplainGap returns gap, the error for units that lack receipts or only files, or what a new plan would cure.
	ExplainGap(ctx context.Context, units []Unit, onlyFiles bool, gap error) error

	// Sum adds one receipt for each unit to a claim, and refuses totals that rule out a commit.
	Sum(claim *ledger.Claim, receipts []Receipt) error

	// Commit publishes the units' receipts. Repeating it, under any of the stage's plans, must land nothing twice: each
	// transaction's UUID derives from the stage's. It may fail with a [*Refusal] or a [*Doubt].
	Commit(ctx context.Context, stage *ledger.Stage, units []Unit, receipts []Receipt, properties map[string]string) (Landed, error)
}

// Catalog is the kinds that an engine knows.
type Catalog interface {
	// For returns the kind for a write block's format, and its mode as definition.KindOf gives it.
	For(format string, mode pipeline.ModeKind) (Kind, error)

	// FirstNaming returns the lowest version above after, in a target of any kind, that names a data file
	// which matches, or 0. It goes by the name that the file was written under.
	FirstNaming(ctx context.Context, uri string, after uint64, matches func(name string) bool) (uint64, error)
}

// Header is what every stored plan begins with.
type Header struct {
	Stage    pipeline.Stage `json:"stage"`
	Position int            `json:"position,omitempty"`
	// Shards is the number in the source's phase, from the shard First on, of which Reused were finished at planning.
	First    int      `json:"first,omitempty"`
	Shards   int      `json:"shards"`
	Reused   int      `json:"reused"`
	Warnings []string `json:"warnings,omitempty"`
	ledger.Needs
}

// Common implements [Plan].
func (h *Header) Common() *Header { return h }

// Description is what the engine must know of a plan.
type Description struct {
	// ReadVersion is the target's version at planning, or 0.
	ReadVersion uint64
	// EarlierVersion is one below that which it reads too, or 0.
	EarlierVersion uint64
	// Places are the folders, outside the ledger, in which attempts write.
	Places []string
	// Portable is set if what they write stays right, and their own, when the target is moved or copied.
	Portable bool
	// StepsPhase is the phase that runs the steps, on the stage's task queue. SourcePhase is the one whose shards
	// the result counts, and the next plan may keep.
	StepsPhase, SourcePhase int
	// Input is the source's state, if there is one, and Result what of the result it decides.
	Input  *ledger.Input
	Result pipeline.StageResult
}

// Skipped is a stage that another run has committed.
type Skipped struct {
	Job   string
	Stage pipeline.Stage
	// Input is nil if the commit did not record it.
	Input *ledger.Input
	// OwnCommits are the UUIDs of the job's transactions.
	OwnCommits []string
}

// Landed is a commit that is published.
type Landed struct {
	Version uint64
	// Committed is false when there was nothing to publish, and Version is the one that was read.
	Committed   bool
	RowsPending int64
	// RowsDeleted, if set, corrects the claim's count for what others committed meanwhile.
	RowsDeleted *int64
	// Maintenance, if set, replaces the claim's.
	Maintenance *pipeline.Maintenance
	Warnings    []string
}
