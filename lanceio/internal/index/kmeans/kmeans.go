// Package kmeans clusters vectors, and finds the nearest centroids of others.
package kmeans

import (
	"context"
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"sort"

	"golang.org/x/sync/errgroup"
)

const (
	maxRounds = 25
	// Training ends with the round that moves under this share of the vectors.
	settled = 0.002
	// seedRounds is the least number of steps in which the first centroids are drawn.
	seedRounds = 32
	blockRows  = 4096
)

type training struct {
	sample  Vectors
	origin  []float32
	matches []Match
	rng     *rand.Rand
}

// Train returns k centroids for a sample of at least k vectors. The same seed gives the same ones on one kind of processor.
func Train(ctx context.Context, sample Vectors, k int, byDot bool, seed uint64) (Vectors, error) {
	t := &training{sample, sample.mean(), make([]Match, sample.Rows), rand.New(rand.NewPCG(seed, 0))}
	centroids, err := t.seed(ctx, k)
	members, sums, counts := slices.Repeat([]int32{-1}, sample.Rows), make([]float64, k*sample.Dims), make([]int, k)
	tally := func(row int, cluster int32, sign int) {
		sum := sums[int(cluster)*sample.Dims:][:sample.Dims]
		for d, value := range sample.Row(row) {
			sum[d] += float64(sign) * float64(value)
		}
		counts[cluster] += sign
	}
	for round, moved := 0, sample.Rows; err == nil && round < maxRounds && float64(moved) > settled*float64(sample.Rows); round++ {
		moved, err = 0, t.match(ctx, centroids, byDot)
		for row, match := range t.matches {
			if was := members[row]; was != match.Centroid {
				if members[row], moved = match.Centroid, moved+1; was >= 0 {
					tally(row, was, -1)
				}
				tally(row, match.Centroid, 1)
			}
		}
		for cluster, count := range counts {
			centroid := centroids.Row(cluster)
			if count == 0 { // a random vector is likely to split a large cluster
				copy(centroid, sample.Row(t.rng.IntN(sample.Rows)))
				continue
			}
			for d := range centroid {
				centroid[d] = float32(sums[cluster*sample.Dims+d] / float64(count))
			}
		}
	}
	return centroids, err
}

// seed draws vectors with chances that grow with their squared distance from those drawn before, as k-means++ does.
// It draws several at a time, so that all of it costs about two rounds of training.
func (t *training) seed(ctx context.Context, k int) (Vectors, error) {
	rows, dims := t.sample.Rows, t.sample.Dims
	own, gaps, running := make([]float64, rows), slices.Repeat([]float64{math.MaxFloat32}, rows), make([]float64, rows)
	for row := range rows {
		for d, value := range t.sample.Row(row) {
			own[row] += float64(value-t.origin[d]) * float64(value-t.origin[d])
		}
	}
	drawn, isDrawn := make([]float32, 0, k*dims), make([]bool, rows)
	for len(drawn) < k*dims {
		var total float64
		for row, gap := range gaps {
			total += gap
			running[row] = total
		}
		first := len(drawn)
		for range min((k+seedRounds-1)/seedRounds, k-first/dims) {
			row := min(sort.SearchFloat64s(running, t.rng.Float64()*total), rows-1)
			for isDrawn[row] {
				row = (row + 1) % rows
			}
			drawn, isDrawn[row] = append(drawn, t.sample.Row(row)...), true
		}
		if err := t.match(ctx, Packed(drawn[first:], dims), false); err != nil {
			return Vectors{}, err
		}
		for row, match := range t.matches {
			if gap := own[row] + float64(match.score); gap < gaps[row] {
				gaps[row] = max(gap, 0)
			}
		}
	}
	return Packed(drawn, dims), nil
}

// match uses every core.
func (t *training) match(ctx context.Context, centroids Vectors, byDot bool) error {
	finder := newFinder(centroids, t.origin, byDot)
	var group errgroup.Group
	group.SetLimit(runtime.GOMAXPROCS(0))
	for first := 0; first < t.sample.Rows && ctx.Err() == nil; first += blockRows {
		group.Go(func() error {
			finder.Nearest(t.sample.Slice(first, min(first+blockRows, t.sample.Rows)), t.matches[first:])
			return nil
		})
	}
	_ = group.Wait()
	return ctx.Err()
}
