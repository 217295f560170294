package scan

import (
	"math"
	"math/rand/v2"
	"testing"

	"github.com/RoaringBitmap/roaring/v2"
	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/lanceio/internal/fileread"
)

func TestSelectionKeepsTheLiveRowsOfItsRanges(t *testing.T) {
	for seed := range uint64(300) {
		rng := rand.New(rand.NewPCG(seed, 0))
		length := func() int64 { return rng.Int64N([]int64{2, 10, 2 * maxGap}[rng.IntN(3)]) }
		randomRanges := func() (ranges []fileread.Range) {
			for at, n := int64(1<<16-3000)*int64(seed%2), rng.IntN(40); len(ranges) < n; at = ranges[len(ranges)-1].End {
				at += length()
				ranges = append(ranges, fileread.Range{Start: at, End: at + length()})
			}
			return ranges
		}
		job, deleted := task{ranges: randomRanges(), take: math.MaxInt64}, roaring.New()
		for _, r := range randomRanges() {
			deleted.AddRange(uint64(r.Start), uint64(r.End))
		}
		if seed%4 < 2 {
			deleted.RunOptimize()
		}
		want := []int64{}
		for _, r := range job.ranges {
			for row := r.Start; row < r.End; row++ {
				if !deleted.Contains(uint32(row)) {
					want = append(want, row)
				}
			}
		}
		require.EqualValues(t, len(want), countLive(job.ranges, deleted), "seed %d", seed)
		if seed%3 == 0 {
			job.skip = rng.Int64N(int64(len(want)) + 1)
			job.take = rng.Int64N(int64(len(want)) - job.skip + 1)
			want = want[job.skip:][:job.take]
		}

		s, got := newSelection(job, deleted), []int64{}
		var read []int64
		for _, r := range s.ranges {
			for row := r.Start; row < r.End; row++ {
				read = append(read, row)
			}
		}
		for len(read) > 0 {
			n := min(1+length(), int64(len(read)))
			s.next(n, func(index, offset, length int64) {
				require.Equal(t, read[index], offset, "seed %d", seed)
				got = append(got, read[:n][index:index+length]...)
			})
			read = read[n:]
		}
		require.Equal(t, want, got, "seed %d", seed)
	}
}
