package refresh

import (
	"context"
	"fmt"
	"slices"

	"github.com/lanceflow/lanceflow/dataset"
	"github.com/lanceflow/lanceflow/internal/job/definition"
	"github.com/lanceflow/lanceflow/internal/job/flow"
	"github.com/lanceflow/lanceflow/internal/job/kind"
	"github.com/lanceflow/lanceflow/internal/job/ledger"
	"github.com/lanceflow/lanceflow/lanceio"
)

// task is what a shard does. They are listed in the order of their phases.
type task string

const (
	scanning  task = "scan"
	seeking   task = "seek"
	matching  task = "match"
	computing task = "compute"
	writing   task = "write"
)

// limits bound a group of fragments, unless it has only one.
type limits struct {
	fragments   int
	rows, bytes int64
}

var (
	// A group that is scanned is later written, by a shard that holds a record for each of its rows.
	scanLimits = limits{fragments: 64, rows: 1 << 20, bytes: 256 << 20}
	seekLimits = limits{fragments: 256, rows: 8 << 20, bytes: 1 << 62}
)

// shard is its own only unit.
type shard struct {
	// Shard has the rows that a computing one chooses from.
	flow.Shard
	Task task   `json:"task"`
	Name string `json:"name,omitempty"`
	// Index is the shard's place among those of its task.
	Index     int      `json:"index,omitempty"`
	Fragments []uint64 `json:"fragments,omitempty"`
	// A seeking one looks in Fragments of a Version of the table, or else in Files of results.
	Version uint64   `json:"version,omitempty"`
	Files   []string `json:"files,omitempty"`
}

func (p *plan) NewShard() kind.Shard { return &shard{} }
func (s *shard) Units() []kind.Unit  { return []kind.Unit{s} }

func (s *shard) Label() string {
	if s.Task == computing {
		return s.Shard.Label()
	}
	return s.Name
}

func (s *shard) Bytes() int64 {
	if s.Task == computing {
		return s.Shard.Bytes()
	}
	return 0
}

// group divides fragments among shards, whose names have their range in place of %s.
func group(t task, name string, fragments []lanceio.Fragment, columns []string, most limits) (shards []*shard) {
	var rows, bytes int64
	for _, f := range fragments {
		size := judgedBytes(f, columns)
		if n := len(shards); n == 0 || len(shards[n-1].Fragments) == most.fragments || rows+f.PhysicalRows > most.rows || bytes+size > most.bytes {
			shards, rows, bytes = append(shards, &shard{Task: t}), 0, 0
		}
		s := shards[len(shards)-1]
		s.Fragments, rows, bytes = append(s.Fragments, f.ID), rows+f.PhysicalRows, bytes+size
		s.Name = fmt.Sprintf(name, fmt.Sprintf("fragments %d-%d", s.Fragments[0], f.ID))
	}
	return shards
}

// listShards plans every phase for the fragments that may be stale, which parts divides for the steps.
func (w *drafting) listShards(ctx context.Context, request kind.Request, stale []lanceio.Fragment, parts []dataset.Shard) error {
	var rows int64
	for _, fragment := range stale {
		rows += fragment.PhysicalRows - fragment.DeletedRows
	}
	var matches, computes []*shard
	for i, count := 0, int(min(rows/heldKeys+1, hashParts)); i < count; i++ {
		matches = append(matches, &shard{Task: matching, Name: fmt.Sprintf("match inputs, part %d of %d", i+1, count)})
	}
	var extents []string
	for i, part := range parts {
		computes, extents = append(computes, &shard{Task: computing, Shard: flow.Shard{Rows: &parts[i]}}), append(extents, w.Source.Key(part))
	}
	options := w.options()
	w.Basis = definition.Hash(w.Dataset, w.Steps, extents, w.Stage.Read.MaxRows, options.Fill, w.LastFill, w.Keeps, w.retriesFailed())
	seeks, err := w.seekShards(ctx, request)
	columns := w.judgedColumns()
	w.phases = [][]*shard{
		group(scanning, "find the stale rows of %s", stale, columns, scanLimits), seeks, matches, computes,
		group(writing, "write %s", stale, columns, scanLimits),
	}
	w.phases = slices.DeleteFunc(w.phases, func(phase []*shard) bool { return len(phase) == 0 })
	w.StepsPhase, w.Computing = len(w.phases)-2, len(computes)
	return err
}

// Phase implements [kind.Work]. A unit is done again if any before it is, which costs no call.
func (p *plan) Phase(_ context.Context, earlier [][]kind.Shard) (shards []kind.Shard, _ error) {
	if len(earlier) >= len(p.phases) {
		return nil, nil
	}
	var receipts []ledger.ReceiptName
	p.ComputingReused = 0
	for _, unit := range kind.UnitsOf(slices.Concat(earlier...)) {
		s := unit.(*shard)
		if receipts = append(receipts, s.Receipt); s.Task == computing && s.Reused != nil {
			p.ComputingReused++
		}
	}
	shared := definition.Hash(p.Basis, receipts)
	for i, listed := range p.phases[len(earlier)] {
		s := *listed
		s.Index, s.Receipt.Key = i, definition.Hash(shared, s.Task, i, s.Fragments, s.Version, s.Files)
		shards = append(shards, &s)
	}
	return shards, nil
}

// layout is a stored plan's shards, as its units need them.
type layout struct {
	byTask map[task][]*shard
	// computedBy and writtenBy have the shards of each fragment.
	computedBy map[uint64][]*shard
	writtenBy  map[uint64]int
}

func layoutOf(units []kind.Unit) *layout {
	l := &layout{byTask: map[task][]*shard{}, computedBy: map[uint64][]*shard{}, writtenBy: map[uint64]int{}}
	for _, unit := range units {
		s := unit.(*shard)
		l.byTask[s.Task] = append(l.byTask[s.Task], s)
	}
	for _, s := range l.byTask[computing] {
		for _, fragment := range s.Rows.Fragments() {
			l.computedBy[fragment] = append(l.computedBy[fragment], s)
		}
	}
	for _, s := range l.byTask[writing] {
		for _, fragment := range s.Fragments {
			l.writtenBy[fragment] = s.Index
		}
	}
	return l
}

// computer returns the shard that has a row.
func (l *layout) computer(address uint64) *shard {
	shards := l.computedBy[address>>32]
	next, _ := slices.BinarySearchFunc(shards, int64(uint32(address))+1, func(s *shard, offset int64) int {
		start, _ := s.Rows.Range()
		return int(start - offset)
	})
	return shards[next-1]
}
