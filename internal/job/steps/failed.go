package steps

import (
	"maps"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
)

// withFailedRows takes over an answer. It adds the error column, and a row of null outputs for each problem.
func (m *mapper) withFailedRows(good answer, problems map[int32]error) (answer, error) {
	defer good.Release()
	mem, fields := m.run.Allocator, m.call.Creates()
	sources := slices.AppendSeq(slices.Clone(good.sources), maps.Keys(problems))
	slices.Sort(sources)

	causes := array.NewStringBuilder(mem)
	defer causes.Release()
	picks, next := make([]int32, len(sources)), int32(0)
	for i, source := range sources {
		if problem := problems[source]; problem != nil {
			picks[i] = -1
			causes.Append(causeOf(problem))
		} else {
			picks[i], next = next, next+1
			causes.AppendNull()
		}
	}
	outputs, err := arrowx.BuildBatch(arrow.NewSchema(fields, nil), int64(len(sources)), func(i int) (arrow.Array, error) {
		switch {
		case fields[i].Name == m.call.ErrorColumn:
			return causes.NewArray(), nil
		case good.outputs == nil:
			return arrowx.Nulls(mem, fields[i].Type, len(sources)), nil
		case len(problems) == 0:
			return retained(good.outputs.Column(i)), nil
		}
		return arrowx.Take(mem, good.outputs.Column(i), picks)
	})
	return answer{outputs, sources}, err
}
