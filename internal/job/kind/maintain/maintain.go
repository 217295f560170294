// Package maintain is the kind of stage that indexes and compacts a table, and removes its old versions.
//
// Each group of fragments is a shard, and so is each task of an index. All work on one version. The commit publishes the
// indexes, then the compaction, which they follow, and ends with the clean-up. If there are any shards, a clean-up is
// the first phase too: it then happens although one fails, and may make the room that they need.
package maintain

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/job/definition"
	"github.com/lanceflow/lanceflow/internal/job/flow"
	"github.com/lanceflow/lanceflow/internal/job/kind"
	"github.com/lanceflow/lanceflow/internal/job/lancetarget"
	"github.com/lanceflow/lanceflow/internal/job/ledger"
	"github.com/lanceflow/lanceflow/internal/job/protocol"
	"github.com/lanceflow/lanceflow/lanceio"
	"github.com/lanceflow/lanceflow/pipeline"
)

// rewriteBufferBytes wait to fill pages. Half the writer's default still gives each of four large columns full ones.
const rewriteBufferBytes = 32 << 20

// Kind implements [kind.Kind].
type Kind struct{}

type plan struct {
	// Plan has no source, and checks the receipts' files.
	flow.Plan
	Job     string `json:"job"`
	Version uint64 `json:"version"`
	// Compaction is nil if the stage has none.
	Compaction *lanceio.Compaction `json:"compaction,omitempty"`
	// Tasks counts the shards that do not clean up, of which TasksReused were finished at planning.
	Tasks       int `json:"tasks,omitempty"`
	TasksReused int `json:"tasks_reused,omitempty"`

	// These are set until the plan is stored.
	table    *lanceio.Dataset
	phases   [][]*shard
	indexing []*shard
	due      pipeline.Maintenance
}

// shard rewrites some fragments, works on an index or, with neither, cleans up.
type shard struct {
	kind.Slot
	Fragments []uint64           `json:"fragments,omitempty"`
	Index     *lanceio.IndexTask `json:"index,omitempty"`
	Needs     []*earlier         `json:"needs,omitempty"`
	Rows      int64              `json:"rows,omitempty"`
	Size      int64              `json:"bytes,omitempty"`

	needs []*shard
}

type receipt struct {
	flow.Receipt
	Removed lanceio.CleanupResult `json:"removed,omitzero"`
	Index   *lanceio.IndexOutput  `json:"index,omitempty"`
}

// Summary implements [kind.Receipt]. Progress counts the rows that an index takes in, although the table gets none.
func (r *receipt) Summary() (attempt string, rowsRead, rowsWritten int64) {
	if r.Index != nil {
		return r.Attempt, r.Index.Rows, r.Index.Rows
	}
	return r.Receipt.Summary()
}

func (p *plan) NewShard() kind.Shard     { return &shard{} }
func (p *plan) NewReceipt() kind.Receipt { return &receipt{} }
func (s *shard) Units() []kind.Unit      { return []kind.Unit{s} }
func (s *shard) Bytes() int64            { return s.Size }

func (s *shard) Label() string {
	switch {
	case s.Index != nil:
		return s.Index.Label
	case len(s.Fragments) == 0:
		return "remove old versions"
	case len(s.Fragments) == 1:
		return fmt.Sprintf("rewrite fragment %d", s.Fragments[0])
	}
	return fmt.Sprintf("join %d fragments, %d-%d", len(s.Fragments), s.Fragments[0], s.Fragments[len(s.Fragments)-1])
}

// Draft implements [kind.Kind]. It always plans on the latest version.
func (Kind) Draft(ctx context.Context, request kind.Request) (*kind.Draft, error) {
	maintain := request.Stage.Maintain
	before, isAwaited := request.Awaited[maintain.URI]
	var columns *arrow.Schema
	if before != nil && before.Format != pipeline.FormatLance {
		return nil, failure.Invalid.Errorf("maintain needs a Lance dataset, and an earlier stage writes %s with format: %s", maintain.URI, before.Format)
	} else if before != nil {
		columns = before.Schema
	}
	if err := lanceio.CheckIndexes(indexParams(maintain), columns); err != nil {
		return nil, err
	} else if isAwaited {
		return &kind.Draft{Preview: kind.Preview{Waits: true}, After: before}, nil
	}
	table, err := lanceio.Open(ctx, maintain.URI)
	if err != nil {
		return nil, err
	}
	p := &plan{Plan: flow.Plan{Header: kind.Header{Stage: request.Stage}}, Job: request.Job.Name, Version: table.Version(), table: table}
	if err := p.divide(ctx); err != nil {
		return nil, err
	}
	draft := &kind.Draft{Work: p, After: &kind.Forecast{Format: pipeline.FormatLance, Schema: table.Schema(), FileVersion: table.StorageVersion()}}
	for _, s := range slices.Concat(p.phases...) {
		draft.Preview.Shards = append(draft.Preview.Shards, kind.ShardPreview{Label: s.Label(), Rows: s.Rows, Bytes: s.Size})
	}
	draft.Preview.Warnings = p.Warnings
	return draft, p.attach()
}

