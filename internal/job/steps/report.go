package steps

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
)

const (
	maxFirstErrors = 5
	maxErrorRunes  = 400
	// FewFailures may be all the rows of a stage with an error column: a run that takes in changes may meet only bad ones.
	FewFailures = 7
)

// Report counts what a run did. It is stored in receipts and checkpoints.
type Report struct {
	RowsIn  int64 `json:"rows_in"`
	RowsOut int64 `json:"rows_out"`
	// RowsSkipped were omitted by on_error: skip, and RowsFailed kept by an error_column.
	// FirstErrors says why for the first few, a line each.
	RowsSkipped int64    `json:"rows_skipped,omitempty"`
	RowsFailed  int64    `json:"rows_failed,omitempty"`
	FirstErrors []string `json:"first_errors,omitempty"`
	// Tokens is what built-in transforms had been charged by then, which may include the calls in flight.
	Tokens int64 `json:"tokens,omitempty"`
	// Maps has an entry for each map step, in order.
	Maps []MapReport `json:"maps,omitempty"`
}

// MapReport counts the rows that reached one map step.
type MapReport struct {
	Transform string `json:"transform"`
	// Accepted rows were in a call that succeeded, whether or not it returned them. Those that a built-in transform does not send are not counted.
	Accepted int64 `json:"accepted"`
	Skipped  int64 `json:"skipped,omitempty"`
	Failed   int64 `json:"failed,omitempty"`
}

// Plus returns the sum of two reports of the same steps: two shards, or a checkpoint and what followed it.
func (r Report) Plus(next Report) Report {
	r.RowsIn += next.RowsIn
	r.RowsOut += next.RowsOut
	r.RowsSkipped += next.RowsSkipped
	r.RowsFailed += next.RowsFailed
	r.Tokens += next.Tokens
	r.FirstErrors = slices.Concat(r.FirstErrors, next.FirstErrors)
	r.FirstErrors = r.FirstErrors[:min(len(r.FirstErrors), maxFirstErrors)]
	r.Maps = slices.Clone(r.Maps)
	for i, counts := range next.Maps {
		if i == len(r.Maps) {
			r.Maps = append(r.Maps, MapReport{Transform: counts.Transform})
		}
		r.Maps[i].Accepted += counts.Accepted
		r.Maps[i].Skipped += counts.Skipped
		r.Maps[i].Failed += counts.Failed
	}
	return r
}

// Since returns what a run's report has gained over an earlier one.
func (r Report) Since(then Report) Report {
	r.RowsIn -= then.RowsIn
	r.RowsOut -= then.RowsOut
	r.RowsSkipped -= then.RowsSkipped
	r.RowsFailed -= then.RowsFailed
	r.Tokens -= then.Tokens
	r.FirstErrors = r.FirstErrors[min(len(then.FirstErrors), len(r.FirstErrors)):]
	r.Maps = slices.Clone(r.Maps)
	for i, counts := range then.Maps {
		r.Maps[i].Accepted -= counts.Accepted
		r.Maps[i].Skipped -= counts.Skipped
		r.Maps[i].Failed -= counts.Failed
	}
	return r
}

// AllFailed reports whether some transform failed on every row that it got.
func (r Report) AllFailed() bool {
	return slices.ContainsFunc(r.Maps, func(counts MapReport) bool { return counts.Accepted == 0 && counts.Skipped+counts.Failed > 0 })
}

// Err fails if some transform seems broken, having failed on every row that it got. Ask it of a whole stage's sum,
// since one shard may be all bad. FailedBefore of the rows are being tried again, and prove nothing if they fail.
func (r Report) Err(failedBefore int64) error {
	for _, counts := range r.Maps {
		key := "on_error: skip"
		if counts.Failed > 0 {
			key = "error_column"
		}
		if counts.Accepted == 0 && (counts.Skipped > 0 || counts.Failed-failedBefore > FewFailures) {
			return failure.Transform.Errorf("transform %q failed on every row (%d), which %s does not excuse; the first errors:\n  %s",
				counts.Transform, counts.Skipped+counts.Failed, key, strings.Join(r.FirstErrors, "\n  "))
		}
	}
	return nil
}

// verdict is what became of one row in a map step. It waits until the output has caught up with that row.
type verdict struct {
	position uint64
	problem  string // empty if the row was accepted
}

// causeOf returns an error's first line, as valid text that is never empty.
func causeOf(err error) string {
	line, _, _ := strings.Cut(strings.TrimSpace(err.Error()), "\n")
	return cmp.Or(strings.ToValidUTF8(fmt.Sprintf("%.*s", maxErrorRunes, line), "?"), "failed without a message")
}
