package columns

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/lanceflow/lanceflow/dataset"
	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/rowset"
	"github.com/lanceflow/lanceflow/internal/job/definition"
	"github.com/lanceflow/lanceflow/internal/job/flow"
	"github.com/lanceflow/lanceflow/internal/job/kind"
	"github.com/lanceflow/lanceflow/internal/job/ledger"
	"github.com/lanceflow/lanceflow/internal/job/shuffle"
	"github.com/lanceflow/lanceflow/internal/job/spool"
)

// When earlier plans have left results that no unit has any more, as after a compaction, two phases come first. One
// shuffles the keys of those results and of the rows that may want them, and the other pairs the two. A unit then
// takes its rows' results from where they lie, and computes the rest.

const (
	carryPhases = 2
	hashParts   = 256
	// seekFiles and seekKeys bound a seeking task, unless one fragment has more.
	seekFiles, seekKeys = 256, 4 << 20
	// matchKeys is about the most keys that a task pairs.
	matchKeys = 1 << 20
)

// task is a shard of those phases. It has one of its fields.
type task struct {
	// Seek are key files, with all of each fragment's.
	Seek []spool.File `json:"seek,omitempty"`
	// Hash is the rows of a unit.
	Hash *dataset.Shard `json:"hash,omitempty"`
	// Match is a range of the parts of keys.
	Match *[2]int `json:"match,omitempty"`
}

func (t *task) label() string {
	switch {
	case t.Hash != nil:
		return "hash the inputs of " + t.Hash.Label()
	case t.Match != nil:
		return "match rows with earlier results"
	}
	return fmt.Sprintf("seek earlier results of fragments %d-%d", describe(t.Seek[0]).fragment(), describe(t.Seek[len(t.Seek)-1]).fragment())
}

// blobInputs needs the plan's version to be loaded.
func (p *plan) blobInputs() flow.BlobInputs {
	return flow.BlobInputsOf(p.pinned, arrowx.FieldNames(p.Source.Schema()))
}

// noteSteady records the fragments that all the stage's plans have had. No row has moved into them.
func (p *plan) noteSteady(last *kind.LastPlan) {
	var before *rowset.Set
	if last != nil {
		if earlier, ok := last.Plan.(*plan); ok {
			before = earlier.Steady
		}
	}
	p.Steady = &rowset.Set{}
	for id := range p.fragments {
		if before == nil || before.Has(id) {
			p.Steady.Add(id)
		}
	}
}

// planCarry returns the first phase's tasks, or none if nothing can be carried. It numbers the units that may take results.
func (p *plan) planCarry(ctx context.Context, units []kind.Unit) (tasks []kind.Shard, _ error) {
	last := p.draft.Request.Last
	if last == nil || !p.HasMap() {
		return nil, nil
	}
	files, err := p.keyFilesIn(ctx, last.Scratch)
	if err != nil {
		return nil, err
	}
	wasFinished, isFinished, isResumed := map[string]bool{}, map[string]bool{}, map[string]bool{}
	for _, unit := range last.Finished {
		wasFinished[unit.ReceiptSlot().Receipt.Key] = true
	}
	for _, unit := range units {
		s := unit.(*shard)
		isFinished[s.Receipt.Key], isResumed[p.checkpointKey(s)] = wasFinished[s.Receipt.Key], true
	}
	hasOrphans := map[uint64]bool{}
	for _, file := range files {
		if k := describe(file); !isFinished[k.unit] && !isResumed[k.checkpoints] {
			hasOrphans[k.fragment()] = true
		}
	}
	// Finished units take part too, or the results that they took would be given out again.
	takesPart := func(fragment uint64) bool { return hasOrphans[fragment] || !p.Steady.Has(fragment) }
	isWanting := func(unit kind.Unit) bool {
		return takesPart(unit.(*shard).fragment()) && !isFinished[unit.ReceiptSlot().Receipt.Key]
	}
	if len(hasOrphans) == 0 || !slices.ContainsFunc(units, isWanting) {
		return nil, nil
	}

	files = slices.DeleteFunc(files, func(file spool.File) bool { return !takesPart(describe(file).fragment()) })
	if p.blobInputs().Any() {
		p.BlobsVersion = describe(slices.MinFunc(files, func(a, b spool.File) int { return cmp.Compare(describe(a).version, describe(b).version) })).version
	}
	tasks = p.seekTasks(files)
	takers := 0
	for _, unit := range units {
		if s := unit.(*shard); takesPart(s.fragment()) {
			takers++
			s.Taker = takers
			tasks = append(tasks, newTask(task{Hash: s.Rows}, p.checkpointKey(s)))
		}
	}
	return tasks, nil
}

func newTask(t task, basis ...any) *shard {
	return &shard{Shard: flow.Shard{Slot: kind.Slot{Receipt: ledger.ReceiptName{Key: definition.Hash("carry", basis)}}}, Task: &t}
}

func (p *plan) seekTasks(files []spool.File) (tasks []kind.Shard) {
	var first int
	var keys int64
	for i, file := range files {
		keys += shuffle.Whole(file).Count(0, 1)
		isFull := i+1-first >= seekFiles || keys >= seekKeys
		if i+1 == len(files) || isFull && describe(files[i+1]).fragment() != describe(file).fragment() {
			tasks = append(tasks, newTask(task{Seek: files[first : i+1]}, files[first:i+1], p.needsAllRows()))
			first, keys = i+1, 0
		}
	}
	return tasks
}

func matchTasks(earlier []kind.Shard) (tasks []kind.Shard) {
	var keys int64
	var receipts []ledger.ReceiptName
	for _, unit := range kind.UnitsOf(earlier) {
		s := unit.(*shard)
		if receipts = append(receipts, s.Receipt); s.Task.Hash != nil {
			keys += s.Task.Hash.Rows()
		}
		for _, file := range s.Task.Seek {
			keys += shuffle.Whole(file).Count(0, 1)
		}
	}
	basis, count := definition.Hash(receipts), int(min(keys/matchKeys+1, hashParts))
	for i := range count {
		parts := [2]int{hashParts * i / count, hashParts * (i + 1) / count}
		tasks = append(tasks, newTask(task{Match: &parts}, basis, parts))
	}
	return tasks
}

// tasks are those of a stored plan, in order.
type tasks struct {
	seeks, hashes, matches []*shard
	// files are the key files, by their numbers.
	files []spool.File
}

func (p *plan) loadTasks(ctx context.Context, attempt kind.Attempt) (*tasks, error) {
	return p.tasks.Get(func() (*tasks, error) {
		units, err := attempt.Units(ctx)
		t := &tasks{}
		for _, unit := range units {
			switch s := unit.(*shard); {
			case s.Task == nil:
			case s.Task.Hash != nil:
				t.hashes = append(t.hashes, s)
			case s.Task.Match != nil:
				t.matches = append(t.matches, s)
			default:
				t.seeks, t.files = append(t.seeks, s), append(t.files, s.Task.Seek...)
			}
		}
		return t, err
	})
}

// recordsOf returns what earlier tasks have emitted.
func recordsOf(ctx context.Context, stage *ledger.Stage, earlier []*shard) (files []shuffle.File, _ error) {
	receipts, err := kind.ReadEarlier[receipt](ctx, stage, earlier)
	for i := 0; i < len(receipts) && err == nil; i++ {
		files = append(files, shuffle.File{File: receipts[i].Output.Scratch[taskRecords], Runs: receipts[i].Runs})
	}
	return files, err
}
