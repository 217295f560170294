package parquet

import (
	"sort"

	"github.com/apache/arrow-go/v18/arrow/array"
)

// selection lists ascending runs of rows, entries or values. Nil selects all.
type selection []run

type run struct{ start, end int }

// selectionOf returns the runs in which mask is true and not null. It is never nil.
func selectionOf(mask *array.Boolean) selection {
	runs, hasNulls := selection{}, mask.NullN() > 0
	for i := range mask.Len() {
		switch {
		case !mask.Value(i) || hasNulls && mask.IsNull(i):
		case len(runs) > 0 && runs[len(runs)-1].end == i:
			runs[len(runs)-1].end++
		default:
			runs = append(runs, run{i, i + 1})
		}
	}
	return runs
}

// count returns how many of total are selected.
func (s selection) count(total int) int {
	if s == nil {
		return total
	}
	selected := 0
	for _, r := range s {
		selected += r.end - r.start
	}
	return selected
}

// cut splits a selection that is not nil at a position, from which the second part then counts.
// The parts take over its memory.
func (s selection) cut(at int) (before, after selection) {
	whole := sort.Search(len(s), func(i int) bool { return s[i].end > at })
	before, after = s[:whole:whole], s[whole:]
	if len(after) > 0 && after[0].start < at {
		before = append(before, run{after[0].start, at})
	}
	for i, r := range after {
		after[i] = run{max(r.start, at) - at, r.end - at}
	}
	return before, after
}

// compact moves the selected items, of width elements each, to the front and returns them.
func compact[T any](items []T, width int, keep selection) []T {
	if keep == nil || len(items) == 0 {
		return items
	}
	n := 0
	for _, r := range keep {
		n += copy(items[n:], items[r.start*width:r.end*width])
	}
	return items[:n]
}
