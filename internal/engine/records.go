package engine

import (
	"context"
	"fmt"
	"strconv"

	"github.com/lanceflow/lanceflow/dataset"
	"github.com/lanceflow/lanceflow/internal/arrowx"
	"github.com/lanceflow/lanceflow/internal/definition"
	"github.com/lanceflow/lanceflow/internal/failure"
	"github.com/lanceflow/lanceflow/internal/ledger"
	"github.com/lanceflow/lanceflow/internal/protocol"
	"github.com/lanceflow/lanceflow/internal/sink"
	"github.com/lanceflow/lanceflow/internal/steps"
	"github.com/lanceflow/lanceflow/internal/storage"
	"github.com/lanceflow/lanceflow/pipeline"
)

// The types in this file are stored in the ledger, under its format version.

// header is what all the entries of a plan share.
type header struct {
	Stage    pipeline.Stage `json:"stage"`
	Position int            `json:"position,omitempty"`
	// Pin is the source's version that an earlier stage handed on, or 0.
	Pin    uint64          `json:"pin,omitempty"`
	Source *dataset.Source `json:"source"`
	// Read is the source's state. SourceChanged is set if the pin was behind it at planning, and
	// SourceRepaired if rows of the pinned version had been deleted or updated by then.
	Read           *ledger.Input `json:"read,omitempty"`
	SourceChanged  bool          `json:"source_changed,omitempty"`
	SourceRepaired bool          `json:"source_repaired,omitempty"`
	// Input is the schema that the steps were written for. The source leaves out what they do not use.
	Input []byte      `json:"input"`
	Sink  sink.Layout `json:"sink"`
	// Shards is the number of entries that read the source, of which Reused were finished at planning.
	Shards   int           `json:"shards"`
	Reused   int           `json:"reused"`
	Scan     dataset.Stats `json:"scan"`
	Warnings []string      `json:"warnings,omitempty"`
}

func (h *header) addsColumns() bool { return h.Stage.Write.Mode.Kind == pipeline.ModeAddColumns }

// readsTarget reports whether the source is the dataset that the stage writes.
func (h *header) readsTarget() bool {
	read, write := h.Stage.Read, h.Stage.Write
	return write.Format == pipeline.FormatLance && len(read.URI) == 1 && storage.SamePlace(read.URI[0], write.URI)
}

func (h *header) overwrites() bool { return h.Stage.Write.Mode.Kind == pipeline.ModeOverwrite }

// pinMayMove reports whether the stage may turn to the latest version when its own has vanished.
func (h *header) pinMayMove() bool {
	return h.Stage.Read.Version == "" && (h.Pin == 0 || h.readsTarget())
}

// entry is one activity's work: a shard of the source, or an assembly.
type entry struct {
	Receipt  ledger.ReceiptName `json:"receipt,omitzero"`
	Shard    *dataset.Shard     `json:"shard,omitempty"`
	Assembly *assembly          `json:"assembly,omitempty"`
	// Members divide an add-columns shard of several fragments. Each has a receipt in its place,
	// so that the loss of one fragment costs the others nothing.
	Members []entry `json:"members,omitempty"`
	// Reused is set when planning found a sound receipt.
	Reused *protocol.Tally `json:"reused,omitempty"`
}

// units returns the entries that have receipts: its members, or else itself.
func (e *entry) units() []*entry {
	if e.Members == nil {
		return []*entry{e}
	}
	units := make([]*entry, len(e.Members))
	for i := range units {
		units[i] = &e.Members[i]
	}
	return units
}

func unitsOf(entries []entry) (units []*entry) {
	for i := range entries {
		units = append(units, entries[i].units()...)
	}
	return units
}

// fragment returns the one that a unit of an add-columns stage is for.
func (e entry) fragment() uint64 {
	if e.Assembly != nil {
		return e.Assembly.Fragment
	}
	return e.Shard.Fragments()[0]
}

// reusedTally is nil unless all the entry's units were finished at planning.
func (e *entry) reusedTally() *protocol.Tally {
	var sum protocol.Tally
	for _, unit := range e.units() {
		if unit.Reused == nil {
			return nil
		}
		sum.Add(*unit.Reused)
	}
	sum.Shards, sum.Reused = 1, 1
	return &sum
}

