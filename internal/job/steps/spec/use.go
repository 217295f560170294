package spec

import (
	"cmp"
	"maps"
	"slices"

	"github.com/lanceflow/lanceflow/expr"
	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
)

// Use is what steps do with one name.
type Use struct {
	// Reads is set if they take the column from their input, and Selects if a select then names it.
	Reads, Selects bool
	// Removes is set if they drop or rename it, and Creates if they give the name to a column of their own.
	Removes, Creates bool
}

// UseOf follows a column through the steps.
func UseOf(steps []Step, column string) (use Use) {
	for _, step := range steps {
		removes := slices.Concat(step.Drop, slices.Collect(maps.Keys(step.Rename)))
		reads, creates := slices.Concat(step.Select, removes), slices.Collect(maps.Values(step.Rename))
		if step.Filter != "" {
			reads = expr.Columns(step.Condition)
		}
		for _, a := range step.Assignments {
			if !slices.Contains(creates, column) {
				reads = append(reads, expr.Columns(a.Value)...)
			}
			creates = append(creates, a.Name)
		}
		if step.Chunk != nil {
			reads, creates = []string{step.Chunk.Column}, append(ChunkColumns(), step.Chunk.Column)
		}
		if step.Call != nil {
			reads = step.Map.Inputs
			for _, output := range step.Call.Creates() {
				creates = append(creates, output.Name)
			}
		}
		use.Reads = use.Reads || !use.Creates && slices.Contains(reads, column)
		use.Selects = use.Selects || slices.Contains(step.Select, column)
		use.Removes = use.Removes || slices.Contains(removes, column)
		use.Creates = use.Creates || slices.Contains(creates, column)
	}
	return use
}

// ErrorColumns returns the error columns that leave the steps, by the names that they then have.
func ErrorColumns(steps []Step) []string {
	return follow(steps, func(call *Call) []string { return []string{call.ErrorColumn} })
}

// NulledColumns returns the outputs that leave the steps and are null in a failed row, by the names that they then have.
func NulledColumns(steps []Step) []string {
	return follow(steps, func(call *Call) []string { return arrowx.FieldNames(call.Outputs) })
}

// follow takes the columns that pick names, for each map with an error column, through the steps after it.
func follow(steps []Step, pick func(*Call) []string) (names []string) {
	for _, step := range steps {
		names = slices.DeleteFunc(names, func(name string) bool {
			isReplaced := step.Call != nil && step.Call.Outputs.HasField(name)
			return isReplaced || slices.Contains(step.Drop, name) || len(step.Select) > 0 && !slices.Contains(step.Select, name)
		})
		for i, name := range names {
			names[i] = cmp.Or(step.Rename[name], name)
		}
		if step.Call != nil && step.Call.ErrorColumn != "" {
			names = append(names, pick(step.Call)...)
		}
	}
	return names
}
