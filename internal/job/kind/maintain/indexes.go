package maintain

import (
	"context"
	"fmt"
	"strings"

	"github.com/lanceflow/lanceflow/internal/job/definition"
	"github.com/lanceflow/lanceflow/internal/job/flow"
	"github.com/lanceflow/lanceflow/internal/job/kind"
	"github.com/lanceflow/lanceflow/internal/job/ledger"
	"github.com/lanceflow/lanceflow/internal/job/protocol"
	"github.com/lanceflow/lanceflow/internal/job/spool"
	"github.com/lanceflow/lanceflow/lanceio"
	"github.com/lanceflow/lanceflow/pipeline"
)

func indexParams(maintain *pipeline.Maintain) (all []lanceio.IndexParams) {
	for _, index := range maintain.Indexes {
		all = append(all, lanceio.IndexParams(index))
	}
	return all
}

func indexWork(reports []lanceio.IndexReport) (all []pipeline.IndexWork) {
	for _, report := range reports {
		all = append(all, pipeline.IndexWork(report))
	}
	return all
}

// addIndexTasks puts each in the phase after the last one that it needs.
func (p *plan) addIndexTasks(tasks []lanceio.IndexTask) {
	phases := make([]int, len(tasks))
	for i, task := range tasks {
		s := &shard{Index: &task, Rows: task.Rows, Size: task.Bytes}
		for _, need := range task.Needs {
			phases[i], s.needs = max(phases[i], phases[need]+1), append(s.needs, p.indexing[need])
		}
		p.indexing = append(p.indexing, s)
		p.addShard(phases[i], s)
	}
}

// link waits until the receipts that a task needs have their final names.
func (s *shard) link() {
	s.Needs = nil
	for _, need := range s.needs {
		s.Needs = append(s.Needs, &earlier{kind.Slot{Receipt: need.Receipt}})
	}
	s.Receipt = ledger.ReceiptName{Key: definition.Hash(s.Index.Key, s.Needs)}
}

// earlier stands for a shard whose receipt is needed.
type earlier struct{ kind.Slot }

func (e *earlier) Units() []kind.Unit { return []kind.Unit{e} }
func (*earlier) Bytes() int64         { return 0 }
func (*earlier) Label() string        { return "an earlier step of an index" }

func (p *plan) open(ctx context.Context) (*lanceio.Dataset, error) {
	return lanceio.Open(ctx, p.Stage.Maintain.URI, lanceio.AtVersion(p.Version))
}

func (p *plan) runIndexTask(ctx context.Context, s *shard, attempt kind.Attempt, r *receipt) error {
	table, err := p.open(ctx)
	if err != nil {
		return err
	}
	needed, err := kind.ReadEarlier[receipt](ctx, attempt.Stage, s.Needs)
	if err != nil {
		return err
	}
	var inputs []lanceio.IndexOutput
	for _, input := range needed {
		inputs = append(inputs, *input.Index)
	}
	scratch, isInside := strings.CutPrefix(attempt.Stage.ScratchURI()+"/", table.URI()+"/")
	if !isInside {
		return fmt.Errorf("the job's folder %s is not in %s", scratch, table.URI())
	}
	task := *s.Index
	task.Progress = func(rows int64, isSample bool) {
		beat := protocol.Heartbeat{RowsRead: rows, BytesDone: min(rows, s.Rows) * (s.Size / max(s.Rows, 1))}
		if !isSample {
			beat.RowsWritten = rows
		}
		attempt.Progress(beat)
	}
	output, err := table.RunIndexTask(ctx, task, inputs, scratch+attempt.Name)
	r.Index, r.Report.RowsIn, r.Output = &output, output.Rows, flow.Output{Scratch: map[string]spool.File{}}
	for key, size := range output.Files {
		name := strings.TrimPrefix(key, scratch)
		r.Output.Scratch[name] = spool.File{Name: name, Size: size}
	}
	return err
}

func (p *plan) commitIndexes(ctx context.Context, stage *ledger.Stage, units []kind.Unit, receipts []kind.Receipt, properties map[string]string) (lanceio.IndexResult, error) {
	var tasks []lanceio.IndexTask
	var outputs []lanceio.IndexOutput
	for i, unit := range units {
		if task := unit.(*shard).Index; task != nil {
			tasks, outputs = append(tasks, *task), append(outputs, *receipts[i].(*receipt).Index)
		}
	}
	if tasks == nil {
		return lanceio.IndexResult{Version: p.Version}, nil
	}
	table, err := p.open(ctx)
	if err != nil {
		return lanceio.IndexResult{}, err
	}
	return table.CommitIndexes(ctx, ledger.TransactionUUID(stage.ID()), tasks, outputs, properties)
}
