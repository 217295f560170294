package steps

import (
	"cmp"
	"slices"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/job/steps/fatal"
)

// answer is a transform's reply, checked and in source order.
type answer struct {
	outputs arrow.RecordBatch // nil if no call succeeded
	sources []int32           // for each output row, its row in the input
}

func (a answer) Release() {
	if a.outputs != nil {
		a.outputs.Release()
	}
}

func (m *mapper) accept(input, reply arrow.RecordBatch) (answer, error) {
	for _, field := range append(m.call.Outputs.Fields(), rowIDField) {
		if err := checkColumn(reply, field); err != nil {
			return answer{}, err
		}
	}
	sources, err := m.matchRows(rowIDs(input), reply)
	if err != nil {
		return answer{}, err
	}
	outputs, err := arrowx.BuildBatch(m.call.Outputs, reply.NumRows(), func(i int) (arrow.Array, error) {
		field := m.call.Outputs.Field(i)
		values := column(reply, field.Name)
		converted, err := arrowx.CastRounding(m.run.Allocator, values, field.Type)
		if err == nil {
			return converted, nil
		}
		// Under the declared type, or as a list of the wrong length, a bad value is one row's fault.
		err = failure.Transform.Errorf("returned the wrong type or size for column %q, which is declared as %s: %w", field.Name, arrowx.FormatType(field.Type), err)
		if !arrowx.Widens(leafType(values.DataType()), leafType(field.Type)) {
			err = fatal.Mark(err)
		}
		return nil, err
	})
	if err != nil {
		return answer{}, err
	}
	return inSourceOrder(m.run.Allocator, answer{outputs, sources})
}

func leafType(t arrow.DataType) arrow.DataType {
	if list, ok := t.(arrow.ListLikeType); ok {
		return leafType(list.Elem())
	}
	return t
}

func checkColumn(reply arrow.RecordBatch, field arrow.Field) error {
	found, _ := reply.Schema().FieldsByName(field.Name)
	switch {
	case len(found) == 0 && field.Name == rowIDField.Name:
	case len(found) == 0:
		names := arrowx.FieldNames(reply.Schema())
		return fatal.Contractf("did not return the output column %q; it returned %.500s", field.Name, cmp.Or(strings.Join(names, ", "), "no columns"))
	case len(found) > 1:
		return fatal.Contractf("returned %d columns named %q", len(found), field.Name)
	case !arrowx.Castable(found[0].Type, field.Type):
		return fatal.Contractf("returned the wrong type for column %q: %s, where %s is declared",
			field.Name, arrowx.FormatType(found[0].Type), arrowx.FormatType(field.Type))
	}
	return nil
}

// matchRows finds each row of a reply among the ascending IDs that were sent.
func (m *mapper) matchRows(sent []uint64, reply arrow.RecordBatch) ([]int32, error) {
	returned := column(reply, rowIDField.Name)
	if returned == nil {
		if reply.NumRows() != int64(len(sent)) {
			return nil, fatal.Contractf("returned %d rows for %d without %s, which it needs to drop or repeat rows", reply.NumRows(), len(sent), rowIDField.Name)
		}
		return firstIndices(len(sent)), nil
	}
	ids, err := arrowx.Cast(m.run.Allocator, returned, rowIDField.Type)
	if err != nil {
		return nil, fatal.Contractf("returned a foreign row ID in %s: %w", rowIDField.Name, err)
	}
	defer ids.Release()
	if ids.NullN() > 0 {
		return nil, fatal.Contractf("returned a null row ID in %s", rowIDField.Name)
	}
	sources, seen := make([]int32, ids.Len()), make([]bool, len(sent))
	for i, id := range ids.(*array.Uint64).Values() {
		row, found := i, i < len(sent) && sent[i] == id
		if !found {
			row, found = slices.BinarySearch(sent, id)
		}
		if !found {
			return nil, fatal.Contractf("returned the foreign row ID %d in %s: that row was not in the batch that it was answering", id, rowIDField.Name)
		}
		if seen[row] && m.run.NoRepeats {
			return nil, fatal.Contractf("returned the duplicate row ID %d in %s: add_columns takes at most one result for each row", id, rowIDField.Name)
		}
		sources[i], seen[row] = int32(row), true
	}
	return sources, nil
}

func firstIndices(n int) []int32 {
	indices := make([]int32, n)
	for i := range indices {
		indices[i] = int32(i)
	}
	return indices
}

// inSourceOrder takes over an answer, and sorts it. The repeats of a row keep their order.
func inSourceOrder(mem memory.Allocator, a answer) (answer, error) {
	if slices.IsSorted(a.sources) {
		return a, nil
	}
	defer a.Release()
	order := firstIndices(len(a.sources))
	slices.SortFunc(order, func(i, j int32) int { return cmp.Or(cmp.Compare(a.sources[i], a.sources[j]), cmp.Compare(i, j)) })
	slices.Sort(a.sources)
	outputs, err := arrowx.TakeBatch(mem, a.outputs, order)
	return answer{outputs, a.sources}, err
}
