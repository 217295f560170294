package index

import (
	"context"
	"fmt"
	"math/rand/v2"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/lanceflow/lanceflow/lanceio/internal/index/ivf"
	"github.com/lanceflow/lanceflow/lanceio/internal/scan"
)

const (
	// sparseSample is the number of rows for each one wanted, from which reading only those is cheaper than a scan.
	sparseSample = 8
	witnesses    = 16
)

// Trained tells whether a model still suits the table.
type Trained struct {
	Rows int64 `json:"rows"`
	// Fragments has a hash of the column's files in a few of them.
	Fragments map[uint64]string `json:"fragments"`
}

func (r *runner) train(ctx context.Context) error {
	rows, wanted, rng := r.Manifest.LiveRows(), r.Index.layout(r.column.Type), rand.New(rand.NewPCG(1, 2))
	var seen int64
	draw := func(ranges []scan.Range) (*ivf.Sample, error) {
		sample := ivf.NewSample(wanted.WithDefaults(rows), rows, rng)
		var err error
		seen, err = r.scan(ctx, ranges, func(values arrow.Array, _ []uint64) error { sample.Add(values); return nil })
		return sample, err
	}
	var ranges []scan.Range
	if rows >= sparseSample*r.Rows {
		ranges = r.scatter(r.Rows, rng)
	}
	sample, err := draw(ranges)
	if err == nil && ranges != nil && sample.Usable < r.Rows/2 { // most rows have no vector
		sample, err = draw(nil)
	}
	if err != nil {
		return err
	}
	layout := wanted.WithDefaults(int64(float64(rows) * float64(sample.Usable) / float64(max(seen, 1))))
	if sample.Usable < layout.Fewest() {
		section, err := r.Manifest.ParseIndexes()
		if err == nil {
			has := fmt.Sprintf("column %q has %d usable vectors", r.column.Name, sample.Usable)
			r.output.Warning = r.Index.tooFew(len(named(section, r.Index.Name)) > 0, has, layout.Fewest())
		}
		return err
	}
	model, err := sample.Train(ctx, layout)
	if err != nil {
		return err
	}
	r.output.Trained = &Trained{rows, map[uint64]string{}}
	for i, fragments := 0, r.Manifest.Fragments; i < witnesses; i++ {
		f := fragments[i*len(fragments)/witnesses]
		r.output.Trained.Fragments[f.Id] = hash(r.Manifest.Provenance(f, r.column))
	}
	return r.write(ctx, model.NewEncoder(0).Write)
}

// scatter picks about so many live rows, one at random from each of equal stretches.
func (r *runner) scatter(count int64, rng *rand.Rand) (ranges []scan.Range) {
	stretch := r.Manifest.LiveRows() / count
	next, start := rng.Int64N(stretch), int64(0)
	var first int64
	for _, f := range r.Manifest.Fragments {
		for end := first + int64(f.PhysicalRows); next < end; next = start + rng.Int64N(stretch) {
			ranges, start = append(ranges, scan.Range{Fragment: f.Id, Start: next - first, End: next - first + 1}), start+stretch
		}
		first += int64(f.PhysicalRows)
	}
	return ranges
}

// Holds reports whether an output with the key of a task is still good. A model is not, once the table has been
// mostly replaced or has doubled.
func (v Version) Holds(task Task, output Output) bool {
	if task.Step != train || output.Trained == nil {
		return output.Warning == ""
	}
	var replaced int
	for id, values := range output.Trained.Fragments {
		if f := v.Manifest.Fragment(id); f != nil && hash(v.Manifest.Provenance(f, v.Manifest.Schema.Column(task.Index.Column))) != values {
			replaced++
		}
	}
	return 2*replaced <= len(output.Trained.Fragments) && v.Manifest.LiveRows() < 2*output.Trained.Rows
}