// assembly writes a fragment's new file from the parts that its shards left, or from the fill alone.
type assembly struct {
	Fragment uint64               `json:"fragment"`
	Parts    []ledger.ReceiptName `json:"parts,omitempty"`
}

func (e entry) label() string {
	if e.Assembly != nil {
		return fmt.Sprintf("assemble fragment %d", e.Assembly.Fragment)
	}
	return e.Shard.Label()
}

func (e entry) bytes() int64 {
	if e.Shard == nil {
		return 0
	}
	return e.Shard.Bytes()
}

// receipt is the result of the attempt that won an entry.
type receipt struct {
	Attempt string       `json:"attempt"`
	Output  sink.Output  `json:"output"`
	Report  steps.Report `json:"report"`
	// Under add-columns: the version that was read, the live rows that the shard then had, and the fill in its file.
	SourceVersion uint64 `json:"source_version,omitempty"`
	SourceRows    int64  `json:"source_rows,omitempty"`
	Fill          string `json:"fill,omitempty"`
}

func (r *receipt) tally(e entry) protocol.Tally {
	digest, _ := strconv.ParseUint(ledger.Digest(e.Receipt, r.Attempt)[:16], 16, 64)
	return protocol.Tally{Shards: 1, RowsRead: r.Report.RowsIn, RowsWritten: r.Output.Rows, Bytes: e.bytes(), Digest: digest}
}

// skipsStand reports whether the skipping of rows, if there was any, still holds. A transform that
// failed on everything has probably been repaired since.
func skipsStand(report steps.Report, stage pipeline.Stage) bool {
	return report.Err() == nil && skipsAllowed(report, stage)
}

func skipsAllowed(report steps.Report, stage pipeline.Stage) bool {
	for i, m := range report.Maps {
		if m.Skipped > 0 && definition.Maps(stage)[i].OnError != pipeline.OnErrorSkip {
			return false
		}
	}
	return true
}

// plan is a stored plan, ready to run.
type plan struct {
	ledger.Plan[header]
	program *steps.Program
	sink    *sink.Sink
}

func (e *Engine) loadPlan(ctx context.Context, stage *ledger.Stage, ref ledger.PlanRef) (*plan, error) {
	return e.plans.get(ref, func() (*plan, error) {
		stored, err := ledger.LoadPlan[header](ctx, stage, ref.Number)
		if err != nil {
			return nil, lostPlan(stage, err)
		}
		p := &plan{Plan: stored}
		input, err := arrowx.UnmarshalSchema(stored.Header.Input)
		if err != nil {
			return nil, err
		}
		if p.program, err = compile(stored.Header.Stage, input); err != nil {
			return nil, err
		}
		p.sink, err = sink.Restore(stored.Header.Stage.Write, stored.Header.Sink)
		return p, err
	})
}

// entries returns the entries [first, end) of a plan.
func (e *Engine) entries(ctx context.Context, stage *ledger.Stage, pages string, first, end int) ([]entry, error) {
	type pageKey struct {
		pages string
		first int
	}
	entries := make([]entry, 0, end-first)
	for next := first; next < end; next = first + len(entries) {
		start := ledger.PageOf(next)
		page, err := e.pages.get(pageKey{pages, start}, func() ([]entry, error) { return ledger.LoadPage[entry](ctx, stage, pages, next) })
		if err != nil {
			return nil, lostPlan(stage, err)
		}
		if next-start >= len(page) {
			return nil, failure.MissingCoverage.Errorf("the plan in %s has no shard %d", stage.URI(), next)
		}
		entries = append(entries, page[next-start:min(end-start, len(page))]...)
	}
	return entries, nil
}

func lostPlan(stage *ledger.Stage, err error) error {
	if ledger.Lost(err) {
		return failure.MissingCoverage.Errorf("the plan in %s is gone, or this worker does not share that storage: %w", stage.URI(), err)
	}
	return err
}
