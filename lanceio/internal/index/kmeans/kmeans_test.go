package kmeans

import (
	"fmt"
	"math"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
)

func random(rng *rand.Rand, rows, dims int, offset float32) Vectors {
	values := make([]float32, rows*dims)
	for i := range values {
		values[i] = offset + float32(rng.NormFloat64())
	}
	return Packed(values, dims)
}

func distance(a, b []float32, byDot bool) (total float64) {
	for d := range a {
		if x, y := float64(a[d]), float64(b[d]); byDot {
			total -= x * y
		} else {
			total += (x - y) * (x - y)
		}
	}
	return total
}

func TestFinderAgreesWithBruteForce(t *testing.T) {
	for seed := range uint64(60) {
		rng := rand.New(rand.NewPCG(seed, 1))
		dims, byDot, offset := 1+rng.IntN(40), seed%3 == 0, []float32{0, 0, 3000}[seed%3]
		centroids, vectors := random(rng, 1+rng.IntN(70), dims, offset), random(rng, 1+rng.IntN(30), 3*dims, offset).Stretch(2, dims)
		finder, matches := NewFinder(centroids, byDot), make([]Match, vectors.Rows)
		finder.Nearest(vectors, matches)
		for row, match := range matches {
			least := math.Inf(1)
			for i := range centroids.Rows {
				least = min(least, distance(vectors.Row(row), centroids.Row(i), byDot))
			}
			for _, found := range []Match{match, finder.nearestPortable(vectors.Row(row))} {
				require.InDelta(t, least, distance(vectors.Row(row), centroids.Row(int(found.Centroid)), byDot), 0.05, "seed %d", seed)
			}
		}
	}
}

func TestScoresThatOverflowStillNameACentroid(t *testing.T) {
	rng, matches := rand.New(rand.NewPCG(1, 1)), make([]Match, 9)
	centroids := random(rng, 3, 5, 0)
	centroids.Values[0], centroids.Values[6] = math.MaxFloat32, -math.MaxFloat32
	NewFinder(centroids, false).Nearest(random(rng, 9, 5, 1e38), matches)
	for _, match := range matches {
		require.Contains(t, []int32{0, 1, 2}, match.Centroid)
	}
}

func TestTrainingFindsClustersAndRepeats(t *testing.T) {
	rng := rand.New(rand.NewPCG(2, 1))
	centres, sample := random(rng, 12, 16, 0), random(rng, 6000, 16, 0)
	for i := range sample.Values {
		sample.Values[i] = sample.Values[i]/100 + centres.Values[i%len(centres.Values)]
	}
	centroids, err := Train(t.Context(), sample, 12, false, 7)
	require.NoError(t, err)
	matches := make([]Match, 12)
	NewFinder(centroids, false).Nearest(centres, matches)
	for i, match := range matches {
		require.Less(t, distance(centres.Row(i), centroids.Row(int(match.Centroid)), false), 1e-4)
	}
	again, _ := Train(t.Context(), sample, 12, false, 7)
	require.Equal(t, centroids, again)

	same, err := Train(t.Context(), Packed(make([]float32, 40), 2), 20, false, 7)
	require.NoError(t, err)
	require.Equal(t, make([]float32, 40), same.Values)
}

func BenchmarkNearest(b *testing.B) {
	for _, dims := range []int{8, 128} {
		b.Run(fmt.Sprint(dims), func(b *testing.B) {
			rng := rand.New(rand.NewPCG(3, 1))
			finder, vectors, matches := NewFinder(random(rng, 256, dims, 0), false), random(rng, 1024, dims, 0), make([]Match, 1024)
			for b.Loop() {
				finder.Nearest(vectors, matches)
			}
			b.ReportMetric(float64(b.N*256*1024*dims)/float64(b.Elapsed().Nanoseconds()), "multiply-adds/ns")
		})
	}
}
