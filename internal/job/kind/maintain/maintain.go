// Package maintain is the kind of stage that compacts a table and removes its old versions.
//
// Each group of fragments is a shard, and the commit ends with the clean-up. If there are any groups, a clean-up
// is the first phase too: it then happens although a compaction fails, and may make the room that one needs.
package maintain

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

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

// Kind implements [kind.Kind].
type Kind struct{}

type plan struct {
	// Plan has no source, and checks the receipts' files.
	flow.Plan
	Job     string `json:"job"`
	Version uint64 `json:"version"`
	// Compaction is nil if the stage has none. Groups counts its shards, of which GroupsReused were finished at planning.
	Compaction   *lanceio.Compaction `json:"compaction,omitempty"`
	Groups       int                 `json:"groups,omitempty"`
	GroupsReused int                 `json:"groups_reused,omitempty"`

	// groups and due are set until the plan is stored.
	groups []*shard
	due    pipeline.Maintenance
}

// shard rewrites some fragments or, without any, cleans up.
type shard struct {
	kind.Slot
	Fragments []uint64 `json:"fragments,omitempty"`
	Rows      int64    `json:"rows,omitempty"`
	Size      int64    `json:"bytes,omitempty"`
}

type receipt struct {
	flow.Receipt
	Removed lanceio.CleanupResult `json:"removed,omitzero"`
}

func (p *plan) NewShard() kind.Shard     { return &shard{} }
func (p *plan) NewReceipt() kind.Receipt { return &receipt{} }
func (s *shard) Units() []kind.Unit      { return []kind.Unit{s} }
func (s *shard) Bytes() int64            { return s.Size }

func (s *shard) Label() string {
	switch len(s.Fragments) {
	case 0:
		return "remove old versions"
	case 1:
		return fmt.Sprintf("rewrite fragment %d", s.Fragments[0])
	}
	return fmt.Sprintf("join %d fragments, %d-%d", len(s.Fragments), s.Fragments[0], s.Fragments[len(s.Fragments)-1])
}

// Draft implements [kind.Kind]. It always plans on the latest version.
func (Kind) Draft(ctx context.Context, request kind.Request) (*kind.Draft, error) {
	maintain := request.Stage.Maintain
	if before, isAwaited := request.Awaited[maintain.URI]; isAwaited {
		if before != nil && before.Format != pipeline.FormatLance {
			return nil, failure.Invalid.Errorf("maintain needs a Lance dataset, and an earlier stage writes %s with format: %s", maintain.URI, before.Format)
		}
		return &kind.Draft{Preview: kind.Preview{Waits: true}, After: before}, nil
	}
	table, err := lanceio.Open(ctx, maintain.URI)
	if err != nil {
		return nil, err
	}
	p := &plan{Plan: flow.Plan{Header: kind.Header{Stage: request.Stage}}, Job: request.Job.Name, Version: table.Version()}
	if maintain.Compact != nil {
		if err := p.planGroups(ctx, table, lanceio.CompactParams{TargetRows: maintain.Compact.TargetRows, TargetBytes: int64(maintain.Compact.TargetBytes)}); err != nil {
			return nil, err
		}
	}
	draft := &kind.Draft{Work: p, After: &kind.Forecast{Format: pipeline.FormatLance, Schema: table.Schema(), FileVersion: table.StorageVersion()}}
	for _, group := range p.groups {
		draft.Preview.Shards = append(draft.Preview.Shards, kind.ShardPreview{Label: group.Label(), Rows: group.Rows, Bytes: group.Size})
	}
	return draft, p.attach()
}

func (p *plan) planGroups(ctx context.Context, table *lanceio.Dataset, params lanceio.CompactParams) error {
	compaction, err := table.PlanCompaction(ctx, params)
	if err != nil {
		return err
	}
	due, err := table.DueGroups(params)
	fragments := map[uint64]lanceio.Fragment{}
	for _, fragment := range table.Fragments() {
		fragments[fragment.ID] = fragment
	}
	for _, ids := range due {
		group, identity := &shard{Fragments: ids}, []string{compaction.Plan.Fingerprint()}
		for _, id := range ids {
			fragment := fragments[id]
			identity = append(identity, table.Fingerprint(id, nil), fragment.DeletionFile)
			group.Rows, p.due.RowsPurged = group.Rows+fragment.PhysicalRows-fragment.DeletedRows, p.due.RowsPurged+fragment.DeletedRows
			for _, file := range fragment.Files {
				group.Size += file.Size
			}
		}
		group.Receipt.Key = definition.Hash(identity)
		p.groups, p.due.FragmentsRemoved, p.due.FragmentsAdded = append(p.groups, group), p.due.FragmentsRemoved+len(ids), p.due.FragmentsAdded+1
	}
	p.Compaction, p.Groups = &compaction, len(due)
	return err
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

func (p *plan) cleansFirst() bool { return p.Groups > 0 && p.Stage.Maintain.Cleanup != nil }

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
	switch compacting := p.Describe().StepsPhase; {
	case len(earlier) < compacting:
		first := &shard{}
		first.Receipt.Key = definition.Hash("clean up")
		shards = append(shards, first)
	case len(earlier) == compacting:
		for _, group := range p.groups {
			shards = append(shards, group)
		}
	default:
		p.GroupsReused = len(slices.DeleteFunc(slices.Clone(p.groups), func(group *shard) bool { return group.Reused == nil }))
	}
	return shards, nil
}

// Holds implements [kind.Work]. Each plan cleans up anew.
func (p *plan) Holds(unit kind.Unit, _ kind.Receipt) bool { return unit.(*shard).Fragments != nil }

// Run implements [kind.Plan].
func (p *plan) Run(ctx context.Context, unit kind.Unit, attempt kind.Attempt) (_ kind.Receipt, err error) {
	s, r := unit.(*shard), &receipt{Receipt: flow.Receipt{Attempt: attempt.Name}}
	if s.Fragments == nil {
		r.Removed, _, err = p.cleanUp(ctx, lanceio.CleanupParams{KeepFrom: p.Version})
		return r, err
	}
	options := lancetarget.WriterOptions(p.Stage.Write.IO, attempt.Index)
	options.MaxBufferedBytes = 0
	group, err := p.Compaction.Rewrite(ctx, attempt.Name, s.Fragments, options)
	if errors.Is(err, lanceio.ErrNotFound) {
		return nil, protocol.PlanOutdated.Errorf("%v", err) // someone's clean-up has taken the version
	}
	r.Output, r.Report.RowsIn = flow.Output{Rows: s.Rows, Files: group.Files}, s.Rows
	return r, err
}