func (p *plan) divide(ctx context.Context) error {
	var params *lanceio.CompactParams
	if compact := p.Stage.Maintain.Compact; compact != nil {
		params = &lanceio.CompactParams{TargetRows: compact.TargetRows, TargetBytes: int64(compact.TargetBytes)}
		compaction, err := p.table.PlanCompaction(ctx, *params)
		if p.Compaction = &compaction; err != nil {
			return err
		}
	}
	due, err := p.table.PlanIndexes(ctx, indexParams(p.Stage.Maintain), params)
	p.addGroups(due.Groups)
	p.addIndexTasks(due.Tasks)
	p.due.Indexes, p.Warnings = indexWork(due.Due), due.Warnings
	return err
}

func (p *plan) addShard(phase int, s *shard) {
	if phase == len(p.phases) {
		p.phases = append(p.phases, nil)
	}
	p.phases[phase], p.Tasks = append(p.phases[phase], s), p.Tasks+1
}

func (p *plan) addGroups(due [][]uint64) {
	fragments := map[uint64]lanceio.Fragment{}
	for _, fragment := range p.table.Fragments() {
		fragments[fragment.ID] = fragment
	}
	for _, ids := range due {
		group, identity := &shard{Fragments: ids}, []string{p.Compaction.Plan.Fingerprint()}
		for _, id := range ids {
			fragment := fragments[id]
			identity = append(identity, p.table.Fingerprint(id, nil), fragment.DeletionFile)
			group.Rows, p.due.RowsPurged = group.Rows+fragment.PhysicalRows-fragment.DeletedRows, p.due.RowsPurged+fragment.DeletedRows
			for _, file := range fragment.Files {
				group.Size += file.Size
			}
		}
		group.Receipt.Key = definition.Hash(identity)
		p.due.FragmentsRemoved, p.due.FragmentsAdded = p.due.FragmentsRemoved+len(ids), p.due.FragmentsAdded+1
		p.addShard(0, group)
	}
}

func (p *plan) attach() error {
	if p.Compaction == nil {
		return p.Attach(flow.Target{ReadVersion: p.Version})
	}
	return p.Attach(flow.DatasetTarget(nil, p.Compaction.Plan))
}

// Load implements [kind.Kind].
func (Kind) Load(stored json.RawMessage) (kind.Plan, error) {
	p := &plan{}
	if err := ledger.Decode(stored, p); err != nil {
		return nil, err
	}
	return p, p.attach()
}

func (p *plan) cleansFirst() bool { return p.Tasks > 0 && p.Stage.Maintain.Cleanup != nil }

// Describe implements [kind.Plan].
func (p *plan) Describe() kind.Description {
	d := p.Plan.Describe()
	if d.Result.Maintenance = (&pipeline.Maintenance{}); p.cleansFirst() {
		d.StepsPhase = 1
	}
	return d
}

// Phase implements [kind.Work].
func (p *plan) Phase(_ context.Context, earlier [][]kind.Shard) (shards []kind.Shard, _ error) {
	switch phase := len(earlier) - p.Describe().StepsPhase; {
	case phase < 0:
		first := &shard{}
		first.Receipt.Key = definition.Hash("clean up")
		shards = append(shards, first)
	case phase < len(p.phases):
		for _, s := range p.phases[phase] {
			if shards = append(shards, s); s.Index != nil {
				s.link()
			}
		}
	default:
		p.TasksReused = len(slices.DeleteFunc(slices.Concat(p.phases...), func(s *shard) bool { return s.Reused == nil }))
	}
	return shards, nil
}

// Holds implements [kind.Work]. Each plan cleans up anew.
func (p *plan) Holds(unit kind.Unit, stored kind.Receipt) bool {
	if task := unit.(*shard).Index; task != nil {
		return p.table.IndexOutputHolds(*task, *stored.(*receipt).Index)
	}
	return unit.(*shard).Fragments != nil
}

// Run implements [kind.Plan].
func (p *plan) Run(ctx context.Context, unit kind.Unit, attempt kind.Attempt) (_ kind.Receipt, err error) {
	s, r := unit.(*shard), &receipt{Receipt: flow.Receipt{Attempt: attempt.Name}}
	switch {
	case s.Index != nil:
		err = p.runIndexTask(ctx, s, attempt, r)
	case s.Fragments != nil:
		options := lancetarget.WriterOptions(p.Stage.Write.IO, attempt.Index)
		options.MaxBufferedBytes = rewriteBufferBytes
		var group lanceio.RewrittenGroup
		group, err = p.Compaction.Rewrite(ctx, attempt.Name, s.Fragments, options)
		r.Output, r.Report.RowsIn = flow.Output{Rows: s.Rows, Files: group.Files}, s.Rows
	default:
		r.Removed, _, err = p.cleanUp(ctx, lanceio.CleanupParams{KeepFrom: p.Version})
		return r, err
	}
	return r, explain(err)
}

// explain asks for a new plan if someone's commit is in the way, or their clean-up has taken the version.
func explain(err error) error {
	if errors.Is(err, lanceio.ErrNotFound) {
		return protocol.PlanOutdated.Errorf("%v", err)
	}
	return lancetarget.ExplainRepeatable(err)
}
