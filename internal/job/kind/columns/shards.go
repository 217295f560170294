package columns

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/lanceflow/lanceflow/dataset"
	"github.com/lanceflow/lanceflow/internal/job/columnfile"
	"github.com/lanceflow/lanceflow/internal/job/definition"
	"github.com/lanceflow/lanceflow/internal/job/flow"
	"github.com/lanceflow/lanceflow/internal/job/kind"
	"github.com/lanceflow/lanceflow/internal/job/ledger"
)

// lookInterval is how often a worker looks whether the fragments that it is about to compute are still wanted.
const lookInterval = 10 * time.Second

// shard has rows of the source, or else is an assembly or a task.
type shard struct {
	flow.Shard
	Assembly *assembly `json:"assembly,omitempty"`
	Task     *task     `json:"task,omitempty"`
	// Taker numbers, from 1, the units that may take earlier results, in the order of the tasks that hash their rows.
	Taker int `json:"taker,omitempty"`
	// PerFragment are the units of a shard with several fragments, so that the loss of one costs the others nothing.
	PerFragment []*shard `json:"members,omitempty"`
}

// assembly writes a fragment's new file from the parts that its shards left, or from the fill alone.
type assembly struct {
	Fragment uint64               `json:"fragment"`
	Parts    []ledger.ReceiptName `json:"parts,omitempty"`
}

type receipt struct {
	flow.Receipt
	// The version that was read, the live rows that the unit then had, and the fill in its file.
	SourceVersion uint64 `json:"source_version,omitempty"`
	SourceRows    int64  `json:"source_rows,omitempty"`
	Fill          string `json:"fill,omitempty"`
	// Carried counts the rows that took an earlier result.
	Carried int64 `json:"carried,omitempty"`
	// Runs completes a task's records to a [shuffle.File].
	Runs [][]int64 `json:"runs,omitempty"`
}

func (p *plan) NewShard() kind.Shard     { return &shard{} }
func (p *plan) NewReceipt() kind.Receipt { return &receipt{} }

func (s *shard) Units() (units []kind.Unit) {
	if s.PerFragment == nil {
		return []kind.Unit{s}
	}
	for _, unit := range s.PerFragment {
		units = append(units, unit)
	}
	return units
}

func (s *shard) Label() string {
	if s.Assembly != nil {
		return fmt.Sprintf("assemble fragment %d", s.Assembly.Fragment)
	} else if s.Task != nil {
		return s.Task.label()
	}
	return s.Shard.Label()
}

func (s *shard) Bytes() int64 {
	if s.Rows == nil {
		return 0
	}
	return s.Shard.Bytes()
}

// fragment returns the one that a unit is for, unless it is a task.
func (s *shard) fragment() uint64 {
	if s.Assembly != nil {
		return s.Assembly.Fragment
	}
	return s.Rows.Fragments()[0]
}

func (p *plan) Phase(ctx context.Context, earlier [][]kind.Shard) (_ []kind.Shard, err error) {
	replaces := len(p.Sink.Existing) > 0 && p.Stage.Write.Mode.AddColumns.Replace
	shared := p.draft.SharedKey(p.Sink.Dataset.Fingerprint(), p.Sink.Existing, replaces)
	if len(earlier) == 0 {
		if p.computing, err = p.sourceShards(ctx, shared); err != nil {
			return nil, err
		}
		if tasks, err := p.planCarry(ctx, kind.UnitsOf(p.computing)); tasks != nil || err != nil {
			p.StepsPhase = carryPhases
			return tasks, err
		}
	}
	switch len(earlier) - p.StepsPhase {
	case -1:
		return matchTasks(earlier[0]), nil
	case 0:
		return p.computing, nil
	case 1:
		return p.assemblies(kind.UnitsOf(p.computing), shared), nil
	}
	return nil, nil
}

// keptValues stands for the size of a fragment and the values that it keeps.
func (p *plan) keptValues(fragment uint64) string {
	return p.pinned.Fingerprint(fragment, append([]string{}, p.Sink.Existing...))
}

func (p *plan) sourceShards(ctx context.Context, shared string) (shards []kind.Shard, _ error) {
	byFragment := map[uint64]*dataset.Shard{}
	hasSeveral := func(part dataset.Shard) bool { return len(part.Fragments()) > 1 }
	if slices.ContainsFunc(p.draft.Parts, hasSeveral) {
		planned, err := p.draft.Scanner.Plan(ctx, dataset.ShardOptions{IgnoreDeletions: true})
		if err != nil {
			return nil, err
		}
		for _, part := range planned.Shards {
			byFragment[part.Fragments()[0]] = &part
		}
	}
	for _, part := range p.draft.Parts {
		s := &shard{Shard: flow.Shard{Rows: &part}}
		if hasSeveral(part) {
			for _, fragment := range part.Fragments() {
				s.PerFragment = append(s.PerFragment, &shard{Shard: flow.Shard{Rows: byFragment[fragment]}})
			}
		}
		shards = append(shards, s)
	}
	for _, unit := range kind.UnitsOf(shards) {
		s := unit.(*shard)
		s.Receipt.Key = definition.Hash(shared, p.Source.Key(*s.Rows), p.keptValues(s.fragment()))
	}
	return shards, nil
}

