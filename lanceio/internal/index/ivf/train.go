package ivf

import (
	"cmp"
	"context"
	"math/rand/v2"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/lanceflow/lanceflow/lanceio/internal/index/kmeans"
)

const (
	// A sample has samplesEach vectors for each centroid or word. Past sampleBytes, it may have as few as fewestEach.
	samplesEach = 256
	fewestEach  = 32
	sampleBytes = 256 << 20
	// maxDefaultPartitions, like the other defaults, is Lance's.
	maxDefaultPartitions = 4096
)

// WithDefaults fills in the settings that are unset, for so many vectors.
func (l Layout) WithDefaults(vectors int64) Layout {
	perPartition := int64(8192)
	if l.Type == Flat {
		perPartition = 4096
	}
	l.Metric, l.Partitions = cmp.Or(l.Metric, L2), cmp.Or(l.Partitions, int(min(max(vectors/perPartition, 1), maxDefaultPartitions)))
	for _, dims := range []int{16, 8, l.Dims} {
		if l.Type == PQ && l.SubVectors == 0 && l.Dims%dims == 0 {
			l.SubVectors = l.Dims / dims
		}
	}
	return l
}

// Fewest is how many vectors training needs.
func (l Layout) Fewest() int64 {
	if l.Type == PQ {
		return int64(max(l.Partitions, codeWords))
	}
	return int64(max(l.Partitions, 1))
}

// SampleRows is how many vectors training can use.
func (l Layout) SampleRows() int64 {
	// Bounds that come from few vectors would clip the others.
	wanted := samplesEach * max(l.Fewest(), map[string]int64{SQ: codeWords}[l.Type])
	return max(min(wanted, sampleBytes/int64(4*l.Dims)), fewestEach*l.Fewest())
}

// Sample holds a uniform choice of the usable vectors that it is shown.
type Sample struct {
	layout Layout
	values []float32
	rng    *rand.Rand
	// Usable counts all of those.
	Usable int64
}

// NewSample takes a layout with its defaults, and the most rows that it will be shown.
func NewSample(layout Layout, rows int64, rng *rand.Rand) *Sample {
	return &Sample{layout: layout, values: make([]float32, 0, min(rows, layout.SampleRows())*int64(layout.Dims)), rng: rng}
}

// Add keeps the sample in random order, so that any part of it is a sample too.
func (s *Sample) Add(column arrow.Array) {
	dims := s.layout.Dims
	s.layout.eachUsable(column, func(_ int, _ []byte, vector []float32) {
		s.Usable++
		place := int(s.rng.Int64N(s.Usable)) * dims
		if len(s.values) < cap(s.values) {
			s.values = append(s.values, vector...)
			copy(s.values[len(s.values)-dims:], s.values[place:][:dims])
		}
		if place < len(s.values) {
			copy(s.values[place:], vector)
		}
	})
}

// Train uses up a sample of at least [Layout.Fewest] vectors.
func (s *Sample) Train(ctx context.Context, l Layout) (*Model, error) {
	all := kmeans.Packed(s.values, l.Dims)
	m := &Model{Layout: l, Sampled: int64(all.Rows)}
	centroids, err := kmeans.Train(ctx, all.Slice(0, min(all.Rows, samplesEach*l.Partitions)), l.Partitions, l.Metric == Dot, s.rng.Uint64())
	if err != nil {
		return nil, err
	}
	m.centroids = m.rounded(centroids.Values)
	switch l.Type {
	case SQ:
		m.bounds = bounds{float64(slices.Min(s.values)), float64(slices.Max(s.values))}
	case PQ:
		err = m.trainCodebook(ctx, all.Slice(0, min(all.Rows, samplesEach*codeWords)), s.rng)
	}
	return m, err
}

// rounded returns values as they will be stored.
func (m *Model) rounded(values []float32) []float32 {
	return widen(nil, narrow(nil, values, m.Width), m.Width)
}

func (m *Model) trainCodebook(ctx context.Context, sample kmeans.Vectors, rng *rand.Rand) error {
	if m.Metric != Dot {
		matches := make([]kmeans.Match, sample.Rows)
		kmeans.NewFinder(kmeans.Packed(m.centroids, m.Dims), false).Nearest(sample, matches)
		m.subtractCentroids(sample, matches)
	}
	dims := m.Dims / m.SubVectors
	packed := make([]float32, sample.Rows*dims)
	for n := range m.SubVectors {
		for row, stretch := 0, sample.Stretch(n, dims); row < sample.Rows; row++ {
			copy(packed[row*dims:], stretch.Row(row))
		}
		words, err := kmeans.Train(ctx, kmeans.Packed(packed, dims), codeWords, false, rng.Uint64())
		if err != nil {
			return err
		}
		m.codebook = append(m.codebook, m.rounded(words.Values)...)
	}
	return nil
}

// subtractCentroids leaves what PQ encodes, under any metric but dot.
func (m *Model) subtractCentroids(vectors kmeans.Vectors, matches []kmeans.Match) {
	for row := range vectors.Rows {
		vector := vectors.Row(row)
		for d, value := range m.centroids[int(matches[row].Centroid)*m.Dims:][:m.Dims] {
			vector[d] -= value
		}
	}
}
