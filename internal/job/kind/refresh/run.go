package refresh

import (
	"context"
	"errors"

	"github.com/lanceflow/lanceflow/internal/foundation/location"
	"github.com/lanceflow/lanceflow/internal/foundation/storage"
	"github.com/lanceflow/lanceflow/internal/job/flow"
	"github.com/lanceflow/lanceflow/internal/job/kind"
	"github.com/lanceflow/lanceflow/internal/job/ledger"
	"github.com/lanceflow/lanceflow/internal/job/protocol"
	"github.com/lanceflow/lanceflow/internal/job/shuffle"
	"github.com/lanceflow/lanceflow/internal/job/spool"
	"github.com/lanceflow/lanceflow/lanceio"
)

// receipt is the result of any task.
type receipt struct {
	flow.Receipt
	// Records are for a later phase.
	Records shuffle.File `json:"records,omitzero"`
	// Verdicts counts a scan's rows.
	Verdicts [verdicts]int64 `json:"verdicts,omitzero"`
	// Recovered counts the results that earlier attempts had saved: those of other plans in a match, and its own in a computing shard.
	Recovered int64        `json:"recovered,omitempty"`
	Results   []resultFile `json:"results,omitempty"`
	// Standings has that of each of a shard's fragments: for a scan, as far as its current rows tell.
	Standings map[uint64]standing `json:"standings,omitempty"`
	Written   counts              `json:"written,omitzero"`
}

// counts is what became of stale rows. Those that were Computed, less the Omitted, came out of the steps.
type counts struct {
	Computed int64 `json:"computed"`
	Omitted  int64 `json:"omitted"`
	Reused   int64 `json:"reused"`
	Failed   int64 `json:"failed"`
	Pending  int64 `json:"pending"`
}

func (p *plan) NewReceipt() kind.Receipt { return &receipt{} }

// Holds implements [kind.Work]. Computing again costs only the rows that failed, which may have been repaired.
func (p *plan) Holds(_ kind.Unit, stored kind.Receipt) bool {
	report := stored.(*receipt).Report
	return !report.AllFailed()
}

// Missing implements [kind.Plan].
func (p *plan) Missing(ctx context.Context, stage *ledger.Stage, stored kind.Receipt) (string, error) {
	r := stored.(*receipt)
	files := []spool.File{r.Records.File}
	for _, file := range r.Results {
		files = append(files, file.File)
	}
	for _, file := range files {
		if file.Name == "" {
			continue
		}
		if missing, err := flow.MissingFile(ctx, location.Join(stage.ScratchURI(), file.Name), file.Size); missing != "" || err != nil {
			return missing, err
		}
	}
	return p.Plan.Missing(ctx, stage, stored)
}

// run is one attempt at a shard.
type run struct {
	*plan
	*layout
	attempt kind.Attempt
	shard   *shard
	scratch storage.Store
	receipt *receipt
}

// Run implements [kind.Plan].
func (p *plan) Run(ctx context.Context, unit kind.Unit, attempt kind.Attempt) (_ kind.Receipt, err error) {
	r := &run{plan: p, attempt: attempt, shard: unit.(*shard), receipt: &receipt{Receipt: flow.Receipt{Attempt: attempt.Name}}}
	if r.scratch, err = storage.Open(ctx, attempt.Stage.ScratchURI()); err != nil {
		return nil, err
	}
	r.layout, err = p.shards.Get(func() (*layout, error) {
		units, err := attempt.Units(ctx)
		return layoutOf(units), err
	})
	if err != nil {
		return nil, err
	}
	do := map[task]func(context.Context) error{scanning: r.scan, seeking: r.seek, matching: r.match, computing: r.compute, writing: r.write}
	if err = do[r.shard.Task](ctx); errors.Is(err, lanceio.ErrNotFound) {
		err = protocol.PlanOutdated.Errorf("%v", err) // someone's clean-up has taken a version
	}
	return r.receipt, err
}

// receiptsOf reads those of an earlier phase, in order.
func (r *run) receiptsOf(ctx context.Context, shards ...*shard) ([]*receipt, error) {
	return kind.ReadEarlier[receipt](ctx, r.attempt.Stage, shards)
}

// recordsOf returns what the shards of an earlier task have emitted.
func (r *run) recordsOf(ctx context.Context, t task, cache *kind.Lazy[[]*receipt]) (files []shuffle.File, _ error) {
	receipts, err := cache.Get(func() ([]*receipt, error) { return r.receiptsOf(ctx, r.byTask[t]...) })
	for _, done := range receipts {
		files = append(files, done.Records)
	}
	return files, err
}

// emit has fill add the shard's records, in so many parts.
func (r *run) emit(ctx context.Context, parts int, fill func(*shuffle.Writer) error) (err error) {
	records := shuffle.NewWriter(ctx, r.scratch, r.attempt.Name+"-records", parts, r.Upload())
	defer records.Abort()
	if err = fill(records); err == nil {
		r.receipt.Records, err = records.Commit()
	}
	return err
}