// assemblies covers the fragments that units only have parts of, and those that only the fill reaches.
func (p *plan) assemblies(units []kind.Unit, shared string) (shards []kind.Shard) {
	whole, parts := map[uint64]bool{}, map[uint64][]ledger.ReceiptName{}
	for _, unit := range units {
		s := unit.(*shard)
		if whole[s.fragment()] = !s.Rows.Partial(); s.Rows.Partial() {
			parts[s.fragment()] = append(parts[s.fragment()], s.Receipt)
		}
	}
	for _, fragment := range p.draft.Dataset.Fragments() {
		if !whole[fragment.ID] && (parts[fragment.ID] != nil || p.files.FillsNew()) {
			s := &shard{Assembly: &assembly{fragment.ID, parts[fragment.ID]}}
			s.Receipt.Key = definition.Hash(shared, s.Assembly, p.keptValues(fragment.ID), p.fillKey())
			shards = append(shards, s)
		}
	}
	return shards
}

func (p *plan) Holds(unit kind.Unit, stored kind.Receipt) bool {
	s, r := unit.(*shard), stored.(*receipt)
	if s.Rows == nil {
		return true
	}
	// The key ignores deletions, so the receipt must have seen every row that is live now.
	sawAllRows := r.SourceVersion <= p.Source.Version() && r.SourceRows >= s.Rows.Rows()
	omitsNone := r.Output.Rows == r.SourceRows
	hasRightFill := s.Rows.Partial() || r.Fill == p.fillKey() // an assembly fills the rows that a part omits
	return sawAllRows && (omitsNone || !p.needsAllRows() && hasRightFill) && p.Plan.Holds(unit, stored)
}

func (p *plan) Run(ctx context.Context, unit kind.Unit, attempt kind.Attempt) (_ kind.Receipt, err error) {
	s := unit.(*shard)
	if s.Assembly != nil {
		r := &receipt{Receipt: flow.Receipt{Attempt: attempt.Name}}
		r.Output, err = p.assemble(ctx, attempt, s.Assembly)
		return r, p.BlamePin(ctx, err)
	} else if s.Task != nil {
		r, err := p.runTask(ctx, s.Task, attempt)
		return r, p.BlamePin(ctx, err)
	}
	if _, err = p.base(ctx); err == nil && p.HasMap() {
		err = p.requireFragment(ctx, s.fragment(), lookInterval)
	}
	if err != nil {
		return nil, p.BlamePin(ctx, err)
	}
	carrier, err := p.newMerger(ctx, s, attempt)
	if err != nil {
		return nil, err
	}
	writer, options, err := p.startUnit(ctx, s, attempt, carrier)
	if err != nil {
		return nil, p.BlamePin(ctx, err)
	}
	done, err := p.RunShard(ctx, &s.Shard, attempt, writer, options)
	r := &receipt{Receipt: *done, SourceVersion: p.Source.Version(), SourceRows: s.Rows.Rows(), Fill: p.fillKey()}
	if carrier != nil {
		carrier.countIn(r)
	}
	return r, err
}

// checkpointKey adds the deletions, which a unit's key ignores and on which a checkpoint's count of rows depends.
func (p *plan) checkpointKey(s *shard) string {
	return definition.Hash(s.Receipt.Key, p.fragments[s.fragment()].DeletionFile)
}

func (p *plan) startUnit(ctx context.Context, s *shard, attempt kind.Attempt, carrier *merger) (writer flow.Writer, options flow.RunOptions, err error) {
	options = flow.RunOptions{Addresses: true, NeedsAllRows: p.needsAllRows(), CheckpointKey: p.checkpointKey(s)}
	if carrier != nil {
		options.Withheld, options.Around = carrier.carried.Has, carrier.around
		options.CheckpointKey = definition.Hash(options.CheckpointKey, carrier.carried)
	}
	options.Journal = p.newJournal(s, attempt.Name, options.CheckpointKey)
	var read *columnfile.ReadRows
	if len(p.Sink.Existing) > 0 {
		read = &columnfile.ReadRows{}
		options.Saw = func(batch arrow.RecordBatch) { read.AddMany(columnfile.Addresses(batch)) }
	}
	if s.Rows.Partial() {
		writer, err = p.newPartWriter(ctx, attempt, read)
	} else {
		writer, err = p.newColumnWriter(ctx, attempt, s.fragment(), read)
	}
	return writer, options, err
}

// requireFragment spares a transform the rows that a compaction has moved.
func (p *plan) requireFragment(ctx context.Context, fragment uint64, maxAge time.Duration) error {
	superseded, err := p.superseded(ctx, []uint64{fragment}, maxAge)
	if superseded {
		return kind.ErrSuperseded
	}
	return err
}
