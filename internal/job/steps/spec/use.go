package spec

import (
	"maps"
	"slices"

	"github.com/lanceflow/lanceflow/expr"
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
		if step.Call != nil {
			reads = step.Map.Inputs
			for _, output := range step.Map.Outputs {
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
