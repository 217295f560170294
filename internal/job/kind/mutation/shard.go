package mutation

import (
	"context"
	"fmt"
	"maps"

	"github.com/lanceflow/lanceflow/internal/foundation/location"
	"github.com/lanceflow/lanceflow/internal/job/definition"
	"github.com/lanceflow/lanceflow/internal/job/filelist"
	"github.com/lanceflow/lanceflow/internal/job/flow"
	"github.com/lanceflow/lanceflow/internal/job/kind"
	"github.com/lanceflow/lanceflow/internal/job/ledger"
	"github.com/lanceflow/lanceflow/internal/job/shuffle"
	"github.com/lanceflow/lanceflow/internal/job/spool"
	"github.com/lanceflow/lanceflow/lanceio"
)

// The most of a table that one shard scans, unless a single fragment has more rows.
const scanRows, scanFragments = 8 << 20, 1000

// Task is what a shard does. The kinds add their own.
type Task string

// The tasks that kinds share.
const (
	Read Task = ""
	Scan Task = "scan"
	List Task = "list"
)

// Shard is its own only unit.
type Shard struct {
	flow.Shard
	Task Task   `json:"task,omitempty"`
	Name string `json:"name,omitempty"`
	// Index is the shard's place among those of its task.
	Index int `json:"index,omitempty"`
	// Fragments are for [Scan], and Update for [List].
	Fragments []uint64         `json:"fragments,omitempty"`
	Update    *filelist.Update `json:"update,omitempty"`
}

// Label implements [kind.Shard].
func (s *Shard) Label() string {
	if s.Task == Read {
		return s.Shard.Label()
	}
	return s.Name
}

// Units implements [kind.Shard].
func (s *Shard) Units() []kind.Unit { return []kind.Unit{s} }

// Bytes implements [kind.Unit].
func (s *Shard) Bytes() int64 {
	if s.Task == Read {
		return s.Shard.Bytes()
	}
	return 0
}

// NewShard implements [kind.Plan].
func (p *Plan) NewShard() kind.Shard { return &Shard{} }

// Scans divides fragments among shards.
func Scans(fragments []lanceio.Fragment) (shards []*Shard) {
	var rows int64
	for _, f := range fragments {
		if n := len(shards); n == 0 || rows+f.PhysicalRows > scanRows || len(shards[n-1].Fragments) == scanFragments {
			shards, rows = append(shards, &Shard{Task: Scan}), 0
		}
		s := shards[len(shards)-1]
		s.Fragments, rows = append(s.Fragments, f.ID), rows+f.PhysicalRows
		s.Name = fmt.Sprintf("scan fragments %d-%d of the table", s.Fragments[0], f.ID)
	}
	return shards
}

// Lists returns the shard that writes the list of files, unless there is no update, or nothing in it.
func Lists(update *filelist.Update) []*Shard {
	if update == nil || update.IsEmpty() {
		return nil
	}
	return []*Shard{{Task: List, Name: "record the files", Update: update}}
}

// Phases is [kind.Work.Phase] for a first phase with this part of a key, and later ones, which may be empty.
// Those are done again if anything before them is, or if the table's version or their settings differ.
func (p *Plan) Phases(earlier [][]kind.Shard, layout, settings any, later ...[]*Shard) (shards []kind.Shard) {
	if len(earlier) == 0 {
		for i, shard := range p.Draft.OnePhase(nil, p.Draft.SharedKey(p.Stage.Write.Mode.Kind, layout)) {
			shards = append(shards, &Shard{Shard: *shard.(*flow.Shard), Index: i})
		}
		return shards
	}
	var receipts []ledger.ReceiptName
	for _, phase := range earlier {
		for _, unit := range kind.UnitsOf(phase) {
			receipts = append(receipts, unit.ReceiptSlot().Receipt)
		}
	}
	shared, passed := definition.Hash(receipts, p.Dataset, settings), 1
	for _, phase := range later {
		if len(phase) == 0 {
			continue
		} else if passed++; passed <= len(earlier) {
			continue
		}
		for i, shard := range phase {
			shard.Index = i
			shard.Receipt.Key = definition.Hash(shared, shard.Task, i, len(phase), shard.Fragments)
			shards = append(shards, shard)
		}
		break
	}
	return shards
}

