package steps

import (
	"fmt"
	"slices"
	"strings"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
)

const (
	maxFirstErrors = 5
	maxErrorRunes  = 400
)

// Report counts what a run did. It is stored in receipts and checkpoints.
type Report struct {
	RowsIn  int64 `json:"rows_in"`
	RowsOut int64 `json:"rows_out"`
	// RowsSkipped were omitted by on_error: skip. FirstErrors says why for the first few, a line each.
	RowsSkipped int64    `json:"rows_skipped,omitempty"`
	FirstErrors []string `json:"first_errors,omitempty"`
	// Maps has an entry for each map step, in order.
	Maps []MapReport `json:"maps,omitempty"`
}

// MapReport counts the rows that reached one map step.
type MapReport struct {
	Transform string `json:"transform"`
	// Accepted rows were in a call that succeeded, whether or not it returned them.
	Accepted int64 `json:"accepted"`
	Skipped  int64 `json:"skipped,omitempty"`
}

// Plus returns the sum of two reports of the same steps: two shards, or a checkpoint and what followed it.
func (r Report) Plus(next Report) Report {
	r.RowsIn += next.RowsIn
	r.RowsOut += next.RowsOut
	r.RowsSkipped += next.RowsSkipped
	r.FirstErrors = slices.Concat(r.FirstErrors, next.FirstErrors)
	r.FirstErrors = r.FirstErrors[:min(len(r.FirstErrors), maxFirstErrors)]
	r.Maps = slices.Clone(r.Maps)
	for i, counts := range next.Maps {
		if i == len(r.Maps) {
			r.Maps = append(r.Maps, MapReport{Transform: counts.Transform})
		}
		r.Maps[i].Accepted += counts.Accepted
		r.Maps[i].Skipped += counts.Skipped
	}
	return r
}

// Err fails if some transform failed on every row that it got. Ask it of a whole stage's sum, since one shard may be all bad.
func (r Report) Err() error {
	for _, counts := range r.Maps {
		if counts.Skipped > 0 && counts.Accepted == 0 {
			return failure.Transform.Errorf("transform %q failed on every row (%d), which on_error: skip does not excuse; the first errors:\n  %s",
				counts.Transform, counts.Skipped, strings.Join(r.FirstErrors, "\n  "))
		}
	}
	return nil
}

// verdict is what became of one row in a map step. It waits until the output has caught up with that row.
type verdict struct {
	position uint64
	problem  string // empty if the row was accepted
}

func describeSkip(transform string, shard int, id uint64, err error) string {
	line, _, _ := strings.Cut(err.Error(), "\n")
	return strings.ToValidUTF8(fmt.Sprintf("transform %q, shard %d, row %d: %.*s", transform, shard, id, maxErrorRunes, line), "?")
}
