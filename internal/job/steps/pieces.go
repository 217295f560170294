package steps

import (
	"time"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/job/steps/fatal"
)

// pieces gathers the answer to a batch from calls on some of its rows.
type pieces struct {
	caller
	input   arrow.RecordBatch
	outputs []arrow.RecordBatch
	sources []int32
}

func (m *mapper) newPieces(input arrow.RecordBatch) *pieces {
	return &pieces{caller: m.newCaller(), input: input}
}

// askFor makes one call on some rows, and keeps its outputs. It says how long the transform took.
func (p *pieces) askFor(rows []int32) (time.Duration, error) {
	batch, err := arrowx.TakeBatch(p.run.Allocator, p.input, rows)
	if err != nil {
		return 0, fatal.Mark(err)
	}
	defer batch.Release()
	result, spent, err := p.ask(batch, func(error) bool { return true })
	if err != nil {
		return spent, err
	}
	p.outputs = append(p.outputs, result.outputs)
	for _, source := range result.sources {
		p.sources = append(p.sources, rows[source])
	}
	return spent, nil
}

// joined returns the outputs as one answer. It can be called once.
func (p *pieces) joined() (answer, error) {
	if len(p.outputs) == 0 {
		return answer{}, nil
	}
	outputs, err := arrowx.ConcatBatches(p.run.Allocator, p.outputs)
	if err != nil {
		return answer{}, err
	}
	return inSourceOrder(p.run.Allocator, answer{outputs, p.sources})
}

func (p *pieces) release() { releaseAll(p.outputs) }