// Receipt is the result of any task.
type Receipt struct {
	flow.Receipt
	// Deleted are rows of the table to delete, and Updated those among them whose successors the receipt's files hold.
	Deleted lanceio.RowSet `json:"deleted,omitzero"`
	Updated int64          `json:"updated,omitempty"`
	// Unchanged are the rows that already are as the source has them.
	Unchanged lanceio.RowSet `json:"unchanged,omitzero"`
	// Missing counts the deleted rows whose keys the source lacks.
	Missing int64 `json:"missing,omitempty"`
	// Records are for a later phase.
	Records shuffle.File `json:"records,omitzero"`
	// FileRows and Ranges are for the list of files, and List is the one that was written.
	FileRows map[string]int64          `json:"file_rows,omitempty"`
	Ranges   map[string]filelist.Range `json:"ranges,omitempty"`
	List     spool.File                `json:"list,omitzero"`
}

// NewReceipt implements [kind.Plan].
func (p *Plan) NewReceipt() kind.Receipt { return &Receipt{} }

// Summary implements [kind.Receipt]. Only rows in data files count as written.
func (r *Receipt) Summary() (attempt string, rowsRead, rowsWritten int64) {
	for _, file := range r.Output.Files {
		rowsWritten += file.Rows
	}
	return r.Attempt, r.Report.RowsIn, rowsWritten
}

// Missing implements [kind.Plan].
func (p *Plan) Missing(ctx context.Context, stage *ledger.Stage, receipt kind.Receipt) (string, error) {
	r := receipt.(*Receipt)
	for folder, file := range map[string]spool.File{stage.ScratchURI(): r.Records.File, location.Join(stage.Target(), filelist.Folder): r.List} {
		if file.Name == "" {
			continue
		}
		if missing, err := flow.MissingFile(ctx, location.Join(folder, file.Name), file.Size); missing != "" || err != nil {
			return missing, err
		}
	}
	return p.Plan.Missing(ctx, stage, receipt)
}

// ShardsOf returns the plan's shards of one task.
func ShardsOf(units []kind.Unit, task Task) (shards []*Shard) {
	for _, unit := range units {
		if shard := unit.(*Shard); shard.Task == task {
			shards = append(shards, shard)
		}
	}
	return shards
}

// ReceiptsOf reads the receipts of an earlier phase, in order.
func ReceiptsOf(ctx context.Context, attempt kind.Attempt, task Task) ([]*Receipt, error) {
	units, err := attempt.Units(ctx)
	if err != nil {
		return nil, err
	}
	return kind.ReadEarlier[Receipt](ctx, attempt.Stage, ShardsOf(units, task))
}

// RunList does a [List] shard, from the receipts of some tasks.
func (p *Plan) RunList(ctx context.Context, shard *Shard, attempt kind.Attempt, tasks ...Task) (_ kind.Receipt, err error) {
	work := filelist.Work{Rows: map[string]int64{}, Ranges: map[string]filelist.Range{}}
	if work.Table, err = p.Table(ctx); err != nil {
		return nil, BlameVersion(err)
	}
	for _, task := range tasks {
		receipts, err := ReceiptsOf(ctx, attempt, task)
		if err != nil {
			return nil, err
		}
		for _, r := range receipts {
			work.Written = append(work.Written, r.Output.Files...)
			maps.Copy(work.Ranges, r.Ranges)
			for uri, rows := range r.FileRows {
				work.Rows[uri] += rows
			}
		}
	}
	receipt := &Receipt{Receipt: flow.Receipt{Attempt: attempt.Name}}
	receipt.List, err = shard.Update.Write(ctx, p.Stage.Write.URI, attempt.Name, work)
	return receipt, err
}
