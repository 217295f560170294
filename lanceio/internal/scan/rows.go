package scan

import (
	"github.com/RoaringBitmap/roaring/v2"

	"github.com/lanceflow/lanceflow/lanceio/internal/fileread"
)

// maxGap is the longest run of unwanted rows that is decoded and then dropped, instead of being skipped.
// Skipping a few rows saves no I/O, and would cut the reads into tiny pieces.
const maxGap = 256

// selection walks the physical rows that are read from a fragment's files, and tells the wanted ones.
type selection struct {
	// ranges are read. The first is consumed from its start.
	ranges []fileread.Range
	// gaps are the rows within ranges that are not wanted.
	gaps roaring.IntPeekable
}

func liveOffsets(ranges []fileread.Range, deleted *roaring.Bitmap) *roaring.Bitmap {
	live := roaring.New()
	for _, r := range ranges {
		live.AddRange(uint64(r.Start), uint64(r.End))
	}
	live.AndNot(deleted)
	return live
}

func newSelection(t task, deleted *roaring.Bitmap) *selection {
	wanted := liveOffsets(t.ranges, deleted)
	if count := int64(wanted.GetCardinality()); t.take < count-t.skip {
		end, _ := wanted.Select(uint32(t.skip + t.take))
		wanted.RemoveRange(uint64(end), 1<<32)
	}
	if first, err := wanted.Select(uint32(t.skip)); err == nil {
		wanted.RemoveRange(0, uint64(first))
	} else {
		wanted.Clear()
	}

	s, gaps := &selection{}, roaring.New()
	for start, end := range wanted.Ranges() {
		if last := len(s.ranges) - 1; last >= 0 && int64(start)-s.ranges[last].End <= maxGap {
			gaps.AddRange(uint64(s.ranges[last].End), uint64(start))
			s.ranges[last].End = int64(end)
		} else {
			s.ranges = append(s.ranges, fileread.Range{Start: int64(start), End: int64(end)})
		}
	}
	s.gaps = gaps.Iterator()
	return s
}

func (s *selection) rowsLeft() int64 {
	var rows int64
	for _, r := range s.ranges {
		rows += r.End - r.Start
	}
	return rows
}

// next consumes n rows. It calls keep for each run of wanted ones, with its place among the n and in the fragment.
func (s *selection) next(n int64, keep func(index, offset, length int64)) {
	for index := int64(0); index < n; {
		r := &s.ranges[0]
		length := min(n-index, r.End-r.Start)
		if s.gaps.HasNext() {
			length = min(length, int64(s.gaps.PeekNext())-r.Start)
		}
		if length > 0 {
			keep(index, r.Start, length)
		} else {
			s.gaps.Next()
			length = 1
		}
		if index, r.Start = index+length, r.Start+length; r.Start == r.End {
			s.ranges = s.ranges[1:]
		}
	}
}
